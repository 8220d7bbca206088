/* The inside of a Jit, for the targets. */
#pragma once

#include "jit/cache.h"
#include "jit/jit.h"
#include "runtime/pool.h"
#include "runtime/program/tasks.h"

#include <pthread.h>

struct Jit {
    Shared shared;
    Pool *pool;
    DiskCache cache;
    tj_progress progress;
    void *progress_user;
    /* What the CPU's kernels call: the library's table, and LAPACK's functions once a program needs them. */
    LibraryFunction *cpu_functions;
    pthread_mutex_t lock; /* guards what follows */
    Env env;
    Arena arena;
    struct LoadedCode *cpu_code;
    struct Gpu *gpus;
};

static inline void jit_report(const Jit *jit, tj_compile_stage stage, int done, int total) {
    if (jit->progress) jit->progress(jit->progress_user, stage, done, total);
}
