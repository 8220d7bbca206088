/* Every case of every op, exported, imported and held against PyTorch's results.
 *
 * Given FOLDER OPSET..., this program instead writes the cases there, laid out like ONNX's own, for
 * tests/interop/onnx_interop.py to run in ONNX Runtime. */
#include "ir/rewrite.h"
#include "runtime/interpreter/interpreter.h"
#include "serialize/onnx/onnx.h"
#include "tests/ops/cases.h"
#include "tests/random_graph.h"
#include "tests/serialize/exported.h"

#include <stdlib.h>

static int opset_under_test; /* CaseRun.wants has no context */

enum { NEVER = NEWEST_EXPORT_OPSET + 1 };

static int first_opset_with(tj_dtype dtype) {
    if (dtype == TJ_FLOAT8_E8M0 || dtype_bits(dtype) == 2) return NEVER;
    if (dtype_is(dtype, DTYPE_STORAGE))
        return dtype == TJ_FLOAT4_E2M1 ? 23 : dtype_bits(dtype) == 4 ? 21 : 19;
    return dtype == TJ_BFLOAT16 ? 13 : 0;
}

/* What docs/onnx-export.md lists as needing a certain opset. Draws are the runtime's, so they cannot be
 * compared. */
static int first_opset_of(const Node *node) {
    tj_dtype dtype = dtype_of(node_input(node, 0));
    bool integer = dtype_is(dtype, DTYPE_INTEGER);
    switch (node->op) {
    case OP_PHILOX:
    case OP_DROPOUT:
    case OP_RANDOM_UNIFORM:
    case OP_RANDOM_NORMAL: return NEVER;
    case OP_CONV:
    case OP_CONV_TRANSPOSE: return dim_is_const(dim_of(node->inputs[1], -1)) ? 0 : NEVER;
    case OP_BITCAST: return integer && dtype_is(node->attrs->dtype, DTYPE_INTEGER) ? 0 : NEVER;
    case OP_AND:
    case OP_OR:
    case OP_XOR: return integer ? 18 : 0;
    case OP_REM:
    case OP_MOD:
    case OP_FLOOR_DIV: return integer ? 0 : 10;
    case OP_POW: return integer ? 12 : 0;
    case OP_IF:
        for (int i = 0; i < node->result_count; i++)
            if (!type_equal(type_of(node->results[i]), type_of(node->blocks[0]->results.at[i]))) return 11;
        return 0;
    default: return 0;
    }
}

static bool opset_has(Values values, bool through_blocks) {
    for (int i = 0; i < values.count; i++) {
        tj_dtype dtype = dtype_of(values.at[i]);
        if (opset_under_test < (through_blocks && dtype == TJ_BFLOAT16 ? 16 : first_opset_with(dtype)))
            return false;
    }
    return true;
}

static bool block_is_exportable(const Block *block) {
    for (const Node *node = block->first; node; node = node->next) {
        if (opset_under_test < first_opset_of(node) ||
            !opset_has((Values){node->results, node->result_count}, node->block_count))
            return false;
        for (int i = 0; i < node->block_count; i++)
            if (!block_is_exportable(node->blocks[i])) return false;
    }
    return opset_has((Values){block->parameters.at, block->parameters.count}, false);
}

static bool is_exportable(const OpCase *op_case) {
    return runs_anywhere(op_case) && block_is_exportable(op_case->graph->body);
}

static Executable *compile_case(void *user, Env *env, Graph *graph) {
    (void)user;
    return through_onnx(env, graph, opset_under_test);
}

static void check_opset(Env *env, int opset, bool symbolic) {
    opset_under_test = opset;
    check_op_cases(env, &(CaseRun){compile_case, .wants = is_exportable, .symbolic = symbolic, .batch = 50});
}

static void the_oldest_opset(void **state) {
    check_opset(*state, OLDEST_EXPORT_OPSET, true);
}

static void the_opset_of_most_changes(void **state) {
    check_opset(*state, 11, false);
}

static bool is_algorithm_on_bfloat16(const OpCase *op_case) {
    const Node *node = op_case->graph->body->last;
    return node && op_is(node->op, OP_ALGORITHM) && dtype_of(node->inputs[0]) == TJ_BFLOAT16;
}

/* The opset has the dtype, but its loops cannot carry it. */
static void algorithms_on_the_first_bfloat16(void **state) {
    opset_under_test = 13;
    check_op_cases(*state, &(CaseRun){compile_case, .wants = is_algorithm_on_bfloat16, .batch = 50});
}

static void the_default_opset(void **state) {
    check_opset(*state, DEFAULT_EXPORT_OPSET, true);
}

static void the_newest_opset(void **state) {
    check_opset(*state, NEWEST_EXPORT_OPSET, false);
}

/* A few of the graphs have an op that no opset has. */
static Executable *compile_random_graph(void *exported_count, Env *env, const Graph *graph) {
    if (!block_is_exportable(graph->body)) return interpreter_new(env, graph_clone(env, graph));
    ++*(int *)exported_count;
    return through_onnx(env, graph, opset_under_test);
}

static void random_graphs(void **state) {
    int exported_count = 0;
    opset_under_test = 18;
    check_random_graphs(
        *state, &(RandomTrials){
                    .first_seed = 500, .count = 200, .make = compile_random_graph, .user = &exported_count});
    assert_true(exported_count >= 150);
    /* This one stacks a value whose extent the exported body computes on each iteration. */
    check_random_graphs(
        *state, &(RandomTrials){
                    .first_seed = 1706, .count = 1, .make = compile_random_graph, .user = &exported_count});
}

/* ---- Writing the cases out */

static void write_tensors(Arena *arena, const char *folder, const char *stem, const ArrayVec *arrays) {
    for (int i = 0; i < arrays->count && !env_failed(arena->env); i++)
        onnx_tensor_write(arena->env, arena_format(arena, "%s/%s_%d.pb", folder, stem, i), NULL,
                          arrays->at[i]);
}

static bool write_case(Arena *arena, const char *root, const OpCase *op_case, bool symbolic) {
    Env *env = arena->env;
    const char *folder = arena_format(arena, "%s/%d %s %s", root, opset_under_test,
                                      symbolic ? "open" : "fixed", op_case->name);
    const char *data = arena_format(arena, "%s/test_data_set_0", folder);
    Graph *graph = op_case_graph(env, op_case, symbolic, false);
    if (graph && file_make_folders(env, data) &&
        export_graph(env, graph, opset_under_test, arena_format(arena, "%s/model.onnx", folder))) {
        write_tensors(arena, data, "input", &op_case->inputs);
        write_tensors(arena, data, "output", &op_case->results);
    }
    graph_free(graph);
    if (!env_failed(env)) return true;
    print_error("%s: %s\n", folder, env->error.message);
    env_clear(env);
    return false;
}

static int write_cases(const char *root, char **opsets) {
    Env env = {0};
    OpCases cases = op_cases_load(&env);
    int failures = 0;
    for (; *opsets; opsets++) {
        opset_under_test = (int)strtol(*opsets, NULL, 10);
        for (int i = 0; i < cases.all.count; i++)
            if (is_exportable(&cases.all.at[i]))
                failures += !write_case(&cases.arena, root, &cases.all.at[i], (i + opset_under_test) % 2);
    }
    op_cases_free(&cases);
    return failures > 0;
}

int main(int argument_count, char **arguments) {
    if (argument_count > 2) return write_cases(arguments[1], arguments + 2);
    const struct CMUnitTest tests[] = {
        ENV_TEST(the_oldest_opset), ENV_TEST(the_opset_of_most_changes),        ENV_TEST(the_default_opset),
        ENV_TEST(the_newest_opset), ENV_TEST(algorithms_on_the_first_bfloat16), ENV_TEST(random_graphs)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
