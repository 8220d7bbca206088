/* Looking inside a function: values by name, other frameworks' dumps, NaN, summaries and pictures. */
#include "tests/check/functions.h"

#include "tests/cli/command.h"
#include "tests/graphs.h"
#include "tracer/core/tracer.h"

#include <stdlib.h>
#include <string.h>

/* On [1, 2]: fc gives [-3, 7], relu [0, 7], and the output is [0, 49]. */
static const char network[] = "graph g(%x: f32[batch, 2], parameter %w: f32[2, 2], buffer %seen: f32[]) {"
                              "  %0 = linear(%x, %w) at \"net.c:1\" in \"body.fc\""
                              "  %1 = relu(%0) at \"net.c:2\" in \"body\""
                              "  %2 = reduce_sum(%1) {axes = [0, 1]} in \"body\""
                              "  %square = mul(%1, %1) at \"net.c:3\" in \"</script>\\\"\\xff\""
                              "  return %square as y, buffer %2 as seen }\n"
                              "parameter w: f32[2, 2] = [1, -2, 1, 3]\n"
                              "buffer seen: f32[] = 0";

#define INPUT tensor_of_text(*state, "f32[1, 2] [1, 2]")
#define NAMED(name, text) tj_named(tensor_of_text(*state, text), name)

static void values_are_found_by_output_value_and_module(void **state) {
    tj_function *function = function_of_text(*state, network);
    tj_tensor *values = tj_inspect(function, INPUT, (const char *[]){"y", "%2", "body.fc", "body"}, 4);
    assert_ok(context_env(*state), values);
    assert_elements(tensor_array(tj_find(values, "y")), 0, 0, 49);
    assert_elements(tensor_array(tj_find(values, "2")), 0, 7);
    assert_elements(tensor_array(tj_find(values, "body.fc")), 0, -3, 7);
    assert_elements(tensor_array(tj_find(values, "body")), 0, 0, 7);
    tj_tensor *all = tj_inspect(function, INPUT, (const char *[]){"*"}, 1);
    assert_int_equal(tj_count(all), 4);
    assert_string_equal(tj_name(tj_item(all, 3)), "square");
    assert_true(tj_number(tj_weight(tj_function_module(function), "seen")) == 0);
    assert_null(tj_inspect(function, INPUT, (const char *[]){"bod"}, 1));
    assert_error(context_env(*state), TJ_ERROR_ARGUMENT, "no output, value or module \"bod\"");
}

static void a_value_with_the_name_of_a_module_keeps_its_mark(void **state) {
    tj_function *function = function_of_text(*state, "graph g(%x: f32[1, 2]) { %0 = neg(%x) in \"1\""
                                                     " %1 = mul(%0, %0) in \"2\" return %1 as y }");
    tj_tensor *both = tj_inspect(function, INPUT, (const char *[]){"1", "%1"}, 2);
    assert_elements(tensor_array(tj_find(both, "1")), 0, -1, -2);
    assert_non_null(tj_find(both, "%1"));
    assert_elements(tensor_array(tj_find(both, "%1")), 0, 1, 4);
    assert_passed(*state,
                  tj_check_against(function, INPUT, tj_inspect(function, INPUT, (const char *[]){"*"}, 1)));
}

static void the_first_dump_that_differs_is_reported(void **state) {
    tj_function *function = function_of_text(*state, network);
    tj_tensor *right = NAMED("body.fc", "f64[1, 2] [-3, 7]");
    assert_passed(*state,
                  tj_check_against(function, INPUT, tj_tuple(right, NAMED("y", "f32[1, 2] [0, 49]"))));
    const tj_check_report *report = tj_check_against(
        function, INPUT, tj_tuple(NAMED("y", "f32[1, 2] [9, 49]"), NAMED("body", "f32[1, 2] [3, 7]"), right));
    assert_string_equal(
        report->message,
        "\"body\" differs at relu (net.c:2) in \"body\": element [0, 0] is 0, not 3 (relative error 1)");
    assert_contains(tj_check_against(function, INPUT, NAMED("y", "f32[2] [0, 49]"))->message,
                    "the type is f32[1, 2], not f32[2]");
}

static void the_first_nan_is_traced_to_its_line(void **state) {
    tj_function *function = function_of_text(*state, network);
    assert_passed(*state, tj_find_nan(function, INPUT));
    assert_string_equal(tj_find_nan(function, tensor_of_text(*state, "f32[2, 2] [1, 2, inf, inf]"))->message,
                        "the first NaN appears at linear (net.c:1) in \"body.fc\": element [1, 0] of %0");
    assert_contains(tj_find_nan(function, tensor_of_text(*state, "f32[1, 2] [1, nan]"))->message,
                    "element [0, 1] of the input %x");
}

static void a_summary_counts_weights_and_operations(void **state) {
    const char *text =
        tj_summary(function_of_text(*state, network), tj_placeholder(*state, TJ_FLOAT32, TJ_LIST(500, 2)));
    assert_contains(text, "inputs\n  x  f32[batch, 2]\noutputs\n  y  f32[batch, 2]\n");
    assert_contains(text, "  parameters                    1              4         16\n");
    /* 500 * 2 sums of two products, beside three ops on 1,000 elements. */
    assert_contains(text, "  linear                        1            4 k      57.1%\n");
    assert_contains(text, "Counted with batch = 500.");
}

static void a_page_holds_the_graph_and_names_stay_text(void **state) {
    assert_ok(context_env(*state), tj_view(function_of_text(*state, network), scratch_path("g.html").text,
                                           .input = INPUT, .profile = true));
    char *page = strdup(shell_output("sed -n '/^<script id=\"diagram\"/,$p' g.html"));
    *strstr(page, "</script>") = '\0';
    const Json *diagram = parse_json(strchr(page, '>') + 1);
    free(page);
    assert_string_equal(json_string(diagram, "boxes.4.groups.0"), "</script>\"?");
    assert_string_equal(json_string(diagram, "boxes.1.operands.1.label"), "w");
    assert_true(json_number(diagram, "boxes.4.operands.0.source") == 2);
    assert_true(json_number(diagram, "boxes.1.kernels.0") >= 0);
    assert_contains(json_string(diagram, "profile.0.name"), " ");
}

static void graphviz_source_has_clusters_and_edges(void **state) {
    tj_function *function = function_of_text(*state, network);
    assert_true(tj_view(function, scratch_path("g.dot").text));
    const char *text = shell_output("cat g.dot");
    assert_contains(text, "subgraph cluster_1_0 { label=\"body\";");
    assert_contains(text, "label=\"mul  </script>\\\"?\\nf32[batch, 2]\"");
    assert_contains(text, "n2 -> n4;");
    assert_false(tj_view(function, scratch_path("g.png").text));
    assert_error(context_env(*state), TJ_ERROR_ARGUMENT, "must end in .html or .dot");
}

static void ops_without_a_module_are_drawn_in_the_one_that_they_continue(void **state) {
    tj_function *function = function_of_text(*state, "graph g(%x: f32[2], %y: f32[2]) {"
                                                     "  %0 = exp(%x) in \"block.first\" %1 = relu(%0)"
                                                     "  %2 = exp(%1) in \"block.second\" %3 = add(%2, %x)"
                                                     "  %4 = mul(%3, %y) return %4 }");
    assert_true(tj_view(function, scratch_path("g.dot").text));
    assert_string_equal(
        shell_output("sed -n '/subgraph/,/^  }/p' g.dot | grep -o 'label=\"[a-z]*' | cut -c8- | xargs"),
        "block exp relu exp add\n");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CHECK_TEST(values_are_found_by_output_value_and_module),
        CHECK_TEST(a_value_with_the_name_of_a_module_keeps_its_mark),
        CHECK_TEST(the_first_dump_that_differs_is_reported),
        CHECK_TEST(the_first_nan_is_traced_to_its_line),
        CHECK_TEST(a_summary_counts_weights_and_operations),
        CHECK_TEST(a_page_holds_the_graph_and_names_stay_text),
        CHECK_TEST(graphviz_source_has_clusters_and_edges),
        CHECK_TEST(ops_without_a_module_are_drawn_in_the_one_that_they_continue),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
