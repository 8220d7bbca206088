/* Seeded random graphs on the GPU, against the interpreter. */
#include "ir/rewrite.h"
#include "tests/cuda/gpu.h"
#include "tests/random_updates.h"

static Executable *compile(void *jit, Env *env, const Graph *graph) {
    return jit_compile(jit, env, graph_clone(env, graph),
                       &(CompileOptions){.cuda = true, .tf32 = TF32_NEVER, .verify = true});
}

static Executable *compile_exactly(void *jit, Env *env, const Graph *graph) {
    return jit_compile(jit, env, graph_clone(env, graph),
                       &(CompileOptions){.cuda = true, .exact = true, .verify = true});
}

static void random_graphs_agree(void **state) {
    Jit *jit = uncached_jit(*state);
    check_random_graphs(*state, &(RandomTrials){1, samples_only() ? 3 : 24, false, compile, jit});
    jit_release(jit);
}

static void random_graphs_agree_exactly(void **state) {
    Jit *jit = uncached_jit(*state);
    check_random_graphs(*state, &(RandomTrials){1000, samples_only() ? 1 : 8, true, compile_exactly, jit});
    jit_release(jit);
}

static void random_updates_agree(void **state) {
    Jit *jit = uncached_jit(*state);
    check_random_updates(*state, &(RandomTrials){1, samples_only() ? 1 : 4, true, compile, jit});
    jit_release(jit);
}

int main(void) {
    const struct CMUnitTest tests[] = {GPU_TEST(random_graphs_agree), GPU_TEST(random_graphs_agree_exactly),
                                       GPU_TEST(random_updates_agree)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
