/* NVRTC, NVIDIA's compiler as a library, opened when first needed. It needs neither a driver nor a GPU. */
#pragma once

#include "support/text.h"

typedef struct NvrtcProgram NvrtcProgram;

typedef struct Nvrtc {
    void *library;
    int major, minor;
    /* The code that it makes for the GPU that it was chosen for: PTX if that is newer than any it knows. */
    int architecture;
    bool gives_ptx;
#define NVRTC(field, symbol, parameters) int(*field) parameters;
#include "jit/cuda/nvrtc.def"
#undef NVRTC
} Nvrtc;

typedef struct NvrtcNeeds {
    int architecture;
    int driver_version; /* 12040 for CUDA 12.4; zero for a listing, which needs just that architecture */
} NvrtcNeeds;

/* Opens the file that TRACEJIT_NVRTC names, or else the first on the library path, in a toolkit, or from
 * conda or pip that meets the needs. Does nothing if it is open. */
bool nvrtc_open(Nvrtc *nvrtc, Env *env, NvrtcNeeds needs);
void nvrtc_close(Nvrtc *nvrtc);

typedef struct NvrtcOptions {
    int architecture; /* 80 for sm_80 */
    bool exact;       /* no FMA contraction */
    bool ptx;         /* PTX text, not a cubin */
} NvrtcOptions;

/* Appends the code to `result`, whose Env takes the errors. Thread-safe. */
bool nvrtc_compile(const Nvrtc *nvrtc, const char *source, NvrtcOptions options, Text *result);
