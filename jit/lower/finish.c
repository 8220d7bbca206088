/* What is settled once all steps are known: updates in place, schedules, the work that can be done once
 * before the first call, and how long each buffer lives. */
#include "jit/lower/lowering.h"

#include "support/hash.h"
#include "support/integers.h"

#include <math.h>

/* What the steps do to one buffer. */
typedef struct Usage {
    Step *writer;
    int writers, last_read;
    const Steps *prepared_in;
    int prepared_writers;
    Buffer *same_as; /* an earlier buffer that takes its place */
} Usage;

typedef struct Finisher {
    Lowering *l;
    Usage *usages;
    int last_fallible;
    Text bytes;
} Finisher;

static void list_arguments(const Finisher *f, Launch *launch) {
    Arena *arena = &f->l->program->arena;
    Kernel *k = launch->kernel;
    kernel_list_buffers(k);
    launch->buffers.count = 0;
    launch->writes = ARENA_NEW(arena, bool, (size_t)k->buffers.count);
    for (int i = 0; launch->writes && i < k->buffers.count; i++) {
        Buffer *same = f->usages[k->buffers.at[i]->id].same_as;
        VEC_PUSH(arena, &launch->buffers, same ? same : k->buffers.at[i]);
        for (int j = 0; j < k->stores.count; j++)
            launch->writes[i] |=
                k->stores.at[j]->kind == EXPR_STORE && k->stores.at[j]->buffer == k->buffers.at[i];
    }
}

static void note_access(Finisher *f, Step *step, const Buffer *buffer, bool writes) {
    Usage *usage = &f->usages[buffer->id];
    if (writes) usage->writer = step;
    if (writes) usage->writers++;
    /* It may have to grow, for which there may be no memory. */
    if (writes && buffer->kind == BUFFER_DYNAMIC) f->last_fallible = step->number;
    if (!writes) usage->last_read = step->number;
}

static bool note_usage(void *user, Step *step) {
    Finisher *f = user;
    step->number = f->l->program->step_count++;
    if (step->kind == STEP_CHECK_SIZE || step->kind == STEP_CUSTOM) f->last_fallible = step->number;
    if (step->from) note_access(f, step, step->from, false);
    for (int i = 0; i < step->arrays.count; i++)
        note_access(f, step, step->arrays.at[i].buffer, i >= step->input_count);
    for (int i = 0; i < step->launches.count; i++) {
        Launch *launch = &step->launches.at[i];
        list_arguments(f, launch);
        if (launch->kernel->checks.count) f->last_fallible = step->number;
        for (int j = 0; j < launch->buffers.count; j++)
            note_access(f, step, launch->buffers.at[j], launch->writes[j]);
    }
    return !env_failed(f->l->env);
}

static bool reads_only_what_it_writes(Kernel *k, const Buffer *old) {
    ExprVec live = kernel_live(k);
    for (int i = 0; i < live.count; i++)
        if (live.at[i]->buffer == old &&
            (k->scheduled || !dim_equal(live.at[i]->index, k->stores.at[0]->index)))
            return false;
    return true;
}

/* New state is computed aside and copied at the end, since its array may be the old state's. The copy can go
 * if the old state is not needed once the new is being written, and nothing can fail and leave half an
 * update. */
static bool update_in_place(Finisher *f, const Step *copy) {
    const Graph *graph = f->l->graph;
    Program *program = f->l->program;
    Buffer *old =
        program->inputs.at[ports_find(&graph->inputs, false, graph->outputs.at[copy->to->port].name)].buffer;
    const Usage *usage = &f->usages[copy->from->id];
    const Step *writer = usage->writer;
    if (usage->writers != 1 || writer->launches.count != 1 || writer->number <= f->last_fallible ||
        f->usages[old->id].last_read > writer->number || copy->from->kind != BUFFER_PLANNED)
        return false;
    Kernel *k = writer->launches.at[0].kernel;
    if (k->updated || !reads_only_what_it_writes(k, old)) return false;
    k->updated = old;
    copy->from->kind = BUFFER_OUTPUT;
    copy->from->port = copy->to->port;
    program->outputs.at[copy->to->port].buffer = copy->from;
    return true;
}

/* Its array is made after all the kernels have run, which can fail. */
static bool has_dynamic_output(const Program *program) {
    for (int i = 0; i < program->outputs.count; i++)
        if (program->outputs.at[i].buffer->kind == BUFFER_DYNAMIC) return true;
    return false;
}

static void drop_needless_copies(Finisher *f) {
    Steps *steps = &f->l->program->steps;
    int kept = 0;
    for (int i = 0; i < steps->count; i++)
        if (steps->at[i]->kind != STEP_COPY || !update_in_place(f, steps->at[i]))
            steps->at[kept++] = steps->at[i];
    steps->count = kept;
}

/* The buffer that the step writes, if that is all it does. */
static Buffer *sole_result(const Step *step) {
    const Launch *launch = step->launches.at;
    if (step->launches.count != 1 || launch->kernel->checks.count) return NULL;
    Buffer *result = NULL;
    for (int i = 0; i < launch->buffers.count; i++) {
        if (!launch->writes[i]) continue;
        if (result) return NULL;
        result = launch->buffers.at[i];
    }
    return result && result->kind == BUFFER_PLANNED && !result->twin ? result : NULL;
}

static Digest digest_packing(Finisher *f, const Launch *launch) {
    f->bytes.length = 0;
    kernel_encode(&f->bytes, launch->kernel);
    for (int i = 0; i < launch->buffers.count; i++)
        if (!launch->writes[i]) text_append(&f->bytes, &launch->buffers.at[i]->id, sizeof(int));
    return digest_bytes(f->bytes.bytes, f->bytes.length);
}

/* Each contraction packs its own operand, so a weight that several use, as in an unrolled recurrence, would
 * crowd the cache with copies. */
static void share_packings(Finisher *f, Steps *steps) {
    Map earlier = {0};
    int kept = 0;
    for (int i = 0; i < steps->count; i++) {
        Step *step = steps->at[kept++] = steps->at[i];
        for (int block = 0; block < 2; block++)
            share_packings(f, &step->blocks[block]);
        Buffer *packed = step->packs ? sole_result(step) : NULL;
        if (!packed || f->usages[packed->id].writers != 1) continue;
        Digest key = digest_packing(f, step->launches.at);
        Buffer *same = map_get(&earlier, &key, sizeof key);
        if (same && dim_equal(same->count, packed->count)) {
            f->usages[packed->id].same_as = same;
            kept--;
        } else {
            map_put(f->l->arena, &earlier, &key, sizeof key, packed);
        }
    }
    steps->count = kept;
}

static double bytes_touched(const Kernel *k, ExprVec live, const Buffer *buffer) {
    double accesses = 0;
    for (int i = 0; i < live.count; i++)
        if (live.at[i]->buffer == buffer) accesses += expr_executions(k, live.at[i]);
    return fmin(accesses, typical_size(buffer->count)) * (double)tj_dtype_size(buffer->dtype);
}

static bool schedule_step(void *user, Step *step) {
    const Finisher *f = user;
    Lowering *l = f->l;
    for (int i = 0; i < step->launches.count; i++) {
        Launch *launch = &step->launches.at[i];
        l->target->schedule(l->target, launch->kernel, step);
        list_arguments(f, launch);
        ExprVec live = kernel_live(launch->kernel);
        for (int j = 0; j < launch->buffers.count; j++) {
            const Buffer *buffer = launch->buffers.at[j];
            step->writes_dynamic |= launch->writes[j] && buffer->kind == BUFFER_DYNAMIC;
            if (buffer->kind != BUFFER_SCRATCH)
                step->bytes += bytes_touched(launch->kernel, live, launch->kernel->buffers.at[j]);
        }
    }
    step->tasks = dim_copy(&l->program->arena, step->tasks);
    return !env_failed(l->env);
}

static bool is_not_a_slot(void *user, const char *name) {
    (void)user;
    return name[0] != 's';
}

static bool is_free_of_sizes(Kernel *k) {
    ExprVec live = kernel_live(k);
    for (int i = 0; i < live.count; i++)
        if (!dim_each_symbol(live.at[i]->index, is_not_a_slot, NULL)) return false;
    for (int i = 0; i < k->axes.count; i++)
        if (!dim_each_symbol(k->axes.at[i]->extent, is_not_a_slot, NULL)) return false;
    return true;
}

static bool reads_only_constants(const Step *step) {
    const Launch *launch = step->launches.at;
    for (int i = 0; i < launch->buffers.count; i++) {
        BufferKind kind = launch->buffers.at[i]->kind;
        if (!launch->writes[i] && kind != BUFFER_CONSTANT && kind != BUFFER_PREPARED) return false;
    }
    return is_free_of_sizes(launch->kernel);
}

/* A buffer is prepared if all its writers can be. They have to be in one block: what the two branches of an
 * `if` write is no constant. */
static void mark_prepared(Finisher *f, const Steps *steps) {
    for (int i = 0; i < steps->count; i++) {
        Step *step = steps->at[i];
        for (int block = 0; block < 2; block++)
            mark_prepared(f, &step->blocks[block]);
        Buffer *result = dim_is_const(step->size) ? sole_result(step) : NULL;
        if (!result || !dim_is_const(result->count) || !reads_only_constants(step)) continue;
        Usage *usage = &f->usages[result->id];
        if (usage->prepared_in != steps) usage->prepared_writers = 0;
        usage->prepared_in = steps;
        if (++usage->prepared_writers == usage->writers) result->kind = BUFFER_PREPARED;
    }
}

static bool writes_prepared(const Step *step) {
    for (int i = 0; step->launches.count == 1 && i < step->launches.at->buffers.count; i++)
        if (step->launches.at->writes[i]) return step->launches.at->buffers.at[i]->kind == BUFFER_PREPARED;
    return false;
}

static void move_to_preparation(Program *program, Steps *steps) {
    int kept = 0;
    for (int i = 0; i < steps->count; i++) {
        Step *step = steps->at[i];
        for (int block = 0; block < 2; block++)
            move_to_preparation(program, &step->blocks[block]);
        if (writes_prepared(step))
            VEC_PUSH(&program->arena, &program->preparation, step);
        else
            steps->at[kept++] = step;
    }
    steps->count = kept;
}

static void use_at(Buffer *buffer, int first, int last) {
    for (int side = 0; buffer && side < 2; side++, buffer = buffer->twin) {
        buffer->first_use = buffer->first_use < 0 ? first : (int)min_int(buffer->first_use, first);
        buffer->last_use = (int)max_int(buffer->last_use, last);
    }
}

typedef struct Span {
    int first, last;
} Span;

/* A buffer that holds something from before a loop, or for after it, lives through all of the loop. */
static void use_through_loop(Buffer *buffer, const Span *loop) {
    if (buffer && (buffer->first_use < loop->first || buffer->accumulates))
        use_at(buffer, loop->first, loop->last);
}

static bool extend_through_loop(void *loop, Step *step) {
    use_through_loop(step->from, loop);
    for (int i = 0; i < step->arrays.count; i++)
        use_through_loop(step->arrays.at[i].buffer, loop);
    for (int i = 0; i < step->launches.count; i++)
        for (int j = 0; j < step->launches.at[i].buffers.count; j++)
            use_through_loop(step->launches.at[i].buffers.at[j], loop);
    return true;
}

static void find_lifetimes(Program *program, const Steps *steps) {
    for (int i = 0; i < steps->count; i++) {
        Step *step = steps->at[i];
        int number = step->number = program->step_count++;
        use_at(step->from, number, number);
        use_at(step->to, number, number);
        for (int j = 0; j < step->arrays.count; j++)
            use_at(step->arrays.at[j].buffer, number, number);
        for (int j = 0; j < step->launches.count; j++)
            for (int m = 0; m < step->launches.at[j].buffers.count; m++)
                use_at(step->launches.at[j].buffers.at[m], number, number);
        for (int block = 0; block < 2; block++)
            find_lifetimes(program, &step->blocks[block]);
        if (step->kind != STEP_LOOP) continue;
        Span loop = {number, program->step_count - 1};
        use_at(step->from, loop.first, loop.last);
        steps_each(&step->blocks[0], extend_through_loop, &loop);
    }
}

void lower_finish(Lowering *l) {
    Program *program = l->program;
    Finisher f = {l, ARENA_NEW(l->arena, Usage, (size_t)program->buffers.count), -1};
    if (!f.usages || !steps_each(&program->steps, note_usage, &f)) return;
    if (!has_dynamic_output(program)) drop_needless_copies(&f);
    f.bytes.env = l->env;
    share_packings(&f, &program->steps);
    text_free(&f.bytes);
    if (!steps_each(&program->steps, schedule_step, &f)) return;
    mark_prepared(&f, &program->steps);
    move_to_preparation(program, &program->steps);
    program->step_count = 0;
    find_lifetimes(program, &program->preparation);
    find_lifetimes(program, &program->steps);
    program->last_stop = program->step_count;
    for (int i = 0; i < program->outputs.count; i++) {
        Buffer *buffer = program->outputs.at[i].buffer;
        if (l->graph->outputs.at[i].kind != PORT_ARGUMENT && buffer->first_use >= 0)
            program->last_stop = (int)min_int(program->last_stop, buffer->first_use);
    }
}
