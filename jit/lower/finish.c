/* The last stages of lowering, which need the whole list of steps. lower_finish runs them in order. One is
 * in this file: writing new state straight over the old. */
#include "jit/lower/finish.h"

static void list_arguments(Launch *launch) {
    Kernel *k = launch->kernel;
    kernel_list_buffers(k);
    launch->writes = kernel_list_writes(k);
    for (int i = 0; i < k->buffers.count; i++)
        VEC_PUSH(k->arena, &launch->buffers, k->buffers.at[i]);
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
        list_arguments(launch);
        if (launch->kernel->checks.count) f->last_fallible = step->number;
        for (int j = 0; launch->writes && j < launch->buffers.count; j++)
            note_access(f, step, launch->buffers.at[j], launch->writes[j]);
    }
    return !env_failed(f->l->env);
}

/* A kernel that stores values on the way may write the new state at other places than its first store's. */
static bool reads_only_what_it_writes(Kernel *k, const Buffer *old) {
    ExprVec live = kernel_live(k);
    for (int i = 0; i < live.count; i++)
        if (live.at[i]->buffer == old &&
            (k->scheduled || k->stores.count > 1 || !dim_equal(live.at[i]->index, k->stores.at[0]->index)))
            return false;
    return true;
}

/* New state is computed aside and copied at the end, since its array may be the old state's. The copy can go
 * if the old state is not needed once the new is being written, and nothing can fail and leave half an
 * update. */
static bool update_in_place(Finisher *f, const Step *copy) {
    LoweredProgram *program = f->l->program;
    Buffer *old = program->inputs.at[program->outputs.at[copy->to->port].old_state].buffer;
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
static bool has_dynamic_output(const LoweredProgram *program) {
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

void lower_finish(Lowering *l) {
    LoweredProgram *program = l->program;
    Finisher f = {l, ARENA_NEW(l->arena, Usage, (size_t)program->buffers.count), -1};
    if (!f.usages || !steps_each(&program->steps, note_usage, &f)) return;
    if (!has_dynamic_output(program)) drop_needless_copies(&f);
    if (!steps_each(&program->undoing, note_usage, &f)) return;
    share_packings(&f);
    if (!schedule_kernels(&f)) return;
    move_constant_work(&f);
    find_lifetimes(l);
}
