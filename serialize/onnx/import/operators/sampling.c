/* Operators that read images between their pixels, at places that a tensor gives. */
#include "serialize/onnx/import/operators/shared.h"

enum { MAX_TAPS = 4, MAX_SAMPLED_AXES = 4 };

/* The pixels along one axis that make up each sample. Places are whole floats, and count as zero outside the
 * axis. */
typedef struct Taps {
    int count;
    Value *places[MAX_TAPS], *weights[MAX_TAPS];
} Taps;

typedef struct Sampler {
    Value *pixels; /* [images * height * width..., channels] */
    Value *images; /* which image each sample reads; this and the taps broadcast together */
    Dims extents;
    Taps taps[MAX_SAMPLED_AXES];
    Op combine;
} Sampler;

static bool begin_sampler(Site *s, Sampler *sampler, Value *x) {
    if (!require_rank(s->b, "the input", x, 3, MAX_SAMPLED_AXES + 2)) return false;
    *sampler = (Sampler){.pixels = build_merge_axes(
                             s->b, build_move_axis(s->b, build_widened(s->b, x), 1, -1), 0, rank_of(x) - 1),
                         .extents = dims_between(dims_of(x), 2, rank_of(x)),
                         .combine = OP_ADD};
    return site_ok(s);
}

static Value *last_place(Site *s, const Value *like, Dim extent) {
    return build_size_as(s->b, dim_offset(s->arena, extent, -1), dtype_of(like));
}

static Value *clamped_place(Site *s, Value *place, Dim extent) {
    Value *low = build_like(s->b, place, 0);
    return build(s->b, OP_CLAMP, VALUES(place, low, last_place(s, place, extent)), NULL);
}

/* Combines every choice of taps on the axes from `axis` on. The result has a last axis of channels. */
static Value *sample_from(Site *s, const Sampler *sampler, int axis, Value *row, Value *weight,
                          Value *inside) {
    Builder *b = s->b;
    if (axis == sampler->extents.count) {
        Value *pixels = build_take(b, sampler->pixels, row, 0);
        pixels = build_mul(b, pixels, build_unsqueeze(b, weight, -1));
        return build_select(b, build_unsqueeze(b, inside, -1), pixels, build_like(b, pixels, 0));
    }
    const Taps *taps = &sampler->taps[axis];
    Dim extent = sampler->extents.at[axis];
    Value *first_row = build_mul(b, row, build_size(b, extent)), *total = NULL;
    for (int i = 0; i < taps->count; i++) {
        Value *place = clamped_place(s, taps->places[i], extent);
        Value *next_row = build_add(b, first_row, build_cast(b, place, TJ_INT64));
        Value *next_inside =
            build_binary(b, OP_AND, inside, build_binary(b, OP_EQUAL, place, taps->places[i]));
        Value *part =
            sample_from(s, sampler, axis + 1, next_row, build_mul(b, weight, taps->weights[i]), next_inside);
        total = i ? build_binary(b, sampler->combine, total, part) : part;
    }
    return total;
}

static Value *sample(Site *s, const Sampler *sampler) {
    Value *one = build_like(s->b, sampler->pixels, 1);
    return sample_from(s, sampler, 0, sampler->images, one, build_int(s->b, TJ_BOOL, true));
}

static Taps linear_taps(Builder *b, Value *place) {
    Taps taps = {2, {build_unary(b, OP_FLOOR, place)}};
    taps.places[1] = build_with(b, OP_ADD, taps.places[0], 1);
    taps.weights[1] = build_sub(b, place, taps.places[0]);
    taps.weights[0] = build_sub(b, build_like(b, place, 1), taps.weights[1]);
    return taps;
}

static Taps cubic_taps(Site *s, Value *place) {
    Taps taps = {MAX_TAPS};
    Value *below = build_unary(s->b, OP_FLOOR, place);
    for (int i = 0; i < MAX_TAPS; i++) {
        taps.places[i] = build_with(s->b, OP_ADD, below, i - 1);
        taps.weights[i] =
            cubic_kernel(s, build_unary(s->b, OP_ABS, build_sub(s->b, place, taps.places[i])), -0.75);
    }
    return taps;
}

/* ---- GridSample and AffineGrid */

typedef enum Border { BORDER_ZEROS, BORDER_CLAMP, BORDER_REFLECT } Border;

/* `margin` is how far the image reaches beyond the centres of its outer pixels. */
static Value *brought_inside(Site *s, Value *place, Dim extent, Border border, double margin) {
    Builder *b = s->b;
    if (border == BORDER_REFLECT) {
        Value *span =
            build_with(b, OP_MAX, build_with(b, OP_ADD, last_place(s, place, extent), 2 * margin), 1);
        Value *phase =
            build_binary(b, OP_MOD, build_with(b, OP_ADD, place, margin), build_with(b, OP_MUL, span, 2));
        place = build_with(b, OP_SUB, build_sub(b, span, build_unary(b, OP_ABS, build_sub(b, phase, span))),
                           margin);
    }
    return border == BORDER_ZEROS ? place : clamped_place(s, place, extent);
}

static Taps grid_taps(Site *s, Value *coordinate, Dim extent) {
    enum { NEAREST = 2, CUBIC };
    Builder *b = s->b;
    int mode = attribute_choice(s, "mode", CHOICES("linear", "bilinear", "nearest", "cubic", "bicubic"));
    Border border = attribute_choice(s, "padding_mode", CHOICES("zeros", "border", "reflection"));
    double margin = attribute_int(s, "align_corners", 0) ? 0 : 0.5;
    Value *span = build_with(b, OP_ADD, last_place(s, coordinate, extent), 2 * margin);
    Value *place = build_with(
        b, OP_SUB, build_with(b, OP_MUL, build_mul(b, build_with(b, OP_ADD, coordinate, 1), span), 0.5),
        margin);
    if (mode < CUBIC) place = brought_inside(s, place, extent, border, margin);
    if (mode == NEAREST) return (Taps){1, {build_unary(b, OP_ROUND, place)}, {build_like(b, place, 1)}};
    if (mode < CUBIC) return linear_taps(b, place);
    Taps taps = cubic_taps(s, place);
    for (int i = 0; i < taps.count; i++)
        taps.places[i] = brought_inside(s, taps.places[i], extent, border, margin);
    return taps;
}

Value *translate_grid_sample(Site *s) {
    Builder *b = s->b;
    Value *x = operand(s, 0), *grid = operand(s, 1);
    Sampler sampler;
    if (!begin_sampler(s, &sampler, as_float(s, x)) ||
        !require_rank(b, "the grid", grid, rank_of(x), rank_of(x)))
        return NULL;
    int count = sampler.extents.count;
    require_size(b, dim_of(grid, -1), RELATION_EQUAL, dim_const(count),
                 "the grid must have a coordinate for each spatial axis");
    require_size(b, dim_of(grid, 0), RELATION_EQUAL, dim_of(x, 0), "there must be a grid for each image");
    grid = build_cast(b, grid, dtype_of(sampler.pixels));
    sampler.images = build_iota_along(b, dim_of(x, 0), 0, count + 1);
    for (int axis = 0; axis < count; axis++)
        sampler.taps[axis] =
            grid_taps(s, build_index(b, grid, -1, dim_const(count - 1 - axis)), sampler.extents.at[axis]);
    return build_cast(b, build_move_axis(b, sample(s, &sampler), -1, 1), dtype_of(x));
}

/* The centres of the pixels, where the image spans [-1, 1]. */
static Value *normalized_places(Site *s, Dim extent, tj_dtype dtype) {
    Builder *b = s->b;
    bool corners = attribute_int(s, "align_corners", 0);
    Value *doubled = build_with(
        b, OP_ADD, build_with(b, OP_MUL, build_cast(b, build_iota(b, extent), dtype), 2), !corners);
    Dim span = dim_max(s->arena, dim_offset(s->arena, extent, -corners), dim_const(1));
    return build_with(b, OP_SUB, build_div(b, doubled, build_size_as(b, span, dtype)), 1);
}

Value *translate_affine_grid(Site *s) {
    Builder *b = s->b;
    Value *theta = operand(s, 0), *wide = build_widened(b, theta);
    Dims size = extents_in(s, operand(s, 1), "the size");
    int count = size.count - 2;
    if (!site_require(s, count == 2 || count == 3, "the size must have 4 or 5 items")) return NULL;
    Dims shape = DIMS(dim_of(theta, 0), dim_const(count), dim_const(count + 1));
    wide = build_reshape(
        b, wide,
        dims_spliced(b, shape, 0,
                     dims_joined(b, dims_between(shape, 0, 1), dims_repeated(b, dim_const(1), count))));
    Value *grid = build_index(b, wide, -1, dim_const(count));
    for (int axis = 0; axis < count; axis++) {
        Value *places =
            build_along_axis(b, normalized_places(s, size.at[2 + axis], dtype_of(wide)), 1 + axis, count + 2);
        grid =
            build_add(b, grid, build_mul(b, places, build_index(b, wide, -1, dim_const(count - 1 - axis))));
    }
    return build_cast(b, grid, dtype_of(theta));
}

/* ---- DeformConv. Samples are [images * offset groups, kernel places, output places...]. */

static Value *deformed_places(Site *s, const Window *window, int axis, Value *offsets) {
    Builder *b = s->b;
    int rank = window->count + 2;
    Dims kernel = dims_of_ints(b, (Ints){window->size, window->count});
    Value *within =
        build_broadcast(b, build_iota_along(b, dim_const(window->size[axis]), axis, window->count), kernel);
    within = build_flatten(b, within);
    within = build_along_axis(b, build_with(b, OP_MUL, within, (double)window->dilations[axis]), 1, rank);
    Value *starts = build_with(b, OP_MUL, build_iota_along(b, dim_of(offsets, 3 + axis), 2 + axis, rank),
                               (double)window->strides[axis]);
    Value *regular = build_with(b, OP_SUB, build_add(b, starts, within), (double)window->padding[axis]);
    regular = build_cast(b, regular, dtype_of(offsets));
    return build_add(b, regular, build_index(b, offsets, 2, dim_const(axis)));
}

Value *translate_deform_conv(Site *s) {
    Builder *b = s->b;
    Value *x = operand(s, 0), *weight = operand(s, 1), *offsets = build_widened(b, operand(s, 2));
    Dim groups = dim_const(optional_count(s, "group"));
    Dim offset_groups = dim_const(optional_count(s, "offset_group"));
    Window window;
    Sampler sampler;
    if (!require_rank(b, "the weight", weight, rank_of(x), rank_of(x)) ||
        !require_rank(b, "the offset", offsets, rank_of(x), rank_of(x)) ||
        !read_window(s, dims_between(dims_of(weight), 2, rank_of(x)), &window) ||
        !begin_sampler(s, &sampler, build_merge_axes(b, build_split_axis(b, x, 1, offset_groups), 0, 2)))
        return NULL;
    Dim images = dim_mul(s->arena, dim_of(x, 0), offset_groups),
        kernel = dim_product(s->arena, dims_between(dims_of(weight), 2, rank_of(x)));
    Dims output = dims_between(dims_of(offsets), 2, rank_of(x));
    offsets =
        build_reshape(b, offsets, dims_joined(b, DIMS(images, kernel, dim_const(window.count)), output));
    sampler.images = build_iota_along(b, images, 0, rank_of(x));
    for (int axis = 0; axis < window.count; axis++)
        sampler.taps[axis] = linear_taps(b, deformed_places(s, &window, axis, offsets));
    Value *samples = sample(s, &sampler);
    if (has_operand(s, 4))
        samples = build_mul(b, samples,
                            build_reshape(b, build_widened(b, operand(s, 4)),
                                          dims_spliced(b, dims_of(samples), rank_of(x), DIMS(dim_const(1)))));

    Value *filters =
        build_split_axis(b, build_merge_axes(b, build_widened(b, weight), 1, rank_of(x)), 0, groups);
    Dims columns = DIMS(dim_of(x, 0), groups, dim_of(filters, 2), dim_product(s->arena, output));
    Value *y = build_matmul(b, filters, build_reshape(b, build_move_axis(b, samples, -1, 1), columns));
    y = build_reshape(b, y, dims_joined(b, DIMS(dim_of(x, 0), dim_of(weight, 0)), output));
    if (has_operand(s, 3))
        y = build_add(b, y, build_along_axis(b, build_widened(b, operand(s, 3)), 1, rank_of(x)));
    return build_cast(b, y, dtype_of(x));
}

/* ---- RoiAlign. Samples are [regions, rows of bins, rows in a bin, columns of bins, columns in a bin].
 * Regions may differ in their samples to a bin: all get the most that any has, and the spare ones are masked.
 */

enum { ROI_RANK = 5 };

typedef struct RoiAxis {
    Value *count; /* of samples in a bin, for each region */
    Value *used;
} RoiAxis;

/* An edge of each region, in pixels, shaped to broadcast with `rank` axes. */
static Value *region_edge(Site *s, Value *regions, int column, int rank) {
    Value *edge = build_index(s->b, regions, 1, dim_const(column));
    return build_along_axis(s->b, build_with(s->b, OP_MUL, edge, attribute_real(s, "spatial_scale", 1)), 0,
                            rank);
}

static RoiAxis place_roi_samples(Site *s, Sampler *sampler, Value *regions, int axis,
                                 const char *bins_attribute) {
    Builder *b = s->b;
    bool half_pixel = s->opset >= 16 && !attribute_choice(s, "coordinate_transformation_mode",
                                                          CHOICES("half_pixel", "output_half_pixel"));
    int64_t bins = optional_count(s, bins_attribute), ratio = attribute_int(s, "sampling_ratio", 0);
    tj_dtype dtype = dtype_of(regions);
    Value *start = region_edge(s, regions, 1 - axis, ROI_RANK);
    Value *length = build_sub(b, region_edge(s, regions, 3 - axis, ROI_RANK), start);
    Value *bin = build_with(b, OP_DIV, half_pixel ? length : build_with(b, OP_MAX, length, 1), (double)bins);
    RoiAxis result = {.count =
                          ratio > 0 ? build_scalar(b, dtype, (double)ratio) : build_unary(b, OP_CEIL, bin)};
    Value *most = build_with(b, OP_MAX, build_reduce_all(b, OP_REDUCE_MAX, result.count), 1);
    Dim slots =
        ratio > 0 ? dim_const(ratio) : extent_in(s, build_cast(b, most, TJ_INT64), "the samples in a bin");

    Value *within = build_cast(b, build_iota_along(b, slots, 2 + 2 * axis, ROI_RANK), dtype);
    result.used = build_binary(b, OP_LESS, within, result.count);
    result.count = build_with(b, OP_MAX, result.count, 1);
    Value *steps = build_div(b, build_with(b, OP_ADD, within, 0.5), result.count);
    steps = build_add(b, steps,
                      build_cast(b, build_iota_along(b, dim_const(bins), 1 + 2 * axis, ROI_RANK), dtype));
    Value *place = build_with(b, OP_SUB, build_add(b, start, build_mul(b, steps, bin)), half_pixel ? 0.5 : 0);
    /* A sample within one pixel of the image reads its edge; one further out reads nothing. */
    Value *edge = clamped_place(s, place, sampler->extents.at[axis]);
    Value *near = build_with(b, OP_LESS_EQUAL, build_unary(b, OP_ABS, build_sub(b, place, edge)), 1);
    sampler->taps[axis] = linear_taps(b, build_select(b, near, edge, build_like(b, edge, -2)));
    return result;
}

Value *translate_roi_align(Site *s) {
    Builder *b = s->b;
    Value *x = operand(s, 0), *regions = build_widened(b, operand(s, 1));
    bool takes_max = attribute_choice(s, "mode", CHOICES("avg", "max"));
    Sampler sampler;
    if (!require_rank(b, "the input", x, 4, 4) || !require_rank(b, "the regions", regions, 2, 2) ||
        !begin_sampler(s, &sampler, x))
        return NULL;
    sampler.images =
        build_along_axis(b, build_take(b, build_iota(b, dim_of(x, 0)), operand(s, 2), 0), 0, ROI_RANK);
    sampler.combine = takes_max ? OP_MAX : OP_ADD;
    RoiAxis rows = place_roi_samples(s, &sampler, regions, 0, "output_height");
    RoiAxis columns = place_roi_samples(s, &sampler, regions, 1, "output_width");
    Value *samples = sample(s, &sampler),
          *used = build_unsqueeze(b, build_binary(b, OP_AND, rows.used, columns.used), -1);
    samples = build_select(b, used, samples, build_like(b, samples, takes_max ? -INFINITY : 0));
    Value *y = build_reduce(b, takes_max ? OP_REDUCE_MAX : OP_REDUCE_SUM, samples, INTS(2, 4), true);
    y = takes_max
            ? build_select(b, build_reduce(b, OP_REDUCE_MAX, used, INTS(2, 4), true), y, build_like(b, y, 0))
            : build_div(b, y, build_unsqueeze(b, build_mul(b, rows.count, columns.count), -1));
    return build_cast(b, build_move_axis(b, build_squeeze(b, build_squeeze(b, y, 4), 2), -1, 1), dtype_of(x));
}

/* ---- MaxRoiPool */

/* Pools axis `axis` of [regions, channels, height, width]. An empty bin gives negative infinity. */
static Value *pool_bins(Site *s, Value *x, Value *regions, int axis, int64_t bins) {
    Builder *b = s->b;
    Value *edges[2], *places = build_cast(b, build_iota_along(b, dim_of(x, axis), axis + 1, 5), dtype_of(x));
    for (int i = 0; i < 2; i++) {
        Value *edge = region_edge(s, regions, 4 - axis + 2 * i, 5);
        edges[i] = build_unary(b, OP_TRUNC,
                               build_add(b, edge, build_with(b, OP_MUL, build_unary(b, OP_SIGN, edge), 0.5)));
    }
    Value *size = build_with(
        b, OP_DIV, build_with(b, OP_MAX, build_with(b, OP_ADD, build_sub(b, edges[1], edges[0]), 1), 1),
        (double)bins);
    Value *bin = build_cast(b, build_iota_along(b, dim_const(bins), axis, 5), dtype_of(x));
    places = build_sub(b, places, edges[0]);
    Value *begun = build_binary(b, OP_LESS_EQUAL, build_unary(b, OP_FLOOR, build_mul(b, bin, size)), places);
    Value *open = build_binary(b, OP_LESS, places,
                               build_unary(b, OP_CEIL, build_mul(b, build_with(b, OP_ADD, bin, 1), size)));
    Value *inside = build_binary(b, OP_AND, begun, open), *spread = build_unsqueeze(b, x, axis);
    return build_reduce(b, OP_REDUCE_MAX, build_select(b, inside, spread, build_like(b, x, -INFINITY)),
                        INTS(axis + 1), false);
}

Value *translate_max_roi_pool(Site *s) {
    Builder *b = s->b;
    Value *x = operand(s, 0), *regions = build_widened(b, operand(s, 1));
    Ints bins = attribute_ints(s, "pooled_shape");
    if (!require_rank(b, "the input", x, 4, 4) || !require_rank(b, "the regions", regions, 2, 2) ||
        !require_length(b, "pooled_shape", bins.count, 2))
        return NULL;
    Value *images = build_cast(b, build_index(b, regions, 1, dim_const(0)), TJ_INT64);
    Value *y = build_take(b, build_widened(b, x), images, 0);
    y = pool_bins(s, pool_bins(s, y, regions, 2, bins.at[0]), regions, 3, bins.at[1]);
    Value *empty = build_with(b, OP_EQUAL, y, -INFINITY);
    return build_cast(b, build_select(b, empty, build_like(b, y, 0), y), dtype_of(x));
}
