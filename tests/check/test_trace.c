/* Checking C code against its trace. */
#include "tests/check/functions.h"

#include "tests/cli/command.h"
#include "tests/graphs.h"
#include "tracer/core/tracer.h"

static tj_tensor *batch_of(tj_context *context, int64_t rows) {
    return tj_dynamic(tj_randn(context, TJ_FLOAT32, TJ_LIST(rows, 3)), 0, "batch");
}

static tj_tensor *stateful_network(tj_module *m, tj_tensor *x) {
    x = tj_relu(tj_batch_norm(m, "norm", tj_linear(m, "fc1", x, .out = 5)));
    return tj_linear(m, "fc2", tj_dropout(m, x, 0.5), .out = 2);
}

static void both_modes_and_gradients_pass_and_nothing_is_changed(void **state) {
    tj_module *module = tj_module_new(*state);
    tj_tensor *example = batch_of(*state, 8);
    tj_seed(*state, 5);
    const tj_check_report *report = tj_check(module, stateful_network, example, .gradients = true);
    assert_passed(*state, report);
    assert_int_equal(report->runs, 6);
    assert_true(report->traced_error == 0 && report->gradient_error >= 0);

    assert_false(tj_is_training(module));
    assert_elements(tensor_array(tj_weight(module, "norm.running_mean")), 0, 0, 0, 0, 0, 0);
    double next = tj_number(tj_rand(*state, TJ_FLOAT32, TJ_SCALAR));
    tj_seed(*state, 5);
    assert_true(tj_number(tj_rand(*state, TJ_FLOAT32, TJ_SCALAR)) == next);
}

enum { DRIFTING_LINE = __LINE__ + 5 };

/* The tracer cannot see the C variable, which changes in training mode only. */
static tj_tensor *drifting(tj_module *m, tj_tensor *x) {
    double *scale = tj_module_user(m);
    x = tj_mul(tj_tanh(x), *scale);
    if (tj_is_training(m)) *scale += 1;
    return tj_exp(x);
}

static void state_that_the_trace_missed_is_traced_to_its_line(void **state) {
    double scale = 1;
    tj_module *module = tj_module_new(*state, .user = &scale);
    assert_passed(*state, tj_check(module, drifting, batch_of(*state, 2), .one_mode = true));
    const tj_check_report *report = tj_check(module, drifting, batch_of(*state, 2));
    assert_ok(context_env(*state), report);
    assert_string_equal(report->stage, "trace");
    assert_contains(report->message, "training mode, run 0 on f32[2, 3]: eager execution differs");
    Label place = {{0}};
    label_append(&place, "test_trace.c:%d", DRIFTING_LINE);
    assert_contains(report->place, place.text);
    assert_false(tj_is_training(module));
}

static tj_tensor *keeps_another_count_eagerly(tj_module *m, tj_tensor *x) {
    tj_tensor *count = tj_buffer(m, "count", TJ_SCALAR);
    tj_assign(count, tj_add(count, tj_has_data(x) ? 2 : 1));
    return tj_neg(x);
}

static void an_update_of_state_counts_as_an_output(void **state) {
    const tj_check_report *report =
        tj_check(tj_module_new(*state), keeps_another_count_eagerly, batch_of(*state, 2));
    assert_ok(context_env(*state), report);
    assert_contains(report->message, "output \"count\": element [] is 2, not 1");
}

static tj_tensor *detaches_only_while_traced(tj_module *m, tj_tensor *x) {
    int *traces = tj_module_user(m);
    return tj_mul(x, (*traces)++ == 0 ? tj_detach(x) : x);
}

static void a_wrong_gradient_fails_though_the_outputs_agree(void **state) {
    int traces = 0;
    tj_module *module = tj_module_new(*state, .user = &traces);
    const tj_check_report *report =
        tj_check(module, detaches_only_while_traced, batch_of(*state, 2), .gradients = true);
    assert_ok(context_env(*state), report);
    assert_true(report->traced_error == 0);
    assert_string_equal(report->stage, "gradient");
}

static tj_tensor *doubles_once_a_row(tj_module *m, tj_tensor *x) {
    (void)m;
    for (int64_t row = tj_size(x, 0); row > 0; row--)
        x = tj_mul(x, 2);
    return x;
}

static void a_broken_guard_is_traced_again(void **state) {
    const tj_check_report *report = tj_check(tj_module_new(*state), doubles_once_a_row, batch_of(*state, 2));
    assert_passed(*state, report);
    assert_int_equal(report->runs, 3);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CHECK_TEST(both_modes_and_gradients_pass_and_nothing_is_changed),
        CHECK_TEST(state_that_the_trace_missed_is_traced_to_its_line),
        CHECK_TEST(an_update_of_state_counts_as_an_output),
        CHECK_TEST(a_wrong_gradient_fails_though_the_outputs_agree),
        CHECK_TEST(a_broken_guard_is_traced_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
