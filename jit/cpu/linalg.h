/* The routine that runs the ops with OP_LAPACK. It is not freestanding, so no ahead-of-time object has it. */
#pragma once

#include "jit/lower/algorithms.h"
#include "runtime/kernels/routines.h"

#define LAPACK_ROUTINE "lapack"

/* It finds LAPACK's functions in the kernels' table, after the library's own. */
DEFINE_ROUTINE(lapack);
void launch_lapack(const Algorithm *a);
