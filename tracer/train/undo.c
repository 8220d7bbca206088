/* Taking back the gathering of a gradient, when the update that had to follow it fails. Calls never write to
 * an array that has another holder, so holding the old arrays is all that it takes. */
#include "tracer/train/trainer.h"

static void hold(Undo *undo, tj_tensor *tensor) {
    Array *array = tensor_materialize(undo->arena.env, tensor);
    if (array && VEC_PUSH(&undo->arena, &undo->held, (HeldArray){tensor, array})) array_retain(array);
}

bool undo_begin(Undo *undo, tj_trainer *trainer) {
    *undo = (Undo){trainer, {.env = &trainer->context->env}, .gathered_count = trainer->gathered.count};
    Inventory inventory;
    if (!module_inventory(trainer->module, &undo->arena, &inventory)) return false;
    for (int i = 0; i < inventory.weights.count; i++) {
        tj_tensor *weight = inventory.weights.at[i].weight;
        if (weight->weight.kind == PORT_BUFFER && tensor_is_available(weight)) hold(undo, weight);
    }
    for (int i = 0; i < trainer->gathered.count; i++)
        hold(undo, trainer->gathered.at[i].sum);
    hold(undo, trainer->context->random);
    return context_ok(trainer->context);
}

void undo_end(Undo *undo, bool take_back) {
    for (int i = 0; i < undo->held.count; i++) {
        HeldArray held = undo->held.at[i];
        array_release(take_back ? tensor_exchange(held.tensor, held.array) : held.array);
    }
    /* Sums that a new trace has added start as zeros again. */
    for (int i = undo->gathered_count; take_back && i < undo->trainer->gathered.count; i++)
        array_release(tensor_exchange(undo->trainer->gathered.at[i].sum, NULL));
    arena_free(&undo->arena);
}
