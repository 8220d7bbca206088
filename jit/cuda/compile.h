/* From kernels to functions on the GPU: through those already loaded, then the disk cache, then NVRTC. */
#pragma once

#include "jit/cuda/gpu.h"
#include "jit/cuda/source.h"

/* A kernel's `code`. */
typedef struct CudaCode {
    CudaFunction *function;
    Signature signature;
} CudaCode;

/* A kernel's record is its source. */
bool cuda_describe(const void *target, Kernel *kernel, Text *record);
bool cuda_load(const Target *target, Env *env, KernelBatch kernels, const void **code,
               ExecutableStats *stats);
bool cuda_list(const Target *target, KernelBatch kernels, Listing listing, Text *text);
