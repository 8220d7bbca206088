/* Running one overload on the caller's memory: binding arrays to its ports, and handing over what it wrote. A
 * steady call allocates nothing, takes no lock, and touches only its own frame and Env. */
#include "tracer/function/invocation.h"

#include "runtime/lend.h"
#include "tracer/module/tree.h"

#include <string.h>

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

bool borrow_callers_array(Env *env, const tj_array *given, bool for_gpu, Array *view) {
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

static bool bind_inputs(const Invocation *run, const Overload *overload, CallArrays *frame) {
    for (int i = 0, next = 0; i < overload->input_slot_count; i++) {
        const PortBinding *slot = &overload->input_slots[i];
        if (slot->state && !run->state) frame->inputs[i] = slot_array(slot);
        if (slot->state || slot->carry) continue;
        frame->inputs[i] = &frame->views[next];
        if (!borrow_callers_array(run->env, &run->inputs[next], is_for_gpu(run), &frame->views[next]))
            return env_locate(run->env, "input \"%s\"", overload->inputs[next].name);
        next++;
    }
    return true;
}

/* `view` comes after the views of the inputs and of the outputs before it. */
static bool bind_output(const Invocation *run, const tj_array *given, CallArrays *frame, Array *view) {
    if (!borrow_callers_array(run->env, given, is_for_gpu(run), view)) return false;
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

/* ---- The call */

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

bool invocation_execute(const Invocation *run, Overload *overload) {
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
