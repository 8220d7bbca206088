/* Products whose gates are finished by the task that computes them. */
#include "tests/jit/compiled.h"

#define TOLERANCE 2e-5

static void check_gates(Env *env, const char *text, int fused) {
    Subject subject = subject_new(env, text, (SubjectOptions){.frozen = true});
    assert_int_equal(count_in_listing(&subject, "gates of a block of units"), fused);
    static const int sizes[] = {3, 2, 0};
    for (int i = 0; i < COUNT_OF(sizes); i++)
        assert_agrees(&subject, sizes[i], TOLERANCE);
    subject_free(&subject);
}

/* The last block of units overlaps the one before it. */
static void a_step_of_an_lstm_is_one_launch(void **state) {
    check_gates(
        *state,
        "graph g(%x: f32[n, 3, 5], %h: f32[3, 100], %c: f32[3, 100], %wx: f32[400, 5], %wh: f32[400, 100]) {"
        " %y, %last, %cell = lstm(%x, %h, %c, %wx, %wh) {reverse = true}  return %y, %last, %cell }",
        1);
}

#define BATCHED_PRODUCT                                                                                \
    "graph g(%x: f32[2, 5, 96], %w: f32[2, 96, 216], %b: f32[2, 1, 216]) { %p = matmul(%x, %w)  %s = " \
    "add(%b, %p)"                                                                                      \
    " %first = slice(%s) {starts = [0, 0, 0], shape = [2, 5, 72]}"

static void each_batch_has_its_weights_and_a_gate_may_go_unread(void **state) {
    check_gates(*state,
                BATCHED_PRODUCT " %last = slice(%s) {starts = [0, 0, 144], shape = [2, 5, 72]}"
                                " %y = mul(%first, %last)  return %y }",
                1);
}

static void slices_that_are_no_gates_are_stored(void **state) {
    check_gates(*state,
                BATCHED_PRODUCT " %shifted = slice(%s) {starts = [0, 0, 80], shape = [2, 5, 72]}"
                                " %y = mul(%first, %shifted)  return %y }",
                0);
    check_gates(*state,
                BATCHED_PRODUCT " %row = slice(%s) {starts = [0, 1, 72], shape = [2, 1, 72]}"
                                " %y = mul(%first, %row)  return %y }",
                0);
    check_gates(*state,
                BATCHED_PRODUCT " %second = slice(%s) {starts = [0, 0, 72], shape = [2, 5, 72]}"
                                " %y = exp(%first)  %z = tanh(%second)  return %y, %z }",
                0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(a_step_of_an_lstm_is_one_launch),
        ENV_TEST(each_batch_has_its_weights_and_a_gate_may_go_unread),
        ENV_TEST(slices_that_are_no_gates_are_stored),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
