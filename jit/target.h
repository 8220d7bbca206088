/* A target is a kind of device: how graphs are lowered for it, how its kernels are compiled, and how they and
 * its memory are reached. Plans, frames and control flow are the same for all. */
#pragma once

#include "jit/jit.h"
#include "jit/lower/lower.h"

typedef VEC(Launch *) Launches;

/* What the kernels of one step work on. */
typedef struct Work {
    const Step *step;
    int64_t tasks;
    void *const *pointers; /* by buffer id; for a scratch buffer, that of the first thread */
    size_t scratch_stride; /* from one thread's scratch to the next's */
    const int64_t *sizes;
} Work;

typedef struct Target Target;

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
};

/* All the launches of a program, the preparation's first. */
Launches program_launches(Arena *arena, const Program *program);
