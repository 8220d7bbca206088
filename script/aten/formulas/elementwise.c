/* The elementwise ops and activations that have parameters. Those without are rows of tj_unary_at and
 * tj_binary_at. */
#include "ir/library/activations.h"
#include "ir/library/arithmetic.h"
#include "ir/library/checks.h"
#include "script/aten/formulas.h"
#include "tracer/ops/table.h"

/* Parameters such as `alpha` come after the operands, and take no part in promotion. */
static tj_dtype operands_dtype(const Item *at, int count) {
    return promoted_dtype((Items){(Item *)at, count});
}

static tj_dtype float_dtype(const Item *at, int count) {
    return domain_dtype(DOMAIN_FLOAT, operands_dtype(at, count));
}

/* ---- Arithmetic */

/* (x, y, alpha) */
static Value *scaled_sum(Evaluation *eval, Builder *b, Op op, const Item *at) {
    tj_dtype dtype = operands_dtype(at, 2);
    if (!require(b, at[2].kind != ITEM_FLOAT || dtype_is(dtype, DTYPE_FLOAT | DTYPE_COMPLEX),
                 "alpha must not be a float for %s", tj_dtype_name(dtype)) ||
        (is_complex_number(at[2]) && !check_number_fits(eval, at[2], dtype)))
        return NULL;
    WideValues x = as_wide_values(eval, op, at, 3, dtype);
    return build_cast(b, build_add_scaled(b, op, x.at[0], x.at[1], x.at[2]), x.dtype);
}

FORMULA(add_scaled) {
    return scaled_sum(eval, b, OP_ADD, at);
}

FORMULA(sub_scaled) {
    return scaled_sum(eval, b, OP_SUB, at);
}

/* (x, y, z, value) */
static Value *sum_with_product(Evaluation *eval, Builder *b, Op op, const Item *at) {
    tj_dtype dtype = operands_dtype(at, 3);
    if (is_complex_number(at[3]) && !check_number_fits(eval, at[3], dtype)) return NULL;
    WideValues x = as_wide_values(eval, op, at, 4, dtype);
    return build_cast(b, build_add_product(b, op, x.at[0], x.at[1], x.at[2], x.at[3]), x.dtype);
}

FORMULA(addcmul) {
    return sum_with_product(eval, b, OP_MUL, at);
}

FORMULA(addcdiv) {
    if (!require(b, dtype_is(operands_dtype(at + 1, 2), DTYPE_FLOAT),
                 "the dividend or the divisor must be a float"))
        return NULL;
    return sum_with_product(eval, b, OP_DIV, at);
}

/* (start, end, weight) */
FORMULA(lerp) {
    WideValues x = as_wide_values(eval, OP_ADD, at, 3, float_dtype(at, 3));
    return build_cast(b, build_lerp(b, x.at[0], x.at[1], x.at[2]), x.dtype);
}

/* (x, decimals) */
FORMULA(round_decimals) {
    Value *x = as_value(eval, at[0]);
    return build_round_decimals(b, x, as_int(eval, at[1]));
}

/* (x, low, high). The clamp comes before the rounding: 1 - eps may round to 1. */
FORMULA(clamped_logit) {
    WideValues x = as_wide_values(eval, OP_LOGIT, at, 3, float_dtype(at, 1));
    return build_cast(b, build_bounded_logit(b, x.at[0], x.at[1], x.at[2]), x.dtype);
}

/* (x, y, rtol, atol) */
FORMULA(is_close) {
    tj_dtype dtype = operands_dtype(at, 2);
    WideValues x = as_wide_values(eval, OP_EQUAL, at, 2, dtype);
    WideValues tolerances =
        as_wide_values(eval, OP_EQUAL, at + 2, 2,
                       dtype_is(dtype, DTYPE_FLOAT | DTYPE_COMPLEX) ? dtype_of_parts(dtype) : TJ_FLOAT64);
    return build_is_close(b, x.at[0], x.at[1], tolerances.at[0], tolerances.at[1]);
}

/* ---- Activations */

/* (x, low, high). The bounds take the dtype of x, also where that is an integer. */
FORMULA(hardtanh) {
    Value *x = as_value(eval, at[0]), *bounds[2];
    for (int i = 0; i < 2; i++) {
        Item bound = at[i + 1];
        bool negative = is_number(bound) && is_constant(bound) && real_of(bound) <= -1;
        require(b, !negative || !dtype_is(dtype_of(x), DTYPE_UNSIGNED), "a negative bound does not fit %s",
                tj_dtype_name(dtype_of(x)));
        if (dtype_is(dtype_of(x), DTYPE_INTEGER)) check_number_fits(eval, bound, dtype_of(x));
        bounds[i] = as_value_of(eval, bound, dtype_of(x));
    }
    return build_hardtanh(b, x, bounds[0], bounds[1]);
}

/* (x, threshold, value) */
FORMULA(threshold) {
    WideValues x = as_wide_values(eval, OP_SELECT, at, 3, operands_dtype(at, 1));
    return build_cast(b, build_threshold(b, x.at[0], x.at[1], x.at[2]), x.dtype);
}

/* (x, threshold, bias) */
FORMULA(shrink) {
    WideValues x = as_wide_values(eval, OP_SELECT, at, 3, operands_dtype(at, 2));
    return build_cast(b, build_shrink(b, x.at[0], x.at[1], x.at[2]), x.dtype);
}

/* (x, slope) */
FORMULA(prelu) {
    WideValues x = as_wide_values(eval, OP_LEAKY_RELU, at, 2, operands_dtype(at, 2));
    return build_cast(b, build_prelu(b, x.at[0], x.at[1]), x.dtype);
}

/* (x, alpha, scale, input_scale) */
FORMULA(elu) {
    Value *x = as_value(eval, at[0]);
    return build_elu(b, x, as_real(eval, at[1]), as_real(eval, at[2]), as_real(eval, at[3]));
}

/* (x, alpha) */
FORMULA(celu) {
    Value *x = as_value(eval, at[0]);
    return build_celu(b, x, as_real(eval, at[1]));
}

/* (x, beta, threshold) */
FORMULA(softplus) {
    WideValues x = as_wide_values(eval, OP_SOFTPLUS, at, 3, float_dtype(at, 1));
    return build_cast(b, build_softplus(b, x.at[0], x.at[1], x.at[2]), x.dtype);
}

/* (x, gate) */
FORMULA(glu) {
    WideValues x = as_wide_values(eval, OP_SIGMOID, at, 2, float_dtype(at, 2));
    return build_cast(b, build_binary(b, OP_GLU, x.at[0], x.at[1]), x.dtype);
}

const Formula elementwise_formulas[] = {
    {"_add", add_scaled, 3},
    {"_sub", sub_scaled, 3},
    {"_addcmul", addcmul, 4},
    {"_addcdiv", addcdiv, 4},
    {"_lerp", lerp, 3},
    {"_round", round_decimals, 2},
    {"_logit", clamped_logit, 3},
    {"_isclose", is_close, 4},
    {"_hardtanh", hardtanh, 3},
    {"_threshold", threshold, 3},
    {"_shrink", shrink, 3},
    {"_prelu", prelu, 2},
    {"_elu", elu, 4},
    {"_celu", celu, 2},
    {"_softplus", softplus, 3},
    {"_glu", glu, 2},
    {0},
};
