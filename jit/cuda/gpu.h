/* One GPU: its primary context, its memory, and arrays that lie there. Thread-safe. Each function leaves the
 * thread's current context as it found it. */
#pragma once

#include "ir/array.h"
#include "jit/cuda/driver.h"
#include "jit/cuda/nvrtc.h"
#include "jit/jit.h"
#include "support/map.h"
#include "support/vec.h"

#include <pthread.h>

typedef struct Gpu {
    Shared shared; /* held by the Jit and by arrays */
    struct Gpu *next;
    Driver driver;
    CudaContext *context;
    int ordinal, device, architecture, processors, driver_version;
    pthread_mutex_t lock; /* guards what follows */
    Env env;
    Arena arena;
    Nvrtc nvrtc;
    Map codes; /* by digest, to a CudaCode */
    VEC(CudaModule *) modules;
    const struct CudaCode *copy_code;
} Gpu;

/* It lasts as long as the Jit. */
Gpu *gpu_open(Jit *jit, Env *env, int ordinal);
/* Lets go of a Jit's list of GPUs. */
void gpus_release(Gpu *first);

/* Makes its context current, until gpu_leave. */
bool gpu_enter(Gpu *gpu, Env *env);
void gpu_leave(Gpu *gpu);

static inline bool gpu_ok(const Gpu *gpu, Env *env, CudaResult result, const char *doing) {
    return driver_ok(&gpu->driver, env, result, doing);
}

void *gpu_allocate(Gpu *gpu, Env *env, size_t size);
/* Waits for whatever may still use the memory. Accepts NULL. */
void gpu_free(Gpu *gpu, void *memory);

Array *gpu_array_new(Gpu *gpu, Env *env, tj_dtype dtype, int rank, const int64_t *shape);
