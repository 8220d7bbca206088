/* A program with all that it only names: its kernels' code, its weights and its custom ops. A call runs in a
 * frame, which holds its arena and its memory plans, and is kept for the next call. */
#pragma once

#include "runtime/program/device.h"
#include "runtime/program/plan.h"
#include "support/frame_pool.h"

typedef struct StepTime {
    atomic_llong calls, nanoseconds;
} StepTime;

typedef struct Runnable {
    Arena arena; /* of what follows, but for the device and the weights */
    const Device *device;
    const Program *program;
    const void **code;     /* by kernel */
    Array *const *weights; /* by the numbers that the program knows them by */
    const struct CustomCallee *const *callees;
    /* By buffer: where the constant and prepared ones are. A table never changes, but a fuller one may take
     * its place. */
    _Atomic(void **) fixed;
    void **tables[2]; /* the room for those, by Preparation */
    StepTime *times;  /* by step; NULL unless profiling */
    FramePool frames;
    /* Optional: where its calls find memory for their arenas, which other runnables may share. Otherwise each
     * frame has its own, as it must where kernels run on after their call. */
    FramePool *workspaces;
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
/* The memory of its program, and of the arenas that it does not share. */
size_t runnable_bytes(const Runnable *runnable);
/* It then has to be prepared again. No call may be running. */
void runnable_forget_preparation(Runnable *runnable);
void runnable_free(Runnable *runnable);
void workspaces_free(FramePool *workspaces, const Device *device, Env *env);

/* The memory plan for a call whose dynamic dimensions all have this extent. */
bool plan_with_every_size(Arena *arena, const Program *program, int64_t extent, MemoryPlan *plan);
