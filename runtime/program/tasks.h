/* Running one step's kernels on the CPU, and deciding how threads share its tasks. */
#pragma once

#include "runtime/program/format.h"

/* What the kernels of one step work on. */
typedef struct Work {
    const Program *program;
    const ProgramStep *step;
    int64_t tasks;
    const void *const *code; /* by kernel: the back end's */
    void *const *pointers;   /* by buffer; for scratch, the first thread's */
    size_t scratch_stride;   /* from one thread's scratch to the next's */
    const int64_t *sizes;
} Work;

/* A buffer that has never needed memory has none to point into. */
static inline char *work_argument(const Work *work, const ProgramArgument *argument) {
    char *start = work->pointers[argument->buffer];
    return start ? start + argument->offset : NULL;
}

/* What a kernel calls for all that is not worth expanding inline. It gets them as a table, so its code refers
 * to no symbol and runs wherever it is put. Each takes one or two doubles and gives a double, but for these
 * two. */
typedef void (*LibraryFunction)(void);
int64_t signed_power(int64_t base, int64_t exponent);
uint64_t unsigned_power(uint64_t base, uint64_t exponent);

/* Does tasks [begin, end). Returns zero, or one more than the number of the check that failed. */
typedef int (*KernelFunction)(void *const *buffers, const int64_t *sizes, int64_t begin, int64_t end,
                              const LibraryFunction *library);

/* Does tasks [begin, end) of work whose code is KernelFunctions. Returns the check that failed, or NULL.
 * `last_task` is the one whose scratch the thread still has, or -1. */
const ProgramCheck *run_tasks(const Work *work, const LibraryFunction *library, int thread, int64_t last_task,
                              int64_t begin, int64_t end);

enum { MOST_REMEMBERED_THREADS = 64 };

/* The same for several threads. */
typedef struct CpuWork {
    const Work *work;
    const LibraryFunction *library;
    _Atomic(const ProgramCheck *) failed;
    int remembered_threads; /* none, unless the step's first launch has a period */
    int64_t last_tasks[MOST_REMEMBERED_THREADS];
} CpuWork;

void cpu_work_init(CpuWork *cpu, const Work *work, const LibraryFunction *library);

/* A TaskFunction for a CpuWork. */
void run_cpu_tasks(void *cpu_work, int thread, int64_t begin, int64_t end);

enum { CYCLES_WORTH_SHARING = 8000 /* with workers that are spinning */ };

static inline bool may_be_shared(const Work *work, int threads) {
    return threads > 1 && work->step->task_cycles * (double)work->tasks >= CYCLES_WORTH_SHARING;
}

/* How many tasks a thread is to take at a time: all of them where sharing would cost more than it saves. That
 * depends on whether the other threads are spinning or have to be woken. */
int64_t choose_grain(const Work *work, int threads, bool threads_are_awake);
