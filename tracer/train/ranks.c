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

/* ---- Buckets. A call of the all-reduce has a cost of its own, so small arrays cross together. */

enum { BUCKET_BYTES = 25 << 20 };

typedef VEC(Array *) ArrayVec;

/* Queues the tensor's elements to be summed in place. */
static bool queue_sum(Arena *scratch, ArrayVec *queue, tj_tensor *tensor) {
    Array *array = tensor_array(tensor);
    if (!array) return false;
    array = array_is_private(array) ? array_retain(array) : array_copy(scratch->env, array);
    if (!array) return false;
    array_release(tensor_exchange(tensor, array));
    return !array->count || VEC_PUSH(scratch, queue, array);
}

static bool sum_bucket(tj_trainer *trainer, ArrayVec bucket, int64_t elements) {
    if (bucket.count <= 1) return !bucket.count || reduce_array(trainer, bucket.at[0]);
    AUTO_RELEASE Array *joined = array_new(&trainer->context->env, bucket.at[0]->dtype, 1, &elements);
    if (!joined) return false;
    char *part = joined->data;
    for (int i = 0; i < bucket.count; part += array_bytes(bucket.at[i++]))
        memcpy(part, bucket.at[i]->data, array_bytes(bucket.at[i]));
    if (!reduce_array(trainer, joined)) return false;
    part = joined->data;
    for (int i = 0; i < bucket.count; part += array_bytes(bucket.at[i++]))
        memcpy(bucket.at[i]->data, part, array_bytes(bucket.at[i]));
    return true;
}

static bool sum_those_of_dtype(tj_trainer *trainer, Arena *scratch, ArrayVec queue, tj_dtype dtype) {
    ArrayVec bucket = {0};
    int64_t elements = 0, room = BUCKET_BYTES / (int64_t)tj_dtype_size(dtype);
    for (int i = 0; i < queue.count; i++) {
        if (queue.at[i]->dtype != dtype) continue;
        if (elements + queue.at[i]->count > room) {
            if (!sum_bucket(trainer, bucket, elements)) return false;
            elements = bucket.count = 0;
        }
        if (!VEC_PUSH(scratch, &bucket, queue.at[i])) return false;
        elements += queue.at[i]->count;
    }
    return sum_bucket(trainer, bucket, elements);
}

static bool sum_over_ranks(tj_trainer *trainer, Arena *scratch, ArrayVec queue) {
    return context_ok(trainer->context) && sum_those_of_dtype(trainer, scratch, queue, TJ_FLOAT32) &&
           sum_those_of_dtype(trainer, scratch, queue, TJ_FLOAT64);
}

/* ---- Gradients */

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

static bool queue_gradient(tj_trainer *trainer, Arena *scratch, ArrayVec *queue, const NamedWeight *item) {
    Trained parameter = {item->name, item->weight};
    if (!trainer_gather(trainer, &parameter) || !queue_sum(scratch, queue, parameter.sum)) return false;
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
    ArrayVec queue = {0};
    bool ok = counts != NULL;
    for (int i = 0; ok && i < inventory.weights.count; i++)
        if (array_double(counts, i) > 0)
            ok = queue_gradient(trainer, &scratch, &queue, &inventory.weights.at[i]);
    return ok && sum_over_ranks(trainer, &scratch, queue);
}

/* ---- The start */

static tj_tensor *as_reals(tj_tensor *weight) {
    return dtype_is(weight->type.dtype, DTYPE_COMPLEX) ? tj_view_as_real(weight) : weight;
}

/* Adding -0.0 changes no number, so a sum is a broadcast. */
static void take_weights_of_first_rank(tj_trainer *trainer) {
    tj_context *context = trainer->context;
    SCRATCH_ARENA(scratch, &context->env);
    Inventory inventory = trainer_inventory(trainer, &scratch);
    tj_tensor **shares = ARENA_NEW(&scratch, tj_tensor *, (size_t)inventory.weights.count);
    ArrayVec queue = {0};
    tj_scope scope = tj_scope_begin(context);
    for (int i = 0; i < inventory.weights.count && context_ok(context); i++) {
        tj_tensor *weight = as_reals(inventory.weights.at[i].weight);
        if (inventory.weights.at[i].alias || !dtype_is(tj_dtype_of(weight), DTYPE_FLOAT)) continue;
        tj_tensor *share = trainer->options.rank ? tj_full_like_at(NULL, weight, TJ_OPERAND(-0.0)) : weight;
        shares[i] = tj_cast_at(NULL, share, dtype_widened(weight->type.dtype));
        queue_sum(&scratch, &queue, shares[i]);
    }
    bool summed = sum_over_ranks(trainer, &scratch, queue);
    for (int i = 0; summed && i < inventory.weights.count; i++)
        if (shares[i]) tj_assign_at(NULL, as_reals(inventory.weights.at[i].weight), TJ_OPERAND(shares[i]));
    tj_scope_end(scope, NULL);
}

bool agree_with_ranks(tj_trainer *trainer) {
    tj_context *context = trainer->context;
    if (trainer->ranks_agree || !trainer->options.all_reduce || !context_ok(context))
        return context_ok(context);
    take_weights_of_first_rank(trainer);
    if (!context_ok(context)) return false;
    trainer->key_offset = (uint64_t)trainer->options.rank * 0x9e3779b97f4a7c15U;
    *(uint64_t *)context->random->array->data += trainer->key_offset;
    return trainer->ranks_agree = true;
}
