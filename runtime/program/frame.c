/* The host of the stepper in the JIT: frames, their memory plans, and the arrays of a call. */
#include "runtime/custom_kernel.h"
#include "runtime/program/runnable.h"
#include "runtime/program/tap.h"
#include "support/clock.h"

#include <string.h>

enum { MOST_PLANS = 64 /* past that, the oldest is worked out again when needed */ };

typedef struct ShapePlan {
    int64_t *sizes; /* of the slots that inputs fill */
    MemoryPlan memory;
} ShapePlan;

/* Room for the arena of one call at a time. It only grows. */
typedef struct Workspace {
    PooledFrame pooled;
    char *memory;
    atomic_size_t size;
} Workspace;

typedef struct Frame {
    PooledFrame pooled;
    Env env; /* owns the frame's memory, whichever caller it serves */
    Arena arena;
    LiveBuffer *live;
    ShapePlan plans[MOST_PLANS];
    int plans_made;
    const ShapePlan *current;
    char *memory; /* where the current plan has been applied */
    Workspace own;
    int64_t *sizes;
    void **pointers;
    size_t *capacities;
    void *const *fixed; /* the runnable's table, when it was last copied to `pointers` */
    bool *made_outputs;
    Queue *queue; /* if the device has one */
    atomic_llong launches;
} Frame;

typedef struct Run {
    Stepper stepper;
    const Runnable *runnable;
    const QueueHooks *queues;
    Frame *frame;
    Env *env;
    const Call *call;
    Workspace *workspace;
    bool is_unprepared;
} Run;

static Stepper stepper_for(const Program *program, Env *env, int64_t *sizes) {
    return (Stepper){.program = program,
                     .sizes = sizes,
                     .status = &env->error.status,
                     .message = env->error.message,
                     .message_size = sizeof env->error.message};
}

/* ---- Frames */

static void free_frame(const Runnable *runnable, Frame *frame) {
    const Device *device = runnable->device;
    for (int i = 0; frame->capacities && i < runnable->program->buffers.count; i++)
        if (frame->capacities[i]) device->release(device, &frame->env, frame->pointers[i]);
    if (frame->own.memory) device->release(device, &frame->env, frame->own.memory);
    if (frame->queue) device->queues->close(frame->queue);
    arena_free(&frame->arena);
    tj_allocator allocator = frame->env.allocator;
    allocator_release(&allocator, frame);
}

void runnable_free(Runnable *runnable) {
    for (PooledFrame *frame = runnable->frames, *next; frame; frame = next) {
        next = frame->next;
        free_frame(runnable, (Frame *)frame);
    }
    arena_free(&runnable->arena);
    *runnable = (Runnable){.arena = runnable->arena};
}

void workspaces_free(FramePool *workspaces, const Device *device, Env *env) {
    for (PooledFrame *pooled = *workspaces, *next; pooled; pooled = next) {
        next = pooled->next;
        Workspace *workspace = (Workspace *)pooled;
        if (workspace->memory) device->release(device, env, workspace->memory);
        env_free(env, workspace);
    }
}

size_t runnable_bytes(const Runnable *runnable) {
    size_t bytes = runnable->arena.total;
    for (const PooledFrame *frame = runnable->frames; frame; frame = frame->next)
        bytes += ((const Frame *)frame)->own.size;
    return bytes;
}

int64_t runnable_launches(const Runnable *runnable) {
    int64_t launches = 0;
    for (const PooledFrame *frame = runnable->frames; frame; frame = frame->next)
        launches += atomic_load_explicit(&((const Frame *)frame)->launches, memory_order_relaxed);
    return launches;
}

static bool pass_on_error(Frame *frame, Env *env) {
    env_pass_on(env, &frame->env.error);
    env_clear(&frame->env);
    return false;
}

static Frame *new_frame(Runnable *runnable, Env *env) {
    const Program *program = runnable->program;
    const Device *device = runnable->device;
    Env owner = {.allocator = runnable->arena.env->allocator};
    Frame *frame = ENV_NEW(&owner, Frame, 1);
    if (!frame) {
        env_pass_on(env, &owner.error);
        return NULL;
    }
    frame->env.allocator = owner.allocator;
    Arena *arena = &frame->arena;
    arena->env = &frame->env;
    frame->live = ARENA_NEW(arena, LiveBuffer, (size_t)program->most_live);
    frame->sizes = ARENA_NEW(arena, int64_t, (size_t)program->slot_count);
    frame->pointers = ARENA_NEW(arena, void *, (size_t)program->buffers.count);
    frame->capacities = ARENA_NEW(arena, size_t, (size_t)program->buffers.count);
    frame->made_outputs = ARENA_NEW(arena, bool, (size_t)program->outputs.count);
    if (device->queues) frame->queue = device->queues->open(device, &frame->env, program);
    if (env_failed(&frame->env)) {
        pass_on_error(frame, env);
        free_frame(runnable, frame);
        return NULL;
    }
    frame_pool_add(&runnable->frames, &frame->pooled);
    return frame;
}

static Workspace *take_workspace(const Runnable *runnable, Frame *frame) {
    if (!runnable->workspaces) return &frame->own;
    Workspace *workspace = frame_pool_take(runnable->workspaces);
    if (workspace) return workspace;
    workspace = ENV_NEW(&frame->env, Workspace, 1);
    if (workspace) frame_pool_add(runnable->workspaces, &workspace->pooled);
    return workspace;
}

void runnable_forget_preparation(Runnable *runnable) {
    for (PooledFrame *pooled = runnable->frames; pooled; pooled = pooled->next) {
        Frame *frame = (Frame *)pooled;
        for (int id = 0; frame->fixed && id < runnable->program->buffers.count; id++)
            if (frame->fixed[id]) frame->pointers[id] = NULL;
        frame->fixed = NULL;
    }
    runnable->fixed = NULL;
}

static void point_to_fixed_buffers(const Runnable *runnable, Frame *frame) {
    void *const *fixed = runnable->fixed;
    if (fixed == frame->fixed) return;
    frame->fixed = fixed;
    for (int id = 0; id < runnable->program->buffers.count; id++)
        if (fixed[id]) frame->pointers[id] = fixed[id];
}

/* ---- Memory plans */

bool plan_with_every_size(Arena *arena, const Program *program, int64_t extent, MemoryPlan *plan) {
    Stepper s = stepper_for(program, arena->env, ARENA_NEW(arena, int64_t, (size_t)program->slot_count));
    LiveBuffer *live = ARENA_NEW(arena, LiveBuffer, (size_t)program->most_live);
    plan->offsets = ARENA_NEW(arena, size_t, (size_t)program->planned.count);
    if (env_failed(arena->env)) return false;
    for (int i = 0; i < program->slot_count; i++)
        s.sizes[i] = extent;
    return plan_memory(&s, live, plan);
}

static bool plan_fits(const Stepper *s, const ShapePlan *plan) {
    return plan &&
           memcmp(plan->sizes, s->sizes, (size_t)s->program->input_slots.count * sizeof(int64_t)) == 0;
}

static const ShapePlan *find_plan(Run *run) {
    Stepper *s = &run->stepper;
    Frame *frame = run->frame;
    size_t slots = (size_t)s->program->input_slots.count;
    for (int i = 0; i < min_int(frame->plans_made, MOST_PLANS); i++)
        if (plan_fits(s, &frame->plans[i])) return &frame->plans[i];
    if (!stepper_check_shapes(s)) return NULL;
    ShapePlan *plan = &frame->plans[frame->plans_made % MOST_PLANS];
    if (!plan->memory.offsets)
        plan->memory.offsets = ARENA_NEW(&frame->arena, size_t, (size_t)s->program->planned.count);
    if (!plan->sizes) plan->sizes = ARENA_NEW(&frame->arena, int64_t, slots + 1);
    if (!plan->memory.offsets || !plan->sizes) return NULL;
    plan->sizes[0] = -1; /* no shape fits a plan that is left half made */
    frame->current = NULL;
    if (!plan_memory(s, frame->live, &plan->memory)) return NULL;
    memcpy(plan->sizes, s->sizes, slots * sizeof(int64_t));
    frame->plans_made = frame->plans_made + 1 == 2 * MOST_PLANS ? MOST_PLANS : frame->plans_made + 1;
    return plan;
}

static bool reserve_workspace(Run *run, size_t bytes) {
    const Device *device = run->runnable->device;
    Workspace *workspace = run->workspace;
    if (workspace->memory && bytes <= workspace->size) return true;
    if (workspace->memory) device->release(device, &run->frame->env, workspace->memory);
    workspace->memory = device->allocate(device, &run->frame->env, bytes);
    workspace->size = workspace->memory ? bytes : 0;
    return workspace->memory != NULL;
}

/* Shapes that have a plan have passed their checks. */
static bool check_shapes_and_plan(Run *run) {
    Frame *frame = run->frame;
    const ShapePlan *plan = plan_fits(&run->stepper, frame->current) ? frame->current : find_plan(run);
    if (!plan) return false;
    run->workspace = take_workspace(run->runnable, frame);
    if (!run->workspace ||
        !reserve_workspace(run, plan_arena_bytes(&plan->memory, run->runnable->device->threads)))
        return false;
    if (plan == frame->current && frame->memory == run->workspace->memory) return true;
    frame->memory = run->workspace->memory;
    plan_apply(&run->stepper, &plan->memory, frame->memory);
    frame->current = plan;
    return true;
}

/* ---- What the stepper asks for */

static bool enlarge(Stepper *s, int buffer, size_t bytes, size_t kept) {
    Run *run = (Run *)s;
    Frame *frame = run->frame;
    const Device *device = run->runnable->device;
    void *old = s->capacities[buffer] ? s->pointers[buffer] : NULL;
    void *memory = device->allocate(device, &frame->env, bytes);
    if (!memory) return false;
    bool moved =
        stepper_copy(s, memory, old, kept) && (!old || !run->queues || run->queues->wait(frame->queue));
    if (moved) s->pointers[buffer] = memory;
    if (!moved || old) device->release(device, &frame->env, moved ? old : memory);
    return moved;
}

/* NULL unless profiling. */
static StepTime *time_of(const Run *run, const ProgramStep *step) {
    return run->runnable->times ? &run->runnable->times[program_step_number(run->stepper.program, step)]
                                : NULL;
}

static void add_time(StepTime *time, int64_t start) {
    time->calls++;
    time->nanoseconds += clock_nanoseconds() - start;
}

/* Only the call that holds the frame writes the count, so it needs no locked instruction. */
static void count_launches(Frame *frame, int count) {
    int64_t before = atomic_load_explicit(&frame->launches, memory_order_relaxed);
    atomic_store_explicit(&frame->launches, before + count, memory_order_relaxed);
}

static bool launch(Stepper *s, const ProgramStep *step, int64_t tasks) {
    Run *run = (Run *)s;
    Frame *frame = run->frame;
    const Device *device = run->runnable->device;
    Work work = {
        s->program, step, tasks, run->runnable->code, s->pointers, frame->current->memory.scratch_bytes,
        s->sizes};
    StepTime *time = time_of(run, step);
    int64_t start = time ? clock_nanoseconds() : 0;
    const ProgramCheck *failed = NULL;
    bool done = device->run(device, frame->queue, &work, &failed);
    if (time) {
        if (run->queues) done = done && run->queues->wait(frame->queue);
        add_time(time, start);
    }
    count_launches(frame, step->launches.count);
    run->is_unprepared = failed && failed->asks_for_preparation;
    if (failed && !run->is_unprepared) stepper_fail_check(s, failed);
    return done && (!run->call->tap || tap_step(run->call->tap, run->env, s, step));
}

static bool find_array(Stepper *s, const ProgramArray *described, tj_array *array) {
    const ProgramBuffer *buffer = program_buffer(s->program, described->buffer);
    int64_t offset;
    *array = (tj_array){s->pointers[described->buffer], (tj_dtype)buffer->dtype, described->shape.count};
    if (!stepper_evaluate(s, described->offset, &offset)) return false;
    if (offset) array->data = (char *)array->data + offset * buffer->element_size;
    return stepper_evaluate_all(s, described->shape, array->shape);
}

static bool call_custom(Stepper *s, const ProgramStep *step) {
    Run *run = (Run *)s;
    tj_array arrays[TJ_MAX_OP_INPUTS + TJ_MAX_OP_OUTPUTS], *next = arrays;
    int input_count = 0;
    FOR_EACH_ITEM (ProgramArray, array, s->program, step->arrays) {
        if (!find_array(s, array, next++)) return false;
        input_count += !array->is_written;
    }
    StepTime *time = time_of(run, step);
    int64_t start = time ? clock_nanoseconds() : 0;
    bool done = run_custom_kernel(run->env, run->runnable->callees[step->callee], arrays, input_count);
    if (time) add_time(time, start);
    const char *location = program_string(s->program, step->check.message);
    if (!done && location[0]) env_locate(run->env, "%s", location);
    return done;
}

static bool copy_in_queue(Stepper *s, void *to, const void *from, size_t size) {
    const Run *run = (const Run *)s;
    return run->queues->copy(run->frame->queue, to, from, size);
}

static bool read_from_queue(Stepper *s, void *to_host, const void *from, size_t size) {
    const Run *run = (const Run *)s;
    return run->queues->read(run->frame->queue, to_host, from, size);
}

static bool settle_queue(Stepper *s) {
    const Run *run = (const Run *)s;
    return run->queues->settle(run->frame->queue);
}

static const StepperHost direct_host = {launch, enlarge, call_custom};
static const StepperHost queued_host = {launch,        enlarge,         call_custom,
                                        copy_in_queue, read_from_queue, settle_queue};

/* ---- The call's arrays */

static const int64_t *input_shape(Stepper *s, int input) {
    return ((const Run *)s)->call->inputs[input]->shape;
}

static bool inputs_fit(Run *run) {
    const Program *program = run->stepper.program;
    for (int i = 0; i < program->inputs.count; i++) {
        const ProgramPort *port = program_input(program, i);
        const Array *input = run->call->inputs[i];
        if (!input || input->dtype != (tj_dtype)port->dtype || input->rank != port->shape.count) return false;
    }
    if (stepper_bind_shapes(&run->stepper, input_shape)) return true;
    env_clear(run->env);
    return false;
}

/* Where kernels find the array. */
static bool place(Run *run, const ProgramPort *port, const Array *array, bool is_output, void **pointer) {
    *pointer = run->queues ? run->queues->place(run->frame->queue, array, is_output) : array->data;
    return !run->queues || *pointer ||
           env_locate(&run->frame->env, "%s \"%s\"", is_output ? "output" : "input",
                      program_string(run->stepper.program, port->name));
}

static bool place_inputs(Run *run) {
    const Program *program = run->stepper.program;
    for (int i = 0; i < program->inputs.count; i++) {
        const ProgramPort *port = program_input(program, i);
        bool is_used = program_buffer(program, port->buffer)->first_use != NONE;
        if (is_used && !place(run, port, run->call->inputs[i], false, &run->frame->pointers[port->buffer]))
            return false;
    }
    return true;
}

/* Makes the output's array, or checks the caller's. */
static Array *provide_output(Run *run, int index) {
    const Program *program = run->stepper.program;
    const ProgramPort *port = program_output(program, index);
    tj_dtype dtype = (tj_dtype)port->dtype;
    int rank = port->shape.count;
    int64_t shape[TJ_MAX_RANK];
    if (!stepper_evaluate_all(&run->stepper, port->shape, shape)) return NULL;
    Array **output = &run->call->outputs[index];
    if (!*output) {
        run->frame->made_outputs[index] = true;
        return *output = run->queues
                             ? run->queues->new_result(run->frame->queue, dtype, rank, shape, run->env)
                             : array_new(run->env, dtype, rank, shape);
    }
    if (array_has_shape(*output, dtype, rank, shape)) return *output;
    env_fail(run->env, TJ_ERROR_ARGUMENT, "output \"%s\" is %s%s, but the room given for it is %s",
             program_string(program, port->name), dtype_short_name(dtype), shape_label(rank, shape).text,
             array_label(*output).text);
    return NULL;
}

/* Kernels write straight into an early output. A late one, whose shape they find, is copied from its buffer.
 */
static bool provide_outputs(Run *run, bool late) {
    Stepper *s = &run->stepper;
    for (int i = 0; i < s->program->outputs.count; i++) {
        const ProgramPort *port = program_output(s->program, i);
        if ((port->late_axes != 0) != late) continue;
        Array *output = provide_output(run, i);
        void *memory;
        if (!output || !place(run, port, output, true, &memory)) return false;
        if (!late) s->pointers[port->buffer] = memory;
        if (late && !stepper_copy(s, memory, s->pointers[port->buffer], array_bytes(output))) return false;
    }
    return true;
}

static void take_back_outputs(Run *run) {
    for (int i = 0; i < run->stepper.program->outputs.count; i++) {
        if (!run->frame->made_outputs[i]) continue;
        array_release(run->call->outputs[i]);
        run->call->outputs[i] = NULL;
    }
}

/* ---- A call */

/* The copies that end a program overwrite state, so they come after all else that can fail. */
static bool run_steps(Run *run) {
    Stepper *s = &run->stepper;
    const Program *program = s->program;
    return place_inputs(run) && provide_outputs(run, false) &&
           stepper_run(s, program->first_call_step, program->first_final_copy) &&
           provide_outputs(run, true) && stepper_run(s, program->first_final_copy, program->first_undo_step);
}

/* The failure is set aside meanwhile, since a queue takes no work after one. */
static void undo(Run *run) {
    Frame *frame = run->frame;
    tj_error failure = frame->env.error;
    bool is_unprepared = run->is_unprepared;
    env_clear(&frame->env);
    stepper_undo(&run->stepper);
    if (run->queues) run->queues->wait(frame->queue);
    frame->env.error = failure;
    run->is_unprepared = is_unprepared;
}

static bool run_program(Run *run) {
    const Program *program = run->stepper.program;
    if (program->first_undo_step == program->steps.count) return run_steps(run);
    stepper_clear_undo_logs(&run->stepper);
    if (run_steps(run) && (!run->queues || run->queues->settle(run->frame->queue))) return true;
    undo(run);
    return false;
}

static CallOutcome run_in_frame(Run *run) {
    if (!inputs_fit(run)) return CALL_MISFIT;
    Queue *queue = run->frame->queue;
    bool done = check_shapes_and_plan(run);
    if (done && queue)
        done = run->queues->begin(queue, run->call) && run->queues->end(queue, run_program(run));
    else if (done)
        done = run_program(run);
    if (env_failed(&run->frame->env)) done = pass_on_error(run->frame, run->env);
    if (done) return CALL_DONE;
    take_back_outputs(run);
    if (run->is_unprepared) return CALL_UNPREPARED;
    return run->stepper.might_broadcast ? CALL_MAY_BROADCAST : CALL_FAILED;
}

CallOutcome runnable_call(Runnable *runnable, Env *env, const Call *call) {
    Frame *frame = frame_pool_take(&runnable->frames);
    if (!frame) frame = new_frame(runnable, env);
    if (!frame) return CALL_FAILED;
    point_to_fixed_buffers(runnable, frame);
    memset(frame->made_outputs, 0, (size_t)runnable->program->outputs.count);
    Run run = {stepper_for(runnable->program, env, frame->sizes),
               runnable,
               runnable->device->queues,
               frame,
               env,
               call};
    run.stepper.host = run.queues ? &queued_host : &direct_host;
    run.stepper.pointers = frame->pointers;
    run.stepper.capacities = frame->capacities;
    run.stepper.cancel = (const unsigned char *)call->cancel;
    CallOutcome outcome = run_in_frame(&run);
    if (run.workspace) frame_pool_give_back(&run.workspace->pooled);
    frame_pool_give_back(&frame->pooled);
    return outcome;
}
