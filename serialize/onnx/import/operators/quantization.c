/* Quantization, and products of quantized tensors, which are exact in int32. */
#include "ir/library/blocks.h"
#include "serialize/onnx/import/operators/shared.h"

/* ---- Scales and zero points */

/* One for the tensor, one for each place on an axis, or one for each block along that axis. */
static Value *spread_over(Site *s, Value *parameter, const Value *x) {
    Builder *b = s->b;
    int64_t block = attribute_int(s, "block_size", 0);
    if (rank_of(parameter) <= 1 && type_static_count(type_of(parameter)) == 1)
        return build_as_scalar(b, parameter);
    int axis = attribute_axis(s, "axis", 1, rank_of(x));
    if (block == 0)
        return require_rank(b, "a scale or zero point", parameter, 1, 1)
                   ? build_along_axis(b, parameter, axis, rank_of(x))
                   : NULL;
    Dim size = dim_const(attribute_count(s, "block_size"));
    require_rank(b, "a blocked scale or zero point", parameter, rank_of(x), rank_of(x));
    return build_for_each_in_block(b, parameter, axis, size, dim_of(x, axis));
}

Value *translate_quantize(Site *s) {
    Builder *b = s->b;
    Value *x = operand(s, 0), *scale = required_frozen_operand(s, 1), *zero_point = optional_operand(s, 2);
    tj_dtype dtype = attribute_dtype(s, "output_dtype", zero_point ? dtype_of(zero_point) : TJ_UINT8);
    bool scale_decides = holds_floats(scale) && dtype_of(scale) == dtype_of(x);
    tj_dtype precision = attribute_dtype(s, "precision", scale_decides ? dtype_of(scale) : TJ_FLOAT32);
    site_require(s, !zero_point || dtype == dtype_of(zero_point),
                 "output_dtype is not that of the zero point");
    scale = spread_over(s, build_cast(b, scale, precision), x);
    if (zero_point) zero_point = spread_over(s, zero_point, x);
    return build_quantize(b, build_div(b, build_cast(b, x, precision), scale), zero_point, dtype,
                          read_narrowing(s));
}

Value *translate_dequantize(Site *s) {
    Builder *b = s->b;
    Value *x = operand(s, 0), *scale = required_frozen_operand(s, 1);
    tj_dtype dtype = attribute_dtype(s, "output_dtype", holds_floats(scale) ? dtype_of(scale) : TJ_FLOAT32);
    Value *zero_point =
        has_operand(s, 2) ? spread_over(s, build_cast(b, operand(s, 2), TJ_FLOAT32), x) : NULL;
    return build_dequantize(b, x, spread_over(s, build_cast(b, scale, TJ_FLOAT32), x), zero_point, dtype);
}

Value *translate_dynamic_quantize(Site *s) {
    Value *scale, *zero_point, *y = build_dynamic_quantize(s->b, operand(s, 0), &scale, &zero_point);
    set_output(s, 1, scale);
    set_output(s, 2, zero_point);
    return y;
}

/* ---- Products */

/* A parameter with one item, or a vector along `axis` of x, or one that already has the axes to broadcast. */
static Value *parameter_for(Site *s, int index, const Value *x, int axis, tj_dtype dtype) {
    Value *parameter = build_cast(s->b, required_frozen_operand(s, index), dtype);
    if (type_static_count(type_of(parameter)) == 1) return build_as_scalar(s->b, parameter);
    return rank_of(parameter) == 1
               ? build_along_axis(s->b, parameter, axis < 0 ? rank_of(x) + axis : axis, rank_of(x))
               : parameter;
}

/* The input less its zero point. */
static Value *centered(Site *s, int index, int zero_index, int axis) {
    Value *x = operand(s, index);
    tj_dtype dtype = dtype_holds_integers(dtype_of(x)) ? TJ_INT32 : TJ_FLOAT32;
    Value *zero_point = has_operand(s, zero_index) ? parameter_for(s, zero_index, x, axis, dtype) : NULL;
    return build_centered(s->b, x, zero_point, dtype);
}

Value *translate_mat_mul_integer(Site *s) {
    Value *x = centered(s, 0, 2, -2);
    return broadcast_matmul(s, x, centered(s, 1, 3, -1));
}

Value *translate_conv_integer(Site *s) {
    Value *x = centered(s, 0, 2, 1);
    return convolve(s, x, centered(s, 1, 3, 0), NULL);
}

/* The inputs of both QLinear operators: each tensor is followed by its scale and its zero point. */
enum { INPUT_X = 0, INPUT_WEIGHT = 3, INPUT_RESULT_SCALE = 6, INPUT_RESULT_ZERO, INPUT_BIAS };

static Value *requantized(Site *s, Value *sums, int x_axis, int weight_axis) {
    Builder *b = s->b;
    Value *x_scale = parameter_for(s, INPUT_X + 1, sums, x_axis, TJ_FLOAT32);
    Value *weight_scale = parameter_for(s, INPUT_WEIGHT + 1, sums, weight_axis, TJ_FLOAT32);
    Value *result_scale = parameter_for(s, INPUT_RESULT_SCALE, sums, x_axis, TJ_FLOAT32);
    Value *zero_point = parameter_for(s, INPUT_RESULT_ZERO, sums, x_axis, TJ_FLOAT32);
    Value *steps = build_rescaled_sums(b, sums, x_scale, weight_scale, result_scale);
    return build_quantize(b, steps, zero_point, dtype_of(operand(s, INPUT_RESULT_ZERO)), read_narrowing(s));
}

Value *translate_quantized_mat_mul(Site *s) {
    Value *x = centered(s, INPUT_X, INPUT_X + 2, -2);
    return requantized(s, broadcast_matmul(s, x, centered(s, INPUT_WEIGHT, INPUT_WEIGHT + 2, -1)), -2, -1);
}

Value *translate_quantized_conv(Site *s) {
    Value *x = centered(s, INPUT_X, INPUT_X + 2, 1), *weight = centered(s, INPUT_WEIGHT, INPUT_WEIGHT + 2, 0);
    return requantized(s, convolve(s, x, weight, optional_operand(s, INPUT_BIAS)), 1, 1);
}
