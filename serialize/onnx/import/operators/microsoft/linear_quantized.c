/* ONNX Runtime's operators on 8-bit tensors. Most are an ordinary operator between a dequantization and a
 * quantization; the products are exact in int32. */
#include "serialize/onnx/import/operators/shared.h"

/* ---- An operator between two conversions */

static Value *scalar_operand(Site *s, int index) {
    return has_operand(s, index) ? build_as_scalar(s->b, frozen_operand(s, index)) : NULL;
}

/* The input at `index`, which its scale and its zero point follow. */
static Value *dequantized(Site *s, int index) {
    Value *x = operand(s, index), *scale = build_as_scalar(s->b, required_frozen_operand(s, index + 1));
    return build_dequantize(s->b, x, scale, scalar_operand(s, index + 2), TJ_FLOAT32);
}

/* By the scale at `index` and the zero point after it, to the dtype of the input `like`. */
static Value *quantized(Site *s, Value *y, int index, int like) {
    Value *steps = build_div(s->b, y, build_as_scalar(s->b, required_frozen_operand(s, index)));
    Value *zero_point = scalar_operand(s, index + 1);
    return build_quantize(s->b, steps, zero_point, dtype_of(operand(s, like)), (Narrowing){0});
}

static Value *translate_between(Site *s, Value *(*translate)(Site *), int variant) {
    bool channels_last = attribute_int(s, "channels_last", 0);
    Value *x = dequantized(s, 0);
    Site inner = site_with_operands(s, VALUES(channels_last ? build_move_axis(s->b, x, -1, 1) : x));
    inner.variant = variant;
    Value *y = translate(&inner);
    return quantized(s, channels_last ? build_move_axis(s->b, y, 1, -1) : y, 3, 0);
}

Value *translate_quantized_sigmoid(Site *s) {
    return translate_between(s, translate_unary, OP_SIGMOID);
}

Value *translate_quantized_leaky_relu(Site *s) {
    return translate_between(s, translate_leaky_relu, 0);
}

Value *translate_quantized_average_pool(Site *s) {
    return translate_between(s, translate_average_pool, COUNTS_OVERHANG);
}

Value *translate_quantized_global_pool(Site *s) {
    return translate_between(s, translate_global_pool, OP_REDUCE_MEAN);
}

Value *translate_quantized_mean(Site *s) {
    return translate_between(s, translate_reduce_mean, 0);
}

/* Without an axis it takes the last whatever its attribute `opset` is, as Softmax does from opset 13. */
Value *translate_quantized_softmax(Site *s) {
    int opset = (int)attribute_count(s, "opset");
    s->opset = find_attribute(s, "axis") ? opset : 13;
    return translate_between(s, translate_softmax, OP_SOFTMAX);
}

Value *translate_quantized_binary(Site *s) {
    Value *x = dequantized(s, 0);
    return quantized(s, broadcast_binary(s, (Op)s->variant, x, dequantized(s, 3)), 6, 0);
}

Value *translate_quantized_where(Site *s) {
    Value *condition = operand(s, 0), *x = dequantized(s, 1);
    Site inner = site_with_operands(s, VALUES(condition, x, dequantized(s, 4)));
    return quantized(s, translate_where(&inner), 7, 1);
}

Value *translate_quantized_concat(Site *s) {
    enum { FIRST_PART = 2, INPUTS_OF_A_PART = 3 };
    int count = (s->input_count - FIRST_PART) / INPUTS_OF_A_PART;
    if (!site_require(s, count > 0 && FIRST_PART + count * INPUTS_OF_A_PART == s->input_count,
                      "each part must have a scale and a zero point") ||
        !require_attribute(s, "axis"))
        return NULL;
    Value **parts = ARENA_NEW(s->arena, Value *, count);
    for (int i = 0; parts && i < count; i++)
        parts[i] = dequantized(s, FIRST_PART + i * INPUTS_OF_A_PART);
    if (!site_ok(s)) return NULL;
    return quantized(s, build_concat(s->b, (Values){parts, count}, attribute_int(s, "axis", 0)), 0,
                     FIRST_PART);
}

/* ---- Products */

/* A scale or a zero point with one item, or with one for each column. It may be absent. */
static Value *column_parameter(Site *s, int index) {
    Value *parameter = frozen_operand(s, index);
    return parameter && type_static_count(type_of(parameter)) == 1 ? build_as_scalar(s->b, parameter)
                                                                   : parameter;
}

static Value *integer_product(Site *s, Value *x, Value *x_zero, Value *y, Value *y_zero) {
    require(s->b, dtype_is(dtype_of(x), DTYPE_INTEGER) && dtype_is(dtype_of(y), DTYPE_INTEGER),
            "the factors must be integers");
    x = build_centered(s->b, x, x_zero, TJ_INT32);
    return broadcast_matmul(s, x, build_centered(s->b, y, y_zero, TJ_INT32));
}

/* `bias` may be NULL. */
static Value *scaled_sums(Site *s, Value *sums, Value *x_scale, Value *y_scale, Value *bias) {
    Builder *b = s->b;
    Value *factor = build_mul(b, build_widened(b, x_scale), build_widened(b, y_scale));
    Value *y = build_mul(b, build_cast(b, sums, TJ_FLOAT32), factor);
    return build_cast(b, build_add_present(b, y, build_widened(b, bias)), dtype_of(y_scale));
}

Value *scaled_integer_product(Site *s, IntegerProduct at) {
    Value *x = operand(s, at.x), *y = operand(s, at.y);
    Value *x_scale = column_parameter(s, at.x_scale), *y_scale = column_parameter(s, at.y_scale);
    Value *x_zero = column_parameter(s, at.x_zero), *y_zero = column_parameter(s, at.y_zero);
    if (!site_require(s, x_scale && y_scale, "a scale is missing")) return NULL;
    Value *sums = integer_product(s, x, x_zero, y, y_zero);
    return scaled_sums(s, sums, x_scale, y_scale, optional_operand(s, at.bias));
}

Value *translate_mat_mul_integer_to_float(Site *s) {
    return scaled_integer_product(
        s, (IntegerProduct){.x = 0, .y = 1, .x_scale = 2, .y_scale = 3, .x_zero = 4, .y_zero = 5, .bias = 6});
}

Value *translate_dynamic_quantize_mat_mul(Site *s) {
    enum { X, Y, Y_SCALE, Y_ZERO, BIAS };
    Value *x_scale, *x_zero, *x = build_dynamic_quantize(s->b, operand(s, X), &x_scale, &x_zero);
    Value *y = operand(s, Y), *y_scale = column_parameter(s, Y_SCALE);
    if (!site_require(s, y_scale, "a scale is missing")) return NULL;
    Value *sums = integer_product(s, x, x_zero, y, column_parameter(s, Y_ZERO));
    return scaled_sums(s, sums, x_scale, y_scale, optional_operand(s, BIAS));
}

Value *translate_quantized_gemm(Site *s) {
    enum { X, X_SCALE, X_ZERO, Y, Y_SCALE, Y_ZERO, BIAS, RESULT_SCALE, RESULT_ZERO };
    Builder *b = s->b;
    Value *x = operand(s, X), *y = operand(s, Y);
    Value *x_scale = column_parameter(s, X_SCALE), *y_scale = column_parameter(s, Y_SCALE);
    if (!require_rank(b, "A", x, 2, 2) || !require_rank(b, "B", y, 2, 2) ||
        !site_require(s, x_scale && y_scale, "a scale is missing"))
        return NULL;
    if (attribute_int(s, "transA", 0)) x = build_swap_axes(b, x, 0, 1);
    if (attribute_int(s, "transB", 0)) y = build_swap_axes(b, y, 0, 1);
    Value *x_zero = column_parameter(s, X_ZERO);
    Value *sums = integer_product(s, x, x_zero, y, column_parameter(s, Y_ZERO));
    if (has_operand(s, BIAS)) sums = broadcast_binary(s, OP_ADD, sums, operand(s, BIAS));
    x_scale = build_with(b, OP_MUL, x_scale, attribute_real(s, "alpha", 1));
    if (!has_operand(s, RESULT_SCALE)) return scaled_sums(s, sums, x_scale, y_scale, NULL);
    Value *steps = build_rescaled_sums(b, sums, x_scale, y_scale, scalar_operand(s, RESULT_SCALE));
    Value *zero_point = build_as_scalar(b, required_frozen_operand(s, RESULT_ZERO));
    return build_quantize(b, steps, zero_point, dtype_of(zero_point), (Narrowing){0});
}
