/* Every op against PyTorch: whole, decomposed and optimised, with its gradient, in the interpreter. */
#include "tests/ops/cases.h"

#include "ir/passes/passes.h"
#include "ir/rewrite.h"
#include "ir/verify.h"
#include "runtime/interpreter/interpreter.h"
#include "serialize/tjir/tjir.h"

static void note_ops(const Block *block, bool *seen) {
    FOR_EACH_NODE (node, block) {
        seen[node->op] = true;
        for (int i = 0; i < node->block_count; i++)
            note_ops(node->blocks[i], seen);
    }
}

static void every_op_has_a_case(void **state) {
    OpCases cases = op_cases_load(*state);
    bool seen[OP_COUNT] = {[OP_CUSTOM] =
                               true /* it has no meaning of its own: see tests/tracer/test_custom.c */};
    for (int i = 0; i < cases.all.count; i++)
        note_ops(cases.all.at[i].graph->body, seen);
    op_cases_free(&cases);
    for (Op op = 0; op < OP_COUNT; op++)
        if (!seen[op]) fail_msg("%s has no case in cases.txt", op_name(op));
}

static Executable *interpret(void *user, Env *env, Graph *graph) {
    (void)user;
    return interpreter_new(env, graph_clone(env, graph));
}

/* ops.def lists the primitives first. */
static Executable *decompose(void *user, Env *env, Graph *graph) {
    if (!graph_decompose(graph, NULL, NULL) || !graph_verify(env, graph)) return NULL;
    bool seen[OP_COUNT] = {0};
    note_ops(graph->body, seen);
    for (Op op = OP_SIGN; op < OP_COUNT; op++)
        if (seen[op]) fail_msg("%s is not decomposed", op_name(op));
    return interpret(user, env, graph);
}

static Executable *optimize(void *user, Env *env, Graph *graph) {
    PassOptions options = {.evaluate = interpret_op};
    return graph_decompose(graph, NULL, NULL) && graph_optimize(graph, &options) ? decompose(user, env, graph)
                                                                                 : NULL;
}

static void whole_ops_agree(void **state) {
    check_op_cases(*state, &(CaseRun){interpret, .gradients = true});
}

static void decompositions_agree(void **state) {
    check_op_cases(*state, &(CaseRun){decompose, .gradients = true});
}

static void decompositions_agree_for_symbolic_extents(void **state) {
    check_op_cases(*state,
                   &(CaseRun){decompose, .wants = in_main_dtype, .symbolic = true, .gradients = true});
}

static void optimised_decompositions_agree(void **state) {
    check_op_cases(*state, &(CaseRun){optimize, .wants = in_main_dtype, .gradients = true, .batch = 16});
}

static bool keeps_softmax(void *user, const Node *node) {
    (void)user;
    return node->op == OP_SOFTMAX;
}

static void a_back_end_can_keep_ops_whole(void **state) {
    Env *env = *state;
    Graph *graph =
        graph_parse(env, "graph f(%x: f32[n, 4]) { %y = attention(%x, %x, %x) {alpha = 1} return %y }");
    assert_ok(env, graph && graph_decompose(graph, keeps_softmax, NULL));
    bool seen[OP_COUNT] = {0};
    note_ops(graph->body, seen);
    assert_true(seen[OP_SOFTMAX] && !seen[OP_ATTENTION] && !seen[OP_EXP]);
    graph_free(graph);
}

/* These are hot in real networks, and a gather would keep them from vectorising. */
static void whole_ratios_need_no_gather(void **state) {
    Env *env = *state;
    Graph *graph = graph_parse(env, "graph f(%x: f32[n, 3, h, w]) {"
                                    "  %up = resize(%x) {shape = [4 * h, 6 * w], mode = \"nearest\"}"
                                    "  %down = adaptive_avg_pool(%up) {shape = [2 * h, 2 * w]}"
                                    "  %y = adaptive_avg_pool(%down) {shape = [1, 1]}"
                                    "  return %y }");
    assert_ok(env, graph && graph_decompose(graph, NULL, NULL));
    bool seen[OP_COUNT] = {0};
    note_ops(graph->body, seen);
    assert_true(seen[OP_REDUCE_SUM] && !seen[OP_TAKE] && !seen[OP_GATHER]);
    graph_free(graph);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(every_op_has_a_case),
        ENV_TEST(whole_ops_agree),
        ENV_TEST(decompositions_agree),
        ENV_TEST(decompositions_agree_for_symbolic_extents),
        ENV_TEST(optimised_decompositions_agree),
        ENV_TEST(a_back_end_can_keep_ops_whole),
        ENV_TEST(whole_ratios_need_no_gather),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
