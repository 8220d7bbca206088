/* Putting the stand-in in the driver's place, and comparing the GPU with the interpreter. */
#include "tests/cuda/gpu.h"

#include "ir/bindings.h"
#include "ir/rewrite.h"
#include "jit/cuda/gpu.h"
#include "jit/cuda/target.h"
#include "jit/executable.h"
#include "runtime/interpreter/interpreter.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static StandIn *loaded, defaults;

/* Once it is loaded, opening "libcuda.so.1" finds it. The variables serve commands that a test starts. */
StandIn *stand_in_if_any(void) {
    if (loaded || getenv("TRACEJIT_TEST_GPU")) return loaded;
    const char *moved = getenv("TRACEJIT_TEST_STAND_IN"), *folder = moved ? moved : STAND_IN_BUILD_FOLDER;
    TestPath path;
    (void)snprintf(path.text, sizeof path.text, "%s/libcuda.so.1", folder);
    void *library = dlopen(path.text, RTLD_NOW | RTLD_LOCAL);
    if (!library) fail_msg("%s", dlerror());
    loaded = dlsym(library, "stand_in");
    defaults = *loaded;
    setenv("TRACEJIT_NVRTC", path.text, true);
    setenv("LD_LIBRARY_PATH", folder, true);
    return loaded;
}

StandIn *need_stand_in(void) {
    if (!stand_in_if_any()) skip();
    return loaded;
}

bool samples_only(void) {
#ifdef __SANITIZE_ADDRESS__
    return true;
#else
    return getenv("TRACEJIT_TEST_SAMPLE") != NULL;
#endif
}

int gpu_test_setup(void **state) {
    if (stand_in_if_any()) *loaded = defaults;
    return env_test_setup(state);
}

int gpu_test_teardown(void **state) {
    if (loaded && loaded->live_objects)
        print_error("%ld of the driver's objects were not freed\n", loaded->live_objects);
    return env_test_teardown(state) || (loaded && loaded->live_objects) ? -1 : 0;
}

static Gpu *enter_first_gpu(Jit *jit, Env *env) {
    Gpu *gpu = gpu_open(jit, env, 0);
    assert_ok(env, gpu && gpu_enter(gpu, env));
    return gpu;
}

void *gpu_stream_new(Jit *jit, Env *env) {
    enum { NON_BLOCKING = 1 };
    Gpu *gpu = enter_first_gpu(jit, env);
    CudaResult (*create)(CudaStream **, unsigned);
    *(void **)&create = dlsym(gpu->driver.library, "cuStreamCreate");
    CudaStream *stream = NULL;
    assert_int_equal(create(&stream, NON_BLOCKING), CUDA_OK);
    gpu_leave(gpu);
    return stream;
}

void gpu_stream_await(Jit *jit, Env *env, void *stream) {
    Gpu *gpu = enter_first_gpu(jit, env);
    assert_int_equal(gpu->driver.await_stream(stream), CUDA_OK);
    gpu_leave(gpu);
}

void gpu_stream_free(Jit *jit, Env *env, void *stream) {
    Gpu *gpu = enter_first_gpu(jit, env);
    CudaResult (*destroy)(CudaStream *);
    *(void **)&destroy = dlsym(gpu->driver.library, "cuStreamDestroy_v2");
    assert_int_equal(destroy(stream), CUDA_OK);
    gpu_leave(gpu);
}

Jit *uncached_jit(Env *env) {
    Jit *jit = jit_new(env, &(JitOptions){.cache_folder = ""});
    assert_ok(env, jit);
    return jit;
}

Executable *compile_for_gpu(Jit *jit, Env *env, const char *text, CompileOptions options) {
    Graph *graph = parsed_graph(env, text);
    options.cuda = options.verify = true;
    Executable *executable = jit_compile(jit, env, graph_clone(env, graph), &options);
    graph_free(graph);
    assert_ok(env, executable);
    return executable;
}

Typed in_dtype(const char *text, const char *dtype) {
    Typed typed = {0};
    for (char *to = typed.text; *text; text++)
        to = text[0] == 'T' && text[1] == '[' ? stpcpy(to, dtype) : (*to = *text, to + 1);
    return typed;
}

static bool look_up_symbol(void *value, const char *name, Dim *dim) {
    (void)name;
    *dim = dim_const(*(int64_t *)value);
    return true;
}

static Label compare_once(Env *env, Executable *executable, const Graph *graph, int64_t symbols,
                          const GpuTrial *trial) {
    Arena arena = {.env = env};
    TestRandom random = {1};
    int count = graph->inputs.count + 2 * graph->outputs.count;
    Array **inputs = ARENA_NEW(&arena, Array *, count);
    Array **expected = inputs + graph->inputs.count, **actual = expected + graph->outputs.count;
    for (int i = 0; i < graph->inputs.count; i++) {
        const Type *type = &graph->body->parameters.at[i]->type;
        int64_t shape[TJ_MAX_RANK];
        for (int axis = 0; axis < type->rank; axis++)
            assert_ok(env, dim_evaluate(env, type->dims[axis], look_up_symbol, &symbols, &shape[axis]));
        inputs[i] = random_array(env, &random, type->dtype, (Ints){shape, type->rank}, -1, 1);
    }
    if (trial->adjust) trial->adjust(inputs);
    assert_ok(env, interpret_graph(env, graph, &(Call){inputs, expected}, NULL));
    Label verdict = {0};
    if (!executable->run(executable, env, &(Call){inputs, actual}))
        label_append(&verdict, "%s", env->error.message);
    env_clear(env);
    for (int i = 0; !verdict.text[0] && i < graph->outputs.count; i++) {
        Difference difference = array_difference(expected[i], actual[i]);
        if (!difference_within(difference, (Tolerance){trial->tolerance, 0}))
            label_append(&verdict, "result %d: %s", i,
                         difference_label(expected[i], actual[i], difference).text);
    }
    for (int i = 0; i < count; i++)
        array_release(inputs[i]);
    arena_free(&arena);
    return verdict;
}

Label gpu_disagreement(Env *env, const char *text, const GpuTrial *trial) {
    Jit *jit = uncached_jit(env);
    Graph *graph = parsed_graph(env, text);
    CompileOptions options = trial->options;
    options.cuda = options.verify = true;
    CudaTarget cuda;
    assert_ok(env, cuda_target_init(&cuda, env, jit, &options));
    if (trial->processors) cuda.processors = trial->processors;
    Executable *executable =
        executable_new(env, &cuda.target, sizeof cuda, graph_clone(env, graph), &options);
    assert_ok(env, executable);
    /* The second value of the symbols is the one that meets kernels with dynamic extents. */
    int64_t first = trial->first_symbols ? trial->first_symbols : trial->symbols + 1;
    Label verdict = compare_once(env, executable, graph, first, trial);
    if (trial->symbols && !verdict.text[0])
        verdict = compare_once(env, executable, graph, trial->symbols, trial);
    Text source = {.env = env};
    if (trial->source) assert_ok(env, target_list(&cuda.target, graph, &options, LIST_CUDA, &source));
    if (trial->source && !strstr(strstr(text_string(&source), "extern \"C\""), trial->source))
        label_append(&verdict, "the kernels lack \"%s\"", trial->source);
    text_free(&source);
    executable->destroy(executable);
    graph_free(graph);
    jit_release(jit);
    return verdict;
}

void assert_barrier_is_needed(Env *env, const char *text, int barrier) {
    StandIn *stand_in = need_stand_in();
    stand_in->most_blocks = 1;
    stand_in->removed_barrier = barrier;
    Label verdict = gpu_disagreement(env, text, &(GpuTrial){.tolerance = half});
    if (!strstr(verdict.text, "a race")) fail_msg("without barrier %d: \"%s\"", barrier, verdict.text);
}
