/* Every op and its gradient, compiled for the CPU, against PyTorch. With --thorough, which takes several
 * times as long, the gradients in every dtype, and kernels whose extents are arguments. */
#include "tests/ops/cases.h"

#include "ir/rewrite.h"
#include "jit/jit.h"

#include <string.h>

enum { BATCH = 32 };

static Executable *compile(void *jit, Env *env, Graph *graph) {
    return jit_compile(jit, env, graph_clone(env, graph), &(CompileOptions){0});
}

static void check_compiled_cases(Env *env, CaseRun run) {
    run.compile = compile;
    run.compiles_all = true;
    run.user = jit_new(env, &(JitOptions){0});
    assert_ok(env, run.user);
    check_op_cases(env, &run);
    jit_release(run.user);
}

static bool in_other_dtype(const OpCase *op_case) {
    return !op_case->main_dtype;
}

static void every_op_and_gradient_compiles(void **state) {
    check_compiled_cases(*state, (CaseRun){.wants = in_main_dtype, .gradients = true, .batch = BATCH});
}

static void every_dtype_compiles(void **state) {
    check_compiled_cases(*state, (CaseRun){.wants = in_other_dtype, .batch = BATCH});
}

static void every_gradient_compiles_in_every_dtype(void **state) {
    check_compiled_cases(*state, (CaseRun){.wants = in_other_dtype, .gradients = true, .batch = BATCH});
}

/* Singly, since one case that refuses the other extents would spare its whole batch from them. */
static void every_op_compiles_for_extents_that_change(void **state) {
    check_compiled_cases(*state, (CaseRun){.wants = in_main_dtype, .symbolic = true, .gradients = true});
}

int main(int count, char **arguments) {
    const struct CMUnitTest quick[] = {ENV_TEST(every_op_and_gradient_compiles),
                                       ENV_TEST(every_dtype_compiles)};
    const struct CMUnitTest thorough[] = {ENV_TEST(every_gradient_compiles_in_every_dtype),
                                          ENV_TEST(every_op_compiles_for_extents_that_change)};
    if (count > 1 && strcmp(arguments[1], "--thorough") == 0)
        return cmocka_run_group_tests(thorough, NULL, NULL);
    return cmocka_run_group_tests(quick, NULL, NULL);
}
