/* Programs that link an object, against PyTorch's results and the interpreter, on each target. With
 * --thorough, which takes minutes, every op case and many more random graphs. */
#include "runtime/interpreter/interpreter.h"
#include "tests/aot/linked.h"
#include "tests/graphs.h"
#include "tests/ops/cases.h"
#include "tests/random_graph.h"

#include <string.h>
#include <tracejit/aot_call.h>

#define X86_COMPILER "x86_64-linux-gnu-gcc"

enum { BATCH = 32 };

static const Toolchain first_level = {"x86-64", X86_COMPILER, "qemu-x86_64 -cpu qemu64"};
static const Toolchain second_level = {"x86-64-v2", X86_COMPILER, "qemu-x86_64 -cpu Nehalem"};

static Executable *link_case(void *toolchain, Env *env, Graph *graph) {
    return linked_new(env, toolchain, graph);
}

static Executable *link_random(void *toolchain, Env *env, const Graph *graph) {
    return linked_new(env, toolchain, graph);
}

static void check_cases_on(Env *env, const Toolchain *toolchain, CaseRun run) {
    need_toolchain(toolchain);
    run.compile = link_case;
    run.user = (void *)toolchain;
    check_op_cases(env, &run);
}

static void check_random_on(Env *env, const Toolchain *toolchain, uint64_t first_seed, int count) {
    need_toolchain(toolchain);
    check_random_graphs(env, &(RandomTrials){first_seed, count, false, link_random, (void *)toolchain});
}

static bool decides_while_running(const OpCase *op_case) {
    FOR_EACH_NODE (node, op_case->graph->body)
        if (node->block_count || node->op == OP_BIND_SIZE) return op_case->main_dtype;
    return false;
}

/* Integer powers are the object's own code, and the other two are libm's. */
static bool calls_the_library(const OpCase *op_case) {
    FOR_EACH_NODE (node, op_case->graph->body)
        if (node->op == OP_POW || node->op == OP_ATAN2 || node->op == OP_ASINH) return true;
    return false;
}

static void branches_loops_and_late_sizes_match_pytorch(void **state) {
    check_cases_on(*state, &host_toolchain,
                   (CaseRun){.wants = decides_while_running, .symbolic = true, .batch = BATCH});
}

static void library_functions_match_pytorch(void **state) {
    check_cases_on(*state, &host_toolchain, (CaseRun){.wants = calls_the_library, .batch = BATCH});
}

static bool launches_routines(const OpCase *op_case) {
    FOR_EACH_NODE (node, op_case->graph->body)
        if (op_is(node->op, OP_ALGORITHM)) return op_case->main_dtype && runs_anywhere(op_case);
    return false;
}

static void routines_match_pytorch(void **state) {
    check_cases_on(*state, &host_toolchain, (CaseRun){.wants = launches_routines, .batch = 2 * BATCH});
}

/* Long enough for the code that differs between the architectures. */
static void routines_agree_on_aarch64(void **state) {
    Env *env = *state;
    need_toolchain(&aarch64_toolchain);
    Graph *graph =
        parsed_graph(env, "graph(%x: f32[2, 4, 200], %mask: bool[2, 200]) {"
                          "  %top = argsort(%x) {axis = 2, shape = [5]}"
                          "  %flat = reshape(%mask) {shape = [400]}"
                          "  %found = true_indices(%flat) {shape = [300]}"
                          "  %overlap = constant() {data = f32[] 0.25}  %most = constant() {data = i64[] 150}"
                          "  %kept = suppress(%x, %mask, %overlap, %most)"
                          "  return %top, %found, %kept }");
    TestRandom random = {1};
    Array *inputs[] = {random_array(env, &random, TJ_FLOAT32, INTS(2, 4, 200), -1, 1),
                       random_array(env, &random, TJ_BOOL, INTS(2, 200), 0, 1)};
    Array *expected[3] = {0}, *actual[3] = {0};
    Executable *executable = linked_new(env, &aarch64_toolchain, graph);
    assert_ok(env, executable && executable->run(executable, env, &(Call){inputs, actual}));
    assert_ok(env, interpret_graph(env, graph, &(Call){inputs, expected}, NULL));
    for (int i = 0; i < COUNT_OF(actual); i++) {
        assert_arrays_equal(expected[i], actual[i]);
        array_release(expected[i]);
        array_release(actual[i]);
    }
    array_release(inputs[0]);
    array_release(inputs[1]);
    executable->destroy(executable);
    graph_free(graph);
}

static void random_graphs_agree(void **state) {
    check_random_on(*state, &host_toolchain, 5001, 4);
}

static void aarch64_agrees(void **state) {
    check_cases_on(*state, &aarch64_toolchain, (CaseRun){.wants = decides_while_running, .batch = BATCH});
    check_random_on(*state, &aarch64_toolchain, 6001, 2);
}

static void older_processors_agree(void **state) {
    check_random_on(*state, &first_level, 7001, 1);
    check_random_on(*state, &second_level, 8001, 1);
}

static void a_processor_below_the_target_is_refused(void **state) {
    Env *env = *state;
    static const Toolchain too_old[] = {{"x86-64-v2", X86_COMPILER, "qemu-x86_64 -cpu qemu64"},
                                        {"x86-64-v3", X86_COMPILER, "qemu-x86_64 -cpu Nehalem"},
                                        {"x86-64-v4", X86_COMPILER, "qemu-x86_64 -cpu max"}};
    need_toolchain(&first_level);
    Graph *graph = parsed_graph(env, "graph f(%x: f32[40]) { %y = floor(%x) return %y }");
    Array *x = counting_array(env, TJ_FLOAT32, INTS(40), 0), *y = NULL;
    for (int i = 0; i < COUNT_OF(too_old); i++) {
        Executable *executable = linked_new(env, &too_old[i], graph);
        assert_ok(env, executable);
        assert_false(executable->run(executable, env, &(Call){&x, &y}));
        assert_contains(env->error.message, too_old[i].target);
        assert_error(env, (tj_status)TJ_AOT_ERROR_PROCESSOR, "which this processor cannot run");
        executable->destroy(executable);
    }
    array_release(x);
    graph_free(graph);
}

static void everything_agrees_on(Env *env, const Toolchain *toolchain) {
    check_cases_on(env, toolchain, (CaseRun){.gradients = true, .batch = BATCH});
    check_random_on(env, toolchain, 1, 100);
}

static void everything_agrees_on_the_host(void **state) {
    everything_agrees_on(*state, &host_toolchain);
    check_cases_on(*state, &host_toolchain,
                   (CaseRun){.wants = in_main_dtype, .symbolic = true, .batch = BATCH});
}

static void everything_agrees_on_aarch64(void **state) {
    everything_agrees_on(*state, &aarch64_toolchain);
}

int main(int count, char **arguments) {
    const struct CMUnitTest quick[] = {
        ENV_TEST(branches_loops_and_late_sizes_match_pytorch),
        ENV_TEST(library_functions_match_pytorch),
        ENV_TEST(routines_match_pytorch),
        ENV_TEST(routines_agree_on_aarch64),
        ENV_TEST(random_graphs_agree),
        ENV_TEST(aarch64_agrees),
        ENV_TEST(older_processors_agree),
        ENV_TEST(a_processor_below_the_target_is_refused),
    };
    const struct CMUnitTest thorough[] = {ENV_TEST(everything_agrees_on_aarch64),
                                          ENV_TEST(everything_agrees_on_the_host)};
    if (count > 1 && strcmp(arguments[1], "--thorough") == 0)
        return cmocka_run_group_tests(thorough, NULL, NULL);
    return cmocka_run_group_tests(quick, NULL, NULL);
}
