/* What the decompositions of norms and variances share with the formulas over them. */
#pragma once

#include "ir/compose.h"

typedef struct ReducedAxes {
    Ints axes;
    bool keep_dims;
} ReducedAxes;

Value *build_reduction(Builder *b, Op op, Value *x, ReducedAxes over);
/* Unlike build_reduce, this takes further attributes, and makes its node also where there are no axes. */
Value *build_reduction_with(Builder *b, Op op, Value *x, ReducedAxes over, Attrs attrs);

/* A mean that is exact where all the numbers are equal, so that they come out as zeros once it is subtracted.
 */
Value *build_exact_mean(Builder *b, Value *x, ReducedAxes over);
/* The divisor of a variance, as a scalar of x's dtype. */
Value *build_degrees_of_freedom(Builder *b, const Value *x, Ints axes, double correction);
