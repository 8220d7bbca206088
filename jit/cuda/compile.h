/* From kernels to functions on the GPU: through those already loaded, then the disk cache, then NVRTC. */
#pragma once

#include "jit/cuda/gpu.h"
#include "jit/cuda/source.h"

/* What a Launch's `code` points to. */
typedef struct CudaCode {
    CudaFunction *function;
    Signature signature;
} CudaCode;

bool cuda_compile(const Target *target, Env *env, Launches launches, ExecutableStats *stats);
bool cuda_list(const Target *target, Launches launches, Listing listing, Text *text);
