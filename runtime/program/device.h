/* A device runs a program's kernels, and has the memory that they work on. */
#pragma once

#include "runtime/executable.h"
#include "runtime/pool.h"
#include "runtime/program/tasks.h"

typedef struct Device Device;

/* Work on its way to a device that has memory of its own. It serves one call at a time. */
typedef struct Queue Queue;

/* How such a device is reached. Kernels and copies run in order, but later. Errors, failed checks among them,
 * go to the Env that the queue was opened with. */
typedef struct QueueHooks {
    Queue *(*open)(const Device *device, Env *env, const Program *program);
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
} QueueHooks;

struct Device {
    /* Returns false on an error of the queue's, or with *failed set to the check that a kernel failed. */
    bool (*run)(const Device *device, Queue *queue, const Work *work, const ProgramCheck **failed);
    void *(*allocate)(const Device *device, Env *env, size_t size);
    void (*release)(const Device *device, Env *env, void *memory);
    const QueueHooks *queues; /* NULL if its memory is the host's, and kernels run at once */
    int threads;              /* that each need scratch of their own */
    void *handle;             /* the CPU's pool, or a GPU */
    const LibraryFunction *library;
};

/* The CPU, whose code is KernelFunctions. With no pool it can only be lowered for. */
Device cpu_device(Pool *pool, const LibraryFunction *library);
