/* Runs the manual's examples of an op, a pass and a back end. */
#include "ir/ops/formula.h"
#include "ir/ops/infer.h"
#include "ir/rewrite.h"
#include "jit/cpu/target.h"
#include "jit/executable.h"
#include "runtime/interpreter/interpreter.h"
#include "tests/graphs.h"
#include "tests/ops/cases.h"

#include <math.h>

bool floor_once(Graph *graph, const PassOptions *options);

#include "manual/architecture/adding-a-back-end.inc"
#include "manual/ops/adding-an-op.inc"
#include "manual/passes/adding-a-pass-to-the-library.inc"

/* The op has no row here, so a node of the same type stands in for it. */
static void rad2deg_decomposes(void **state) {
    Env *env = *state;
    Graph *graph = parsed_graph(env, "graph g(%x: f32[3]) { %y = neg(%x) return %y }");
    Builder b = builder_at_end(graph, graph->body);
    assert_ok(env, rad2deg_rules.decompose(&b, graph->body->first, graph->body->results.at));
    Array *x = parsed_array(env, "f32[3] [-3, 0, 1]"), *y = NULL;
    assert_ok(env, interpret_graph(env, graph, &(Call){&x, &y}, NULL));
    assert_elements(y, 1e-6, -540 / M_PI, 0, 180 / M_PI);
    array_release(x);
    array_release(y);
    graph_free(graph);
}

static void the_pass_drops_a_floor(void **state) {
    Env *env = *state;
#include "manual/passes/adding-a-pass-to-the-library-2.inc"
}

static Executable *compile_case(void *jit, Env *env, Graph *graph) {
    return compile_plainly(jit, env, graph, &(CompileOptions){0});
}

static bool is_float32_contraction(const OpCase *op_case) {
    const Node *node = op_case->graph->body->last;
    return node && op_is(node->op, OP_CONTRACTION) && dtype_of(node->inputs[0]) == TJ_FLOAT32;
}

static void a_back_end_without_templates_gives_pytorchs_results(void **state) {
    Env *env = *state;
    Jit *jit = jit_new(env, &(JitOptions){.threads = 1});
    assert_ok(env, jit);
    check_op_cases(env,
                   &(CaseRun){compile_case, jit, is_float32_contraction, .compiles_all = true, .batch = 8});
    jit_release(jit);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(rad2deg_decomposes),
        ENV_TEST(the_pass_drops_a_floor),
        ENV_TEST(a_back_end_without_templates_gives_pytorchs_results),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
