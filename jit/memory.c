/* Buffers are placed in the order of their birth, each in the tightest gap among those still alive. */
#include "jit/memory.h"

#include "support/integers.h"

#include <stdlib.h>
#include <string.h>

static int compare_births(const void *a, const void *b) {
    const Buffer *x = *(Buffer *const *)a, *y = *(Buffer *const *)b;
    return x->first_use != y->first_use ? x->first_use - y->first_use : x->id - y->id;
}

bool planner_init(Planner *planner, Arena *arena, const Program *program) {
    size_t count = (size_t)program->buffers.count;
    *planner = (Planner){program, 0, ARENA_NEW(arena, Buffer *, count), ARENA_NEW(arena, Buffer *, count),
                         ARENA_NEW(arena, size_t, count)};
    if (!planner->by_birth || !planner->live || !planner->ends) return false;
    for (size_t i = 0; i < count; i++) {
        Buffer *buffer = program->buffers.at[i];
        if (buffer->first_use >= 0 && (buffer->kind == BUFFER_PLANNED || buffer->kind == BUFFER_SCRATCH))
            planner->by_birth[planner->count++] = buffer;
    }
    qsort(planner->by_birth, (size_t)planner->count, sizeof(Buffer *), compare_births);
    return true;
}

bool buffer_bytes(Env *env, const Buffer *buffer, const int64_t *sizes, size_t *bytes) {
    int64_t count;
    if (!dim_evaluate(env, buffer->count, slot_lookup, (void *)sizes, &count)) return false;
    if (count > MAX_ELEMENTS)
        return env_fail(env, TJ_ERROR_LIMIT, "a tensor of %lld elements is past the limit of 2^40",
                        (long long)count);
    *bytes = (size_t)max_int(count, 0) * tj_dtype_size(buffer->dtype);
    return true;
}

/* Buffers a whole number of pages apart make a load wait for an unrelated store, and share cache sets. */
static size_t padded(size_t bytes) {
    bytes = (size_t)round_up((int64_t)bytes, BUFFER_ALIGNMENT);
    return bytes && bytes % BUFFER_PAGE == 0 ? bytes + BUFFER_STAGGER : bytes;
}

/* `live` is sorted by offset. Returns its new length. */
static int place(Planner *planner, int live_count, Buffer *buffer, size_t bytes, size_t *offsets) {
    int kept = 0, best = -1;
    size_t free_from = 0, best_gap = SIZE_MAX;
    for (int i = 0; i < live_count; i++) {
        Buffer *other = planner->live[i];
        if (other->last_use < buffer->first_use) continue;
        size_t gap = offsets[other->id] - free_from;
        if (gap >= bytes && gap < best_gap) {
            best = kept;
            best_gap = gap;
            offsets[buffer->id] = free_from;
        }
        free_from = planner->ends[other->id];
        planner->live[kept++] = other;
    }
    if (best < 0) {
        best = kept;
        offsets[buffer->id] = free_from;
    }
    memmove(&planner->live[best + 1], &planner->live[best], (size_t)(kept - best) * sizeof(Buffer *));
    planner->live[best] = buffer;
    planner->ends[buffer->id] = offsets[buffer->id] + bytes;
    return kept + 1;
}

static bool place_all(Planner *planner, Env *env, const int64_t *sizes, BufferKind kind, size_t *offsets,
                      size_t *total) {
    int live_count = 0;
    *total = 0;
    for (int i = 0; i < planner->count; i++) {
        Buffer *buffer = planner->by_birth[i];
        size_t bytes = 0;
        if (buffer->kind != kind) continue;
        if (!buffer_bytes(env, buffer, sizes, &bytes)) return false;
        live_count = place(planner, live_count, buffer, padded(bytes), offsets);
        if (planner->ends[buffer->id] > *total) *total = planner->ends[buffer->id];
        if (*total > PTRDIFF_MAX / 2)
            return env_fail(env, TJ_ERROR_LIMIT, "a call would need more than 2^62 bytes");
    }
    return true;
}

bool plan_memory(Planner *planner, Env *env, const int64_t *sizes, int scratch_copies, MemoryPlan *plan) {
    if (!place_all(planner, env, sizes, BUFFER_PLANNED, plan->offsets, &plan->total) ||
        !place_all(planner, env, sizes, BUFFER_SCRATCH, plan->offsets, &plan->scratch_stride))
        return false;
    for (int i = 0; i < planner->count; i++)
        if (planner->by_birth[i]->kind == BUFFER_SCRATCH)
            plan->offsets[planner->by_birth[i]->id] += plan->total;
    plan->total += plan->scratch_stride * (size_t)scratch_copies;
    return true;
}
