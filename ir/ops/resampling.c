/* Bringing the last axes to new extents: adaptive pooling and resize. */
#include "ir/ops/formula.h"
#include "ir/ops/infer.h"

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

static bool look_up_sample(void *user, const char *name, Dim *value) {
    (void)user, (void)name;
    *value = dim_const(64);
    return true;
}

/* The constant r for which `whole` is always r times `part`, or 0. One sample of the symbols finds the only
 * candidate. */
static int64_t whole_ratio(Arena *arena, Dim whole, Dim part) {
    int64_t sampled_part = dim_substitute(arena, part, look_up_sample, NULL).constant;
    int64_t ratio =
        sampled_part > 0 ? dim_substitute(arena, whole, look_up_sample, NULL).constant / sampled_part : 0;
    return ratio > 0 && dim_equal(dim_scale(arena, part, ratio), whole) ? ratio : 0;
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

static Dim at_least_one(Builder *b, Dim dim) {
    return dim_max(builder_arena(b), dim, dim_const(1));
}

/* Window i is [floor(i * extent / count), ceil((i + 1) * extent / count)). Each is read at the greatest
 * length. */
static Value *average_uneven_axis(Builder *b, Value *x, int axis, Dim count) {
    Arena *arena = builder_arena(b);
    Dim extent = dim_of(x, axis), divisor = at_least_one(b, count);
    Dim longest = dim_min(arena, extent, dim_offset(arena, dim_ceil_div(arena, extent, divisor), 1));
    Dim rounding_up = dim_offset(arena, dim_add(arena, extent, divisor), -1);
    Value *starts = build_div(b, progression(b, count, extent, dim_const(0)), build_size(b, divisor));
    Value *ends = build_div(b, progression(b, count, extent, rounding_up), build_size(b, divisor));
    Value *places = build_add(b, build_unsqueeze(b, starts, 1), build_iota(b, longest));
    Value *inside = build_binary(b, OP_LESS, places, build_unsqueeze(b, ends, 1));
    Value *windows = build_take(b, x, build_masked(b, inside, places), axis);
    for (int i = axis + 1; i < rank_of(x); i++)
        inside = build_unsqueeze(b, inside, rank_of(inside));
    Value *sums = build_reduce(b, OP_REDUCE_SUM, build_masked(b, inside, windows), INTS(axis + 1), false);
    Value *lengths = build_cast(b, build_sub(b, ends, starts), dtype_of(x));
    return build_div(b, sums, build_along_axis(b, lengths, axis, rank_of(x)));
}

/* Averages, in one reduction, the axes that divide evenly into those of `wanted`. */
static Value *average_even_axes(Builder *b, Value *x, const Type *wanted) {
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

static bool decompose_adaptive_avg_pool(Builder *b, const Node *node, Value **results) {
    const Type *wanted = type_of(node->results[0]);
    Value *x = average_even_axes(b, build_widened(b, node->inputs[0]), wanted);
    for (int axis = 0; axis < wanted->rank; axis++)
        if (x && !dim_equal(dim_of(x, axis), wanted->dims[axis]))
            x = average_uneven_axis(b, x, axis, wanted->dims[axis]);
    return give_results(b, node, VALUES(x), results);
}

const OpRules adaptive_avg_pool_rules = {infer_adaptive_avg_pool, decompose_adaptive_avg_pool};

static bool interpolates(const Attrs *attrs) {
    return attrs_mode_is(attrs, "linear") || attrs_mode_is(attrs, "cubic");
}

static bool infer_resize(Inference *inference) {
    const Attrs *attrs = inference->attrs;
    if (!attrs->mode) return infer_fail(inference, "mode is missing");
    if (!infer_mode(inference, MODES("nearest", "nearest_exact", "linear", "cubic"))) return false;
    if (attrs->align_corners && !interpolates(attrs))
        return infer_fail(inference, "align_corners needs mode \"linear\" or \"cubic\"");
    return infer_resampled(inference, interpolates(attrs) ? DTYPE_FLOAT : DTYPE_ANY);
}

static Value *nearest_along(Builder *b, const Attrs *attrs, Value *x, int axis, Dim count) {
    Arena *arena = builder_arena(b);
    Dim extent = dim_of(x, axis);
    bool centered = attrs_mode_is(attrs, "nearest_exact");
    int64_t copies = whole_ratio(arena, count, extent), step = whole_ratio(arena, extent, count);
    if (step) return build_slice_axis(b, x, axis, dim_const(centered ? step / 2 : 0), count, step);
    if (copies) {
        Type repeated = type_with_split_axis(x, axis, extent, dim_const(copies)),
             merged = type_with_extent(x, axis, count);
        return build_reshape(b, build_broadcast(b, build_unsqueeze(b, x, axis + 1), type_dims(&repeated)),
                             type_dims(&merged));
    }
    Value *doubled = progression(b, count, dim_scale(arena, extent, 2), centered ? extent : dim_const(0));
    return build_take(b, x, build_div(b, doubled, build_size(b, dim_scale(arena, at_least_one(b, count), 2))),
                      axis);
}

/* Keys's cubic kernel with PyTorch's parameter, at a distance of at most 1, or with `far` from 1 to 2. */
static Value *cubic_weight(Builder *b, Value *distance, bool far) {
    const double a = -0.75;
    const double coefficients[2][4] = {{a + 2, -(a + 3), 0, 1}, {a, -5 * a, 8 * a, -4 * a}};
    Value *weight = build_like(b, distance, coefficients[far][0]);
    for (int i = 1; i < 4; i++)
        weight = build_with(b, OP_ADD, build_mul(b, weight, distance), coefficients[far][i]);
    return weight;
}

/* Source positions are fractions of integers, so that no rounding picks a wrong neighbour. */
static Value *interpolate_along(Builder *b, const Attrs *attrs, Value *x, int axis, Dim count) {
    Arena *arena = builder_arena(b);
    Dim extent = dim_of(x, axis), last = dim_offset(arena, extent, -1);
    bool cubic = attrs_mode_is(attrs, "cubic");
    Dim divisor =
        at_least_one(b, attrs->align_corners ? dim_offset(arena, count, -1) : dim_scale(arena, count, 2));
    Value *numerators = attrs->align_corners ? progression(b, count, last, dim_const(0))
                                             : progression(b, count, dim_scale(arena, extent, 2),
                                                           dim_sub(arena, extent, count));
    if (!cubic) numerators = build_with(b, OP_MAX, numerators, 0);
    Value *left = build_binary(b, OP_FLOOR_DIV, numerators, build_size(b, divisor));
    Value *past_left =
        build_cast(b, build_binary(b, OP_MOD, numerators, build_size(b, divisor)), dtype_of(x));
    Value *fraction = build_div(b, past_left, build_size_as(b, divisor, dtype_of(x))), *sum = NULL;

    for (int tap = cubic ? -1 : 0; tap <= (cubic ? 2 : 1); tap++) {
        Value *distance =
            tap <= 0 ? build_with(b, OP_SUB, fraction, tap) : build_from(b, OP_SUB, tap, fraction);
        Value *weight =
            cubic ? cubic_weight(b, distance, tap < 0 || tap > 1) : build_from(b, OP_SUB, 1, distance);
        Value *source = build_with(b, OP_MAX, build_with(b, OP_ADD, left, tap), 0);
        Value *taken = build_take(b, x, build_binary(b, OP_MIN, source, build_size(b, last)), axis);
        sum = build_add_present(b, sum, build_mul(b, taken, build_along_axis(b, weight, axis, rank_of(x))));
    }
    return sum;
}

/* The last axis goes first: its elements are gathered singly, so best while there are few of them. */
static bool decompose_resize(Builder *b, const Node *node, Value **results) {
    const Attrs *attrs = node->attrs;
    Value *x = interpolates(attrs) ? build_widened(b, node->inputs[0]) : node->inputs[0];
    for (int axis = rank_of(x) - 1; axis >= 0 && x; axis--) {
        Dim count = dim_of(node->results[0], axis);
        if (!dim_equal(dim_of(x, axis), count))
            x = (interpolates(attrs) ? interpolate_along : nearest_along)(b, attrs, x, axis, count);
    }
    return give_results(b, node, VALUES(x), results);
}

const OpRules resize_rules = {infer_resize, decompose_resize};
