/* Spelling out what the machine has no instruction for: Philox and half precision here, and the functions of
 * elementary.h. */
#include "jit/cpu/elementary.h"
#include "jit/cpu/quantizing.h"
#include "jit/cpu/target.h"
#include "jit/kernel/transform.h"

#include <math.h>

static Expr *expand_power(Kernel *k, Expr *power) {
    Expr *x = power->operands[0];
    const Expr *y = power->operands[1];
    double exponent = y->kind == EXPR_CONSTANT ? element_to_double(y->dtype, &y->bits, 0) : NAN;
    Expr *square = expr_binary(k, OP_MUL, x, x);
    return exponent == 1   ? x
           : exponent == 2 ? square
           : exponent == 3 ? expr_binary(k, OP_MUL, square, x)
                           : expand_exponential(k, power);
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
    if (!op_is(expr->op, OP_COSTLY) || !dtype_is(expr->dtype, DTYPE_FLOAT)) return expr;
    Expr *expanded = expand_exponential(k, expr);
    return expanded == expr ? expand_trigonometric(k, expr) : expanded;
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
    shorten_quantizing(k);
    if (has_exp(k)) transform_kernel(&(Transform){.k = k, .replace = expand_denominator});
    transform_kernel(&(Transform){.k = k, .replace = expand, .user = (void *)target});
}
