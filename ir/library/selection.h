/* Picking and finding elements by their values. Many results have an extent that only a run decides. */
#pragma once

#include "ir/compose.h"

/* The int64 coordinates of the elements that are not zero: [count, rank] for axis 1, [rank, count] for axis
 * 0. */
Value *build_nonzero(Builder *b, Value *x, int axis);

typedef struct Unique {
    Value *values;
    Value *firsts;  /* where each is first found */
    Value *inverse; /* which of them each slice of x is */
    Value *counts;
} Unique;

/* The distinct slices along an axis, in rising order or else as they appear. Every NaN is distinct. */
Unique build_unique(Builder *b, Value *x, int axis, bool sorted);

/* For each element of x, how many of the rising `bounds` are below it, or with `right` not above it. The
 * bounds are a vector, or have a row for each row of x. NaN is past every bound. */
Value *build_search_sorted(Builder *b, Value *bounds, Value *x, bool right);
/* Whether each element of x equals some element of `set`, which has the same dtype. */
Value *build_is_in(Builder *b, Value *x, Value *set);
