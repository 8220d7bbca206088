/* The compiler, as the layers above see it. */
#pragma once

#include "ir/passes/passes.h"
#include "runtime/executable.h"
#include "runtime/pool.h"

/* What executables share: the thread pool, the back end, and the kernels loaded so far. Thread-safe. Making
 * one is cheap, since threads and LLVM are started when first needed. */
typedef struct Jit Jit;

typedef struct JitOptions {
    int threads;                  /* zero for as many as the process may use */
    const char *cache_folder;     /* NULL for TRACEJIT_CACHE_DIR or the user's cache; "" for no disk cache */
    tj_parallel_for parallel_for; /* NULL for threads of its own */
    void *parallel_user;
    tj_progress progress; /* or NULL */
    void *progress_user;
} JitOptions;

Jit *jit_new(Env *env, const JitOptions *options);
/* Executables keep it alive for as long as they need it. */
void jit_release(Jit *jit);
Pool *jit_pool(const Jit *jit);

/* Which float32 contractions a GPU may round to TF32. */
typedef enum Tf32 { TF32_CONVOLUTIONS, TF32_NEVER, TF32_ALWAYS } Tf32;

typedef struct CompileOptions {
    /* No FMA contraction, reordered sums or Winograd. */
    bool exact;
    /* Runs the verifier after each pass. */
    bool verify;
    /* Times each kernel, for jit_profile. */
    bool profile;
    /* "avx512", "avx2", "sse2" or "neon": that vector width and its tiles, in code that runs on this host.
     * NULL for the host's own. */
    const char *vectors;
    /* On the CPU: weights that are inputs are packed once too, and again after each `set_weights`. */
    bool packs_live_weights;
    /* For the GPU with this ordinal, and not for the CPU. */
    bool cuda;
    int gpu;
    Tf32 tf32;
    /* What jit_list writes CUDA for, since it needs no GPU: 90 is sm_90, and zero sm_80. */
    int architecture;
    /* The first call compiles for all shapes, not for its own. */
    bool general;
    /* Which code runs a call depends only on the shapes of the calls before it: not on time, nor on the
     * cache. */
    bool repeatable;
} CompileOptions;

/* Takes the graph over, also on failure. Code is made when calls need it, as variants.h describes. Weights
 * are packed once if they are constants, and on each call if they are inputs. */
Executable *jit_compile(Jit *jit, Env *env, Graph *graph, const CompileOptions *options);

/* A copy of a host array on a GPU; it may outlive the Jit. */
Array *jit_array_to_gpu(Jit *jit, Env *env, int gpu, const Array *array);
/* A host copy of such an array, or of a call's new output, once the GPU has done all its work. */
Array *jit_array_to_host(Env *env, const Array *array);

typedef enum Listing { LIST_KERNELS, LIST_LLVM, LIST_ASSEMBLY, LIST_CUDA, LIST_PTX } Listing;

/* Appends what jit_compile would make of the graph, with its symbols left open. */
bool jit_list(Jit *jit, const Graph *graph, const CompileOptions *options, Listing listing, Text *text);

/* "layout", "fusion" and "memory": each leaves its decisions as notes on the nodes. */
Passes jit_passes(void);

typedef struct KernelProfile {
    const char *name;   /* "conv 12" */
    const char *ops;    /* the source ops fused into it */
    const char *module; /* or "" */
    int64_t calls;
    double seconds;      /* over all calls */
    double flops, bytes; /* of one call */
} KernelProfile;

/* The kernels of an executable that was compiled with `profile`, in running order. Returns their number, or
 * -1 on failure. Not while a call is running. */
int jit_profile(Executable *executable, Arena *arena, KernelProfile **kernels);
