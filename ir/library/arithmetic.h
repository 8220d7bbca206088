/* Elementwise arithmetic that takes several primitives. The operands of a formula broadcast, and have one
 * dtype once half precision is widened. It rounds once, to the dtype of the first. */
#pragma once

#include "ir/compose.h"

/* x - trunc(x) */
Value *build_frac(Builder *b, Value *x);
/* To a multiple of 10^-decimals. */
Value *build_round_decimals(Builder *b, Value *x, int64_t decimals);
/* The bounds have the dtype of x, and either may be NULL. The gradient goes to x also at a bound. */
Value *build_clamp(Builder *b, Value *x, Value *low, Value *high);
/* The logit of x, or of the bound that it passes. All three are already widened. */
Value *build_bounded_logit(Builder *b, Value *x, Value *low, Value *high);
Value *build_is_infinite(Builder *b, Value *x);
Value *build_is_finite(Builder *b, Value *x);
/* |x - y| <= absolute + relative * |y|. An infinity is close only to itself. The tolerances are floats
 * also where x and y are integers. */
Value *build_is_close(Builder *b, Value *x, Value *y, Value *relative, Value *absolute);

/* The quotient, rounded toward zero. */
Value *build_trunc_divide(Builder *b, Value *x, Value *y);
/* x + factor * y, or with OP_SUB the difference. */
Value *build_add_scaled(Builder *b, Op op, Value *x, Value *y, Value *factor);
/* x + (factor * y) `op` z, where `op` is OP_MUL or OP_DIV. */
Value *build_add_product(Builder *b, Op op, Value *x, Value *y, Value *z, Value *factor);
/* From `start` at a weight of 0 to `end` at 1, and exactly those there. */
Value *build_lerp(Builder *b, Value *start, Value *end, Value *weight);
