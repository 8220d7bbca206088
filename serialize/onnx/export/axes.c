/* Ops that work along axes: reductions, running sums, orderings and softmax. */
#include "ir/library/reductions.h"
#include "serialize/onnx/export/emitter.h"

#include <math.h>

void axis_attribute(Emitter *emitter, const Node *node) {
    with_int(emitter, "axis", node->attrs->axis);
}

/* ---- Reductions */

static bool finds_extreme(const Node *node) {
    return node->op == OP_REDUCE_MAX || node->op == OP_REDUCE_MIN;
}

/* Without axes, ONNX would reduce over all of them. Over no elements, runtimes give zero for too much. */
static bool reduction_fits(const Target *target, const Node *node) {
    (void)target;
    const Value *x = node->inputs[0];
    bool narrow = !((NUMBERS | DTYPE_BIT(TJ_UINT64)) & DTYPE_BIT(dtype_of(x)));
    return node->attrs->axes.count > 0 && type_static_count(type_of(x)) != 0 &&
           !(narrow && finds_extreme(node));
}

static void emit_reduction(Emitter *emitter, const Node *node) {
    Ints axes = node->attrs->axes;
    bool axes_are_input = emitter->opset >= (node->op == OP_REDUCE_SUM ? 13 : 18);
    const char *x = tensor_of(emitter, node->inputs[0]);
    conclude(emitter, export_rule(node->op)->name,
             NAMES(x, axes_are_input ? ints_tensor(emitter, axes) : NULL));
    if (!axes_are_input) with_ints(emitter, "axes", axes);
    with_int(emitter, "keepdims", node->attrs->keep_dims);
}

/* What the reduction gives over no elements. */
static Value *build_neutral(Builder *b, const Node *node) {
    tj_dtype dtype = dtype_of(node->inputs[0]);
    bool greatest = node->op == OP_REDUCE_MAX, is_signed = dtype_is(dtype, DTYPE_SIGNED);
    if (node->op == OP_REDUCE_MEAN) return build_scalar(b, dtype, NAN);
    if (!finds_extreme(node)) return build_int(b, dtype, node->op == OP_REDUCE_PROD);
    if (dtype_is(dtype, DTYPE_FLOAT)) return build_scalar(b, dtype, greatest ? -INFINITY : INFINITY);
    int64_t highest = (int64_t)(UINT64_MAX >> (64 - dtype_bits(dtype) + is_signed));
    return build_int(b, dtype, !greatest ? highest : is_signed ? -highest - 1 : 0);
}

/* Bools are counted, which every runtime gets right over no elements too. */
static Value *reduce_bools(Builder *b, const Node *node) {
    bool all = node->op == OP_REDUCE_MIN;
    Value *deciding =
        build_cast(b, all ? build_unary(b, OP_NOT, node->inputs[0]) : node->inputs[0], TJ_INT64);
    Value *count = build(b, OP_REDUCE_SUM, VALUES(deciding), node->attrs);
    return all ? build_with(b, OP_EQUAL, count, 0) : build_from(b, OP_LESS, 0, count);
}

static Value *lower_reduction(Builder *b, const Node *node) {
    Value *x = node->inputs[0];
    if (node->attrs->axes.count == 0) return x;
    if (dtype_of(x) == TJ_BOOL) return reduce_bools(b, node);
    if (type_static_count(type_of(x)) == 0)
        return build_broadcast(b, build_neutral(b, node), dims_of(node->results[0]));
    /* Over a dynamic axis that turns out empty, the wide dtype's extreme would not fit the narrow one. */
    Value *wide = build(b, node->op, VALUES(build_cast(b, x, TJ_INT64)), node->attrs);
    return build_binary(b, node->op == OP_REDUCE_MAX ? OP_MAX : OP_MIN, wide,
                        build_cast(b, build_neutral(b, node), TJ_INT64));
}

/* This and the next keep float64 out of the file, since many runtimes lack it. */
static Value *lower_euclidean_norm(Builder *b, const Node *node) {
    return node->attrs->axes.count ? lower_reduction(b, node) : build_unary(b, OP_ABS, node->inputs[0]);
}

static Value *lower_variance(Builder *b, const Node *node) {
    ReducedAxes over = {node->attrs->axes, node->attrs->keep_dims};
    Value *x = build_widened(b, node->inputs[0]);
    /* The second mean takes out the rounding of the first. */
    Value *centered = build_sub(b, x, build_reduce(b, OP_REDUCE_MEAN, x, over.axes, true));
    centered = build_sub(b, centered, build_reduce(b, OP_REDUCE_MEAN, centered, over.axes, true));
    Value *freedom = build_degrees_of_freedom(b, x, over.axes, node->attrs->alpha);
    if (node->op == OP_REDUCE_STD)
        return build_div(b, build_vector_norm(b, centered, over, 2), build_unary(b, OP_SQRT, freedom));
    return build_div(b, build_reduce(b, OP_REDUCE_SUM, build_square(b, centered), over.axes, over.keep_dims),
                     freedom);
}

static void emit_cumsum(Emitter *emitter, const Node *node) {
    const char *x = tensor_of(emitter, node->inputs[0]);
    conclude(emitter, "CumSum", NAMES(x, dim_scalar(emitter, dim_const(node->attrs->axis))));
}

/* Until opset 14, CumSum has no half precision. */
static bool cumsum_fits(const Target *target, const Node *node) {
    return target->opset >= 14 || dtype_of(node->inputs[0]) != TJ_FLOAT16;
}

/* Before opset 11, each sum is a reduction over a masked copy of the axis. */
static Value *lower_cumsum(const Target *target, const Node *node) {
    Builder *b = target->b;
    Value *x = build_widened(b, node->inputs[0]);
    if (target->opset >= 11) return build(b, OP_CUMSUM, VALUES(x), node->attrs);
    int axis = (int)node->attrs->axis, rank = rank_of(x) + 1;
    Value *summed = build_iota_along(b, dim_of(x, axis), axis + 1, rank);
    Value *counts = build_binary(b, OP_LESS_EQUAL, summed, build_iota_along(b, dim_of(x, axis), axis, rank));
    return build_reduce(b, OP_REDUCE_SUM, build_masked(b, counts, build_unsqueeze(b, x, axis)),
                        INTS(axis + 1), false);
}

/* ---- Orderings */

static bool arg_extreme_fits(const Target *target, const Node *node) {
    return !node->attrs->reverse || target->opset >= 12;
}

static void arg_extreme_attributes(Emitter *emitter, const Node *node) {
    axis_attribute(emitter, node);
    with_int(emitter, "keepdims", node->attrs->keep_dims);
    if (node->attrs->reverse) with_int(emitter, "select_last_index", 1);
}

static void emit_argsort(Emitter *emitter, const Node *node) {
    const Value *input = node->inputs[0];
    const char *x = tensor_of(emitter, input),
               *count = dims_tensor(emitter, DIMS(dim_of(node->results[0], (int)node->attrs->axis)));
    Type values = type_make(dtype_of(input), dims_of(node->results[0]));
    const char *sorted = new_tensor(emitter, "sorted", &values);
    put_node(emitter, "TopK", NAMES(x, count), NAMES(sorted, declare_result(emitter, node->results[0])));
    with_int(emitter, "axis", node->attrs->axis);
    with_int(emitter, "largest", node->attrs->reverse);
}

/* ---- Softmax, which before opset 13 works on all the axes from its own on */

static bool softmax_fits(const Target *target, const Node *node) {
    return !node->attrs->mode && (target->opset >= 13 || node->attrs->axis == rank_of(node->inputs[0]) - 1);
}

/* The operand is cleared too, so that no NaN waits for whoever differentiates the file. */
static Value *lower_safe_softmax(Builder *b, Value *x, int64_t axis) {
    Value *visible = build_with(b, OP_NOT_EQUAL, x, -INFINITY);
    Value *any = build_reduce(b, OP_REDUCE_MAX, visible, INTS(axis), true);
    return build_masked(b, any,
                        build(b, OP_SOFTMAX, VALUES(build_masked(b, any, x)), &(Attrs){.axis = axis}));
}

static Value *lower_softmax(Builder *b, const Node *node) {
    int64_t axis = node->attrs->axis, last = rank_of(node->inputs[0]) - 1;
    if (node->attrs->mode) return lower_safe_softmax(b, node->inputs[0], axis);
    Value *swapped = build_swap_axes(b, node->inputs[0], axis, last);
    return build_swap_axes(b, build(b, node->op, VALUES(swapped), &(Attrs){.axis = last}), axis, last);
}

#define REDUCTION .fits = reduction_fits, .emit = emit_reduction, .lower = lower_reduction

enum { RANKED = SINGLE | DTYPE_BIT(TJ_INT32) };

/* Columns: operator, first opset, dtypes, first opset with bfloat16. */
const Rule axis_export_rules[] = {
    {OP_REDUCE_SUM, "ReduceSum", 0, NUMBERS, 13, .flags = RULE_IGNORES_SIGN, REDUCTION},
    {OP_REDUCE_PROD, "ReduceProd", 0, NUMBERS, 13, .flags = RULE_IGNORES_SIGN, REDUCTION},
    {OP_REDUCE_MAX, "ReduceMax", 0, NUMBERS, 13, .flags = RULE_ORDERS, REDUCTION},
    {OP_REDUCE_MIN, "ReduceMin", 0, NUMBERS, 13, .flags = RULE_ORDERS, REDUCTION},
    {OP_REDUCE_MEAN, "ReduceMean", 0, FLOATS, 13, REDUCTION},
    {OP_REDUCE_NORM, "ReduceL2", 0, FLOATS, 13, .fits = reduction_fits, .emit = emit_reduction,
     .lower = lower_euclidean_norm},
    {OP_REDUCE_VAR, .lower = lower_variance},
    {OP_REDUCE_STD, .lower = lower_variance},
    {OP_CUMSUM, "CumSum", 11, NUMBERS, 14, .flags = RULE_IGNORES_SIGN, .fits = cumsum_fits,
     .emit = emit_cumsum, .lower_for_opset = lower_cumsum},
    {OP_ARGMAX, "ArgMax", 0, RANKED, 13, .fits = arg_extreme_fits, .attributes = arg_extreme_attributes},
    {OP_ARGMIN, "ArgMin", 0, RANKED, 13, .fits = arg_extreme_fits, .attributes = arg_extreme_attributes},
    {OP_ARGSORT, "TopK", 11, NUMBERS & ~DTYPE_BIT(TJ_BFLOAT16), .flags = RULE_ORDERS, .emit = emit_argsort},
    {OP_SOFTMAX, "Softmax", 0, FLOATS, 13, .fits = softmax_fits, .attributes = axis_attribute,
     .lower = lower_softmax},
    {OP_LOG_SOFTMAX, "LogSoftmax", 0, FLOATS, 13, .fits = softmax_fits, .attributes = axis_attribute,
     .lower = lower_softmax},
    {OP_COUNT},
};
