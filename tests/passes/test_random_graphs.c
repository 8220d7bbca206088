/* Random graphs give the same results after each pass, and after all of them. */
#include "tests/random_graph.h"

#include "ir/compose.h"
#include "ir/passes/passes.h"
#include "ir/rewrite.h"
#include "runtime/interpreter/interpreter.h"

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
    Executable *executable = ok ? interpreter_new(env, graph_clone(env, copy)) : NULL;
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

static void each_refused_allocation_is_an_error_without_a_leak(void **state) {
    for (uint64_t seed = 0; seed < 12; seed++) {
        Graph *graph = random_graph(*state, seed, false).graph;
        for (long refused = 1, done = false; !done; refused++) {
            CountingAllocator counts = {.refused_call = refused};
            Env env = {counting_allocator(&counts)};
            Graph *copy = graph_clone(&env, graph);
            done = copy && graph_optimize(copy, &(PassOptions){interpret_op});
            graph_free(copy);
            assert_int_equal(counts.live, 0);
            assert_int_equal(done, counts.made < refused);
            if (!done) assert_error(&env, TJ_ERROR_MEMORY, "memory");
        }
        graph_free(graph);
    }
}

/* A pass that recursed along a chain would overflow the stack here, and a quadratic one would not end. */
static void a_long_chain_is_no_trouble(void **state) {
    Graph *graph = graph_new(*state, "chain");
    Builder b = builder_at_end(graph, graph->body);
    Value *y =
        graph_add_input(graph, PORT_ARGUMENT, "x", &(Type){TJ_FLOAT32, 2, {dim_const(2), dim_const(3)}});
    for (int i = 0; i < 20000; i++)
        y = build_unary(&b, OP_NEG, build_with(&b, OP_MUL, build_swap_axes(&b, y, 0, 1), 1));
    graph_add_output(graph, PORT_ARGUMENT, "y", y);
    assert_ok(*state, graph_optimize(graph, &(PassOptions){interpret_op}));
    assert_int_equal(graph_count_nodes(graph), 40000);
    graph_free(graph);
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
        ENV_TEST(each_refused_allocation_is_an_error_without_a_leak),
        ENV_TEST(a_long_chain_is_no_trouble),
        ENV_TEST(the_generator_reaches_every_primitive),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
