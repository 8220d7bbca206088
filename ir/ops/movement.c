/* Ops that move elements without changing them. */
#include "ir/ops/formula.h"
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

static bool reshape_gradient(Backward *backward) {
    Dims shape = dims_of(backward->node->inputs[0]);
    return give_gradients(backward, VALUES(build_reshape(backward->b, backward->result_gradients[0], shape)));
}

const OpRules reshape_rules = {infer_reshape, NULL, reshape_gradient};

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

static bool transpose_gradient(Backward *backward) {
    Ints axes = backward->node->attrs->axes;
    AxisList inverse = {.count = axes.count};
    for (int i = 0; i < axes.count; i++)
        inverse.at[axes.at[i]] = i;
    return give_gradients(
        backward, VALUES(build_transpose(backward->b, backward->result_gradients[0], axes_of(&inverse))));
}

const OpRules transpose_rules = {infer_transpose, NULL, transpose_gradient};

/* ---- broadcast */

static bool infer_broadcast_op(Inference *inference) {
    return infer_given_shape(inference) &&
           infer_broadcasts_to(inference, "input", inference->inputs[0], inference->attrs->shape);
}

static bool broadcast_gradient(Backward *backward) {
    return give_gradients(backward, VALUES(backward->result_gradients[0]));
}

const OpRules broadcast_rules = {infer_broadcast_op, NULL, broadcast_gradient};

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
    if (dim_is(extent, 0) && !dim_is_const(start))
        return infer_require_when_run(inference, end, extent,
                                      "the slice reaches past the end of an empty axis");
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

static bool slice_gradient(Backward *backward) {
    Builder *b = backward->b;
    Arena *arena = builder_arena(b);
    const Attrs *attrs = backward->node->attrs;
    Value *g = backward->result_gradients[0];
    Dim starts[TJ_MAX_RANK];
    int64_t strides[TJ_MAX_RANK];
    for (int axis = 0; axis < attrs->starts.count; axis++) {
        starts[axis] = attrs->starts.at[axis];
        strides[axis] = ints_or(attrs->strides, axis, 1);
        if (strides[axis] > 0) continue;
        Dim steps = dim_offset(arena, attrs->shape.at[axis], -1);
        starts[axis] = dim_add(arena, starts[axis], dim_scale(arena, steps, strides[axis]));
        strides[axis] = -strides[axis];
        g = build_flip(b, g, axis);
    }
    Attrs rising = {.starts = {starts, attrs->starts.count}, .strides = {strides, attrs->strides.count}};
    Value *zeros = build_zeros_like(b, backward->node->inputs[0]);
    return give_gradients(backward, VALUES(build(b, OP_SLICE_UPDATE, VALUES(zeros, g), &rising)));
}

const OpRules slice_rules = {infer_slice, NULL, slice_gradient};

static bool infer_slice_update(Inference *inference) {
    inference->results[0] = *inference->inputs[0];
    return infer_one_dtype(inference, 0, DTYPE_ANY) &&
           check_slice(inference, type_dims(inference->inputs[1]));
}

static bool slice_update_gradient(Backward *backward) {
    Builder *b = backward->b;
    Value *update = backward->node->inputs[1], *g = backward->result_gradients[0];
    Attrs attrs = *backward->node->attrs;
    attrs.shape = dims_of(update);
    /* The gradient is read before it is updated, so that this can be done in place. */
    Value *for_update = build(b, OP_SLICE, VALUES(g), &attrs);
    Value *for_x = build(b, OP_SLICE_UPDATE, VALUES(g, build_zeros_like(b, update)), backward->node->attrs);
    return give_gradients(backward, VALUES(for_x, for_update));
}

const OpRules slice_update_rules = {infer_slice_update, NULL, slice_update_gradient};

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

static bool concat_gradient(Backward *backward) {
    Builder *b = backward->b;
    int axis = (int)backward->node->attrs->axis;
    Dim start = dim_const(0);
    for (int i = 0; i < backward->node->input_count; i++) {
        Dim extent = dim_of(backward->node->inputs[i], axis);
        if (backward->wanted[i])
            backward->input_gradients[i] =
                build_narrow(b, backward->result_gradients[0], axis, start, extent);
        start = dim_add(builder_arena(b), start, extent);
    }
    return builder_ok(b);
}

const OpRules concat_rules = {infer_concat, NULL, concat_gradient};

/* ---- pad */

static bool infer_single_pass(Inference *inference, int axis) {
    Arena *arena = inference->arena;
    const Attrs *attrs = inference->attrs;
    Dim most = dim_max(arena, attrs->before.at[axis], attrs->after.at[axis]);
    Dim extent = inference->inputs[0]->dims[axis];
    if (!attrs->no_wrap || dim_is(most, 0)) return true;
    if (attrs->mode == MODE_REFLECT)
        return REQUIRE(inference, dim_offset(arena, most, 1), AT_MOST, extent,
                       "a reflection must be shorter than its axis, and %s is not shorter than %s",
                       dim_label(most).text, dim_label(extent).text);
    return attrs->mode != MODE_WRAP ||
           REQUIRE(inference, most, AT_MOST, extent,
                   "a padding of %s would wrap around an axis of %s more than once", dim_label(most).text,
                   dim_label(extent).text);
}

static bool infer_pad(Inference *inference) {
    Arena *arena = inference->arena;
    const Attrs *attrs = inference->attrs;
    const Type *x = inference->inputs[0];
    if (!infer_mode(inference, MODES(MODE_EDGE, MODE_REFLECT, MODE_WRAP)) ||
        !infer_length(inference, "before", attrs->before.count, x->rank) ||
        !infer_length(inference, "after", attrs->after.count, x->rank) ||
        !infer_extents(inference, "before", attrs->before) ||
        !infer_extents(inference, "after", attrs->after))
        return false;
    if (inference->input_count > 1) {
        if (attrs->mode)
            return infer_fail(inference, "mode \"%s\" takes no fill", mode_spelling(attrs->mode));
        if (!infer_scalar(inference, "the fill", inference->inputs[1], x->dtype)) return false;
    }
    inference->results[0] = *x;
    for (int axis = 0; axis < x->rank; axis++) {
        Dim added = dim_add(arena, attrs->before.at[axis], attrs->after.at[axis]);
        inference->results[0].dims[axis] = dim_add(arena, x->dims[axis], added);
        Dim needed = attrs->mode ? dim_min(arena, added, dim_const(1)) : dim_const(0);
        if (attrs->mode && !REQUIRE(inference, needed, AT_MOST, x->dims[axis],
                                    "mode \"%s\" cannot pad the empty axis %d of %s",
                                    mode_spelling(attrs->mode), axis, SHAPE_TEXT(x)))
            return false;
        if (!infer_single_pass(inference, axis)) return false;
    }
    return true;
}

/* Adds to `total` the `count` elements of `g` from `from`, mirrored, at `to`. */
static Value *add_mirrored(Builder *b, Value *total, Value *g, int axis, Dim from, Dim count, Dim to) {
    if (dim_is(count, 0)) return total;
    Dim before[TJ_MAX_RANK] = {{0}}, after[TJ_MAX_RANK] = {{0}};
    before[axis] = to;
    after[axis] = dim_sub(builder_arena(b), dim_of(total, axis), dim_add(builder_arena(b), to, count));
    Value *mirrored = build_flip(b, build_narrow(b, g, axis, from, count), axis);
    return build_add(b, total, build_padded(b, mirrored, before, after, NULL));
}

static bool is_below(Arena *arena, Dim a, Dim b) {
    return dim_decide(arena, b, RELATION_AT_MOST, a) == TRUTH_NEVER;
}

/* The gradient of padding one axis with copies of the data. */
static Value *copying_pad_gradient(Builder *b, const Node *node, int axis, Value *g) {
    Arena *arena = builder_arena(b);
    Dim extent = dim_of(node->inputs[0], axis), before = node->attrs->before.at[axis],
        after = node->attrs->after.at[axis];
    if (dim_is(before, 0) && dim_is(after, 0)) return g;
    Value *total = build_narrow(b, g, axis, before, extent);
    if (node->attrs->mode == MODE_REFLECT && is_below(arena, before, extent) &&
        is_below(arena, after, extent)) {
        total = add_mirrored(b, total, g, axis, dim_const(0), before, dim_const(1));
        return add_mirrored(b, total, g, axis, dim_add(arena, before, extent), after,
                            dim_offset(arena, dim_sub(arena, extent, after), -1));
    }
    Value *sources = build(b, OP_PAD, VALUES(build_iota(b, extent)),
                           &(Attrs){.before = DIMS(before), .after = DIMS(after), .mode = node->attrs->mode});
    return build_take_gradient(b, total, sources, axis, g);
}

static bool pad_gradient(Backward *backward) {
    Builder *b = backward->b;
    const Node *node = backward->node;
    Value *x = node->inputs[0];
    if (node->attrs->mode) {
        Value *g = wide_gradient(backward);
        for (int axis = 0; axis < rank_of(x); axis++)
            g = copying_pad_gradient(b, node, axis, g);
        return give_gradients(backward, VALUES(g));
    }
    Value *g = backward->result_gradients[0];
    Attrs data = {.starts = node->attrs->before};
    if (node->input_count > 1 && backward->wanted[1])
        backward->input_gradients[1] = build(b, OP_SLICE_UPDATE, VALUES(g, build_zeros_like(b, x)), &data);
    data.shape = dims_of(x);
    return give_gradients(backward, VALUES(build(b, OP_SLICE, VALUES(g), &data)));
}

const OpRules pad_rules = {infer_pad, NULL, pad_gradient};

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

static bool unfold_gradient(Backward *backward) {
    const Attrs *attrs = backward->node->attrs;
    Dims whole = dims_of(backward->node->inputs[0]);
    Attrs folding = {.shape = {whole.at + whole.count - attrs->window.count, attrs->window.count},
                     .strides = attrs->strides,
                     .dilations = attrs->dilations};
    return give_gradients(
        backward, VALUES(build(backward->b, OP_FOLD, VALUES(backward->result_gradients[0]), &folding)));
}

const OpRules unfold_rules = {infer_unfold, NULL, unfold_gradient};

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

static bool fold_gradient(Backward *backward) {
    const Attrs *attrs = backward->node->attrs;
    int count = attrs->shape.count;
    int64_t window[TJ_MAX_RANK];
    for (int i = 0; i < count; i++)
        window[i] = dim_of(backward->node->inputs[0], i - count).constant;
    Attrs unfolding = {.window = {window, count}, .strides = attrs->strides, .dilations = attrs->dilations};
    return give_gradients(
        backward, VALUES(build(backward->b, OP_UNFOLD, VALUES(backward->result_gradients[0]), &unfolding)));
}

const OpRules fold_rules = {infer_fold, NULL, fold_gradient};
