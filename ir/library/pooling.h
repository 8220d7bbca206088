/* The forms of pooling that are no op of their own. Inputs are [N, C, I...], and `attrs` are max_pool's. A
 * place counts the elements of one channel of one sample, in row-major order. */
#pragma once

#include "ir/compose.h"

/* Gives the maxima, and sets *places to where they are: the first of a tie, or the last NaN. */
Value *build_max_pool_with_places(Builder *b, Value *x, const Attrs *attrs, Value **places);
/* The same for the adaptive windows that bring the last axes, of any number, to `shape`. */
Value *build_adaptive_max_pool(Builder *b, Value *x, Dims shape, Value **places);
/* Places of x's maxima as places in the whole of x, whose spatial axes may be stored in reverse. */
Value *build_places_in_tensor(Builder *b, const Value *x, Value *places, bool column_major);

/* Zeros whose last axes are `shape`, with each element of x at its place among those axes. */
Value *build_max_unpool(Builder *b, Value *x, Value *places, Dims shape);

/* The sum of each window, over `divisor`. */
Value *build_sum_pool(Builder *b, Value *x, const Attrs *attrs, int64_t divisor);
/* The p-norm of each window. */
Value *build_lp_pool(Builder *b, Value *x, const Attrs *attrs, double p);
