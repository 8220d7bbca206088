/* Activation functions. The defaults of their attributes are floats, as in the operators' definitions. */
#include "serialize/onnx/import/operators/shared.h"

static Value *activate(Site *s, Op op, Attrs attrs) {
    return build(s->b, op, VALUES(operand(s, 0)), &attrs);
}

/* Rounds a result that was computed in a wider dtype. */
static Value *in_operand_dtype(Site *s, Value *result) {
    return build_cast(s->b, result, dtype_of(operand(s, 0)));
}

static Value *exceeds(Site *s, Value *x, double threshold) {
    return build_binary(s->b, OP_LESS, build_like(s->b, x, threshold), x);
}

Value *translate_leaky_relu(Site *s) {
    return activate(s, OP_LEAKY_RELU, (Attrs){.alpha = attribute_real(s, "alpha", 0.01F)});
}

Value *translate_elu(Site *s) {
    return activate(s, OP_ELU, (Attrs){.alpha = attribute_real(s, "alpha", 1)});
}

Value *translate_hard_sigmoid(Site *s) {
    return activate(
        s, OP_HARD_SIGMOID,
        (Attrs){.alpha = attribute_real(s, "alpha", 0.2F), .beta = attribute_real(s, "beta", 0.5)});
}

Value *translate_gelu(Site *s) {
    return activate(
        s, OP_GELU,
        (Attrs){.mode = attribute_choice(s, "approximate", CHOICES("none", "tanh")) ? "tanh" : NULL});
}

Value *translate_selu(Site *s) {
    double alpha = attribute_real(s, "alpha", s->opset < 6 ? 1.6732F : 1.67326319F);
    double gamma = attribute_real(s, "gamma", s->opset < 6 ? 1.0507F : 1.05070102F);
    Value *elu = build(s->b, OP_ELU, VALUES(build_widened(s->b, operand(s, 0))), &(Attrs){.alpha = alpha});
    return in_operand_dtype(s, build_with(s->b, OP_MUL, elu, gamma));
}

Value *translate_celu(Site *s) {
    Builder *b = s->b;
    double alpha = attribute_real(s, "alpha", 1);
    Value *x = build_widened(b, operand(s, 0));
    Value *curve = build_unary(b, OP_EXPM1, build_with(b, OP_DIV, build_with(b, OP_MIN, x, 0), alpha));
    return in_operand_dtype(s, build_select(b, exceeds(s, x, 0), x, build_with(b, OP_MUL, curve, alpha)));
}

Value *translate_mish(Site *s) {
    Value *x = build_widened(s->b, operand(s, 0));
    return in_operand_dtype(
        s, build_mul(s->b, x, build_unary(s->b, OP_TANH, build_unary(s->b, OP_SOFTPLUS, x))));
}

Value *translate_swish(Site *s) {
    double alpha = attribute_real(s, "alpha", 1);
    if (alpha == 1) return activate(s, OP_SILU, no_attrs);
    Value *x = build_widened(s->b, operand(s, 0));
    return in_operand_dtype(
        s, build_mul(s->b, x, build_unary(s->b, OP_SIGMOID, build_with(s->b, OP_MUL, x, alpha))));
}

Value *translate_softsign(Site *s) {
    Value *x = build_widened(s->b, operand(s, 0));
    return in_operand_dtype(s, build_div(s->b, x, build_with(s->b, OP_ADD, build_unary(s->b, OP_ABS, x), 1)));
}

Value *translate_thresholded_relu(Site *s) {
    Value *x = operand(s, 0);
    return build_select(s->b, exceeds(s, build_widened(s->b, x), attribute_real(s, "alpha", 1)), x,
                        build_like(s->b, x, 0));
}

Value *translate_shrink(Site *s) {
    Builder *b = s->b;
    double bias = attribute_real(s, "bias", 0), threshold = attribute_real(s, "lambd", 0.5);
    Value *x = as_float(s, operand(s, 0));
    Value *upper =
        build_select(b, exceeds(s, x, threshold), build_with(b, OP_SUB, x, bias), build_like(b, x, 0));
    return in_operand_dtype(
        s, build_select(b, build_with(b, OP_LESS, x, -threshold), build_with(b, OP_ADD, x, bias), upper));
}

Value *translate_prelu(Site *s) {
    Value *x = operand(s, 0), *slope = operand(s, 1);
    /* Before opset 7, a vector of slopes runs along the channels. */
    if (s->opset < 7 && rank_of(slope) == 1) slope = build_along_axis(s->b, slope, 1, rank_of(x));
    Value *sloped = broadcast_binary(s, OP_MUL, x, slope);
    return build_select(s->b, build_with(s->b, OP_LESS, x, 0), sloped, x);
}

static Value *normalize_along(Site *s, Value *x, int axis) {
    Builder *b = s->b;
    if (s->variant != OP_ARGMAX) return build(b, (Op)s->variant, VALUES(x), &(Attrs){.axis = axis});
    /* Unlike argmax, reductions take an empty axis. */
    Value *places = build_iota_along(b, dim_of(x, axis), axis, rank_of(x));
    Value *wins = build_is_extreme(b, x, build_reduce(b, OP_REDUCE_MAX, x, INTS(axis), true));
    Value *winners = build_select(b, wins, places, build_like(b, places, MAX_ELEMENTS));
    Value *first = build_reduce(b, OP_REDUCE_MIN, winners, INTS(axis), true);
    return build_cast(b, build_binary(b, OP_EQUAL, places, first), dtype_of(x));
}

/* Before opset 13, every axis from `axis` on is normalised as one. */
Value *translate_softmax(Site *s) {
    Value *x = operand(s, 0);
    int axis = attribute_axis(s, "axis", s->opset < 13 ? 1 : -1, rank_of(x));
    Value *rows = s->opset < 13 ? build_merge_axes(s->b, x, axis, rank_of(x)) : x;
    return build_reshape(s->b, normalize_along(s, rows, axis), dims_of(x));
}
