/* Sorting, order statistics and running extremes. Axes may be negative. NaN is the greatest value, and equal
 * values keep their order. */
#pragma once

#include "ir/compose.h"

/* Elements, and where along the axis they are. */
typedef struct Sorted {
    Value *values, *indices;
} Sorted;

Sorted build_sort(Builder *b, Value *x, int axis, bool descending);
/* The first `count` of that order. */
Sorted build_top_k(Builder *b, Value *x, int axis, bool descending, Dim count);

/* These three keep the axis, with an extent of one. It must not be empty. */
/* The k-th smallest, counted from one. */
Sorted build_kth_value(Builder *b, Value *x, int axis, Dim k);
/* The lower of two middle values. A line with a NaN gives its first, unless NaNs are skipped. */
Sorted build_median(Builder *b, Value *x, int axis, bool skips_nan);
/* The smallest of the most frequent values, and where it is last found. */
Sorted build_mode(Builder *b, Value *x, int axis);

/* `op` is OP_CUMARGMAX or OP_CUMARGMIN. */
Sorted build_running_extreme(Builder *b, Op op, Value *x, int axis);
