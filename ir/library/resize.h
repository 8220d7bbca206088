/* Resizing, by ONNX's rules (resize.c) and by PyTorch's (interpolate.c). Both give the op `resize` what it
 * can do, and take the rest an axis at a time through the steps that the op is made of. */
#pragma once

#include "ir/ops/interpolation.h"

/* How a place picks its nearest element. The first four are ONNX's nearest_mode, in its order. */
typedef enum Rounding {
    ROUNDING_PREFER_FLOOR,
    ROUNDING_PREFER_CEIL,
    ROUNDING_FLOOR,
    ROUNDING_CEIL,
    ROUNDING_CEIL_IF_SHRINKING, /* and otherwise down */
} Rounding;

typedef struct Resizing {
    bool nearest;
    Rounding rounding; /* if nearest; otherwise */
    Filter filter;
    double outside; /* what TRANSFORM_CROP gives beyond the input */
    Stretch axes[TJ_MAX_RANK];
} Resizing;

/* Integers that are filtered come back as float64, for the caller to round. */
Value *build_resize(Builder *b, Value *x, const Resizing *resizing);

/* In the order of tj_interpolation. */
typedef enum Interpolation {
    INTERPOLATION_NEAREST,
    INTERPOLATION_NEAREST_EXACT,
    INTERPOLATION_LINEAR,
    INTERPOLATION_CUBIC,
} Interpolation;

typedef struct Interpolating {
    Interpolation mode;
    Dims shape; /* of the last axes */
    double
        scales[TJ_MAX_RANK]; /* that the shape came from, or zeros; places follow these and not the shape */
    bool align_corners, antialias;
    bool channels_last; /* PyTorch has another kernel for that layout, which picks other nearest elements */
} Interpolating;

/* PyTorch's interpolate, as its CPU kernels compute it. The filters take floats and uint8. */
Value *build_interpolate(Builder *b, Value *x, const Interpolating *interpolating);

/* The op `resize` on the last axes, for both of those. */
Value *build_resize_op(Builder *b, Value *x, Interpolation mode, Dims shape, bool align_corners);
/* Makes the scale zero if it is exactly the ratio of the extents. */
void forget_exact_scale(Builder *b, Stretch *stretch);
