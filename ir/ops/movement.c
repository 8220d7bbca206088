/* Ops that move elements without changing them. */
#include "ir/ops/infer.h"

#include <inttypes.h>

/* The first input's dtype in the shape of the `shape` attribute. */
static bool infer_given_shape(Inference *inference) {
    if (!infer_extents(inference, "shape", inference->attrs->shape)) return false;
    inference->results[0] = type_make(inference->inputs[0]->dtype, inference->attrs->shape);
    return true;
}

/* ---- reshape */

static bool infer_reshape(Inference *inference) {
    if (!infer_given_shape(inference)) return false;
    const Type *x = inference->inputs[0], *result = &inference->results[0];
    Dim have = dim_product(inference->arena, type_dims(x));
    Dim want = dim_product(inference->arena, type_dims(result));
    return REQUIRE(inference, have, EQUAL, want, "%s has %s elements, but shape %s has %s", SHAPE_TEXT(x),
                   dim_label(have).text, SHAPE_TEXT(result), dim_label(want).text);
}

const OpRules reshape_rules = {infer_reshape};

/* ---- transpose */

static bool infer_transpose(Inference *inference) {
    const Type *x = inference->inputs[0];
    Ints axes = inference->attrs->axes;
    if (!infer_length(inference, "axes", axes.count, x->rank)) return false;
    for (int axis = 0; axis < x->rank; axis++)
        if (!ints_contain(axes, axis))
            return infer_fail(inference, "axes leave out axis %d of %s", axis, SHAPE_TEXT(x));
    inference->results[0] = *x;
    for (int axis = 0; axis < x->rank; axis++)
        inference->results[0].dims[axis] = x->dims[axes.at[axis]];
    return true;
}

const OpRules transpose_rules = {infer_transpose};

/* ---- broadcast */

static bool infer_broadcast_op(Inference *inference) {
    return infer_given_shape(inference) &&
           infer_broadcasts_to(inference, "input", inference->inputs[0], inference->attrs->shape);
}

const OpRules broadcast_rules = {infer_broadcast_op};

/* ---- slice and slice_update */

static bool check_slice_axis(Inference *inference, int axis, Dim count) {
    Arena *arena = inference->arena;
    Dim extent = inference->inputs[0]->dims[axis], start = inference->attrs->starts.at[axis];
    int64_t stride = ints_or(inference->attrs->strides, axis, 1);
    bool backwards_allowed = inference->op == OP_SLICE;
    if (stride == 0 || stride > MAX_ELEMENTS || stride < (backwards_allowed ? -MAX_ELEMENTS : 0))
        return infer_fail(inference, "stride %" PRId64 " on axis %d is out of range", stride, axis);

    Dim last = dim_add(arena, start, dim_scale(arena, dim_offset(arena, count, -1), stride));
    Dim low = stride > 0 ? start : last, end = dim_offset(arena, stride > 0 ? last : start, 1);
    /* An empty slice may start anywhere, so a bound that is not proved is multiplied by zero for it. */
    Dim nonempty = dim_min(arena, count, dim_const(1));
    if (dim_decide(arena, dim_const(0), RELATION_AT_MOST, low) != TRUTH_ALWAYS) {
        low = dim_mul(arena, low, nonempty);
        if (!REQUIRE(inference, dim_const(0), AT_MOST, low,
                     "%s elements from %s reach before the start of axis %d", dim_label(count).text,
                     dim_label(start).text, axis))
            return false;
    }
    if (dim_decide(arena, end, RELATION_AT_MOST, extent) == TRUTH_ALWAYS) return true;
    end = dim_mul(arena, end, nonempty);
    return REQUIRE(inference, end, AT_MOST, extent, "%s elements from %s reach past the end of axis %d of %s",
                   dim_label(count).text, dim_label(start).text, axis, SHAPE_TEXT(inference->inputs[0]));
}

static bool check_slice(Inference *inference, Dims shape) {
    const Attrs *attrs = inference->attrs;
    int rank = inference->inputs[0]->rank;
    if (!infer_length(inference, "the slice's shape", shape.count, rank) ||
        !infer_length(inference, "starts", attrs->starts.count, rank) ||
        (attrs->strides.count && !infer_length(inference, "strides", attrs->strides.count, rank)))
        return false;
    for (int axis = 0; axis < rank; axis++)
        if (!check_slice_axis(inference, axis, shape.at[axis])) return false;
    return true;
}

static bool infer_slice(Inference *inference) {
    return infer_given_shape(inference) && check_slice(inference, inference->attrs->shape);
}

const OpRules slice_rules = {infer_slice};

static bool infer_slice_update(Inference *inference) {
    inference->results[0] = *inference->inputs[0];
    return infer_one_dtype(inference, 0, DTYPE_ANY) &&
           check_slice(inference, type_dims(inference->inputs[1]));
}

const OpRules slice_update_rules = {infer_slice_update};

/* ---- concat */

static bool infer_concat(Inference *inference) {
    if (!infer_one_dtype(inference, 0, DTYPE_ANY) || !infer_axis(inference)) return false;
    const Type *first = inference->inputs[0];
    int joined = (int)inference->attrs->axis;
    Type *result = &inference->results[0];
    *result = *first;
    for (int i = 1; i < inference->input_count; i++) {
        const Type *part = inference->inputs[i];
        if (!infer_rank(inference, "part", part, first->rank, first->rank)) return false;
        for (int axis = 0; axis < part->rank; axis++) {
            Dim *extent = &result->dims[axis];
            if (axis == joined)
                *extent = dim_add(inference->arena, *extent, part->dims[axis]);
            else if (REQUIRE(inference, *extent, EQUAL, part->dims[axis],
                             "%s and %s cannot be joined on axis %d", SHAPE_TEXT(first), SHAPE_TEXT(part),
                             joined))
                *extent = simpler_extent(*extent, part->dims[axis]);
            else
                return false;
        }
    }
    return true;
}

const OpRules concat_rules = {infer_concat};

/* ---- pad */

static bool infer_pad(Inference *inference) {
    Arena *arena = inference->arena;
    const Attrs *attrs = inference->attrs;
    const Type *x = inference->inputs[0];
    if (!infer_mode(inference, MODES("edge", "reflect", "wrap")) ||
        !infer_length(inference, "before", attrs->before.count, x->rank) ||
        !infer_length(inference, "after", attrs->after.count, x->rank) ||
        !infer_extents(inference, "before", attrs->before) ||
        !infer_extents(inference, "after", attrs->after))
        return false;
    if (inference->input_count > 1) {
        if (attrs->mode) return infer_fail(inference, "mode \"%s\" takes no fill", attrs->mode);
        if (!infer_scalar(inference, "the fill", inference->inputs[1], x->dtype)) return false;
    }
    inference->results[0] = *x;
    for (int axis = 0; axis < x->rank; axis++) {
        Dim added = dim_add(arena, attrs->before.at[axis], attrs->after.at[axis]);
        inference->results[0].dims[axis] = dim_add(arena, x->dims[axis], added);
        Dim needed = attrs->mode ? dim_min(arena, added, dim_const(1)) : dim_const(0);
        if (attrs->mode &&
            !REQUIRE(inference, needed, AT_MOST, x->dims[axis],
                     "mode \"%s\" cannot pad the empty axis %d of %s", attrs->mode, axis, SHAPE_TEXT(x)))
            return false;
    }
    return true;
}

const OpRules pad_rules = {infer_pad};

/* ---- unfold and fold */

static bool infer_unfold(Inference *inference) {
    const Type *x = inference->inputs[0];
    Ints window = inference->attrs->window;
    int count = window.count, first = x->rank - count;
    if (count == 0) return infer_fail(inference, "window is missing");
    if (!infer_rank(inference, "input", x, count, TJ_MAX_RANK - count) || !infer_window(inference, count) ||
        !infer_window_steps(inference, count, 0))
        return false;
    Type *result = &inference->results[0];
    *result = *x;
    for (int i = 0; i < count; i++) {
        Dim size = result->dims[result->rank++] = dim_const(window.at[i]);
        if (!infer_window_count(inference, i, count, x->dims[first + i], size, &result->dims[first + i]))
            return false;
    }
    return true;
}

const OpRules unfold_rules = {infer_unfold};

static bool infer_fold(Inference *inference) {
    const Type *x = inference->inputs[0];
    Dims shape = inference->attrs->shape;
    if (shape.count == 0) return infer_fail(inference, "shape is missing");
    if (!infer_one_dtype(inference, 0, DTYPE_NUMBER) || !infer_extents(inference, "shape", shape) ||
        !infer_rank(inference, "input", x, 2 * shape.count, TJ_MAX_RANK) ||
        !infer_window_steps(inference, shape.count, 0))
        return false;
    int first = x->rank - 2 * shape.count;
    Type *result = &inference->results[0];
    *result = type_make(x->dtype, (Dims){x->dims, first});
    for (int i = 0; i < shape.count; i++) {
        Dim window = x->dims[first + shape.count + i], windows;
        if (!dim_is_const(window) || window.constant > MAX_WINDOW_STEP)
            return infer_fail(inference, "the windows of %s must be constants up to %d", SHAPE_TEXT(x),
                              MAX_WINDOW_STEP);
        if (!infer_window_count(inference, i, shape.count, shape.at[i], window, &windows) ||
            !REQUIRE(inference, x->dims[first + i], EQUAL, windows,
                     "input %s does not hold the windows of %s", SHAPE_TEXT(x), dims_label(shape).text))
            return false;
        result->dims[result->rank++] = shape.at[i];
    }
    return true;
}

const OpRules fold_rules = {infer_fold};
