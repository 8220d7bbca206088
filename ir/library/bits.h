/* A tensor's bytes as elements of another dtype. */
#pragma once

#include "ir/compose.h"

/* Where the two dtypes differ in size, the last axis makes up for it, and the low bytes come first. A bool is
 * a byte, which is true unless it is zero. */
Value *build_reinterpreted(Builder *b, Value *x, tj_dtype dtype);
