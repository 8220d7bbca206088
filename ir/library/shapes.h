/* Small steps on lists and shapes that many formulas share. New lists live in the builder's arena, and are
 * empty on failure. Axes count from the front. */
#pragma once

#include "ir/compose.h"

static inline Dims dims_between(Dims dims, int from, int to) {
    return from >= 0 && from < to && to <= dims.count ? (Dims){dims.at + from, to - from} : (Dims){0};
}

Dims dims_joined(Builder *b, Dims first, Dims second);
/* With item `axis` replaced by any number of others. */
Dims dims_spliced(Builder *b, Dims dims, int axis, Dims others);
Dims dims_of_ints(Builder *b, Ints ints);
Dims dims_repeated(Builder *b, Dim dim, int count);
/* from, from + 1, ... to - 1 */
Ints ints_counting(Builder *b, int from, int to);
/* Axes that may be negative, counted from the front and in the given order. Fails on a repeat. */
Ints normalized_axes(Builder *b, Ints axes, int rank);
int normalized_axis(Builder *b, int64_t axis, int rank);

/* A tensor of one element, without its axes. */
Value *build_as_scalar(Builder *b, Value *x);
/* Adds axes of extent one at the front, or at the back, until there are `rank`. */
Value *build_leading_axes(Builder *b, Value *x, int rank);
Value *build_trailing_axes(Builder *b, Value *x, int rank);
/* Makes one axis of those in [from, to). */
Value *build_merge_axes(Builder *b, Value *x, int from, int to);
/* Makes two axes of one, the first of extent `parts`. */
Value *build_split_axis(Builder *b, Value *x, int axis, Dim parts);
/* Each element along the axis, `times` times in a row. */
Value *build_repeat_each(Builder *b, Value *x, int axis, Dim times);
/* `fill` may be NULL. */
Value *build_pad_axis(Builder *b, Value *x, int axis, Dim before, Dim after, Value *fill);
/* Along a new axis. */
Value *build_stack(Builder *b, Values parts, int axis);
Value *build_clamp_between(Builder *b, Value *x, double low, double high);
