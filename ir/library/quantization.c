/* Conversions that round or saturate, and quantization. */
#include "ir/library/quantization.h"

#include "ir/library/arithmetic.h"
#include "ir/library/checks.h"
#include "ir/library/shapes.h"
#include "ir/ops/formula.h"

#include <math.h>

Value *build_as_float(Builder *b, Value *x) {
    return dtype_is(dtype_of(x), DTYPE_INTEGER) ? build_cast(b, x, TJ_FLOAT64) : build_widened(b, x);
}

bool dtype_holds_integers(tj_dtype dtype) {
    return dtype_is(dtype, DTYPE_INTEGER) || dtype == TJ_INT4 || dtype == TJ_UINT4 || dtype == TJ_INT2 ||
           dtype == TJ_UINT2;
}

/* For floats that are whole numbers. */
static Value *saturate_into(Builder *b, Value *x, tj_dtype dtype) {
    bool is_signed = dtype_is(dtype, DTYPE_SIGNED) || dtype == TJ_INT4 || dtype == TJ_INT2;
    int bits = dtype_bits(dtype) - is_signed;
    /* A limit that the float cannot hold would round up, and then wrap. */
    if (builder_ok(b) && bits > dtype_significant_bits(dtype_of(x))) x = build_cast(b, x, TJ_FLOAT64);
    double end = ldexp(1, bits);
    return build_cast(b, build_clamp_between(b, x, is_signed ? -end : 0, end - 1), dtype);
}

Value *build_round_into(Builder *b, Value *x, tj_dtype dtype) {
    return saturate_into(b, build_unary(b, OP_ROUND, x), dtype);
}

/* `recode` rounds up to a power of two. The other ways get there first, by clearing the fraction. */
static Value *rounded_to_power_of_two(Builder *b, Value *x, bool nearest) {
    enum { FRACTION = 0x7fffff };
    Value *bits = build(b, OP_BITCAST, VALUES(x), &(Attrs){.dtype = TJ_INT32});
    if (nearest) bits = build_with(b, OP_ADD, bits, (FRACTION + 1) >> 1);
    Value *power =
        build(b, OP_BITCAST, VALUES(build_with(b, OP_AND, bits, ~FRACTION)), &(Attrs){.dtype = TJ_FLOAT32});
    return build_select(b, build_binary(b, OP_AND, build_is_finite(b, power), build_is_finite(b, x)), power,
                        x);
}

Value *build_convert(Builder *b, Value *x, tj_dtype dtype, Narrowing narrowing) {
    if (dtype == dtype_of(x) || !dtype_is(dtype, DTYPE_STORAGE)) return build_cast(b, x, dtype);
    /* An integer wraps, so its low bits count, which float32 may not keep. */
    if (dtype_holds_integers(dtype) && dtype_is(dtype_of(x), DTYPE_INTEGER)) x = build_cast(b, x, TJ_UINT8);
    x = build_cast(b, x, TJ_FLOAT32);
    if (dtype == TJ_FLOAT8_E8M0 && narrowing.power != POWER_UP)
        x = rounded_to_power_of_two(b, x, narrowing.power == POWER_NEAREST);
    bool saturates = narrowing.saturate && !dtype_holds_integers(dtype);
    return build(b, OP_RECODE, VALUES(x),
                 &(Attrs){.dtype = dtype, .mode = saturates ? MODE_SATURATE : MODE_NONE});
}

/* The zero point is added after rounding, so ties do not depend on it. */
Value *build_quantize(Builder *b, Value *steps, Value *zero_point, tj_dtype dtype, Narrowing narrowing) {
    steps = build_widened(b, steps);
    if (dtype_holds_integers(dtype)) steps = build_unary(b, OP_ROUND, steps);
    if (zero_point) steps = build_add(b, steps, build_cast(b, zero_point, dtype_of(steps)));
    return dtype_holds_integers(dtype) ? saturate_into(b, steps, dtype)
                                       : build_convert(b, steps, dtype, narrowing);
}

Value *build_centered(Builder *b, Value *x, Value *zero_point, tj_dtype dtype) {
    x = build_cast(b, x, dtype);
    return zero_point ? build_sub(b, x, build_cast(b, zero_point, dtype)) : x;
}

Value *build_dequantize(Builder *b, Value *x, Value *scale, Value *zero_point, tj_dtype dtype) {
    Value *steps = build_centered(b, x, zero_point, TJ_FLOAT32);
    return build_cast(b, build_mul(b, steps, build_cast(b, scale, TJ_FLOAT32)), dtype);
}

Value *build_dynamic_quantize(Builder *b, Value *x, Value **scale, Value **zero_point) {
    Value *low = build_with(b, OP_MIN, build_reduce_all(b, OP_REDUCE_MIN, x), 0);
    Value *range = build_sub(b, build_with(b, OP_MAX, build_reduce_all(b, OP_REDUCE_MAX, x), 0), low);
    Value *flat = build_with(b, OP_EQUAL, range, 0);
    *scale = build_with(b, OP_DIV, build_select(b, flat, build_like(b, range, 1), range), UINT8_MAX);
    *zero_point = build_round_into(b, build_div(b, build_unary(b, OP_NEG, low), *scale), TJ_UINT8);
    return build_quantize(b, build_div(b, x, *scale), *zero_point, TJ_UINT8, (Narrowing){0});
}

Value *build_rescaled_sums(Builder *b, Value *sums, Value *x_scale, Value *y_scale, Value *result_scale) {
    Value *factor = build_div(b, build_mul(b, x_scale, y_scale), result_scale);
    return build_mul(b, build_cast(b, sums, TJ_FLOAT32), factor);
}

static Value *quantized_as_torch(Builder *b, Value *x, int steps, Value **scale, Value **zero_point) {
    const double least_scale = 6.1e-5F;
    Value *low = build_cast(b, build_with(b, OP_MIN, build_reduce_all(b, OP_REDUCE_MIN, x), 0), TJ_FLOAT64);
    Value *high = build_cast(b, build_with(b, OP_MAX, build_reduce_all(b, OP_REDUCE_MAX, x), 0), TJ_FLOAT64);
    Value *step = build_with(b, OP_DIV, build_sub(b, high, low), steps);
    step = build_select(b, build_with(b, OP_EQUAL, step, 0), build_like(b, step, 1), step);
    *zero_point = build_round_into(b, build_div(b, build_unary(b, OP_NEG, low), step), TJ_UINT8);
    *scale = build_cast(b, build_with(b, OP_MAX, step, least_scale), TJ_FLOAT32);
    Value *scaled = build_mul(b, x, build_from(b, OP_DIV, 1, *scale));
    return build_round_into(b, build_add(b, scaled, build_cast(b, *zero_point, TJ_FLOAT32)), TJ_UINT8);
}

Value *build_dynamic_linear(Builder *b, Value *x, Value *weight, const QuantizedRows *rows, Value *bias) {
    if (!require(b, dtype_of(x) == TJ_FLOAT32, "the input is %s, and must be float32",
                 type_label(type_of(x)).text) ||
        !require_rank(b, "the input", x, 1, TJ_MAX_RANK) || !require_rank(b, "the weight", weight, 2, 2))
        return NULL;
    Value *scale, *zero_point;
    x = rows->steps == STEPS_ONNX
            ? build_dynamic_quantize(b, x, &scale, &zero_point)
            : quantized_as_torch(b, x, rows->steps == STEPS_REDUCED ? INT8_MAX : UINT8_MAX, &scale,
                                 &zero_point);
    x = build_centered(b, x, zero_point, TJ_INT32);
    Value *sums =
        build_matmul(b, x, build_centered(b, build_swap_axes(b, weight, 0, 1), rows->zero_points, TJ_INT32));
    Value *factors = build_mul(b, scale, build_cast(b, rows->scales, TJ_FLOAT32));
    return build_add_present(b, build_mul(b, build_cast(b, sums, TJ_FLOAT32), factors), bias);
}
