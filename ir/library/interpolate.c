/* Resizing by PyTorch's rules. Its filters differ from exact arithmetic only by rounding, but where it rounds
 * to an element or to a byte, the result depends on each step of its CPU kernels, so these follow them. */
#include "ir/library/checks.h"
#include "ir/library/resize.h"
#include "ir/library/shapes.h"
#include "ir/ops/formula.h"

#include <math.h>

static int first_axis(const Value *x, const Interpolating *interpolating) {
    return rank_of(x) - interpolating->shape.count;
}

static AxisList order_of_axes(Builder *b, const Value *x, const Interpolating *interpolating) {
    int first = first_axis(x, interpolating);
    Dims shape = dims_joined(b, dims_between(dims_of(x), 0, first), interpolating->shape);
    return builder_ok(b) ? resizing_order(dims_of(x), shape, first) : (AxisList){0};
}

static Stretch stretch_of(const Value *x, const Interpolating *interpolating, int axis) {
    int i = axis - first_axis(x, interpolating);
    Stretch stretch = {TRANSFORM_HALF_PIXEL, dim_of(x, axis), interpolating->shape.at[i]};
    if (!interpolating->align_corners)
        stretch.scale = interpolating->scales[i];
    else
        stretch.transform = interpolating->antialias ? TRANSFORM_CORNER_SPACING : TRANSFORM_ALIGN_CORNERS;
    return stretch;
}

/* ---- Nearest elements
 *
 * PyTorch has two kernels. One goes a pixel at a time, and takes small pictures and many channels that are
 * stored last. The other goes an axis at a time, and takes the rest. */

enum { MOST_SMALL_HEIGHT_AND_WIDTH = 128, LEAST_CHANNELS_BY_PIXEL = 4 };

/* A bool scalar. */
static Value *goes_by_pixel(Builder *b, const Value *x, const Interpolating *interpolating) {
    Dims shape = interpolating->shape;
    Value *chosen = build_int(b, TJ_BOOL, false);
    if (shape.count == 2) {
        Value *sides = build_size(b, dim_add(builder_arena(b), shape.at[0], shape.at[1]));
        chosen = build_with(b, OP_LESS_EQUAL, sides, MOST_SMALL_HEIGHT_AND_WIDTH);
    }
    if (!interpolating->channels_last) return chosen;
    return build_binary(b, OP_OR, chosen,
                        build_from(b, OP_LESS_EQUAL, LEAST_CHANNELS_BY_PIXEL, build_size(b, dim_of(x, 1))));
}

/* (i + offset) times a step that is rounded to `precision`, in float64. */
static Value *stepped_places(Builder *b, const Stretch *stretch, double offset, tj_dtype precision) {
    Value *step = stretch->scale != 0 ? build_scalar(b, precision, 1 / stretch->scale)
                                      : build_div(b, build_size_as(b, stretch->from, precision),
                                                  build_size_as(b, stretch->to, precision));
    Value *numbers = build_with(b, OP_ADD, build_cast(b, build_iota(b, stretch->to), TJ_FLOAT64), offset);
    return build_mul(b, numbers, build_cast(b, step, TJ_FLOAT64));
}

static Value *whole_part_in_float32(Builder *b, Value *places) {
    return build_cast(b, build_cast(b, places, TJ_FLOAT32), TJ_INT64);
}

static Value *sources_by_pixel(Builder *b, const Stretch *stretch, bool centred) {
    Value *sources = whole_part_in_float32(b, stepped_places(b, stretch, centred ? 0.5 : 0, TJ_FLOAT32));
    if (centred || stretch->scale == 0) return sources;
    /* An extent that stays or doubles ignores its scale. */
    for (int copies = 1; copies <= 2; copies++) {
        Value *is_multiple =
            build_same_extent(b, stretch->to, dim_scale(builder_arena(b), stretch->from, copies));
        if (is_multiple)
            sources = build_select(b, is_multiple, build_with(b, OP_DIV, build_iota(b, stretch->to), copies),
                                   sources);
    }
    return sources;
}

static Value *sources_by_axis(Builder *b, const Stretch *stretch, bool centred, tj_dtype dtype) {
    tj_dtype precision = dtype == TJ_FLOAT64 ? TJ_FLOAT64 : TJ_FLOAT32;
    Value *places = stepped_places(b, stretch, centred ? 0.5 : 0, precision);
    /* It finds the place of a linear filter, with one rounding, and adds the half again. */
    if (centred)
        places = build_with(b, OP_ADD, build_cast(b, build_with(b, OP_SUB, places, 0.5), precision), 0.5);
    return whole_part_in_float32(b, places);
}

/* Whether both kernels pick every r-th element, or each element r times, as the op does. That fails for a
 * ratio such as 41, whose reciprocal is rounded down so far that 41 times it is less than one. */
static bool has_exact_sources(Builder *b, const Stretch *stretch, bool centred) {
    int64_t skips = whole_ratio(builder_arena(b), stretch->from, stretch->to);
    int64_t copies = whole_ratio(builder_arena(b), stretch->to, stretch->from);
    if (!skips && !copies) return false;
    float step = skips ? (float)skips : 1.0F / (float)copies;
    if (stretch->scale != 0 && (float)(1 / stretch->scale) != step) return false;
    return skips || centred || (double)step * (double)copies >= 1 - 0x1p-25;
}

static Value *nearest(Builder *b, Value *x, const Interpolating *interpolating) {
    bool centred = interpolating->mode == INTERPOLATION_NEAREST_EXACT, any_exact = false;
    Value *by_pixel = goes_by_pixel(b, x, interpolating), *y = x;
    AxisList order = order_of_axes(b, x, interpolating);
    for (int i = 0; i < order.count; i++) {
        int axis = (int)order.at[i];
        Stretch stretch = stretch_of(x, interpolating, axis);
        if (has_exact_sources(b, &stretch, centred)) {
            any_exact = true;
            continue;
        }
        Value *sources = sources_by_pixel(b, &stretch, centred);
        sources = build_select(b, by_pixel, sources, sources_by_axis(b, &stretch, centred, dtype_of(x)));
        y = build_take_clamped(b, y, sources, axis);
    }
    return any_exact ? build_resize_op(b, y, interpolating->mode, interpolating->shape, false) : y;
}

/* ---- Bytes. Each axis is filtered with 16-bit weights and rounded to bytes again, as in Pillow. */

/* Gives the last tap at each place the weights of all taps at that place. *running has the sums so far. */
static Value *merged_weights(Builder *b, TapTable taps, Value **running) {
    Dim count = dim_of(taps.weights, 0);
    Value *shared = build_binary(b, OP_EQUAL, build_unsqueeze(b, taps.places, 1), taps.places);
    Value *later =
        build_binary(b, OP_LESS, build_iota_along(b, count, 0, 3), build_iota_along(b, count, 1, 3));
    Value *counted = build_binary(b, OP_AND, shared, build_unary(b, OP_NOT, later));
    *running = build_reduce(b, OP_REDUCE_SUM, build_masked(b, counted, taps.weights), INTS(1), false);
    Value *repeated = build_reduce(b, OP_REDUCE_MAX, build_binary(b, OP_AND, shared, later), INTS(1), false);
    return build_masked(b, build_unary(b, OP_NOT, repeated), *running);
}

/* The greatest power of two, up to 2^22, by which every weight still fits an int16. */
static Value *fixed_point_unit(Builder *b, Value *weights) {
    enum { MOST_FRACTION_BITS = 22 };
    Value *bits = build_iota(b, dim_const(MOST_FRACTION_BITS + 1));
    Value *units = build_cast(b, build_from(b, OP_SHIFT_LEFT, 1, bits), TJ_FLOAT64);
    Value *greatest = build_mul(b, units, build_reduce_all(b, OP_REDUCE_MAX, weights));
    return build_reduce_all(b, OP_REDUCE_MAX,
                            build_masked(b, build_with(b, OP_LESS, greatest, INT16_MAX + 0.5), units));
}

static Value *filtered_bytes(Builder *b, Value *x, int axis, const Filter *filter, const Stretch *stretch) {
    if (dim_equal(stretch->from, stretch->to)) return x;
    TapTable taps = build_tap_table(b, filter, stretch);
    Value *running = taps.weights;
    if (!filter->antialias) taps.weights = merged_weights(b, taps, &running);
    Value *unit = fixed_point_unit(b, running), *scaled = build_mul(b, taps.weights, unit);
    /* The cast of the weights to int32 goes toward zero, so halves round away from it. */
    taps.weights = build_add(b, scaled, build_with(b, OP_MUL, build_unary(b, OP_SIGN, scaled), 0.5));
    unit = build_cast(b, unit, TJ_INT32);
    Value *sums = build_tap_sums(b, build_cast(b, x, TJ_INT32), axis, taps);
    Value *rounded = build_div(b, build_add(b, sums, build_with(b, OP_DIV, unit, 2)), unit);
    return build_cast(b, build_with(b, OP_MIN, build_with(b, OP_MAX, rounded, 0), UINT8_MAX), TJ_UINT8);
}

/* ---- Filters */

static bool op_can_filter(Builder *b, const Value *x, const Interpolating *interpolating) {
    for (int axis = first_axis(x, interpolating); axis < rank_of(x); axis++) {
        Stretch stretch = stretch_of(x, interpolating, axis);
        forget_exact_scale(b, &stretch);
        if (stretch.scale != 0) return false;
    }
    return !interpolating->antialias && dtype_of(x) != TJ_UINT8;
}

static Value *filtered(Builder *b, Value *x, const Interpolating *interpolating) {
    const double pillow_cubic_a = -0.5;
    bool antialias = interpolating->antialias, bytes = dtype_of(x) == TJ_UINT8;
    if (op_can_filter(b, x, interpolating))
        return build_resize_op(b, x, interpolating->mode, interpolating->shape, interpolating->align_corners);
    if (!require(b, bytes || dtype_is(dtype_of(x), DTYPE_FLOAT),
                 "the input is %s, and must be floats or uint8", type_label(type_of(x)).text))
        return NULL;
    Filter filter = {interpolating->mode == INTERPOLATION_CUBIC, antialias ? pillow_cubic_a : USUAL_CUBIC_A,
                     .antialias = antialias, .exclude_outside = antialias};
    Value *y = build_widened(b, x);
    AxisList order = order_of_axes(b, x, interpolating);
    for (int i = 0; i < order.count; i++) {
        /* Bytes are rounded after each axis, so they keep PyTorch's order. */
        int axis = bytes ? rank_of(x) - 1 - i : (int)order.at[i];
        Stretch stretch = stretch_of(x, interpolating, axis);
        /* Only the plain cubic filter on floats follows the scale of an extent that stays. */
        if (bytes || antialias || !filter.cubic)
            stretch.copies = build_same_extent(b, stretch.from, stretch.to);
        y = (bytes ? filtered_bytes : build_filtered_axis)(b, y, axis, &filter, &stretch);
    }
    return build_cast(b, y, dtype_of(x));
}

Value *build_interpolate(Builder *b, Value *x, const Interpolating *interpolating) {
    Dims shape = interpolating->shape;
    bool filters = interpolating->mode >= INTERPOLATION_LINEAR;
    require(b, filters || !interpolating->align_corners, "align_corners needs a linear or cubic mode");
    require(b, filters || !interpolating->antialias, "antialias needs a linear or cubic mode");
    if (!require(b, shape.count > 0, "the size is missing") ||
        !require_rank(b, "the input", x, shape.count, TJ_MAX_RANK - 1))
        return NULL;
    for (int i = 0; i < shape.count; i++) {
        double scale = interpolating->scales[i];
        require(b, scale >= 0 && isfinite(scale), "a scale is %g, and must be positive", scale);
        require(b, dim_decide(builder_arena(b), dim_const(0), RELATION_AT_MOST, shape.at[i]) != TRUTH_NEVER,
                "the size %s is negative", dims_label(shape).text);
        require(b, !dim_is(dim_of(x, i - shape.count), 0), "the input %s is empty",
                dims_label(dims_of(x)).text);
    }
    if (!builder_ok(b)) return NULL;
    return filters ? filtered(b, x, interpolating) : nearest(b, x, interpolating);
}
