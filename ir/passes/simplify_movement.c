/* Rules for ops that move elements: chains become one step, and a step that moves nothing goes. */
#include "ir/compose.h"
#include "ir/ops/formula.h"
#include "ir/ops/infer.h"
#include "ir/passes/simplify.h"
#include "support/integers.h"

/* A limit keeps a long chain of concats from being copied at each of its links. */
enum { MOST_MERGED_PARTS = 64 };

static Value *reshaped_like_result(Builder *b, Value *x, const Node *node) {
    return build_reshape(b, x, dims_of(node->results[0]));
}

/* reshape(reshape(x)) -> reshape(x), and a reshape to the same shape -> x */
static Value *merge_reshapes(Builder *b, const Node *node) {
    const Node *inner = fitting_source(b, node->inputs[0], OP_RESHAPE);
    if (inner) return reshaped_like_result(b, inner->inputs[0], node);
    return dims_equal(dims_of(node->inputs[0]), node->attrs->shape) ? node->inputs[0] : NULL;
}

/* transpose(transpose(x)) -> transpose(x) */
static Value *merge_transposes(Builder *b, const Node *node) {
    const Node *inner = made_by(node->inputs[0], OP_TRANSPOSE);
    if (!inner) return NULL;
    Ints outer = node->attrs->axes;
    int64_t axes[TJ_MAX_RANK];
    for (int i = 0; i < outer.count; i++)
        axes[i] = inner->attrs->axes.at[outer.at[i]];
    return build_transpose(b, inner->inputs[0], (Ints){axes, outer.count});
}

/* A transpose that moves only axes of extent 1 -> reshape */
static Value *transpose_by_reshaping(Builder *b, const Node *node) {
    int64_t previous = -1;
    for (int i = 0; i < node->attrs->axes.count; i++) {
        int64_t axis = node->attrs->axes.at[i];
        if (dim_is(dim_of(node->inputs[0], (int)axis), 1)) continue;
        if (axis < previous) return NULL;
        previous = axis;
    }
    return reshaped_like_result(b, node->inputs[0], node);
}

/* broadcast(broadcast(x)) -> broadcast(x), and a broadcast to the same shape -> x */
static Value *merge_broadcasts(Builder *b, const Node *node) {
    const Node *inner = fitting_source(b, node->inputs[0], OP_BROADCAST);
    if (inner) return inner->inputs[0];
    return dims_equal(dims_of(node->inputs[0]), node->attrs->shape) ? node->inputs[0] : NULL;
}

/* Moving the elements of a broadcast scalar -> that scalar */
static Value *move_scalar(Builder *b, const Node *node) {
    (void)b;
    const Node *inner = made_by(node->inputs[0], OP_BROADCAST);
    return inner && rank_of(inner->inputs[0]) == 0 ? inner->inputs[0] : NULL;
}

/* A slice of everything -> x, and an update of everything -> the update */
static Value *drop_whole_slice(Builder *b, const Node *node) {
    (void)b;
    Value *whole = node->inputs[node->op == OP_SLICE_UPDATE];
    for (int axis = 0; axis < rank_of(whole); axis++)
        if (!is_whole_axis(node->inputs[0], node->attrs,
                           dims_of(node->op == OP_SLICE ? node->results[0] : whole), axis))
            return NULL;
    return whole;
}

/* The start of an order that nothing else reads -> a top-k */
static Value *shorten_order(Builder *b, const Node *node) {
    const Node *sort = fitting_source(b, node->inputs[0], OP_ARGSORT);
    if (!sort || node->inputs[0]->uses != 1) return NULL;
    for (int axis = 0; axis < rank_of(node->results[0]); axis++)
        if (!is_whole_axis(node->inputs[0], node->attrs,
                           dims_of(axis == sort->attrs->axis ? node->inputs[0] : node->results[0]), axis))
            return NULL;
    Attrs attrs = *sort->attrs;
    attrs.shape = (Dims){&node->attrs->shape.at[attrs.axis], 1};
    return build(b, OP_ARGSORT, node_inputs(sort), &attrs);
}

/* slice(slice(x)) -> slice(x) */
static Value *merge_slices(Builder *b, const Node *node) {
    const Node *inner = fitting_source(b, node->inputs[0], OP_SLICE);
    /* An empty slice may start anywhere, however far. */
    if (!inner || type_static_count(&node->results[0]->type) == 0) return NULL;
    int rank = rank_of(node->inputs[0]);
    Dim starts[TJ_MAX_RANK];
    int64_t strides[TJ_MAX_RANK];
    bool strided = false;
    for (int axis = 0; axis < rank; axis++) {
        int64_t step = ints_or(inner->attrs->strides, axis, 1);
        if (!checked_mul(step, ints_or(node->attrs->strides, axis, 1), &strides[axis]) ||
            strides[axis] > MAX_ELEMENTS || strides[axis] < -MAX_ELEMENTS)
            return NULL;
        strided |= strides[axis] != 1;
        starts[axis] = dim_add(builder_arena(b), inner->attrs->starts.at[axis],
                               dim_scale(builder_arena(b), node->attrs->starts.at[axis], step));
    }
    return build(b, OP_SLICE, node_inputs(inner),
                 &(Attrs){.starts = {starts, rank},
                          .shape = node->attrs->shape,
                          .strides = {strides, strided ? rank : 0}});
}

/* A slice that is exactly one part of a concat -> that part */
static Value *slice_out_part(Builder *b, const Node *node) {
    const Node *concat = made_by(node->inputs[0], OP_CONCAT);
    if (!concat || concat->input_count > MOST_MERGED_PARTS || !node_always_fits(b, concat)) return NULL;
    int joined = (int)concat->attrs->axis;
    for (int axis = 0; axis < rank_of(node->inputs[0]); axis++)
        if (axis == joined ? ints_or(node->attrs->strides, axis, 1) != 1
                           : !is_whole_axis(node->inputs[0], node->attrs, dims_of(node->results[0]), axis))
            return NULL;
    Dim start = dim_const(0);
    for (int i = 0; i < concat->input_count; i++) {
        Value *part = concat->inputs[i];
        if (dim_equal(start, node->attrs->starts.at[joined]) && dims_equal(dims_of(part), node->attrs->shape))
            return part;
        start = dim_add(builder_arena(b), start, dim_of(part, joined));
    }
    return NULL;
}

/* How the elements that a slice reads along one axis lie against those that an update wrote. */
typedef enum Overlap { OVERLAP_NONE, OVERLAP_ALL, OVERLAP_UNKNOWN } Overlap;

static Overlap overlap_along(Arena *arena, const Node *slice, const Node *update, int axis) {
    int64_t stride = ints_or(slice->attrs->strides, axis, 1);
    Dim read = slice->attrs->starts.at[axis], written = update->attrs->starts.at[axis];
    Dim read_count = dim_of(slice->results[0], axis), written_count = dim_of(update->inputs[1], axis);
    if (stride != ints_or(update->attrs->strides, axis, 1)) return OVERLAP_UNKNOWN;
    if (dim_equal(read, written) && dim_equal(read_count, written_count)) return OVERLAP_ALL;
    if (stride != 1) return OVERLAP_UNKNOWN;
    bool apart =
        dim_decide(arena, dim_add(arena, read, read_count), RELATION_AT_MOST, written) == TRUTH_ALWAYS ||
        dim_decide(arena, dim_add(arena, written, written_count), RELATION_AT_MOST, read) == TRUTH_ALWAYS;
    return apart ? OVERLAP_NONE : OVERLAP_UNKNOWN;
}

/* A slice of what an update wrote -> that update, and a slice of what it left -> a slice of the older value.
 * Writes through the chunks of a tensor are traced as such chains. */
static Value *slice_past_update(Builder *b, const Node *node) {
    const Node *update = fitting_source(b, node->inputs[0], OP_SLICE_UPDATE);
    if (!update) return NULL;
    bool same = true;
    for (int axis = 0; axis < rank_of(node->inputs[0]); axis++) {
        Overlap overlap = overlap_along(builder_arena(b), node, update, axis);
        if (overlap == OVERLAP_NONE) return build(b, OP_SLICE, VALUES(update->inputs[0]), node->attrs);
        same &= overlap == OVERLAP_ALL;
    }
    return same ? update->inputs[1] : NULL;
}

/* Empty parts go, and the parts of an inner concat on the same axis take its place. */
static Value *merge_concats(Builder *b, const Node *node) {
    Value *parts[MOST_MERGED_PARTS];
    int count = 0, axis = (int)node->attrs->axis;
    bool changed = false;
    for (int i = 0; i < node->input_count; i++) {
        const Node *inner = made_by(node->inputs[i], OP_CONCAT);
        bool opens = inner && inner->attrs->axis == axis && node->inputs[i]->uses <= 1;
        Values pieces = opens ? node_inputs(inner) : (Values){node->inputs + i, 1};
        if (dim_is(dim_of(node->inputs[i], axis), 0)) pieces.count = 0;
        if (pieces.count > MOST_MERGED_PARTS - count || (opens && !node_always_fits(b, inner))) return NULL;
        changed |= opens || pieces.count == 0;
        for (int k = 0; k < pieces.count; k++)
            parts[count++] = pieces.at[k];
    }
    if (count <= 1) return count ? parts[0] : node->inputs[0];
    return changed ? build(b, OP_CONCAT, (Values){parts, count}, node->attrs) : NULL;
}

/* A pad by nothing -> x, and a fill of zero is left out */
static Value *trim_pad(Builder *b, const Node *node) {
    Value *x = node->inputs[0];
    if (dims_equal(dims_of(x), dims_of(node->results[0]))) return x;
    return node->input_count > 1 && value_is_number(node->inputs[1], 0)
               ? build(b, OP_PAD, VALUES(x), node->attrs)
               : NULL;
}

/* conv(pad(x) with zeros) -> conv(x) with more padding. No such rule holds for max_pool, whose padding never
 * wins, where a zero may. */
static Value *pad_within_conv(Builder *b, const Node *node) {
    const Node *pad = made_by(node->inputs[0], OP_PAD);
    if (!pad || pad->attrs->mode || pad->input_count > 1) return NULL;
    int spatial = rank_of(node->inputs[0]) - 2;
    int64_t padding[2 * TJ_MAX_RANK];
    for (int side = 0; side < 2; side++) {
        const Dim *amounts = side ? pad->attrs->after.at : pad->attrs->before.at;
        if (!dim_is(amounts[0], 0) || !dim_is(amounts[1], 0)) return NULL;
        for (int i = 0; i < spatial; i++) {
            int64_t own = ints_or(node->attrs->padding, side * spatial + i, 0);
            if (!dim_is_const(amounts[2 + i]) || amounts[2 + i].constant > MAX_WINDOW_STEP - own) return NULL;
            padding[side * spatial + i] = own + amounts[2 + i].constant;
        }
    }
    Attrs attrs = *node->attrs;
    attrs.padding = (Ints){padding, 2 * spatial};
    return build(b, OP_CONV, VALUES(pad->inputs[0], node->inputs[1], node_input(node, 2)), &attrs);
}

static Dims matrix_dims(const Value *x) {
    return (Dims){x->type.dims + rank_of(x) - 2, 2};
}

/* matmul(broadcast(a), b) -> matmul(a, b), where only leading axes grow. A weight is then packed once. */
static Value *broadcast_within_matmul(Builder *b, const Node *node) {
    for (int side = 0; side < 2; side++) {
        const Node *broadcast = fitting_source(b, node->inputs[side], OP_BROADCAST);
        Value *operands[] = {node->inputs[0], node->inputs[1]};
        operands[side] = broadcast ? broadcast->inputs[0] : NULL;
        if (broadcast && rank_of(operands[side]) >= 2 &&
            dims_equal(matrix_dims(operands[side]), matrix_dims(node->inputs[side])))
            return build(b, OP_MATMUL, (Values){operands, 2}, node->attrs);
    }
    return NULL;
}

/* reshape(matmul(reshape(a), reshape(b))) -> matmul(a, b), where the reshapes only join and split the leading
 * axes. PyTorch lowers every product of batches to that. */
static Value *multiply_unjoined(Builder *b, const Node *node) {
    const Node *product = fitting_source(b, node->inputs[0], OP_MATMUL);
    const Value *result = node->results[0];
    if (!product || node->inputs[0]->uses != 1 || rank_of(node->inputs[0]) != 3 || rank_of(result) <= 3 ||
        !dims_equal(matrix_dims(result), matrix_dims(node->inputs[0])) || dims_have_zero(dims_of(result)))
        return NULL;
    Type types[2] = {result->type, result->type};
    bool was_joined = false;
    for (int side = 0; side < 2; side++) {
        const Value *joined = product->inputs[side];
        if (rank_of(joined) != 3 || !dim_equal(dim_of(joined, 0), dim_of(node->inputs[0], 0))) return NULL;
        for (int axis = -2; axis < 0; axis++)
            types[side].dims[rank_of(result) + axis] = dim_of(joined, axis);
        const Node *join = fitting_source(b, joined, OP_RESHAPE);
        was_joined |= join && dims_equal(dims_of(join->inputs[0]), type_dims(&types[side]));
    }
    Dim batch = dim_product(builder_arena(b), (Dims){result->type.dims, rank_of(result) - 2});
    if (!was_joined || !dim_equal(batch, dim_of(node->inputs[0], 0))) return NULL;
    Value *operands[2];
    for (int side = 0; side < 2; side++) {
        const Node *join = fitting_source(b, product->inputs[side], OP_RESHAPE);
        operands[side] =
            build_reshape(b, join ? join->inputs[0] : product->inputs[side], type_dims(&types[side]));
    }
    return build(b, OP_MATMUL, (Values){operands, 2}, product->attrs);
}

/* reshape(matmul(reshape(x), w) + bias) -> matmul(x, w) + bias, where the reshapes only join and split the
 * rows. PyTorch lowers a linear layer to that, and the reshape would keep what follows out of the product's
 * kernel. */
static Value *multiply_split_rows(Builder *b, const Node *node) {
    const Value *result = node->results[0];
    Value *joined = node->inputs[0], *bias = NULL;
    if (rank_of(joined) != 2 || rank_of(result) < 3 || !dim_equal(dim_of(joined, 1), dim_of(result, -1)) ||
        dims_have_zero(dims_of(result)))
        return NULL;
    const Node *sum = joined->uses == 1 ? fitting_source(b, joined, OP_ADD) : NULL;
    if (sum && rank_of(sum->inputs[1]) <= 1 && dims_equal(dims_of(sum->inputs[0]), dims_of(joined))) {
        joined = sum->inputs[0];
        bias = sum->inputs[1];
    }
    const Node *product = joined->uses == 1 ? fitting_source(b, joined, OP_MATMUL) : NULL;
    const Node *join = product ? fitting_source(b, product->inputs[0], OP_RESHAPE) : NULL;
    Dim rows = dim_product(builder_arena(b), (Dims){result->type.dims, rank_of(result) - 1});
    if (!join || !dim_equal(rows, dim_of(joined, 0))) return NULL;
    Type split = result->type;
    split.dims[split.rank - 1] = dim_of(product->inputs[0], 1);
    Value *x = build_reshape(b, join->inputs[0], type_dims(&split));
    Value *y = build(b, OP_MATMUL, VALUES(x, product->inputs[1]), product->attrs);
    return bias ? build_add(b, y, bias) : y;
}

/* take of one known index -> slice */
static Value *take_by_slicing(Builder *b, const Node *node) {
    Value *x = node->inputs[0];
    int axis = (int)node->attrs->axis;
    Dim index, extent = dim_of(x, axis);
    if (value_as_dims(node->inputs[1], &index, 1) != 1 || !dim_is_const(index) || !dim_is_const(extent) ||
        index.constant < (node->attrs->no_wrap ? 0 : -extent.constant) || index.constant >= extent.constant)
        return NULL;
    Dim start = dim_const(floor_mod(index.constant, extent.constant));
    return reshaped_like_result(b, build_narrow(b, x, axis, start, dim_const(1)), node);
}

/* A reduction over single elements -> reshape. A float sum starts from 0.0, which would lose the sign of
 * -0.0. */
static Value *reduce_by_reshaping(Builder *b, const Node *node) {
    Value *x = node->inputs[0];
    Ints axes = node->attrs->axes;
    if (axes.count && node->op == OP_REDUCE_SUM && holds_floats(x)) return NULL;
    for (int i = 0; i < axes.count; i++)
        if (!dim_is(dim_of(x, (int)axes.at[i]), 1)) return NULL;
    return reshaped_like_result(b, x, node);
}

/* An integer sum of a broadcast scalar -> its product with the count */
static Value *sum_by_multiplying(Builder *b, const Node *node) {
    Value *x = node->inputs[0], *scalar = move_scalar(b, node);
    if (!scalar || dtype_of(x) != TJ_INT64 || !node_always_fits(b, x->node)) return NULL;
    return build_mul(b, scalar, build_count(b, x, node->attrs->axes));
}

/* The axis of `result` along which the condition is `0, 1, ... < *count`, else -1. */
static int find_prefix(const Value *condition, const Value *result, Dim *count) {
    const Node *less = made_by(condition, OP_LESS);
    if (!less || value_as_dims(less->inputs[1], count, 1) != 1) return -1;
    const Value *places = less->inputs[0],
                *iota = made_by(places, OP_RESHAPE) ? places->node->inputs[0] : places;
    for (int axis = -rank_of(places); made_by(iota, OP_IOTA) && axis < 0; axis++) {
        Dim extent = dim_of(places, axis);
        if (!dim_is(extent, 1))
            return dim_equal(extent, dim_of(iota, 0)) && dim_equal(extent, dim_of(result, axis))
                       ? rank_of(result) + axis
                       : -1;
    }
    return -1;
}

/* select(place < n, x of extent n padded at its end, y) -> concat(x, the rest of y). A cache whose samples
 * may have lengths of their own is extended so. */
static Value *select_by_joining(Builder *b, const Node *node) {
    const Node *pad = made_by(node->inputs[1], OP_PAD);
    Value *result = node->results[0], *y = node->inputs[2];
    Dim count;
    int joined = pad ? find_prefix(node->inputs[0], result, &count) : -1;
    if (joined < 0 || pad->attrs->mode || !dims_equal(dims_of(node->inputs[1]), dims_of(result)) ||
        !dims_equal(dims_of(y), dims_of(result)))
        return NULL;
    Value *x = pad->inputs[0];
    for (int axis = 0; axis < rank_of(x); axis++)
        if (!dim_is(pad->attrs->before.at[axis], 0) ||
            !dim_equal(dim_of(x, axis), axis == joined ? count : dim_of(result, axis)))
            return NULL;
    if (!node_always_fits(b, pad)) return NULL;
    return build_concat(b, VALUES(x, build_narrow(b, y, joined, count, pad->attrs->after.at[joined])),
                        joined);
}

const Rule movement_rules[] = {
    {OP_RESHAPE, move_scalar},
    {OP_RESHAPE, merge_reshapes, .keeps_checks = true},
    {OP_RESHAPE, multiply_unjoined},
    {OP_RESHAPE, multiply_split_rows},
    {OP_TRANSPOSE, move_scalar},
    {OP_TRANSPOSE, merge_transposes},
    {OP_TRANSPOSE, transpose_by_reshaping},
    {OP_BROADCAST, merge_broadcasts},
    {OP_SLICE, move_scalar},
    {OP_SLICE, drop_whole_slice},
    {OP_SLICE, slice_out_part},
    {OP_SLICE, merge_slices},
    {OP_SLICE, shorten_order},
    {OP_SLICE, slice_past_update},
    {OP_SLICE_UPDATE, drop_whole_slice},
    {OP_CONCAT, merge_concats},
    {OP_PAD, trim_pad},
    {OP_CONV, pad_within_conv, .keeps_checks = true},
    {OP_MATMUL, broadcast_within_matmul},
    {OP_TAKE, take_by_slicing},
    {OP_SELECT, select_by_joining},
    {OP_REDUCE_SUM, sum_by_multiplying},
    {OP_COUNT, reduce_by_reshaping, OP_REDUCTION},
    {OP_COUNT, NULL},
};
