/* What a check lets pass: rounding, where it can prove it, and nothing else. */
#include "tests/check/functions.h"

#include "check/trace/verdict.h"
#include "tests/check/bad_plan.h"
#include "tests/cli/command.h"
#include "tests/graphs.h"

#include <stdio.h>
#include <string.h>

/* A pass that multiplies the first operand of the last `op` by a constant. */
typedef struct Scaling {
    const char *op, *factor;
} Scaling;

static bool scale_operand(tj_graph *graph, void *user) {
    const Scaling *scaling = user;
    tj_node *last = NULL;
    for (tj_node *node = tj_first_node(graph); node; node = tj_next_node(graph, node))
        if (strcmp(tj_node_op(node), scaling->op) == 0) last = node;
    if (!last) return true;
    tj_node *factor = tj_insert(graph, last, "constant", NULL, 0, scaling->factor);
    tj_node *scaled = tj_insert(graph, last, "mul",
                                (tj_value *[]){tj_node_input(last, 0), tj_node_result(factor, 0)}, 2, NULL);
    return tj_set_node_input(graph, last, 0, tj_node_result(scaled, 0));
}

static const tj_check_report *check_scaled(tj_context *context, const char *graph, const char *input,
                                           Scaling scaling, double tolerance) {
    const tj_check_report *report = tj_check_function_with(
        function_of_text(context, graph), tensor_of_text(context, input),
        TJ_OPTIONS(tj_check_options, .runs = 1, .passes = &(tj_pass){"scale", scale_operand, &scaling},
                   .pass_count = 1, .tolerance = tolerance));
    assert_ok(context_env(context), report);
    return report;
}

static void assert_fails_at(const tj_check_report *report, const char *stage) {
    assert_non_null(report);
    assert_false(report->passed);
    assert_string_equal(report->stage, stage);
}

static void a_mask_excuses_no_error_beside_it(void **state) {
    const char *masked = "graph g(%x: f32[2]) { %y = tanh(%x) %mask = constant() {data = f32[5] [-1e9, -1e9, "
                         "-1e9, -1e9, -1e9]}"
                         "  %0 = concat(%y, %mask) {axis = 0} return %0 }";
    const char *input = "f32[2] [0.5, -1]";
    assert_passed(*state, check_scaled(*state, masked, input, (Scaling){"concat", "data = f32[] 1"}, 0));
    assert_fails_at(check_scaled(*state, masked, input, (Scaling){"concat", "data = f32[] -100"}, 0),
                    "scale");
    assert_fails_at(check_scaled(*state, masked, input, (Scaling){"concat", "data = f32[] 1.001"}, 0),
                    "scale");
}

static void a_tolerance_of_zero_allows_nothing(void **state) {
    const char *graph = "graph g(%x: f32[2]) { %y = abs(%x) %0 = neg(%y) return %0 }";
    tj_function *function = function_of_text(*state, graph);
    tj_tensor *x = tensor_of_text(*state, "f32[2] [0.5, -1]");
    Scaling slightly = {"neg", "data = f32[] 1.000001"};
    tj_pass pass = {"scale", scale_operand, &slightly};
    assert_passed(*state, tj_check_function(function, x, .runs = 1, .tolerance = 0));
    assert_passed(*state, tj_check_function(function, x, .runs = 1, .passes = &pass, .pass_count = 1));
    assert_fails_at(
        tj_check_function(function, x, .runs = 1, .tolerance = 0, .passes = &pass, .pass_count = 1), "scale");
}

static void smallness_excuses_no_error(void **state) {
    Scaling tenth = {"neg", "data = f32[] 1.1"};
    assert_fails_at(check_scaled(*state, "graph g(%x: f32[2]) { %0 = neg(%x) return %0 }",
                                 "f32[2] [1e-6, 2e-7]", tenth, 0),
                    "scale");
    assert_fails_at(
        check_scaled(*state, "graph g(%x: f32[2]) { %0 = neg(%x) return %0 }", "f32[2] [1e-30, 0]", tenth, 0),
        "scale");
    /* Only the probability of 1e-13 changes by more than the tolerance, by 0.3%. */
    assert_fails_at(check_scaled(*state, "graph g(%x: f32[3]) { %0 = softmax(%x) {axis = 0} return %0 }",
                                 "f32[3] [0, 0, -30]", (Scaling){"softmax", "data = f32[] 1.001"}, 0),
                    "scale");
}

static void digits_that_cancel_are_not_asked_for(void **state) {
    const char *difference =
        "graph g(%x: f32[2, 2]) { %e = exp(%x) %w = constant() {data = f32[2, 1] [1, -1]}"
        "  %0 = matmul(%e, %w) return %0 }";
    const tj_check_report *report = check_scaled(*state, difference, "f32[2, 2] [1, 1.000001, 0, 1]",
                                                 (Scaling){"exp", "data = f32[] 1.0000002"}, 1e-4);
    assert_passed(*state, report);
    assert_int_equal(report->proved_outputs, 0);
}

static void a_jump_that_a_last_bit_decides_is_proved(void **state) {
    const char *step =
        "graph g(%x: f32[3]) { %one = constant() {data = f32[] 1}"
        "  %0 = mul(%x, %x) %1 = sqrt(%0) %2 = less(%one, %1) %3 = select(%2, %one, %x) return %3 }";
    const char *input = "f32[3] [-1, -0.5, 0.25]";
    Scaling last_bit = {"sqrt", "data = f32[] 1.0000003"};
    const tj_check_report *report = check_scaled(*state, step, input, last_bit, 0);
    assert_passed(*state, report);
    assert_int_equal(report->proved_outputs, 1);
    assert_fails_at(check_scaled(*state, step, input, last_bit, 1e-4), "scale");
    assert_fails_at(check_scaled(*state, step, "f32[3] [-0.9999, -0.5, 0.25]",
                                 (Scaling){"sqrt", "data = f32[] 1.001"}, 0),
                    "scale");
}

static void outputs_without_numbers_prove_nothing(void **state) {
    tj_function *logarithm = function_of_text(*state, "graph g(%x: f32[2]) { %0 = log(%x) return %0 }");
    tj_tensor *negative = tensor_of_text(*state, "f32[2] [-1, -2]");
    const tj_check_report *report = tj_check_function(logarithm, negative);
    assert_fails_at(report, "inconclusive");
    assert_contains(report->message, "nothing but NaN");
    assert_fails_at(tj_roundtrip(logarithm, scratch_path("log.tjm").text, negative), "inconclusive");
    /* Nearly all fresh inputs from this range are negative. */
    assert_passed(*state, tj_check_function(logarithm, tensor_of_text(*state, "f32[2] [-1000, 2]")));

    tj_function *root = function_of_text(*state, "graph g(%x: f32[2]) { %0 = sqrt(%x) return %0 }");
    assert_fails_at(
        tj_check_function(root, tensor_of_text(*state, "f32[2] [0, 0]"), .runs = 1, .gradients = true),
        "inconclusive");
}

/* A float32 near 10 is known to 1e-6, so the result, 0, is known to about 1. */
static void a_result_that_is_lost_in_rounding_proves_nothing(void **state) {
    const char *cancelling = "graph g(%x: f32[4]) { %sum = reduce_sum(%x) {axes = [0]}"
                             "  %ten = constant() {data = f32[] 10} %big = constant() {data = f32[] 1e6}"
                             "  %0 = sub(%sum, %ten) %1 = mul(%0, %big) return %1 }";
    const char *input = "f32[4] [1, 2, 3, 4]";
    const tj_check_report *report =
        check_scaled(*state, cancelling, input, (Scaling){"reduce_sum", "data = f32[] 1.0000001"}, 0);
    assert_fails_at(report, "inconclusive");
    assert_contains(report->message, "lost in rounding");
    assert_fails_at(check_scaled(*state, cancelling, input, (Scaling){"reduce_sum", "data = f32[] 1.01"}, 0),
                    "scale");
}

/* Each block magnifies the errors before it, as those of an untrained residual network do in training mode.
 */
static tj_tensor *deep_network(tj_module *m, tj_tensor *x) {
    for (int i = 0; i < *(const int *)tj_module_user(m); i++) {
        tj_module *block = tj_child(m, "%d", i);
        x = tj_tanh(tj_mul(tj_layer_norm(block, "norm", tj_linear(block, "fc", x, .out = 32)), 3));
    }
    return tj_neg(tj_linear(m, "head", x, .out = 16));
}

static const tj_check_report *check_deep(tj_context *context, int depth, Scaling scaling) {
    tj_seed(context, 1);
    tj_module *module = tj_module_new(context, .user = &depth);
    return tj_check(module, deep_network, tj_randn(context, TJ_FLOAT32, TJ_LIST(8, 32)), .runs = 1,
                    .autocast = TJ_BFLOAT16, .passes = &(tj_pass){"scale", scale_operand, &scaling},
                    .pass_count = 1);
}

static void half_precision_excuses_no_wrong_pass(void **state) {
    assert_passed(*state, check_deep(*state, 2, (Scaling){"neg", "data = bf16[] 1"}));
    assert_fails_at(check_deep(*state, 2, (Scaling){"neg", "data = bf16[] 1.1"}), "scale");
    assert_fails_at(check_deep(*state, 2, (Scaling){"neg", "data = bf16[] 1.04"}), "scale");
    assert_fails_at(check_deep(*state, 2, (Scaling){"tanh", "data = bf16[] 1.1"}), "scale");
}

static void mixed_precision_that_drifts_far_from_float32_fails(void **state) {
    const tj_check_report *report = check_deep(*state, 30, (Scaling){"none"});
    assert_fails_at(report, "autocast");
    assert_true(report->autocast_error > 5e-2);
}

static tj_tensor *bias_before_a_norm(tj_module *m, tj_tensor *x) {
    return tj_tanh(tj_instance_norm(m, "norm", tj_conv(m, "conv", x, .out = 4, .kernel = 3)));
}

static tj_tensor *convolutions(tj_module *m, tj_tensor *x) {
    for (int i = 0; i < 12; i++) {
        tj_module *block = tj_child(m, "%d", i);
        x = tj_conv(block, "conv", x, .out = 16, .kernel = 3, .padding = 1, .init = TJ_NORMAL(0.12));
        x = tj_relu(tj_batch_norm(block, "norm", x, .epsilon = 0.1));
        if (i == 1) x = tj_tanh(x);
    }
    return x;
}

/* Bounds that grew from layer to layer would leave the sound network inconclusive, or cover the early fault.
 */
static void an_early_fault_is_not_forgotten_in_a_deep_network(void **state) {
    tj_module *module = tj_module_new(*state);
    tj_tensor *x = tj_randn(*state, TJ_FLOAT32, TJ_LIST(1, 16, 8, 8));
    tj_function *mixed = tj_autocast(tj_trace(module, convolutions, x), TJ_BFLOAT16);
    const tj_check_report *report = tj_check_function(mixed, x, .runs = 1, .device = TJ_CPU);
    assert_passed(*state, report);
    assert_int_equal(report->proved_outputs, 1);
    tj_pass pass = {"scale", scale_operand, &(Scaling){"tanh", "data = bf16[] 1.1"}};
    assert_fails_at(tj_check_function(mixed, x, .runs = 1, .passes = &pass, .pass_count = 1), "scale");
}

static void one_gradient_may_be_zero_but_for_rounding(void **state) {
    const tj_check_report *report =
        tj_check(tj_module_new(*state), bias_before_a_norm, tj_randn(*state, TJ_FLOAT32, TJ_LIST(2, 3, 9, 9)),
                 .runs = 1, .gradients = true, .device = TJ_CPU);
    assert_passed(*state, report);
    assert_int_equal(report->swamped_outputs, 1);
    assert_contains(report->first_swamped, "conv.bias");
}

/* Ricker's map, v exp(3 - 3v), is chaotic: after 26 iterations a last bit has become the third digit. */
static const char chaos[] =
    "graph g(%x: f32[8]) { %n = constant() {data = i64[] 26} %go = constant() {data = bool[] true}"
    "  %r = constant() {data = f32[] 3}"
    "  %y = loop(%n, %go, %x) do (%i: i64[], %v: f32[8]) {"
    "    %0 = mul(%v, %r) %1 = sub(%r, %0) %2 = exp(%1) %3 = mul(%v, %2) yield %go, %3 }"
    "  return %y }";

static void a_loop_is_proved_an_iteration_at_a_time(void **state) {
    const tj_check_report *report =
        tj_check_function(function_of_text(*state, chaos),
                          tensor_of_text(*state, "f32[8] [0.1, 0.2, 0.3, 0.45, 0.55, 0.6, 0.77, 0.9]"),
                          .runs = 1, .device = TJ_CPU);
    assert_passed(*state, report);
    assert_int_equal(report->proved_outputs, 1);
}

/* A rotation keeps the size of an error, while its bound grows by 1.4 in each step. The last `sub` is in
 * every step. */
static void a_bound_that_outgrows_a_fault_does_not_excuse_it(void **state) {
    static const char rotation[] =
        "graph g(%%x0: f32[2]) { %%c = constant() {data = f32[] 0.8} %%s = constant() {data = f32[] 0.6}"
        "  %%n = constant() {data = i64[] %d} %%go = constant() {data = bool[] true} %%y0 = neg(%%x0)"
        "  %%x1, %%y1 = loop(%%n, %%go, %%x0, %%y0) do (%%i: i64[], %%x: f32[2], %%y: f32[2]) {"
        "    %%0 = mul(%%x, %%c) %%1 = mul(%%y, %%s) %%2 = mul(%%x, %%s) %%3 = mul(%%y, %%c)"
        "    %%4 = sub(%%0, %%1) %%5 = add(%%2, %%3) yield %%go, %%4, %%5 }"
        "  return %%x1 }";
    for (int steps = 16; steps <= 40; steps++) {
        char graph[sizeof rotation];
        (void)snprintf(graph, sizeof graph, rotation, steps);
        assert_fails_at(
            check_scaled(*state, graph, "f32[2] [1, -0.7]", (Scaling){"sub", "data = f32[] 1.001"}, 0),
            "scale");
    }
}

static Verdict verdict_with_lifetime(tj_context *context, int lifetime) {
    Env *env = context_env(context);
    Array *x = tensor_array(tj_randn(context, TJ_FLOAT32, TJ_LIST(16, 16)));
    const char *skip =
        "graph g(%x: f32[16, 16]) { %a = matmul(%x, %x) %b = matmul(%a, %x) %c = matmul(%b, %x)"
        "  %d = matmul(%c, %x) %e = matmul(%d, %x) %y = matmul(%e, %a) return %y }";
    TestCase *test = testcase_new(context, parsed_graph(env, skip), &x);
    assert_ok(env, run_reference(test, 0));
    Executable *executable = compile_with_bad_plan(env, test->graph, lifetime);
    Array **outputs = scoped_arrays(context, 1);
    assert_ok(env, executable && executable->run(executable, env, &(Call){&x, outputs}));
    Verdict verdict = compare_candidate(test, &(Candidate){outputs, test, executable}, 0);
    executable->destroy(executable);
    return verdict;
}

static void a_bad_memory_plan_is_not_proved_right(void **state) {
    assert_true(verdict_with_lifetime(*state, 1000).agrees);
    assert_false(verdict_with_lifetime(*state, 2).agrees);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CHECK_TEST(a_mask_excuses_no_error_beside_it),
        CHECK_TEST(a_tolerance_of_zero_allows_nothing),
        CHECK_TEST(smallness_excuses_no_error),
        CHECK_TEST(digits_that_cancel_are_not_asked_for),
        CHECK_TEST(a_jump_that_a_last_bit_decides_is_proved),
        CHECK_TEST(outputs_without_numbers_prove_nothing),
        CHECK_TEST(a_result_that_is_lost_in_rounding_proves_nothing),
        CHECK_TEST(half_precision_excuses_no_wrong_pass),
        CHECK_TEST(mixed_precision_that_drifts_far_from_float32_fails),
        CHECK_TEST(an_early_fault_is_not_forgotten_in_a_deep_network),
        CHECK_TEST(one_gradient_may_be_zero_but_for_rounding),
        CHECK_TEST(a_loop_is_proved_an_iteration_at_a_time),
        CHECK_TEST(a_bound_that_outgrows_a_fault_does_not_excuse_it),
        CHECK_TEST(a_bad_memory_plan_is_not_proved_right),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
