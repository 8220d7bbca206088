/* tj_run and tj_state_run: finding the overload that fits a call, and running it on the caller's memory. The
 * path of a steady call allocates nothing, takes no lock, and touches only its own frame and Env. */
#include "runtime/lend.h"
#include "tracer/function/state.h"
#include "tracer/module/tree.h"

#include <sched.h>
#include <string.h>

typedef struct Invocation {
    tj_function *function;
    Env *env;
    const tj_array *inputs;
    int input_count;
    tj_array *outputs; /* NULL to run only for the guards */
    int output_count;
    const atomic_bool *cancel;
    void *stream;
    tj_state *state; /* NULL to work on the module's and the context's */
    /* If set, `outputs` is made here, for whichever overload runs. */
    Results *results;
    Arena *arena;
    bool only_counts; /* it sets `output_count`, for the overload whose guards hold */
} Invocation;

void tj_request_cancel(tj_cancel *cancel) {
    _Static_assert(sizeof(atomic_bool) == sizeof cancel->private_state, "a tj_cancel holds an atomic_bool");
    if (cancel) atomic_store((atomic_bool *)&cancel->private_state, true);
}

void tj_array_release(tj_array *array) {
    if (!array || !array->owner) return;
    array_release(array->owner);
    *array = (tj_array){0};
}

/* ---- Frames */

static CallArrays *frame_new(Overload *overload, Env *env) {
    size_t views = (size_t)overload->input_count + (size_t)overload->output_count;
    size_t slots = (size_t)overload->input_slot_count + (size_t)overload->output_slot_count +
                   (size_t)overload->input_count;
    CallArrays *frame = env_alloc(env, 1, sizeof *frame + views * sizeof(Array) + slots * sizeof(Array *));
    if (!frame) return NULL;
    frame->views = (Array *)(frame + 1);
    frame->inputs = (Array **)(frame->views + views);
    frame->outputs = frame->inputs + overload->input_slot_count;
    frame->written = frame->outputs + overload->output_slot_count;
    frame_pool_add(&overload->frames, &frame->pooled);
    return frame;
}

/* ---- The caller's arrays */

/* `view` is zeroed, or left from an earlier call, whose checks of the dtype and the shape then stand. */
static bool view_of(Env *env, const tj_array *given, bool for_gpu, Array *view) {
    bool is_as_before = view->dtype && array_has_shape(view, given->dtype, given->rank, given->shape);
    if (!is_as_before && !array_borrow(view, env, given->dtype, given->rank, given->shape, NULL))
        return false;
    view->data = given->data;
    view->device = given->device == TJ_CUDA ? TJ_CUDA : TJ_DEVICE_DEFAULT;
    if (view->device && !for_gpu)
        return env_fail(env, TJ_ERROR_UNSUPPORTED, "it is on the GPU, but the function is not");
    if (view->count && !given->data) return env_fail(env, TJ_ERROR_ARGUMENT, "it has no data");
    return ((uintptr_t)given->data & (tj_dtype_size(dtype_of_parts(given->dtype)) - 1)) == 0 ||
           env_fail(env, TJ_ERROR_ARGUMENT, "its data is not aligned to the size of an element");
}

static bool overlap(const Array *a, const Array *b) {
    uintptr_t first = (uintptr_t)a->data, second = (uintptr_t)b->data;
    return a->count && b->count && first < second + array_bytes(b) && second < first + array_bytes(a);
}

static bool is_for_gpu(const Invocation *run) {
    return run->function->options.device == TJ_CUDA;
}

static bool bind_inputs(const Invocation *run, const Overload *overload, CallArrays *frame) {
    for (int i = 0, next = 0; i < overload->input_slot_count; i++) {
        const PortBinding *slot = &overload->input_slots[i];
        if (slot->state && !run->state) frame->inputs[i] = slot_array(slot);
        if (slot->state || slot->carry) continue;
        frame->inputs[i] = &frame->views[next];
        if (!view_of(run->env, &run->inputs[next], is_for_gpu(run), &frame->views[next]))
            return env_locate(run->env, "input \"%s\"", overload->inputs[next].name);
        next++;
    }
    return true;
}

/* `view` comes after the views of the inputs and of the outputs before it. */
static bool bind_output(const Invocation *run, const tj_array *given, CallArrays *frame, Array *view) {
    if (!view_of(run->env, given, is_for_gpu(run), view)) return false;
    for (const Array *other = frame->views; other < view; other++)
        if (overlap(view, other))
            return env_fail(run->env, TJ_ERROR_ARGUMENT, "it overlaps an input or another output");
    return true;
}

/* ---- Inputs that are written to */

/* tj_call has checked its tensors, whose arrays may be shared without their being views of each other. */
static bool check_written_array(const Invocation *run, const CallArrays *frame, int index) {
    const Array *view = &frame->views[index];
    if (view->device)
        return env_fail(run->env, TJ_ERROR_UNSUPPORTED,
                        "the function writes to it, which on the GPU needs return_writes");
    for (int i = 0; !run->results && i < run->input_count; i++)
        if (i != index && overlap(view, &frame->views[i]))
            return env_fail(run->env, TJ_ERROR_ARGUMENT,
                            "the function writes to it, but it overlaps another input");
    return true;
}

/* tj_call holds one reference to a tensor's array, and the tensor another. Any third would see the write. */
static bool is_callers_alone(const Invocation *run, int index) {
    if (!run->results) return true;
    const tj_tensor *tensor = tj_item(run->results->input, index);
    const Array *array = run->inputs[index].owner;
    return tensor->kind != TENSOR_VIEW && tensor->array == array && !array->owner && !array->read_only &&
           atomic_load(&array->shared.references) == 2;
}

/* An input that is written whole is read to the end of the call, and a call that fails must leave it alone.
 */
static Array *room_for_write(const Invocation *run, CallArrays *frame, int index, bool in_part) {
    const Array *view = &frame->views[index], *kept = frame->written[index];
    if (!check_written_array(run, frame, index)) return NULL;
    if (in_part && is_callers_alone(run, index)) return &frame->views[index];
    if (!kept || !array_has_shape(kept, view->dtype, view->rank, view->shape)) {
        array_release(frame->written[index]);
        frame->written[index] = array_new(run->env, view->dtype, view->rank, view->shape);
    }
    return frame->written[index];
}

static void deliver_write(const Invocation *run, CallArrays *frame, int index, Array *array) {
    if (array == &frame->views[index]) {
        if (run->results) run->results->written[index] = array_retain(run->inputs[index].owner);
    } else if (run->results) {
        run->results->written[index] = array;
        frame->written[index] = NULL;
    } else if (array->count) {
        memcpy(run->inputs[index].data, array->data, array_bytes(array));
    }
}

/* ---- State */

static bool own_state(const Invocation *run, const Overload *overload) {
    for (int i = 0; i < overload->output_slot_count; i++) {
        const PortBinding *slot = &overload->output_slots[i];
        tj_tensor *state = slot->state;
        if (!state || slot->on_gpu || !overload_updates_in_place(run->function, overload, slot) ||
            array_is_private(state->array))
            continue;
        Array *copy = array_copy(run->env, state->array);
        if (!copy) return false;
        array_release(tensor_exchange(state, copy));
    }
    return true;
}

/* Sets *on_gpu if the outputs that the call allocates are wanted there. New state is not. */
static bool choose_place_of_results(const Invocation *run, Overload *overload, bool *on_gpu) {
    bool on_host = false;
    for (int i = 0; run->outputs && i < run->output_count; i++) {
        if (run->outputs[i].data) continue;
        *on_gpu |= run->outputs[i].device == TJ_CUDA;
        on_host |= run->outputs[i].device != TJ_CUDA;
    }
    if (!*on_gpu) return true;
    if (!is_for_gpu(run))
        return env_fail(run->env, TJ_ERROR_UNSUPPORTED,
                        "an output is wanted on the GPU, but the function is not there");
    if (run->state)
        return env_fail(run->env, TJ_ERROR_UNSUPPORTED,
                        "with a state object, an output on the GPU needs its data");
    if (on_host)
        return env_fail(run->env, TJ_ERROR_ARGUMENT,
                        "the outputs that a call allocates must all be on one device");
    for (PortBinding *slot = overload->output_slots;
         slot < overload->output_slots + overload->output_slot_count; slot++) {
        if (slot->reshapes)
            return env_fail(run->env, TJ_ERROR_UNSUPPORTED,
                            "while state changes its shape, an output on the GPU needs its data");
        if (!slot->state || slot->on_gpu || slot->spare) continue;
        slot->spare = array_copy(run->env, slot->state->array);
        if (!slot->spare) return false;
    }
    return true;
}

/* An input of tj_run may be the very elements of the state. */
static Array *room_for_state(const Invocation *run, const Overload *overload, const CallArrays *frame,
                             const PortBinding *slot) {
    if (!overload_updates_in_place(run->function, overload, slot)) return slot->spare;
    for (int i = 0; !slot->on_gpu && i < run->input_count; i++)
        if (overlap(&frame->views[i], slot->state->array)) return slot->spare;
    return slot_array(slot);
}

static bool is_state_objects(const Invocation *run, const PortBinding *slot) {
    return run->state && (slot->state || slot->carry);
}

static bool bind_outputs(const Invocation *run, const Overload *overload, CallArrays *frame) {
    Array *view = frame->views + overload->input_count;
    for (int i = 0, next = 0; i < overload->output_slot_count; i++) {
        const PortBinding *slot = &overload->output_slots[i];
        frame->outputs[i] = NULL;
        if (!run->outputs || is_state_objects(run, slot)) continue;
        if (slot->state) {
            frame->outputs[i] = room_for_state(run, overload, frame, slot);
        } else if (slot->written) {
            frame->outputs[i] =
                room_for_write(run, frame, (int)(slot->written - overload->inputs), slot->is_written_in_part);
            if (!frame->outputs[i]) return env_locate(run->env, "input \"%s\"", slot->written->name);
        } else if (run->outputs[next++].data) {
            if (!bind_output(run, &run->outputs[next - 1], frame, view))
                return env_locate(run->env, "output \"%s\"", overload->outputs[next - 1].name);
            frame->outputs[i] = view++;
        }
    }
    return true;
}

static void commit_state(PortBinding *slot, Array *written) {
    if (slot->on_gpu) {
        tensor_changed_on_gpu(slot->state);
        return;
    }
    Array *old = tensor_exchange(slot->state, written);
    if (old == written) return;
    if (slot->spare != written) array_release(slot->spare);
    slot->spare = array_is_private(old) ? old : NULL;
    if (!slot->spare) array_release(old);
}

static bool check_phases(const Invocation *run, const BoundGraph *bound) {
    for (int i = 0; i < bound->phases.count; i++) {
        const PhaseGuard *guard = &bound->phases.at[i];
        const Phase *phase = run->state ? state_phase(run->state, guard->module) : guard->module->phase;
        if (!phase_is_accepted(guard, phase)) return phase_guard_fail(run->env);
    }
    return true;
}

/* Steady calls on several threads only read. */
static void commit_phases(const BoundGraph *bound) {
    for (int i = 0; i < bound->phases.count; i++) {
        const PhaseGuard *guard = &bound->phases.at[i];
        if (guard->module->phase != guard->next) guard->module->phase = guard->next;
    }
}

static void deliver(const Invocation *run, Overload *overload, CallArrays *frame) {
    if (!run->state && run->outputs) commit_phases(overload->bound);
    if (run->state && run->outputs) state_commit(run->state, overload, frame);
    for (int i = 0, next = 0; i < overload->output_slot_count; i++) {
        Array *array = frame->outputs[i];
        if (!run->outputs) {
            array_release(array);
        } else if (is_state_objects(run, &overload->output_slots[i])) {
            continue;
        } else if (overload->output_slots[i].state) {
            commit_state(&overload->output_slots[i], array);
        } else if (overload->output_slots[i].written) {
            deliver_write(run, frame, (int)(overload->output_slots[i].written - overload->inputs), array);
        } else if (!run->outputs[next++].data) {
            run->outputs[next - 1] = array_lent(array);
            run->outputs[next - 1].owner = array;
        }
    }
}

/* ---- One overload */

static bool writes_shared_state(const Invocation *run, const Overload *overload) {
    return overload->writes_state && !run->state;
}

static bool bind_state_object(const Invocation *run, const Overload *overload, CallArrays *frame) {
    if (!run->state) return true;
    if (!state_bind(run->state, run->env, overload, frame)) return false;
    /* A run for the guards alone writes everything aside. */
    for (int i = 0; !run->outputs && i < overload->output_slot_count; i++)
        frame->outputs[i] = NULL;
    return true;
}

static bool run_executable(const Invocation *run, Overload *overload, const Call *call) {
    Executable *executable = run->state && state_replaces_packed_weight(run->state)
                                 ? overload_unpacked(run->function, overload, run->env)
                                 : overload->executable;
    return executable && executable->run(executable, run->env, call);
}

static bool execute(const Invocation *run, Overload *overload) {
    tj_function *function = run->function;
    if (!check_phases(run, overload->bound)) return false;
    uint64_t version = atomic_load_explicit(&function->context->version, memory_order_relaxed);
    if (atomic_load_explicit(&overload->checked_version, memory_order_acquire) != version &&
        !overload_refresh(function, overload, run->env))
        return false;
    if (!atomic_load_explicit(&overload->modes_hold, memory_order_acquire))
        return mode_guard_fail(run->env, bound_graph_broken_mode(overload->bound));
    if (writes_shared_state(run, overload) && !own_state(run, overload)) return false;
    CallArrays *frame = frame_pool_take(&overload->frames);
    if (!frame) frame = frame_new(overload, run->env);
    if (!frame) return false;
    Call call = {frame->inputs, frame->outputs, run->cancel, run->stream, .waits = run->state != NULL};
    bool ok = choose_place_of_results(run, overload, &call.results_on_gpu) &&
              bind_inputs(run, overload, frame) && bind_outputs(run, overload, frame) &&
              bind_state_object(run, overload, frame) &&
              (!overload->has_varying_state || fit_varying_state(run->env, overload, frame)) &&
              run_executable(run, overload, &call);
    if (ok) deliver(run, overload, frame);
    frame_pool_give_back(&frame->pooled);
    return ok;
}

static bool check_counts(const Invocation *run, const Overload *overload) {
    const char *name = overload->bound->graph->name;
    if (run->input_count != overload->input_count)
        return env_fail(run->env, TJ_ERROR_ARGUMENT, "\"%s\" takes %d input%s, not %d", name,
                        overload->input_count, overload->input_count == 1 ? "" : "s", run->input_count);
    return run->output_count == overload->output_count ||
           env_fail(run->env, TJ_ERROR_ARGUMENT, "\"%s\" gives %d output%s, not %d", name,
                    overload->output_count, overload->output_count == 1 ? "" : "s", run->output_count);
}

static bool make_room(Invocation *run, const Overload *overload) {
    tj_context *context = run->function->context;
    int count = run->output_count = overload->output_count;
    run->outputs = ARENA_NEW(run->arena, tj_array, (size_t)count);
    tj_tensor **tensors = ARENA_NEW(run->arena, tj_tensor *, (size_t)count);
    for (int i = 0; i < count && context_ok(context); i++) {
        tensors[i] = tensor_placeholder(context, type_of(NULL));
        if (tensors[i]) tensors[i]->name = arena_string(&tensors[i]->arena, overload->outputs[i].name);
    }
    run->results->arrays = run->outputs;
    run->results->tensors = tensor_group(context, tensors, count);
    run->results->count = count;
    if (run->input_count == overload->input_count)
        check_written_tensors(run->arena, overload, run->results->input);
    return context_ok(context) || env_pass_on(run->env, &context->env.error);
}

/* A function that grows may get an overload that writes what its others read. From then on all its calls take
 * turns, and a writer first lets those finish that began without the lock. Returns whether this one may. */
static bool begin_without_lock(tj_function *function, bool writes) {
    if (writes) {
        function->takes_turns = true;
        while (function->calls_without_lock)
            sched_yield();
        return false;
    }
    if (function->takes_turns) return false;
    function->calls_without_lock++;
    if (!function->takes_turns) return true;
    function->calls_without_lock--;
    return false;
}

static bool run_overload(Invocation *run, Overload *overload) {
    tj_function *function = run->function;
    if (run->only_counts) run->output_count = overload->output_count;
    if ((run->results && !make_room(run, overload)) || !check_counts(run, overload)) return false;
    bool writes = writes_shared_state(run, overload);
    if (!writes && !function->asks_again) return execute(run, overload);
    bool locks = !begin_without_lock(function, writes);
    if (locks) pthread_mutex_lock(&function->context->lock);
    bool ok = execute(run, overload);
    if (locks)
        pthread_mutex_unlock(&function->context->lock);
    else
        function->calls_without_lock--;
    return ok;
}

/* ---- Choosing one */

/* Whether the earlier axes that have the name of this one have its extent too. */
static bool agrees_with_earlier_axes(const tj_port *ports, const tj_array *inputs, int input, int axis) {
    const char *name = ports[input].axis_names[axis];
    int64_t extent = inputs[input].shape[axis];
    for (int i = 0; name && extent != -1 && i <= input; i++)
        for (int other = 0; other < (i < input ? inputs[i].rank : axis); other++) {
            const char *other_name = ports[i].axis_names[other];
            bool differs = inputs[i].shape[other] != extent && inputs[i].shape[other] != -1;
            if (differs && other_name && !strcmp(name, other_name)) return false;
        }
    return true;
}

bool overload_accepts(const Overload *overload, const tj_array *inputs, int count) {
    if (count != overload->input_count) return false;
    for (int i = 0; i < count; i++) {
        if (!port_accepts(&overload->inputs[i], inputs[i].dtype, inputs[i].rank, inputs[i].shape))
            return false;
        for (int axis = 0; axis < inputs[i].rank; axis++)
            if (!agrees_with_earlier_axes(overload->inputs, inputs, i, axis)) return false;
    }
    return true;
}

/* After a failure: whether it was an assumption that failed. The caller's outputs may have been refused
 * before a guard on values had its turn, and then only a run without them tells. */
static bool broke_a_guard(const Invocation *run, Overload *overload) {
    if (run->env->error.status != TJ_ERROR_ARGUMENT || !overload->guards_values || run->results ||
        run->only_counts)
        return run->env->error.status == TJ_ERROR_GUARD;
    Env env = {.allocator = run->env->allocator};
    Invocation probe = *run;
    probe.env = &env;
    probe.outputs = NULL;
    probe.output_count = overload->output_count;
    return !run_overload(&probe, overload) && env.error.status == TJ_ERROR_GUARD;
}

static Overload *ask_with_inputs(const Invocation *run) {
    Env *env = &run->function->context->env;
    ImportArgument *arguments = ENV_NEW(env, ImportArgument, (size_t)run->input_count);
    for (int i = 0; arguments && i < run->input_count && !env_failed(env); i++) {
        Array view = {0};
        /* The first graph may have passed over an optional input, which only the names tell. */
        if (tj_function_input_count(run->function) == run->input_count)
            arguments[i].name = tj_function_input(run->function, i)->name;
        if (run->inputs[i].device == TJ_CUDA && is_for_gpu(run))
            env_fail(env, TJ_ERROR_UNSUPPORTED,
                     "input %d is on the GPU, but the function needs examples on the host to trace or import",
                     i);
        else if (view_of(env, &run->inputs[i], false, &view))
            arguments[i].example = array_copy(env, &view);
        else
            env_locate(env, "input %d", i);
    }
    Overload *overload = function_ask(run->function, arguments, run->input_count, false);
    for (int i = 0; arguments && i < run->input_count; i++)
        array_release(arguments[i].example);
    env_free(env, arguments);
    return overload;
}

/* The overload that follows a link: one that another thread has just added, or else a new one, which sets
 * *made. The source works in the context, whose own error is put aside meanwhile. */
static Overload *grow(const Invocation *run, _Atomic(Overload *) *link, bool *made) {
    tj_context *context = run->function->context;
    pthread_mutex_lock(&context->lock);
    Overload *overload = atomic_load(link);
    if (!overload) {
        tj_error kept = context->env.error;
        env_clear(&context->env);
        SCRATCH_ARENA(scratch, &context->env);
        Map outer = context->callers_state;
        context->callers_state = run->state ? state_own_values(run->state, &scratch) : (Map){0};
        overload = ask_with_inputs(run);
        context->callers_state = outer;
        run->env->error = context->env.error;
        context->env.error = kept;
        *made = true;
    }
    pthread_mutex_unlock(&context->lock);
    return overload;
}

static bool run_function(Invocation *run) {
    tj_function *function = run->function;
    _Atomic(Overload *) *link = &function->first;
    if (!function->asks_again) return run_overload(run, atomic_load_explicit(link, memory_order_acquire));
    for (bool made = false;;) {
        Overload *overload = atomic_load_explicit(link, memory_order_acquire);
        if (!overload) overload = grow(run, link, &made);
        if (!overload) return false;
        if (made && run->only_counts) {
            run->output_count = overload->output_count;
            return true;
        }
        if (made) return run_overload(run, overload);
        if (overload_accepts(overload, run->inputs, run->input_count)) {
            if (run_overload(run, overload)) return true;
            if (!broke_a_guard(run, overload)) return false;
            env_clear(run->env);
        }
        link = &overload->next;
    }
}

/* The 2 KB of an error's message are left as they are until there is one. */
static void start_env(Env *env, const tj_function *function) {
    env->allocator = function ? function->context->options.allocator : (tj_allocator){0};
    env_clear(env);
}

static bool run_in_state(Invocation *run) {
    if (!run->state && run->function->carries.count)
        return env_fail(
            run->env, TJ_ERROR_ARGUMENT,
            "the function carries outputs to inputs, so it needs a state object: see tj_state_run");
    if (!run->state) return run_function(run);
    if (!state_enter(run->state, run->env)) return false;
    bool done = run_function(run);
    state_leave(run->state);
    return done;
}

static tj_status run_for_caller(tj_function *function, tj_state *state, const tj_array *inputs,
                                int input_count, tj_array *outputs, int output_count,
                                const tj_run_options *options) {
    Env env;
    start_env(&env, function);
    tj_run_options chosen;
    if (options && options->struct_size == sizeof chosen)
        chosen = *options;
    else
        options_read(&env, &chosen, sizeof chosen, options);
    if (output_count < 0)
        env_fail(&env, TJ_ERROR_ARGUMENT, "tj_run: the count of outputs is %d; tj_count_outputs tells it",
                 output_count);
    if (!function || input_count < 0 || (input_count && !inputs) || (output_count && !outputs))
        env_fail(&env, TJ_ERROR_ARGUMENT, "tj_run needs a function, and arrays for its inputs and outputs");
    tj_array none;
    Invocation run = {function,
                      &env,
                      inputs,
                      input_count,
                      outputs ? outputs : &none,
                      output_count,
                      chosen.cancel ? (const atomic_bool *)&chosen.cancel->private_state : NULL,
                      chosen.stream,
                      state};
    if (!env_failed(&env) && run_in_state(&run)) return TJ_OK;
    if (chosen.error) *chosen.error = env.error;
    return env.error.status;
}

tj_status tj_run_with(tj_function *function, const tj_array *inputs, int input_count, tj_array *outputs,
                      int output_count, const tj_run_options *options) {
    return run_for_caller(function, NULL, inputs, input_count, outputs, output_count, options);
}

tj_status tj_state_run_with(tj_state *state, const tj_array *inputs, int input_count, tj_array *outputs,
                            int output_count, const tj_run_options *options) {
    return run_for_caller(tj_state_function(state), state, inputs, input_count, outputs, output_count,
                          options);
}

int tj_count_outputs(tj_function *function, const tj_array *inputs, int input_count, tj_error *error) {
    if (function && !function->asks_again) return tj_function_output_count(function);
    Env env;
    start_env(&env, function);
    if (!function || input_count < 0 || (input_count && !inputs))
        env_fail(&env, TJ_ERROR_ARGUMENT, "tj_count_outputs needs a function, and arrays for its inputs");
    Invocation run = {function, &env, inputs, input_count, .only_counts = true};
    if (!env_failed(&env) && run_function(&run)) return run.output_count;
    if (error) *error = env.error;
    return -1;
}

/* ---- For tj_call, which does not know the number of outputs beforehand */

bool function_run(tj_function *function, Arena *arena, const tj_array *inputs, int input_count,
                  Results *results) {
    Env env;
    start_env(&env, function);
    Invocation run = {function, &env, inputs, input_count, .results = results, .arena = arena};
    if (run_function(&run)) return true;
    return env_pass_on(&function->context->env, &env.error);
}
