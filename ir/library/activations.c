/* The activations that are no op of their own. A `select` sends a zero gradient into the side that it did not
 * take, and zero times an infinity there is NaN. So each side gets an operand that is safe for it. */
#include "ir/library/activations.h"

#include "ir/library/checks.h"
#include "ir/ops/formula.h"

static Value *rounded_like(Builder *b, Value *y, const Value *x) {
    return build_cast(b, y, dtype_of(x));
}

static Value *is_positive(Builder *b, Value *x) {
    return build_from(b, OP_LESS, 0, x);
}

/* Unlike a min with zero, it passes the whole gradient at zero. */
static Value *negative_part(Builder *b, Value *x) {
    return build_select(b, is_positive(b, x), build_like(b, x, 0), x);
}

Value *build_hardtanh(Builder *b, Value *x, Value *low, Value *high) {
    return build(b, OP_CLAMP, VALUES(x, low, high), &(Attrs){.mode = MODE_OPEN});
}

Value *build_relu6(Builder *b, Value *x) {
    Value *low = build_like(b, x, 0);
    return build_hardtanh(b, x, low, build_like(b, x, 6));
}

Value *build_threshold(Builder *b, Value *x, Value *threshold, Value *value) {
    Value *low = build_binary(b, OP_LESS_EQUAL, build_widened(b, x), build_widened(b, threshold));
    return build_select(b, low, rounded_like(b, value, x), x);
}

Value *build_shrink(Builder *b, Value *x, Value *threshold, Value *bias) {
    Value *wide = build_widened(b, x);
    threshold = build_widened(b, threshold);
    bias = build_widened(b, bias);
    Value *below = build_binary(b, OP_LESS, wide, build_unary(b, OP_NEG, threshold));
    Value *moved = build_add(b, wide, build_select(b, below, bias, build_unary(b, OP_NEG, bias)));
    Value *inside = build_binary(b, OP_LESS_EQUAL, build_unary(b, OP_ABS, wide), threshold);
    return rounded_like(b, build_select(b, inside, build_like(b, wide, 0), moved), x);
}

Value *build_prelu(Builder *b, Value *x, Value *slope) {
    Value *wide = build_widened(b, x);
    Value *sloped = build_mul(b, negative_part(b, wide), build_widened(b, slope));
    return rounded_like(b, build_select(b, is_positive(b, wide), wide, sloped), x);
}

static Value *plain_elu(Builder *b, Value *x, double alpha) {
    return build(b, OP_ELU, VALUES(x), &(Attrs){.alpha = alpha});
}

Value *build_elu(Builder *b, Value *x, double alpha, double scale, double input_scale) {
    if (scale == 1 && input_scale == 1) return plain_elu(b, x, alpha);
    Value *wide = build_widened(b, x);
    if (input_scale == 1) return rounded_like(b, build_with(b, OP_MUL, plain_elu(b, wide, alpha), scale), x);
    Value *exponent = build_with(b, OP_MUL, negative_part(b, wide), input_scale);
    /* Below zero, elu is expm1 with a gradient that keeps its tail. */
    Value *curve = input_scale > 0 ? plain_elu(b, exponent, 1) : build_unary(b, OP_EXPM1, exponent);
    Value *unscaled = build_select(b, is_positive(b, wide), wide, build_with(b, OP_MUL, curve, alpha));
    return rounded_like(b, build_with(b, OP_MUL, unscaled, scale), x);
}

Value *build_celu(Builder *b, Value *x, double alpha) {
    return require(b, alpha != 0, "alpha must not be 0") ? build_elu(b, x, alpha, 1, 1 / alpha) : NULL;
}

Value *build_selu(Builder *b, Value *x) {
    return build_elu(b, x, 1.6732632423543772, 1.0507009873554805, 1);
}

Value *build_softplus(Builder *b, Value *x, Value *beta, Value *threshold) {
    Value *wide = build_widened(b, x);
    beta = build_widened(b, beta);
    Value *scaled = build_mul(b, wide, beta);
    Value *smooth = build_div(b, build_unary(b, OP_SOFTPLUS, scaled), beta);
    Value *linear = build_binary(b, OP_LESS, build_widened(b, threshold), scaled);
    return rounded_like(b, build_select(b, linear, wide, smooth), x);
}

Value *build_log_sigmoid(Builder *b, Value *x) {
    return build_unary(b, OP_NEG, build_unary(b, OP_SOFTPLUS, build_unary(b, OP_NEG, x)));
}

Value *build_softsign(Builder *b, Value *x) {
    Value *wide = build_widened(b, x);
    return rounded_like(b, build_div(b, wide, build_with(b, OP_ADD, build_unary(b, OP_ABS, wide), 1)), x);
}

/* Near zero the difference cancels. Lambert's tanh(x) = x / (1 + c), where c = x^2 / (3 + x^2 / (5 + ...)),
 * gives it as x * c / (1 + c). */
Value *build_tanhshrink(Builder *b, Value *x) {
    Value *wide = build_widened(b, x);
    Value *is_near = build_with(b, OP_LESS, build_unary(b, OP_ABS, wide), 1);
    Value *near = build_masked(b, is_near, wide), *square = build_square(b, near);
    int last = dtype_of(x) == TJ_FLOAT64 ? 21 : 11;
    Value *c = build_with(b, OP_MUL, square, 1.0 / last);
    for (int odd = last - 2; odd >= 3; odd -= 2)
        c = build_div(b, square, build_with(b, OP_ADD, c, odd));
    Value *small = build_mul(b, near, build_div(b, c, build_with(b, OP_ADD, c, 1)));
    Value *large = build_sub(b, wide, build_unary(b, OP_TANH, wide));
    return rounded_like(b, build_select(b, is_near, small, large), x);
}

Value *build_swish(Builder *b, Value *x, double alpha) {
    if (alpha == 1) return build_unary(b, OP_SILU, x);
    Value *wide = build_widened(b, x);
    return rounded_like(b, build_binary(b, OP_GLU, wide, build_with(b, OP_MUL, wide, alpha)), x);
}
