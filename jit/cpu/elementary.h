/* Elementary functions spelled out in arithmetic, so that they vectorise and stay in registers. Each is good
 * to a few units in the last place, whether or not the machine fuses a multiply with an add. */
#pragma once

#include "jit/kernel/kernel.h"

typedef struct Polynomial {
    int count;
    double coefficients[10]; /* the constant first */
} Polynomial;

static inline Expr *evaluate(Kernel *k, const Polynomial *polynomial, Expr *x) {
    if (!x) return NULL;
    Expr *sum = expr_number(k, x->dtype, polynomial->coefficients[polynomial->count - 1]);
    for (int i = polynomial->count - 2; i >= 0; i--)
        sum = expr_fma(k, sum, x, expr_number(k, x->dtype, polynomial->coefficients[i]));
    return sum;
}

/* Adding one of these to a number of its dtype leaves the nearest integer in the low bits. */
#define ROUNDING_BIAS 0x1.8p23
#define WIDE_ROUNDING_BIAS 0x1.8p52

static inline Expr *real(Kernel *k, double number) {
    return expr_number(k, TJ_FLOAT32, number);
}

static inline Expr *as_bits(Kernel *k, Expr *x) {
    return expr_bitcast(k, x, x && x->dtype == TJ_FLOAT64 ? TJ_INT64 : TJ_INT32);
}

static inline Expr *as_real(Kernel *k, Expr *x) {
    return expr_bitcast(k, x, x && x->dtype == TJ_INT64 ? TJ_FLOAT64 : TJ_FLOAT32);
}

/* x, negated where the sign bit of `sign` is set. That is a float or an integer of x's size. */
static inline Expr *flipped_by(Kernel *k, Expr *x, Expr *sign) {
    if (!x) return NULL;
    Expr *bits = as_bits(k, x), *sign_bit = as_bits(k, expr_number(k, x->dtype, -0.0));
    if (!bits) return NULL;
    Expr *flip = expr_binary(k, OP_AND, expr_bitcast(k, sign, bits->dtype), sign_bit);
    return as_real(k, expr_binary(k, OP_XOR, bits, flip));
}

/* Both give the arithmetic for an elementwise op on floats, or the op itself if they have none. */
Expr *expand_exponential(Kernel *k, Expr *call);
Expr *expand_trigonometric(Kernel *k, Expr *call);

/* ---- Cheaper forms of exp, in float32 */
Expr *expand_one_plus_exp(Kernel *k, Expr *x);
/* 2^DECAY_SHIFT * e^x, which is never subnormal, for an x that is not positive. Below -110, where e^x is zero
 * in float32, it stays as it is there. NaN gives anything. */
enum { DECAY_SHIFT = 48 };
Expr *expand_decay(Kernel *k, Expr *x);
/* e^x itself, for such an x or NaN. */
Expr *expand_weight(Kernel *k, Expr *x);
