/* Holding arrays, and handing them back to their tensors. */
#include "tracer/core/saved_state.h"

void state_save(SavedState *saved, tj_tensor *tensor) {
    Array *array = tensor_is_available(tensor) ? tensor_array(tensor) : NULL;
    if (array && VEC_PUSH(&saved->arena, &saved->held, (HeldArray){tensor, array})) array_retain(array);
}

void state_save_phase(SavedState *saved, _Atomic(const Phase *) *place) {
    VEC_PUSH(&saved->arena, &saved->phases, (HeldPhase){place, atomic_load(place)});
}

void state_end(SavedState *saved, bool put_back) {
    for (int i = 0; put_back && i < saved->phases.count; i++)
        atomic_store(saved->phases.at[i].place, saved->phases.at[i].phase);
    for (int i = 0; i < saved->held.count; i++) {
        HeldArray held = saved->held.at[i];
        /* An exchange counts as a change, after which functions compile again. */
        bool changed = held.tensor->array != held.array || held.tensor->newer_on_gpu;
        array_release(put_back && changed ? tensor_exchange(held.tensor, held.array) : held.array);
    }
    arena_free(&saved->arena);
}
