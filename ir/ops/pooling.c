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

/* ---- Wide windows, which overlap so much that they had better share their work */

/* Of a pass over a tensor, beside its terms. */
#define PASS_COST 3.0

/* How many elements of the input there are to one of the result, along spatial axis `i`. */
static double elements_per_window(const Node *node, int i) {
    Dim extent = dim_of(node->inputs[0], 2 + i), windows = dim_of(node->results[0], 2 + i);
    return dim_is_const(extent) && dim_is_const(windows) && windows.constant
               ? (double)extent.constant / (double)windows.constant
               : (double)ints_or(node->attrs->strides, i, 1);
}

/* Whether a pass for each axis, from the last on, is less work than whole windows. */
static bool is_worth_separating(const Node *node) {
    Ints window = node->attrs->window;
    double whole = 1, separate = 0, unreduced = 1;
    for (int i = 0; i < window.count; i++) {
        whole *= (double)window.at[i];
        if (window.at[i] > 1) separate += unreduced * ((double)window.at[i] + PASS_COST);
        unreduced *= fmax(1, elements_per_window(node, i));
    }
    return separate + PASS_COST < whole;
}

/* The same kind of pool on `x`, along spatial axis `i` alone. */
static const Node *pool_along(Builder *b, const Node *node, Value *x, int i) {
    Attrs attrs = *node->attrs;
    int count = attrs.window.count;
    int64_t window[TJ_MAX_RANK], strides[TJ_MAX_RANK], padding[2 * TJ_MAX_RANK] = {0};
    for (int j = 0; j < count; j++)
        window[j] = strides[j] = 1;
    window[i] = attrs.window.at[i];
    strides[i] = ints_or(attrs.strides, i, 1);
    padding[i] = ints_or(attrs.padding, i, 0);
    padding[count + i] = ints_or(attrs.padding, count + i, 0);
    attrs.window = (Ints){window, count};
    attrs.strides = (Ints){strides, count};
    attrs.padding = (Ints){padding, 2 * count};
    return build_node(b, node->op, VALUES(x), &attrs);
}

static bool leaves_axis(const Attrs *attrs, int i) {
    return attrs->window.at[i] == 1 && ints_or(attrs->strides, i, 1) == 1 &&
           ints_or(attrs->padding, i, 0) == 0 && ints_or(attrs->padding, attrs->window.count + i, 0) == 0;
}

/* A pool as a chain of pools. The last axis goes first, so the first maximum of each makes the first of all.
 */
typedef struct Passes {
    const Node *at[TJ_MAX_RANK];
    int count;
    Value *result;
} Passes;

static Passes separate_axes(Builder *b, const Node *node, Value *x) {
    Passes passes = {.result = x};
    for (int i = node->attrs->window.count - 1; i >= 0; i--) {
        if (leaves_axis(node->attrs, i)) continue;
        const Node *pass = pool_along(b, node, passes.result, i);
        if (!pass) return (Passes){0};
        passes.at[passes.count++] = pass;
        passes.result = pass->results[0];
    }
    return passes;
}

/* Windows along one axis of a padded tensor. */
typedef struct Run {
    Op op;
    int axis;
    int64_t length, stride, dilation;
} Run;

static Value *reduce_short_runs(Builder *b, Value *x, Run run) {
    Attrs attrs = {.window = INTS(run.length), .strides = INTS(run.stride), .dilations = INTS(run.dilation)};
    Value *windows = build(b, OP_UNFOLD, VALUES(build_move_axis(b, x, run.axis, -1)), &attrs);
    return build_move_axis(b, build_reduce(b, run.op, windows, INTS(-1), false), -1, run.axis);
}

/* A long window is a dilated window of short blocks, and a rest, so its work grows with its logarithm. Unlike
 * a running sum this subtracts nothing, and a huge or infinite element stays in its own windows. */
static Value *reduce_runs(Builder *b, Value *x, Run run, double blocks_per_window) {
    enum { BLOCK = 8 };
    Run blocks = {run.op, run.axis, BLOCK, 1, run.dilation}, outer = run, rest = run;
    outer.length /= BLOCK;
    outer.dilation *= BLOCK;
    rest.length %= BLOCK;
    double cost = blocks_per_window * (BLOCK + PASS_COST) + (double)(outer.length + rest.length);
    if (!x || cost + 2 * PASS_COST >= (double)run.length || outer.dilation > MAX_WINDOW_STEP)
        return reduce_short_runs(b, x, run);
    Arena *arena = builder_arena(b);
    int64_t head = outer.length * outer.dilation;
    Dim extent = dim_of(x, run.axis);
    Value *heads =
        build_narrow(b, x, run.axis, dim_const(0), dim_offset(arena, extent, -rest.length * run.dilation));
    Value *result = reduce_runs(b, reduce_short_runs(b, heads, blocks), outer, blocks_per_window);
    if (!rest.length) return result;
    Value *rests = build_narrow(b, x, run.axis, dim_const(head), dim_offset(arena, extent, -head));
    return build_binary(b, run.op == OP_REDUCE_MAX ? OP_MAX : OP_ADD, result,
                        reduce_short_runs(b, rests, rest));
}

static Value *reduce_windows(Builder *b, const Node *node, Op op, Value *padded) {
    const Attrs *attrs = node->attrs;
    int pooled_axes = 0, i = 0;
    for (int j = 0; j < attrs->window.count; j++)
        if (!leaves_axis(attrs, j)) {
            pooled_axes++;
            i = j;
        }
    if (pooled_axes == 1) {
        Run run = {op, 2 + i, attrs->window.at[i], ints_or(attrs->strides, i, 1),
                   ints_or(attrs->dilations, i, 1)};
        return reduce_runs(b, padded, run, fmax((double)run.stride, elements_per_window(node, i)));
    }
    int rank = rank_of(node->inputs[0]);
    AxisList axes = axis_range(rank, rank + attrs->window.count, -1);
    return build_reduce(b, op, windows_of(b, node, padded), axes_of(&axes), false);
}

/* ---- max_pool */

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
    Value *y = is_worth_separating(node) ? separate_axes(b, node, node->inputs[0]).result
                                         : reduce_windows(b, node, OP_REDUCE_MAX, padded_for_max(b, node));
    return give_results(b, node, VALUES(y), results);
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
static Value *passed_to_winners(Builder *b, const Node *node, Value *gradient) {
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
    Value *spread = build_masked(b, won, beside_windows(b, node, gradient));

    Attrs folding = {.shape = {dims_of(padded).at + 2, node->attrs->window.count},
                     .strides = node->attrs->strides,
                     .dilations = node->attrs->dilations};
    Value *g = build(b, OP_FOLD, VALUES(spread), &folding);
    Margins margins = stated_margins(node->attrs);
    if (padded != x)
        g = build(b, OP_SLICE, VALUES(g),
                  &(Attrs){.starts = {margins.before, rank_of(x)}, .shape = dims_of(x)});
    return g;
}

static bool max_pool_gradient(Backward *backward) {
    Builder *b = backward->b;
    const Node *node = backward->node;
    if (!is_worth_separating(node))
        return give_gradients(backward, VALUES(passed_to_winners(b, node, backward->result_gradients[0])));
    Passes passes = separate_axes(b, node, node->inputs[0]);
    Value *g = wide_gradient(backward);
    for (int i = passes.count - 1; i >= 0 && g; i--)
        g = passed_to_winners(b, passes.at[i], g);
    return give_gradients(backward, VALUES(g));
}

const OpRules max_pool_rules = {infer_max_pool, decompose_max_pool, max_pool_gradient};

/* ---- avg_pool */

static bool infer_avg_pool(Inference *inference) {
    return infer_pool(inference, DTYPE_FLOAT);
}

/* How many elements count in each window: one number, or one plane of them if that differs between windows.
 */
static Value *window_counts(Builder *b, const Node *node, tj_dtype dtype) {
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
    Value *counted = build_full(b, dtype, type_dims(&plane), 1);
    Value *padded = build_padded(b, counted, uncounted.before, uncounted.after, NULL);
    if (padded != counted) return reduce_windows(b, node, OP_REDUCE_SUM, padded);
    double count = 1;
    for (int i = 0; i < node->attrs->window.count; i++)
        count *= (double)node->attrs->window.at[i];
    return build_scalar(b, dtype, count);
}

/* Windows that lie far apart along the last axis make poor vectors. So where the other axes shrink much, they
 * go first, in whole rows. */
static bool shrinks_rows_first(const Node *node) {
    enum { LEAST_SHRINKAGE = 4 };
    int last = node->attrs->window.count - 1;
    double shrinkage = 1;
    for (int i = 0; i < last; i++)
        shrinkage *= node->attrs->window.at[i] > 1 ? elements_per_window(node, i) : 1;
    return shrinkage >= LEAST_SHRINKAGE && node->attrs->window.at[last] > 1 &&
           !dim_is(dim_of(node->results[0], -1), 1) && ints_or(node->attrs->strides, last, 1) > 1;
}

/* Its gradient, a fold of the broadcast quotient, needs no rule of its own. A window's count is the product
 * of its counts along the axes, so averages separate too. */
static bool decompose_avg_pool(Builder *b, const Node *node, Value **results) {
    Value *x = build_widened(b, node->inputs[0]);
    if (shrinks_rows_first(node)) {
        for (int i = 0; i < node->attrs->window.count && x; i++) {
            const Node *pass = pool_along(b, node, x, i);
            x = pass ? pass->results[0] : NULL;
        }
        return give_results(b, node, VALUES(x), results);
    }
    if (is_worth_separating(node))
        return give_results(b, node, VALUES(separate_axes(b, node, x).result), results);
    Value *sums = reduce_windows(b, node, OP_REDUCE_SUM, padded_input(b, node, x, NULL));
    return give_results(b, node, VALUES(build_div(b, sums, window_counts(b, node, dtype_of(x)))), results);
}

const OpRules avg_pool_rules = {infer_avg_pool, decompose_avg_pool};
