/* Reductions. */
#include "ir/ops/formula.h"
#include "ir/ops/infer.h"
#include "ir/ops/statistics.h"

static bool infer_reduction(Inference *inference, unsigned classes) {
    if (!infer_one_dtype(inference, 0, classes) || !infer_rising_axes(inference)) return false;
    infer_reduced(inference, inference->attrs->axes);
    return true;
}

static bool infer_total(Inference *inference) {
    return infer_reduction(inference, DTYPE_NUMBER);
}

/* A value of the result's shape, with the reduced axes back as axes of extent 1. */
static Value *unreduced(const Backward *backward, Value *reduced) {
    Ints axes = backward->node->attrs->axes;
    Type kept = *type_of(backward->node->inputs[0]);
    for (int i = 0; i < axes.count; i++)
        kept.dims[axes.at[i]] = dim_const(1);
    return build_reshape(backward->b, reduced, type_dims(&kept));
}

static Value *reduced_again(const Backward *backward, Op op, Value *x) {
    return build_reduce(backward->b, op, x, backward->node->attrs->axes, true);
}

static bool give_spread(const Backward *backward, Value *g) {
    Dims shape = dims_of(backward->node->inputs[0]);
    return give_gradients(backward, VALUES(build_broadcast(backward->b, unreduced(backward, g), shape)));
}

static bool sum_gradient(Backward *backward) {
    return give_spread(backward, backward->result_gradients[0]);
}

const OpRules reduce_sum_rules = {infer_total, NULL, sum_gradient};

static bool prod_gradient(Backward *backward) {
    Builder *b = backward->b;
    Value *x = wide_input(backward, 0), *is_zero = build_with(b, OP_EQUAL, x, 0);
    Value *zeros = reduced_again(backward, OP_REDUCE_SUM, build_cast(b, is_zero, dtype_of(x)));
    Value *product =
        reduced_again(backward, OP_REDUCE_PROD, build_select(b, is_zero, build_like(b, x, 1), x));
    Value *g = unreduced(backward, wide_gradient(backward));
    return give_gradients(backward, VALUES(build_mul(b, g, build_product_without(b, x, zeros, product))));
}

const OpRules reduce_prod_rules = {infer_total, NULL, prod_gradient};

static bool infer_extreme(Inference *inference) {
    return infer_reduction(inference, DTYPE_COMPUTABLE);
}

/* Elements that tie share the gradient evenly. */
static bool extreme_gradient(Backward *backward) {
    Builder *b = backward->b;
    Value *g = unreduced(backward, wide_gradient(backward));
    Value *extreme = unreduced(backward, backward->node->results[0]);
    Value *won = build_binary(b, OP_EQUAL, backward->node->inputs[0], extreme);
    Value *winners = reduced_again(backward, OP_REDUCE_SUM, build_cast(b, won, dtype_of(g)));
    return give_gradients(backward, VALUES(build_share(b, won, g, winners)));
}

const OpRules reduce_max_rules = {infer_extreme, NULL, extreme_gradient};
const OpRules reduce_min_rules = {infer_extreme, NULL, extreme_gradient};

static bool infer_statistic(Inference *inference) {
    return infer_reduction(inference, DTYPE_FLOAT);
}

static bool infer_mean(Inference *inference) {
    return infer_statistic(inference) && infer_mode(inference, MODES(MODE_WIDE));
}

static Value *sum_like(Builder *b, const Node *node, Value *terms) {
    return build_reduce(b, OP_REDUCE_SUM, terms, node->attrs->axes, node->attrs->keep_dims);
}

static bool decompose_mean(Builder *b, const Node *node, Value **results) {
    Value *x =
        node->attrs->mode ? build_cast(b, node->inputs[0], TJ_FLOAT64) : build_widened(b, node->inputs[0]);
    Value *sum = sum_like(b, node, x);
    return give_results(b, node, VALUES(build_div(b, sum, build_count(b, x, node->attrs->axes))), results);
}

static bool mean_gradient(Backward *backward) {
    Value *count = build_count(backward->b, wide_input(backward, 0), backward->node->attrs->axes);
    return give_spread(backward, build_div(backward->b, wide_gradient(backward), count));
}

const OpRules reduce_mean_rules = {infer_mean, decompose_mean, mean_gradient};

static Value *wide_variance(Builder *b, const Node *node) {
    Ints axes = node->attrs->axes;
    Value *x = build_cast(b, node->inputs[0], TJ_FLOAT64);
    Value *mean = x == node->inputs[0] ? build_exact_mean(b, x, (ReducedAxes){axes, true})
                                       : build_reduce(b, OP_REDUCE_MEAN, x, axes, true);
    Value *squares = sum_like(b, node, build_square(b, build_sub(b, x, mean)));
    return build_div(b, squares, build_degrees_of_freedom(b, x, axes, node->attrs->alpha));
}

static bool decompose_var(Builder *b, const Node *node, Value **results) {
    return give_results(b, node, VALUES(wide_variance(b, node)), results);
}

const OpRules reduce_var_rules = {infer_statistic, decompose_var};

/* A square root whose gradient at zero is zero. */
static Value *root(Builder *b, Value *x) {
    Value *is_zero = build_with(b, OP_EQUAL, x, 0);
    Value *safe = build_unary(b, OP_SQRT, build_select(b, is_zero, build_like(b, x, 1), x));
    return build_select(b, is_zero, build_like(b, x, 0), safe);
}

static bool decompose_std(Builder *b, const Node *node, Value **results) {
    return give_results(b, node, VALUES(root(b, wide_variance(b, node))), results);
}

const OpRules reduce_std_rules = {infer_statistic, decompose_std};

static bool decompose_euclidean_norm(Builder *b, const Node *node, Value **results) {
    Value *squares = sum_like(b, node, build_square(b, build_cast(b, node->inputs[0], TJ_FLOAT64)));
    return give_results(b, node, VALUES(build_unary(b, OP_SQRT, squares)), results);
}

/* A result in half precision may have overflowed, so the norm is taken again of the widened input. */
static bool euclidean_norm_gradient(Backward *backward) {
    Builder *b = backward->b;
    Value *x = wide_input(backward, 0);
    Value *norm = unreduced(backward, build(b, OP_REDUCE_NORM, VALUES(x), backward->node->attrs));
    Value *is_zero = build_with(b, OP_EQUAL, norm, 0);
    Value *direction = build_div(b, x, build_select(b, is_zero, build_like(b, x, 1), norm));
    Value *g = build_select(b, is_zero, build_like(b, x, 0), unreduced(backward, wide_gradient(backward)));
    return give_gradients(backward, VALUES(build_mul(b, g, direction)));
}

const OpRules reduce_norm_rules = {infer_statistic, decompose_euclidean_norm, euclidean_norm_gradient};
