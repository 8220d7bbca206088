/* Work that need be done only once: in a call, or before the first. */
#include "jit/lower/finish.h"

#include "support/hash.h"

static bool is_plain_temporary(const Buffer *buffer) {
    return buffer->kind == BUFFER_PLANNED && !buffer->twin && !buffer->is_overwritten;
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
    return result && is_plain_temporary(result) ? result : NULL;
}

static Digest digest_packing(Text *bytes, const Launch *launch) {
    bytes->length = 0;
    Kernel *k = launch->kernel;
    kernel_list_slots(k);
    kernel_encode(bytes, k);
    for (int i = 0; i < k->slots.count; i++)
        text_append(bytes, &k->slots.at[i], sizeof(int));
    for (int i = 0; i < launch->buffers.count; i++)
        if (!launch->writes[i]) text_append(bytes, &launch->buffers.at[i]->id, sizeof(int));
    return digest_bytes(bytes->bytes, bytes->length);
}

static bool reads_overwritten(const Launch *launch) {
    for (int i = 0; i < launch->buffers.count; i++)
        if (launch->buffers.at[i]->is_overwritten) return true;
    return false;
}

/* Each contraction packs its own operand, so a weight that several use, as in an unrolled recurrence, would
 * crowd the cache with copies. */
static void share_in_block(Finisher *f, Text *bytes, Steps *steps) {
    Map earlier = {0};
    int kept = 0;
    for (int i = 0; i < steps->count; i++) {
        Step *step = steps->at[kept++] = steps->at[i];
        for (int block = 0; block < 2; block++)
            share_in_block(f, bytes, &step->blocks[block]);
        Buffer *packed = step->packs ? sole_result(step) : NULL;
        if (!packed || f->usages[packed->id].writers != 1 || reads_overwritten(step->launches.at)) continue;
        Digest key = digest_packing(bytes, step->launches.at);
        Buffer *same = map_get(&earlier, &key, sizeof key);
        if (same && dim_equal(same->count, packed->count) && same->on_demand == packed->on_demand) {
            f->usages[packed->id].same_as = same;
            kept--;
        } else {
            map_put(f->l->arena, &earlier, &key, sizeof key, packed);
        }
    }
    steps->count = kept;
}

void share_packings(Finisher *f) {
    Text bytes = {.env = f->l->env};
    share_in_block(f, &bytes, &f->l->program->steps);
    text_free(&bytes);
}

static bool is_known_before_calls(const Buffer *buffer) {
    return buffer->kind == BUFFER_CONSTANT || buffer->kind == BUFFER_PREPARED;
}

static bool reads_only_constants(const Step *step) {
    const Launch *launch = step->launches.at;
    for (int i = 0; i < launch->buffers.count; i++)
        if (!launch->writes[i] && !is_known_before_calls(launch->buffers.at[i])) return false;
    return launch->kernel->slots.count == 0;
}

/* The launches of one algorithm follow one another, and each has its result as the first that it writes. */
static Buffer *routine_result(const Step *step) {
    return step->routine ? step->arrays.at[step->input_count].buffer : NULL;
}

static Steps launches_from(const Steps *steps, int first) {
    Steps launches = {.at = steps->at + first, .count = 1};
    while (first + launches.count < steps->count &&
           routine_result(launches.at[launches.count]) == routine_result(launches.at[0]))
        launches.count++;
    return launches;
}

static bool has_constant_sizes(const Step *routine) {
    for (int i = 0; i < routine->parameters.count; i++)
        if (!dim_is_const(routine->parameters.at[i])) return false;
    return dim_is_const(routine->size) && dim_is_const(routine->tasks);
}

static bool is_written_only_by(const Finisher *f, const Buffer *buffer, const Steps *launches) {
    int writers = 0;
    for (int i = 0; i < launches->count; i++)
        for (int j = launches->at[i]->input_count; j < launches->at[i]->arrays.count; j++)
            writers += launches->at[i]->arrays.at[j].buffer == buffer;
    return writers > 0 && writers == f->usages[buffer->id].writers;
}

static bool works_on_constants(const Finisher *f, const Step *routine, const Steps *launches) {
    for (int i = 0; i < routine->arrays.count; i++) {
        const Buffer *buffer = routine->arrays.at[i].buffer;
        if (i < routine->input_count && is_known_before_calls(buffer)) continue;
        if (!is_plain_temporary(buffer) || !dim_is_const(buffer->count) ||
            !is_written_only_by(f, buffer, launches))
            return false;
    }
    return has_constant_sizes(routine);
}

/* They hand work buffers to one another, so they are all prepared or none is. */
static void mark_prepared_routines(const Finisher *f, const Steps *launches) {
    for (int i = 0; i < launches->count; i++)
        if (!works_on_constants(f, launches->at[i], launches)) return;
    for (int i = 0; i < launches->count; i++)
        for (int j = launches->at[i]->input_count; j < launches->at[i]->arrays.count; j++)
            launches->at[i]->arrays.at[j].buffer->kind = BUFFER_PREPARED;
}

/* A buffer is prepared if all its writers can be. They have to be in one block: what the two branches of an
 * `if` write is no constant. */
static void mark_prepared(Finisher *f, const Steps *steps) {
    for (int i = 0; i < steps->count; i++) {
        Step *step = steps->at[i];
        for (int block = 0; block < 2; block++)
            mark_prepared(f, &step->blocks[block]);
        if (step->routine) {
            Steps launches = launches_from(steps, i);
            mark_prepared_routines(f, &launches);
            i += launches.count - 1;
            continue;
        }
        Buffer *result = dim_is_const(step->size) ? sole_result(step) : NULL;
        if (!result || !dim_is_const(result->count) || !reads_only_constants(step)) continue;
        Usage *usage = &f->usages[result->id];
        if (usage->prepared_in != steps) usage->prepared_writers = 0;
        usage->prepared_in = steps;
        if (++usage->prepared_writers == usage->writers) result->kind = BUFFER_PREPARED;
    }
}

static bool writes_prepared(const Step *step) {
    if (step->routine) return routine_result(step)->kind == BUFFER_PREPARED;
    for (int i = 0; step->launches.count == 1 && i < step->launches.at->buffers.count; i++)
        if (step->launches.at->writes[i]) return step->launches.at->buffers.at[i]->kind == BUFFER_PREPARED;
    return false;
}

static void move_to_preparation(LoweredProgram *program, Steps *steps) {
    int kept = 0;
    for (int i = 0; i < steps->count; i++) {
        Step *step = steps->at[i];
        for (int block = 0; block < 2; block++)
            move_to_preparation(program, &step->blocks[block]);
        if (writes_prepared(step))
            VEC_PUSH(program->arena, &program->preparation, step);
        else
            steps->at[kept++] = step;
    }
    steps->count = kept;
}

void move_constant_work(Finisher *f) {
    mark_prepared(f, &f->l->program->steps);
    move_to_preparation(f->l->program, &f->l->program->steps);
}
