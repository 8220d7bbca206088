/* Reductions, ordering, products and norms. */
#include "ir/library/reductions.h"
#include "ir/library/norms.h"
#include "ir/library/ordering.h"
#include "ir/library/products.h"
#include "script/aten/formulas.h"
#include "tracer/ops/reduce.h"

/* The first `count` arguments as `op` would take them. */
static Values operands_like(Evaluation *eval, Builder *b, Op op, const Item *at, int count) {
    Value **values = ARENA_NEW(builder_arena(b), Value *, count);
    for (int i = 0; values && i < count; i++)
        values[i] = as_value(eval, at[i]);
    return builder_ok(b) ? tracer_operands(eval->context, op, NULL, (Values){values, count}) : NO_VALUES;
}

static Value *operand_like(Evaluation *eval, Op op, Item item) {
    return tracer_operand(eval->context, op, as_value(eval, item));
}

/* ---- Reductions: (x, axes, keep_dims, ...) */

static ReducedAxes reduced_axes(Evaluation *eval, const Item *at) {
    Ints axes = as_ints(eval, at[1]);
    return (ReducedAxes){axes, as_bool(eval, at[2])};
}

FORMULA(exact_mean) {
    Value *x = operand_like(eval, OP_REDUCE_VAR, at[0]);
    return build_exact_mean(b, x, reduced_axes(eval, at));
}

FORMULA(variance) {
    Value *x = operand_like(eval, OP_REDUCE_VAR, at[0]);
    return build_variance(b, x, reduced_axes(eval, at), as_real(eval, at[3]));
}

FORMULA(deviation) {
    Value *x = operand_like(eval, OP_REDUCE_STD, at[0]);
    return build_deviation(b, x, reduced_axes(eval, at), as_real(eval, at[3]));
}

FORMULA(vector_norm) {
    Value *x = operand_like(eval, OP_REDUCE_NORM, at[0]);
    return build_vector_norm(b, x, reduced_axes(eval, at), as_real(eval, at[3]));
}

/* ---- Along an axis: (x, axis, ...) */

static Value *values_and_indices(Sorted sorted, Value **others) {
    others[0] = sorted.indices;
    return sorted.values;
}

/* (x, axis, descending, count) */
FORMULA(top_k) {
    Value *x = as_value(eval, at[0]);
    return values_and_indices(
        build_top_k(b, x, as_axis(eval, at[1]), as_bool(eval, at[2]), as_dim(eval, at[3])), others);
}

/* (x, axis, k) */
FORMULA(kth_value) {
    Value *x = as_value(eval, at[0]);
    return values_and_indices(build_kth_value(b, x, as_axis(eval, at[1]), as_dim(eval, at[2])), others);
}

/* (x, axis, whether NaNs are skipped) */
FORMULA(median) {
    Value *x = as_value(eval, at[0]);
    return values_and_indices(build_median(b, x, as_axis(eval, at[1]), as_bool(eval, at[2])), others);
}

FORMULA(most_frequent) {
    Value *x = as_value(eval, at[0]);
    return values_and_indices(build_mode(b, x, as_axis(eval, at[1])), others);
}

/* (x, axis, greatest) */
FORMULA(running_extreme) {
    Value *x = as_value(eval, at[0]);
    Op op = as_bool(eval, at[2]) ? OP_CUMARGMAX : OP_CUMARGMIN;
    return values_and_indices(build_running_extreme(b, op, x, as_axis(eval, at[1])), others);
}

/* ---- Products */

/* (x, y, addend, alpha, beta) */
FORMULA(added_product) {
    Values operands = operands_like(eval, b, OP_MATMUL, at, 3);
    if (!builder_ok(b)) return NULL;
    Value *x = operands.at[0], *y = operands.at[1];
    tj_dtype wide = dtype_widened(dtype_of(x));
    /* A dynamic extent of the addend is fixed where the example broadcasts it over the product. */
    Value *product = build_full(b, dtype_of(x), dims_of(build_matmul(b, x, y)), 0);
    Value *addend = tracer_operands(eval->context, OP_ADD, NULL, VALUES(operands.at[2], product)).at[0];
    Value *alpha = as_value_of(eval, at[3], wide);
    return build_added_product(b, x, y, addend, alpha, as_value_of(eval, at[4], wide));
}

/* (x, y, weight, bias) */
FORMULA(bilinear) {
    Values operands = operands_like(eval, b, OP_MATMUL, at, 4);
    return builder_ok(b) ? build_bilinear(b, operands.at[0], operands.at[1], operands.at[2], operands.at[3])
                         : NULL;
}

/* (equation, tensors) */
FORMULA(einsum) {
    return tracer_einsum(eval->context, as_string(eval, at[0]), as_values(eval, at[1]));
}

/* ---- Norms */

/* (x, scale, bias, running mean, running variance, momentum, epsilon) gives the result and the two new
 * statistics. */
FORMULA(batch_norm_step) {
    Values operands = operands_like(eval, b, OP_BATCH_NORM_TRAINING, at, 3);
    if (!builder_ok(b)) return NULL;
    BatchStatistics batch =
        build_batch_norm_training(b, operands.at[0], operands.at[1], operands.at[2], as_real(eval, at[6]));
    RunningStatistics running = {as_value(eval, at[3]), as_value(eval, at[4])};
    running =
        build_running_statistics(b, running, operands.at[0], batch, as_value_of(eval, at[5], TJ_FLOAT64));
    others[0] = running.mean;
    others[1] = running.variance;
    return batch.result;
}

/* (x, running mean, running variance, momentum) gives the two new statistics. */
FORMULA(instance_statistics) {
    Value *x = as_value(eval, at[0]);
    RunningStatistics running = {as_value(eval, at[1]), as_value(eval, at[2])};
    running = build_running_instance_statistics(b, running, x, as_value_of(eval, at[3], TJ_FLOAT64));
    others[0] = running.variance;
    return running.mean;
}

/* (direction, length, axis) */
FORMULA(weight_norm) {
    Value *direction = as_value(eval, at[0]);
    return build_weight_norm(b, direction, as_value(eval, at[1]), as_axis(eval, at[2]));
}

/* Two tensors that broadcast, in the dtype that a norm takes them in. */
static Values compared_pair(Evaluation *eval, Builder *b, const Item *at) {
    Values pair = operands_like(eval, b, OP_SUB, at, 2);
    return tracer_operands(eval->context, OP_REDUCE_NORM, NULL, pair);
}

/* (x, y, axis, epsilon) */
FORMULA(cosine_similarity) {
    Values pair = compared_pair(eval, b, at);
    if (!builder_ok(b)) return NULL;
    return build_cosine_similarity(b, pair.at[0], pair.at[1], as_axis(eval, at[2]), as_real(eval, at[3]));
}

/* (x, y, order, epsilon, keep_dims) */
FORMULA(pairwise_distance) {
    Values pair = compared_pair(eval, b, at);
    if (!builder_ok(b)) return NULL;
    return build_pairwise_distance(b, pair.at[0], pair.at[1], as_real(eval, at[2]), as_real(eval, at[3]),
                                   as_bool(eval, at[4]));
}

const Formula reductions_formulas[] = {
    {"_exact_mean", exact_mean, 3},
    {"_variance", variance, 4},
    {"_deviation", deviation, 4},
    {"_vector_norm", vector_norm, 4},
    {"_top_k", top_k, 4, 1},
    {"_kthvalue", kth_value, 3, 1},
    {"_median", median, 3, 1},
    {"_most_frequent", most_frequent, 2, 1},
    {"_running_extreme", running_extreme, 3, 1},
    {"_added_product", added_product, 5},
    {"_bilinear", bilinear, 4},
    {"_einsum", einsum, 2},
    {"_batch_norm_step", batch_norm_step, 7, 2},
    {"_instance_statistics", instance_statistics, 4, 1},
    {"_normalized_weight", weight_norm, 3},
    {"_cosine_similarity", cosine_similarity, 4},
    {"_pairwise_distance", pairwise_distance, 5},
    {0},
};
