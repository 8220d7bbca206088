/* The helpers of graphs.h. */
#include "tests/graphs.h"

#include "ir/build.h"
#include "runtime/interpreter/interpreter.h"
#include "serialize/equal.h"
#include "serialize/tjir/tjir.h"

#include <stdio.h>

Graph *parsed_graph(Env *env, const char *text) {
    Graph *graph = graph_parse(env, text);
    if (!graph) fail_msg("%s\n%s", env->error.message, text);
    return graph;
}

Array *parsed_array(Env *env, const char *text) {
    Text source = {.env = env};
    text_format(&source, "graph g() { %%a = constant() {data = %s} return %%a }", text);
    Graph *graph = parsed_graph(env, text_string(&source));
    Array *array = array_retain(value_as_array(graph->body->results.at[0]));
    graph_free(graph);
    text_free(&source);
    return array;
}

void check_graph_is(const Graph *graph, const char *text, const char *file, int line) {
    Env env = {0};
    Graph *expected = parsed_graph(&env, text);
    Text report = {.env = &env};
    bool same = graphs_equal(&env, expected, graph, SAME_STRUCTURE, &report);
    if (!same) {
        text_put(&report, "\n");
        graph_print(&report, graph);
        (void)fputs(text_string(&report), stderr);
    }
    text_free(&report);
    graph_free(expected);
    if (!same) _fail(file, line);
}

static bool every_symbol_is_two(void *user, const char *name, Dim *value) {
    (void)user, (void)name;
    *value = dim_const(2);
    return true;
}

static bool run_on_seeded_inputs(const Graph *graph, Arena *arena, Array **outputs) {
    Env *env = arena->env;
    TestRandom random = {1};
    Array **inputs = ARENA_NEW(arena, Array *, graph->inputs.count);
    for (int i = 0; i < graph->inputs.count; i++) {
        const Type *type = &graph->body->parameters.at[i]->type;
        int64_t shape[TJ_MAX_RANK];
        for (int axis = 0; axis < type->rank; axis++)
            assert_ok(env, dim_evaluate(env, type->dims[axis], every_symbol_is_two, NULL, &shape[axis]));
        inputs[i] = random_array(env, &random, type->dtype, (Ints){shape, type->rank},
                                 dtype_is(type->dtype, DTYPE_FLOAT) ? -1 : 0, 1);
    }
    bool ran = interpret_graph(env, graph, &(Call){inputs, outputs}, NULL);
    for (int i = 0; i < graph->inputs.count; i++)
        array_release(inputs[i]);
    return ran;
}

static void check_outcome(Env *env, bool ran, const char *failure, const char *file, int line) {
    if (!failure) {
        check_ok(env, ran, file, line);
        return;
    }
    _assert_true(!ran, "the graph fails", file, line);
    check_error(env, env->error.status, failure, file, line);
}

void check_rewrite(Env *env, PassFunction pass, const char *before, const char *after, const char *failure,
                   const char *file, int line) {
    Graph *graph = parsed_graph(env, before);
    Arena arena = {.env = env};
    int count = graph->outputs.count;
    Array **expected = ARENA_NEW(&arena, Array *, 2 * count), **actual = expected + count;
    check_outcome(env, run_on_seeded_inputs(graph, &arena, expected), failure, file, line);
    PassOptions options = {interpret_op, .verify = true};
    check_ok(env,
             pass_run(&(Pass){"tested", "", pass}, graph, &options) &&
                 pass_run(&(Pass){"dce", "", eliminate_dead_code}, graph, &options),
             file, line);
    check_graph_is(graph, after, file, line);
    check_outcome(env, run_on_seeded_inputs(graph, &arena, actual), failure, file, line);
    for (int i = 0; !failure && i < count; i++) {
        check_arrays(expected[i], actual[i], tolerance_of(expected[i]->dtype), file, line);
        array_release(expected[i]);
        array_release(actual[i]);
    }
    arena_free(&arena);
    graph_free(graph);
}
