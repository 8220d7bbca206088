/* Every op, dtype and gradient on the GPU, against PyTorch. */
#include "ir/rewrite.h"
#include "tests/cuda/gpu.h"
#include "tests/ops/cases.h"

static Executable *compile(void *jit, Env *env, Graph *graph) {
    return jit_compile(jit, env, graph_clone(env, graph),
                       &(CompileOptions){.cuda = true, .tf32 = TF32_NEVER});
}

static bool in_sample(const OpCase *op_case) {
    static unsigned seen;
    return runs_anywhere(op_case) && op_case->main_dtype && seen++ % 8 == 0;
}

static void every_op_and_gradient_gives_pytorchs_results(void **state) {
    Jit *jit = uncached_jit(*state);
    check_op_cases(*state, &(CaseRun){compile, jit, samples_only() ? in_sample : runs_anywhere,
                                      .gradients = true, .compiles_all = true, .batch = 100});
    jit_release(jit);
}

int main(void) {
    const struct CMUnitTest tests[] = {GPU_TEST(every_op_and_gradient_gives_pytorchs_results)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
