/* Compiled code against the interpreter, on random graphs, for every vector width. */
#include "ir/rewrite.h"
#include "jit/jit.h"
#include "tests/random_graph.h"

typedef struct Compiler {
    Jit *jit;
    CompileOptions options;
} Compiler;

static Executable *compile(void *user, Env *env, const Graph *graph) {
    Compiler *compiler = user;
    return jit_compile(compiler->jit, env, graph_clone(env, graph), &compiler->options);
}

static void check_with(Env *env, uint64_t first_seed, int count, CompileOptions options) {
    options.verify = true;
    Compiler compiler = {jit_new(env, &(JitOptions){.threads = 2}), options};
    assert_ok(env, compiler.jit);
    check_random_graphs(env, &(RandomTrials){first_seed, count, options.exact, compile, &compiler});
    jit_release(compiler.jit);
}

static void host_code_agrees(void **state) {
    check_with(*state, 1, 120, (CompileOptions){0});
}

static void exact_code_agrees(void **state) {
    check_with(*state, 1001, 40, (CompileOptions){.exact = true});
}

static void other_widths_agree(void **state) {
    check_with(*state, 2001, 20, (CompileOptions){.vectors = "sse2"});
    check_with(*state, 3001, 15, (CompileOptions){.vectors = "avx512"});
    check_with(*state, 4001, 15, (CompileOptions){.vectors = "neon"});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(host_code_agrees),
        ENV_TEST(exact_code_agrees),
        ENV_TEST(other_widths_agree),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
