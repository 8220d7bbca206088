/* Statistics and vector norms. Axes may be negative and in any order, and none
 * means that each element is reduced alone. */
#pragma once

#include "ir/ops/statistics.h"

/* For the reductions that have no value over nothing. */
bool require_elements(Builder *b, const Value *x, Ints axes);

/* `op`, which is reduce_max or reduce_min, with the gradient of PyTorch's max() and not of its amax(): where
 * there is a NaN, those that are share it. */
Value *build_extreme_or_nan(Builder *b, Op op, Value *x, ReducedAxes over);

/* The squared distances from the mean, over their number less `correction`; and the root of that. */
Value *build_variance(Builder *b, Value *x, ReducedAxes over, double correction);
Value *build_deviation(Builder *b, Value *x, ReducedAxes over, double correction);
/* sum(|x| ^ order) ^ (1 / order). Order 0 counts what is not zero, and an infinite one finds an extreme. */
Value *build_vector_norm(Builder *b, Value *x, ReducedAxes over, double order);
Value *build_log_sum_exp(Builder *b, Value *x, ReducedAxes over);
