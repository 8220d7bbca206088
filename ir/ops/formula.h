/* What decompositions and gradient rules share, beyond compose.h.
 *
 * Both widen half-precision operands once and round once, at the end. A gradient rule may leave a gradient in
 * the wider dtype or in a broadcast shape: autodiff brings it to its input's type. */
#pragma once

#include "ir/compose.h"

/* `x` in the dtype that arithmetic on it is done in. NULL stays NULL. */
Value *build_widened(Builder *b, Value *x);
/* `x` in exactly this type, whose extents it is known to have when the graph runs. */
Value *build_as_type(Builder *b, Value *x, const Type *type);
/* `x` cut, or padded with zeros, at the end of each axis. */
Value *build_fitted(Builder *b, Value *x, Dims shape);

/* Ends a decomposition: the values become `results`, in the types of the node's. */
bool give_results(Builder *b, const Node *node, Values values, Value **results);

/* For gradient rules: an input, the first result and that result's gradient, each widened. */
Value *wide_input(const Backward *backward, int index);
Value *wide_result(const Backward *backward);
Value *wide_gradient(const Backward *backward);
/* Ends a gradient rule with a gradient, or NULL, for each of the first inputs. */
bool give_gradients(const Backward *backward, Values gradients);

typedef struct AxisList {
    int64_t at[TJ_MAX_RANK];
    int count;
} AxisList;

/* first, first + 1, ... below `end`, leaving out `skipped`, which is -1 to leave out none. */
AxisList axis_range(int first, int end, int skipped);

static inline Ints axes_of(const AxisList *list) {
    return (Ints){list->at, list->count};
}

/* The type of `x` with one extent changed. */
Type type_with_extent(const Value *x, int axis, Dim extent);

Value *build_square(Builder *b, Value *x);
/* number `op` x, the mirror of build_with. */
Value *build_from(Builder *b, Op op, double number, Value *x);
Value *build_is_nan(Builder *b, Value *x);
/* PyTorch's sign, which unlike the op is 0 for NaN. */
Value *build_signum(Builder *b, Value *x);
/* Where `x` is the `extreme` that a max or min found in it, which a NaN is. */
Value *build_is_extreme(Builder *b, Value *x, Value *extreme);
/* The gradient of an extreme for each element, of which `winners` have `won` by equalling it. None equals a
 * NaN, and then all get NaN. */
Value *build_share(Builder *b, Value *won, Value *gradient, Value *winners);
/* `x` where `mask` is true, and zero elsewhere, whatever x is there. */
Value *build_masked(Builder *b, Value *mask, Value *x);
/* x + y, where either may be absent. */
Value *build_add_present(Builder *b, Value *x, Value *y);
/* A size as a scalar of `dtype`. */
Value *build_size_as(Builder *b, Dim size, tj_dtype dtype);
/* The number of elements in `axes` of `x`, as a scalar of x's dtype. */
Value *build_count(Builder *b, const Value *x, Ints axes);
/* A vector as `axis` of `rank` axes, the others of extent 1. NULL stays NULL. */
Value *build_along_axis(Builder *b, Value *vector, int axis, int rank);
/* Pads with the scalar `fill`, or zeros if it is NULL. The amounts have an item for each axis. */
Value *build_padded(Builder *b, Value *x, const Dim *before, const Dim *after, Value *fill);

/* The gradient of take(x, indices, axis) for x. */
Value *build_take_gradient(Builder *b, const Value *x, Value *indices, int axis, Value *gradient);
/* A matmul whose result is widened. The operands are not, so that it can run on hardware for half precision.
 */
Value *build_wide_matmul(Builder *b, Value *x, Value *y);
/* [..., M] and [..., N] give [M, N]: the sum of the outer products of their rows, as one matmul. */
Value *build_outer_sum(Builder *b, Value *x, Value *y);
/* The product of all factors but `x`, without dividing by zero, given the number of zeros among the factors
 * (in x's dtype) and the product of the others. */
Value *build_product_without(Builder *b, Value *x, Value *zero_count, Value *nonzero_product);
