/* Pooling regions of interest into a fixed number of bins. */
#include "ir/library/checks.h"
#include "ir/library/indexing.h"
#include "ir/library/sampler.h"
#include "ir/library/sampling.h"
#include "ir/library/shapes.h"
#include "ir/ops/formula.h"

#include <float.h>
#include <math.h>

static bool check_regions(Builder *b, const Value *x, const Value *regions, const Value *images,
                          const RegionPooling *pooling) {
    return require_rank(b, "the input", x, 4, 4) &&
           require_shape(b, "the regions", regions, DIMS(dim_of(regions, 0), dim_const(4))) &&
           require_shape(b, "the regions' images", images, DIMS(dim_of(regions, 0))) &&
           require(b, pooling->bins[0] > 0 && pooling->bins[1] > 0, "the numbers of bins must be positive");
}

/* The sampler gets a vector with the image of each region. A negative number is an error. */
static bool begin_regions(Builder *b, Sampler *sampler, Value *x, Value *regions, Value *images,
                          const RegionPooling *pooling) {
    if (!check_regions(b, x, regions, images, pooling) || !sampler_begin(b, sampler, x)) return false;
    sampler->images = build(b, OP_TAKE, VALUES(build_iota(b, dim_of(x, 0)), build_cast(b, images, TJ_INT64)),
                            &(Attrs){.no_wrap = true});
    return builder_ok(b);
}

/* The last bit of a place decides whether a sample counts, and how many there are. So each product is rounded
 * by itself, as in torchvision and ONNX Runtime: no back end fuses it with a sum across this bound. */
static Value *rounded_product(Builder *b, Value *x, Value *y) {
    return build_with(b, OP_MAX, build_mul(b, x, y), dtype_of(x) == TJ_FLOAT64 ? -DBL_MAX : -FLT_MAX);
}

/* The first or the last edge of each region on spatial axis `axis`, in pixels. */
static Value *region_edge(Builder *b, Value *regions, int axis, bool last, const RegionPooling *pooling) {
    Value *edge = build_index(b, regions, 1, dim_const((last ? 3 : 1) - axis));
    edge = rounded_product(b, edge, build_like(b, edge, pooling->scale));
    return pooling->half_pixel ? build_with(b, OP_SUB, edge, 0.5) : edge;
}

static Value *numbers_along(Builder *b, int64_t count, int axis, int rank, tj_dtype dtype) {
    return build_cast(b, build_iota_along(b, dim_const(count), axis, rank), dtype);
}

/* ---- Regions that differ in their number of samples to a bin. The samples of one bin of every region make
 * one list, so a large region costs the small ones nothing. Values are [rows of bins, columns of bins, list].
 */

enum { LIST_AXIS = 2, LISTED_RANK };

typedef struct SampleList {
    Value *owners;    /* the region of each sample */
    Value *within[2]; /* its row and its column in the bin, as floats */
    Value *has_any;   /* for each region */
} SampleList;

/* `counts` are floats: each region's rows and columns of samples. */
static SampleList list_samples(Builder *b, Value *const *counts) {
    Value *sides[2];
    for (int axis = 0; axis < 2; axis++) {
        Value *side = build_masked(b, build_from(b, OP_LESS, 0, counts[axis]), counts[axis]);
        sides[axis] = build_with(b, OP_MIN, build_cast(b, side, TJ_FLOAT64), (double)MAX_ELEMENTS);
    }
    Value *areas = build_mul(b, sides[0], sides[1]), *total = build_reduce_all(b, OP_REDUCE_SUM, areas);
    require_true(b, build_with(b, OP_LESS, total, (double)MAX_ELEMENTS), "a region is too large to sample");
    Dim length = build_bind_size(b, build_cast(b, total, TJ_INT64));
    Value *sizes = build_cast(b, areas, TJ_INT64), *ends = build_unary(b, OP_CUMSUM, sizes);
    Value *none = build_full(b, TJ_INT64, DIMS(dim_offset(builder_arena(b), length, 1)), 0);
    Value *ending =
        build_scatter(b, none, (Scatter){ends, build_full(b, TJ_INT64, dims_of(ends), 1), 0, COMBINE_ADD});
    SampleList list = {build_unary(b, OP_CUMSUM, build_narrow(b, ending, 0, dim_const(0), length))};
    Value *numbers =
        build_sub(b, build_iota(b, length), build_take(b, build_sub(b, ends, sizes), list.owners, 0));
    Value *columns = build_take(b, build_cast(b, sides[1], TJ_INT64), list.owners, 0);
    list.within[0] = build_cast(b, build_div(b, numbers, columns), dtype_of(counts[0]));
    list.within[1] = build_cast(b, build_binary(b, OP_REM, numbers, columns), dtype_of(counts[0]));
    list.has_any = build_from(b, OP_LESS, 0, sizes);
    return list;
}

/* Of a value whose last axis is the regions'. */
static Value *of_owners(Builder *b, const SampleList *list, Value *x) {
    return build_take(b, x, list->owners, -1);
}

/* The sums or the maxima of samples that have a further axis of channels, as [regions, channels, bins...]. */
static Value *pool_list(Builder *b, const SampleList *list, Value *samples, Combination combination) {
    if (!builder_ok(b)) return NULL;
    Type pooled = type_with_extent(samples, LIST_AXIS, dim_of(list->has_any, 0));
    Value *start =
        build_full(b, pooled.dtype, type_dims(&pooled), combination == COMBINE_MAX ? -INFINITY : 0);
    Value *y = build_scatter_slices(
        b, start, (Scatter){list->owners, samples, LIST_AXIS, combination, .no_wrap = true});
    return build_transpose(b, y, INTS(2, 3, 0, 1));
}

/* ---- RoI align */

/* The bins of each region along one axis. */
typedef struct Bins {
    Value *start, *size;
    Value *samples; /* in each */
} Bins;

static Bins bins_along(Builder *b, Value *regions, int axis, const RegionPooling *pooling) {
    Bins bins = {region_edge(b, regions, axis, false, pooling)};
    Value *length = build_sub(b, region_edge(b, regions, axis, true, pooling), bins.start);
    if (!pooling->half_pixel) length = build_with(b, OP_MAX, length, 1);
    bins.size = build_with(b, OP_DIV, length, (double)pooling->bins[axis]);
    bins.samples = pooling->samples > 0 ? build_like(b, length, (double)pooling->samples)
                                        : build_unary(b, OP_CEIL, bins.size);
    return bins;
}

/* A sample within one pixel of the image reads its edge. One further out reads nothing. */
static Taps taps_near_image(Builder *b, Value *place, Dim extent) {
    const double outside = -2;
    Value *edge =
        build(b, OP_CLAMP, VALUES(place, build_like(b, place, 0), build_last_place(b, place, extent)), NULL);
    Value *far = build_from(b, OP_LESS, 1, build_unary(b, OP_ABS, build_sub(b, place, edge)));
    return linear_taps(b, build_select(b, far, build_like(b, edge, outside), edge));
}

/* For sample number `within` of bin number `bin`. The division comes last, as in torchvision, so that a
 * sample which lies exactly one pixel outside the image is not rounded beyond that. */
static Taps bin_taps(Builder *b, Bins bins, Value *bin, Value *within, Dim extent) {
    Value *start = build_add(b, bins.start, rounded_product(b, bin, bins.size));
    Value *offset = build_div(b, build_mul(b, build_with(b, OP_ADD, within, 0.5), bins.size), bins.samples);
    return taps_near_image(b, build_add(b, start, offset), extent);
}

/* Samples are [regions, rows of bins, rows in a bin, columns of bins, columns in a bin]. */
static Value *aligned_evenly(Builder *b, Sampler *sampler, Value *regions, const RegionPooling *pooling) {
    enum { RANK = 5 };
    tj_dtype dtype = dtype_of(regions);
    sampler->images = build_along_axis(b, sampler->images, 0, RANK);
    for (int axis = 0; axis < 2; axis++) {
        Bins bins = bins_along(b, regions, axis, pooling);
        bins.start = build_along_axis(b, bins.start, 0, RANK);
        bins.size = build_along_axis(b, bins.size, 0, RANK);
        Value *bin = numbers_along(b, pooling->bins[axis], 1 + 2 * axis, RANK, dtype);
        Value *within = numbers_along(b, pooling->samples, 2 + 2 * axis, RANK, dtype);
        sampler->taps[axis] = bin_taps(b, bins, bin, within, sampler->extents.at[axis]);
    }
    Value *y = build_reduce(b, pooling->takes_max ? OP_REDUCE_MAX : OP_REDUCE_SUM, build_samples(b, sampler),
                            INTS(2, 4), false);
    if (!pooling->takes_max)
        y = build_with(b, OP_DIV, y, (double)pooling->samples * (double)pooling->samples);
    return build_move_axis(b, y, -1, 1);
}

static Value *aligned_by_size(Builder *b, Sampler *sampler, Value *regions, const RegionPooling *pooling) {
    Bins bins[] = {bins_along(b, regions, 0, pooling), bins_along(b, regions, 1, pooling)};
    SampleList list = list_samples(b, (Value *[]){bins[0].samples, bins[1].samples});
    sampler->images = of_owners(b, &list, sampler->images);
    for (int axis = 0; axis < 2; axis++) {
        Bins own = {of_owners(b, &list, bins[axis].start), of_owners(b, &list, bins[axis].size),
                    of_owners(b, &list, bins[axis].samples)};
        Value *bin = numbers_along(b, pooling->bins[axis], axis, LISTED_RANK, dtype_of(regions));
        sampler->taps[axis] = bin_taps(b, own, bin, list.within[axis], sampler->extents.at[axis]);
    }
    Value *y = pool_list(b, &list, build_samples(b, sampler), pooling->takes_max ? COMBINE_MAX : COMBINE_ADD);
    if (pooling->takes_max) return build_masked(b, build_along_axis(b, list.has_any, 0, 4), y);
    Value *counts = build_with(b, OP_MAX, build_mul(b, bins[0].samples, bins[1].samples), 1);
    return build_div(b, y, build_along_axis(b, counts, 0, 4));
}

Value *build_roi_align(Builder *b, Value *x, Value *regions, Value *images, const RegionPooling *pooling) {
    Sampler sampler;
    if (!begin_regions(b, &sampler, x, regions, images, pooling)) return NULL;
    regions = build_cast(b, regions, dtype_of(sampler.pixels));
    sampler.combine = pooling->takes_max ? OP_MAX : OP_ADD;
    Value *y = pooling->samples > 0 ? aligned_evenly(b, &sampler, regions, pooling)
                                    : aligned_by_size(b, &sampler, regions, pooling);
    return build_cast(b, y, dtype_of(x));
}

/* ---- RoI pooling */

/* Each step is exact. Adding a half would carry the number just below a half up to one. */
static Value *rounded_away(Builder *b, Value *x) {
    Value *whole = build_unary(b, OP_TRUNC, x);
    return build_add(b, whole, build_unary(b, OP_TRUNC, build_with(b, OP_MUL, build_sub(b, x, whole), 2)));
}

/* The pixels that each bin covers along one axis, within the image. The regions are on the last axis. */
typedef struct Cover {
    Value *starts, *lengths;
} Cover;

static Cover covered_pixels(Builder *b, Value *regions, int axis, Dim extent, const RegionPooling *pooling) {
    Value *first = rounded_away(b, region_edge(b, regions, axis, false, pooling));
    Value *last = rounded_away(b, region_edge(b, regions, axis, true, pooling));
    Value *length = build_with(b, OP_MAX, build_with(b, OP_ADD, build_sub(b, last, first), 1), 1);
    Value *size = build_with(b, OP_DIV, length, (double)pooling->bins[axis]);
    Value *bins = numbers_along(b, pooling->bins[axis], axis, LISTED_RANK, dtype_of(regions));
    Value *starts = build_add(b, first, build_unary(b, OP_FLOOR, build_mul(b, bins, size)));
    Value *ends =
        build_add(b, first, build_unary(b, OP_CEIL, build_mul(b, build_with(b, OP_ADD, bins, 1), size)));
    starts = build_with(b, OP_MAX, starts, 0);
    ends = build_binary(b, OP_MIN, ends, build_size_as(b, extent, dtype_of(regions)));
    return (Cover){starts, build_sub(b, ends, starts)};
}

/* The least place of a sample that is its bin's greatest, or -1. Float64 holds any place. */
static Value *first_greatest(Builder *b, const SampleList *list, const Sampler *sampler, Value *samples,
                             Value *greatest) {
    Value *own = build_take(b, build_transpose(b, greatest, INTS(2, 3, 0, 1)), list->owners, LIST_AXIS);
    Value *wins = build_binary(b, OP_EQUAL, samples, own);
    wins = build_binary(b, OP_AND, wins, build_from(b, OP_LESS, -FLT_MAX, samples));
    Value *rows = build_cast(b, sampler->taps[0].places[0], TJ_FLOAT64);
    Value *place = build_mul(b, rows, build_size_as(b, sampler->extents.at[1], TJ_FLOAT64));
    place = build_add(b, place, build_cast(b, sampler->taps[1].places[0], TJ_FLOAT64));
    Value *negated = build_unsqueeze(b, build_unary(b, OP_NEG, place), -1);
    Value *first = build_unary(
        b, OP_NEG,
        pool_list(b, list, build_select(b, wins, negated, build_like(b, place, -INFINITY)), COMBINE_MAX));
    return build_cast(
        b, build_select(b, build_with(b, OP_LESS, first, INFINITY), first, build_like(b, first, -1)),
        TJ_INT64);
}

/* For places [regions, channels, bins...]; zero where one is -1. */
static Value *pixels_at(Builder *b, Value *x, Value *images, Value *places) {
    Value *channels = build_iota_along(b, dim_of(x, 1), 1, 4);
    Value *planes = build_mul(b, build_along_axis(b, images, 0, 4), build_size(b, dim_of(x, 1)));
    Value *starts = build_mul(b, build_add(b, planes, channels),
                              build_size(b, dim_mul(builder_arena(b), dim_of(x, 2), dim_of(x, 3))));
    Value *pixels =
        build_take(b, build_flatten(b, x), build_add(b, starts, build_with(b, OP_MAX, places, 0)), 0);
    return build_masked(b, build_from(b, OP_LESS_EQUAL, 0, places), pixels);
}

/* Every bin of a region takes as many samples as its largest has pixels. A bin that covers none gives zero.
 * As in torchvision, the maximum starts from float32's lowest and passes over NaN, and one pixel gets its
 * gradient. */
Value *build_max_roi_pool(Builder *b, Value *x, Value *regions, Value *images, const RegionPooling *pooling,
                          Value **places) {
    *places = NULL;
    Sampler sampler;
    if (!begin_regions(b, &sampler, x, regions, images, pooling)) return NULL;
    Cover covers[2];
    Value *longest[2], *covered = build_int(b, TJ_BOOL, true), *filled = covered;
    for (int axis = 0; axis < 2; axis++) {
        covers[axis] = covered_pixels(b, build_widened(b, regions), axis, dim_of(x, 2 + axis), pooling);
        longest[axis] = build_reduce(b, OP_REDUCE_MAX, covers[axis].lengths, INTS(0, 1), false);
        filled = build_binary(b, OP_AND, filled, build_from(b, OP_LESS, 0, covers[axis].lengths));
    }
    SampleList list = list_samples(b, longest);
    images = sampler.images;
    sampler.images = of_owners(b, &list, sampler.images);
    for (int axis = 0; axis < 2; axis++) {
        Value *place = build_add(b, of_owners(b, &list, covers[axis].starts), list.within[axis]);
        sampler.taps[axis] = (Taps){1, {place}, {build_like(b, sampler.pixels, 1)}};
        Value *lengths = of_owners(b, &list, covers[axis].lengths);
        covered = build_binary(b, OP_AND, covered, build_binary(b, OP_LESS, list.within[axis], lengths));
    }
    Value *y = build_samples(b, &sampler);
    covered = build_binary(b, OP_AND, build_unsqueeze(b, covered, -1), build_from(b, OP_LESS, -FLT_MAX, y));
    y = build_select(b, covered, y, build_like(b, y, -FLT_MAX));
    Value *greatest = pool_list(b, &list, y, COMBINE_MAX);
    *places = first_greatest(b, &list, &sampler, y, greatest);
    filled = build_unsqueeze(b, build_move_axis(b, filled, LIST_AXIS, 0), 1);
    y = build_cast(b, build_masked(b, filled, greatest), dtype_of(x));
    return build_binary(b, OP_STRAIGHT_THROUGH, y, pixels_at(b, x, images, *places));
}
