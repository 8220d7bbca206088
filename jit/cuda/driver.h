/* The CUDA driver, opened when first needed. The declarations are our own, so building needs no toolkit. */
#pragma once

#include "support/env.h"

typedef enum CudaResult {
    CUDA_OK = 0,
    CUDA_INVALID_VALUE = 1,
    CUDA_OUT_OF_MEMORY = 2,
    CUDA_NO_DEVICE = 100
} CudaResult;

enum {
    CUDA_DEVICE_PROCESSORS = 16,
    CUDA_DEVICE_MAJOR = 75,
    CUDA_DEVICE_MINOR = 76,
    CUDA_FUNCTION_MOST_SHARED_BYTES = 8,
    CUDA_POINTER_DEVICE = 9,
    CUDA_EVENT_UNTIMED = 2,
};

typedef struct CudaContext CudaContext;
typedef struct CudaStream CudaStream;
typedef struct CudaEvent CudaEvent;
typedef struct CudaModule CudaModule;
typedef struct CudaFunction CudaFunction;
typedef struct CudaGraph CudaGraph;
typedef struct CudaNode CudaNode;
typedef struct CudaGraphInstance CudaGraphInstance;

/* CUDA_KERNEL_NODE_PARAMS_v1 */
typedef struct CudaLaunch {
    CudaFunction *function;
    unsigned grid[3], block[3], shared_bytes;
    void **arguments, **extra;
} CudaLaunch;

typedef struct Driver {
    void *library;
#define DRIVER(field, symbol, parameters) CudaResult(*field) parameters;
#include "jit/cuda/driver.def"
#undef DRIVER
} Driver;

/* After a failure too, driver_close is safe. */
bool driver_open(Driver *driver, Env *env);
void driver_close(Driver *driver);
/* Unless the result is CUDA_OK, records an error that starts with `doing`, and returns false. */
bool driver_ok(const Driver *driver, Env *env, CudaResult result, const char *doing);
