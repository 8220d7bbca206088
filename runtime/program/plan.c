/* Buffers are placed in the order of their birth, each in the tightest gap among those still alive. */
#include "runtime/program/plan.h"

#include "support/integers.h"

enum { PAGE = 4096, STAGGER = 5 * BUFFER_ALIGNMENT, MOST_GAP = 1 << 20 };

/* Leaves room to multiply by any number of threads. */
#define MOST_REGION_BYTES ((size_t)1 << 52)

/* Buffers a whole number of pages apart make a load wait for an unrelated store, and share cache sets. */
static size_t padded(size_t bytes) {
    bytes = (size_t)round_up((int64_t)bytes, BUFFER_ALIGNMENT);
    return bytes && bytes % PAGE == 0 ? bytes + STAGGER : bytes;
}

/* The buffers that are alive, sorted by their start. */
typedef struct Living {
    LiveBuffer *at;
    int count;
} Living;

/* Drops those that have died before the buffer's birth, and adds it. */
static LiveBuffer place(Living *living, const ProgramBuffer *buffer, size_t bytes) {
    int kept = 0, best = -1;
    size_t free_from = 0, best_gap = SIZE_MAX, start = 0;
    for (int i = 0; i < living->count; i++) {
        LiveBuffer other = living->at[i];
        if (other.last_use < buffer->first_use) continue;
        size_t gap = other.start - free_from;
        if (gap >= bytes && gap < best_gap) {
            best = kept;
            best_gap = gap;
            start = free_from;
        }
        free_from = other.end;
        living->at[kept++] = other;
    }
    if (best < 0) {
        best = kept;
        start = free_from;
    }
    for (int i = kept; i > best; i--)
        living->at[i] = living->at[i - 1];
    living->count = kept + 1;
    return living->at[best] = (LiveBuffer){start, start + bytes, buffer->last_use};
}

/* Places the buffers of one kind from `base` on, and gives the bytes that they take. */
static bool place_all(Stepper *s, LiveBuffer *live, BufferKind kind, size_t base, size_t *offsets,
                      size_t *total) {
    const int32_t *planned = TABLE_ITEMS(s->program, int32_t, s->program->planned);
    Living living = {live, 0};
    *total = 0;
    for (int i = 0; i < s->program->planned.count; i++) {
        const ProgramBuffer *buffer = program_buffer(s->program, planned[i]);
        size_t bytes = 0;
        if (buffer->kind != kind) continue;
        if (!stepper_buffer_bytes(s, planned[i], &bytes)) return false;
        LiveBuffer placed = place(&living, buffer, padded(bytes));
        offsets[i] = base + placed.start;
        if (placed.end > *total) *total = placed.end;
        if (*total > MOST_REGION_BYTES)
            return stepper_fail(s, TJ_ERROR_LIMIT, "a call would need more than 2^52 bytes");
    }
    return true;
}

bool plan_memory(Stepper *s, LiveBuffer *live, MemoryPlan *plan) {
    if (!place_all(s, live, BUFFER_PLANNED, 0, plan->offsets, &plan->planned_bytes) ||
        !place_all(s, live, BUFFER_SCRATCH, plan->planned_bytes, plan->offsets, &plan->scratch_bytes))
        return false;
    /* A core's prefetchers run on past the last row of its scratch, and would take the next thread's lines.
     */
    if (plan->scratch_bytes)
        plan->scratch_bytes += PAGE + (size_t)min_int((int64_t)plan->scratch_bytes, MOST_GAP);
    return true;
}

void plan_apply(Stepper *s, const MemoryPlan *plan, char *arena) {
    const size_t *offset = plan->offsets;
    FOR_EACH_ITEM (int32_t, buffer, s->program, s->program->planned)
        s->pointers[*buffer] = arena + *offset++;
}
