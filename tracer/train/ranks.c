/* Data parallelism, on the caller's all-reduce. */
#include "tracer/train/trainer.h"

#include <stdlib.h>
#include <string.h>
#include <tracejit/ops.h>

static int compare_names(const void *a, const void *b) {
    return strcmp(((const NamedWeight *)a)->name, ((const NamedWeight *)b)->name);
}

Inventory trainer_inventory(tj_trainer *trainer, Arena *arena) {
    Inventory inventory = module_inventory(trainer->module, arena);
    if (inventory.weights.count)
        qsort(inventory.weights.at, (size_t)inventory.weights.count, sizeof(NamedWeight), compare_names);
    return inventory;
}

static bool reduce_array(tj_trainer *trainer, Array *array) {
    const tj_trainer_options *options = &trainer->options;
    return array &&
           (!array->count || options->all_reduce(options->user, array->data, array->count, array->dtype) ||
            env_fail(&trainer->context->env, TJ_ERROR_IO, "the all-reduce failed on rank %d", options->rank));
}

static bool sum_over_ranks(tj_trainer *trainer, tj_tensor *tensor) {
    Array *array = tensor_array(tensor);
    if (!array) return false;
    array = array_is_private(array) ? array_retain(array) : array_copy(&trainer->context->env, array);
    if (array) array_release(tensor_exchange(tensor, array));
    return reduce_array(trainer, array);
}

static bool is_true(tj_tensor *flag) {
    const Array *array = flag ? tensor_array(flag) : NULL;
    return array && array_int(array, 0);
}

/* For each weight, the number of ranks that have reached it. */
static Array *count_reaching_ranks(tj_trainer *trainer, const Inventory *inventory) {
    Env *env = &trainer->context->env;
    Array *counts = array_zeros(env, TJ_FLOAT64, 1, (int64_t[]){inventory->weights.count});
    for (int i = 0; counts && i < inventory->weights.count; i++) {
        const NamedWeight *item = &inventory->weights.at[i];
        ((double *)counts->data)[i] =
            !item->alias && is_true(map_get_pointer(&trainer->has_sum_of, item->weight));
    }
    return shared_keep_if(!env_failed(env) && reduce_array(trainer, counts), counts);
}

static bool sum_gradient(tj_trainer *trainer, const NamedWeight *item) {
    Trained parameter = {item->name, item->weight};
    if (!trainer_gather(trainer, &parameter) || !sum_over_ranks(trainer, parameter.sum)) return false;
    if (is_true(parameter.has_sum)) return true;
    Array *reached = array_from(&trainer->context->env, TJ_BOOL, 0, NULL, &(bool){true});
    if (reached) array_release(tensor_exchange(parameter.has_sum, reached));
    return context_ok(trainer->context);
}

/* Ranks may have traced different branches, so they first agree on which sums to make. */
bool sum_gradients_over_ranks(tj_trainer *trainer) {
    SCRATCH_ARENA(scratch, &trainer->context->env);
    Inventory inventory = trainer_inventory(trainer, &scratch);
    AUTO_RELEASE Array *counts = count_reaching_ranks(trainer, &inventory);
    bool ok = counts != NULL;
    for (int i = 0; ok && i < inventory.weights.count; i++)
        if (array_double(counts, i) > 0) ok = sum_gradient(trainer, &inventory.weights.at[i]);
    return ok;
}

/* Adding -0.0 changes no number, so a sum is a broadcast. */
static void take_from_first_rank(tj_trainer *trainer, tj_tensor *weight) {
    tj_scope scope = tj_scope_begin(trainer->context);
    tj_tensor *share = trainer->options.rank ? tj_full_like_at(NULL, weight, TJ_OPERAND(-0.0)) : weight;
    share = tj_cast_at(NULL, share, dtype_widened(weight->type.dtype));
    if (sum_over_ranks(trainer, share)) tj_assign_at(NULL, weight, TJ_OPERAND(share));
    tj_scope_end(scope, NULL);
}

bool agree_with_ranks(tj_trainer *trainer) {
    tj_context *context = trainer->context;
    if (trainer->ranks_agree || !trainer->options.all_reduce || !context_ok(context))
        return context_ok(context);
    SCRATCH_ARENA(scratch, &context->env);
    Inventory inventory = trainer_inventory(trainer, &scratch);
    for (int i = 0; i < inventory.weights.count && context_ok(context); i++) {
        const NamedWeight *item = &inventory.weights.at[i];
        if (!item->alias && dtype_is(item->weight->type.dtype, DTYPE_FLOAT))
            take_from_first_rank(trainer, item->weight);
    }
    if (!context_ok(context)) return false;
    trainer->key_offset = (uint64_t)trainer->options.rank * 0x9e3779b97f4a7c15U;
    *(uint64_t *)context->random->array->data += trainer->key_offset;
    return trainer->ranks_agree = true;
}
