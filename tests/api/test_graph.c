/* The public graph API. */
#include "tests/check/functions.h"

#include "api/graph/graph.h"
#include "tests/cli/command.h"
#include "tests/graphs.h"

#include <string.h>

static const char three_adds[] = "graph g(%x: f32[n], %y: f32[n]) {"
                                 "  %0 = add(%x, %y) at \"a.c:1\" in \"first\""
                                 "  %1 = add(%0, %y)"
                                 "  %2 = add(%1, %y)"
                                 "  return %2 }";

static bool subtract_first(tj_graph *graph, void *calls) {
    ++*(int *)calls;
    tj_node *add = tj_first_node(graph);
    tj_node *sub =
        tj_insert(graph, add, "sub", (tj_value *[]){tj_node_input(add, 0), tj_node_input(add, 1)}, 2, NULL);
    return tj_replace(graph, tj_node_result(add, 0), tj_node_result(sub, 0)) && tj_erase(graph, add);
}

static void a_pass_runs_once_on_a_copy_that_becomes_a_function(void **state) {
    tj_function *function = function_of_text(*state, three_adds);
    tj_graph *graph = tj_graph_of(function);
    int calls = 0;
    assert_true(tj_run_pass(graph, &(tj_pass){"subtract", subtract_first, &calls}));
    assert_int_equal(calls, 1);
    assert_contains(tj_graph_text(graph), "= sub(%x, %y) at \"a.c:1\" in \"first\"");
    tj_tensor *input = tj_tuple(tensor_of_text(*state, "f32[1] [10]"), tensor_of_text(*state, "f32[1] [1]"));
    assert_elements(tensor_array(tj_call(tj_graph_function(graph), input)), 0, 11);
    assert_elements(tensor_array(tj_call(function, input)), 0, 13);
}

static bool use_too_early(tj_graph *graph, void *user) {
    (void)user;
    return tj_set_node_input(graph, tj_first_node(graph), 0, tj_graph_output(graph, 0));
}

static void a_pass_that_breaks_the_graph_is_named(void **state) {
    tj_graph *graph = tj_graph_of(function_of_text(*state, three_adds));
    assert_false(tj_run_pass(graph, &(tj_pass){"hasty", use_too_early}));
    assert_error(context_env(*state), TJ_ERROR_FORMAT,
                 "pass \"hasty\": a.c:1: in \"first\": add: operand 0 is not defined");
    assert_null(tj_graph_function(graph));
    assert_error(context_env(*state), TJ_ERROR_FORMAT, "not defined");
}

static void a_replacement_may_be_computed_from_what_it_replaces(void **state) {
    tj_graph *graph = tj_graph_of(function_of_text(*state, three_adds));
    tj_value *x = tj_graph_input(graph, 0),
             *two = tj_insert_constant(graph, tj_first_node(graph), tensor_of_text(*state, "f32[] 2"));
    tj_node *add = tj_next_node(graph, tj_value_node(two));
    tj_node *scaled = tj_insert(graph, add, "mul", (tj_value *[]){x, two}, 2, NULL);
    tj_node *leaky =
        tj_insert(graph, add, "leaky_relu", (tj_value *[]){tj_node_result(scaled, 0)}, 1, "alpha = 0.5");
    assert_true(tj_replace(graph, x, tj_node_result(leaky, 0)));
    assert_graph_is(graph->graph,
                    "graph g(%x: f32[n], %y: f32[n]) { %two = constant() {data = f32[] 2} %s = mul(%x, %two)"
                    "  %l = leaky_relu(%s) {alpha = 0.5} %0 = add(%l, %y) %1 = add(%0, %y) %2 = add(%1, %y)"
                    "  return %2 }");
    assert_int_equal(tj_value_uses(graph, x), 1);
    assert_int_equal(tj_value_uses(graph, tj_graph_input(graph, 1)), 3);
    assert_elements(tensor_array(tj_value_constant(graph, two)), 0, 2);
}

static void wrong_edits_are_refused(void **state) {
    Env *env = context_env(*state);
    tj_function *function = function_of_text(*state, three_adds);
    tj_graph *graph = tj_graph_of(function);
    tj_value *x = tj_graph_input(graph, 0), *foreign = tj_graph_input(tj_graph_of(function), 0);
    assert_null(tj_insert(graph, NULL, "sine", &x, 1, NULL));
    assert_error(env, TJ_ERROR_ARGUMENT, "no op \"sine\"");
    assert_null(tj_insert(graph, NULL, "softmax", &x, 1, "axis = 3"));
    assert_error(env, TJ_ERROR_ARGUMENT, "softmax");
    assert_null(tj_insert(graph, NULL, "softmax", &x, 1, "axis 0"));
    assert_error(env, TJ_ERROR_FORMAT, "the attributes {axis 0}");
    assert_null(tj_insert(graph, NULL, "neg", &foreign, 1, NULL));
    assert_error(env, TJ_ERROR_ARGUMENT, "not part of this graph");
    assert_false(tj_erase(graph, tj_first_node(graph)));
    assert_error(env, TJ_ERROR_ARGUMENT, "a.c:1: in \"first\": add cannot be erased");
    assert_false(
        tj_replace(graph, x, tj_node_result(tj_insert(graph, NULL, "cast", &x, 1, "dtype = i8"), 0)));
    assert_error(env, TJ_ERROR_ARGUMENT, "i8[n] cannot take the place of f32[n]");
    assert_false(tj_run_passes(graph, "cse,cleanup"));
    assert_error(env, TJ_ERROR_ARGUMENT, "no pass \"cleanup\"; there are cse, dce");
}

static void a_walk_enters_blocks_and_survives_erasing(void **state) {
    tj_graph *graph = tj_graph_of(function_of_text(
        *state, "graph g(%x: f32[2, n], %c: bool[]) {"
                "  %y = if(%c) then { %0 = exp(%x) %dead = neg(%x) yield %0 } else { %1 = abs(%x) yield %1 }"
                "  %2 = reduce_sum(%y) {axes = [0, 1]} return %2 }"));
    Label ops = {{0}};
    for (tj_node *node = tj_first_node(graph); node; node = tj_next_node(graph, node)) {
        label_append(&ops, "%s%s ", tj_node_owner(node) ? "." : "", tj_node_op(node));
        if (tj_value_uses(graph, tj_node_result(node, 0)) == 0) assert_true(tj_erase(graph, node));
    }
    assert_string_equal(ops.text, "if .exp .neg .abs reduce_sum ");
    assert_null(strstr(tj_graph_text(graph), "neg"));
    tj_node *sum = tj_value_node(tj_graph_output(graph, 0));
    double axes[2];
    assert_int_equal(tj_node_numbers(sum, "axes", axes, 2), 2);
    assert_true(axes[0] == 0 && axes[1] == 1);
    assert_int_equal(tj_node_numbers(sum, "strides", axes, 2), -1);
    assert_string_equal(tj_node_attributes(graph, sum), "axes = [0, 1]");
    assert_int_equal(tj_value_extent(tj_node_input(sum, 0), 0), 2);
    assert_int_equal(tj_value_extent(tj_node_input(sum, 0), -1), -1);
}

static void patterns_match_in_either_order_and_bind_names_once(void **state) {
    tj_graph *graph = tj_graph_of(
        function_of_text(*state, "graph g(%x: f32[2], %y: f32[2]) { %tenth = constant() {data = f32[] 0.1}"
                                 "  %0 = add(%x, %y) %1 = mul(%tenth, %y) %2 = sub(%0, %1) return %2 }"));
    tj_value *result = tj_graph_output(graph, 0), *found[2];
    assert_true(tj_match(graph, result, "sub(add(a, b), mul(a, 0.1))", found, 2));
    assert_ptr_equal(found[0], tj_graph_input(graph, 1));
    assert_ptr_equal(found[1], tj_graph_input(graph, 0));
    assert_false(tj_match(graph, result, "sub(add(a, a), _)", NULL, 0));
    assert_false(tj_match(graph, result, "sub(mul(_, _), add(_, _))", NULL, 0));
    assert_false(tj_match(graph, result, "sub(_, mul(_, 0.2))", NULL, 0));
    assert_null(tj_context_error(*state));
    assert_false(tj_match(graph, result, "sub(_, times(_, _))", NULL, 0));
    assert_error(context_env(*state), TJ_ERROR_FORMAT, "column 8: there is no op");
}

static void weights_fold_only_when_they_are_made_constants(void **state) {
    tj_function *function = function_of_text(*state, "graph g(%x: f32[2], parameter %w: f32[2]) {"
                                                     "  %0 = neg(%w) %1 = mul(%x, %0) return %1 }\n"
                                                     "parameter w: f32[2] = [1, 2]");
    tj_graph *tied = tj_graph_of(function), *constant = tj_graph_of(function, .constant_weights = true);
    assert_true(tj_run_passes(tied, "optimize") && tj_run_passes(constant, "fold, dce"));
    assert_contains(tj_graph_text(tied), "neg(%w)");
    assert_graph_is(constant->graph, "graph g(%x: f32[2]) { %w = constant() {data = f32[2] [-1, -2]}"
                                     "  %1 = mul(%x, %w) return %1 }");
    for (int i = 0; tj_pass_name(i); i++)
        assert_ok(context_env(*state), tj_run_passes(tied, tj_pass_name(i)));
    assert_elements(tensor_array(tj_call(tj_graph_function(tied), tensor_of_text(*state, "f32[2] [3, 4]"))),
                    0, -3, -8);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CHECK_TEST(a_pass_runs_once_on_a_copy_that_becomes_a_function),
        CHECK_TEST(a_pass_that_breaks_the_graph_is_named),
        CHECK_TEST(a_replacement_may_be_computed_from_what_it_replaces),
        CHECK_TEST(wrong_edits_are_refused),
        CHECK_TEST(a_walk_enters_blocks_and_survives_erasing),
        CHECK_TEST(patterns_match_in_either_order_and_bind_names_once),
        CHECK_TEST(weights_fold_only_when_they_are_made_constants),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
