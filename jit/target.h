/* A target is a back end: how graphs are lowered for a device, how their kernels become code, and the device
 * that runs that. Plans, frames and control flow are the same for all. */
#pragma once

#include "jit/jit.h"
#include "jit/lower/flatten.h"
#include "jit/lower/lower.h"
#include "runtime/program/device.h"

/* `count` kernels of a program, from number `first` on. */
typedef struct KernelBatch {
    const Program *program;
    Kernel *const *kernels; /* NULL for a program from the cache, which has only their records */
    int count, first;
} KernelBatch;

typedef struct Target Target;

struct Target {
    LoweringTarget lowering;
    Device device;
    Jit *jit;
    /* All else that decides its programs, in words. Those of a target without any are not cached. */
    Label identity;
    /* As in Flattening. */
    bool (*describe)(const void *target, Kernel *kernel, Text *record);
    /* Sets each kernel's `code`, which is the same pointer for the same record and lives as long as the Jit.
     * Returns false without an error if it lacks code that the records alone cannot give. */
    bool (*load)(const Target *target, Env *env, KernelBatch batch, const void **code,
                 ExecutableStats *stats);
    /* Optional. Gives back the memory that `load` needs only while it compiles. */
    void (*drop_compiler_pages)(const Target *target);
    bool (*list)(const Target *target, KernelBatch batch, Listing listing, Text *text);
};

static inline const void *kernel_record(KernelBatch batch, int kernel) {
    return program_at(batch.program,
                      TABLE_ITEMS(batch.program, Table, batch.program->kernels)[batch.first + kernel].offset);
}

/* Takes a graph through all the passes, lowering and flattening. The program goes into `arena`, and its
 * kernels into `scratch`. */
bool target_lower(const Target *target, Graph *graph, const Weights *weights, bool verify, Arena *arena,
                  Arena *scratch, FlatProgram *flat);
bool target_list(const Target *target, const Graph *graph, const CompileOptions *options, Listing listing,
                 Text *text);
