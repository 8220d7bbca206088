/* Conversions that round or saturate, and quantization. */
#pragma once

#include "ir/compose.h"

/* `x` in the float dtype to compute with it in: float64 for integers, float32 for half precision. */
Value *build_as_float(Builder *b, Value *x);
/* An integer dtype, those of less than a byte included. */
bool dtype_holds_integers(tj_dtype dtype);
/* Floats to the nearest value of such a dtype, saturating. */
Value *build_round_into(Builder *b, Value *x, tj_dtype dtype);

/* How a value gets into a float of a byte or less. */
typedef struct Narrowing {
    bool saturate;
    enum { POWER_UP, POWER_DOWN, POWER_NEAREST } power; /* for float8_e8m0, which has only powers of two */
} Narrowing;

/* As build_cast, with that choice. */
Value *build_convert(Builder *b, Value *x, tj_dtype dtype, Narrowing narrowing);

/* From x / scale. The zero point may be NULL, here and below. */
Value *build_quantize(Builder *b, Value *steps, Value *zero_point, tj_dtype dtype, Narrowing narrowing);
/* x less its zero point, in `dtype`. */
Value *build_centered(Builder *b, Value *x, Value *zero_point, tj_dtype dtype);
Value *build_dequantize(Builder *b, Value *x, Value *scale, Value *zero_point, tj_dtype dtype);
/* To uint8, with the scale and the zero point that just hold x and zero. */
Value *build_dynamic_quantize(Builder *b, Value *x, Value **scale, Value **zero_point);
/* The sums of products of two quantized tensors, in steps of the result's scale. The scales are float32. */
Value *build_rescaled_sums(Builder *b, Value *sums, Value *x_scale, Value *y_scale, Value *result_scale);

/* How floats are brought to bytes as they are computed. */
typedef enum DynamicSteps {
    STEPS_ONNX,    /* as build_dynamic_quantize */
    STEPS_TORCH,   /* 255, of at least 6.1e-5; the zero point is added before rounding */
    STEPS_REDUCED, /* the same with 127 */
} DynamicSteps;

/* What the integer rows of a weight stand for. Each tensor has an item for each row. */
typedef struct QuantizedRows {
    Value *scales, *zero_points;
    DynamicSteps steps; /* of what is multiplied by them */
} QuantizedRows;

/* `linear` as an integer product, for which all of the float32 x gets one scale. `bias` may be NULL. */
Value *build_dynamic_linear(Builder *b, Value *x, Value *weight, const QuantizedRows *rows, Value *bias);
