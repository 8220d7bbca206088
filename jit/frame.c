/* Frames, their plans, and the loop over a program's steps. */
#include "jit/frame.h"

#include "jit/memory.h"
#include "jit/tap.h"
#include "runtime/custom_kernel.h"
#include "support/clock.h"
#include "support/integers.h"

#include <string.h>

enum { MOST_PLANS = 64 /* past that, the oldest is worked out again when needed */ };

typedef struct Plan {
    int64_t *sizes; /* of the slots that inputs fill */
    MemoryPlan memory;
} Plan;

struct Frame {
    Frame *next;
    atomic_bool busy;
    Env env; /* owns the frame's memory, whichever caller it serves */
    Arena arena;
    Planner planner;
    Plan plans[MOST_PLANS];
    int plans_made, input_slots;
    const Plan *current;
    char *memory;
    size_t memory_size;
    int64_t *sizes;
    void **pointers;
    void *const *fixed; /* the runnable's table, when it was last copied to `pointers` */
    size_t *capacities; /* of dynamic buffers */
    bool *made_outputs;
    Queue *queue; /* if the target has DeviceHooks */
    atomic_llong launches;
};

typedef struct Run {
    Runnable *runnable;
    Frame *frame;
    Env *env;
    const Call *call;
    const DeviceHooks *device;
    CallOutcome *failure; /* what the outcome is if the run fails */
} Run;

static void free_frame(const Runnable *runnable, Frame *frame) {
    const Target *target = runnable->target;
    for (int i = 0; frame->capacities && i < runnable->program->buffers.count; i++)
        if (frame->capacities[i]) target->release(target, &frame->env, frame->pointers[i]);
    if (frame->memory) target->release(target, &frame->env, frame->memory);
    if (frame->queue) target->device->close(frame->queue);
    arena_free(&frame->arena);
    tj_allocator allocator = frame->env.allocator;
    allocator_release(&allocator, frame);
}

void runnable_free_frames(Runnable *runnable) {
    for (Frame *frame = runnable->frames, *next; frame; frame = next) {
        next = frame->next;
        free_frame(runnable, frame);
    }
}

int64_t runnable_launches(const Runnable *runnable) {
    int64_t launches = 0;
    for (const Frame *frame = runnable->frames; frame; frame = frame->next)
        launches += atomic_load_explicit(&frame->launches, memory_order_relaxed);
    return launches;
}

static bool pass_on_error(Frame *frame, Env *env) {
    env_pass_on(env, &frame->env.error);
    env_clear(&frame->env);
    return false;
}

static Frame *new_frame(Runnable *runnable, Env *env) {
    const Program *program = runnable->program;
    tj_allocator allocator = program->arena.env->allocator;
    Env owner = {.allocator = allocator};
    Frame *frame = ENV_NEW(&owner, Frame, 1);
    if (!frame) {
        env_pass_on(env, &owner.error);
        return NULL;
    }
    frame->env.allocator = allocator;
    frame->arena.env = &frame->env;
    frame->busy = true;
    size_t buffers = (size_t)program->buffers.count;
    frame->sizes = ARENA_NEW(&frame->arena, int64_t, (size_t)program->slots.count);
    frame->pointers = ARENA_NEW(&frame->arena, void *, buffers);
    frame->capacities = ARENA_NEW(&frame->arena, size_t, buffers);
    frame->made_outputs = ARENA_NEW(&frame->arena, bool, (size_t)program->outputs.count);
    while (frame->input_slots < program->slots.count && program->slots.at[frame->input_slots].input >= 0)
        frame->input_slots++;
    if (runnable->target->device)
        frame->queue = runnable->target->device->open(runnable->target, &frame->env, program);
    if (!planner_init(&frame->planner, &frame->arena, program) || env_failed(&frame->env)) {
        pass_on_error(frame, env);
        free_frame(runnable, frame);
        return NULL;
    }
    frame->next = runnable->frames;
    while (!atomic_compare_exchange_weak(&runnable->frames, &frame->next, frame)) {
    }
    return frame;
}

static Frame *take_frame(Runnable *runnable, Env *env) {
    for (Frame *frame = runnable->frames; frame; frame = frame->next)
        if (!atomic_exchange_explicit(&frame->busy, true, memory_order_acquire)) return frame;
    return new_frame(runnable, env);
}

static void point_to_fixed_buffers(const Runnable *runnable, Frame *frame) {
    void *const *fixed = runnable->fixed;
    if (fixed == frame->fixed) return;
    frame->fixed = fixed;
    for (int id = 0; id < runnable->program->buffers.count; id++)
        if (fixed[id]) frame->pointers[id] = fixed[id];
}

static bool stop(const Run *run, CallOutcome outcome) {
    *run->failure = outcome;
    return false;
}

static bool evaluate(const Run *run, Dim size, int64_t *value) {
    *value = size.constant;
    return !size.sum || dim_evaluate(run->env, size, slot_lookup, run->frame->sizes, value);
}

static bool copy_bytes(const Run *run, void *to, const void *from, size_t size) {
    if (run->device) return run->device->copy(run->frame->queue, to, from, size);
    if (size) memcpy(to, from, size);
    return true;
}

static bool read_scalar(const Run *run, const Buffer *buffer, void *value, size_t size) {
    const void *from = run->frame->pointers[buffer->id];
    if (run->device) return run->device->read(run->frame->queue, value, from, size);
    memcpy(value, from, size);
    return true;
}

/* Where kernels find the array. */
static bool place(const Run *run, const ProgramPort *port, const Array *array, bool is_output,
                  void **pointer) {
    *pointer = run->device ? run->device->place(run->frame->queue, array, is_output) : array->data;
    return !run->device || *pointer ||
           env_locate(&run->frame->env, "%s \"%s\"", is_output ? "output" : "input", port->name);
}

static bool bind_inputs(const Run *run) {
    const Program *program = run->runnable->program;
    Array *const *inputs = run->call->inputs;
    for (int i = 0; i < program->inputs.count; i++) {
        const ProgramPort *port = &program->inputs.at[i];
        if (!inputs[i] || inputs[i]->dtype != port->type.dtype || inputs[i]->rank != port->type.rank)
            return false;
        run->frame->pointers[port->buffer->id] = inputs[i]->data;
    }
    for (int i = 0; i < run->frame->input_slots; i++)
        run->frame->sizes[i] = inputs[program->slots.at[i].input]->shape[program->slots.at[i].axis];
    for (int i = 0; i < program->inputs.count; i++)
        for (int axis = 0; axis < inputs[i]->rank; axis++) {
            int64_t extent;
            if (!evaluate(run, program->inputs.at[i].type.dims[axis], &extent) ||
                extent != inputs[i]->shape[axis])
                return false;
        }
    return true;
}

static bool plan_fits(const Frame *frame, const Plan *plan) {
    return plan && plan->sizes &&
           memcmp(plan->sizes, frame->sizes, (size_t)frame->input_slots * sizeof(int64_t)) == 0;
}

static const Plan *find_plan(const Runnable *runnable, Frame *frame) {
    for (int i = 0; i < min_int(frame->plans_made, MOST_PLANS); i++)
        if (plan_fits(frame, &frame->plans[i])) return &frame->plans[i];
    Plan *plan = &frame->plans[frame->plans_made % MOST_PLANS];
    if (!plan->memory.offsets)
        plan->memory.offsets = ARENA_NEW(&frame->arena, size_t, (size_t)runnable->program->buffers.count);
    if (!plan->sizes) plan->sizes = ARENA_NEW(&frame->arena, int64_t, (size_t)frame->input_slots + 1);
    if (!plan->memory.offsets || !plan->sizes) return NULL;
    plan->sizes[0] = -1; /* no shape fits a plan that is left half made */
    if (!plan_memory(&frame->planner, &frame->env, frame->sizes, runnable->target->scratch_copies,
                     &plan->memory))
        return NULL;
    memcpy(plan->sizes, frame->sizes, (size_t)frame->input_slots * sizeof(int64_t));
    frame->plans_made = frame->plans_made + 1 == 2 * MOST_PLANS ? MOST_PLANS : frame->plans_made + 1;
    return plan;
}

static bool apply_plan(const Run *run) {
    Frame *frame = run->frame;
    const Target *target = run->runnable->target;
    if (plan_fits(frame, frame->current)) return true;
    frame->current = NULL;
    const Plan *plan = find_plan(run->runnable, frame);
    if (!plan) return pass_on_error(frame, run->env);
    if (!frame->memory || plan->memory.total > frame->memory_size) {
        if (frame->memory) target->release(target, &frame->env, frame->memory);
        frame->memory_size = plan->memory.total;
        frame->memory = target->allocate(target, &frame->env, frame->memory_size);
        if (!frame->memory) return pass_on_error(frame, run->env);
    }
    for (int i = 0; i < frame->planner.count; i++) {
        int id = frame->planner.by_birth[i]->id;
        frame->pointers[id] = frame->memory + plan->memory.offsets[id];
    }
    frame->current = plan;
    return true;
}

/* Makes the output's array, or checks the caller's. */
static Array *provide_output(const Run *run, int index) {
    const ProgramPort *port = &run->runnable->program->outputs.at[index];
    int64_t shape[TJ_MAX_RANK];
    for (int axis = 0; axis < port->type.rank; axis++)
        if (!evaluate(run, port->type.dims[axis], &shape[axis])) return NULL;
    Array **output = &run->call->outputs[index];
    if (!*output) {
        run->frame->made_outputs[index] = true;
        return *output = run->device ? run->device->new_result(run->frame->queue, port->type.dtype,
                                                               port->type.rank, shape, run->env)
                                     : array_new(run->env, port->type.dtype, port->type.rank, shape);
    }
    if (array_has_shape(*output, port->type.dtype, port->type.rank, shape)) return *output;
    env_fail(run->env, TJ_ERROR_ARGUMENT, "output \"%s\" is %s%s, but the room given for it is %s",
             port->name, dtype_short_name(port->type.dtype), shape_label(port->type.rank, shape).text,
             array_label(*output).text);
    return NULL;
}

static bool provide_outputs(const Run *run, BufferKind kind) {
    const Program *program = run->runnable->program;
    for (int i = 0; i < program->outputs.count; i++) {
        const Buffer *buffer = program->outputs.at[i].buffer;
        if (buffer->kind != kind) continue;
        Array *output = provide_output(run, i);
        void *memory, **pointer = &run->frame->pointers[buffer->id];
        if (!output || !place(run, &program->outputs.at[i], output, true, &memory)) return false;
        if (kind == BUFFER_OUTPUT)
            *pointer = memory;
        else if (!copy_bytes(run, memory, *pointer, array_bytes(output)))
            return false;
    }
    return true;
}

static bool grow(const Run *run, const Buffer *buffer) {
    Frame *frame = run->frame;
    const Target *target = run->runnable->target;
    size_t bytes = 0, had = frame->capacities[buffer->id];
    if (!buffer_bytes(run->env, buffer, frame->sizes, &bytes)) return false;
    if (bytes <= had) return true;
    if (bytes < 2 * had) bytes = 2 * had;
    void *memory = target->allocate(target, &frame->env, bytes);
    if (!memory) return pass_on_error(frame, run->env);
    bool moved = !buffer->accumulates || copy_bytes(run, memory, frame->pointers[buffer->id], had);
    if (had && run->device) moved = moved && run->device->wait(frame->queue);
    if (had) target->release(target, &frame->env, frame->pointers[buffer->id]);
    frame->pointers[buffer->id] = memory;
    frame->capacities[buffer->id] = bytes;
    return moved;
}

/* NULL unless profiling. */
static StepTime *time_of(const Run *run, const Step *step) {
    return run->runnable->times ? &run->runnable->times[step->number] : NULL;
}

static void add_time(StepTime *time, int64_t start) {
    time->calls++;
    time->nanoseconds += clock_nanoseconds() - start;
}

static bool find_array(const Run *run, const StepArray *described, bool written, tj_array *array) {
    const Buffer *buffer = described->buffer;
    int64_t offset;
    if ((written && buffer->kind == BUFFER_DYNAMIC && !grow(run, buffer)) ||
        !evaluate(run, described->offset, &offset))
        return false;
    *array = (tj_array){run->frame->pointers[buffer->id], buffer->dtype, described->type.rank};
    if (offset) array->data = (char *)array->data + (size_t)offset * tj_dtype_size(buffer->dtype);
    for (int axis = 0; axis < array->rank; axis++)
        if (!evaluate(run, described->type.dims[axis], &array->shape[axis])) return false;
    return true;
}

static bool run_custom(const Run *run, const Step *step) {
    tj_array arrays[TJ_MAX_OP_INPUTS + TJ_MAX_OP_OUTPUTS];
    for (int i = 0; i < step->arrays.count; i++)
        if (!find_array(run, &step->arrays.at[i], i >= step->input_count, &arrays[i])) return false;
    StepTime *time = time_of(run, step);
    int64_t start = time ? clock_nanoseconds() : 0;
    bool done = run_custom_kernel(run->env, step->callee, arrays, step->input_count);
    if (time) add_time(time, start);
    return done || node_locate(run->env, &(Node){.origin = step->check.origin});
}

/* Only the call that holds the frame writes the count, so it needs no locked instruction. */
static void count_launches(Frame *frame, int count) {
    int64_t before = atomic_load_explicit(&frame->launches, memory_order_relaxed);
    atomic_store_explicit(&frame->launches, before + count, memory_order_relaxed);
}

static bool run_kernels(const Run *run, const Step *step) {
    Frame *frame = run->frame;
    Work work = {step, 0, frame->pointers, frame->current->memory.scratch_stride, frame->sizes, frame->queue};
    int64_t elements;
    if (!evaluate(run, step->size, &elements) || !evaluate(run, step->tasks, &work.tasks)) return false;
    if (elements <= 0 || work.tasks <= 0) return true;
    for (int i = 0; step->writes_dynamic && i < step->launches.count; i++) {
        const Launch *launch = &step->launches.at[i];
        for (int j = 0; j < launch->buffers.count; j++)
            if (launch->writes[j] && launch->buffers.at[j]->kind == BUFFER_DYNAMIC &&
                !grow(run, launch->buffers.at[j]))
                return false;
    }
    StepTime *time = time_of(run, step);
    int64_t start = time ? clock_nanoseconds() : 0;
    const Check *failed = NULL;
    bool done = run->runnable->target->run(run->runnable->target, run->env, &work, &failed);
    if (time) {
        if (run->device) done = done && run->device->wait(frame->queue);
        add_time(time, start);
    }
    count_launches(frame, step->launches.count);
    if (failed && failed->asks_for_preparation) return stop(run, CALL_UNPREPARED);
    if (failed) return check_fail(run->env, failed, "");
    return done && (!run->call->tap || tap_step(run->call->tap, run->env, run->device, &work));
}

static bool check_size(const Run *run, const Step *step) {
    int64_t left, right;
    if (!evaluate(run, step->size, &left) || !evaluate(run, step->other, &right)) return false;
    if (relation_holds(left, step->relation, right)) return true;
    if (step->relation == RELATION_EQUAL && (left == 1 || right == 1)) stop(run, CALL_MAY_BROADCAST);
    Label detail = {0};
    label_append(&detail, " (%lld %s %lld does not hold)", (long long)left, relation_name(step->relation),
                 (long long)right);
    return check_fail(run->env, &step->check, detail.text);
}

static void swap_twins(Frame *frame, const Buffer *buffer) {
    int a = buffer->id, b = buffer->twin->id;
    void *pointer = frame->pointers[a];
    size_t capacity = frame->capacities[a];
    frame->pointers[a] = frame->pointers[b];
    frame->capacities[a] = frame->capacities[b];
    frame->pointers[b] = pointer;
    frame->capacities[b] = capacity;
}

static bool go_on(const Run *run) {
    return !run->call->cancel || !atomic_load_explicit(run->call->cancel, memory_order_relaxed) ||
           env_fail(run->env, TJ_ERROR_CANCELLED, "the call was cancelled");
}

static bool run_steps(const Run *run, const Steps *steps);

static bool run_step(const Run *run, const Step *step) {
    Frame *frame = run->frame;
    int64_t size = 0, *slot = &frame->sizes[step->slot];
    uint8_t truth = true;
    switch (step->kind) {
    case STEP_KERNELS: return run_kernels(run, step);
    case STEP_CUSTOM: return run_custom(run, step);
    case STEP_CHECK_SIZE: return check_size(run, step);
    case STEP_SET_SIZE:
        if (!evaluate(run, step->size, &size)) return false;
        *slot = size;
        return true;
    case STEP_READ_SIZE: return read_scalar(run, step->from, slot, sizeof *slot);
    case STEP_COPY:
        return evaluate(run, step->size, &size) &&
               copy_bytes(run, frame->pointers[step->to->id], frame->pointers[step->from->id],
                          (size_t)max_int(size, 0) * tj_dtype_size(step->to->dtype));
    case STEP_SWAP: swap_twins(frame, step->from); return true;
    case STEP_IF:
        return read_scalar(run, step->from, &truth, sizeof truth) && run_steps(run, &step->blocks[!truth]);
    case STEP_LOOP: break;
    }
    if (!evaluate(run, step->size, &size)) return false;
    for (*slot = 0; *slot < size; ++*slot) {
        if (step->from && !read_scalar(run, step->from, &truth, sizeof truth)) return false;
        if (!truth) break;
        if (!go_on(run) || !run_steps(run, &step->blocks[0])) return false;
    }
    return true;
}

static bool run_steps(const Run *run, const Steps *steps) {
    for (int i = 0; i < steps->count; i++) {
        const Step *step = steps->at[i];
        /* Once state is being overwritten, stopping would leave half an update. */
        int last_stop = run->runnable->program->last_stop;
        if (run->device && step->number >= last_stop && !run->device->settle(run->frame->queue)) return false;
        if ((step->number <= last_stop && !go_on(run)) || !run_step(run, step)) return false;
    }
    return true;
}

/* A guard on the inputs' shapes explains a bad shape better than the sizes that would follow from it. */
static bool check_shapes_first(const Run *run) {
    const Program *program = run->runnable->program;
    for (int i = 0; !plan_fits(run->frame, run->frame->current) && i < program->steps.count; i++) {
        const Step *step = program->steps.at[i];
        if (step_checks_shapes(program, step) && !check_size(run, step)) return false;
    }
    return true;
}

/* The copies that end a program overwrite state, so they come after all else that can fail. */
static bool run_program(const Run *run) {
    Steps work = run->runnable->program->steps, copies = {0};
    while (work.count && work.at[work.count - 1]->kind == STEP_COPY)
        copies = (Steps){&work.at[--work.count], copies.count + 1};
    return provide_outputs(run, BUFFER_OUTPUT) && run_steps(run, &work) &&
           provide_outputs(run, BUFFER_DYNAMIC) && run_steps(run, &copies);
}

static bool run_on_device(const Run *run) {
    Frame *frame = run->frame;
    const Program *program = run->runnable->program;
    if (!run->device->begin(frame->queue, run->call)) return pass_on_error(frame, run->env);
    bool done = true;
    for (int i = 0; done && i < program->inputs.count; i++) {
        const ProgramPort *port = &program->inputs.at[i];
        if (port->buffer->first_use >= 0)
            done = place(run, port, run->call->inputs[i], false, &frame->pointers[port->buffer->id]);
    }
    done = run->device->end(frame->queue, done && run_program(run));
    return env_failed(&frame->env) ? pass_on_error(frame, run->env) : done;
}

CallOutcome runnable_call(Runnable *runnable, Env *env, const Call *call) {
    CallOutcome failure = CALL_FAILED;
    Run run = {runnable, take_frame(runnable, env), env, call, runnable->target->device, &failure};
    if (!run.frame) return CALL_FAILED;
    point_to_fixed_buffers(runnable, run.frame);
    const Program *program = runnable->program;
    bool done = (bind_inputs(&run) || stop(&run, CALL_MISFIT)) && check_shapes_first(&run) &&
                apply_plan(&run) && (run.device ? run_on_device(&run) : run_program(&run));
    for (int i = 0; i < program->outputs.count; i++) {
        if (!done && run.frame->made_outputs[i]) {
            array_release(call->outputs[i]);
            call->outputs[i] = NULL;
        }
        run.frame->made_outputs[i] = false;
    }
    atomic_store_explicit(&run.frame->busy, false, memory_order_release);
    return done ? CALL_DONE : failure;
}
