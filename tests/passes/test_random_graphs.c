/* Random graphs give the same results after each pass, and after all of them. */
#include "tests/random_graph.h"

#include "ir/passes/passes.h"
#include "ir/rewrite.h"
#include "runtime/interpreter.h"

typedef struct Pipeline {
    Passes passes;
    PassOptions options;
    int nodes_before, nodes_after;
} Pipeline;

static Executable *interpret_after_passes(void *user, Env *env, const Graph *graph) {
    Pipeline *pipeline = user;
    Graph *copy = graph_clone(env, graph);
    bool ok = copy != NULL;
    for (int i = 0; ok && i < pipeline->passes.count; i++)
        ok = pass_run(&pipeline->passes.at[i], copy, &pipeline->options);
    Executable *executable = ok ? interpreter_new(env, copy) : NULL;
    pipeline->nodes_before += graph_count_nodes(graph);
    pipeline->nodes_after += ok ? graph_count_nodes(copy) : 0;
    graph_free(copy);
    return executable;
}

static void the_optimiser_keeps_results(void **state) {
    for (int exact = 0; exact < 2; exact++) {
        Pipeline pipeline = {passes_optimizing(), {interpret_op, .exact = exact, .verify = true}};
        check_random_graphs(*state,
                            &(RandomTrials){1000 * exact, 400, exact, interpret_after_passes, &pipeline});
        assert_true(pipeline.nodes_after < pipeline.nodes_before);
    }
}

static void each_pass_alone_keeps_results(void **state) {
    Passes passes = passes_available();
    for (int i = 0; i < passes.count; i++) {
        Pipeline pipeline = {{&passes.at[i], 1}, {interpret_op, .verify = true}};
        check_random_graphs(*state,
                            &(RandomTrials){2000 + 100 * i, 100, true, interpret_after_passes, &pipeline});
    }
}

static void note_ops(const Block *block, bool *seen) {
    FOR_EACH_NODE (node, block) {
        seen[node->op] = true;
        for (int i = 0; i < node->block_count; i++)
            note_ops(node->blocks[i], seen);
    }
}

static void the_generator_reaches_every_primitive(void **state) {
    bool seen[OP_COUNT] = {0};
    for (uint64_t seed = 0; seed < 1400; seed++) {
        Graph *graph = random_graph(*state, seed, true).graph;
        note_ops(graph->body, seen);
        graph_free(graph);
    }
    for (Op op = 0; op <= OP_CONV_WEIGHT_GRADIENT; op++)
        if (!seen[op]) fail_msg("no graph has %s", op_name(op));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(the_optimiser_keeps_results),
        ENV_TEST(each_pass_alone_keeps_results),
        ENV_TEST(the_generator_reaches_every_primitive),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
