/* Resizing by ONNX's rules. */
#include "ir/library/resize.h"

#include "ir/library/checks.h"
#include "ir/ops/formula.h"

#include <math.h>

Value *build_resize_op(Builder *b, Value *x, Interpolation mode, Dims shape, bool align_corners) {
    static const Mode modes[] = {MODE_NEAREST, MODE_NEAREST_EXACT, MODE_LINEAR, MODE_CUBIC};
    return build(b, OP_RESIZE, VALUES(x),
                 &(Attrs){.shape = shape, .mode = modes[mode], .align_corners = align_corners});
}

void forget_exact_scale(Builder *b, Stretch *stretch) {
    bool exact = dim_is_const(stretch->from) && dim_is_const(stretch->to)
                     ? (double)stretch->from.constant * stretch->scale == (double)stretch->to.constant
                     : (double)whole_ratio(builder_arena(b), stretch->to, stretch->from) == stretch->scale;
    if (exact) stretch->scale = 0;
}

static bool is_unchanged(const Stretch *stretch) {
    bool cropped = stretch->transform == TRANSFORM_CROP && (stretch->start != 0 || stretch->end != 1);
    return dim_equal(stretch->from, stretch->to) && stretch->scale == 0 && !cropped;
}

/* ---- As the op */

/* The stretch's transform, or a plainer one that does the same to it. */
static Transform plain_transform(Builder *b, const Stretch *stretch) {
    bool several =
        dim_decide(builder_arena(b), stretch->to, RELATION_NOT_EQUAL, dim_const(1)) == TRUTH_ALWAYS;
    bool centred = stretch->transform == TRANSFORM_HALF_PIXEL_SYMMETRIC ||
                   (stretch->transform == TRANSFORM_PYTORCH_HALF_PIXEL && several);
    return centred ? TRANSFORM_HALF_PIXEL : stretch->transform;
}

static bool find_nearest_mode(Builder *b, Rounding rounding, const Stretch *stretch, Interpolation *mode) {
    bool repeats = whole_ratio(builder_arena(b), stretch->to, stretch->from) != 0;
    Transform transform = plain_transform(b, stretch);
    *mode = transform == TRANSFORM_ASYMMETRIC ? INTERPOLATION_NEAREST : INTERPOLATION_NEAREST_EXACT;
    if (transform == TRANSFORM_ASYMMETRIC)
        return rounding == ROUNDING_FLOOR || (rounding == ROUNDING_CEIL_IF_SHRINKING && repeats);
    return transform == TRANSFORM_HALF_PIXEL &&
           (rounding == ROUNDING_PREFER_CEIL || (rounding == ROUNDING_PREFER_FLOOR && repeats));
}

/* Finds the mode of the op that does the same to this axis. */
static bool find_mode(Builder *b, const Resizing *resizing, const Stretch *stretch, Interpolation *mode) {
    const Filter *filter = &resizing->filter;
    Transform transform = plain_transform(b, stretch);
    if (stretch->scale != 0 && transform != TRANSFORM_ALIGN_CORNERS) return false;
    if (resizing->nearest) return find_nearest_mode(b, resizing->rounding, stretch, mode);
    *mode = filter->cubic ? INTERPOLATION_CUBIC : INTERPOLATION_LINEAR;
    bool usual_filter = !filter->antialias && !filter->exclude_outside &&
                        (!filter->cubic || filter->cubic_a == USUAL_CUBIC_A);
    return usual_filter && (transform == TRANSFORM_HALF_PIXEL || transform == TRANSFORM_ALIGN_CORNERS);
}

/* NULL without an error if the op cannot do it. */
static Value *resized_by_op(Builder *b, Value *x, const Resizing *resizing) {
    Dim shape[TJ_MAX_RANK];
    int count = 0;
    Interpolation mode = INTERPOLATION_NEAREST;
    for (int axis = 0; axis < rank_of(x); axis++) {
        const Stretch *stretch = &resizing->axes[axis];
        if (count == 0 && is_unchanged(stretch)) continue;
        if (axis < FIRST_SPATIAL_AXIS || !find_mode(b, resizing, stretch, &mode)) return NULL;
        shape[count++] = stretch->to;
    }
    if (count == 0) return x;
    bool align_corners = resizing->axes[rank_of(x) - 1].transform == TRANSFORM_ALIGN_CORNERS;
    return build_resize_op(b, x, mode, (Dims){shape, count}, align_corners);
}

/* ---- An axis at a time */

static Value *rounded_places(Builder *b, Value *places, Rounding rounding, const Stretch *stretch) {
    switch (rounding) {
    case ROUNDING_PREFER_FLOOR: return build_unary(b, OP_CEIL, build_with(b, OP_SUB, places, 0.5));
    case ROUNDING_PREFER_CEIL: return build_unary(b, OP_FLOOR, build_with(b, OP_ADD, places, 0.5));
    case ROUNDING_FLOOR: return build_unary(b, OP_FLOOR, places);
    case ROUNDING_CEIL: return build_unary(b, OP_CEIL, places);
    case ROUNDING_CEIL_IF_SHRINKING: break;
    }
    Value *shrinks = build_binary(b, OP_LESS, build_size(b, stretch->to), build_size(b, stretch->from));
    return build_select(b, shrinks, build_unary(b, OP_CEIL, places), build_unary(b, OP_FLOOR, places));
}

/* A scale is a float32 that stands for a number such as 1/3. Dividing by it in float32, as ONNX Runtime does,
 * gives the whole places that were meant, where a wider quotient would fall just short of them. */
static Value *nearest_along(Builder *b, Value *x, int axis, Rounding rounding, const Stretch *stretch) {
    bool divides_by_scale = stretch->scale != 0 && stretch->transform != TRANSFORM_ALIGN_CORNERS &&
                            stretch->transform != TRANSFORM_CROP;
    Value *places = build_source_places(b, stretch, divides_by_scale ? TJ_FLOAT32 : TJ_FLOAT64);
    places = rounded_places(b, build_cast(b, places, TJ_FLOAT64), rounding, stretch);
    if (stretch->copies)
        places =
            build_select(b, stretch->copies, build_cast(b, build_iota(b, stretch->to), TJ_FLOAT64), places);
    return build_take_clamped(b, x, places, axis);
}

static Value *filled_outside(Builder *b, Value *x, int axis, const Stretch *stretch, double fill) {
    Value *places = build_source_places(b, stretch, TJ_FLOAT64);
    Value *last = build_size_as(b, dim_offset(builder_arena(b), stretch->from, -1), TJ_FLOAT64);
    Value *inside = build_binary(b, OP_AND, build_from(b, OP_LESS_EQUAL, 0, places),
                                 build_binary(b, OP_LESS_EQUAL, places, last));
    return build_select(b, build_along_axis(b, inside, axis, rank_of(x)), x, build_like(b, x, fill));
}

/* Whether no extent changes, where that makes the result a copy whatever the scales are; else NULL. PyTorch
 * and ONNX Runtime agree on that for all but the cubic filter. */
static Value *is_copy(Builder *b, const Resizing *resizing, int rank) {
    Value *all = build_int(b, TJ_BOOL, true);
    for (int axis = 0; axis < rank; axis++) {
        const Stretch *stretch = &resizing->axes[axis];
        Value *same = build_same_extent(b, stretch->from, stretch->to);
        if (!same || stretch->transform == TRANSFORM_CROP) return NULL;
        all = build_binary(b, OP_AND, all, same);
    }
    return resizing->nearest || !resizing->filter.cubic ? all : NULL;
}

/* `copies` is what is_copy gave. With antialiasing, both engines copy each axis that keeps its extent. */
static Value *resized_axis(Builder *b, Value *x, int axis, const Resizing *resizing, Value *copies) {
    Stretch stretch = resizing->axes[axis];
    bool stays = dim_equal(stretch.from, stretch.to);
    if (!resizing->nearest && resizing->filter.antialias && stretch.transform != TRANSFORM_CROP)
        stretch.copies = build_same_extent(b, stretch.from, stretch.to);
    else if (!stays)
        stretch.copies = copies;
    Value *y = resizing->nearest ? nearest_along(b, x, axis, resizing->rounding, &stretch)
                                 : build_filtered_axis(b, x, axis, &resizing->filter, &stretch);
    return copies && stays ? build_select(b, copies, x, y) : y;
}

static Value *resized_by_axes(Builder *b, Value *x, const Resizing *resizing) {
    int rank = rank_of(x);
    Value *copies = is_copy(b, resizing, rank);
    double known;
    if (copies && value_as_number(copies, &known) && known != 0) return x;
    Dim shape[TJ_MAX_RANK];
    for (int axis = 0; axis < rank; axis++)
        shape[axis] = resizing->axes[axis].to;
    AxisList order = resizing_order(dims_of(x), (Dims){shape, rank}, 0);
    for (int i = 0; i < order.count && builder_ok(b); i++) {
        int axis = (int)order.at[i];
        if (!is_unchanged(&resizing->axes[axis])) x = resized_axis(b, x, axis, resizing, copies);
    }
    /* After all the filters, so that none of them mixes the fill into its sums. */
    for (int axis = 0; axis < rank; axis++) {
        const Stretch *stretch = &resizing->axes[axis];
        if (stretch->transform == TRANSFORM_CROP && !is_unchanged(stretch))
            x = filled_outside(b, x, axis, stretch, resizing->outside);
    }
    return x;
}

Value *build_resize(Builder *b, Value *x, const Resizing *resizing) {
    if (!builder_ok(b)) return NULL;
    Resizing plain = *resizing;
    for (int axis = 0; axis < rank_of(x); axis++)
        forget_exact_scale(b, &plain.axes[axis]);
    if (!plain.nearest && dtype_is(dtype_of(x), DTYPE_INTEGER)) x = build_cast(b, x, TJ_FLOAT64);
    Value *y = resized_by_op(b, x, &plain);
    if (y) return y;
    return build_cast(b, resized_by_axes(b, plain.nearest ? x : build_widened(b, x), &plain), dtype_of(x));
}
