/* What converters write against the specification, and ONNX Runtime runs: nodes out of order, and one name on
 * dimensions that differ. */
#include "tests/onnx/model_text.h"

#include "support/text.h"

static void nodes_are_sorted(void **state) {
    assert_computes(*state, 18,
                    "input x f32[2] ; Relu h -> r ; Cast x -> h to=10 ; Cast r -> y to=1 ; output y ;",
                    ARRAYS("f32[2] [-1, 2]"), ARRAYS("f32[2] [0, 2]"));
    assert_computes(*state, 18,
                    "input x f32[] ; function local.Cube a -> c { Mul a,b -> c ; Mul a,a -> b ; } ;"
                    " local.Cube x -> y ; output y ;",
                    ARRAYS("f32[] [2]"), ARRAYS("f32[] [8]"));
}

static void a_node_waits_for_what_its_subgraphs_capture(void **state) {
    const char *text =
        "input c bool[] ; input x f32[] ;"
        " If c -> y then_branch={ If c -> a then_branch={ Add t,late -> s ; Neg x -> t ; output s ; }"
        " else_branch={ output x ; } ; output a ; } else_branch={ output later ; } ;"
        " Mul x,x -> late ; Add late,late -> later ; Neg y -> t ; output t ;";
    assert_computes(*state, 18, text, ARRAYS("bool[] [true]", "f32[] [3]"), ARRAYS("f32[] [-6]"));
    assert_computes(*state, 18, text, ARRAYS("bool[] [false]", "f32[] [3]"), ARRAYS("f32[] [-18]"));
}

static void a_subgraph_may_hide_the_name_that_it_reads(void **state) {
    assert_computes(
        *state, 18,
        "input c bool[] ; input x f32[] ;"
        " If c -> y then_branch={ Neg x -> x ; output x ; } else_branch={ output x ; } ; output y ;",
        ARRAYS("bool[] [true]", "f32[] [3]"), ARRAYS("f32[] [-3]"));
}

static void a_cycle_is_refused(void **state) {
    assert_not_imported(*state, 18, "input x f32[] ; Add x,z -> y ; Relu y -> z ; output y ;",
                        TJ_ERROR_FORMAT, "node 1 (Relu): the graph has a cycle: \"y\"");
    assert_not_imported(
        *state, 18,
        "input c bool[] ; If c -> y then_branch={ output y ; } else_branch={ output c ; } ; output y ;",
        TJ_ERROR_FORMAT, "node 0 (If): the graph has a cycle");
}

static void a_reversed_chain_is_sorted(void **state) {
    enum { LENGTH = 63 };
    Text text = {.env = *state};
    text_format(&text, "input v0 f32[] ; ");
    for (int i = LENGTH; i > 0; i--)
        text_format(&text, "Neg v%d -> v%d ; ", i - 1, i);
    text_format(&text, "output v%d ;", LENGTH);
    assert_computes(*state, 18, text_string(&text), ARRAYS("f32[] [2]"), ARRAYS("f32[] [-2]"));
    text_free(&text);
}

static void a_name_ties_axes_until_a_call_contradicts_it(void **state) {
    const char *text = "input x f32[unk,unk] ; input z f32[unk] ; Add x,z -> y ; output y ;";
    ImportReport report;
    Model *tied = import_text(*state, 18, text, NULL, &report);
    assert_non_null(tied);
    const Value *x = tied->graphs.at[0]->body->parameters.at[0];
    assert_true(dim_equal(dim_of(x, 0), dim_of(x, 1)) && report.used_examples);
    model_free(tied);

    const char *const *arguments = ARRAYS("f32[2, 3] [1, 2, 3, 4, 5, 6]", "f32[1] [10]");
    Model *untied = import_text(*state, 18, text, arguments, NULL);
    assert_non_null(untied);
    Array *y = run_imported(*state, untied, arguments, 0);
    assert_non_null(y);
    assert_int_equal(y->count, 6);
    assert_true(array_double(y, 5) == 16);
    array_release(y);
    model_free(untied);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(nodes_are_sorted),
        ENV_TEST(a_node_waits_for_what_its_subgraphs_capture),
        ENV_TEST(a_subgraph_may_hide_the_name_that_it_reads),
        ENV_TEST(a_cycle_is_refused),
        ENV_TEST(a_reversed_chain_is_sorted),
        ENV_TEST(a_name_ties_axes_until_a_call_contradicts_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
