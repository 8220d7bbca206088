/* NVRTC, NVIDIA's compiler as a library, opened when first needed. It needs neither a driver nor a GPU. */
#pragma once

#include "support/text.h"

typedef struct NvrtcProgram NvrtcProgram;

typedef struct Nvrtc {
    void *library;
    int major, minor;
#define NVRTC(field, symbol, parameters) int(*field) parameters;
#include "jit/cuda/nvrtc.def"
#undef NVRTC
} Nvrtc;

/* Opens the file that TRACEJIT_NVRTC names, or else the newest release on the library path or in the
 * toolkit's usual place. Does nothing if it is open. */
bool nvrtc_open(Nvrtc *nvrtc, Env *env);
void nvrtc_close(Nvrtc *nvrtc);

typedef struct NvrtcOptions {
    int architecture; /* 80 for sm_80 */
    bool exact;       /* no FMA contraction */
    bool ptx;         /* PTX text, not a cubin */
} NvrtcOptions;

/* Appends the code to `result`, whose Env takes the errors. Thread-safe. */
bool nvrtc_compile(const Nvrtc *nvrtc, const char *source, NvrtcOptions options, Text *result);
