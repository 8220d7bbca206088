/* The trigonometric functions and their inverses. */
#include "jit/cpu/elementary.h"

#include <math.h>

/* ---- sin, cos and tan */

/* The angle is reduced in float64, by pi / 2 in parts. Up to `limit`, the product of each part but the last
 * with the number of quarter turns is exact. */
typedef struct Reduction {
    double limit;
    int part_count;
    double parts[3];
    int terms; /* of each Taylor series, after its first */
} Reduction;

static const Reduction float32_reduction = {0x1p26, 2, {0x1.921fb58p0, -0x1.dde973dcb3b3ap-27}, 4};
static const Reduction float64_reduction = {
    0x1p20, 3, {0x1.921fb544p0, 0x1.0b4611a6p-34, 0x1.3198a2e037073p-69}, 8};

/* (sin(r) / r - 1) / r^2 for a `first_power` of 3, and (cos(r) - 1) / r^2 for one of 2, in r^2. */
static Polynomial taylor_tail(int first_power, int terms) {
    Polynomial tail = {terms, {first_power == 3 ? -1.0 / 6 : -0.5}};
    for (int i = 1, power = first_power + 2; i < terms; i++, power += 2)
        tail.coefficients[i] = -tail.coefficients[i - 1] / (power * (power - 1));
    return tail;
}

/* An angle as a whole number of quarter turns, and the sine and cosine of the rest. */
typedef struct Angle {
    Expr *quarters; /* an integer of the angle's size, of which only the low bits count */
    Expr *sine, *cosine;
} Angle;

static Angle reduce_angle(Kernel *k, const Reduction *reduction, Expr *x, tj_dtype dtype) {
    Expr *rest = expr_cast(k, x, TJ_FLOAT64);
    Expr *biased =
        expr_fma(k, rest, expr_number(k, TJ_FLOAT64, M_2_PI), expr_number(k, TJ_FLOAT64, WIDE_ROUNDING_BIAS));
    Expr *quarters = expr_with(k, OP_SUB, biased, WIDE_ROUNDING_BIAS);
    for (int i = 0; i < reduction->part_count; i++)
        rest = expr_fma(k, quarters, expr_number(k, TJ_FLOAT64, -reduction->parts[i]), rest);
    rest = expr_cast(k, rest, dtype);
    Expr *square = expr_binary(k, OP_MUL, rest, rest);
    Polynomial odd = taylor_tail(3, reduction->terms), even = taylor_tail(2, reduction->terms);
    Angle angle = {expr_cast(k, as_bits(k, biased), dtype == TJ_FLOAT64 ? TJ_INT64 : TJ_INT32)};
    angle.sine = expr_fma(k, evaluate(k, &odd, square), expr_binary(k, OP_MUL, square, rest), rest);
    angle.cosine = expr_fma(k, evaluate(k, &even, square), square, expr_number(k, dtype, 1));
    return angle;
}

/* The sine of an angle with so many quarter turns. */
static Expr *turned_sine(Kernel *k, const Angle *angle, Expr *quarters) {
    if (!quarters) return NULL;
    Expr *is_even = expr_with(k, OP_EQUAL, expr_with(k, OP_AND, quarters, 1), 0);
    return flipped_by(k, expr_select(k, is_even, angle->sine, angle->cosine),
                      expr_with(k, OP_SHIFT_LEFT, quarters, dtype_bits(quarters->dtype) - 2));
}

static Expr *expand_circular(Kernel *k, Op op, Expr *x) {
    const Reduction *reduction = x->dtype == TJ_FLOAT64 ? &float64_reduction : &float32_reduction;
    Expr *size = expr_unary(k, OP_ABS, x);
    Angle angle = reduce_angle(k, reduction, size, x->dtype);
    Expr *sine = flipped_by(k, turned_sine(k, &angle, angle.quarters), x);
    Expr *cosine = turned_sine(k, &angle, expr_with(k, OP_ADD, angle.quarters, 1));
    Expr *usual = op == OP_SIN ? sine : op == OP_COS ? cosine : expr_binary(k, OP_DIV, sine, cosine);
    Expr *is_huge = expr_binary(k, OP_LESS, expr_number(k, x->dtype, reduction->limit), size);
    return expr_fallback(k, op, x, is_huge, usual);
}

/* ---- The inverses, in float32 */

/* (atan(t) / t - 1) / t^2 in t^2, a minimax fit on [0, 1] */
static const Polynomial atan_tail = {8,
                                     {-3.3333152734e-01, 1.9993772781e-01, -1.4211054865e-01,
                                      1.0666002888e-01, -7.5522105277e-02, 4.3211816259e-02,
                                      -1.6367900535e-02, 2.9206853568e-03}};

/* The angle of a point in the first quadrant. That of the origin is zero, and two infinities make a diagonal.
 */
static Expr *first_quadrant_angle(Kernel *k, Expr *y, Expr *x) {
    Expr *steep = expr_binary(k, OP_LESS, x, y);
    Expr *slope = expr_binary(k, OP_DIV, expr_select(k, steep, x, y), expr_select(k, steep, y, x));
    slope = expr_select(k, expr_binary(k, OP_EQUAL, x, y),
                        expr_select(k, expr_with(k, OP_EQUAL, y, 0), y, real(k, 1)), slope);
    Expr *square = expr_binary(k, OP_MUL, slope, slope);
    Expr *angle = expr_fma(k, evaluate(k, &atan_tail, square), expr_binary(k, OP_MUL, square, slope), slope);
    return expr_select(k, steep, expr_binary(k, OP_SUB, real(k, M_PI_2), angle), angle);
}

static Expr *expand_atan2(Kernel *k, Expr *y, Expr *x) {
    Expr *angle = first_quadrant_angle(k, expr_unary(k, OP_ABS, y), expr_unary(k, OP_ABS, x));
    Expr *is_left = expr_with(k, OP_LESS, as_bits(k, x), 0);
    return flipped_by(k, expr_select(k, is_left, expr_binary(k, OP_SUB, real(k, M_PI), angle), angle), y);
}

/* sqrt(1 - x^2), in factors that do not cancel. */
static Expr *other_leg(Kernel *k, Expr *x) {
    return expr_unary(
        k, OP_SQRT,
        expr_binary(k, OP_MUL, expr_binary(k, OP_SUB, real(k, 1), x), expr_with(k, OP_ADD, x, 1)));
}

Expr *expand_trigonometric(Kernel *k, Expr *call) {
    Expr *x = call->operands[0];
    if (call->op == OP_SIN || call->op == OP_COS || call->op == OP_TAN)
        return expand_circular(k, call->op, x);
    if (call->dtype != TJ_FLOAT32) return call;
    switch (call->op) {
    case OP_ATAN: return expand_atan2(k, x, real(k, 1));
    case OP_ATAN2: return expand_atan2(k, x, call->operands[1]);
    case OP_ASIN: return expand_atan2(k, x, other_leg(k, x));
    case OP_ACOS: return expand_atan2(k, other_leg(k, x), x);
    default: return call;
    }
}
