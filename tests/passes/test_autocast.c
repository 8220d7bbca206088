/* Mixed precision as a pass over a graph. */
#include "tests/ops/cases.h"

#include "ir/passes/autocast.h"
#include "ir/passes/autodiff.h"
#include "ir/verify.h"
#include "runtime/interpreter/interpreter.h"
#include "serialize/tjir/tjir.h"

#include <float.h>

static Graph *autocast_text(Env *env, const char *text, const Autocast *rules, const tj_dtype *input_dtypes) {
    Graph *graph = graph_parse(env, text);
    assert_ok(env, graph && graph_autocast(graph, rules, input_dtypes) && graph_verify(env, graph));
    return graph;
}

static void list_ops(Text *text, const Block *block) {
    FOR_EACH_NODE (node, block) {
        if (node->op == OP_CONSTANT || (node->op == OP_CAST && rank_of(node->results[0]) == 0)) continue;
        text_format(text, "%s:%s ", op_name(node->op), dtype_short_name(dtype_of(node->results[0])));
        for (int i = 0; i < node->block_count; i++) {
            text_put(text, "{ ");
            list_ops(text, node->blocks[i]);
            text_put(text, "} ");
        }
    }
}

/* Each op but those on constants, with its dtype. Frees the graph. */
static void assert_ops(Graph *graph, const char *expected) {
    Text text = {.env = graph_env(graph)};
    list_ops(&text, graph->body);
    assert_string_equal(text_string(&text), expected);
    text_free(&text);
    graph_free(graph);
}

static const char classifier[] = "graph f(%x: f32[n, 4], parameter %w: f32[4, 4]) {"
                                 "  %half = constant() {data = f32[] 0.5}"
                                 "  %h = linear(%x, %w) %r = relu(%h) %s = mul(%r, %half) %z = linear(%s, %w)"
                                 "  %p = softmax(%z) {axis = 1} %y = add(%p, %z) return %y }";

static void products_go_low_and_no_cast_is_redundant(void **state) {
    Autocast rules = autocast_defaults(TJ_FLOAT16);
    assert_ops(autocast_text(*state, classifier, &rules, NULL),
               "cast:f16 cast:f16 linear:f16 relu:f16 mul:f16 linear:f16 cast:f32 softmax:f32 add:f32 ");
}

static void the_lists_can_be_changed(void **state) {
    Env *env = *state;
    Autocast rules = autocast_defaults(TJ_BFLOAT16);
    assert_ok(env, autocast_move_ops(env, &rules, "relu", PRECISION_FULL) &&
                       autocast_move_ops(env, &rules, " softmax, exp", PRECISION_WIDEST));
    assert_ops(autocast_text(env, classifier, &rules, NULL),
               "cast:bf16 cast:bf16 linear:bf16 cast:f32 relu:f32 mul:f32 cast:bf16 linear:bf16 softmax:bf16 "
               "add:bf16 cast:f32 ");
    assert_false(autocast_move_ops(env, &rules, "conv,Linear", PRECISION_LOW));
    assert_error(env, TJ_ERROR_ARGUMENT, "there is no op \"Linear\"");
}

static void converted_weights_are_used_as_they_are(void **state) {
    Autocast rules = autocast_defaults(TJ_FLOAT16);
    Graph *graph = autocast_text(*state, classifier, &rules, (tj_dtype[]){TJ_FLOAT32, TJ_FLOAT16});
    assert_string_equal(graph->inputs.at[1].name, "w");
    assert_ops(graph, "cast:f16 linear:f16 relu:f16 mul:f16 linear:f16 cast:f32 softmax:f32 add:f32 ");
}

static void statistics_and_float64_are_left_alone(void **state) {
    Autocast rules = autocast_defaults(TJ_FLOAT16);
    assert_ops(autocast_text(*state,
                             "graph f(%x: f32[2, 2], %s: f32[2], %d: f64[2, 2]) {"
                             "  %h = matmul(%x, %x) %y = batch_norm(%h, %s, %s, %s, %s) %e = matmul(%d, %d)"
                             "  return %y, %e }",
                             &rules, NULL),
               "cast:f16 matmul:f16 batch_norm:f16 cast:f32 matmul:f64 ");
}

static void a_weight_is_cast_outside_its_loop(void **state) {
    Autocast rules = autocast_defaults(TJ_FLOAT16);
    assert_ops(autocast_text(*state,
                             "graph f(%x: f32[2, 2], %w: f32[2, 2], %n: i64[], %go: bool[]) {"
                             "  %y = loop(%n, %go, %x) do (%trip: i64[], %h: f32[2, 2]) {"
                             "    %next = matmul(%h, %w) yield %go, %next }"
                             "  return %y }",
                             &rules, NULL),
               "cast:f16 loop:f32 { cast:f16 matmul:f16 cast:f32 } ");
}

/* In float32 the mask swallows the scores, which leaves equal weights. */
static void a_wholly_masked_row_stays_finite(void **state) {
    Env *env = *state;
    const char *maskings[] = {
        "%scores = matmul(%x, %x) %masked = select(%hidden, %lowest, %scores) %p = softmax(%masked) {axis = "
        "1} %y = matmul(%p, %x)",
        "%scores = matmul(%x, %x) %masked = add(%scores, %mask) %p = softmax(%masked) {axis = 1} %y = "
        "matmul(%p, %x)",
        "%y = attention(%x, %x, %x, %mask) {alpha = 1}",
        "%ones = cast(%hidden) {dtype = f32} %low = matmul(%ones, %ones) %some = min(%low, %one) %made = "
        "mul(%some, %lowest)"
        "%y = attention(%x, %x, %x, %made) {alpha = 1}",
    };
    Array *inputs[] = {ARRAY(env, TJ_FLOAT32, INTS(2, 2), 1, -8, 3, -16),
                       ARRAY(env, TJ_BOOL, INTS(2, 2), 1, 1, 1, 1),
                       ARRAY(env, TJ_FLOAT32, INTS(2), -FLT_MAX, -FLT_MAX)};
    for (int i = 0; i < 2 * COUNT_OF(maskings); i++) {
        Text text = {.env = env};
        text_format(
            &text,
            "graph f(%%x: f32[2, 2], %%hidden: bool[2, 2], %%mask: f32[2]) {"
            "  %%one = constant() {data = f32[] 1} %%lowest = constant() {data = f32[] %.9g} %s return %%y }",
            -FLT_MAX, maskings[i / 2]);
        Autocast rules = autocast_defaults(i % 2 ? TJ_BFLOAT16 : TJ_FLOAT16);
        Graph *graph = autocast_text(env, text_string(&text), &rules, NULL);
        Array *y = NULL;
        assert_ok(env, interpret_graph(env, graph, &(Call){inputs, &y}, NULL));
        assert_elements(y, 0, 2, -12, 2, -12);
        array_release(y);
        graph_free(graph);
        text_free(&text);
    }
    for (int i = 0; i < COUNT_OF(inputs); i++)
        array_release(inputs[i]);
}

static void small_numbers_do_not_vanish(void **state) {
    (void)state;
    assert_true(number_fits(0, TJ_FLOAT16) && number_fits(0.1, TJ_FLOAT16) &&
                number_fits(-65504, TJ_FLOAT16));
    assert_true(number_fits(1e-12, TJ_BFLOAT16) && number_fits(1.00390624, TJ_BFLOAT16));
    assert_false(number_fits(1e-12, TJ_FLOAT16) || number_fits(65520, TJ_FLOAT16) ||
                 number_fits(FLT_MAX, TJ_BFLOAT16));
}

/* With every op forced low or forced to float32, each must still get operands that its shape rule accepts. */
static void every_op_survives_each_list(void **state) {
    Env *env = *state;
    OpCases cases = op_cases_load(env);
    for (int i = 0; i < cases.all.count; i++) {
        const OpCase *op_case = &cases.all.at[i];
        for (Precision precision = PRECISION_WIDEST;
             autocast_changes(op_case->dtype) && precision <= PRECISION_FULL; precision++) {
            Autocast rules = {TJ_FLOAT16};
            for (Op op = 0; op < OP_COUNT; op++)
                rules.precisions[op] = (uint8_t)precision;
            Graph *graph = op_case_graph(env, op_case, true, false);
            if (!graph_autocast(graph, &rules, NULL) || !graph_differentiate(graph, NULL, false) ||
                !graph_verify(env, graph))
                fail_msg("%s: %s", op_case->name, env->error.message);
            for (int j = 0; j < op_case->results.count; j++)
                assert_int_equal(dtype_of(graph->body->results.at[j]), op_case->results.at[j]->dtype);
            graph_free(graph);
        }
    }
    op_cases_free(&cases);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(products_go_low_and_no_cast_is_redundant),
        ENV_TEST(the_lists_can_be_changed),
        ENV_TEST(converted_weights_are_used_as_they_are),
        ENV_TEST(statistics_and_float64_are_left_alone),
        ENV_TEST(a_weight_is_cast_outside_its_loop),
        ENV_TEST(a_wholly_masked_row_stays_finite),
        ENV_TEST(small_numbers_do_not_vanish),
        ENV_TEST(every_op_survives_each_list),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
