#include "ir/ops/interpolation.h"

#include "ir/ops/formula.h"
#include "ir/ops/infer.h"

#include <math.h>

static bool look_up_sample(void *user, const char *name, Dim *value) {
    (void)user, (void)name;
    *value = dim_const(64);
    return true;
}

/* One sample of the symbols finds the only candidate. */
int64_t whole_ratio(Arena *arena, Dim whole, Dim part) {
    int64_t sampled_part = dim_substitute(arena, part, look_up_sample, NULL).constant;
    int64_t ratio =
        sampled_part > 0 ? dim_substitute(arena, whole, look_up_sample, NULL).constant / sampled_part : 0;
    return ratio > 0 && dim_equal(dim_scale(arena, part, ratio), whole) ? ratio : 0;
}

Value *build_same_extent(Builder *b, Dim first, Dim second) {
    Arena *arena = builder_arena(b);
    if (dim_decide(arena, first, RELATION_EQUAL, second) == TRUTH_NEVER ||
        whole_ratio(arena, first, second) > 1 || whole_ratio(arena, second, first) > 1)
        return NULL;
    return build_binary(b, OP_EQUAL, build_size(b, first), build_size(b, second));
}

/* Elements of the last axis are gathered singly, so that is best done while there are few: after the other
 * axes that shrink, and before those that grow. */
AxisList resizing_order(Dims from, Dims to, int first) {
    AxisList order = {0};
    bool early[TJ_MAX_RANK] = {0};
    for (int axis = first; axis < from.count - 1; axis++) {
        Dim old = from.at[axis], wanted = to.at[axis];
        early[axis] = dim_is_const(old) && dim_is_const(wanted) && wanted.constant < old.constant;
        if (early[axis]) order.at[order.count++] = axis;
    }
    for (int axis = from.count - 1; axis >= first; axis--)
        if (!early[axis]) order.at[order.count++] = axis;
    return order;
}

/* ---- Places */

/* `covered` old elements make room for `among` new ones. */
typedef struct Spacing {
    Dim covered, among;
} Spacing;

static bool spans_corners(const Stretch *stretch) {
    return stretch->transform == TRANSFORM_ALIGN_CORNERS || stretch->transform == TRANSFORM_CROP ||
           stretch->transform == TRANSFORM_CORNER_SPACING;
}

static Spacing spacing_of(Builder *b, const Stretch *stretch) {
    Arena *arena = builder_arena(b);
    if (!spans_corners(stretch)) return (Spacing){stretch->from, at_least_one(b, stretch->to)};
    Dim gaps = dim_max(arena, dim_offset(arena, stretch->to, -1), dim_const(0));
    Dim covered = dim_mul(arena, dim_offset(arena, stretch->from, -1), dim_min(arena, gaps, dim_const(1)));
    return (Spacing){covered, at_least_one(b, gaps)};
}

static bool follows_scale(const Stretch *stretch) {
    return stretch->scale != 0 && !spans_corners(stretch);
}

/* A length in new elements as one in old elements. The division comes last, so it is the only rounding. */
static Value *in_old_elements(Builder *b, const Stretch *stretch, Value *length) {
    if (follows_scale(stretch)) return build_with(b, OP_DIV, length, stretch->scale);
    Spacing spacing = spacing_of(b, stretch);
    Value *product = build_mul(b, length, build_size_as(b, spacing.covered, dtype_of(length)));
    return build_div(b, product, build_size_as(b, spacing.among, dtype_of(length)));
}

static Value *is_single(Builder *b, const Stretch *stretch) {
    return build_with(b, OP_EQUAL, build_size(b, stretch->to), 1);
}

static Value *cropped_places(Builder *b, const Stretch *stretch, Value *numbers) {
    Value *last = build_size_as(b, dim_offset(builder_arena(b), stretch->from, -1), dtype_of(numbers));
    Value *spread = build_select(b, is_single(b, stretch), build_with(b, OP_MUL, last, 0.5),
                                 in_old_elements(b, stretch, numbers));
    return build_add(b, build_with(b, OP_MUL, spread, stretch->end - stretch->start),
                     build_with(b, OP_MUL, last, stretch->start));
}

static Value *middle_of(Builder *b, Dim extent, tj_dtype dtype) {
    return build_with(b, OP_MUL, build_size_as(b, dim_offset(builder_arena(b), extent, -1), dtype), 0.5);
}

/* The middles of the old and the new axis coincide. */
static Value *symmetric_places(Builder *b, const Stretch *stretch, Value *numbers) {
    Value *from_middle = build_sub(b, numbers, middle_of(b, stretch->to, dtype_of(numbers)));
    return build_add(b, in_old_elements(b, stretch, from_middle),
                     middle_of(b, stretch->from, dtype_of(numbers)));
}

Value *build_source_places(Builder *b, const Stretch *stretch, tj_dtype dtype) {
    Transform transform = stretch->transform;
    Value *numbers = build_cast(b, build_iota(b, stretch->to), dtype);
    if (transform == TRANSFORM_CROP) return cropped_places(b, stretch, numbers);
    if (transform == TRANSFORM_HALF_PIXEL_SYMMETRIC) return symmetric_places(b, stretch, numbers);
    if (transform == TRANSFORM_ASYMMETRIC || transform == TRANSFORM_ALIGN_CORNERS)
        return in_old_elements(b, stretch, numbers);
    Value *centres = in_old_elements(b, stretch, build_with(b, OP_ADD, numbers, 0.5));
    if (transform == TRANSFORM_TF_HALF_PIXEL) return centres;
    Value *places = build_with(b, OP_SUB, centres, 0.5);
    if (transform == TRANSFORM_PYTORCH_HALF_PIXEL)
        return build_select(b, is_single(b, stretch), build_like(b, places, 0), places);
    return places;
}

static Value *clamped_places(Builder *b, Value *places, Dim extent) {
    Value *last = build_size(b, dim_offset(builder_arena(b), extent, -1));
    return build_binary(b, OP_MIN, build_with(b, OP_MAX, build_cast(b, places, TJ_INT64), 0), last);
}

static Value *take_within(Builder *b, Value *x, Value *places, int axis) {
    return build(b, OP_TAKE, VALUES(x, places), &(Attrs){.axis = axis, .no_wrap = true});
}

Value *build_take_clamped(Builder *b, Value *x, Value *places, int axis) {
    return take_within(b, x, clamped_places(b, places, dim_of(x, axis)), axis);
}

/* ---- Weights */

/* In factors, so that the weights at whole distances are exactly one and zero for any `a`. */
Value *build_cubic_weight(Builder *b, Value *distance, double a, bool far) {
    Value *past_one = build_with(b, OP_SUB, distance, 1);
    if (far)
        return build_mul(b, build_with(b, OP_MUL, past_one, a),
                         build_square(b, build_with(b, OP_SUB, distance, 2)));
    Value *slope = build_with(b, OP_SUB, build_with(b, OP_MUL, distance, a + 2), 1);
    return build_mul(b, past_one, build_with(b, OP_SUB, build_mul(b, slope, distance), 1));
}

static Value *filter_at(Builder *b, const Filter *filter, Value *distance) {
    if (!filter->cubic) return build_from(b, OP_SUB, 1, distance);
    return build_select(b, build_with(b, OP_LESS_EQUAL, distance, 1),
                        build_cubic_weight(b, distance, filter->cubic_a, false),
                        build_cubic_weight(b, distance, filter->cubic_a, true));
}

/* How many taps an antialiasing filter has on each side of a place. */
static Dim widened_reach(Builder *b, const Stretch *stretch, int radius) {
    Arena *arena = builder_arena(b);
    if (follows_scale(stretch)) {
        double reach = ceil(radius / fmin(stretch->scale, 1));
        if (reach <= MAX_WINDOW_STEP) return dim_const((int64_t)reach);
        build_fail(b, "a scale of %g is too small for antialiasing", stretch->scale);
        return dim_const(radius);
    }
    Spacing spacing = spacing_of(b, stretch);
    return dim_max(arena, dim_ceil_div(arena, dim_scale(arena, spacing.covered, radius), spacing.among),
                   dim_const(radius));
}

static Value *both(Builder *b, Value *first, Value *second) {
    return first ? build_binary(b, OP_AND, first, second) : second;
}

/* The weights of the used taps, scaled so that those of each element add up to one. */
static Value *normalized_weights(Builder *b, TapTable taps) {
    Value *weights = build_masked(b, taps.used, taps.weights);
    Value *total = build_reduce(b, OP_REDUCE_SUM, weights, INTS(0), true);
    return build_div(b, weights,
                     build_select(b, build_with(b, OP_EQUAL, total, 0), build_like(b, total, 1), total));
}

/* `offsets` are those of the taps from the element below a place. */
static TapTable copying_where_asked(Builder *b, const Stretch *stretch, TapTable taps, Value *offsets) {
    if (!stretch->copies) return taps;
    Value *is_own = build_with(b, OP_EQUAL, offsets, 0);
    taps.places = build_select(b, stretch->copies, build_iota(b, stretch->to), taps.places);
    taps.weights = build_select(b, stretch->copies, build_cast(b, is_own, TJ_FLOAT64), taps.weights);
    if (taps.used) taps.used = build_select(b, stretch->copies, is_own, taps.used);
    return taps;
}

TapTable build_tap_table(Builder *b, const Filter *filter, const Stretch *stretch) {
    Arena *arena = builder_arena(b);
    int radius = filter->cubic ? 2 : 1;
    Dim reach = filter->antialias ? widened_reach(b, stretch, radius) : dim_const(radius);
    Value *places = build_source_places(b, stretch, TJ_FLOAT64);
    if (!filter->cubic && !filter->antialias) places = build_with(b, OP_MAX, places, 0);
    Value *offsets = build_sub(b, build_iota_along(b, dim_scale(arena, reach, 2), 0, 2),
                               build_size(b, dim_offset(arena, reach, -1)));
    Value *sources = build_add(b, build_unary(b, OP_FLOOR, places), build_cast(b, offsets, TJ_FLOAT64));
    Value *ahead = build_sub(b, sources, places);
    TapTable taps = {clamped_places(b, sources, stretch->from)};
    if (filter->antialias) {
        Value *width = build_with(b, OP_MAX, in_old_elements(b, stretch, build_like(b, places, 1)), 1);
        ahead = build_div(b, ahead, width);
        taps.used =
            both(b, build_from(b, OP_LESS, -radius, ahead), build_with(b, OP_LESS_EQUAL, ahead, radius));
    }
    if (filter->exclude_outside)
        taps.used =
            both(b, taps.used, build_binary(b, OP_EQUAL, taps.places, build_cast(b, sources, TJ_INT64)));
    taps.weights = filter_at(b, filter, build_unary(b, OP_ABS, ahead));
    if (taps.used) taps.weights = normalized_weights(b, taps);
    return copying_where_asked(b, stretch, taps, offsets);
}

/* ---- Sums */

/* A table, shaped to go with what `take` gives for it on `axis` of x. */
static Value *beside_taken(Builder *b, Value *table, const Value *x, int axis) {
    for (int i = axis + 1; i < rank_of(x); i++)
        table = build_unsqueeze(b, table, -1);
    return table;
}

Value *build_tap_sums(Builder *b, Value *x, int axis, TapTable taps) {
    Value *weights = build_cast(b, taps.weights, dtype_of(x));
    if (taps.used) {
        Value *taken =
            build_masked(b, beside_taken(b, taps.used, x, axis), take_within(b, x, taps.places, axis));
        return build_reduce(b, OP_REDUCE_SUM, build_mul(b, taken, beside_taken(b, weights, x, axis)),
                            INTS(axis), false);
    }
    /* Two or four taps are spelled out, so that the whole is a map and fuses like one. */
    Value *sums = NULL;
    for (int64_t tap = 0; builder_ok(b) && tap < dim_of(weights, 0).constant; tap++) {
        Value *taken = take_within(b, x, build_index(b, taps.places, 0, dim_const(tap)), axis);
        Value *weight = beside_taken(b, build_index(b, weights, 0, dim_const(tap)), x, axis);
        sums = build_add_present(b, sums, build_mul(b, taken, weight));
    }
    return sums;
}

Value *build_filtered_axis(Builder *b, Value *x, int axis, const Filter *filter, const Stretch *stretch) {
    if (!stretch->copies || !dim_equal(stretch->from, stretch->to))
        return build_tap_sums(b, x, axis, build_tap_table(b, filter, stretch));
    /* PyTorch's linear filter reads the element twice, with weights of one and zero, so infinity gives NaN.
     */
    return filter->antialias ? x : build_add(b, x, build_with(b, OP_MUL, x, 0));
}
