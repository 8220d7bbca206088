/* Running a compiled program. A frame is the memory of one call: it is kept for the next, and there are as
 * many as there have been calls at once. */
#pragma once

#include "jit/target.h"

typedef struct Frame Frame;

typedef struct StepTime {
    atomic_llong calls, nanoseconds;
} StepTime;

/* A program that is ready to be called. */
typedef struct Runnable {
    const Target *target;
    Program *program;
    void **fixed;    /* by buffer id: where the constant and prepared buffers are */
    StepTime *times; /* by step number; NULL unless profiling */
    _Atomic(Frame *) frames;
} Runnable;

/* Sets *misfit instead of an error if the inputs do not have the program's types. */
bool runnable_call(Runnable *runnable, Env *env, const Call *call, bool *misfit);
void runnable_free_frames(Runnable *runnable);
