/* Computing only a part of a value. */
#pragma once

#include "ir/compose.h"

/* The same as build_narrow, but the slice is taken as early as it can be: before the products, norms and
 * elementwise ops that only it and they read. Those are left to dead code elimination. The graph's uses have
 * been counted, and `b` is in x's block. */
Value *build_narrowed_early(Builder *b, Value *x, int axis, Dim start, Dim count);
