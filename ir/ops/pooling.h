/* The steps of the pooling ops, for the library's other forms of pooling. */
#pragma once

#include "ir/compose.h"

/* The windows of `x` that the node `pool` reduces, as [..., O1..On, W1..Wn]. Its spatial extents are those of
 * the node's input. Padding holds the scalar `fill`, or zeros if that is NULL. */
Value *build_pool_windows(Builder *b, const Node *pool, Value *x, Value *fill);

/* Of the `places` that go with `values`, the least along `axes` that holds the maximum, or the greatest that
 * holds a NaN, as in PyTorch. `maxima` and the result keep those axes. The scalar `beyond` is greater than
 * every place of an element, and may stand for padding among the places. */
Value *build_place_of_maximum(Builder *b, Value *values, Value *maxima, Value *places, Value *beyond,
                              Ints axes);

/* Window i of adaptive pooling is [floor(i * extent / count), ceil((i + 1) * extent / count)). */
typedef struct AdaptiveWindows {
    Value *starts, *ends; /* [count, 1] */
    Value *places;        /* [count, longest], which in a shorter window go past its end */
} AdaptiveWindows;

AdaptiveWindows build_adaptive_windows(Builder *b, Dim extent, Dim count);
