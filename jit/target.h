/* A target is a kind of device: how graphs are lowered for it, how its kernels are compiled, and how they and
 * its memory are reached. Plans, frames and control flow are the same for all. */
#pragma once

#include "jit/jit.h"
#include "jit/lower/lower.h"

typedef VEC(Launch *) Launches;

/* Work on its way to a device that has memory of its own. It serves one call at a time. */
typedef struct Queue Queue;

/* What the kernels of one step work on. */
typedef struct Work {
    const Step *step;
    int64_t tasks;
    void *const *pointers; /* by buffer id; for a scratch buffer, that of the first thread */
    size_t scratch_stride; /* from one thread's scratch to the next's */
    const int64_t *sizes;
    Queue *queue;
} Work;

typedef struct Target Target;

/* How such a device is reached. Kernels and copies run in order, but later. Errors, failed checks among them,
 * go to the Env that the queue was opened with. */
typedef struct DeviceHooks {
    Queue *(*open)(const Target *target, Env *env, const Program *program);
    void (*close)(Queue *queue);
    /* What follows comes between these two. `end` gives the outputs to the caller if all was `done`. */
    bool (*begin)(Queue *queue, const Call *call);
    bool (*end)(Queue *queue, bool done);
    /* Where kernels find one of the call's arrays, which may be a copy. */
    void *(*place)(Queue *queue, const Array *array, bool is_result);
    Array *(*new_result)(Queue *queue, tj_dtype dtype, int rank, const int64_t *shape, Env *env);
    bool (*upload)(Queue *queue, void *to, const void *from_host, size_t size);
    bool (*copy)(Queue *queue, void *to, const void *from, size_t size);
    /* These three wait: `settle` only until it is known that no check has failed. */
    bool (*read)(Queue *queue, void *to_host, const void *from, size_t size);
    bool (*settle)(Queue *queue);
    bool (*wait)(Queue *queue);
} DeviceHooks;

struct Target {
    LoweringTarget lowering;
    Jit *jit;
    int scratch_copies;
    /* Sets each launch's `code`, which is the same pointer for the same kernel and lives as long as the Jit.
     */
    bool (*compile)(const Target *target, Env *env, Launches launches, ExecutableStats *stats);
    bool (*list)(const Target *target, Launches launches, Listing listing, Text *text);
    /* Returns false on an error, or with *failed set to the check that a kernel failed. */
    bool (*run)(const Target *target, Env *env, const Work *work, const Check **failed);
    void *(*allocate)(const Target *target, Env *env, size_t size);
    void (*release)(const Target *target, Env *env, void *memory);
    const DeviceHooks *device; /* NULL if its memory is the host's, and kernels run at once */
};

/* All the launches of a program, the preparation's first. */
Launches program_launches(Arena *arena, const Program *program);
