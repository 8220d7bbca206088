#include "ir/library/pooling.h"

#include "ir/library/checks.h"
#include "ir/library/reductions.h"
#include "ir/library/shapes.h"
#include "ir/ops/formula.h"
#include "ir/ops/interpolation.h"
#include "ir/ops/pooling.h"

static Dims last_dims(const Value *x, int count) {
    return dims_between(dims_of(x), rank_of(x) - count, rank_of(x));
}

/* The place of each element among the last `count` axes of x, with x's rank. */
static Value *numbered_places(Builder *b, const Value *x, int count) {
    Dims plane = last_dims(x, count);
    Value *places = build_reshape(b, build_iota(b, dim_product(builder_arena(b), plane)), plane);
    return build_leading_axes(b, places, rank_of(x));
}

static Value *place_count(Builder *b, const Value *x, int count) {
    return build_size(b, dim_product(builder_arena(b), last_dims(x, count)));
}

/* ---- Maxima and their places */

Value *build_max_pool_with_places(Builder *b, Value *x, const Attrs *attrs, Value **places) {
    const Node *pool = build_node(b, OP_MAX_POOL, VALUES(x), attrs);
    if (!pool) return NULL;
    int count = attrs->window.count, rank = rank_of(x);
    Value *maxima = pool->results[0], *beyond = place_count(b, x, count);
    Value *candidates = build_pool_windows(b, pool, numbered_places(b, x, count), beyond);
    Value *winners = build_place_of_maximum(b, build_pool_windows(b, pool, x, NULL),
                                            build_trailing_axes(b, maxima, rank + count), candidates, beyond,
                                            ints_counting(b, rank, rank + count));
    *places = build_reshape(b, winners, dims_of(maxima));
    return maxima;
}

/* x with `axis` as [count, window]. A window that is shorter than the longest repeats its last element. */
static Value *adaptive_windows_of(Builder *b, Value *x, int axis, Dim count) {
    if (dim_is(count, 1)) return build_unsqueeze(b, x, axis);
    int64_t ratio = whole_ratio(builder_arena(b), dim_of(x, axis), count);
    if (ratio) return build_reshape(b, x, dims_spliced(b, dims_of(x), axis, DIMS(count, dim_const(ratio))));
    AdaptiveWindows windows = build_adaptive_windows(b, dim_of(x, axis), count);
    return build_take(b, x, build_binary(b, OP_MIN, windows.places, build_with(b, OP_SUB, windows.ends, 1)),
                      axis);
}

/* The maxima are read at their places in the end, so that the gradient goes there and is not shared by ties.
 */
Value *build_adaptive_max_pool(Builder *b, Value *x, Dims shape, Value **places) {
    if (!require_rank(b, "the input", x, shape.count, TJ_MAX_RANK - 1)) return NULL;
    int first = rank_of(x) - shape.count;
    Value *maxima = x, *winners = numbered_places(b, x, shape.count),
          *beyond = place_count(b, x, shape.count);
    for (int axis = rank_of(x) - 1; axis >= first; axis--) {
        Dim count = shape.at[axis - first];
        require(b, !dim_is(dim_of(x, axis), 0), "axis %d of %s must not be empty", axis,
                dims_label(dims_of(x)).text);
        Value *windows = adaptive_windows_of(b, maxima, axis, count);
        maxima = build_reduce(b, OP_REDUCE_MAX, windows, INTS(axis + 1), true);
        winners = build_place_of_maximum(b, windows, maxima, adaptive_windows_of(b, winners, axis, count),
                                         beyond, INTS(axis + 1));
        maxima = build_squeeze(b, maxima, axis + 1);
        winners = build_squeeze(b, winners, axis + 1);
    }
    *places = winners;
    Value *planes = build_merge_axes(b, x, first, rank_of(x));
    Value *picked = build(b, OP_GATHER, VALUES(planes, build_merge_axes(b, winners, first, rank_of(x))),
                          &(Attrs){.axis = first});
    return build_reshape(b, picked, dims_of(winners));
}

static Value *column_major_places(Builder *b, Dims plane, Value *places) {
    Value *reversed = build_like(b, places, 0);
    for (int axis = plane.count - 1; axis >= 0; axis--) {
        Value *extent = build_size(b, plane.at[axis]);
        reversed = build_add(b, build_mul(b, reversed, extent), build_binary(b, OP_REM, places, extent));
        places = build_div(b, places, extent);
    }
    return reversed;
}

Value *build_places_in_tensor(Builder *b, const Value *x, Value *places, bool column_major) {
    int count = rank_of(x) - FIRST_SPATIAL_AXIS;
    Dims planes = dims_between(dims_of(x), 0, FIRST_SPATIAL_AXIS);
    Value *numbers = build_reshape(b, build_iota(b, dim_product(builder_arena(b), planes)), planes);
    Value *starts = build_mul(b, build_trailing_axes(b, numbers, rank_of(x)), place_count(b, x, count));
    return build_add(b, starts, column_major ? column_major_places(b, last_dims(x, count), places) : places);
}

Value *build_max_unpool(Builder *b, Value *x, Value *places, Dims shape) {
    int rank = rank_of(x), first = rank - shape.count;
    if (!require_rank(b, "the input", x, shape.count, TJ_MAX_RANK) ||
        !require_shape(b, "the indices", places, dims_of(x)))
        return NULL;
    Dims whole = dims_joined(b, dims_between(dims_of(x), 0, first), shape);
    Value *zeros = build_merge_axes(b, build_full(b, dtype_of(x), whole, 0), first, rank);
    Values operands =
        VALUES(zeros, build_merge_axes(b, places, first, rank), build_merge_axes(b, x, first, rank));
    Value *y = build(b, OP_SCATTER, operands, &(Attrs){.axis = first, .no_wrap = true});
    return build_reshape(b, y, whole);
}

/* ---- Sums and norms */

/* Widened, with zeros for padding. The pool that is built says where the windows lie; nothing reads it. */
static Value *wide_windows(Builder *b, Value *x, const Attrs *attrs, Ints *axes) {
    const Node *pool = build_node(b, OP_MAX_POOL, VALUES(x), attrs);
    *axes = ints_counting(b, rank_of(x), rank_of(x) + attrs->window.count);
    return pool ? build_pool_windows(b, pool, build_widened(b, x), NULL) : NULL;
}

Value *build_sum_pool(Builder *b, Value *x, const Attrs *attrs, int64_t divisor) {
    Ints axes;
    require(b, divisor != 0, "the divisor must not be zero");
    Value *windows = wide_windows(b, x, attrs, &axes);
    Value *sums = build_reduce(b, OP_REDUCE_SUM, windows, axes, false);
    return build_cast(b, build_div(b, sums, build_int(b, dtype_of(sums), divisor)), dtype_of(x));
}

Value *build_lp_pool(Builder *b, Value *x, const Attrs *attrs, double p) {
    Ints axes;
    Value *windows = wide_windows(b, x, attrs, &axes);
    return build_cast(b, build_vector_norm(b, windows, (ReducedAxes){axes}, p), dtype_of(x));
}
