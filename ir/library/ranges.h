/* Evenly spaced numbers. */
#pragma once

#include "ir/compose.h"

/* start, start + step, ... Each is computed in the dtype of those two scalars, and then cast to `dtype`. */
Value *build_range(Builder *b, Value *start, Value *step, Dim count, tj_dtype dtype);
/* From `start` to exactly `end`, which are float64 scalars. For integers both are first cut toward zero. */
Value *build_linspace(Builder *b, Value *start, Value *end, Dim count, tj_dtype dtype);
