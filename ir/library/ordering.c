/* Each formula finds indices and gathers the values, which gives it its gradient. */
#include "ir/library/ordering.h"

#include "ir/library/checks.h"
#include "ir/library/reductions.h"
#include "ir/library/shapes.h"
#include "ir/ops/formula.h"

static Value *gathered(Builder *b, Value *x, Value *indices, int axis) {
    return build(b, OP_GATHER, VALUES(x, indices), &(Attrs){.axis = axis});
}

static Sorted found_at(Builder *b, Value *x, Value *indices, int axis) {
    return (Sorted){gathered(b, x, indices, axis), indices};
}

static Value *first_of_order(Builder *b, Value *x, int axis, bool descending, Dim count) {
    Dims shape = {&count, !dim_equal(count, dim_of(x, axis))};
    return build(b, OP_ARGSORT, VALUES(x), &(Attrs){.axis = axis, .reverse = descending, .shape = shape});
}

Sorted build_top_k(Builder *b, Value *x, int axis, bool descending, Dim count) {
    axis = normalized_axis(b, axis, rank_of(x));
    expect_size(b, dim_const(0), RELATION_AT_MOST, count, "k must not be negative");
    expect_size(b, count, RELATION_AT_MOST, dim_of(x, axis), "k must not exceed the extent of the axis");
    return found_at(b, x, first_of_order(b, x, axis, descending, count), axis);
}

Sorted build_sort(Builder *b, Value *x, int axis, bool descending) {
    axis = normalized_axis(b, axis, rank_of(x));
    return build_top_k(b, x, axis, descending, dim_of(x, axis));
}

Sorted build_kth_value(Builder *b, Value *x, int axis, Dim k) {
    axis = normalized_axis(b, axis, rank_of(x));
    expect_size(b, dim_const(1), RELATION_AT_MOST, k, "k must be positive");
    expect_size(b, k, RELATION_AT_MOST, dim_of(x, axis), "k must not exceed the extent of the axis");
    Value *order = first_of_order(b, x, axis, false, k);
    return found_at(b, x, build_narrow(b, order, axis, dim_offset(builder_arena(b), k, -1), dim_const(1)),
                    axis);
}

/* In the order, the numbers come before the NaNs. */
Sorted build_median(Builder *b, Value *x, int axis, bool skips_nan) {
    axis = normalized_axis(b, axis, rank_of(x));
    if (!require_elements(b, x, INTS(axis))) return (Sorted){0};
    Dim length = dim_of(x, axis);
    if (!dtype_is(dtype_of(x), DTYPE_FLOAT))
        return build_kth_value(b, x, axis, dim_ceil_div(builder_arena(b), length, dim_const(2)));
    Value *numbers = build_reduce(b, OP_REDUCE_SUM, build_cast(b, build_binary(b, OP_EQUAL, x, x), TJ_INT64),
                                  INTS(axis), true);
    Value *last = build_with(b, OP_MAX, build_with(b, OP_SUB, numbers, 1), 0);
    Value *rank = build_with(b, OP_SHIFT_RIGHT, last, 1);
    if (!skips_nan)
        rank = build_select(b, build_binary(b, OP_LESS, numbers, build_size(b, length)), numbers, rank);
    return found_at(b, x, gathered(b, first_of_order(b, x, axis, false, length), rank, axis), axis);
}

/* The first element of the order that is furthest from the start of its run ends the wanted run. */
Sorted build_mode(Builder *b, Value *x, int axis) {
    axis = normalized_axis(b, axis, rank_of(x));
    if (!require_elements(b, x, INTS(axis))) return (Sorted){0};
    Sorted sorted = build_sort(b, x, axis, false);
    Value *ranks = build_iota(b, dim_of(x, axis));
    Value *previous =
        build_take(b, sorted.values, build_with(b, OP_MAX, build_with(b, OP_SUB, ranks, 1), 0), axis);
    Value *differs = build_binary(b, OP_NOT_EQUAL, sorted.values, previous);
    ranks = build_along_axis(b, ranks, axis, rank_of(x));
    Value *starts_run = build_binary(b, OP_OR, differs, build_with(b, OP_EQUAL, ranks, 0));
    Value *run_start = build(b, OP_CUMARGMAX, VALUES(starts_run), &(Attrs){.axis = axis});
    Value *end = build(b, OP_ARGMAX, VALUES(build_sub(b, ranks, run_start)),
                       &(Attrs){.axis = axis, .keep_dims = true});
    return found_at(b, x, gathered(b, sorted.indices, end, axis), axis);
}

Sorted build_running_extreme(Builder *b, Op op, Value *x, int axis) {
    axis = normalized_axis(b, axis, rank_of(x));
    return found_at(b, x, build(b, op, VALUES(x), &(Attrs){.axis = axis}), axis);
}
