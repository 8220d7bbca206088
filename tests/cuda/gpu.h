/* The GPU of the CUDA tests. It is the stand-in, unless TRACEJIT_TEST_GPU is set: then the same tests run on
 * the real one, and those that look inside the stand-in are skipped. */
#pragma once

#include "jit/jit.h"
#include "tests/cuda/stand_in/stand_in.h"
#include "tests/graphs.h"

/* An ENV_TEST that starts with the stand-in as it is by default, and fails if it leaves anything in the
 * driver. */
#define GPU_TEST(function) cmocka_unit_test_setup_teardown(function, gpu_test_setup, gpu_test_teardown)
int gpu_test_setup(void **state);
int gpu_test_teardown(void **state);

/* NULL on a real GPU. */
StandIn *stand_in_if_any(void);
/* Skips the test on a real GPU. */
StandIn *need_stand_in(void);
/* Whether to run a sample only: sanitizers do not see into kernels, which take most of the time. */
bool samples_only(void);

/* A stream that is not ordered with the default one, on the Jit's first GPU. */
void *gpu_stream_new(Jit *jit, Env *env);
/* Waits for that stream alone. */
void gpu_stream_await(Jit *jit, Env *env, void *stream);
void gpu_stream_free(Jit *jit, Env *env, void *stream);

/* Without a disk cache. */
Jit *uncached_jit(Env *env);
/* Fails the test unless it compiles. */
Executable *compile_for_gpu(Jit *jit, Env *env, const char *text, CompileOptions options);

typedef struct GpuTrial {
    CompileOptions options;
    double tolerance;      /* relative to each result's largest element */
    const char *source;    /* if set, the kernels' source must hold it */
    int64_t symbols;       /* the value of every symbol; they stay open if it is set */
    int64_t first_symbols; /* their value in the call before that, if not one more */
    int processors; /* that the schedules are for, if not the GPU's: with few, small tensors get large tiles
                     */
    void (*adjust)(Array **inputs); /* may change the seeded inputs */
} GpuTrial;

/* The text with each T before a bracket replaced by the dtype. */
typedef struct Typed {
    char text[2000];
} Typed;

Typed in_dtype(const char *text, const char *dtype);

/* A rounding to TF32 or f16 is at most 2^-11 of a value, and one to bf16 2^-8. */
static const double single = 2e-6, tf32 = 0x1p-10, half = 0x1p-9, brain = 0x1p-6;

/* Runs the graph on seeded inputs, on the GPU and on the interpreter. Gives the error, or the first result
 * that differs, or else "". */
Label gpu_disagreement(Env *env, const char *text, const GpuTrial *trial);
#define assert_gpu_agrees(env, graph, ...) \
    assert_string_equal(gpu_disagreement(env, graph, &(GpuTrial){__VA_ARGS__}).text, "")

/* On the stand-in: without the __syncthreads of that number in its source, the graph has a race. */
void assert_barrier_is_needed(Env *env, const char *text, int barrier);
