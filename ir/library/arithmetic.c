/* Elementwise arithmetic that takes several primitives. */
#include "ir/library/arithmetic.h"

#include "ir/complex.h"
#include "ir/library/checks.h"
#include "ir/ops/formula.h"

#include <math.h>

static bool is_float(const Value *x) {
    return dtype_is(dtype_of(x), DTYPE_FLOAT);
}

Value *build_frac(Builder *b, Value *x) {
    return build_sub(b, x, is_float(x) ? build_unary(b, OP_TRUNC, x) : x);
}

Value *build_round_decimals(Builder *b, Value *x, int64_t decimals) {
    if (!require(b, is_float(x), "rounding to decimals needs floats, not %s", tj_dtype_name(dtype_of(x))))
        return NULL;
    /* A power of ten is exact where its reciprocal is not. */
    double power = pow(10, fabs((double)decimals));
    Value *wide = build_widened(b, x), *steps = build_with(b, decimals < 0 ? OP_DIV : OP_MUL, wide, power);
    Value *rounded = build_with(b, decimals < 0 ? OP_MUL : OP_DIV, build_unary(b, OP_ROUND, steps), power);
    /* A number whose steps overflow has no digits that far down. */
    Value *overflows = build_is_infinite(b, steps);
    return build_cast(b, build_select(b, overflows, build_unary(b, OP_DETACH, wide), rounded), dtype_of(x));
}

Value *build_clamp(Builder *b, Value *x, Value *low, Value *high) {
    if (low && high) return build(b, OP_CLAMP, VALUES(x, low, high), NULL);
    if (!low && !high) return x;
    if (!is_float(x)) return low ? build_binary(b, OP_MAX, x, low) : build_binary(b, OP_MIN, x, high);
    /* A max or a min would halve the gradient at the bound. */
    Value *none = build_like(b, x, low ? INFINITY : -INFINITY);
    return build(b, OP_CLAMP, VALUES(x, low ? low : none, high ? high : none), NULL);
}

/* Unlike a clamp, this tries the lower bound first, which shows where the bounds cross. */
Value *build_bounded_logit(Builder *b, Value *x, Value *low, Value *high) {
    Value *capped = build_select(b, build_binary(b, OP_LESS, high, x), high, x);
    return build_unary(b, OP_LOGIT, build_select(b, build_binary(b, OP_LESS, x, low), low, capped));
}

Value *build_is_infinite(Builder *b, Value *x) {
    if (holds_complex(x))
        return build_reduce(b, OP_REDUCE_MAX, build_is_infinite(b, build_as_pairs(b, x)), INTS(-1), false);
    return build_with(b, OP_EQUAL, build_unary(b, OP_ABS, x), INFINITY);
}

Value *build_is_finite(Builder *b, Value *x) {
    if (holds_complex(x))
        return build_reduce(b, OP_REDUCE_MIN, build_is_finite(b, build_as_pairs(b, x)), INTS(-1), false);
    return build_with(b, OP_LESS, build_unary(b, OP_ABS, x), INFINITY);
}

Value *build_is_close(Builder *b, Value *x, Value *y, Value *relative, Value *absolute) {
    x = build_widened(b, x);
    y = build_widened(b, y);
    /* The greater less the lesser, as uint64, is the exact distance of any two integers. */
    Value *distance;
    if (is_float(x) || holds_complex(x)) {
        distance = build_unary(b, OP_ABS, build_sub(b, x, y));
    } else {
        Value *greater = build_cast(b, build_binary(b, OP_MAX, x, y), TJ_UINT64);
        distance = build_sub(b, greater, build_cast(b, build_binary(b, OP_MIN, x, y), TJ_UINT64));
    }
    tj_dtype real = dtype_of(relative);
    distance = build_cast(b, distance, real);
    Value *size = build_unary(b, OP_ABS, holds_complex(y) ? y : build_cast(b, y, real));
    Value *within =
        build_binary(b, OP_LESS_EQUAL, distance, build_add(b, absolute, build_mul(b, relative, size)));
    return build_binary(b, OP_OR, build_binary(b, OP_EQUAL, x, y),
                        build_binary(b, OP_AND, within, build_is_finite(b, distance)));
}

Value *build_trunc_divide(Builder *b, Value *x, Value *y) {
    Value *quotient = build_div(b, build_widened(b, x), build_widened(b, y));
    if (dtype_is(dtype_of(x), DTYPE_INTEGER | DTYPE_BOOL)) return quotient;
    return build_cast(b, build_unary(b, OP_TRUNC, quotient), dtype_of(x));
}

Value *build_add_scaled(Builder *b, Op op, Value *x, Value *y, Value *factor) {
    if (dtype_of(x) == TJ_BOOL && op == OP_ADD)
        return build_binary(b, OP_OR, x, build_binary(b, OP_AND, y, factor));
    /* A back end fuses a product with a sum, and not with a difference. */
    if (op == OP_SUB) factor = build_unary(b, OP_NEG, factor);
    Value *scaled = build_mul(b, build_widened(b, y), build_widened(b, factor));
    return build_cast(b, build_add(b, build_widened(b, x), scaled), dtype_of(x));
}

/* factor * y / z, in the order that suits its gradients. That for z reads the quotient, which the factor
 * should have shrunk. Only a tiny z needs the incoming gradient shrunk instead. */
static Value *quotient_for_gradients(Builder *b, Value *y, Value *z, Value *factor) {
    Value *tiny = build_with(b, OP_LESS, build_unary(b, OP_ABS, z), 0x1p-64), *one = build_like(b, factor, 1);
    Value *quotient = build_div(b, build_mul(b, y, build_select(b, tiny, one, factor)), z);
    return build_mul(b, quotient, build_select(b, tiny, factor, one));
}

/* A small factor keeps the product in range if it comes first. Going backwards, that is if it comes last. */
Value *build_add_product(Builder *b, Op op, Value *x, Value *y, Value *z, Value *factor) {
    y = build_widened(b, y);
    z = build_widened(b, z);
    factor = build_widened(b, factor);
    Value *forwards = build_binary(b, op, build_mul(b, y, factor), z);
    Value *backwards =
        op == OP_DIV ? quotient_for_gradients(b, y, z, factor) : build_mul(b, build_mul(b, y, z), factor);
    Value *term = is_float(x) ? build_binary(b, OP_STRAIGHT_THROUGH, forwards, backwards) : forwards;
    return build_cast(b, build_add(b, build_widened(b, x), term), dtype_of(x));
}

/* The step is taken from the nearer end, so that the other's rounding does not reach it. */
Value *build_lerp(Builder *b, Value *start, Value *end, Value *weight) {
    Value *from = build_widened(b, start), *to = build_widened(b, end);
    weight = build_widened(b, weight);
    Value *early = build_with(b, OP_LESS, build_unary(b, OP_ABS, weight), 0.5);
    Value *share = build_select(b, early, weight, build_with(b, OP_SUB, weight, 1));
    Value *step = build_mul(b, share, build_sub(b, to, from));
    return build_cast(b, build_add(b, build_select(b, early, from, to), step), dtype_of(start));
}
