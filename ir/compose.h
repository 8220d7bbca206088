/* Shorthand over build.h, so that decompositions, gradients and importers read like formulas. Axes may be
 * negative here. A step that would change nothing, such as a cast to the same dtype, makes no node. */
#pragma once

#include "ir/build.h"

enum { FIRST_SPATIAL_AXIS = 2 /* after the batch and the channels */ };

static inline Dim at_least_one(Builder *b, Dim dim) {
    return dim_max(builder_arena(b), dim, dim_const(1));
}

/* Makes *axis count from the front, or fails if it is out of range. */
bool normalize_axis(Env *env, int64_t *axis, int rank);

Value *build_unary(Builder *b, Op op, Value *x);
Value *build_binary(Builder *b, Op op, Value *x, Value *y);
Value *build_add(Builder *b, Value *x, Value *y);
Value *build_sub(Builder *b, Value *x, Value *y);
Value *build_mul(Builder *b, Value *x, Value *y);
Value *build_div(Builder *b, Value *x, Value *y);
Value *build_select(Builder *b, Value *condition, Value *if_true, Value *if_false);
/* Between any two dtypes; storage dtypes go through `recode`, saturating. */
Value *build_cast(Builder *b, Value *x, tj_dtype dtype);

/* A scalar of x's dtype. */
Value *build_like(Builder *b, const Value *x, double number);
/* x `op` number. */
Value *build_with(Builder *b, Op op, Value *x, double number);
Value *build_full(Builder *b, tj_dtype dtype, Dims shape, double number);
Value *build_zeros_like(Builder *b, const Value *x);
Value *build_iota(Builder *b, Dim count);
/* 0, 1, ... along `axis` of `rank` axes, the others of extent 1. */
Value *build_iota_along(Builder *b, Dim count, int64_t axis, int rank);

Value *build_reshape(Builder *b, Value *x, Dims shape);
Value *build_flatten(Builder *b, Value *x);
Value *build_unsqueeze(Builder *b, Value *x, int64_t axis);
Value *build_squeeze(Builder *b, Value *x, int64_t axis);
Value *build_broadcast(Builder *b, Value *x, Dims shape);
Value *build_transpose(Builder *b, Value *x, Ints axes);
Value *build_swap_axes(Builder *b, Value *x, int64_t first, int64_t second);
Value *build_move_axis(Builder *b, Value *x, int64_t from, int64_t to);
/* `count` elements of one axis, `stride` apart, from `start`. */
Value *build_slice_axis(Builder *b, Value *x, int64_t axis, Dim start, Dim count, int64_t stride);
Value *build_narrow(Builder *b, Value *x, int64_t axis, Dim start, Dim count);
/* x[index] on one axis, which disappears. */
Value *build_index(Builder *b, Value *x, int64_t axis, Dim index);
Value *build_flip(Builder *b, Value *x, int64_t axis);
Value *build_concat(Builder *b, Values parts, int64_t axis);
/* So many copies of x, one after another along an axis that counts from the front. */
Value *build_tile(Builder *b, Value *x, int axis, Dim copies);
/* Indices of any integer dtype. */
Value *build_take(Builder *b, Value *x, Value *indices, int64_t axis);

/* `axes` in any order. */
Value *build_reduce(Builder *b, Op op, Value *x, Ints axes, bool keep_dims);
Value *build_reduce_all(Builder *b, Op op, Value *x);
/* Undoes a broadcast from `shape` by summing. */
Value *build_sum_to(Builder *b, Value *x, Dims shape);
/* As NumPy's: either operand may be a vector. */
Value *build_matmul(Builder *b, Value *x, Value *y);
/* `left RELATION right`, as a bool scalar. */
Value *build_size_comparison(Builder *b, Dim left, Relation relation, Dim right);
/* A `guard` that x has the very bits of `expected`, so NaN is itself and -0.0 is not 0.0. */
bool build_guard_value(Builder *b, Value *x, Value *expected, const char *message);

/* Whether a slice or an update of x, with these attributes and this shape, covers the axis in order. */
static inline bool is_whole_axis(const Value *x, const Attrs *attrs, Dims shape, int axis) {
    return dim_is(attrs->starts.at[axis], 0) && ints_or(attrs->strides, axis, 1) == 1 &&
           dim_equal(shape.at[axis], dim_of(x, axis));
}

/* The places of the true elements of a bool vector, as an int64 vector whose extent is a new symbol. */
Value *build_true_places(Builder *b, Value *mask);
