/* Sampling at a grid of coordinates, and the grid of an affine map. */
#include "ir/library/arithmetic.h"
#include "ir/library/checks.h"
#include "ir/library/sampler.h"
#include "ir/library/sampling.h"
#include "ir/library/shapes.h"
#include "ir/ops/formula.h"

typedef struct GridAxis {
    Dim extent;
    /* PyTorch's kernels for pictures and for volumes differ in what they make of a place that is not finite.
     */
    bool of_picture;
} GridAxis;

/* How far the image reaches beyond the centres of its outer pixels. */
static double margin_of(const GridSampling *sampling) {
    return sampling->align_corners ? 0 : 0.5;
}

static Value *span_of(Builder *b, const GridSampling *sampling, Dim extent, tj_dtype dtype) {
    return build_size_as(b, dim_offset(builder_arena(b), extent, sampling->align_corners ? -1 : 0), dtype);
}

/* The last bit decides which pixel is nearest, and at a pixel's centre which side the gradient is from. So
 * the product and the difference round once, as in PyTorch, whether or not a back end would fuse them. */
static Value *place_in_pixels(Builder *b, const GridSampling *sampling, Value *coordinate, Dim extent) {
    Value *from_edge = build_cast(b, build_with(b, OP_ADD, coordinate, 1), TJ_FLOAT64);
    Value *half_span = build_with(b, OP_MUL, span_of(b, sampling, extent, TJ_FLOAT64), 0.5);
    Value *place = build_with(b, OP_SUB, build_mul(b, from_edge, half_span), margin_of(sampling));
    return build_cast(b, place, dtype_of(coordinate));
}

static Value *reflected(Builder *b, const GridSampling *sampling, Value *place, Dim extent) {
    Value *span = build_with(b, OP_MAX, span_of(b, sampling, extent, dtype_of(place)), 1);
    Value *period = build_with(b, OP_MUL, span, 2);
    Value *from_edge = build_unary(b, OP_ABS, build_with(b, OP_ADD, place, margin_of(sampling)));
    Value *phase = build_binary(b, OP_REM, from_edge, period);
    return build_with(b, OP_SUB, build_binary(b, OP_MIN, phase, build_sub(b, period, phase)),
                      margin_of(sampling));
}

/* Unlike `clamp`, this passes no gradient at the bounds, and takes a NaN to one of them. */
static Value *clipped(Builder *b, Value *place, GridAxis axis) {
    Value *last = build_last_place(b, place, axis.extent);
    Value *above = build_from(b, OP_LESS, 0, place), *below = build_binary(b, OP_LESS, place, last);
    if (axis.of_picture) return build_masked(b, above, build_select(b, below, place, last));
    return build_select(b, below, build_masked(b, above, place), last);
}

static Value *brought_inside(Builder *b, const GridSampling *sampling, Value *place, GridAxis axis) {
    const double well_outside = -4;
    if (sampling->padding == GRID_BORDER) return clipped(b, place, axis);
    if (sampling->padding == GRID_REFLECTION)
        return clipped(b, reflected(b, sampling, place, axis.extent), axis);
    if (axis.of_picture) return place;
    return build_select(b, build_is_finite(b, place), place, build_like(b, place, well_outside));
}

static Taps grid_taps(Builder *b, const GridSampling *sampling, Value *coordinate, GridAxis axis) {
    Value *place = place_in_pixels(b, sampling, coordinate, axis.extent);
    if (sampling->mode == GRID_CUBIC) {
        Taps taps = cubic_taps(b, place);
        for (int i = 0; i < taps.count; i++)
            taps.places[i] = brought_inside(b, sampling, taps.places[i], axis);
        return taps;
    }
    place = brought_inside(b, sampling, place, axis);
    if (sampling->mode == GRID_LINEAR) return linear_taps(b, place);
    return (Taps){1, {build_unary(b, OP_ROUND, place)}, {build_like(b, place, 1)}};
}

Value *build_grid_sample(Builder *b, Value *x, Value *grid, const GridSampling *sampling) {
    Sampler sampler;
    if (!sampler_begin(b, &sampler, x) || !require_rank(b, "the grid", grid, rank_of(x), rank_of(x)))
        return NULL;
    int count = sampler.extents.count;
    require(b, dtype_of(grid) == dtype_of(x), "the grid is %s, and must have the dtype of the input %s",
            type_label(type_of(grid)).text, type_label(type_of(x)).text);
    require_size(b, dim_of(grid, -1), RELATION_EQUAL, dim_const(count),
                 "the grid must have a coordinate for each spatial axis");
    require_size(b, dim_of(grid, 0), RELATION_EQUAL, dim_of(x, 0), "there must be a grid for each image");
    grid = build_widened(b, grid);
    sampler.images = build_iota_along(b, dim_of(grid, 0), 0, count + 1);
    for (int i = 0; i < count; i++) {
        Value *coordinate = build_index(b, grid, -1, dim_const(count - 1 - i));
        sampler.taps[i] = grid_taps(b, sampling, coordinate, (GridAxis){sampler.extents.at[i], count <= 2});
    }
    return build_cast(b, build_move_axis(b, build_samples(b, &sampler), -1, 1), dtype_of(x));
}

/* The coordinates of the pixels' centres. A single pixel is in the middle. */
static Value *centres_of(Builder *b, Dim extent, bool align_corners, tj_dtype dtype) {
    Arena *arena = builder_arena(b);
    Dim last = dim_offset(arena, extent, -1),
        span = dim_max(arena, align_corners ? last : extent, dim_const(1));
    Value *doubled = build_sub(b, build_with(b, OP_MUL, build_iota(b, extent), 2), build_size(b, last));
    return build_div(b, build_cast(b, doubled, dtype), build_size_as(b, span, dtype));
}

/* Column `column` of theta as [N, 1..., n]. */
static Value *theta_column(Builder *b, Value *theta, int column, int count) {
    Value *values = build_index(b, theta, 2, dim_const(column));
    for (int i = 0; i < count; i++)
        values = build_unsqueeze(b, values, 1);
    return values;
}

Value *build_affine_grid(Builder *b, Value *theta, Dims size, bool align_corners) {
    int count = size.count - 2;
    if (!require(b, count == 2 || count == 3, "the size %s must have 4 or 5 items", dims_label(size).text) ||
        !require_shape(b, "theta", theta, DIMS(size.at[0], dim_const(count), dim_const(count + 1))) ||
        !require(b, dtype_is(dtype_of(theta), DTYPE_FLOAT), "theta is %s, and must be floats",
                 type_label(type_of(theta)).text))
        return NULL;
    Value *wide = build_widened(b, theta), *grid = theta_column(b, wide, count, count);
    for (int i = 0; i < count; i++) {
        Value *centres = centres_of(b, size.at[2 + i], align_corners, dtype_of(wide));
        grid = build_add(b, grid,
                         build_mul(b, build_along_axis(b, centres, 1 + i, count + 2),
                                   theta_column(b, wide, count - 1 - i, count)));
    }
    return build_cast(b, grid, dtype_of(theta));
}
