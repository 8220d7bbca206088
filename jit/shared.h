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
    pthread_mutex_t lock; /* guards what follows */
    Env env;
    Arena arena;
    struct LoadedCode *cpu_code;
    struct Gpu *gpus;
};
