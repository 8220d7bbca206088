#include "ir/library/indexing.h"

#include "ir/library/checks.h"
#include "ir/library/shapes.h"
#include "ir/ops/formula.h"

#include <math.h>

Value *build_scaled_gradient(Builder *b, Value *x, Value *factor) {
    Value *carrier = build_cast(b, build_mul(b, build_widened(b, x), factor), dtype_of(x));
    return build_binary(b, OP_STRAIGHT_THROUGH, x, carrier);
}

/* ---- Scatter */

/* The op, at the scatter's indices. `updates` may be a scalar. */
static Value *scattered(Builder *b, const Scatter *scatter, Mode mode, Value *x, Value *updates) {
    if (rank_of(updates) == 0) updates = build_broadcast(b, updates, dims_of(scatter->indices));
    return build(b, OP_SCATTER, VALUES(x, scatter->indices, updates),
                 &(Attrs){.axis = scatter->axis, .mode = mode, .no_wrap = scatter->no_wrap});
}

static Value *gathered(Builder *b, const Scatter *scatter, Value *x) {
    return build(b, OP_GATHER, VALUES(x, scatter->indices), &(Attrs){.axis = scatter->axis});
}

static Mode mode_of(Combination combination, tj_dtype dtype) {
    switch (combination) {
    case COMBINE_REPLACE: return MODE_NONE;
    case COMBINE_MEAN: return MODE_ADD;
    case COMBINE_ADD: return dtype == TJ_BOOL ? MODE_MAX : MODE_ADD;
    case COMBINE_MUL: return dtype == TJ_BOOL ? MODE_MIN : MODE_MUL;
    case COMBINE_MAX: return MODE_MAX;
    case COMBINE_MIN: return MODE_MIN;
    }
    return MODE_NONE;
}

/* The infinity that stands in for x must not count as a tie. PyTorch does count the old element of x,
 * although that gets no share itself. Only the gradient reads what is computed here. */
static Value *float_extremes_without_self(Builder *b, Value *x, const Scatter *scatter) {
    Mode mode = mode_of(scatter->combination, dtype_of(x));
    Value *neutral = build_like(b, x, scatter->combination == COMBINE_MAX ? -INFINITY : INFINITY);
    Value *start = scattered(b, scatter, MODE_NONE, x, neutral);
    Value *extremes = scattered(b, scatter, mode, start, scatter->updates);
    tj_dtype wide = dtype_widened(dtype_of(x));
    Value *won = build_cast(b, build_is_extreme(b, scatter->updates, gathered(b, scatter, extremes)), wide);
    Value *ties = scattered(b, scatter, MODE_ADD, build_full(b, wide, dims_of(x), 0), won);
    Value *counted = build_add(b, ties, build_cast(b, build_binary(b, OP_EQUAL, neutral, extremes), wide));
    Value *wanted = build_add(b, ties, build_cast(b, build_binary(b, OP_EQUAL, x, extremes), wide));
    Value *factor = gathered(b, scatter, build_div(b, counted, wanted));
    return scattered(b, scatter, mode, start, build_scaled_gradient(b, scatter->updates, factor));
}

static Value *combined(Builder *b, Value *x, const Scatter *scatter) {
    Combination combination = scatter->combination;
    bool compares = combination == COMBINE_MAX || combination == COMBINE_MIN;
    if (scatter->without_self && compares && dtype_is(dtype_of(x), DTYPE_FLOAT))
        return float_extremes_without_self(b, x, scatter);
    if (scatter->without_self) {
        Value *neutral = compares ? scatter->updates : build_like(b, x, combination == COMBINE_MUL);
        x = scattered(b, scatter, MODE_NONE, x, neutral);
    }
    return scattered(b, scatter, mode_of(combination, dtype_of(x)), x, scatter->updates);
}

static Value *averaged(Builder *b, Value *x, Scatter scatter) {
    scatter.updates = build_widened(b, scatter.updates);
    Value *totals = combined(b, build_widened(b, x), &scatter);
    Value *counts = build_full(b, TJ_INT64, dims_of(x), !scatter.without_self);
    counts = build_with(b, OP_MAX, scattered(b, &scatter, MODE_ADD, counts, build_int(b, TJ_INT64, 1)), 1);
    Value *means = dtype_is(dtype_of(x), DTYPE_FLOAT)
                       ? build_div(b, totals, build_cast(b, counts, dtype_of(totals)))
                       : build_binary(b, OP_FLOOR_DIV, build_cast(b, totals, TJ_INT64), counts);
    return build_cast(b, means, dtype_of(x));
}

Value *build_scatter(Builder *b, Value *x, Scatter scatter) {
    if (!require(b, dtype_of(scatter.updates) == dtype_of(x), "the updates are %s, but the input is %s",
                 tj_dtype_name(dtype_of(scatter.updates)), tj_dtype_name(dtype_of(x))) ||
        !require_rank(b, "the tensor of updates", scatter.updates, rank_of(x), rank_of(x)))
        return NULL;
    return scatter.combination == COMBINE_MEAN ? averaged(b, x, scatter) : combined(b, x, &scatter);
}

Value *build_scatter_slices(Builder *b, Value *x, Scatter scatter) {
    if (!require_rank(b, "the tensor of indices", scatter.indices, 1, 1)) return NULL;
    Dims shape = dims_spliced(b, dims_of(x), scatter.axis, dims_of(scatter.indices));
    scatter.indices =
        build_broadcast(b, build_along_axis(b, scatter.indices, scatter.axis, rank_of(x)), shape);
    return build_scatter(b, x, scatter);
}

/* ---- Indices for several axes */

/* Taking from the list of an axis's indices checks each one, and resolves a negative one. The list is never
 * stored. */
static Value *checked_indices(Builder *b, Value *indices, Dim extent, bool no_wrap) {
    return build(b, OP_TAKE, VALUES(build_iota(b, extent), indices), &(Attrs){.no_wrap = no_wrap});
}

Value *build_flat_indices(Builder *b, Values indices, Dims extents) {
    Value *flat = build_int(b, TJ_INT64, 0);
    for (int axis = 0; axis < indices.count; axis++) {
        Value *index = checked_indices(b, indices.at[axis], extents.at[axis], false);
        flat = axis ? build_add(b, build_mul(b, flat, build_size(b, extents.at[axis])), index) : index;
    }
    return flat;
}

void build_unravel(Builder *b, Value *flat, Dims extents, Value **indices) {
    for (int axis = extents.count - 1; axis > 0; axis--) {
        Value *extent = build_size(b, dim_max(builder_arena(b), extents.at[axis], dim_const(1)));
        indices[axis] = build_binary(b, OP_REM, flat, extent);
        flat = build_div(b, flat, extent);
    }
    indices[0] = flat;
}

/* The rows that the tuples name, once the first *indexed axes of x are one. */
static Value *rows_of_tuples(Builder *b, const Value *x, Value *tuples, int batch_axes, int *indexed) {
    int rank = rank_of(tuples) - 1;
    Dim length = dim_of(tuples, -1);
    if (!require(b,
                 batch_axes >= 0 && batch_axes <= rank && dim_is_const(length) &&
                     length.constant <= rank_of(x) - batch_axes,
                 "indices %s do not fit %s", type_label(type_of(tuples)).text, type_label(type_of(x)).text))
        return NULL;
    *indexed = batch_axes + (int)length.constant;
    Value *indices[TJ_MAX_RANK];
    for (int axis = 0; axis < batch_axes; axis++) {
        require_size(b, dim_of(tuples, axis), RELATION_EQUAL, dim_of(x, axis),
                     "the indices must have the batch axes of the input");
        indices[axis] = build_iota_along(b, dim_of(tuples, axis), axis, rank);
    }
    for (int axis = batch_axes; axis < *indexed; axis++)
        indices[axis] = build_index(b, tuples, -1, dim_const(axis - batch_axes));
    return build_broadcast(b, build_flat_indices(b, (Values){indices, *indexed}, dims_of(x)),
                           dims_between(dims_of(tuples), 0, rank));
}

Value *build_gather_tuples(Builder *b, Value *x, Value *tuples, int batch_axes) {
    int indexed = 0;
    Value *rows = rows_of_tuples(b, x, tuples, batch_axes, &indexed);
    return rows ? build_take(b, build_merge_axes(b, x, 0, indexed), rows, 0) : NULL;
}

Value *build_scatter_tuples(Builder *b, Value *x, Value *tuples, Value *updates, Combination combination) {
    int indexed = 0;
    Value *rows = rows_of_tuples(b, x, tuples, 0, &indexed);
    Dims slice = dims_between(dims_of(x), indexed, rank_of(x));
    if (!require_shape(b, "the tensor of updates", updates, dims_joined(b, dims_of(rows), slice)))
        return NULL;
    Value *table = build_merge_axes(b, build_merge_axes(b, x, indexed, rank_of(x)), 0, indexed);
    rows = build_flatten(b, rows);
    updates = build_reshape(b, updates, DIMS(dim_of(rows, 0), dim_of(table, 1)));
    Scatter scatter = {rows, updates, .combination = combination};
    return build_reshape(b, build_scatter_slices(b, table, scatter), dims_of(x));
}

Value *build_cache_update(Builder *b, Value *cache, Value *update, Value *starts, int axis, bool circular) {
    int rank = rank_of(cache);
    Dim written = dim_of(update, axis), room = dim_of(cache, axis);
    if (!require(b, axis > 0, "the axis of the sequence cannot be that of the batch") ||
        !require_shape(b, "the update", update, dims_spliced(b, dims_of(cache), axis, DIMS(written))) ||
        !require_size(b, written, RELATION_AT_MOST, room, "the update must not be longer than the cache") ||
        (starts && !require_shape(b, "the tensor of starts", starts, DIMS(dim_of(cache, 0)))))
        return NULL;
    Value *indices =
        build_add_present(b, build_iota_along(b, written, axis, rank), build_along_axis(b, starts, 0, rank));
    if (circular) indices = build_binary(b, OP_MOD, indices, build_size(b, room));
    return build_scatter(
        b, cache, (Scatter){build_broadcast(b, indices, dims_of(update)), update, axis, .no_wrap = true});
}

/* ---- Patterns */

Value *build_class_mask(Builder *b, Value *indices, Dim classes, int axis) {
    indices = build_unsqueeze(b, indices, axis);
    return build_binary(b, OP_EQUAL, indices, build_iota_along(b, classes, axis, rank_of(indices)));
}

Value *build_one_hot(Builder *b, Value *indices, Dim classes) {
    Value *mask = build_class_mask(b, checked_indices(b, indices, classes, true), classes, rank_of(indices));
    return build_cast(b, mask, TJ_INT64);
}

Value *build_diagonal_numbers(Builder *b, Dim rows, Dim columns) {
    Value *row = build_iota_along(b, rows, 0, 2);
    return build_sub(b, build_iota(b, columns), row);
}

Value *build_triangle(Builder *b, Value *x, Value *diagonal, bool upper) {
    if (!require(b, rank_of(x) >= 2, "%s has no matrix", type_label(type_of(x)).text)) return NULL;
    Value *numbers = build_diagonal_numbers(b, dim_of(x, -2), dim_of(x, -1));
    Values ordered = upper ? VALUES(diagonal, numbers) : VALUES(numbers, diagonal);
    return build_masked(b, build(b, OP_LESS_EQUAL, ordered, NULL), x);
}

/* ---- Sequences of several lengths */

Value *build_checked_lengths(Builder *b, Value *lengths, Dim batch, Dim longest) {
    if (!require(b, dtype_is(dtype_of(lengths), DTYPE_INTEGER), "the lengths are %s, not integers",
                 type_label(type_of(lengths)).text) ||
        !require_shape(b, "the tensor of lengths", lengths, DIMS(batch)))
        return NULL;
    lengths = build_cast(b, lengths, TJ_INT64);
    Value *clamped =
        build(b, OP_CLAMP, VALUES(lengths, build_like(b, lengths, 0), build_size(b, longest)), NULL);
    require_true(b, build_binary(b, OP_EQUAL, lengths, clamped),
                 "a sequence's length is negative, or past the end of the input");
    return lengths;
}

Value *build_reverse_prefixes(Builder *b, Value *x, Value *lengths, int axis) {
    Value *indices = build_iota_along(b, dim_of(x, axis), axis, rank_of(x));
    Value *mirrored = build_sub(b, build_with(b, OP_SUB, lengths, 1), indices);
    indices = build_select(b, build_binary(b, OP_LESS, indices, lengths), mirrored, indices);
    return build(b, OP_GATHER, VALUES(x, build_broadcast(b, indices, dims_of(x))), &(Attrs){.axis = axis});
}
