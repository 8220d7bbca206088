/* Exponentials, logarithms, and the functions that are made of them. The polynomials are minimax fits for
 * relative error. */
#include "jit/cpu/elementary.h"

#include <math.h>

#define LN2_HIGH 0.693359375 /* few enough bits that its product with an exponent is exact */
#define LN2_LOW (M_LN2 - LN2_HIGH)
#define LOG10_2_HIGH 0.30078125 /* likewise */
#define LOG10_2_LOW (M_LN2 / M_LN10 - LOG10_2_HIGH)

enum { EXPONENT_BIAS = 127, WIDE_EXPONENT_BIAS = 1023 };

/* (e^r - 1 - r) / r^2 on |r| <= ln(2) / 2 */
static const Polynomial exp_tail = {
    5, {4.9999993449e-01, 1.6666520645e-01, 4.1668387888e-02, 8.3687152190e-03, 1.3814601845e-03}};
/* (ln(1 + m) - m) / m^2, for 1 + m between the square roots of a half and of two */
static const Polynomial log_tail = {9,
                                    {-4.9999988339e-01, 3.3333325645e-01, -2.5001583344e-01, 2.0001976575e-01,
                                     -1.6609077659e-01, 1.4181778769e-01, -1.3242975992e-01, 1.2904690481e-01,
                                     -7.6221089646e-02}};

/* erfc(x) * e^(x^2) * (1 + 2x), in (x - 2) / (x + 2), for x up to where erfc underflows */
static const Polynomial erfc_factor = {
    10,
    {1.2769783935e+00, -9.2763980734e-02, -1.6603142504e-01, 1.6405534551e-01, -5.4204301636e-02,
     -8.0598714794e-03, 8.6316982335e-03, 1.3135254005e-03, -1.2299514096e-03, -4.0059203321e-04}};

/* x * above(x^2) / below(x^2) up to `limit`, past which the function rounds to one. */
typedef struct Sigmoidal {
    double limit;
    Polynomial above, below;
} Sigmoidal;

static const Sigmoidal tanh_fit = {
    9.1,
    {5, {9.9999997720e-01, 1.3374476140e-01, 3.4878121844e-03, 2.0481205295e-05, 1.3177547428e-08}},
    {5, {1, 4.6707789920e-01, 2.5847392890e-02, 3.2729220443e-04, 7.7040565448e-07}}};
static const Sigmoidal erf_fit = {
    3.95,
    {6,
     {1.1283791438e+00, 1.9155032098e-01, 5.2875452351e-02, 3.8081633618e-03, 2.8468801285e-04,
      2.0259111475e-06}},
    {6, {1, 5.0308972765e-01, 1.1455963209e-01, 1.5055093014e-02, 1.1707266565e-03, 3.7831848183e-05}}};

static Expr *clamped(Kernel *k, Expr *x, double low, double high) {
    return expr_with(k, OP_MIN, expr_with(k, OP_MAX, x, low), high);
}

/* r + r^2 * tail(r) */
static Expr *with_tail(Kernel *k, const Polynomial *tail, Expr *r) {
    return expr_fma(k, evaluate(k, tail, r), expr_binary(k, OP_MUL, r, r), r);
}

/* x as n * ln(2) + r. The low bits of *biased hold n + `bias`. */
static Expr *reduce_by_ln2(Kernel *k, Expr *x, int bias, Expr **biased) {
    *biased = expr_fma(k, x, real(k, M_LOG2E), real(k, ROUNDING_BIAS + bias));
    Expr *n = expr_with(k, OP_SUB, *biased, ROUNDING_BIAS + bias);
    return expr_fma(k, n, real(k, -LN2_LOW), expr_fma(k, n, real(k, -LN2_HIGH), x));
}

static Expr *into_exponent(Kernel *k, Expr *bits) {
    return expr_with(k, OP_SHIFT_LEFT, bits, 23);
}

/* e^x * 2^shift, for a shift of 0 or -1 */
static Expr *shifted_exp(Kernel *k, Expr *x, int shift) {
    Expr *biased, *r = reduce_by_ln2(k, clamped(k, x, -105, 90), 2 * EXPONENT_BIAS + shift, &biased);
    /* Scaling in two steps reaches the subnormal numbers and infinity. */
    Expr *bits = as_bits(k, biased), *first = into_exponent(k, expr_with(k, OP_SHIFT_RIGHT, bits, 1));
    Expr *second = expr_binary(k, OP_SUB, into_exponent(k, bits), first);
    return expr_binary(k, OP_MUL,
                       expr_fma(k, with_tail(k, &exp_tail, r), as_real(k, first), as_real(k, first)),
                       as_real(k, second));
}

static Expr *expand_exp(Kernel *k, Expr *x) {
    return shifted_exp(k, x, 0);
}

/* 2^shift * e^r */
static Polynomial scaled_exp_series(int shift) {
    Polynomial series = {exp_tail.count + 2, {ldexp(1, shift), ldexp(1, shift)}};
    for (int i = 0; i < exp_tail.count; i++)
        series.coefficients[i + 2] = ldexp(exp_tail.coefficients[i], shift);
    return series;
}

/* The denominator of a sigmoid. Beside one, a tiny power does not count, so a single scaling serves; it is by
 * half the power of two, which stays finite. */
Expr *expand_one_plus_exp(Kernel *k, Expr *x) {
    Expr *biased, *r = reduce_by_ln2(k, clamped(k, x, -80, 89), EXPONENT_BIAS - 1, &biased);
    Polynomial doubled = scaled_exp_series(1);
    return expr_fma(k, evaluate(k, &doubled, r), as_real(k, into_exponent(k, as_bits(k, biased))),
                    real(k, 1));
}

/* As a polynomial in x^2, which makes a shorter chain. */
static Expr *evaluate_in_pairs(Kernel *k, const Polynomial *polynomial, Expr *x) {
    Expr *square = expr_binary(k, OP_MUL, x, x), *sum = NULL;
    for (int i = (polynomial->count - 1) & ~1; i >= 0; i -= 2) {
        Expr *pair = real(k, polynomial->coefficients[i]);
        if (i + 1 < polynomial->count) pair = expr_fma(k, real(k, polynomial->coefficients[i + 1]), x, pair);
        sum = sum ? expr_fma(k, sum, square, pair) : pair;
    }
    return sum;
}

Expr *expand_decay(Kernel *k, Expr *x) {
    Expr *biased, *r = reduce_by_ln2(k, expr_with(k, OP_MAX, x, -110), 0, &biased);
    Polynomial series = scaled_exp_series(DECAY_SHIFT);
    Expr *y = evaluate_in_pairs(k, &series, r);
    return as_real(k, expr_binary(k, OP_ADD, as_bits(k, y), into_exponent(k, as_bits(k, biased))));
}

/* The series takes a part of the power of two, so that one scaling reaches the subnormal numbers. At the
 * bound the scale is zero itself: a product that underflows is slow, and masks would make many. */
Expr *expand_weight(Kernel *k, Expr *x) {
    enum { SHIFT = -32, BIAS = EXPONENT_BIAS - SHIFT };
    Expr *biased, *r = reduce_by_ln2(k, expr_with(k, OP_MAX, x, -BIAS * M_LN2), BIAS, &biased);
    Polynomial series = scaled_exp_series(SHIFT);
    return expr_binary(k, OP_MUL, evaluate(k, &series, r), as_real(k, into_exponent(k, as_bits(k, biased))));
}

static Expr *expand_expm1(Kernel *k, Expr *x) {
    Expr *small = expr_with(k, OP_LESS, expr_unary(k, OP_ABS, x), M_LN2 / 2);
    Expr *near_zero = expr_binary(k, OP_MUL, x, expr_fma(k, evaluate(k, &exp_tail, x), x, real(k, 1)));
    return expr_select(k, small, near_zero, expr_with(k, OP_SUB, expand_exp(k, x), 1));
}

/* The logarithm of 2^n * f, from n and ln(f). */
static Expr *join_logarithm(Kernel *k, Op op, Expr *n, Expr *ln_fraction) {
    if (op == OP_LOG2) return expr_fma(k, ln_fraction, real(k, M_LOG2E), n);
    if (op == OP_LOG) return expr_fma(k, n, real(k, LN2_HIGH), expr_fma(k, n, real(k, LN2_LOW), ln_fraction));
    Expr *small = expr_fma(k, n, real(k, LOG10_2_LOW), expr_with(k, OP_MUL, ln_fraction, M_LOG10E));
    return expr_fma(k, n, real(k, LOG10_2_HIGH), small);
}

/* A positive, finite x as 2^n times a fraction between the square roots of a half and of two. */
static Expr *split_exponent(Kernel *k, Expr *x, Expr **n) {
    Expr *tiny = expr_with(k, OP_LESS, x, 0x1p-126);
    Expr *bits = as_bits(k, expr_select(k, tiny, expr_with(k, OP_MUL, x, 0x1p23), x));
    Expr *exponent =
        expr_with(k, OP_SHIFT_RIGHT, expr_binary(k, OP_SUB, bits, as_bits(k, real(k, M_SQRT1_2))), 23);
    *n = expr_binary(k, OP_SUB, expr_cast(k, exponent, TJ_FLOAT32),
                     expr_select(k, tiny, real(k, 23), real(k, 0)));
    return as_real(k, expr_binary(k, OP_SUB, bits, into_exponent(k, exponent)));
}

static Expr *expand_log(Kernel *k, Op op, Expr *x) {
    Expr *n, *m = expr_with(k, OP_SUB, split_exponent(k, x, &n), 1);
    Expr *result = join_logarithm(k, op, n, with_tail(k, &log_tail, m));
    Expr *not_positive = expr_select(k, expr_with(k, OP_EQUAL, x, 0), real(k, -INFINITY), real(k, NAN));
    return expr_select(k, expr_with(k, OP_LESS_EQUAL, x, 0), not_positive,
                       expr_select(k, expr_with(k, OP_LESS, x, INFINITY), result, x));
}

/* The second factor undoes the rounding of 1 + x. */
static Expr *expand_log1p(Kernel *k, Expr *x) {
    Expr *sum = expr_with(k, OP_ADD, x, 1), *kept = expr_with(k, OP_SUB, sum, 1);
    Expr *result = expr_binary(k, OP_MUL, expand_log(k, OP_LOG, sum), expr_binary(k, OP_DIV, x, kept));
    return expr_select(
        k, expr_binary(k, OP_OR, expr_with(k, OP_EQUAL, kept, 0), expr_with(k, OP_EQUAL, x, INFINITY)), x,
        result);
}

/* Past the limit the quotient goes on growing with x, and the last clamp makes it exactly one. */
static Expr *expand_sigmoidal(Kernel *k, const Sigmoidal *fit, Expr *x) {
    Expr *square = expr_with(k, OP_MIN, expr_binary(k, OP_MUL, x, x), fit->limit * fit->limit);
    Expr *above = expr_binary(k, OP_MUL, x, evaluate(k, &fit->above, square));
    return clamped(k, expr_binary(k, OP_DIV, above, evaluate(k, &fit->below, square)), -1, 1);
}

/* The exponential would magnify the rounding of x^2 a hundredfold. So it takes the exact square of x's
 * leading twelve bits, and a short series takes the rest. */
static Expr *expand_erfc(Kernel *k, Expr *x) {
    Expr *size = expr_with(k, OP_MIN, expr_unary(k, OP_ABS, x), 10.1);
    Expr *head = as_real(k, expr_with(k, OP_AND, as_bits(k, size), -(1 << 12)));
    Expr *rest =
        expr_binary(k, OP_MUL, expr_binary(k, OP_SUB, head, size), expr_binary(k, OP_ADD, head, size));
    Expr *bell = expand_exp(k, expr_unary(k, OP_NEG, expr_binary(k, OP_MUL, head, head)));
    Expr *place = expr_binary(k, OP_DIV, expr_with(k, OP_SUB, size, 2), expr_with(k, OP_ADD, size, 2));
    Expr *factor =
        expr_binary(k, OP_DIV, evaluate(k, &erfc_factor, place), expr_fma(k, size, real(k, 2), real(k, 1)));
    Expr *tail = expr_binary(k, OP_MUL, bell, expr_fma(k, factor, with_tail(k, &exp_tail, rest), factor));
    return expr_select(k, expr_with(k, OP_LESS, x, 0), expr_binary(k, OP_SUB, real(k, 2), tail), tail);
}

/* ---- Hyperbolic functions */

static Expr *expand_cosh(Kernel *k, Expr *x) {
    Expr *half = shifted_exp(k, expr_unary(k, OP_ABS, x), -1);
    return expr_binary(k, OP_ADD, half, expr_binary(k, OP_DIV, real(k, 0.25), half));
}

/* Below one the difference would cancel, and Taylor's series takes over. */
static Expr *expand_sinh(Kernel *k, Expr *x) {
    static const Polynomial series = {5, {1, 1.0 / 6, 1.0 / 120, 1.0 / 5040, 1.0 / 362880}};
    Expr *size = expr_unary(k, OP_ABS, x), *half = shifted_exp(k, size, -1);
    Expr *large = expr_binary(k, OP_SUB, half, expr_binary(k, OP_DIV, real(k, 0.25), half));
    Expr *small = expr_binary(k, OP_MUL, size, evaluate(k, &series, expr_binary(k, OP_MUL, x, x)));
    return flipped_by(k, expr_select(k, expr_with(k, OP_LESS, size, 1), small, large), x);
}

/* log(1 + excess), or log(2x) for an x so large that the two agree, where `excess` may have overflowed. */
static Expr *inverse_hyperbolic(Kernel *k, Expr *x, Expr *excess) {
    Expr *moderate = expr_with(k, OP_LESS, x, 0x1p30);
    return expr_binary(k, OP_ADD, expand_log1p(k, expr_select(k, moderate, excess, x)),
                       expr_select(k, moderate, real(k, 0), real(k, M_LN2)));
}

static Expr *expand_asinh(Kernel *k, Expr *x) {
    Expr *size = expr_unary(k, OP_ABS, x), *root = expr_unary(k, OP_SQRT, expr_fma(k, x, x, real(k, 1)));
    Expr *excess = expr_fma(k, size, expr_binary(k, OP_DIV, size, expr_with(k, OP_ADD, root, 1)), size);
    return flipped_by(k, inverse_hyperbolic(k, size, excess), x);
}

static Expr *expand_acosh(Kernel *k, Expr *x) {
    Expr *past_one = expr_with(k, OP_SUB, x, 1);
    Expr *root = expr_unary(k, OP_SQRT, expr_binary(k, OP_MUL, past_one, expr_with(k, OP_ADD, x, 1)));
    return expr_select(k, expr_with(k, OP_LESS, x, 1), real(k, NAN),
                       inverse_hyperbolic(k, x, expr_binary(k, OP_ADD, past_one, root)));
}

static Expr *expand_atanh(Kernel *k, Expr *x) {
    Expr *size = expr_unary(k, OP_ABS, x);
    Expr *excess =
        expr_binary(k, OP_DIV, expr_binary(k, OP_ADD, size, size), expr_binary(k, OP_SUB, real(k, 1), size));
    return flipped_by(k, expr_with(k, OP_MUL, expand_log1p(k, excess), 0.5), x);
}

/* ---- pow. It works in float64, to 28 bits, so a power that float32 can hold comes out exactly. */

/* log2((1 + s) / (1 - s)) / s, in s^2, for the fractions of split_exponent */
static const Polynomial log2_of_ratio = {5,
                                         {2.885390081790144, 9.617966732762605e-01, 5.770835960543094e-01,
                                          4.116721180320299e-01, 3.407402880173791e-01}};
/* 2^f on |f| <= 1/2 */
static const Polynomial power_of_two = {7,
                                        {1, 6.931472028551935e-01, 2.402264791361020e-01,
                                         5.550332470923877e-02, 9.618437358944184e-03, 1.339887447796881e-03,
                                         1.535336171817787e-04}};

/* Of a float32 that is not negative. */
static Expr *wide_log2(Kernel *k, Expr *x) {
    Expr *n, *m = expr_cast(k, expr_with(k, OP_SUB, split_exponent(k, x, &n), 1), TJ_FLOAT64);
    n = expr_select(k, expr_with(k, OP_EQUAL, x, 0), real(k, -INFINITY),
                    expr_select(k, expr_with(k, OP_LESS, x, INFINITY), n, x));
    Expr *s = expr_binary(k, OP_DIV, m, expr_with(k, OP_ADD, m, 2));
    return expr_fma(k, s, evaluate(k, &log2_of_ratio, expr_binary(k, OP_MUL, s, s)),
                    expr_cast(k, n, TJ_FLOAT64));
}

/* The rounding to float32 makes the subnormal numbers, zero and infinity. */
static Expr *narrow_exp2(Kernel *k, Expr *x) {
    const double bias = WIDE_ROUNDING_BIAS + WIDE_EXPONENT_BIAS;
    x = clamped(k, x, -160, 160);
    Expr *biased = expr_with(k, OP_ADD, x, bias);
    Expr *fraction = expr_binary(k, OP_SUB, x, expr_with(k, OP_SUB, biased, bias));
    Expr *scale = as_real(k, expr_with(k, OP_SHIFT_LEFT, as_bits(k, biased), 52));
    return expr_cast(k, expr_binary(k, OP_MUL, evaluate(k, &power_of_two, fraction), scale), TJ_FLOAT32);
}

/* For a float32 that is not negative. Infinity counts as whole. */
static Expr *is_whole(Kernel *k, Expr *x) {
    x = expr_with(k, OP_MIN, x, 0x1p23);
    return expr_binary(k, OP_EQUAL, expr_with(k, OP_SUB, expr_with(k, OP_ADD, x, 0x1p23), 0x1p23), x);
}

static Expr *expand_general_power(Kernel *k, Expr *x, Expr *y) {
    Expr *size = expr_unary(k, OP_ABS, x), *times = expr_unary(k, OP_ABS, y);
    Expr *power = narrow_exp2(k, expr_binary(k, OP_MUL, wide_log2(k, size), expr_cast(k, y, TJ_FLOAT64)));
    Expr *whole = is_whole(k, times), *even = is_whole(k, expr_with(k, OP_MUL, times, 0.5));
    /* These are one, though the product above may be NaN. */
    Expr *is_unit = expr_binary(k, OP_EQUAL, expr_select(k, whole, size, x), real(k, 1));
    power = expr_select(k, expr_binary(k, OP_OR, is_unit, expr_with(k, OP_EQUAL, y, 0)), real(k, 1), power);
    Expr *is_complex =
        expr_binary(k, OP_AND, expr_with(k, OP_LESS, x, 0), expr_with(k, OP_LESS, size, INFINITY));
    return expr_select(k, whole, expr_select(k, even, power, flipped_by(k, power, x)),
                       expr_select(k, is_complex, real(k, NAN), power));
}

/* ---- The table */

Expr *expand_exponential(Kernel *k, Expr *call) {
    if (call->dtype != TJ_FLOAT32) return call;
    Expr *x = call->operands[0];
    switch (call->op) {
    case OP_EXP: return expand_exp(k, x);
    case OP_EXPM1: return expand_expm1(k, x);
    case OP_LOG:
    case OP_LOG2:
    case OP_LOG10: return expand_log(k, call->op, x);
    case OP_LOG1P: return expand_log1p(k, x);
    case OP_POW: return expand_general_power(k, x, call->operands[1]);
    case OP_SINH: return expand_sinh(k, x);
    case OP_COSH: return expand_cosh(k, x);
    case OP_TANH: return expand_sigmoidal(k, &tanh_fit, x);
    case OP_ASINH: return expand_asinh(k, x);
    case OP_ACOSH: return expand_acosh(k, x);
    case OP_ATANH: return expand_atanh(k, x);
    case OP_ERF: return expand_sigmoidal(k, &erf_fit, x);
    case OP_ERFC: return expand_erfc(k, x);
    default: return call;
    }
}
