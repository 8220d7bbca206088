/* Pooling over sliding windows. */
#include "ir/ops/pooling.h"

#include "ir/ops/formula.h"
#include "ir/ops/infer.h"

#include <math.h>

static bool infer_pool(Inference *inference, unsigned classes) {
    const Type *x = inference->inputs[0];
    int count = x->rank - 2;
    /* The windows of the decomposition take an axis each. */
    if (!infer_one_dtype(inference, 0, classes) ||
        !infer_rank(inference, "input", x, 3, TJ_MAX_RANK / 2 + 1) || !infer_window(inference, count) ||
        !infer_window_steps(inference, count, 2 * count))
        return false;
    Type *result = &inference->results[0];
    *result = *x;
    for (int i = 0; i < count; i++)
        if (!infer_window_count(inference, i, count, x->dims[2 + i],
                                dim_const(inference->attrs->window.at[i]), &result->dims[2 + i]))
            return false;
    return true;
}

static bool infer_max_pool(Inference *inference) {
    return infer_pool(inference, DTYPE_NUMBER);
}

/* The padding of each axis of a pool's input. With ceil_mode, `after` reaches as far as the last window does.
 */
typedef struct Margins {
    Dim before[TJ_MAX_RANK], after[TJ_MAX_RANK];
} Margins;

static Margins stated_margins(const Attrs *attrs) {
    Margins margins = {0};
    for (int i = 0; i < attrs->window.count; i++) {
        margins.before[2 + i] = dim_const(ints_or(attrs->padding, i, 0));
        margins.after[2 + i] = dim_const(ints_or(attrs->padding, attrs->window.count + i, 0));
    }
    return margins;
}

static Margins margins_of(Arena *arena, const Node *node) {
    const Attrs *attrs = node->attrs;
    Margins margins = stated_margins(attrs);
    for (int i = 0, axis = 2; attrs->ceil_mode && i < attrs->window.count; i++, axis++) {
        int64_t span = (attrs->window.at[i] - 1) * ints_or(attrs->dilations, i, 1) + 1;
        Dim last_start = dim_scale(arena, dim_offset(arena, dim_of(node->results[0], axis), -1),
                                   ints_or(attrs->strides, i, 1));
        Dim data_end = dim_add(arena, margins.before[axis], dim_of(node->inputs[0], axis));
        margins.after[axis] =
            dim_max(arena, dim_sub(arena, dim_offset(arena, last_start, span), data_end), dim_const(0));
    }
    return margins;
}

static Value *padded_input(Builder *b, const Node *node, Value *x, Value *fill) {
    Margins margins = margins_of(builder_arena(b), node);
    return build_padded(b, x, margins.before, margins.after, fill);
}

static Value *windows_of(Builder *b, const Node *node, Value *padded) {
    const Attrs *attrs = node->attrs;
    return build(b, OP_UNFOLD, VALUES(padded),
                 &(Attrs){.window = attrs->window, .strides = attrs->strides, .dilations = attrs->dilations});
}

Value *build_pool_windows(Builder *b, const Node *pool, Value *x, Value *fill) {
    return windows_of(b, pool, padded_input(b, pool, x, fill));
}

static Value *reduce_windows(Builder *b, const Node *node, Op op, Value *windows, bool keep_dims) {
    AxisList axes = axis_range(rank_of(windows) - node->attrs->window.count, rank_of(windows), -1);
    return build_reduce(b, op, windows, axes_of(&axes), keep_dims);
}

/* One channel of one sample of the input. */
static Type plane_of(const Node *node) {
    Type plane = type_with_extent(node->inputs[0], 0, dim_const(1));
    plane.dims[1] = dim_const(1);
    return plane;
}

static Value *lowest_value(Builder *b, tj_dtype dtype) {
    if (dtype_is(dtype, DTYPE_FLOAT)) return build_scalar(b, dtype, -INFINITY);
    return build_scalar(b, dtype, dtype_is(dtype, DTYPE_SIGNED) ? -ldexp(1, dtype_bits(dtype) - 1) : 0);
}

static Value *padded_for_max(Builder *b, const Node *node) {
    return padded_input(b, node, node->inputs[0], lowest_value(b, dtype_of(node->inputs[0])));
}

static bool decompose_max_pool(Builder *b, const Node *node, Value **results) {
    Value *windows = windows_of(b, node, padded_for_max(b, node));
    return give_results(b, node, VALUES(reduce_windows(b, node, OP_REDUCE_MAX, windows, false)), results);
}

/* A value of the result's shape, with an axis of extent 1 for each axis of the window. */
static Value *beside_windows(Builder *b, const Node *node, Value *pooled) {
    Type type = *type_of(node->results[0]);
    for (int i = 0; i < node->attrs->window.count; i++)
        type.dims[type.rank++] = dim_const(1);
    return build_reshape(b, pooled, type_dims(&type));
}

/* Each place of a window, numbered in row-major order. */
static Value *window_places(Builder *b, Ints window, Dim *count) {
    Dim shape[TJ_MAX_RANK];
    for (int i = 0; i < window.count; i++)
        shape[i] = dim_const(window.at[i]);
    *count = dim_product(builder_arena(b), (Dims){shape, window.count});
    Value *places = build_reshape(b, build_iota(b, *count), (Dims){shape, window.count});
    return build_cast(b, places, count->constant <= INT32_MAX ? TJ_INT32 : TJ_INT64);
}

/* A NaN's place is counted down from -1, so that one minimum serves both rules. */
Value *build_place_of_maximum(Builder *b, Value *values, Value *maxima, Value *places, Value *beyond,
                              Ints axes) {
    Value *ranks = build_select(b, build_binary(b, OP_EQUAL, values, maxima), places, beyond);
    if (!dtype_is(dtype_of(values), DTYPE_FLOAT)) return build_reduce(b, OP_REDUCE_MIN, ranks, axes, true);
    ranks = build_select(b, build_is_nan(b, values), build_from(b, OP_SUB, -1, places), ranks);
    Value *least = build_reduce(b, OP_REDUCE_MIN, ranks, axes, true);
    return build_binary(b, OP_MAX, least, build_from(b, OP_SUB, -1, least));
}

/* Finds the place in each window that holds its maximum, and folds the gradients back from there. All of it
 * is maps and reductions, where a scatter would neither fuse nor vectorise. */
static bool max_pool_gradient(Backward *backward) {
    Builder *b = backward->b;
    const Node *node = backward->node;
    Value *x = node->inputs[0], *padded = padded_for_max(b, node), *windows = windows_of(b, node, padded);
    Dim count;
    Value *places = window_places(b, node->attrs->window, &count), *data_places = places;
    Value *beyond = build_size_as(b, count, dtype_of(places));
    if (padded != x) {
        Type plane = plane_of(node);
        Value *is_data = build_pool_windows(b, node, build_full(b, TJ_BOOL, type_dims(&plane), 1), NULL);
        data_places = build_select(b, is_data, places, beyond);
    }
    AxisList axes = axis_range(rank_of(x), rank_of(windows), -1);
    Value *winners = build_place_of_maximum(b, windows, beside_windows(b, node, node->results[0]),
                                            data_places, beyond, axes_of(&axes));
    Value *won = build_binary(b, OP_EQUAL, places, winners);
    Value *spread = build_masked(b, won, beside_windows(b, node, backward->result_gradients[0]));

    Attrs folding = {.shape = {dims_of(padded).at + 2, node->attrs->window.count},
                     .strides = node->attrs->strides,
                     .dilations = node->attrs->dilations};
    Value *g = build(b, OP_FOLD, VALUES(spread), &folding);
    Margins margins = stated_margins(node->attrs);
    if (padded != x)
        g = build(b, OP_SLICE, VALUES(g),
                  &(Attrs){.starts = {margins.before, rank_of(x)}, .shape = dims_of(x)});
    return give_gradients(backward, VALUES(g));
}

const OpRules max_pool_rules = {infer_max_pool, decompose_max_pool, max_pool_gradient};

static bool infer_avg_pool(Inference *inference) {
    return infer_pool(inference, DTYPE_FLOAT);
}

/* How many elements count in each window: one number, or one plane of them if that differs between windows.
 */
static Value *window_counts(Builder *b, const Node *node, Value *windows) {
    Arena *arena = builder_arena(b);
    Margins uncounted = margins_of(arena, node), stated = stated_margins(node->attrs);
    Type plane = plane_of(node);
    for (int axis = 2; node->attrs->count_padding && axis < plane.rank; axis++) {
        Dim counted_after = dim_min(arena, uncounted.after[axis], stated.after[axis]);
        plane.dims[axis] =
            dim_add(arena, plane.dims[axis], dim_add(arena, stated.before[axis], counted_after));
        uncounted.before[axis] = dim_const(0);
        uncounted.after[axis] = dim_sub(arena, uncounted.after[axis], counted_after);
    }
    Value *counted = build_full(b, dtype_of(windows), type_dims(&plane), 1);
    Value *padded = build_padded(b, counted, uncounted.before, uncounted.after, NULL);
    if (padded != counted) return reduce_windows(b, node, OP_REDUCE_SUM, windows_of(b, node, padded), false);
    AxisList axes = axis_range(plane.rank, rank_of(windows), -1);
    return build_count(b, windows, axes_of(&axes));
}

/* Its gradient, a fold of the broadcast quotient, needs no rule of its own. */
static bool decompose_avg_pool(Builder *b, const Node *node, Value **results) {
    Value *windows = build_pool_windows(b, node, build_widened(b, node->inputs[0]), NULL);
    Value *sums = reduce_windows(b, node, OP_REDUCE_SUM, windows, false);
    return give_results(b, node, VALUES(build_div(b, sums, window_counts(b, node, windows))), results);
}

const OpRules avg_pool_rules = {infer_avg_pool, decompose_avg_pool};
