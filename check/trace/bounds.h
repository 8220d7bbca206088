/* A run of the interpreter that carries an error bound for each element of each value. */
#pragma once

#include "check/trace/op_bounds.h"
#include "runtime/interpreter/interpreter.h"

typedef struct BoundedRun {
    double tolerance;   /* or ROUNDING_ONLY */
    const bool *wanted; /* by value id, beside the outputs; may be NULL */
    /* May be NULL. Sees each value as it is computed, and may change its bound. The bounds of values that
     * lead to nothing wanted are not worked out. */
    bool (*see)(void *user, Env *env, const Value *value, Array *array, Bound *bound);
    void *user;
    const bool *wanted_outputs; /* NULL for all */
} BoundedRun;

/* Gives a new reference to the size of each output's bound, or NULL where it is exact. */
bool interpret_with_bounds(Env *env, const Graph *graph, const Call *call, const BoundedRun *how,
                           Array **output_bounds);
