/* Running a specimen again, to tell rounding from a fault. Two things can make right code miss a tolerance.
 *
 * A jump: a gradient changes by a whole term when one activation in millions rounds to the other side of a
 * ReLU. So the operands of comparisons and the like are pinned to what the code in doubt computed, where that
 * is within the tolerance, and the interpreter then takes the same sides.
 *
 * Cancellation: the gradient of a bias before a norm is zero, and what is computed for it is all rounding
 * error. So each inexact result is jostled as float arithmetic would jostle it, which shows how far that
 * moves each output. */
#pragma once

#include "runtime/compare.h"
#include "tracer/check/specimen.h"

/* The values whose last bits decide a jump. The list lives in `arena`. */
ValueVec values_before_jumps(Arena *arena, const Graph *graph);
/* Whether back ends may round the op's result differently. */
bool op_is_inexact(Op op);

/* The most that rounding to a float dtype changes a number, relative to its size. */
double unit_roundoff(tj_dtype dtype);

typedef struct Rerun {
    Array *const *pins; /* by value id; it or its items may be NULL */
    Tolerance least;    /* for pins, where their dtype's is less */
    bool jostled;
} Rerun;

/* The outputs, which the innermost scope owns. NULL, without an error, if this run fails, as it may on a
 * guard. */
Array **specimen_rerun(const Specimen *specimen, Rerun rerun);
