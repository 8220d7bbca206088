/* Bringing the last axes to new extents: adaptive pooling and resize. */
#include "ir/ops/formula.h"
#include "ir/ops/infer.h"
#include "ir/ops/interpolation.h"
#include "ir/ops/pooling.h"

static bool infer_resampled(Inference *inference, unsigned classes) {
    const Type *x = inference->inputs[0];
    Dims shape = inference->attrs->shape;
    if (shape.count == 0) return infer_fail(inference, "shape is missing");
    /* The decompositions need an axis to spare. */
    if (!infer_one_dtype(inference, 0, classes) || !infer_extents(inference, "shape", shape) ||
        !infer_rank(inference, "input", x, shape.count, TJ_MAX_RANK - 1))
        return false;
    inference->results[0] = *x;
    for (int i = 0, axis = x->rank - shape.count; i < shape.count; i++, axis++) {
        inference->results[0].dims[axis] = shape.at[i];
        if (!REQUIRE(inference, dim_const(1), AT_MOST, x->dims[axis], "axis %d of %s must not be empty", axis,
                     SHAPE_TEXT(x)))
            return false;
    }
    return true;
}

static bool infer_adaptive_avg_pool(Inference *inference) {
    return infer_resampled(inference, DTYPE_FLOAT);
}

/* The shape of `x` with `axis` as two axes. */
static Type type_with_split_axis(const Value *x, int axis, Dim outer, Dim inner) {
    Type type = type_with_extent(x, axis, outer);
    for (int i = type.rank++; i > axis + 1; i--)
        type.dims[i] = type.dims[i - 1];
    type.dims[axis + 1] = inner;
    return type;
}

/* (scale * i + offset) for each i below `count`. */
static Value *progression(Builder *b, Dim count, Dim scale, Dim offset) {
    return build_add(b, build_mul(b, build_iota(b, count), build_size(b, scale)), build_size(b, offset));
}

AdaptiveWindows build_adaptive_windows(Builder *b, Dim extent, Dim count) {
    Arena *arena = builder_arena(b);
    Dim divisor = at_least_one(b, count);
    Dim longest = dim_min(arena, extent, dim_offset(arena, dim_ceil_div(arena, extent, divisor), 1));
    Dim rounding_up = dim_offset(arena, dim_add(arena, extent, divisor), -1);
    Value *starts = build_div(b, progression(b, count, extent, dim_const(0)), build_size(b, divisor));
    Value *ends = build_div(b, progression(b, count, extent, rounding_up), build_size(b, divisor));
    AdaptiveWindows windows = {build_unsqueeze(b, starts, 1)};
    windows.ends = build_unsqueeze(b, ends, 1);
    windows.places = build_add(b, windows.starts, build_iota(b, longest));
    return windows;
}

static Value *average_uneven_axis(Builder *b, Value *x, int axis, Dim count) {
    AdaptiveWindows windows = build_adaptive_windows(b, dim_of(x, axis), count);
    Value *inside = build_binary(b, OP_LESS, windows.places, windows.ends);
    Value *taken = build_take(b, x, build_masked(b, inside, windows.places), axis);
    for (int i = axis + 1; i < rank_of(x); i++)
        inside = build_unsqueeze(b, inside, rank_of(inside));
    Value *sums = build_reduce(b, OP_REDUCE_SUM, build_masked(b, inside, taken), INTS(axis + 1), false);
    Value *lengths = build_cast(b, build_sub(b, windows.ends, windows.starts), dtype_of(x));
    return build_div(b, sums, build_along_axis(b, lengths, axis, rank_of(x)));
}

/* Averages, in one reduction, the axes that divide evenly into those of `wanted`. */
static Value *average_even_axes(Builder *b, Value *x, const Type *wanted) {
    if (!x) return NULL;
    Type split = {0}, pooled = *type_of(x);
    AxisList averaged = {0};
    for (int axis = 0; axis < pooled.rank; axis++) {
        Dim extent = pooled.dims[axis], count = wanted->dims[axis];
        bool has_room = split.rank + pooled.rank - axis < TJ_MAX_RANK;
        int64_t ratio = dim_equal(extent, count) ? 1 : whole_ratio(builder_arena(b), extent, count);
        if (ratio != 1 && (dim_is(count, 1) || (ratio && has_room))) {
            pooled.dims[axis] = count;
            if (!dim_is(count, 1)) {
                split.dims[split.rank++] = count;
                extent = dim_const(ratio);
            }
            averaged.at[averaged.count++] = split.rank;
        }
        split.dims[split.rank++] = extent;
    }
    if (averaged.count == 0) return x;
    Value *means =
        build_reduce(b, OP_REDUCE_MEAN, build_reshape(b, x, type_dims(&split)), axes_of(&averaged), true);
    return build_reshape(b, means, type_dims(&pooled));
}

/* A short window along the last axis makes poor vectors. So where the other axes shrink much, they go first.
 */
static Value *average_whole_rows(Builder *b, Value *x, const Type *wanted) {
    enum { LEAST_SHRINKAGE = 4 };
    if (!x || dim_is(wanted->dims[wanted->rank - 1], 1)) return x;
    Type rows = *wanted;
    rows.dims[rows.rank - 1] = dim_of(x, -1);
    double shrinkage = 1;
    for (int axis = 0; axis < rows.rank; axis++)
        shrinkage *= (double)whole_ratio(builder_arena(b), dim_of(x, axis), rows.dims[axis]);
    return shrinkage >= LEAST_SHRINKAGE ? average_even_axes(b, x, &rows) : x;
}

static bool decompose_adaptive_avg_pool(Builder *b, const Node *node, Value **results) {
    const Type *wanted = type_of(node->results[0]);
    Value *x = average_even_axes(b, average_whole_rows(b, build_widened(b, node->inputs[0]), wanted), wanted);
    for (int axis = 0; axis < wanted->rank; axis++)
        if (x && !dim_equal(dim_of(x, axis), wanted->dims[axis]))
            x = average_uneven_axis(b, x, axis, wanted->dims[axis]);
    return give_results(b, node, VALUES(x), results);
}

const OpRules adaptive_avg_pool_rules = {infer_adaptive_avg_pool, decompose_adaptive_avg_pool};

static bool interpolates(const Attrs *attrs) {
    return attrs->mode == MODE_LINEAR || attrs->mode == MODE_CUBIC;
}

static bool infer_resize(Inference *inference) {
    const Attrs *attrs = inference->attrs;
    if (!attrs->mode) return infer_fail(inference, "mode is missing");
    if (!infer_mode(inference, MODES(MODE_NEAREST, MODE_NEAREST_EXACT, MODE_LINEAR, MODE_CUBIC)))
        return false;
    if (attrs->align_corners && !interpolates(attrs))
        return infer_fail(inference, "align_corners needs mode \"linear\" or \"cubic\"");
    return infer_resampled(inference, interpolates(attrs) ? DTYPE_FLOAT : DTYPE_ANY);
}

static Value *nearest_along(Builder *b, const Attrs *attrs, Value *x, int axis, Dim count) {
    Arena *arena = builder_arena(b);
    Dim extent = dim_of(x, axis);
    bool centered = attrs->mode == MODE_NEAREST_EXACT;
    int64_t copies = whole_ratio(arena, count, extent), step = whole_ratio(arena, extent, count);
    if (step) return build_slice_axis(b, x, axis, dim_const(centered ? step / 2 : 0), count, step);
    if (copies) {
        Type repeated = type_with_split_axis(x, axis, extent, dim_const(copies)),
             merged = type_with_extent(x, axis, count);
        return build_reshape(b, build_broadcast(b, build_unsqueeze(b, x, axis + 1), type_dims(&repeated)),
                             type_dims(&merged));
    }
    Stretch stretch = {centered ? TRANSFORM_TF_HALF_PIXEL : TRANSFORM_ASYMMETRIC, extent, count};
    return build_take_clamped(b, x, build_source_places(b, &stretch, TJ_FLOAT64), axis);
}

static Value *interpolate_along(Builder *b, const Attrs *attrs, Value *x, int axis, Dim count) {
    Filter filter = {attrs->mode == MODE_CUBIC, USUAL_CUBIC_A};
    Stretch stretch = {attrs->align_corners ? TRANSFORM_ALIGN_CORNERS : TRANSFORM_HALF_PIXEL, dim_of(x, axis),
                       count};
    if (!filter.cubic) stretch.copies = build_same_extent(b, stretch.from, count);
    return build_filtered_axis(b, x, axis, &filter, &stretch);
}

static bool decompose_resize(Builder *b, const Node *node, Value **results) {
    const Attrs *attrs = node->attrs;
    Value *x = interpolates(attrs) ? build_widened(b, node->inputs[0]) : node->inputs[0];
    Dims shape = dims_of(node->results[0]);
    AxisList order = resizing_order(dims_of(node->inputs[0]), shape, shape.count - attrs->shape.count);
    for (int i = 0; i < order.count && x; i++) {
        int axis = (int)order.at[i];
        x = interpolates(attrs) ? interpolate_along(b, attrs, x, axis, shape.at[axis])
                                : nearest_along(b, attrs, x, axis, shape.at[axis]);
    }
    return give_results(b, node, VALUES(x), results);
}

const OpRules resize_rules = {infer_resize, decompose_resize};
