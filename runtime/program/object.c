#include "runtime/program/object.h"

#include "runtime/shares.h"

enum { FIRST_GROWING_BYTES = 64 << 10 };

#define TOO_LITTLE_ROOM ((tj_status)TJ_AOT_ERROR_ROOM)

_Static_assert((int)TJ_AOT_ERROR_ARGUMENT == TJ_ERROR_ARGUMENT && (int)TJ_AOT_ERROR_LIMIT == TJ_ERROR_LIMIT &&
                   (int)TJ_AOT_ERROR_GUARD == TJ_ERROR_GUARD &&
                   (int)TJ_AOT_ERROR_CANCELLED == TJ_ERROR_CANCELLED,
               "the stepper's statuses are passed on as they are");
_Static_assert(TJ_AOT_MAX_RANK == TJ_MAX_RANK, "an array has room for any rank");

/* It lies on the stack of the entry point. */
typedef struct ObjectCall {
    Stepper stepper;
    const Object *object;
    tj_aot_call *call;
    tj_status status;
    int threads;
    MemoryPlan plan;
    Share *shares;
    char *unused; /* the rest of the workspace */
} ObjectCall;

/* ---- The workspace */

static size_t aligned_size(size_t bytes) {
    return (size_t)round_up((int64_t)bytes, BUFFER_ALIGNMENT);
}

static size_t table_bytes(const Program *program) {
    return aligned_size((size_t)program->buffers.count * (sizeof(void *) + sizeof(size_t)));
}

bool program_has_dynamic_buffers(const Program *program) {
    FOR_EACH_ITEM (ProgramBuffer, buffer, program, program->buffers)
        if (buffer->kind == BUFFER_DYNAMIC) return true;
    return false;
}

size_t object_workspace_bytes(const Program *program, const MemoryPlan *plan, int threads) {
    size_t growing = program_has_dynamic_buffers(program) ? FIRST_GROWING_BYTES : 0;
    return BUFFER_ALIGNMENT + table_bytes(program) + (size_t)threads * sizeof(Share) +
           plan_arena_bytes(plan, threads) + growing;
}

/* NULL has no bytes, whatever the size says. */
static size_t room_at(const void *data, size_t size) {
    return data ? size : 0;
}

static bool refuse_workspace(ObjectCall *c) {
    return stepper_fail(&c->stepper, TOO_LITTLE_ROOM, "the workspace needs %zu bytes, but has %zu",
                        c->call->workspace_needed, room_at(c->call->workspace, c->call->workspace_size));
}

static bool divide_workspace(ObjectCall *c) {
    Stepper *s = &c->stepper;
    char *start = c->call->workspace;
    if (room_at(start, c->call->workspace_size) < c->call->workspace_needed) return refuse_workspace(c);
    start += -(uintptr_t)start % BUFFER_ALIGNMENT;
    s->pointers = (void **)start;
    s->capacities = (size_t *)(s->pointers + s->program->buffers.count);
    c->shares = (Share *)(start + table_bytes(s->program));
    char *arena = (char *)(c->shares + c->threads);
    c->unused = arena + plan_arena_bytes(&c->plan, c->threads);
    for (int i = 0; i < s->program->buffers.count; i++) {
        uint64_t offset = c->object->weight_offsets[i];
        s->pointers[i] = offset ? (char *)c->call->weights + offset : c->unused;
        s->capacities[i] = 0;
    }
    plan_apply(s, &c->plan, arena);
    return true;
}

/* ---- What the stepper asks for */

/* What the buffer leaves behind is less than what it gets. The workspace that is asked for doubles too, so a
 * caller needs few tries. */
static bool move_to_unused_end(Stepper *s, int buffer, size_t bytes, size_t kept) {
    ObjectCall *c = (ObjectCall *)s;
    size_t used = (size_t)(c->unused - (char *)c->call->workspace) + aligned_size(bytes);
    if (used > c->call->workspace_size) {
        c->call->workspace_needed = 2 * used;
        return refuse_workspace(c);
    }
    stepper_copy(s, c->unused, s->pointers[buffer], kept);
    s->pointers[buffer] = c->unused;
    c->unused += aligned_size(bytes);
    return true;
}

static bool launch_on_callers_threads(Stepper *s, const ProgramStep *step, int64_t tasks) {
    ObjectCall *c = (ObjectCall *)s;
    Work work = {s->program, step, tasks, c->object->code, s->pointers, c->plan.scratch_bytes, s->sizes};
    CpuWork cpu;
    cpu_work_init(&cpu, &work, c->object->library);
    SharedLoop loop = {run_cpu_tasks, &cpu, choose_grain(&work, c->threads, true), c->shares, c->threads};
    if (c->call->parallel_for && loop.grain < tasks) {
        deal_shares(&loop, tasks);
        c->call->parallel_for(c->call->parallel_user, work_on_shares, &loop, c->threads);
    } else {
        run_cpu_tasks(&cpu, 0, 0, tasks);
    }
    return !cpu.failed || stepper_fail_check(s, cpu.failed);
}

static const StepperHost object_host = {launch_on_callers_threads, move_to_unused_end};

/* ---- Shapes */

/* Whether the input is state that takes its first value from the weights. */
static bool is_left_out(const ObjectCall *c, int input) {
    return c->object->model->inputs[input]->is_state && !c->call->inputs[input].data;
}

static const int64_t *given_shape(Stepper *s, int input) {
    const ObjectCall *c = (const ObjectCall *)s;
    return is_left_out(c, input) ? NULL : c->call->inputs[input].shape;
}

static bool shape_bytes(Stepper *s, const tj_aot_port *port, const int64_t *shape, size_t *bytes) {
    int64_t count = 1;
    for (int axis = 0; axis < port->rank; axis++) {
        if (shape[axis] < 0)
            return stepper_fail(s, TJ_ERROR_ARGUMENT, "\"%s\" must be %s, but its axis %d is %lld",
                                port->name, port->type, axis, (long long)shape[axis]);
        if (!checked_mul(count, shape[axis], &count))
            return stepper_fail(s, TJ_ERROR_LIMIT, "a size overflows 64 bits");
    }
    return stepper_count_bytes(s, count, (int)port->element_size, bytes);
}

/* Sets an output's shape and size. Each extent among `unknown_axes` is -1, and the size then zero. */
static bool measure_output(ObjectCall *c, int index, uint32_t unknown_axes) {
    Stepper *s = &c->stepper;
    const ProgramPort *port = program_output(s->program, index);
    tj_aot_array *output = &c->call->outputs[index];
    output->needed = 0;
    for (int axis = 0; axis < port->shape.count; axis++) {
        output->shape[axis] = -1;
        if (unknown_axes >> axis & 1) continue;
        if (!stepper_evaluate(s, TABLE_ITEMS(s->program, Size, port->shape)[axis], &output->shape[axis]))
            return false;
    }
    return unknown_axes || shape_bytes(s, c->object->model->outputs[index], output->shape, &output->needed);
}

static bool check_list(Stepper *s, const char *side, const void *arrays, int count, int wanted) {
    if (count != wanted)
        return stepper_fail(s, TJ_ERROR_ARGUMENT, "the number of %s is %d, but must be %d", side, count,
                            wanted);
    return arrays || !wanted || stepper_fail(s, TJ_ERROR_ARGUMENT, "the %s are NULL", side);
}

static bool plan_call(ObjectCall *c) {
    Stepper *s = &c->stepper;
    const Program *program = s->program;
    tj_aot_call *call = c->call;
    if (!check_list(s, "inputs", call->inputs, call->input_count, program->inputs.count) ||
        !check_list(s, "outputs", call->outputs, call->output_count, program->outputs.count))
        return false;
    if (call->threads < 0 || call->threads > TJ_AOT_MAX_THREADS)
        return stepper_fail(s, TJ_ERROR_ARGUMENT, "the number of threads is %d, but must be from 0 to %d",
                            call->threads, TJ_AOT_MAX_THREADS);
    c->threads = call->threads ? call->threads : 1;
    call->workspace_needed = 0;
    if (!stepper_bind_shapes(s, given_shape) || !stepper_check_shapes(s)) return false;
    for (int i = 0; i < program->outputs.count; i++)
        if (!measure_output(c, i, program_output(program, i)->late_axes)) return false;
    if (!plan_memory(s, __builtin_alloca((size_t)program->most_live * sizeof(LiveBuffer)), &c->plan))
        return false;
    call->workspace_needed = object_workspace_bytes(program, &c->plan, c->threads);
    return true;
}

/* ---- The caller's arrays */

static bool overlaps(const tj_aot_array *array, const void *data, size_t size) {
    uintptr_t first = (uintptr_t)array->data, second = (uintptr_t)data;
    size_t first_size = room_at(array->data, array->size), second_size = room_at(data, size);
    if (!first_size || !second_size) return false;
    return first < second ? second - first < first_size : first - second < second_size;
}

static bool overlaps_any(const tj_aot_array *array, const tj_aot_array *others, int count) {
    for (int i = 0; i < count; i++)
        if (overlaps(array, others[i].data, others[i].size)) return true;
    return false;
}

/* A complex array is aligned as its parts are, which its buffer holds. */
static bool check_location(ObjectCall *c, const tj_aot_port *port, int buffer, const tj_aot_array *array) {
    size_t alignment = (size_t)program_buffer(c->stepper.program, buffer)->element_size;
    if (!check_alignment(&c->stepper, port->name, array->data, alignment)) return false;
    return !overlaps(array, c->call->workspace, c->call->workspace_size) ||
           stepper_fail(&c->stepper, TJ_ERROR_ARGUMENT, "\"%s\" overlaps the workspace", port->name);
}

static bool check_input(ObjectCall *c, int index) {
    Stepper *s = &c->stepper;
    const tj_aot_port *port = c->object->model->inputs[index];
    const tj_aot_array *input = &c->call->inputs[index];
    if (is_left_out(c, index))
        return index != c->object->facts->random_input ||
               stepper_fail(
                   s, TJ_ERROR_ARGUMENT,
                   "input \"%s\" has no data, so every call would draw the same numbers: give the uint64 "
                   "pair {seed, 0} to the first call, and each call's \"%s.next\" to the next",
                   port->name, port->name);
    size_t bytes = 0, room = room_at(input->data, input->size);
    if (!shape_bytes(s, port, input->shape, &bytes)) return false;
    if (room < bytes)
        return stepper_fail(s, TJ_ERROR_ARGUMENT, "input \"%s\" is %s and so takes %zu bytes, but has %zu",
                            port->name, port->type, bytes, room);
    return check_location(c, port, program_input(s->program, index)->buffer, input);
}

static bool check_output_room(ObjectCall *c, int index) {
    const tj_aot_port *port = c->object->model->outputs[index];
    const tj_aot_array *output = &c->call->outputs[index];
    size_t room = room_at(output->data, output->size);
    return room >= output->needed || stepper_fail(&c->stepper, TOO_LITTLE_ROOM,
                                                  "output \"%s\" is %s and so needs %zu bytes, but has %zu",
                                                  port->name, port->type, output->needed, room);
}

/* New state may be written over the old. */
static bool overlaps_an_input(const ObjectCall *c, int index) {
    const tj_aot_array *output = &c->call->outputs[index], *inputs = c->call->inputs;
    int old_state = program_output(c->stepper.program, index)->old_state;
    for (int i = 0; i < c->call->input_count; i++)
        if (overlaps(output, inputs[i].data, inputs[i].size) &&
            (i != old_state || output->data != inputs[i].data))
            return true;
    return false;
}

static bool check_output(ObjectCall *c, int index) {
    const tj_aot_call *call = c->call;
    const tj_aot_port *port = c->object->model->outputs[index];
    const tj_aot_array *output = &call->outputs[index];
    if (!check_location(c, port, program_output(c->stepper.program, index)->buffer, output)) return false;
    if (overlaps_an_input(c, index) || overlaps_any(output, call->outputs, index))
        return stepper_fail(&c->stepper, TJ_ERROR_ARGUMENT, "\"%s\" overlaps an input or another output",
                            port->name);
    return check_output_room(c, index);
}

static bool bind_arrays(ObjectCall *c) {
    const tj_aot_call *call = c->call;
    Stepper *s = &c->stepper;
    for (int i = 0; i < call->input_count; i++)
        if (!check_input(c, i)) return false;
    for (int i = 0; i < call->output_count; i++)
        if (!check_output(c, i)) return false;
    if (!divide_workspace(c)) return false;
    for (int i = 0; i < call->input_count; i++)
        if (!is_left_out(c, i)) s->pointers[program_input(s->program, i)->buffer] = call->inputs[i].data;
    for (int i = 0; i < call->output_count; i++) {
        const ProgramPort *port = program_output(s->program, i);
        if (!port->late_axes) s->pointers[port->buffer] = call->outputs[i].data;
    }
    return true;
}

/* Copies out the outputs whose shapes were found while running. All their sizes are told before any is found
 * too small, so that one more call is enough. */
static bool deliver_late_outputs(ObjectCall *c) {
    Stepper *s = &c->stepper;
    for (int i = 0; i < c->call->output_count; i++)
        if (program_output(s->program, i)->late_axes && !measure_output(c, i, 0)) return false;
    for (int i = 0; i < c->call->output_count; i++) {
        const ProgramPort *port = program_output(s->program, i);
        const tj_aot_array *output = &c->call->outputs[i];
        if (!port->late_axes) continue;
        if (!check_output_room(c, i)) return false;
        stepper_copy(s, output->data, s->pointers[port->buffer], output->needed);
    }
    return true;
}

/* ---- The entry points */

static bool verify_call(ObjectCall *c) {
    Stepper *s = &c->stepper;
    return check_processor(s, c->object) && check_weights_header(s, c->object, c->call) &&
           check_weights_digest(s, c->object, c->call);
}

/* The copies that end a program overwrite state, so they come after all else that can fail. */
static bool run_call(ObjectCall *c) {
    Stepper *s = &c->stepper;
    const Program *program = s->program;
    if (!check_weights_header(s, c->object, c->call) || !plan_call(c) || !bind_arrays(c)) return false;
    stepper_clear_undo_logs(s);
    if (stepper_run(s, program->first_call_step, program->first_final_copy) && deliver_late_outputs(c) &&
        stepper_run(s, program->first_final_copy, program->first_undo_step))
        return true;
    stepper_undo(s);
    return false;
}

static bool check_processor_and_run(ObjectCall *c) {
    return check_processor(&c->stepper, c->object) && run_call(c);
}

static tj_aot_status enter(const Object *object, tj_aot_call *call, bool (*action)(ObjectCall *c)) {
    /* A struct that is too small has no room for a message. */
    if (!call || call->struct_size < sizeof *call) return TJ_AOT_ERROR_ARGUMENT;
    const Program *program = object->program;
    ObjectCall c = {.object = object, .call = call};
    size_t slot_bytes = (size_t)program->slot_count * sizeof(int64_t);
    c.stepper = (Stepper){.program = program,
                          .host = &object_host,
                          .sizes = __builtin_alloca(slot_bytes),
                          .cancel = (const unsigned char *)call->cancel,
                          .status = &c.status,
                          .message = call->message,
                          .message_size = sizeof call->message};
    __builtin_memset(c.stepper.sizes, 0, slot_bytes);
    c.plan.offsets = __builtin_alloca((size_t)program->planned.count * sizeof(size_t));
    call->message[0] = '\0';
    action(&c);
    return (tj_aot_status)c.status;
}

tj_aot_status object_verify(const Object *object, tj_aot_call *call) {
    return enter(object, call, verify_call);
}

tj_aot_status object_plan(const Object *object, tj_aot_call *call) {
    return enter(object, call, plan_call);
}

tj_aot_status object_run(const Object *object, _Atomic bool *processor_is_checked, tj_aot_call *call) {
    if (atomic_load_explicit(processor_is_checked, memory_order_relaxed))
        return enter(object, call, run_call);
    tj_aot_status status = enter(object, call, check_processor_and_run);
    if (status == TJ_AOT_OK) atomic_store_explicit(processor_is_checked, true, memory_order_relaxed);
    return status;
}
