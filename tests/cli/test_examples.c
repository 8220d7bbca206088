/* Runs the programs of examples/. */
#include "tests/cli/fixtures.h"

#include <stdlib.h>
#include <string.h>

/* Some are built only where their tools are installed. */
static void need_example(const char *name) {
    if (shell("test -x \"$BUILD/examples/%s\"", name).status != 0) skip_for_want_of(name);
}

static void the_first_model_gives_one_answer_three_ways(void **state) {
    (void)state;
    assert_string_equal(
        shell_output("\"$BUILD/examples/first_model\" | cut -c10- | uniq -c | awk '{print $1, $2}'"),
        "3 left\n");
    assert_in_range(
        strtol(shell_output("wc -l <'%s/../examples/first_model.c'", TEST_SOURCE_FOLDER), NULL, 10), 1, 39);
}

static void threads_agree_with_eager_execution(void **state) {
    (void)state;
    const char *output = shell_output("\"$BUILD/examples/many_threads\"");
    assert_contains(output, "8 threads served 500 requests each, within ");
    assert_true(strtod(strstr(output, "within") + strlen("within"), NULL) < 1e-5);
}

static tj_tensor *two_scores(tj_module *m, tj_tensor *x) {
    return tj_linear(m, "fc", x, .out = 2);
}

/* The example's features sum to 10. */
static void a_served_model_is_swapped_unless_the_next_is_broken(void **state) {
    tj_module *module = tj_module_new(*state);
    tj_function *model = tj_trace(module, two_scores, tj_placeholder(*state, TJ_FLOAT32, TJ_LIST(1, 4)));
    tj_assign(tj_weight(module, "fc.bias"), 0);
    for (int weight = 1; weight <= 2; weight++) {
        tj_assign(tj_weight(module, "fc.weight"), weight);
        assert_true(tj_save(model, scratch_path(weight == 1 ? "old.tjm" : "new.onnx").text));
    }
    assert_string_equal(
        shell_output("\"$BUILD/examples/swap_weights\" old.tjm absent affine.tjm new.onnx old.tjm"),
        "serving old.tjm: 10 10\nserving new.onnx: 20 20\nserving old.tjm: 10 10\n");
}

static void the_custom_pass_rewrites_the_graph(void **state) {
    (void)state;
    const char *output = shell_output("\"$BUILD/examples/custom_pass\"");
    assert_contains(output, "= rsqrt(");
    assert_null(strstr(output, "= div("));
    assert_contains(output, "(0.600, 0.800)");
}

static void the_custom_op_is_traced_and_differentiated(void **state) {
    (void)state;
    const char *output = shell_output("\"$BUILD/examples/custom_op\"");
    assert_contains(output, "{callee = \"example.shrink\" {lambda = 1.0}}");
    assert_contains(output, "y = (-3, 0, 5), dy/dx = (2, 0, 2)");
}

static void cpp_fits_the_line(void **state) {
    (void)state;
    need_example("from_cpp");
    assert_string_equal(shell_output("\"$BUILD/examples/from_cpp\""), "y = 3.000 x + 1.000\n");
}

static void two_ranks_give_the_weights_of_one(void **state) {
    need_example("train_mpi");
    /* Open MPI does not free all that it allocates. Its ranks talk through shared memory alone. */
    for (int ranks = 1; ranks <= 2; ranks++)
        shell_output("ASAN_OPTIONS=detect_leaks=0 mpirun --allow-run-as-root --oversubscribe --mca pml ob1 "
                     "--mca btl self,vader --mca oob_tcp_if_include lo -n %d \"$BUILD/examples/train_mpi\" "
                     "%d.safetensors >%d.log",
                     ranks, ranks, ranks);
    shell_output("awk 'NR == 1 {first = $NF} END {exit !($NF < first / 2)}' 1.log");
    tj_tensor *one = read_tensor(*state, "1.safetensors"), *two = read_tensor(*state, "2.safetensors");
    assert_int_equal(tj_count(one), 4);
    for (int i = 0; i < tj_count(one); i++) {
        tj_tensor *expected = tj_item(one, i), *got = tj_find(two, tj_name(expected));
        assert_non_null(got);
        assert_true(tj_number(tj_norm(tj_sub(got, expected))) < 1e-5 * tj_number(tj_norm(expected)));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_first_model_gives_one_answer_three_ways),
        cmocka_unit_test(threads_agree_with_eager_execution),
        cmocka_unit_test(a_served_model_is_swapped_unless_the_next_is_broken),
        cmocka_unit_test(the_custom_pass_rewrites_the_graph),
        cmocka_unit_test(the_custom_op_is_traced_and_differentiated),
        cmocka_unit_test(cpp_fits_the_line),
        cmocka_unit_test(two_ranks_give_the_weights_of_one),
    };
    return cmocka_run_group_tests(tests, fixtures_setup, fixtures_teardown);
}
