/* Putting the stand-in in the driver's place, and comparing the GPU with the interpreter. */
#include "tests/cuda/gpu.h"

#include "ir/bindings.h"
#include "ir/rewrite.h"
#include "runtime/interpreter/interpreter.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#define STAND_IN_PATH STAND_IN_BUILD_FOLDER "/libcuda.so.1"

static StandIn *loaded, defaults;

/* Once it is loaded, opening "libcuda.so.1" finds it. The variables serve commands that a test starts. */
StandIn *stand_in_if_any(void) {
    if (loaded || getenv("TRACEJIT_TEST_GPU")) return loaded;
    void *library = dlopen(STAND_IN_PATH, RTLD_NOW | RTLD_LOCAL);
    if (!library) fail_msg("%s", dlerror());
    loaded = dlsym(library, "stand_in");
    defaults = *loaded;
    setenv("TRACEJIT_NVRTC", STAND_IN_PATH, true);
    setenv("LD_LIBRARY_PATH", STAND_IN_BUILD_FOLDER, true);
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

static bool look_up_symbol(void *value, const char *name, Dim *dim) {
    (void)name;
    *dim = dim_const(*(int64_t *)value);
    return true;
}

static Label compare_once(Env *env, Executable *executable, const Graph *graph, int64_t symbols,
                          double tolerance) {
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
    assert_ok(env, interpret_graph(env, graph, &(Call){inputs, expected}, NULL));
    Label verdict = {0};
    if (!executable->run(executable, env, &(Call){inputs, actual}))
        label_append(&verdict, "%s", env->error.message);
    env_clear(env);
    for (int i = 0; !verdict.text[0] && i < graph->outputs.count; i++) {
        Difference difference = array_difference(expected[i], actual[i]);
        if (!difference_within(difference, (Tolerance){tolerance, 0}))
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
    Executable *executable = compile_for_gpu(jit, env, text, trial->options);
    /* The second value of the symbols is the one that meets kernels with dynamic extents. */
    Label verdict = compare_once(env, executable, graph, trial->symbols + 1, trial->tolerance);
    if (trial->symbols && !verdict.text[0])
        verdict = compare_once(env, executable, graph, trial->symbols, trial->tolerance);
    CompileOptions options = trial->options;
    options.cuda = true;
    Text source = {.env = env};
    if (trial->source) assert_ok(env, jit_list(jit, graph, &options, LIST_CUDA, &source));
    if (trial->source && !strstr(strstr(text_string(&source), "extern \"C\""), trial->source))
        label_append(&verdict, "the kernels lack \"%s\"", trial->source);
    text_free(&source);
    executable->destroy(executable);
    graph_free(graph);
    jit_release(jit);
    return verdict;
}
