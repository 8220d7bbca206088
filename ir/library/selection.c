#include "ir/library/selection.h"

#include "ir/library/checks.h"
#include "ir/library/indexing.h"
#include "ir/library/shapes.h"
#include "ir/loops.h"
#include "ir/ops/formula.h"

#include <math.h>

enum { LARGEST_SCANNED_SET = 64 /* up to here, comparing with every member beats sorting them */ };

Value *build_nonzero(Builder *b, Value *x, int axis) {
    Value *flat = build_true_places(b, build_flatten(b, build_cast(b, x, TJ_BOOL))),
          *coordinates[TJ_MAX_RANK];
    if (rank_of(x) == 0)
        return build_narrow(b, build_unsqueeze(b, flat, axis), axis, dim_const(0), dim_const(0));
    build_unravel(b, flat, dims_of(x), coordinates);
    return build_stack(b, (Values){coordinates, rank_of(x)}, axis);
}

/* ---- Unique */

/* Stable sorts by each column, from the last to the first, order the rows as a dictionary does. */
static void sort_by_column(Builder *b, void *rows, Value *iteration, Value *const *order, Value **results) {
    Value *column = build_take(b, rows, build_sub(b, build_int(b, TJ_INT64, -1), iteration), 1);
    results[0] = build_take(b, order[0], build_unary(b, OP_ARGSORT, build_take(b, column, order[0], 0)), 0);
}

static Value *order_of_rows(Builder *b, Value *rows) {
    if (dim_is(dim_of(rows, 1), 1)) return build_unary(b, OP_ARGSORT, build_flatten(b, rows));
    Node *loop =
        build_repeat(b, dim_of(rows, 1), VALUES(build_iota(b, dim_of(rows, 0))), 1, sort_by_column, rows);
    return loop ? loop->results[0] : NULL;
}

/* Which of the sorted rows differ from the one before. */
static Value *run_starts(Builder *b, Value *sorted) {
    Value *indices = build_iota(b, dim_of(sorted, 0));
    Value *previous = build_take(b, sorted, build_with(b, OP_SUB, indices, 1), 0);
    Value *differs =
        build_reduce(b, OP_REDUCE_MAX, build_binary(b, OP_NOT_EQUAL, sorted, previous), INTS(1), false);
    return build_binary(b, OP_OR, differs, build_with(b, OP_EQUAL, indices, 0));
}

/* Sorting inverts a permutation as a scatter would, and unlike one it runs in parallel. */
static Value *inverse_of(Builder *b, Value *permutation) {
    return build_unary(b, OP_ARGSORT, permutation);
}

Unique build_unique(Builder *b, Value *x, int axis, bool sorted) {
    Value *rows = build_merge_axes(b, build_move_axis(b, x, axis, 0), 1, rank_of(x));
    Value *order = order_of_rows(b, rows), *is_start = run_starts(b, build_take(b, rows, order, 0));
    Value *starts = build_true_places(b, is_start), *firsts = build_take(b, order, starts, 0);
    Value *runs = build_with(b, OP_SUB, build_unary(b, OP_CUMSUM, build_cast(b, is_start, TJ_INT64)), 1);
    Value *inverse = build_take(b, runs, inverse_of(b, order), 0);
    Value *limits = build_pad_axis(b, starts, 0, dim_const(0), dim_const(1), build_size(b, dim_of(rows, 0)));
    Value *counts = build_sub(b, build_narrow(b, limits, 0, dim_const(1), dim_of(starts, 0)), starts);
    if (!sorted) {
        Value *by_appearance = build_unary(b, OP_ARGSORT, firsts);
        firsts = build_take(b, firsts, by_appearance, 0);
        counts = build_take(b, counts, by_appearance, 0);
        inverse = build_take(b, inverse_of(b, by_appearance), inverse, 0);
    }
    return (Unique){build_take(b, x, firsts, axis), firsts, inverse, counts};
}

/* ---- Searching */

Value *build_search_sorted(Builder *b, Value *bounds, Value *x, bool right) {
    return build(b, OP_SEARCH_SORTED, VALUES(bounds, x), &(Attrs){.mode = right ? MODE_AT_MOST : MODE_NONE});
}

/* A search would pass a NaN, so it is shown infinity there. The spare member is for what is above all the
 * others.
 */
static Value *is_among_sorted(Builder *b, Value *wanted, Value *sorted) {
    Value *bounds = sorted;
    if (dtype_is(dtype_of(sorted), DTYPE_FLOAT))
        bounds = build_select(b, build_is_nan(b, sorted), build_like(b, sorted, INFINITY), sorted);
    Value *indices = build_search_sorted(b, bounds, wanted, false);
    Value *nearest =
        build_take(b, build_pad_axis(b, sorted, 0, dim_const(0), dim_const(1), NULL), indices, 0);
    Value *equal = build_binary(b, OP_EQUAL, nearest, wanted);
    return build_binary(b, OP_AND, equal,
                        build_binary(b, OP_LESS, indices, build_size(b, dim_of(sorted, 0))));
}

Value *build_is_in(Builder *b, Value *x, Value *set) {
    Value *members = build_flatten(b, set), *wanted = build_flatten(b, x), *found;
    Dim count = dim_of(members, 0);
    if (dim_is_const(count) && count.constant <= LARGEST_SCANNED_SET) {
        Value *equal = build_binary(b, OP_EQUAL, build_unsqueeze(b, wanted, 1), members);
        found = build_reduce(b, OP_REDUCE_MAX, equal, INTS(1), false);
    } else {
        found = is_among_sorted(b, wanted, build_take(b, members, build_unary(b, OP_ARGSORT, members), 0));
    }
    return build_reshape(b, found, dims_of(x));
}
