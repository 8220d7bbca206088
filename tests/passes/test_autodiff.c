/* Autodiff as a pass: ports, activity, errors and cost. tests/ops has the gradient of each op. */
#include "tests/ops/cases.h"

#include "ir/compose.h"
#include "ir/passes/autodiff.h"
#include "ir/passes/passes.h"
#include "ir/rewrite.h"
#include "ir/verify.h"
#include "runtime/interpreter/interpreter.h"
#include "serialize/tjir/tjir.h"

#include <math.h>

static Graph *differentiated(Env *env, const char *text, const bool *wanted, bool seed_inputs) {
    Graph *graph = graph_parse(env, text);
    assert_ok(env, graph && graph_differentiate(graph, wanted, seed_inputs) && graph_verify(env, graph));
    return graph;
}

/* Runs the graph and gives its last output, or NULL if it fails. Releases the inputs. */
static Array *last_output(Env *env, const Graph *graph, Array **inputs) {
    Array *outputs[8] = {0};
    interpret_graph(env, graph, &(Call){inputs, outputs}, NULL);
    for (int i = 0; i < graph->inputs.count; i++)
        array_release(inputs[i]);
    for (int i = 0; i < graph->outputs.count - 1; i++)
        array_release(outputs[i]);
    return outputs[graph->outputs.count - 1];
}

static int count_op(const Block *block, Op op) {
    int count = 0;
    FOR_EACH_NODE (node, block) {
        count += node->op == op;
        for (int i = 0; i < node->block_count; i++)
            count += count_op(node->blocks[i], op);
    }
    return count;
}

static void a_broadcast_that_simplifies_away_still_counts(void **state) {
    Env *env = *state;
    for (int optimised = 0; optimised < 2; optimised++) {
        Graph *graph = graph_parse(env, "graph f(%z: f32[]) {"
                                        "  %zero = constant() {data = f32[] 0}"
                                        "  %zeros = broadcast(%zero) {shape = [1000]}"
                                        "  %e = exp(%z) %again = exp(%z)"
                                        "  %one = sub(%e, %zero) %many = sub(%again, %zeros)"
                                        "  %first = reduce_sum(%one) %second = reduce_sum(%many) {axes = [0]}"
                                        "  %y = add(%first, %second) return %y }");
        PassOptions options = {.evaluate = interpret_op, .verify = true};
        assert_ok(env, graph && (!optimised || graph_optimize(graph, &options)));
        assert_ok(env,
                  graph_differentiate(graph, NULL, false) && (!optimised || graph_optimize(graph, &options)));
        Array *gradient = last_output(env, graph, (Array *[]){ARRAY(env, TJ_FLOAT32, SCALAR_SHAPE, 1)});
        assert_elements(gradient, 1e-6, 1001 * M_E);
        array_release(gradient);
        graph_free(graph);
    }
}

static void a_weight_in_two_layers_gets_the_sum_of_both(void **state) {
    Env *env = *state;
    Graph *graph = differentiated(env,
                                  "graph f(%tokens: i64[1], parameter %table: f32[2, 2]) {"
                                  "  %row = take(%table, %tokens) %y = linear(%row, %table) return %y }",
                                  NULL, false);
    /* y = (a a + b b) + (a c + b d) for the table [a b; c d]. */
    Array *gradient = last_output(
        env, graph,
        (Array *[]){ARRAY(env, TJ_INT64, INTS(1), 0), ARRAY(env, TJ_FLOAT32, INTS(2, 2), 1, 2, 3, 4)});
    assert_elements(gradient, 0, 5, 8, 1, 2);
    array_release(gradient);
    graph_free(graph);
}

static const char two_layers[] =
    "graph f(%x: f32[n, 3], %steps: i64[], buffer %frozen: f32[3, 3], parameter %w: f32[2, 3],"
    "        parameter %unused: f32[2]) {"
    "  %h = linear(%x, %frozen) %y = linear(%h, %w) return %y as y, %steps as steps }";

static void new_ports_follow_the_old_ones(void **state) {
    Graph *graph = differentiated(*state, two_layers, NULL, true);
    const char *outputs[] = {"y", "steps", "x.grad", "w.grad", "unused.grad"};
    assert_int_equal(graph->outputs.count, COUNT_OF(outputs));
    for (int i = 0; i < COUNT_OF(outputs); i++)
        assert_string_equal(graph->outputs.at[i].name, outputs[i]);
    assert_int_equal(ports_find(&graph->inputs, true, "y.seed"), graph->inputs.count - 1);
    assert_string_equal(type_label(type_of(graph->body->parameters.at[5])).text, "f32[n, 2]");
    graph_free(graph);
}

static void nothing_is_built_for_what_is_not_wanted(void **state) {
    Graph *graph = differentiated(*state, two_layers, (bool[5]){[3] = true}, true);
    assert_int_equal(count_op(graph->body, OP_MATMUL), 1);
    graph_free(graph);
}

static void an_integer_input_has_no_gradient(void **state) {
    Env *env = *state;
    Graph *graph = graph_parse(env, two_layers);
    assert_false(graph_differentiate(graph, (bool[5]){[1] = true}, false));
    assert_error(env, TJ_ERROR_ARGUMENT, "input \"steps\" is i64[], which has no gradient");
    graph_free(graph);
}

static void a_gradient_can_be_refused_with_its_reason(void **state) {
    Env *env = *state;
    Graph *graph = graph_new(env, "step");
    Builder b = builder_at_end(graph, graph->body);
    Value *x = graph_add_input(graph, PORT_ARGUMENT, "x", &(Type){.dtype = TJ_FLOAT32});
    Value *w = graph_add_input(graph, PORT_ARGUMENT, "w", &(Type){.dtype = TJ_FLOAT32}), *gradient;
    Value *barred = build(&b, OP_STRAIGHT_THROUGH, VALUES(x, x), &(Attrs){.message = "it is not defined"});
    Value *loss = build_mul(&b, barred, w);
    assert_ok(env, build_gradients(&b, VALUES(loss), NO_VALUES, VALUES(w), &gradient));
    assert_false(build_gradients(&b, VALUES(loss), NO_VALUES, VALUES(x), &gradient));
    assert_error(env, TJ_ERROR_UNSUPPORTED, "it is not defined");
    graph_free(graph);
}

static void gradients_are_built_in_place_for_any_value(void **state) {
    Env *env = *state;
    Graph *graph = graph_new(env, "step");
    Builder b = builder_at_end(graph, graph->body);
    Value *w = graph_add_input(graph, PORT_ARGUMENT, "w", &(Type){.dtype = TJ_FLOAT32});
    Value *square = build_mul(&b, w, w), *cut = build_unary(&b, OP_SIN, w), *gradients[3];
    Value *loss = build_mul(&b, build_with(&b, OP_MUL, square, 5), build_unary(&b, OP_DETACH, w));
    assert_ok(env, build_gradients(&b, VALUES(loss), NO_VALUES, VALUES(w, square, cut), gradients));
    assert_null(gradients[2]);
    graph_add_output(
        graph, PORT_ARGUMENT, "both",
        build_concat(&b, VALUES(build_flatten(&b, gradients[0]), build_flatten(&b, gradients[1])), 0));
    Array *both = last_output(env, graph, (Array *[]){ARRAY(env, TJ_FLOAT32, SCALAR_SHAPE, 3)});
    assert_elements(both, 0, 90, 15);
    array_release(both);

    assert_false(build_gradients(&b, VALUES(loss), VALUES(build_flatten(&b, w)), VALUES(w), gradients));
    assert_error(env, TJ_ERROR_ARGUMENT, "the gradient of output 0 is f32[1], but must be f32[]");
    graph_free(graph);
}

static void a_seed_is_checked_against_an_extent_that_is_data(void **state) {
    Env *env = *state;
    Graph *graph = differentiated(env,
                                  "graph f(%x: f32[3], %count: i64[]) { bind_size(%count) {name = \"k\"}"
                                  "  %y = slice(%x) {starts = [0], shape = [k]} return %y }",
                                  NULL, true);
    assert_null(last_output(env, graph,
                            (Array *[]){counting_array(env, TJ_FLOAT32, INTS(3), 0),
                                        ARRAY(env, TJ_INT64, SCALAR_SHAPE, 2),
                                        counting_array(env, TJ_FLOAT32, INTS(3), 0)}));
    assert_error(env, TJ_ERROR_GUARD, "the gradient of output 0");
    graph_free(graph);
}

static void an_error_names_the_node(void **state) {
    Env *env = *state;
    Graph *graph = graph_parse(env, "graph f(%x: f32[5]) { %y = straight_through(%x, %x) {message = "
                                    "\"none\"} at \"net.c:7\" return %y }");
    assert_false(graph_differentiate(graph, NULL, false));
    assert_error(env, TJ_ERROR_UNSUPPORTED, "net.c:7: the gradient of straight_through: none");
    graph_free(graph);
}

/* Adding each iteration's gradient into the whole sequence would be quadratic. */
static void reading_a_row_on_each_trip_scatters_once(void **state) {
    Env *env = *state;
    Graph *graph = differentiated(env,
                                  "graph f(%xs: f32[t, 4], %go: bool[]) { %trips = sizes() {values = [t]}"
                                  "  %ys = loop(%trips, %go) do (%trip: i64[]) {"
                                  "    %x = take(%xs, %trip) bind_size(%trip) {name = \"i\"}"
                                  "    %row = slice(%xs) {starts = [i, 0], shape = [1, 4]}"
                                  "    %y = mul(%x, %row) yield %go, %y }"
                                  "  return %ys }",
                                  NULL, false);
    assert_ok(env, eliminate_dead_code(graph, NULL));
    assert_int_equal(count_op(graph->body, OP_LOOP), 2);
    assert_int_equal(count_op(graph->body, OP_SCATTER), 2);
    FOR_EACH_NODE (node, graph->body)
        if (node->op == OP_LOOP)
            assert_int_equal(
                count_op(node->blocks[0], OP_SCATTER) + count_op(node->blocks[0], OP_SLICE_UPDATE), 0);
    graph_free(graph);
}

static Value *nested_loops(Builder *b, Value *x, Value *go, int depth) {
    if (depth == 0) return build_mul(b, x, x);
    Builder body = builder_nested(b);
    block_add_parameter(b->graph, body.block, &(Type){.dtype = TJ_INT64});
    Value *next = nested_loops(&body, block_add_parameter(b->graph, body.block, type_of(x)), go, depth - 1);
    block_add_result(b->graph, body.block, go);
    block_add_result(b->graph, body.block, next);
    return build_loop(b, build_int(b, TJ_INT64, 1), go, VALUES(x), body.block)->results[0];
}

static void the_deepest_nesting_takes_quadratic_room(void **state) {
    Env *env = *state;
    Graph *graph = graph_new(env, "deep");
    Builder b = builder_at_end(graph, graph->body);
    Value *x = graph_add_input(graph, PORT_ARGUMENT, "x", &(Type){.dtype = TJ_FLOAT32});
    graph_add_output(graph, PORT_ARGUMENT, "y",
                     nested_loops(&b, x, build_int(&b, TJ_BOOL, 1), MAX_BLOCK_DEPTH));
    assert_ok(env, graph_differentiate(graph, NULL, false));
    assert_in_range(graph_count_nodes(graph), 1, 2 * MAX_BLOCK_DEPTH * MAX_BLOCK_DEPTH);
    Array *gradient = last_output(env, graph, (Array *[]){ARRAY(env, TJ_FLOAT32, SCALAR_SHAPE, 3)});
    assert_elements(gradient, 0, 6);
    array_release(gradient);
    graph_free(graph);
}

/* Returns whether the refused allocation was reached. */
static bool lower_with_refusal(const Graph *graph, long refused) {
    CountingAllocator counts = {0};
    Env env = {counting_allocator(&counts)};
    Graph *copy = graph_clone(&env, graph);
    counts.refused_call = counts.made + refused;
    bool done = graph_differentiate(copy, NULL, true) && graph_decompose(copy, NULL, NULL);
    graph_free(copy);
    assert_int_equal(counts.live, 0);
    assert_int_equal(done, counts.made < counts.refused_call);
    if (!done) assert_error(&env, TJ_ERROR_MEMORY, "");
    return !done;
}

static void any_allocation_may_fail(void **state) {
    enum { ALLOCATIONS_ALL_TRIED = 256 };
    OpCases cases = op_cases_load(*state);
    bool tried[OP_COUNT] = {0};
    for (int i = 0; i < cases.all.count; i++) {
        const OpCase *op_case = &cases.all.at[i];
        const Node *first = op_case->graph->body->first;
        if (!op_case->main_dtype || (tried[first->op] && !first->next && !first->block_count)) continue;
        tried[first->op] = true;
        /* Each try repeats all earlier allocations, and a series unrolls into many thousands. */
        for (long refused = 1; lower_with_refusal(op_case->graph, refused);)
            refused += 1 + refused / ALLOCATIONS_ALL_TRIED;
    }
    op_cases_free(&cases);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(a_broadcast_that_simplifies_away_still_counts),
        ENV_TEST(a_weight_in_two_layers_gets_the_sum_of_both),
        ENV_TEST(new_ports_follow_the_old_ones),
        ENV_TEST(nothing_is_built_for_what_is_not_wanted),
        ENV_TEST(an_integer_input_has_no_gradient),
        ENV_TEST(a_gradient_can_be_refused_with_its_reason),
        ENV_TEST(gradients_are_built_in_place_for_any_value),
        ENV_TEST(a_seed_is_checked_against_an_extent_that_is_data),
        ENV_TEST(an_error_names_the_node),
        ENV_TEST(reading_a_row_on_each_trip_scatters_once),
        ENV_TEST(the_deepest_nesting_takes_quadratic_room),
        ENV_TEST(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
