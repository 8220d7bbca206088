/* Whole kernels as CUDA C. The source includes no header. */
#pragma once

#include "jit/cuda/target.h"

/* A kernel's arguments are its buffers, then its sizes, then, if it `checks`, the place for a
 * failure and the step's number. Each takes eight bytes. Any number of blocks does all the work. */
typedef struct Signature {
    int threads, shared_bytes;
    bool checks;
} Signature;

/* The parts of device/ that only some kernels need. */
typedef enum Prelude { PRELUDE_TILES = 1, PRELUDE_ROUTINES = 2 } Prelude;

typedef struct KernelSource {
    const char *name; /* equal for equal kernels only */
    const char *definition;
    int preludes; /* Prelude bits */
    Signature signature;
} KernelSource;

/* The strings live in the kernel's arena. */
bool kernel_source(Kernel *k, KernelSource *source);
/* The kernel copy_bytes(to, from, size). */
bool copy_kernel_source(Arena *arena, KernelSource *source);
/* What must stand before kernels. */
void put_prelude(Text *text, int preludes);
