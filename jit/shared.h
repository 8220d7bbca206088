/* The inside of a Jit, for the targets. */
#pragma once

#include "jit/cache.h"
#include "jit/jit.h"
#include "runtime/pool.h"

#include <pthread.h>

struct Jit {
    Shared shared;
    Pool *pool;
    DiskCache cache;
    tj_progress progress;
    void *progress_user;
    pthread_mutex_t lock; /* guards what follows */
    Env env;
    Arena arena;
    struct LoadedCode *cpu_code;
    struct Gpu *gpus;
};

static inline void jit_report(const Jit *jit, tj_compile_stage stage, int done, int total) {
    if (jit->progress) jit->progress(jit->progress_user, stage, done, total);
}
