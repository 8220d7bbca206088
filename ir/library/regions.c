/* Pooling regions of interest into a fixed number of bins. */
#include "ir/library/checks.h"
#include "ir/library/sampler.h"
#include "ir/library/sampling.h"
#include "ir/ops/formula.h"

#include <math.h>

/* Every value here broadcasts against one of five axes, the first of which is the regions'. */
enum { REGION_RANK = 5 };

static bool check_regions(Builder *b, const Value *x, const Value *regions, const Value *images,
                          const RegionPooling *pooling) {
    return require_rank(b, "the input", x, 4, 4) &&
           require_shape(b, "the regions", regions, DIMS(dim_of(regions, 0), dim_const(4))) &&
           require_shape(b, "the regions' images", images, DIMS(dim_of(regions, 0))) &&
           require(b, pooling->bins[0] > 0 && pooling->bins[1] > 0, "the numbers of bins must be positive");
}

/* The item of x for each region's image. A negative number is an error. */
static Value *of_images(Builder *b, Value *x, Value *images) {
    return build(b, OP_TAKE, VALUES(x, build_cast(b, images, TJ_INT64)), &(Attrs){.no_wrap = true});
}

/* The first or the last edge of each region on spatial axis `axis`, in pixels. */
static Value *region_edge(Builder *b, Value *regions, int axis, bool last, double scale) {
    Value *edge = build_index(b, regions, 1, dim_const((last ? 3 : 1) - axis));
    return build_along_axis(b, build_with(b, OP_MUL, edge, scale), 0, REGION_RANK);
}

static Value *numbers_along(Builder *b, Dim count, int axis, tj_dtype dtype) {
    return build_cast(b, build_iota_along(b, count, axis, REGION_RANK), dtype);
}

/* ---- RoI align. Samples are [regions, rows of bins, rows in a bin, columns of bins, columns in a bin].
 * Regions may differ in their samples to a bin: all get the most that any has, and the spare ones are masked.
 */

typedef struct BinSide {
    Value *count; /* of samples, for each region */
    Value *used;
} BinSide;

/* A sample within one pixel of the image reads its edge. One further out reads nothing. */
static Taps taps_near_image(Builder *b, Value *place, Dim extent) {
    const double outside = -2;
    Value *edge =
        build(b, OP_CLAMP, VALUES(place, build_like(b, place, 0), build_last_place(b, place, extent)), NULL);
    Value *far = build_from(b, OP_LESS, 1, build_unary(b, OP_ABS, build_sub(b, place, edge)));
    return linear_taps(b, build_select(b, far, build_like(b, edge, outside), edge));
}

static BinSide place_samples(Builder *b, Sampler *sampler, Value *regions, int axis,
                             const RegionPooling *pooling) {
    tj_dtype dtype = dtype_of(regions);
    Value *start = region_edge(b, regions, axis, false, pooling->scale);
    Value *length = build_sub(b, region_edge(b, regions, axis, true, pooling->scale), start);
    if (!pooling->half_pixel) length = build_with(b, OP_MAX, length, 1);
    Value *bin = build_with(b, OP_DIV, length, (double)pooling->bins[axis]);
    Value *count = build_scalar(b, dtype, (double)pooling->samples);
    Dim slots = dim_const(pooling->samples);
    if (pooling->samples <= 0) {
        count = build_unary(b, OP_CEIL, bin);
        Value *most = build_reduce_all(b, OP_REDUCE_MAX, build_cast(b, count, TJ_INT64));
        slots = build_bind_size(b, build_with(b, OP_MAX, most, 1));
    }
    Value *within = numbers_along(b, slots, 2 + 2 * axis, dtype);
    BinSide side = {build_with(b, OP_MAX, count, 1)};
    side.used = build_binary(b, OP_LESS, within, count);
    Value *steps = build_div(b, build_with(b, OP_ADD, within, 0.5), side.count);
    steps = build_add(b, steps, numbers_along(b, dim_const(pooling->bins[axis]), 1 + 2 * axis, dtype));
    Value *place = build_add(b, start, build_mul(b, steps, bin));
    sampler->taps[axis] = taps_near_image(b, build_with(b, OP_SUB, place, pooling->half_pixel ? 0.5 : 0),
                                          sampler->extents.at[axis]);
    return side;
}

Value *build_roi_align(Builder *b, Value *x, Value *regions, Value *images, const RegionPooling *pooling) {
    Sampler sampler;
    if (!check_regions(b, x, regions, images, pooling) || !sampler_begin(b, &sampler, x)) return NULL;
    regions = build_cast(b, regions, dtype_of(sampler.pixels));
    sampler.images = build_along_axis(b, of_images(b, build_iota(b, dim_of(x, 0)), images), 0, REGION_RANK);
    sampler.combine = pooling->takes_max ? OP_MAX : OP_ADD;
    BinSide rows = place_samples(b, &sampler, regions, 0, pooling);
    BinSide columns = place_samples(b, &sampler, regions, 1, pooling);
    Value *y = build_samples(b, &sampler);
    Value *used = build_unsqueeze(b, build_binary(b, OP_AND, rows.used, columns.used), -1);
    if (pooling->takes_max) {
        y = build_reduce(b, OP_REDUCE_MAX, build_select(b, used, y, build_like(b, y, -INFINITY)), INTS(2, 4),
                         true);
        y = build_masked(b, build_reduce(b, OP_REDUCE_MAX, used, INTS(2, 4), true), y);
    } else {
        y = build_reduce(b, OP_REDUCE_SUM, build_masked(b, used, y), INTS(2, 4), true);
        y = build_div(b, y, build_unsqueeze(b, build_mul(b, rows.count, columns.count), -1));
    }
    return build_cast(b, build_move_axis(b, build_squeeze(b, build_squeeze(b, y, 4), 2), -1, 1), dtype_of(x));
}

/* ---- RoI pooling */

static Value *rounded_away(Builder *b, Value *x) {
    return build_unary(b, OP_TRUNC, build_add(b, x, build_with(b, OP_MUL, build_unary(b, OP_SIGN, x), 0.5)));
}

/* Which pixels of a spatial axis each bin covers, with the bins on axis 2 + axis and the pixels on the next.
 */
static Value *covered_pixels(Builder *b, Value *regions, int axis, Dim extent, const RegionPooling *pooling) {
    Value *first = rounded_away(b, region_edge(b, regions, axis, false, pooling->scale));
    Value *last = rounded_away(b, region_edge(b, regions, axis, true, pooling->scale));
    Value *length = build_with(b, OP_MAX, build_with(b, OP_ADD, build_sub(b, last, first), 1), 1);
    Value *size = build_with(b, OP_DIV, length, (double)pooling->bins[axis]);
    Value *bins = numbers_along(b, dim_const(pooling->bins[axis]), 2 + axis, dtype_of(regions));
    Value *places = build_sub(b, numbers_along(b, extent, 3 + axis, dtype_of(regions)), first);
    Value *starts = build_unary(b, OP_FLOOR, build_mul(b, bins, size));
    Value *ends = build_unary(b, OP_CEIL, build_mul(b, build_with(b, OP_ADD, bins, 1), size));
    return build_binary(b, OP_AND, build_binary(b, OP_LESS_EQUAL, starts, places),
                        build_binary(b, OP_LESS, places, ends));
}

/* A bin that covers no pixel gives zero. */
Value *build_max_roi_pool(Builder *b, Value *x, Value *regions, Value *images, const RegionPooling *pooling) {
    if (!check_regions(b, x, regions, images, pooling)) return NULL;
    Value *y = of_images(b, x, images), *filled = build_int(b, TJ_BOOL, true);
    for (int axis = 0; axis < 2; axis++) {
        Value *covered = covered_pixels(b, build_widened(b, regions), axis, dim_of(x, 2 + axis), pooling);
        y = build_select(b, covered, build_unsqueeze(b, y, 2 + axis), build_like(b, y, -INFINITY));
        y = build_reduce(b, OP_REDUCE_MAX, y, INTS(3 + axis), false);
        filled =
            build_binary(b, OP_AND, filled, build_reduce(b, OP_REDUCE_MAX, covered, INTS(3 + axis), false));
    }
    return build_masked(b, filled, y);
}
