/* Checking loaded graphs: what passes, what fails, and what a failure says. */
#include "tests/check/functions.h"

#include "check/trace/verdict.h"
#include "tests/cli/command.h"
#include "tests/graphs.h"

#include <string.h>

static const char network[] = "graph g(%x: f32[batch, 2], parameter %w: f32[2, 2], buffer %calls: f32[]) {"
                              "  %one = constant() {data = f32[] 1}"
                              "  %0 = linear(%x, %w) at \"net.c:1\" in \"fc\""
                              "  %1 = tanh(%0) at \"net.c:2\""
                              "  %2 = exp(%x) at \"net.c:3\""
                              "  %3 = sub(%1, %2) at \"net.c:4\" in \"head\""
                              "  %4 = mul(%3, %0) at \"net.c:5\""
                              "  %5 = softmax(%4) {axis = 1} at \"net.c:6\""
                              "  %6 = add(%calls, %one)"
                              "  return %5, buffer %6 as calls }\n"
                              "parameter w: f32[2, 2] = [1, -2, 0.5, 3]\n"
                              "buffer calls: f32[] = 7";

#define EXAMPLE tensor_of_text(*state, "f32[2, 2] [0.1, -1, 0.7, 1]")

static void a_sound_graph_passes_every_stage_and_keeps_its_state(void **state) {
    tj_function *function = function_of_text(*state, network);
    const tj_check_report *report = tj_check_function(function, EXAMPLE, .gradients = true);
    assert_passed(*state, report);
    assert_int_equal(report->runs, 3);
    assert_true(report->traced_error < 0 && report->reimported_error == 0);
    assert_true(report->optimized_error >= 0 && report->compiled_error >= 0 && report->gradient_error >= 0);
    assert_true(tj_number(tj_weight(tj_function_module(function), "calls")) == 7);
}

static bool swap_subtractions(tj_graph *graph, void *user) {
    (void)user;
    for (tj_node *node = tj_first_node(graph); node; node = tj_next_node(graph, node)) {
        tj_value *operands[2];
        if (!tj_match(graph, tj_node_result(node, 0), "sub(a, b)", operands, 2)) continue;
        tj_set_node_input(graph, node, 0, operands[1]);
        tj_set_node_input(graph, node, 1, operands[0]);
    }
    return true;
}

static bool do_nothing(tj_graph *graph, void *user) {
    (void)user;
    return graph != NULL;
}

static void a_wrong_pass_is_named_with_its_op_and_a_smallest_graph(void **state) {
    const tj_pass passes[] = {
        {"harmless", do_nothing}, {"commute", swap_subtractions}, {"later", do_nothing}};
    TestPath folder = scratch_path("failure");
    const tj_check_report *report =
        tj_check_function(function_of_text(*state, network), EXAMPLE, .passes = passes, .pass_count = 3,
                          .failure_folder = folder.text);
    assert_ok(context_env(*state), report);
    assert_false(report->passed);
    assert_string_equal(report->stage, "commute");
    assert_contains(report->message,
                    "pass \"commute\" differs at sub (net.c:4) in \"head\": element [0, 0] is 0.1347");

    tj_function *smallest = tj_load(*state, scratch_path("failure/graph.tjir").text);
    tj_graph *graph = tj_graph_of(smallest);
    assert_string_equal(tj_node_op(tj_first_node(graph)), "sub");
    assert_null(tj_next_node(graph, tj_first_node(graph)));
    tj_tensor *inputs = tj_tuple(tj_load_tensor(*state, scratch_path("failure/input_0.npy").text),
                                 tj_load_tensor(*state, scratch_path("failure/input_1.npy").text));
    assert_false(tj_check_function(smallest, inputs, .passes = passes, .pass_count = 2)->passed);
    assert_passed(*state, tj_check_function(smallest, inputs));
}

/* Right only where the first extent is 2, as in the example. */
static bool assume_two_rows(tj_graph *graph, void *user) {
    (void)user;
    tj_node *node = tj_first_node(graph);
    if (strcmp(tj_node_op(node), "sizes") != 0) return true;
    tj_node *two = tj_insert(graph, node, "constant", NULL, 0, "data = i64[] 2");
    return tj_replace(graph, tj_node_result(node, 0), tj_node_result(two, 0));
}

static void a_fault_that_only_another_batch_size_shows_is_found(void **state) {
    tj_function *function =
        function_of_text(*state, "graph g(%x: f32[n, 2]) { %n = sizes() {values = [n]} return %n }");
    const tj_pass pass = {"assume", assume_two_rows};
    assert_passed(*state, tj_check_function(function, EXAMPLE, .passes = &pass, .pass_count = 1, .runs = 1));
    const tj_check_report *report = tj_check_function(function, EXAMPLE, .passes = &pass, .pass_count = 1);
    assert_contains(
        report->message,
        "run 1 on f32[3, 2]: the graph after pass \"assume\" differs at sizes: element [] is 2, not 3");
}

static void extents_that_a_graph_refuses_are_passed_over(void **state) {
    tj_function *function =
        function_of_text(*state, "graph g(%x: f32[n, 2]) { %0 = reshape(%x) {shape = [4]} return %0 }");
    const tj_check_report *report = tj_check_function(function, EXAMPLE);
    assert_passed(*state, report);
    assert_int_equal(report->runs, 3);
    assert_null(tj_check_function(function, tensor_of_text(*state, "f32[1, 2] [1, 2]")));
    assert_error(context_env(*state), TJ_ERROR_ARGUMENT, "reshape");
}

static void bits_differ_where_values_do_not(void **state) {
    Array *zero = tensor_array(tensor_of_text(*state, "f32[] 0")),
          *negative = tensor_array(tensor_of_text(*state, "f32[] -0.0"));
    assert_true(compare_bits(&zero, &zero, 1).agrees);
    assert_false(compare_bits(&zero, &negative, 1).agrees);
}

static void a_round_trip_holds_in_each_format(void **state) {
    tj_function *function = function_of_text(*state, network);
    for (const char *const *name = (const char *const[]){"a.tjm", "a.tjir", "a.onnx", NULL}; *name; name++) {
        const tj_check_report *report = tj_roundtrip(function, scratch_path(*name).text, EXAMPLE);
        assert_passed(*state, report);
        assert_int_equal(report->runs, 3);
    }
    assert_null(tj_roundtrip(function, scratch_path("a.safetensors").text, EXAMPLE));
    assert_error(context_env(*state), TJ_ERROR_ARGUMENT, "must end in .tjm, .tjir or .onnx");
}

static const char counter[] = "graph g(%x: f32[2], buffer %total: f32[2], buffer %calls: i64[]) {"
                              "  %one = constant() {data = i64[] 1}"
                              "  %sum = add(%total, %x) %count = add(%calls, %one) %y = neg(%sum)"
                              "  return %y, buffer %sum as total, buffer %count as calls }\n"
                              "buffer total: f32[2] = [10, 20]\n"
                              "buffer calls: i64[] = 7";

static void state_survives_onnx_and_goes_on_from_call_to_call(void **state) {
    TestPath path = scratch_path("counter.onnx");
    tj_function *function = function_of_text(*state, counter);
    tj_tensor *x = tensor_of_text(*state, "f32[2] [1, 2]");
    const tj_check_report *report = tj_roundtrip(function, path.text, x, .runs = 1);
    assert_passed(*state, report);
    assert_int_equal(report->runs, 2);
    assert_elements(tensor_array(tj_weight(tj_function_module(function), "total")), 0, 10, 20);

    tj_function *loaded = tj_load(*state, path.text);
    assert_int_equal(tj_function_input_count(loaded), 1);
    assert_elements(tensor_array(tj_call(loaded, x)), 0, -11, -22);
    assert_elements(tensor_array(tj_call(loaded, x)), 0, -12, -24);
    assert_true(tj_number(tj_weight(tj_function_module(loaded), "calls")) == 9);
}

/* Every seventh, since a search for the smallest graph makes thousands. */
static void refused_allocations_are_errors_without_leaks(void **state) {
    (void)state;
    for (long refused = 2;; refused += 7) {
        CountingAllocator counts = {0};
        tj_context *context =
            tj_context_new(.allocator = counting_allocator(&counts), .device = TJ_REFERENCE);
        tj_function *function = function_of_text(context, network);
        tj_tensor *example = tensor_of_text(context, "f32[1, 2] [0.1, -1]");
        counts.refused_call = counts.made + refused;
        const tj_check_report *report = tj_check_function(
            function, example, .passes = &(tj_pass){"commute", swap_subtractions}, .pass_count = 1);
        bool done = counts.made < counts.refused_call;
        assert_int_equal(report != NULL, done);
        if (!done) assert_int_equal(tj_context_error(context)->status, TJ_ERROR_MEMORY);
        tj_context_free(context);
        assert_int_equal(counts.live, 0);
        if (done) break;
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CHECK_TEST(a_sound_graph_passes_every_stage_and_keeps_its_state),
        CHECK_TEST(a_wrong_pass_is_named_with_its_op_and_a_smallest_graph),
        CHECK_TEST(a_fault_that_only_another_batch_size_shows_is_found),
        CHECK_TEST(extents_that_a_graph_refuses_are_passed_over),
        CHECK_TEST(bits_differ_where_values_do_not),
        CHECK_TEST(a_round_trip_holds_in_each_format),
        CHECK_TEST(state_survives_onnx_and_goes_on_from_call_to_call),
        cmocka_unit_test(refused_allocations_are_errors_without_leaks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
