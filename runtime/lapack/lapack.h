/* The ops with OP_LAPACK, computed by the system's LAPACK for the interpreter and for compiled programs. */
#pragma once

#include "ir/op.h"

enum {
#define LAPACK_FUNCTION(name, parameters) LAPACK_##name,
#include "runtime/lapack/functions.def"
#undef LAPACK_FUNCTION
    LAPACK_THREADING, /* openblas_get_parallel, or NULL in another LAPACK */
    LAPACK_FUNCTION_COUNT
};

typedef void (*LapackFunction)(void);

typedef enum Threading { NOT_OPENBLAS = -1, OPENBLAS_SERIAL, OPENBLAS_PTHREADS, OPENBLAS_OPENMP } Threading;

static inline Threading openblas_threading(LapackFunction ask) {
    return ask ? (Threading)((int (*)(void))ask)() : NOT_OPENBLAS;
}

/* Whether `op` is to be decomposed for want of LAPACK. A library that the user named is never passed over. */
bool lapack_leaves_to_loop(Op op);

/* Opens the library, which then stays in the process. An error names `op` as what needs it. */
bool lapack_open(Env *env, const char *op, LapackFunction functions[LAPACK_FUNCTION_COUNT]);

/* One node. Its members are all int64, so that it can be a routine's parameters. */
typedef struct MatrixProblem {
    int64_t op, upper, values_only;
    int64_t rows, columns; /* of the last operand */
    int64_t room;          /* lapack_room */
} MatrixProblem;

/* How many float64 of work one matrix needs. */
Dim lapack_room(Arena *arena, Op op, const Attrs *attrs, Dim rows, Dim columns);

/* LAPACK counts in 32 bits, and ends the process at an argument out of range. Neither the room nor the
 * elements of a matrix may be more. */
enum { LAPACK_MOST_ELEMENTS = INT32_MAX };
#define LAPACK_TOO_LARGE "the matrices are too large for LAPACK, which counts in 32 bits"

/* Computes matrix `index` of a batch that is not empty. `arrays` are the operands and then the results, dense
 * and aligned. It allocates nothing, and cannot fail. */
void lapack_compute(const LapackFunction *functions, const MatrixProblem *problem, void *const *arrays,
                    int64_t index, double *work);
