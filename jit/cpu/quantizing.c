/* A quantized value is cast(clamp(round(x) + zero_point, low, high)). Clamping first leaves a small number,
 * and adding 1.5 * 2^23 to that rounds it and leaves the integer in the low bits. Whatever reads the value in
 * the same kernel takes it from that sum too, without going through the narrow dtype. */
#include "jit/cpu/quantizing.h"

#include "jit/cpu/elementary.h"
#include "jit/kernel/transform.h"

#include <math.h>

#define ROUNDER 0x1.8p23
enum { ROUNDER_BITS = 0x4b400000, GREATEST_PARAMETER = 1 << 16 };

typedef struct Quantized {
    Expr *x;
    double zero_point, low, high;
} Quantized;

static bool is_op(const Expr *expr, Op op) {
    return expr->kind == EXPR_OP && expr->op == op;
}

/* Whether it is `op` of some float32 and a small whole number. */
static bool has_parameter(const Expr *expr, Op op, double *number) {
    if (!is_op(expr, op) || expr->dtype != TJ_FLOAT32 || expr->operands[1]->kind != EXPR_CONSTANT)
        return false;
    *number = element_to_double(TJ_FLOAT32, &expr->operands[1]->bits, 0);
    return fabs(*number) <= GREATEST_PARAMETER && *number == floor(*number);
}

static bool match_quantized(const Expr *cast, Quantized *q) {
    *q = (Quantized){0};
    if (!is_op(cast, OP_CAST) || !dtype_is(cast->dtype, DTYPE_INTEGER) ||
        !has_parameter(cast->operands[0], OP_MIN, &q->high))
        return false;
    const Expr *raised = cast->operands[0]->operands[0];
    if (!has_parameter(raised, OP_MAX, &q->low)) return false;
    const Expr *steps = raised->operands[0];
    if (has_parameter(steps, OP_ADD, &q->zero_point)) steps = steps->operands[0];
    if (!is_op(steps, OP_ROUND)) return false;
    q->x = steps->operands[0];
    bool is_signed = dtype_is(cast->dtype, DTYPE_SIGNED);
    double end = ldexp(1, dtype_bits(cast->dtype) - is_signed);
    /* NaN gives 0, which therefore has to lie between the limits. */
    return q->low <= 0 && q->low >= (is_signed ? -end : 0) && q->high >= 0 && q->high < end;
}

/* ROUNDER plus the value, less its zero point. */
static Expr *biased(Kernel *k, const Quantized *q) {
    Expr *x = q->x, *least = real(k, q->low - q->zero_point);
    if (q->low != 0) x = expr_select(k, expr_binary(k, OP_EQUAL, x, x), x, real(k, -q->zero_point));
    x = expr_select(k, expr_binary(k, OP_LESS, least, x), x, least);
    return expr_with(k, OP_ADD, expr_with(k, OP_MIN, x, q->high - q->zero_point), ROUNDER);
}

static Expr *as_dtype(Kernel *k, const Quantized *q, tj_dtype dtype) {
    if (dtype == TJ_FLOAT32) return expr_with(k, OP_SUB, biased(k, q), ROUNDER - q->zero_point);
    return expr_cast(k, expr_with(k, OP_SUB, as_bits(k, biased(k, q)), ROUNDER_BITS - q->zero_point), dtype);
}

static Expr *shorten_centered(void *user, Kernel *k, Expr *expr) {
    (void)user;
    Quantized q;
    double centre;
    if (!has_parameter(expr, OP_SUB, &centre) || !is_op(expr->operands[0], OP_CAST) ||
        !match_quantized(expr->operands[0]->operands[0], &q))
        return expr;
    return expr_with(k, OP_SUB, biased(k, &q), ROUNDER - q.zero_point + centre);
}

static Expr *shorten_widened(void *user, Kernel *k, Expr *expr) {
    (void)user;
    Quantized q;
    return is_op(expr, OP_CAST) && match_quantized(expr->operands[0], &q) ? as_dtype(k, &q, expr->dtype)
                                                                          : expr;
}

static Expr *shorten_quantized(void *user, Kernel *k, Expr *expr) {
    (void)user;
    Quantized q;
    return match_quantized(expr, &q) ? as_dtype(k, &q, expr->dtype) : expr;
}

static bool rounds(const Kernel *k) {
    for (int i = 0; i < k->exprs.count; i++)
        if (is_op(k->exprs.at[i], OP_ROUND)) return true;
    return false;
}

/* A transform replaces operands first, so the longer patterns go before the shorter. */
void shorten_quantizing(Kernel *k) {
    if (!rounds(k)) return;
    transform_kernel(&(Transform){.k = k, .replace = shorten_centered});
    transform_kernel(&(Transform){.k = k, .replace = shorten_widened});
    transform_kernel(&(Transform){.k = k, .replace = shorten_quantized});
}
