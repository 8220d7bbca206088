/* Operators that cut, join or pad along axes. */
#include "ir/library/padding.h"
#include "serialize/onnx/import/operators/shared.h"

#include "ir/library/indexing.h"

/* An int64 vector: an input from opset `since` on, and an attribute before. */
static Value *list_operand(Site *s, int index, int since, const char *attribute) {
    if (s->opset >= since) return build_flatten(s->b, build_cast(s->b, operand(s, index), TJ_INT64));
    require_attribute(s, attribute);
    return build_sizes(s->b, dims_of_ints(s->b, attribute_ints(s, attribute)));
}

Value *translate_concat(Site *s) {
    int count;
    Value **parts = operands_from(s, 0, &count);
    if (s->opset >= 4) require_attribute(s, "axis");
    return build_concat(s->b, (Values){parts, count}, attribute_int(s, "axis", 1));
}

/* ---- Split */

Value **cut_pieces(Site *s, Value *x, int axis, Dims sizes) {
    Value **pieces = ARENA_NEW(s->arena, Value *, sizes.count);
    Dim start = dim_const(0);
    for (int i = 0; i < sizes.count && site_ok(s); i++) {
        pieces[i] = build_narrow(s->b, x, axis, start, sizes.at[i]);
        start = dim_add(s->arena, start, sizes.at[i]);
    }
    return require_size(s->b, start, RELATION_EQUAL, dim_of(x, axis), "the pieces must add up to the axis")
               ? pieces
               : NULL;
}

/* From opset 18 the last piece may be smaller. */
static Dims equal_pieces(Site *s, Dim extent, int count) {
    if (s->opset < 18) return dims_repeated(s->b, dim_div(s->arena, extent, dim_const(count)), count);
    Dim size = dim_ceil_div(s->arena, extent, dim_const(count));
    Dim last = dim_sub(s->arena, extent, dim_scale(s->arena, size, count - 1));
    return dims_joined(s->b, dims_repeated(s->b, size, count - 1), DIMS(last));
}

Value *translate_split(Site *s) {
    Value *x = operand(s, 0);
    int axis = attribute_axis(s, "axis", 0, rank_of(x));
    Dims sizes = has_operand(s, 1) ? extents_in(s, operand(s, 1), "the sizes")
                                   : dims_of_ints(s->b, attribute_ints(s, "split"));
    if (sizes.count == 0) sizes = equal_pieces(s, dim_of(x, axis), s->output_count);
    site_require(s, attribute_int(s, "num_outputs", s->output_count) == s->output_count,
                 "num_outputs is not the number of outputs");
    if (!require_length(s->b, "the list of sizes", sizes.count, s->output_count)) return NULL;
    Value **pieces = cut_pieces(s, x, axis, sizes);
    for (int i = 0; pieces && i < sizes.count; i++)
        set_output(s, i, pieces[i]);
    return NULL;
}

/* ---- Slice */

/* In atoms. A longer expression gets a symbol of its own, or slices of slices would multiply them. */
enum { LONGEST_BOUND = 24 };

/* A start or end, counted from the front. Where it is known as a dimension it is not clamped yet, which keeps
 * the expressions short. */
static Dim slice_bound(Site *s, Value *bounds, int index, Dim extent) {
    Builder *b = s->b;
    Arena *arena = s->arena;
    Value *bound = build_index(b, bounds, 0, dim_const(index));
    Dims known;
    if (folded_dims(s, bound, &known) && known.count == 1) {
        Dim place = known.at[0];
        if (dim_is_const(place) && place.constant >= MAX_ELEMENTS) return extent;
        if (dim_is_const(place) && place.constant < -MAX_ELEMENTS) return dim_const(-1);
        Dim below_zero = dim_max(arena, dim_scale(arena, place, -1), dim_const(0));
        Dim counted = dim_add(arena, place, dim_mul(arena, extent, dim_min(arena, below_zero, dim_const(1))));
        if (dim_is_const(place) || dim_is_const(counted) || counted.sum->size <= LONGEST_BOUND)
            return counted;
    }
    Value *size = build_size(b, extent);
    bound = build_select(b, build_with(b, OP_LESS, bound, 0), build_add(b, bound, size), bound);
    bound = build(b, OP_CLAMP, VALUES(bound, build_like(b, bound, -1), size), NULL);
    return dim_offset(arena, extent_in(s, build_with(b, OP_ADD, bound, 1), "a bound of the slice"), -1);
}

static Value *slice_between(Site *s, Value *x, int axis, Dim start, Dim end, int64_t step) {
    Arena *arena = s->arena;
    Dim zero = dim_const(0), extent = dim_of(x, axis), span;
    start = dim_max(arena, start, zero);
    if (step > 0) {
        span = dim_sub(arena, dim_min(arena, end, extent), start);
    } else {
        start = dim_min(arena, start, dim_offset(arena, extent, -1));
        span = dim_sub(arena, start, dim_max(arena, end, dim_const(-1)));
    }
    int64_t stride = step > 0 ? min_int(step, MAX_ELEMENTS) : -max_int(step, -MAX_ELEMENTS);
    Dim count = dim_ceil_div(arena, dim_max(arena, span, zero), dim_const(stride));
    if (dim_decide(arena, count, RELATION_AT_MOST, dim_const(1)) == TRUTH_ALWAYS) stride = step = 1;
    return build_slice_axis(s->b, x, axis, start, count, step > 0 ? stride : -stride);
}

Value *translate_slice(Site *s) {
    Value *x = operand(s, 0), *starts = list_operand(s, 1, 10, "starts"),
          *ends = list_operand(s, 2, 10, "ends");
    int count = (int)min_int(known_extent(s, dim_of(starts, 0), "the number of starts"), TJ_MAX_RANK + 1);
    Ints axes = ints_from(s, 3, "axes"), steps = ints_from(s, 4, "steps");
    axes = normalized_axes(s->b, axes.count ? axes : ints_counting(s->b, 0, count), rank_of(x));
    require_length(s->b, "the list of axes", axes.count, count);
    require_size(s->b, dim_of(ends, 0), RELATION_EQUAL, dim_const(count),
                 "there must be an end for each start");
    if (steps.count) require_length(s->b, "the list of steps", steps.count, count);
    for (int i = 0; i < count && site_ok(s); i++) {
        int axis = (int)axes.at[i];
        Dim start = slice_bound(s, starts, i, dim_of(x, axis)),
            end = slice_bound(s, ends, i, dim_of(x, axis));
        if (site_require(s, ints_or(steps, i, 1) != 0, "a step is zero"))
            x = slice_between(s, x, axis, start, end, ints_or(steps, i, 1));
    }
    return x;
}

/* ---- Pad */

/* Where the amounts are known only when running, each extent of the result is one symbol, so that products of
 * them stay short. */
static void read_amounts(Site *s, Padding *padding, int axis, Dim extent, Value *front, Value *back) {
    Builder *b = s->b;
    Value *whole = build_size(b, extent), *skipped = build_unary(b, OP_NEG, build_with(b, OP_MIN, front, 0));
    Value *remaining = build_add(b, build_sub(b, whole, skipped), build_with(b, OP_MIN, back, 0));
    Dim start = extent_in(s, skipped, "the cut"), kept = extent_in(s, remaining, "what the cut leaves");
    Dim padded = extent_in(s, build_add(b, build_add(b, whole, front), back), "the padded extent");
    Dim added = extent_in(s, build_with(b, OP_MAX, front, 0), "the padding");
    padding->before[axis] = (PadAmount){added, start};
    padding->after[axis] = (PadAmount){dim_sub(s->arena, padded, dim_add(s->arena, kept, added)),
                                       dim_sub(s->arena, extent, dim_add(s->arena, start, kept))};
}

Value *translate_pad(Site *s) {
    Builder *b = s->b;
    Value *x = operand(s, 0), *fill = frozen_operand(s, 2);
    Padding padding = {attribute_choice(s, "mode", CHOICES("constant", "reflect", "edge", "wrap"))};
    Value *amounts = list_operand(s, 1, 11, s->opset < 2 ? "paddings" : "pads");
    if (find_attribute(s, "value")) fill = build_like(b, x, attribute_real(s, "value", 0));
    if (fill && padding.mode == PAD_CONSTANT && type_static_count(type_of(fill)) != 0)
        padding.fill = build_as_scalar(b, fill);
    Ints axes = axes_or_all(s, ints_from(s, 3, "axes"), rank_of(x));
    require_size(b, dim_of(amounts, 0), RELATION_EQUAL, dim_const(2 * axes.count),
                 "there must be two pads for each axis");
    for (int i = 0; i < axes.count && site_ok(s); i++) {
        int axis = (int)axes.at[i];
        Value *front = build_index(b, amounts, 0, dim_const(i));
        read_amounts(s, &padding, axis, dim_of(x, axis), front,
                     build_index(b, amounts, 0, dim_const(axes.count + i)));
    }
    return build_pad(b, x, &padding);
}

Value *translate_center_crop_pad(Site *s) {
    Arena *arena = s->arena;
    Value *x = operand(s, 0);
    Dims shape = extents_in(s, operand(s, 1), "the shape");
    Ints axes = axes_or_all(s, attribute_ints(s, "axes"), rank_of(x));
    if (!require_length(s->b, "the shape", shape.count, axes.count)) return NULL;
    for (int i = 0; i < axes.count; i++) {
        int axis = (int)axes.at[i];
        Dim two = dim_const(2), kept = dim_min(arena, dim_of(x, axis), shape.at[i]);
        x = build_narrow(s->b, x, axis, dim_div(arena, dim_sub(arena, dim_of(x, axis), kept), two), kept);
        Dim added = dim_sub(arena, shape.at[i], kept), before = dim_div(arena, added, two);
        x = build_pad_axis(s->b, x, axis, before, dim_sub(arena, added, before), NULL);
    }
    return x;
}

/* ---- Trilu */

Value *translate_trilu(Site *s) {
    Builder *b = s->b;
    Value *x = operand(s, 0);
    if (!require_rank(b, "the input", x, 2, TJ_MAX_RANK)) return NULL;
    Value *k = has_operand(s, 1) ? build_as_scalar(b, operand(s, 1)) : build_int(b, TJ_INT64, 0);
    return build_triangle(b, x, k, attribute_int(s, "upper", 1));
}
