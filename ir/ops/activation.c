/* Activation functions. */
#include "ir/ops/formula.h"
#include "ir/ops/infer.h"

#include <math.h>

/* The tanh form of GELU is x * sigmoid(GELU_SCALE * (x + GELU_CUBIC * x^3)), since tanh(u) + 1 is
 * 2 * sigmoid(2u). That takes one exp, and does not cancel for negative x. */
#define GELU_SCALE (M_2_SQRTPI * M_SQRT2)
#define GELU_CUBIC 0.044715

static Value *affine(Builder *b, Value *x, double slope, double offset) {
    return build_with(b, OP_ADD, build_with(b, OP_MUL, x, slope), offset);
}

static Value *clamped(Builder *b, Value *x, double low, double high) {
    return build_with(b, OP_MIN, build_with(b, OP_MAX, x, low), high);
}

static Value *is_positive(Builder *b, Value *x) {
    return build_from(b, OP_LESS, 0, x);
}

/* numerator * sigmoid(x) */
static Value *gated(Builder *b, Value *numerator, Value *x) {
    return build_div(b, numerator,
                     build_with(b, OP_ADD, build_unary(b, OP_EXP, build_unary(b, OP_NEG, x)), 1));
}

static Value *sigmoid(Builder *b, Value *x) {
    return gated(b, build_like(b, x, 1), x);
}

static Value *softplus(Builder *b, Value *x) {
    Value *tail = build_unary(b, OP_EXP, build_unary(b, OP_NEG, build_unary(b, OP_ABS, x)));
    return build_add(b, build_with(b, OP_MAX, x, 0), build_unary(b, OP_LOG1P, tail));
}

static Value *normal_cdf(Builder *b, Value *x) {
    return affine(b, build_unary(b, OP_ERF, build_with(b, OP_MUL, x, M_SQRT1_2)), 0.5, 0.5);
}

static Value *gelu_gate(Builder *b, Value *x) {
    return build_mul(b, x, affine(b, build_square(b, x), GELU_SCALE * GELU_CUBIC, GELU_SCALE));
}

/* Where the line crosses zero at a whole number, adding first keeps the small values near it accurate. */
static Value *hard_sigmoid(Builder *b, const Attrs *attrs, Value *x) {
    double offset = attrs->beta / attrs->alpha;
    if (fabs(offset) > 0x1p10 || offset != rint(offset))
        return clamped(b, affine(b, x, attrs->alpha, attrs->beta), 0, 1);
    return clamped(b, build_with(b, OP_MUL, build_with(b, OP_ADD, x, offset), attrs->alpha), 0, 1);
}

/* tanh(softplus(x)) is n / (n + 2) with n = e^x (e^x + 2). Past this limit it is one even in float64. */
static const double mish_limit = 20;

static Value *mish_numerator(Builder *b, Value *power) {
    return build_mul(b, power, build_with(b, OP_ADD, power, 2));
}

static Value *mish_gate(Builder *b, Value *n) {
    return build_div(b, n, build_with(b, OP_ADD, n, 2));
}

static Value *mish_power(Builder *b, Value *x) {
    return build_unary(b, OP_EXP, build_with(b, OP_MIN, x, mish_limit));
}

static Value *activate(Builder *b, Op op, const Attrs *attrs, Value *x) {
    switch (op) {
    case OP_RELU: return build_with(b, OP_MAX, x, 0);
    case OP_LEAKY_RELU: return build_select(b, is_positive(b, x), x, build_with(b, OP_MUL, x, attrs->alpha));
    case OP_ELU:
        return build_select(b, build_with(b, OP_LESS, x, 0),
                            build_with(b, OP_MUL, build_unary(b, OP_EXPM1, x), attrs->alpha), x);
    case OP_SIGMOID: return sigmoid(b, x);
    case OP_HARD_SIGMOID: return hard_sigmoid(b, attrs, x);
    case OP_HARD_SWISH:
        return build_mul(b, x, build_with(b, OP_MUL, clamped(b, build_with(b, OP_ADD, x, 3), 0, 6), 1.0 / 6));
    case OP_SILU: return gated(b, x, x);
    case OP_SOFTPLUS: return softplus(b, x);
    case OP_MISH: return build_mul(b, x, mish_gate(b, mish_numerator(b, mish_power(b, x))));
    case OP_GELU: return attrs->mode ? gated(b, x, gelu_gate(b, x)) : build_mul(b, x, normal_cdf(b, x));
    default: return build_fail(b, "%s is not an activation", op_name(op));
    }
}

static bool decompose_activation(Builder *b, const Node *node, Value **results) {
    Value *y = activate(b, node->op, node->attrs, build_widened(b, node->inputs[0]));
    return give_results(b, node, VALUES(y), results);
}

/* The slope of x * sigmoid(u), given du/dx. The factor x comes last, when a saturated gate has made zero of
 * the rest. */
static Value *gated_slope(Builder *b, Value *x, Value *u, Value *du) {
    Value *gate = sigmoid(b, u), *gate_slope = build_mul(b, gate, build_from(b, OP_SUB, 1, gate));
    return build_add(b, gate, build_mul(b, x, du ? build_mul(b, du, gate_slope) : gate_slope));
}

static Value *gelu_slope(Builder *b, const Attrs *attrs, Value *x) {
    Value *square = build_square(b, x);
    if (attrs->mode) {
        /* The gate is saturated long before this, and an infinite square would make NaN of its zero slope. */
        Value *bounded = build_with(b, OP_MIN, square, 1e4);
        return gated_slope(b, x, gelu_gate(b, x),
                           affine(b, bounded, 3 * GELU_SCALE * GELU_CUBIC, GELU_SCALE));
    }
    Value *bell = build_unary(b, OP_EXP, build_with(b, OP_MUL, square, -0.5));
    return build_add(b, normal_cdf(b, x),
                     build_mul(b, build_with(b, OP_MUL, x, M_2_SQRTPI * M_SQRT1_2 / 2), bell));
}

/* 1 - gate is taken as 2 / (n + 2), which does not cancel. */
static Value *mish_slope(Builder *b, Value *x) {
    Value *power = mish_power(b, x), *n = mish_numerator(b, power), *gate = mish_gate(b, n);
    Value *rest = build_from(b, OP_DIV, 2, build_with(b, OP_ADD, n, 2));
    Value *inner_slope = build_div(b, power, build_with(b, OP_ADD, power, 1));
    Value *gate_slope = build_mul(b, inner_slope, build_mul(b, rest, build_with(b, OP_ADD, gate, 1)));
    return build_add(b, gate,
                     build_mul(b, x, build_masked(b, build_with(b, OP_LESS, x, mish_limit), gate_slope)));
}

/* Decided on x, since the result rounds to 1 before the slope ends. */
static Value *hard_sigmoid_chain(Builder *b, const Attrs *attrs, Value *x, Value *g) {
    double at_zero = -attrs->beta / attrs->alpha, at_one = (1 - attrs->beta) / attrs->alpha;
    Value *sloped = build_binary(b, OP_AND, build_from(b, OP_LESS, fmin(at_zero, at_one), x),
                                 build_with(b, OP_LESS, x, fmax(at_zero, at_one)));
    return build_masked(b, sloped, build_with(b, OP_MUL, g, attrs->alpha));
}

static Value *hard_swish_chain(Builder *b, Value *x, Value *g) {
    Value *curved =
        build_select(b, build_with(b, OP_LESS, x, 3), build_mul(b, g, affine(b, x, 1.0 / 3, 0.5)), g);
    return build_select(b, build_with(b, OP_LESS_EQUAL, x, -3), build_like(b, g, 0), curved);
}

/* g * dy/dx. Where `y` will do, `x` is not used, so that it need not be kept. */
static Value *chain(Builder *b, Op op, const Attrs *attrs, Value *x, Value *y, Value *g) {
    switch (op) {
    case OP_RELU: return build_select(b, build_with(b, OP_LESS_EQUAL, y, 0), build_like(b, g, 0), g);
    case OP_LEAKY_RELU:
        return build_select(b, is_positive(b, attrs->alpha >= 0 ? y : x), g,
                            build_with(b, OP_MUL, g, attrs->alpha));
    case OP_ELU:
        return build_select(b, is_positive(b, x), g,
                            build_mul(b, build_with(b, OP_MUL, g, attrs->alpha), build_unary(b, OP_EXP, x)));
    case OP_SIGMOID: return build_mul(b, g, build_mul(b, y, build_from(b, OP_SUB, 1, y)));
    case OP_HARD_SIGMOID: return hard_sigmoid_chain(b, attrs, x, g);
    case OP_HARD_SWISH: return hard_swish_chain(b, x, g);
    case OP_SILU: return build_mul(b, g, gated_slope(b, x, x, NULL));
    case OP_SOFTPLUS: return gated(b, g, x);
    case OP_MISH: return build_mul(b, g, mish_slope(b, x));
    case OP_GELU: return build_mul(b, g, gelu_slope(b, attrs, x));
    default: return build_fail(b, "%s is not an activation", op_name(op));
    }
}

static bool activation_gradient(Backward *backward) {
    const Node *node = backward->node;
    Value *x = wide_input(backward, 0), *y = wide_result(backward), *g = wide_gradient(backward);
    return give_gradients(backward, VALUES(chain(backward->b, node->op, node->attrs, x, y, g)));
}

static bool infer_gelu(Inference *inference) {
    return infer_float_elementwise(inference) && infer_mode(inference, MODES(MODE_TANH));
}

const OpRules relu_rules = {infer_number_elementwise, decompose_activation, activation_gradient};
const OpRules leaky_relu_rules = {infer_float_elementwise, decompose_activation, activation_gradient};
const OpRules elu_rules = {infer_float_elementwise, decompose_activation, activation_gradient};
const OpRules sigmoid_rules = {infer_float_elementwise, decompose_activation, activation_gradient};
const OpRules hard_sigmoid_rules = {infer_float_elementwise, decompose_activation, activation_gradient};
const OpRules hard_swish_rules = {infer_float_elementwise, decompose_activation, activation_gradient};
const OpRules silu_rules = {infer_float_elementwise, decompose_activation, activation_gradient};
const OpRules softplus_rules = {infer_float_elementwise, decompose_activation, activation_gradient};
const OpRules mish_rules = {infer_float_elementwise, decompose_activation, activation_gradient};
const OpRules gelu_rules = {infer_gelu, decompose_activation, activation_gradient};

static bool decompose_glu(Builder *b, const Node *node, Value **results) {
    Value *opening = build_unary(b, OP_SIGMOID, build_widened(b, node->inputs[1]));
    return give_results(b, node, VALUES(build_mul(b, build_widened(b, node->inputs[0]), opening)), results);
}

/* The gate's slope shrinks x before the incoming gradient can carry it out of range. */
static bool glu_gradient(Backward *backward) {
    Builder *b = backward->b;
    Value *opening = build_unary(b, OP_SIGMOID, wide_input(backward, 1)), *g = wide_gradient(backward);
    Value *slope = chain(b, OP_SIGMOID, NULL, NULL, opening, wide_input(backward, 0));
    Value *for_x = build_mul(b, g, opening);
    return give_gradients(backward, VALUES(for_x, build_mul(b, g, slope)));
}

const OpRules glu_rules = {infer_float_elementwise, decompose_glu, glu_gradient};
