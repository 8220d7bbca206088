/* Activation functions. The defaults of their attributes are floats, as in the operators' definitions. */
#include "ir/library/activations.h"
#include "serialize/onnx/import/operators/shared.h"

static Value *activate(Site *s, Op op, Attrs attrs) {
    return build(s->b, op, VALUES(operand(s, 0)), &attrs);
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
        (Attrs){.mode = attribute_choice(s, "approximate", CHOICES("none", "tanh")) ? MODE_TANH : MODE_NONE});
}

Value *translate_selu(Site *s) {
    double alpha = attribute_real(s, "alpha", s->opset < 6 ? 1.6732F : 1.67326319F);
    double gamma = attribute_real(s, "gamma", s->opset < 6 ? 1.0507F : 1.05070102F);
    return build_elu(s->b, operand(s, 0), alpha, gamma, 1);
}

Value *translate_celu(Site *s) {
    return build_celu(s->b, operand(s, 0), attribute_real(s, "alpha", 1));
}

Value *translate_swish(Site *s) {
    return build_swish(s->b, operand(s, 0), attribute_real(s, "alpha", 1));
}

Value *translate_softsign(Site *s) {
    return build_softsign(s->b, operand(s, 0));
}

/* In ONNX's thresholds NaN is one of the "other" values, which give zero. */
static Value *without_nan(Builder *b, Value *x) {
    return build_masked(b, build_binary(b, OP_EQUAL, x, x), x);
}

Value *translate_thresholded_relu(Site *s) {
    Builder *b = s->b;
    Value *x = without_nan(b, operand(s, 0));
    Value *threshold = build_scalar(b, dtype_widened(dtype_of(x)), attribute_real(s, "alpha", 1));
    return build_threshold(b, x, threshold, build_like(b, x, 0));
}

Value *translate_shrink(Site *s) {
    Builder *b = s->b;
    Value *x = build_as_float(s->b, operand(s, 0));
    Value *threshold = build_like(b, x, attribute_real(s, "lambd", 0.5));
    Value *shrunk = build_shrink(b, x, threshold, build_like(b, x, attribute_real(s, "bias", 0)));
    return build_cast(b, without_nan(b, shrunk), dtype_of(operand(s, 0)));
}

Value *translate_prelu(Site *s) {
    Value *operands[] = {operand(s, 0), operand(s, 1)};
    /* Before opset 7, a vector of slopes runs along the channels. */
    if (s->opset < 7 && rank_of(operands[1]) == 1)
        operands[1] = build_along_axis(s->b, operands[1], 1, rank_of(operands[0]));
    align_operands(s, operands, 2, 0);
    return build_prelu(s->b, operands[0], operands[1]);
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
