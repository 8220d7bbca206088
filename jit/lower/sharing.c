/* Scheduling each distinct kernel once. The steps of an unrolled loop do the same work at other places, so
 * where a kernel's addresses start becomes an argument, like its buffers and its sizes. Kernels that are then
 * equal share the schedule, and so the code, of the first. */
#include "jit/lower/finish.h"

#include "support/hash.h"
#include "support/integers.h"

#include <math.h>

/* A kernel that has been scheduled, and what that has told. */
typedef struct Original {
    Kernel *k;
    int *sources; /* for each of its buffers: its place before scheduling, or NONE if it is new */
    bool *writes;
    Dim tasks;
    double task_cycles, bytes;
} Original;

typedef struct Sharer {
    const Finisher *f;
    Lowering *l;
    Text key;
    Map originals; /* by digest */
} Sharer;

/* ---- Offsets */

/* A buffer, and a way in which a kernel goes through it. */
typedef struct Stream {
    const Buffer *buffer;
    const DimSum *sum;
    Buffer *argument;
} Stream;

typedef struct Streams {
    const bool *writes;
    VEC(Stream) found;
} Streams;

static Expr *load_from_stream(void *user, Kernel *k, Expr *expr) {
    Streams *streams = user;
    if (expr->kind != EXPR_LOAD || expr->buffer == k->updated ||
        streams->writes[kernel_buffer_place(k, expr->buffer)])
        return expr;
    Expr draft = *expr;
    bool is_first = true;
    for (int i = 0; i < streams->found.count; i++) {
        const Stream *stream = &streams->found.at[i];
        if (stream->buffer != expr->buffer) continue;
        is_first = false;
        draft.buffer = stream->argument;
        if (dim_equal((Dim){0, stream->sum}, (Dim){0, expr->index.sum})) return expr_make(k, draft);
    }
    draft.buffer = is_first ? expr->buffer : arena_copy(k->arena, expr->buffer, 1, sizeof *expr->buffer);
    VEC_PUSH(k->arena, &streams->found, (Stream){expr->buffer, expr->index.sum, draft.buffer});
    return expr_make(k, draft);
}

/* A kernel that compares one row with all rows reads its buffer in two ways, whose distance is that row's.
 * Each way becomes an argument, which is a copy of the Buffer, so that each can have an offset. */
static void separate_streams(Kernel *k, const bool *writes) {
    if (k->scheduled || k->plan) return;
    transform_kernel(&(Transform){.k = k, .replace = load_from_stream, .user = &(Streams){writes}});
    kernel_list_buffers(k);
}

static Expr *count_from_offset(void *offsets, Kernel *k, Expr *expr) {
    if (!expr->buffer) return expr;
    Expr draft = *expr;
    draft.index.constant -= ((const int64_t *)offsets)[kernel_buffer_place(k, expr->buffer)];
    return expr_make(k, draft);
}

/* Takes the least constant out of the kernel's addresses in each of its buffers, and returns those. */
static const int64_t *take_out_offsets(const Lowering *l, Kernel *k) {
    int64_t *offsets = ARENA_NEW(l->arena, int64_t, (size_t)k->buffers.count);
    if (!offsets) return NULL;
    ExprVec live = kernel_live(k);
    for (int i = 0; i < k->buffers.count; i++)
        offsets[i] = k->buffers.at[i]->kind == BUFFER_SCRATCH ? 0 : MAX_ELEMENTS;
    for (int i = 0; i < live.count; i++) {
        if (!live.at[i]->buffer) continue;
        int64_t *offset = &offsets[kernel_buffer_place(k, live.at[i]->buffer)];
        *offset = min_int(*offset, max_int(live.at[i]->index.constant, 0));
    }
    bool any = false;
    for (int i = 0; i < k->buffers.count; i++) {
        offsets[i] -= offsets[i] %
                      max_int(1, l->target->argument_alignment / (int)tj_dtype_size(k->buffers.at[i]->dtype));
        any |= offsets[i] != 0;
    }
    if (any) transform_kernel(&(Transform){.k = k, .replace = count_from_offset, .user = offsets});
    return offsets;
}

/* ---- Scheduling */

static double bytes_touched(const Kernel *k, ExprVec live, const Buffer *buffer) {
    double accesses = 0;
    for (int i = 0; i < live.count; i++)
        if (live.at[i]->buffer == buffer) accesses += expr_executions(k, live.at[i]);
    return fmin(accesses, typical_size(buffer->count)) * (double)tj_dtype_size(buffer->dtype);
}

static Original *schedule(Lowering *l, Kernel *k, const Step *step) {
    Kernel before = {
        .buffers = {arena_copy(l->arena, k->buffers.at, (size_t)k->buffers.count, sizeof(Buffer *)),
                    k->buffers.count}};
    Step told = *step;
    told.task_cycles = 0;
    l->target->schedule(l->target, k, &told);
    kernel_list_buffers(k);
    kernel_list_slots(k);
    Original original = {k, ARENA_NEW(l->arena, int, (size_t)k->buffers.count), kernel_list_writes(k),
                         told.tasks, told.task_cycles};
    ExprVec live = kernel_live(k);
    for (int i = 0; !env_failed(l->env) && i < k->buffers.count; i++) {
        const Buffer *buffer = k->buffers.at[i];
        int place = kernel_buffer_place(&before, buffer);
        original.sources[i] = place < before.buffers.count ? place : NONE;
        if (buffer->kind != BUFFER_SCRATCH && (!kernel_count_gates(k) || k->gates_are_often_open))
            original.bytes += bytes_touched(k, live, buffer);
    }
    return env_failed(l->env) ? NULL : arena_copy(l->arena, &original, 1, sizeof original);
}

/* Besides its code: what a schedule goes by. */
static Digest digest_unscheduled(Text *key, Kernel *k) {
    key->length = 0;
    kernel_encode(key, k);
    uint64_t facts[] = {k->scheduled, k->gates_are_often_open, (uint64_t)k->row, (uint64_t)(k->row >> 64),
                        (uint64_t)k->slots.count};
    text_append(key, facts, sizeof facts);
    for (int i = 0; i < k->buffers.count; i++) {
        const Buffer *buffer = k->buffers.at[i];
        double size = buffer->kind == BUFFER_SCRATCH ? 0 : typical_size(buffer->count);
        text_append(key, &size, sizeof size);
    }
    return digest_bytes(key->bytes, key->length);
}

/* What a target has planned for a kernel cannot be compared, so that one is scheduled by itself. */
static const Original *find_original(Sharer *s, Kernel *k, const Step *step) {
    if (k->plan) return schedule(s->l, k, step);
    Digest digest = digest_unscheduled(&s->key, k);
    Original *original = map_get(&s->originals, &digest, sizeof digest);
    if (original || env_failed(s->l->env)) return original;
    int slot_count = k->slots.count;
    original = schedule(s->l, k, step);
    /* Another kernel would have nothing to give for a size that only the schedule has brought in. */
    if (k->slots.count == slot_count) map_put(s->l->arena, &s->originals, &digest, sizeof digest, original);
    return original;
}

typedef struct Renaming {
    const Kernel *from, *to;
} Renaming;

static bool rename_slot(void *user, const Atom *symbol, Dim *value) {
    const Renaming *renaming = user;
    int place = kernel_slot_place(renaming->from, symbol->number);
    if (symbol->symbol != SYMBOL_SLOT || place == renaming->from->slots.count) return false;
    *value = dim_numbered(renaming->to->arena, SYMBOL_SLOT, renaming->to->slots.at[place], NULL);
    return true;
}

static void schedule_launch(Sharer *s, Step *step, Launch *launch, Steps *steps) {
    Arena *arena = s->l->arena;
    Kernel *k = launch->kernel;
    kernel_list_slots(k);
    name_long_sums(s->l, k, steps);
    separate_streams(k, launch->writes);
    const int64_t *offsets = take_out_offsets(s->l, k);
    Buffer *const *given = arena_copy(arena, k->buffers.at, (size_t)k->buffers.count, sizeof *given);
    const Original *original = env_failed(s->l->env) ? NULL : find_original(s, k, step);
    if (!original) return;
    launch->code = original->k;
    launch->writes = original->writes;
    launch->offsets = ARENA_NEW(arena, int64_t, (size_t)original->k->buffers.count);
    launch->buffers.count = 0;
    for (int i = 0; launch->offsets && i < original->k->buffers.count; i++) {
        int source = original->sources[i];
        Buffer *buffer = source == NONE ? original->k->buffers.at[i] : given[source];
        Buffer *same = s->f->usages[buffer->id].same_as;
        VEC_PUSH(arena, &launch->buffers, same ? same : s->l->program->buffers.at[buffer->id]);
        launch->offsets[i] = source == NONE ? 0 : offsets[source];
        step->writes_dynamic |= launch->writes[i] && buffer->kind == BUFFER_DYNAMIC;
    }
    step->tasks = original->k == k
                      ? original->tasks
                      : dim_replace(arena, original->tasks, rename_slot, &(Renaming){original->k, k});
    step->task_cycles += original->task_cycles;
    step->bytes += original->bytes;
}

static void schedule_block(Sharer *s, Steps *steps) {
    Steps all = {0};
    for (int i = 0; i < steps->count && !env_failed(s->l->env); i++) {
        Step *step = steps->at[i];
        for (int j = 0; j < step->launches.count; j++)
            schedule_launch(s, step, &step->launches.at[j], &all);
        /* Its kernels have two numbers for each task. */
        if (step->rolls) {
            step->tasks = dim_div(s->l->arena, step->tasks, dim_const(2));
            step->task_cycles *= 2;
        }
        for (int block = 0; block < 2; block++)
            schedule_block(s, &step->blocks[block]);
        VEC_PUSH(s->l->arena, &all, step);
    }
    *steps = all;
}

bool schedule_kernels(const Finisher *f) {
    Sharer s = {f, f->l, {.env = f->l->env}};
    schedule_block(&s, &f->l->program->steps);
    schedule_block(&s, &f->l->program->undoing);
    text_free(&s.key);
    return !env_failed(f->l->env);
}
