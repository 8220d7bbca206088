/* Functions spelled out in arithmetic, so that they vectorise and stay in registers. The float32 polynomials
 * are minimax fits for relative error, and each function is good to a few units in the last place. */
#include "jit/cpu/target.h"
#include "jit/kernel/transform.h"

#include <math.h>

#define LN2_HIGH 0.693359375 /* few enough bits that its product with an exponent is exact */
#define LN2_LOW (M_LN2 - LN2_HIGH)
#define LOG10_2_HIGH 0.30078125 /* likewise */
#define LOG10_2_LOW (M_LN2 / M_LN10 - LOG10_2_HIGH)
#define ROUNDING_BIAS 0x1.8p23 /* adding it leaves the nearest integer in the low bits */

enum { EXPONENT_BIAS = 127 };

typedef struct Polynomial {
    int count;
    double coefficients[10]; /* the constant first */
} Polynomial;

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

static Expr *real(Kernel *k, double number) {
    return expr_number(k, TJ_FLOAT32, number);
}

static Expr *as_bits(Kernel *k, Expr *x) {
    return expr_bitcast(k, x, TJ_INT32);
}

static Expr *as_real(Kernel *k, Expr *x) {
    return expr_bitcast(k, x, TJ_FLOAT32);
}

static Expr *evaluate(Kernel *k, const Polynomial *polynomial, Expr *x) {
    Expr *sum = real(k, polynomial->coefficients[polynomial->count - 1]);
    for (int i = polynomial->count - 2; i >= 0; i--)
        sum = expr_fma(k, sum, x, real(k, polynomial->coefficients[i]));
    return sum;
}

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

static Expr *expand_exp(Kernel *k, Expr *x) {
    Expr *biased, *r = reduce_by_ln2(k, clamped(k, x, -105, 89), 2 * EXPONENT_BIAS, &biased);
    /* Scaling in two steps reaches the subnormal numbers and infinity. */
    Expr *bits = as_bits(k, biased), *first = into_exponent(k, expr_with(k, OP_SHIFT_RIGHT, bits, 1));
    Expr *second = expr_binary(k, OP_SUB, into_exponent(k, bits), first);
    return expr_binary(k, OP_MUL,
                       expr_fma(k, with_tail(k, &exp_tail, r), as_real(k, first), as_real(k, first)),
                       as_real(k, second));
}

/* The denominator of a sigmoid. Beside one, a tiny power does not count, so a single scaling serves; it is by
 * half the power of two, which stays finite. */
static Expr *expand_one_plus_exp(Kernel *k, Expr *x) {
    Expr *biased, *r = reduce_by_ln2(k, clamped(k, x, -80, 89), EXPONENT_BIAS - 1, &biased);
    Polynomial doubled = {exp_tail.count + 2, {2, 2}};
    for (int i = 0; i < exp_tail.count; i++)
        doubled.coefficients[i + 2] = 2 * exp_tail.coefficients[i];
    return expr_fma(k, evaluate(k, &doubled, r), as_real(k, into_exponent(k, as_bits(k, biased))),
                    real(k, 1));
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

static Expr *expand_log(Kernel *k, Op op, Expr *x) {
    Expr *tiny = expr_with(k, OP_LESS, x, 0x1p-126);
    Expr *bits = as_bits(k, expr_select(k, tiny, expr_with(k, OP_MUL, x, 0x1p23), x));
    Expr *exponent =
        expr_with(k, OP_SHIFT_RIGHT, expr_binary(k, OP_SUB, bits, as_bits(k, real(k, M_SQRT1_2))), 23);
    Expr *m = expr_with(
        k, OP_SUB, as_real(k, expr_binary(k, OP_SUB, bits, expr_with(k, OP_SHIFT_LEFT, exponent, 23))), 1);
    Expr *n = expr_binary(k, OP_SUB, expr_cast(k, exponent, TJ_FLOAT32),
                          expr_select(k, tiny, real(k, 23), real(k, 0)));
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

static Expr *expand_power(Kernel *k, Expr *power) {
    Expr *x = power->operands[0];
    const Expr *y = power->operands[1];
    double exponent = y->kind == EXPR_CONSTANT ? element_to_double(y->dtype, &y->bits, 0) : NAN;
    Expr *square = expr_binary(k, OP_MUL, x, x);
    return exponent == 1   ? x
           : exponent == 2 ? square
           : exponent == 3 ? expr_binary(k, OP_MUL, square, x)
                           : power;
}

static Expr *expand_philox(Kernel *k, Expr *const *operands) {
    enum { ROUNDS = 10 };
    static const double multipliers[] = {0xD2511F53, 0xCD9E8D57}, key_steps[] = {0x9E3779B9, 0xBB67AE85};
    Expr *halves[3][2];
    for (int i = 0; i < 3; i++) {
        halves[i][0] = expr_cast(k, operands[i], TJ_UINT32);
        halves[i][1] = expr_cast(k, expr_with(k, OP_SHIFT_RIGHT, operands[i], 32), TJ_UINT32);
    }
    Expr **key = halves[0], *words[4] = {halves[2][0], halves[2][1], halves[1][0], halves[1][1]};
    for (int round = 0; round < ROUNDS; round++) {
        Expr *products[2];
        for (int i = 0; i < 2; i++)
            products[i] = expr_with(k, OP_MUL, expr_cast(k, words[2 * i], TJ_UINT64), multipliers[i]);
        for (int i = 0; i < 2; i++) {
            Expr *high = expr_cast(k, expr_with(k, OP_SHIFT_RIGHT, products[1 - i], 32), TJ_UINT32);
            words[2 * i] = expr_binary(k, OP_XOR, high, expr_binary(k, OP_XOR, words[2 * i + 1], key[i]));
            words[2 * i + 1] = expr_cast(k, products[1 - i], TJ_UINT32);
            key[i] = expr_with(k, OP_ADD, key[i], key_steps[i]);
        }
    }
    return expr_binary(k, OP_OR, expr_cast(k, words[0], TJ_UINT64),
                       expr_with(k, OP_SHIFT_LEFT, expr_cast(k, words[1], TJ_UINT64), 32));
}

static Expr *bits_of_half(Kernel *k, Expr *x) {
    return expr_cast(k, expr_bitcast(k, x, TJ_UINT16), TJ_INT32);
}

static Expr *half_of_bits(Kernel *k, Expr *bits, tj_dtype dtype) {
    return expr_bitcast(k, expr_cast(k, bits, TJ_UINT16), dtype);
}

/* Drops the low bits, to the nearest with ties to even. */
static Expr *round_off(Kernel *k, Expr *bits, int dropped) {
    Expr *odd = expr_with(k, OP_AND, expr_with(k, OP_SHIFT_RIGHT, bits, dropped), 1);
    return expr_with(k, OP_SHIFT_RIGHT,
                     expr_binary(k, OP_ADD, expr_with(k, OP_ADD, bits, (1 << (dropped - 1)) - 1), odd),
                     dropped);
}

static Expr *narrow_to_bfloat16(Kernel *k, Expr *x) {
    Expr *bits = expr_select(k, expr_binary(k, OP_EQUAL, x, x), round_off(k, as_bits(k, x), 16),
                             expr_bits(k, TJ_INT32, 0x7fc0));
    return half_of_bits(k, bits, TJ_BFLOAT16);
}

static Expr *widen_float16(Kernel *k, Expr *x) {
    Expr *bits = bits_of_half(k, x), *magnitude = expr_with(k, OP_AND, bits, 0x7fff);
    Expr *shifted = expr_with(k, OP_SHIFT_LEFT, magnitude, 13);
    Expr *finite = as_bits(k, expr_with(k, OP_MUL, as_real(k, shifted), 0x1p112));
    Expr *wide = expr_select(k, expr_with(k, OP_LESS, magnitude, 0x7c00), finite,
                             expr_with(k, OP_OR, shifted, 0x7f800000));
    return as_real(
        k, expr_binary(k, OP_OR, wide, expr_with(k, OP_SHIFT_LEFT, expr_with(k, OP_AND, bits, 0x8000), 16)));
}

static Expr *narrow_to_float16(Kernel *k, Expr *x) {
    Expr *magnitude = expr_unary(k, OP_ABS, x);
    /* Beside a half, float32's last place is float16's smallest step, so the addition does the rounding. */
    Expr *subnormal =
        expr_binary(k, OP_SUB, as_bits(k, expr_with(k, OP_ADD, magnitude, 0.5)), as_bits(k, real(k, 0.5)));
    Expr *normal = expr_with(
        k, OP_MIN, round_off(k, expr_with(k, OP_SUB, as_bits(k, magnitude), 112 << 23), 13), 0x7c00);
    Expr *bits = expr_select(k, expr_with(k, OP_LESS, magnitude, 0x1p-14), subnormal, normal);
    bits = expr_select(k, expr_binary(k, OP_EQUAL, x, x), bits, expr_bits(k, TJ_INT32, 0x7e00));
    Expr *sign = expr_with(k, OP_AND, expr_with(k, OP_SHIFT_RIGHT, as_bits(k, x), 16), 0x8000);
    return half_of_bits(k, expr_binary(k, OP_OR, bits, sign), TJ_FLOAT16);
}

static Expr *expand_cast(const Machine *machine, Kernel *k, Expr *cast) {
    Expr *x = cast->operands[0];
    if (x->dtype == TJ_BFLOAT16) return as_real(k, expr_with(k, OP_SHIFT_LEFT, bits_of_half(k, x), 16));
    if (cast->dtype == TJ_BFLOAT16) return narrow_to_bfloat16(k, x);
    if (machine->converts_float16) return cast;
    return x->dtype == TJ_FLOAT16      ? widen_float16(k, x)
           : cast->dtype == TJ_FLOAT16 ? narrow_to_float16(k, x)
                                       : cast;
}

static Expr *contract_sum(Kernel *k, Expr *sum) {
    for (int side = 0; side < 2; side++) {
        const Expr *product = sum->operands[side];
        /* A product that changes less often than the sum is better made once, further out. */
        if (product->kind == EXPR_OP && product->op == OP_MUL && product->depends == sum->depends)
            return expr_fma(k, product->operands[0], product->operands[1], sum->operands[1 - side]);
    }
    return sum;
}

static Expr *expand(void *user, Kernel *k, Expr *expr) {
    const LoweringTarget *target = user;
    bool may_contract = !target->exact && expr->op == OP_ADD && dtype_is(expr->dtype, DTYPE_FLOAT);
    if (expr->kind == EXPR_REDUCE && may_contract) {
        Expr draft = *expr;
        draft.bits = 1;
        return expr_make(k, draft);
    }
    if (expr->kind != EXPR_OP) return expr;
    if (may_contract) return contract_sum(k, expr);
    if (expr->op == OP_CAST) return expand_cast(machine_of(target), k, expr);
    if (expr->op == OP_PHILOX) return expand_philox(k, expr->operands);
    if (expr->op == OP_POW) return expand_power(k, expr);
    switch (expr->dtype == TJ_FLOAT32 ? expr->op : OP_COUNT) {
    case OP_EXP: return expand_exp(k, expr->operands[0]);
    case OP_EXPM1: return expand_expm1(k, expr->operands[0]);
    case OP_LOG:
    case OP_LOG2:
    case OP_LOG10: return expand_log(k, expr->op, expr->operands[0]);
    case OP_LOG1P: return expand_log1p(k, expr->operands[0]);
    case OP_TANH: return expand_sigmoidal(k, &tanh_fit, expr->operands[0]);
    case OP_ERF: return expand_sigmoidal(k, &erf_fit, expr->operands[0]);
    case OP_ERFC: return expand_erfc(k, expr->operands[0]);
    default: return expr;
    }
}

static Expr *expand_denominator(void *user, Kernel *k, Expr *sum) {
    (void)user;
    if (sum->kind != EXPR_OP || sum->op != OP_ADD || sum->dtype != TJ_FLOAT32) return sum;
    for (int side = 0; side < 2; side++) {
        const Expr *power = sum->operands[side];
        if (power->kind == EXPR_OP && power->op == OP_EXP && sum->operands[1 - side] == real(k, 1))
            return expand_one_plus_exp(k, power->operands[0]);
    }
    return sum;
}

static bool has_exp(const Kernel *k) {
    for (int i = 0; i < k->exprs.count; i++)
        if (k->exprs.at[i]->kind == EXPR_OP && k->exprs.at[i]->op == OP_EXP) return true;
    return false;
}

void cpu_expand_math(const LoweringTarget *target, Kernel *k) {
    if (has_exp(k)) transform_kernel(&(Transform){.k = k, .replace = expand_denominator});
    transform_kernel(&(Transform){.k = k, .replace = expand, .user = (void *)target});
}
