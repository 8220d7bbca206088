/* Error bounds of one op: how far each element of its result may be from the interpreter's, given the same
 * for its operands. There are two models of error.
 *
 * A tolerance, for comparing whole graphs: every value may be off by that share of its own size, or of the
 * size of the terms that were added up for it, but never by more than that share of its largest element.
 *
 * Rounding, for comparing a few fused ops on equal operands: each op adds what its arithmetic can. */
#pragma once

#include "ir/graph.h"

#define ROUNDING_ONLY 0.0 /* in place of a tolerance */

typedef struct Bound {
    Array *size;   /* float64, in the value's shape; NULL if the value is exact */
    int products;  /* contractions that the error has been through */
    int roundings; /* ops that round, on the longest way that it has come */
} Bound;

/* An op as it was run. Its attributes hold no symbols. */
typedef struct RunOp {
    Op op;
    const Attrs *attrs;
    Array *const *operands, *const *results;
    int operand_count, result_count;
} RunOp;

/* A contraction drops the error of an operand that has been through so many. No kernel holds more, and an
 * error that grew from layer to layer would come to cover a fault. */
enum { MOST_PRODUCTS = 2 };
/* In place of that count: the value is the one that the code in doubt had, so a contraction takes it as
 * exact. */
enum { JUST_MATCHED = -1 };

/* The most that rounding to a float dtype changes a number, relative to its size. */
double unit_roundoff(tj_dtype dtype);
bool op_sums_products(Op op);
/* Whether the op's bounds are those of its decomposition, and not for op_bound to give. */
bool op_is_bounded_by_parts(Op op);
/* The bound of one result, whose `size` is a new reference. */
Bound op_bound(Env *env, const RunOp *run, const Bound *operands, int result, double tolerance);
