/* Reading and writing at indices that are data. Indices are int64, and axes count from the front. */
#pragma once

#include "ir/compose.h"

/* x, whose gradient is multiplied by `factor`. That has x's widened dtype, and broadcasts to x. */
Value *build_scaled_gradient(Builder *b, Value *x, Value *factor);

typedef enum Combination {
    COMBINE_REPLACE,
    COMBINE_ADD, /* for bool, "or" */
    COMBINE_MUL, /* for bool, "and" */
    COMBINE_MAX,
    COMBINE_MIN,
    COMBINE_MEAN, /* rounds integers down */
} Combination;

typedef struct Scatter {
    Value *indices, *updates;
    int axis;
    Combination combination;
    bool no_wrap;      /* a negative index is an error */
    bool without_self; /* an element of x that gets updates takes no part in their combination */
} Scatter;

/* There is an index for each update. */
Value *build_scatter(Builder *b, Value *x, Scatter scatter);
/* The indices are a vector, and the updates have a whole slice of x for each. */
Value *build_scatter_slices(Builder *b, Value *x, Scatter scatter);

/* One row-major index into `extents`, from an index for each axis. Those broadcast together, count from the
 * end if negative, and are each checked against their own axis. */
Value *build_flat_indices(Builder *b, Values indices, Dims extents);
/* The inverse, for indices that are in range: fills in a value for each axis. */
void build_unravel(Builder *b, Value *flat, Dims extents, Value **indices);

/* The last axis of `tuples` indexes the axes of x that follow the `batch_axes` that the two share. */
Value *build_gather_tuples(Builder *b, Value *x, Value *tuples, int batch_axes);
Value *build_scatter_tuples(Builder *b, Value *x, Value *tuples, Value *updates, Combination combination);
/* Writes `update` into `cache` along the axis, for each sample from its own start, or from 0 if `starts` is
 * NULL. With `circular`, what passes the end goes on at the front. */
Value *build_cache_update(Builder *b, Value *cache, Value *update, Value *starts, int axis, bool circular);

/* Whether each index is each class, along a new axis. An index out of range is none. */
Value *build_class_mask(Builder *b, Value *indices, Dim classes, int axis);
/* int64, along a new last axis. An index outside [0, classes) is an error. */
Value *build_one_hot(Builder *b, Value *indices, Dim classes);

/* Column less row, for each element of a matrix. */
Value *build_diagonal_numbers(Builder *b, Dim rows, Dim columns);
/* Keeps what lies on and above, or on and below, the diagonal that an int64 scalar numbers. */
Value *build_triangle(Builder *b, Value *x, Value *diagonal, bool upper);

/* The lengths as int64. The call fails unless there is one for each of `batch` sequences, from 0 to
 * `longest`. */
Value *build_checked_lengths(Builder *b, Value *lengths, Dim batch, Dim longest);
/* Reverses the first `lengths` elements along the axis. `lengths` broadcasts to x, with extent one there. */
Value *build_reverse_prefixes(Builder *b, Value *x, Value *lengths, int axis);
