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
    /* By buffer id: where the constant and prepared buffers are. A table never changes, but a fuller one may
     * take its place. */
    _Atomic(void **) fixed;
    StepTime *times; /* by step number; NULL unless profiling */
    _Atomic(Frame *) frames;
} Runnable;

/* All but CALL_DONE leave the state as it was. */
typedef enum CallOutcome {
    CALL_DONE,
    CALL_FAILED,        /* with an error */
    CALL_MAY_BROADCAST, /* with an error too: two extents differ, but one of them is 1 */
    CALL_MISFIT,        /* the inputs do not have the program's types */
    CALL_UNPREPARED,    /* a kernel needs the buffers that are prepared on demand */
} CallOutcome;

CallOutcome runnable_call(Runnable *runnable, Env *env, const Call *call);
/* How many kernels its calls have launched. */
int64_t runnable_launches(const Runnable *runnable);
void runnable_free_frames(Runnable *runnable);
