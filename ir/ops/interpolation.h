/* Resizing one axis: where each new element lies among the old ones, and what its neighbours weigh. The op
 * `resize` and the library's other forms of resizing are all made of these steps. */
#pragma once

#include "ir/ops/formula.h"

/* The place of new element i. All but the last are ONNX's coordinate_transformation_mode, in its order. */
typedef enum Transform {
    TRANSFORM_HALF_PIXEL,
    TRANSFORM_HALF_PIXEL_SYMMETRIC,
    TRANSFORM_PYTORCH_HALF_PIXEL,
    TRANSFORM_ALIGN_CORNERS,
    TRANSFORM_ASYMMETRIC,
    TRANSFORM_TF_HALF_PIXEL,
    TRANSFORM_CROP,
    /* Half-pixel centres with the spacing of aligned corners, as PyTorch's antialiasing has them. */
    TRANSFORM_CORNER_SPACING,
} Transform;

typedef struct Stretch {
    Transform transform;
    Dim from, to;
    double scale;      /* zero where it is to / from */
    double start, end; /* of TRANSFORM_CROP's region, as fractions of the axis */
    Value *copies;     /* NULL, or a bool scalar that makes each element its own source if true */
} Stretch;

typedef struct Filter {
    bool cubic;
    double cubic_a;
    bool antialias;       /* the filter widens by as much as the axis shrinks */
    bool exclude_outside; /* otherwise places beyond an end stand for that end */
} Filter;

/* The parameter of PyTorch's cubic filter, and ONNX's default. */
#define USUAL_CUBIC_A (-0.75)

/* Each is [taps, to]. */
typedef struct TapTable {
    Value *places;  /* int64, within the axis */
    Value *weights; /* float64 */
    Value *used;    /* NULL if all are. An unused tap adds nothing, not even a NaN. */
} TapTable;

/* The constant r for which `whole` is always r times `part`, or 0. */
int64_t whole_ratio(Arena *arena, Dim whole, Dim part);
/* A bool scalar that says whether two extents are equal, or NULL if they never are. */
Value *build_same_extent(Builder *b, Dim first, Dim second);

/* The axes from `first` on, in the order that makes least work. */
AxisList resizing_order(Dims from, Dims to, int first);

/* A vector of `to` places, worked out in the float `dtype`. In float64, one that should be whole or a half is
 * exactly that. */
Value *build_source_places(Builder *b, const Stretch *stretch, tj_dtype dtype);
/* x at `places`, which are whole numbers of any dtype. Those beyond an end of the axis stand for that end. */
Value *build_take_clamped(Builder *b, Value *x, Value *places, int axis);

/* Keys's cubic filter at a distance of at most 1, or with `far` of 1 to 2. */
Value *build_cubic_weight(Builder *b, Value *distance, double a, bool far);
TapTable build_tap_table(Builder *b, const Filter *filter, const Stretch *stretch);
/* The weighted sums along `axis`, in x's dtype. */
Value *build_tap_sums(Builder *b, Value *x, int axis, TapTable taps);
/* Those two steps together. */
Value *build_filtered_axis(Builder *b, Value *x, int axis, const Filter *filter, const Stretch *stretch);
