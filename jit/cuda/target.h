/* NVIDIA GPUs as a Target. */
#pragma once

#include "jit/target.h"

enum { FIRST_TENSOR_ARCHITECTURE = 80 /* of the mma shapes and asynchronous copies that are used */ };

typedef struct CudaTarget {
    Target target;
    struct Gpu *gpu;  /* NULL when only listing */
    int architecture; /* 80 for sm_80 */
    int processors;
    Tf32 tf32;
} CudaTarget;

/* For the options' GPU, which it opens. */
bool cuda_target_init(CudaTarget *cuda, Env *env, Jit *jit, const CompileOptions *options);
/* For the options' architecture, with no GPU. It can list, but not compile. */
void cuda_target_init_offline(CudaTarget *cuda, Jit *jit, const CompileOptions *options);
