/* Ops that move and index elements. What an opset lacks is built from take, select and concat. */
#include "serialize/onnx/export/emitter.h"

#include "ir/library/shapes.h"
#include "ir/loops.h"

/* ---- Shapes */

/* Reshape can find one extent itself (-1), or copy any from its input (0), which keeps the shape constant. It
 * cannot do both where an extent may be zero. */
static bool constant_reshape(const Value *x, Dims shape, int64_t *constants) {
    int symbolic = 0, copied = 0;
    for (int axis = 0; axis < shape.count; axis++) {
        if (dim_is_const(shape.at[axis])) continue;
        symbolic++;
        copied += axis < rank_of(x) && dim_equal(shape.at[axis], dim_of(x, axis));
    }
    for (int axis = 0; axis < shape.count; axis++)
        constants[axis] = dim_is_const(shape.at[axis]) ? shape.at[axis].constant
                          : copied == symbolic         ? 0
                                                       : -1;
    return copied == symbolic || symbolic == 1;
}

static void emit_reshape(Emitter *emitter, const Node *node) {
    Dims shape = node->attrs->shape;
    int64_t constants[TJ_MAX_RANK];
    bool constant = constant_reshape(node->inputs[0], shape, constants);
    const char *x = tensor_of(emitter, node->inputs[0]);
    conclude(emitter, "Reshape",
             NAMES(x, constant ? ints_tensor(emitter, (Ints){constants, shape.count})
                               : dims_tensor(emitter, shape)));
    if (!constant && emitter->opset >= FIRST_OPSET_WITH_ALLOWZERO) with_int(emitter, "allowzero", 1);
}

static void transpose_attributes(Emitter *emitter, const Node *node) {
    with_ints(emitter, "perm", node->attrs->axes);
}

static void emit_broadcast(Emitter *emitter, const Node *node) {
    const char *x = tensor_of(emitter, node->inputs[0]);
    conclude(emitter, "Expand", NAMES(x, dims_tensor(emitter, node->attrs->shape)));
}

/* ---- Slices */

static bool slice_fits(const Target *target, const Node *node) {
    const Attrs *attrs = node->attrs;
    bool cuts = false;
    for (int axis = 0; axis < attrs->shape.count; axis++) {
        if (is_whole_axis(node->inputs[0], attrs, attrs->shape, axis)) continue;
        cuts = true;
        bool plain = dims_are_const(DIMS(attrs->starts.at[axis], attrs->shape.at[axis])) &&
                     ints_or(attrs->strides, axis, 1) == 1;
        /* Slice clamps its bounds, so a reader could not tell that such an axis is 1 and may broadcast. */
        bool picks_one = dim_is(attrs->shape.at[axis], 1) && !dim_is_const(attrs->starts.at[axis]);
        if (picks_one || (!plain && target->opset < 10)) return false;
    }
    return cuts;
}

static void emit_slice(Emitter *emitter, const Node *node) {
    Arena *arena = &emitter->arena;
    const Attrs *attrs = node->attrs;
    const Value *x = node->inputs[0];
    Dim starts[TJ_MAX_RANK], ends[TJ_MAX_RANK];
    int64_t axes[TJ_MAX_RANK], steps[TJ_MAX_RANK], constant_starts[TJ_MAX_RANK], constant_ends[TJ_MAX_RANK];
    int count = 0;
    for (int axis = 0; axis < rank_of(x); axis++) {
        if (is_whole_axis(x, attrs, attrs->shape, axis)) continue;
        axes[count] = axis;
        steps[count] = ints_or(attrs->strides, axis, 1);
        starts[count] = attrs->starts.at[axis];
        ends[count] = dim_add(arena, starts[count], dim_scale(arena, attrs->shape.at[axis], steps[count]));
        /* Going down, the end can be -1, which would mean the last element. Counted from the back it is safe.
         */
        if (steps[count] < 0) ends[count] = dim_sub(arena, ends[count], dim_of(x, axis));
        if (steps[count] == -1 && dim_equal(attrs->shape.at[axis], dim_of(x, axis))) {
            /* The usual spelling of a flip, whose extent every reader can tell. */
            starts[count] = dim_const(-1);
            ends[count] = dim_const(-INT64_MAX);
        }
        constant_starts[count] = starts[count].constant;
        constant_ends[count] = ends[count].constant;
        count++;
    }
    if (emitter->opset < 10) {
        conclude_plainly(emitter, node);
        with_ints(emitter, "starts", (Ints){constant_starts, count});
        with_ints(emitter, "ends", (Ints){constant_ends, count});
        with_ints(emitter, "axes", (Ints){axes, count});
        return;
    }
    const char *inputs[5] = {tensor_of(emitter, x)};
    inputs[1] = dims_tensor(emitter, (Dims){starts, count});
    inputs[2] = dims_tensor(emitter, (Dims){ends, count});
    inputs[3] = ints_tensor(emitter, (Ints){axes, count});
    inputs[4] = ints_tensor(emitter, (Ints){steps, count});
    conclude(emitter, "Slice", (Names){inputs, COUNT_OF(inputs)});
}

/* start, start + step, ... */
static Value *build_steps(Builder *b, Dim start, Dim count, int64_t step) {
    if (dim_is(count, 1)) return build_sizes(b, DIMS(start));
    Value *steps = build_iota(b, count);
    if (step != 1) steps = build_with(b, OP_MUL, steps, (double)step);
    return dim_is(start, 0) ? steps : build_add(b, steps, build_size(b, start));
}

static Value *lower_slice(Builder *b, const Node *node) {
    const Attrs *attrs = node->attrs;
    Value *x = node->inputs[0];
    for (int axis = 0; axis < attrs->shape.count; axis++)
        if (!is_whole_axis(node->inputs[0], attrs, attrs->shape, axis))
            x = build_take(b, x,
                           build_steps(b, attrs->starts.at[axis], attrs->shape.at[axis],
                                       ints_or(attrs->strides, axis, 1)),
                           axis);
    return x;
}

/* Whether each of `offsets` is one of 0, stride, ... below `count` strides; and if so, which. */
static Value *build_on_grid(Builder *b, Value *offsets, int64_t stride, Dim count, Value **places) {
    *places = stride == 1 ? offsets : build_with(b, OP_DIV, offsets, (double)stride);
    Value *past_start = build_from(b, OP_LESS, -1, offsets);
    Value *inside =
        build_binary(b, OP_AND, past_start, build_binary(b, OP_LESS, *places, build_size(b, count)));
    if (stride == 1) return inside;
    return build_binary(b, OP_AND, inside,
                        build_binary(b, OP_EQUAL, build_with(b, OP_MUL, *places, (double)stride), offsets));
}

static Value *build_joined(Builder *b, Value *before, Value *middle, Value *after, int axis) {
    Value *parts[3];
    int count = 0;
    if (!dim_is(dim_of(before, axis), 0)) parts[count++] = before;
    parts[count++] = middle;
    if (!dim_is(dim_of(after, axis), 0)) parts[count++] = after;
    return build_concat(b, (Values){parts, count}, axis);
}

/* `x` has the update's extents on the axes before `axis`. */
static Value *update_from_axis(Builder *b, const Attrs *attrs, Value *x, Value *update, int axis) {
    if (!x || axis == rank_of(x)) return update;
    if (is_whole_axis(x, attrs, dims_of(update), axis))
        return update_from_axis(b, attrs, x, update, axis + 1);
    Arena *arena = builder_arena(b);
    Dim start = attrs->starts.at[axis], count = dim_of(update, axis), extent = dim_of(x, axis);
    int64_t stride = ints_or(attrs->strides, axis, 1);
    Value *part =
        update_from_axis(b, attrs, build_slice_axis(b, x, axis, start, count, stride), update, axis + 1);
    if (stride == 1) {
        Dim end = dim_add(arena, start, count);
        Value *before = build_narrow(b, x, axis, dim_const(0), start);
        return build_joined(b, before, part, build_narrow(b, x, axis, end, dim_sub(arena, extent, end)),
                            axis);
    }
    Value *own = build_iota(b, extent), *places;
    Value *updated = build_on_grid(b, build_sub(b, own, build_size(b, start)), stride, count, &places);
    Value *sources = build_select(b, updated, build_add(b, places, build_size(b, extent)), own);
    return build_take(b, build_concat(b, VALUES(x, part), axis), sources, axis);
}

static Value *lower_slice_update(Builder *b, const Node *node) {
    if (type_static_count(type_of(node->inputs[1])) == 0) return node->inputs[0];
    return update_from_axis(b, node->attrs, node->inputs[0], node->inputs[1], 0);
}

/* ---- Padding */

static bool pad_fits(const Target *target, const Node *node) {
    const Attrs *attrs = node->attrs;
    const Value *x = node->inputs[0];
    double fill;
    bool all_known =
        dims_are_const(attrs->before) && dims_are_const(attrs->after) &&
        (node->input_count == 1 || (value_as_number(node->inputs[1], &fill) && fill == (float)fill));
    if (rank_of(x) == 0 || (target->opset < 11 && !all_known) || attrs->mode == MODE_WRAP) return false;
    /* Reflecting to and fro is more than ONNX Runtime does. Where the extent is open, it reports that itself.
     */
    for (int axis = 0; attrs->mode == MODE_REFLECT && axis < rank_of(x); axis++) {
        int64_t extent = dim_interval(dim_of(x, axis)).high;
        if (dim_interval(attrs->before.at[axis]).low >= extent ||
            dim_interval(attrs->after.at[axis]).low >= extent)
            return false;
    }
    return true;
}

static void emit_pad(Emitter *emitter, const Node *node) {
    const Attrs *attrs = node->attrs;
    int rank = attrs->before.count;
    Dim pads[2 * TJ_MAX_RANK];
    int64_t constants[2 * TJ_MAX_RANK];
    for (int i = 0; i < 2 * rank; i++) {
        pads[i] = i < rank ? attrs->before.at[i] : attrs->after.at[i - rank];
        constants[i] = pads[i].constant;
    }
    const char *x = tensor_of(emitter, node->inputs[0]);
    double fill;
    if (emitter->opset >= 11) {
        const char *amounts = dims_tensor(emitter, (Dims){pads, 2 * rank});
        conclude(emitter, "Pad", NAMES(x, amounts, tensor_of(emitter, node_input(node, 1))));
    } else {
        conclude(emitter, "Pad", NAMES(x));
        with_ints(emitter, "pads", (Ints){constants, 2 * rank});
        if (node->input_count > 1 && value_as_number(node->inputs[1], &fill))
            with_float(emitter, "value", fill);
    }
    if (attrs->mode) with_string(emitter, "mode", mode_spelling(attrs->mode));
}

/* For each place of a padded axis, the place in the input that it copies. */
static Value *padding_sources(Builder *b, const Attrs *attrs, Dim before, Dim padded, Dim extent) {
    Arena *arena = builder_arena(b);
    Dim last = dim_offset(arena, extent, -1);
    Value *places = build_steps(b, dim_scale(arena, before, -1), padded, 1);
    if (attrs->mode == MODE_WRAP) return build_binary(b, OP_MOD, places, build_size(b, extent));
    if (attrs->mode == MODE_EDGE)
        return build_binary(b, OP_MIN, build_with(b, OP_MAX, places, 0), build_size(b, last));
    Value *period = build_size(b, dim_max(arena, dim_scale(arena, last, 2), dim_const(1)));
    Value *phase = build_binary(b, OP_MOD, places, period);
    return build_binary(b, OP_MIN, phase, build_sub(b, period, phase));
}

static Value *build_margin(Builder *b, Value *fill, const Value *x, int axis, Dim extent) {
    Type margin = type_with_extent(x, axis, extent);
    return build_broadcast(b, fill, type_dims(&margin));
}

static Value *lower_pad(Builder *b, const Node *node) {
    const Attrs *attrs = node->attrs;
    Value *x = node->inputs[0];
    for (int axis = 0; x && axis < rank_of(x); axis++) {
        Dim before = attrs->before.at[axis], after = attrs->after.at[axis];
        if (dim_is(before, 0) && dim_is(after, 0)) continue;
        if (attrs->mode) {
            x = build_take(b, x,
                           padding_sources(b, attrs, before, dim_of(node->results[0], axis), dim_of(x, axis)),
                           axis);
            continue;
        }
        Value *fill = node->input_count > 1 ? node->inputs[1] : build_like(b, x, 0);
        Value *leading = build_margin(b, fill, x, axis, before);
        x = build_joined(b, leading, x, build_margin(b, fill, x, axis, after), axis);
    }
    return x;
}

/* ---- Windows */

static Value *lower_unfold(Builder *b, const Node *node) {
    const Attrs *attrs = node->attrs;
    Value *x = node->inputs[0];
    for (int i = 0, axis = rank_of(x) - attrs->window.count; i < attrs->window.count; i++, axis++) {
        Value *starts =
            build_steps(b, dim_const(0), dim_of(node->results[0], axis), ints_or(attrs->strides, i, 1));
        Value *taps =
            build_steps(b, dim_const(0), dim_const(attrs->window.at[i]), ints_or(attrs->dilations, i, 1));
        x = build_take(b, x, build_add(b, build_unsqueeze(b, starts, 1), taps), axis);
        x = build_move_axis(b, x, axis + 1, -1);
    }
    return x;
}

/* Each element of the result gathers what the windows over it hold, which needs no scatter. The last two axes
 * of `x` are the windows and their taps; they become one axis of `extent`. */
static Value *fold_last_axes(Builder *b, Value *x, Dim extent, int64_t stride, int64_t dilation) {
    Dim count = dim_of(x, -2), window = dim_of(x, -1);
    Value *reach = build_steps(b, dim_const(0), window, dilation), *windows;
    Value *offsets = build_sub(b, build_unsqueeze(b, build_iota(b, extent), 1), reach);
    Value *covered = build_on_grid(b, offsets, stride, count, &windows);
    Value *firsts = build_mul(b, windows, build_size(b, window));
    Value *sources = build_masked(b, covered, build_add(b, firsts, build_iota(b, window)));
    if (!builder_ok(b)) return NULL;
    Type flat = type_with_extent(x, rank_of(x) - 2, dim_mul(builder_arena(b), count, window));
    flat.rank--;
    Value *parts = build_take(b, build_reshape(b, x, type_dims(&flat)), sources, -1);
    return build_reduce(b, OP_REDUCE_SUM, build_masked(b, covered, parts), INTS(-1), false);
}

static Value *lower_fold(Builder *b, const Node *node) {
    const Attrs *attrs = node->attrs;
    if (type_static_count(type_of(node->inputs[0])) == 0) return build_zeros_like(b, node->results[0]);
    Value *x = build_widened(b, node->inputs[0]);
    int first = rank_of(x) - 2 * attrs->shape.count;
    for (int i = attrs->shape.count - 1; i >= 0; i--) {
        x = fold_last_axes(b, build_move_axis(b, x, first + i, -2), attrs->shape.at[i],
                           ints_or(attrs->strides, i, 1), ints_or(attrs->dilations, i, 1));
        x = build_move_axis(b, x, -1, first + i);
    }
    return x;
}

/* ---- Indexing */

/* Negative indices came with opset 11. */
static const char *indices_tensor(Emitter *emitter, const Node *node) {
    const Value *indices = node->inputs[1];
    const char *given = tensor_of(emitter, indices);
    if (emitter->opset >= 11) return given;
    const char *extent = dim_scalar(emitter, dim_of(node->inputs[0], (int)node->attrs->axis));
    const char *from_front = compute(emitter, "Add", NAMES(given, extent), *type_of(indices));
    const char *negative = compute(emitter, "Less", NAMES(given, dim_scalar(emitter, dim_const(0))),
                                   type_make(TJ_BOOL, dims_of(indices)));
    return compute(emitter, "Where", NAMES(negative, from_front, given), *type_of(indices));
}

static void emit_indexing(Emitter *emitter, const Node *node) {
    const char *x = tensor_of(emitter, node->inputs[0]), *indices = indices_tensor(emitter, node);
    const char *name =
        node->op == OP_SCATTER && emitter->opset < 11 ? "Scatter" : export_rule(node->op)->name;
    conclude(emitter, name, NAMES(x, indices, tensor_of(emitter, node_input(node, 2))));
    with_int(emitter, "axis", node->attrs->axis);
    if (node->attrs->mode) with_string(emitter, "reduction", mode_spelling(node->attrs->mode));
}

static Value *lower_gather(Builder *b, const Node *node) {
    Value *x = node->inputs[0], *indices = node->inputs[1], *places = build_int(b, TJ_INT64, 0);
    for (int axis = 0; axis < rank_of(x); axis++) {
        /* Taking from a list of the places gives negative indices their meaning, and wrong ones their error.
         */
        Value *along = axis == node->attrs->axis
                           ? build_take(b, build_iota(b, dim_of(x, axis)), indices, 0)
                           : build_iota_along(b, dim_of(indices, axis), axis, rank_of(x));
        places = build_add(b, build_mul(b, places, build_size(b, dim_of(x, axis))), along);
    }
    return build_take(b, build_flatten(b, x), places, 0);
}

enum { OPSET_OF_COMBINING_SCATTER = 16, OPSET_OF_COMPARING_SCATTER = 18 };

static int first_opset_of_scatter(const Attrs *attrs) {
    if (attrs->mode == MODE_MIN || attrs->mode == MODE_MAX) return OPSET_OF_COMPARING_SCATTER;
    return attrs->mode ? OPSET_OF_COMBINING_SCATTER : 0;
}

static bool scatter_fits(const Target *target, const Node *node) {
    bool combines_halves =
        node->attrs->mode && dtype_widened(dtype_of(node->inputs[0])) != dtype_of(node->inputs[0]);
    return target->opset >= first_opset_of_scatter(node->attrs) && !combines_halves;
}

static Op combining_op(const Attrs *attrs) {
    switch (attrs->mode) {
    case MODE_ADD: return OP_ADD;
    case MODE_MUL: return OP_MUL;
    case MODE_MIN: return OP_MIN;
    default: return OP_MAX;
    }
}

/* The indices, checked and counted from the front. Slices that share theirs have them only once. */
static Value *distinct_lines_of_indices(Builder *b, const Node *node) {
    Value *indices = node->inputs[1];
    int axis = (int)node->attrs->axis;
    if (indices->node && indices->node->op == OP_BROADCAST) {
        Value *shared = build_leading_axes(b, indices->node->inputs[0], rank_of(indices));
        indices =
            build_broadcast(b, shared, dims_spliced(b, dims_of(shared), axis, DIMS(dim_of(indices, axis))));
    }
    return build(b, OP_TAKE, VALUES(build_iota(b, dim_of(node->inputs[0], axis)), indices),
                 &(Attrs){.no_wrap = node->attrs->no_wrap});
}

/* The indices are in order. Each iteration doubles the stretch of its run that an update has taken in, so the
 * first of each run ends with them all. */
static Value *combine_runs(Builder *b, const Attrs *attrs, Value *indices, Value *updates) {
    int axis = (int)attrs->axis;
    Dim count = dim_of(indices, axis);
    Value *one = build_int(b, TJ_INT64, 1), *next[2] = {0}, *go = NULL;
    if (!builder_ok(b)) return NULL;
    LoopBody body;
    if (body_begin(b, &body, (Type[]){*type_of(updates), *type_of(one)}, 2)) {
        Value *own = body.carried[0], *distance = body.carried[1], *places = build_iota(b, count);
        Value *later = build_add(b, places, distance);
        Value *exists = build_binary(b, OP_LESS, later, build_size(b, count));
        later = build_select(b, exists, later, places);
        Value *joins = build_binary(b, OP_AND, build_along_axis(b, exists, axis, rank_of(indices)),
                                    build_binary(b, OP_EQUAL, indices, build_take(b, indices, later, axis)));
        Value *joined = build_binary(b, combining_op(attrs), own, build_take(b, own, later, axis));
        next[0] = build_select(b, joins, joined, own);
        next[1] = build_add(b, distance, distance);
        go = build_reduce_all(b, OP_REDUCE_MAX, joins);
    }
    body_end(b, &body, go, (Values){next, 2});
    Node *loop =
        build_loop(b, build_size(b, count), build_int(b, TJ_BOOL, true), VALUES(updates, one), body.block);
    return loop ? loop->results[0] : NULL;
}

/* With the updates to each place combined beforehand, a scatter that replaces can apply them. Those that have
 * been taken in go to a spare place. */
static Value *scatter_by_sorting(Builder *b, const Node *node, Value *x, Value *updates) {
    int axis = (int)node->attrs->axis;
    Attrs along = {.axis = axis};
    Dims shape = dims_of(node->inputs[1]);
    Dim extent = dim_of(node->inputs[0], axis);
    Value *indices = distinct_lines_of_indices(b, node),
          *order = build(b, OP_ARGSORT, VALUES(indices), &along);
    indices = build(b, OP_GATHER, VALUES(indices, order), &along);
    updates = build(b, OP_GATHER, VALUES(updates, build_broadcast(b, order, shape)), &along);
    Value *totals = build_binary(b, combining_op(node->attrs),
                                 build(b, OP_GATHER, VALUES(x, build_broadcast(b, indices, shape)), &along),
                                 combine_runs(b, node->attrs, indices, updates));
    Value *spare = build_size(b, extent);
    Value *previous = build_narrow(b, build_pad_axis(b, indices, axis, dim_const(1), dim_const(0), spare),
                                   axis, dim_const(0), shape.at[axis]);
    Value *places = build_select(b, build_binary(b, OP_EQUAL, indices, previous), spare, indices);
    x = build_pad_axis(b, x, axis, dim_const(0), dim_const(1), NULL);
    x = build(b, OP_SCATTER, VALUES(x, build_broadcast(b, places, shape), totals), &along);
    return build_narrow(b, x, axis, dim_const(0), extent);
}

static Value *lower_scatter(const Target *target, const Node *node) {
    Builder *b = target->b;
    Value *x = build_widened(b, node->inputs[0]), *updates = build_widened(b, node->inputs[2]);
    if (target->opset < first_opset_of_scatter(node->attrs)) return scatter_by_sorting(b, node, x, updates);
    return build(b, OP_SCATTER, VALUES(x, node->inputs[1], updates), node->attrs);
}

enum { INDICES = 1 << 1 };

/* Columns: operator, first opset, dtypes, first opset with bfloat16, first opset with integers. */
const Rule movement_export_rules[] = {
    {OP_RESHAPE, "Reshape", 0, COMPUTABLE, .flags = RULE_MOVES, .emit = emit_reshape},
    {OP_TRANSPOSE, "Transpose", 0, COMPUTABLE, .flags = RULE_MOVES, .attributes = transpose_attributes},
    {OP_BROADCAST, "Expand", 0, COMPUTABLE, .emit = emit_broadcast},
    {OP_SLICE, "Slice", 0, COMPUTABLE, .flags = RULE_MOVES, .fits = slice_fits, .emit = emit_slice,
     .lower = lower_slice},
    {OP_SLICE_UPDATE, .lower = lower_slice_update},
    {OP_CONCAT, "Concat", 0, COMPUTABLE, .flags = RULE_MOVES, .attributes = axis_attribute},
    {OP_PAD, "Pad", 0, NUMBERS, 13, 11, .flags = RULE_IGNORES_SIGN, .fits = pad_fits, .emit = emit_pad,
     .lower = lower_pad},
    {OP_UNFOLD, .lower = lower_unfold},
    {OP_FOLD, .lower = lower_fold},
    {OP_TAKE, "Gather", 0, COMPUTABLE, .flags = RULE_MOVES, .other_inputs = INDICES, .emit = emit_indexing},
    {OP_GATHER, "GatherElements", 11, COMPUTABLE, .flags = RULE_MOVES, .other_inputs = INDICES,
     .emit = emit_indexing, .lower = lower_gather},
    {OP_SCATTER, "ScatterElements", 0, FLOATS | INTEGERS, .other_inputs = INDICES, .fits = scatter_fits,
     .emit = emit_indexing, .lower_for_opset = lower_scatter},
    {OP_COUNT},
};
