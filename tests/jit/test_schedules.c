/* The CPU's ways with lookups, crossing stores, wide rows and wide windows. */
#include "tests/jit/compiled.h"

#include "runtime/interpreter/interpreter.h"

#include <math.h>

/* The rows are read as vectors from a copy, and the result is transposed in registers. */
static void a_transposed_table_is_copied_before_its_rows_are_looked_up(void **state) {
    Subject subject =
        subject_new(*state,
                    "graph g(%x: f32[35, 50], %i: i64[n], %j: i64[n]) {\n"
                    "%t = transpose(%x) {axes = [1, 0]}\n %a = take(%t, %i)\n %b = take(%t, %j)\n"
                    "%s = mul(%a, %b)\n %y = transpose(%s) {axes = [1, 0]}\n return %y }",
                    (SubjectOptions){0});
    assert_int_equal(count_in_listing(&subject, "\nkernel "), 2);
    assert_agrees(&subject, 43, 0);
    assert_agrees(&subject, 5, 0);
    subject_free(&subject);
}

static void a_constant_divisor_leaves_no_check(void **state) {
    Subject subject =
        subject_new(*state,
                    "graph g(%x: i64[5000]) {\n %i = iota() {shape = [5000]}\n"
                    "%n = constant() {data = i64[] [7]}\n %r = rem(%i, %n)\n %y = add(%x, %r)\n return %y }",
                    (SubjectOptions){0});
    assert_int_equal(count_in_listing(&subject, "rem"), 0);
    assert_agrees(&subject, 0, 0);
    subject_free(&subject);
}

enum { ROWS = 8, WIDTH = 20011 };

/* Rows 0 to 4 have a NaN, an infinity, only minus infinities, huge numbers, and powers down to the subnormal.
 */
static Array *hostile_rows(Env *env) {
    TestRandom random = {1};
    Array *x = random_array(env, &random, TJ_FLOAT32, INTS(ROWS, WIDTH), -9, 9);
    float(*rows)[WIDTH] = x->data;
    rows[0][WIDTH - 1] = NAN;
    rows[1][7] = INFINITY;
    for (int i = 0; i < WIDTH; i++) {
        rows[2][i] = -INFINITY;
        rows[3][i] *= 3e37F;
        rows[4][i] = i % 9 ? -70 - (float)i / 512 : -INFINITY;
    }
    rows[4][100] = 0;
    return x;
}

static void a_wide_softmax_takes_a_row_at_a_time(void **state) {
    static const char *const texts[] = {
        "graph g(%x: f32[8, 20011]) {\n %y = softmax(%x) {axis = 1}\n return %y }",
        "graph g(%x: f32[8, 20011]) {\n %y = softmax(%x) {axis = 1, mode = \"safe\"}\n return %y }"};
    for (int i = 0; i < COUNT_OF(texts); i++) {
        Subject subject = subject_new(*state, texts[i], (SubjectOptions){0});
        assert_int_equal(count_in_listing(&subject, "reduce_sum"), 0);
        Array *x = hostile_rows(*state), *expected = NULL;
        assert_ok(*state, interpret_graph(*state, subject.graph, &(Call){&x, &expected}, NULL));
        Array *y = subject_call(&subject, &x);
        assert_ok(*state, y);
        for (int64_t j = 0; j < y->count; j++) {
            double exact = array_double(expected, j), got = array_double(y, j);
            if (isnan(exact) ? !isnan(got) : !(fabs(got - exact) <= 2e-6 * exact + 0x1p-149))
                fail_msg("element %d is %a, not %a", (int)j, got, exact);
        }
        array_release(expected);
        array_release(y);
        subject_free(&subject);
    }
}

/* The second is so long that its sum is made of shorter ones. */
static void a_wide_softmax_serves_later_widths(void **state) {
    Subject subject = subject_new(*state,
                                  "graph g(%x: f32[2, 3, n]) {\n %p = softmax(%x) {axis = 2}\n"
                                  "%y = concat(%p, %x) {axis = 2}\n return %y, %p }",
                                  (SubjectOptions){0});
    assert_agrees(&subject, 30000, 1e-6);
    assert_agrees(&subject, 70001, 1e-6);
    assert_agrees(&subject, 20003, 1e-6);
    subject_free(&subject);
}

static void a_wide_softmax_of_weights_is_computed_once(void **state) {
    Subject subject = subject_new(*state,
                                  "graph g(%x: f32[2, 256], %w: f32[256, 512]) {\n %r = relu(%w)\n"
                                  "%p = softmax(%r) {axis = 1}\n %y = matmul(%x, %p)\n return %y }",
                                  (SubjectOptions){.frozen = true});
    assert_int_equal(count_in_listing(&subject, "\nkernel "), 1);
    assert_agrees(&subject, 0, 1e-6);
    subject_free(&subject);
}

static void a_gather_asks_for_its_next_row(void **state) {
    Subject subject = subject_new(*state,
                                  "graph g(%x: f32[1100, 1024], %i: i64[1100, 256]) {\n"
                                  "%y = gather(%x, %i) {axis = 1}\n return %y }",
                                  (SubjectOptions){0});
    assert_true(count_in_listing(&subject, "prefetch") > 0);
    assert_agrees(&subject, 0, 0);
    subject_free(&subject);
}

/* The last iteration has no next index to read. */
static void a_lookup_asks_for_its_next_rows(void **state) {
    Subject subject =
        subject_new(*state, "graph g(%x: f32[280000, 4], %i: i64[n]) {\n %y = take(%x, %i)\n return %y }",
                    (SubjectOptions){0});
    assert_true(count_in_listing(&subject, "prefetch") > 0);
    assert_agrees(&subject, 300, 0);
    assert_agrees(&subject, 1, 0);
    subject_free(&subject);
}

/* Going through the taps would take 4096 steps for each element. */
static void a_fold_goes_through_its_windows_if_they_are_few(void **state) {
    Subject subject =
        subject_new(*state,
                    "graph g(%x: f32[3, 2, 64, 64]) {\n"
                    "%y = fold(%x) {shape = [66, 129], strides = [1, 2], dilations = [1, 2]}\n return %y }",
                    (SubjectOptions){0});
    assert_int_equal(count_in_listing(&subject, " < 64"), 0);
    assert_agrees(&subject, 0, 1e-6);
    subject_free(&subject);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(a_transposed_table_is_copied_before_its_rows_are_looked_up),
        ENV_TEST(a_constant_divisor_leaves_no_check),
        ENV_TEST(a_wide_softmax_takes_a_row_at_a_time),
        ENV_TEST(a_wide_softmax_serves_later_widths),
        ENV_TEST(a_wide_softmax_of_weights_is_computed_once),
        ENV_TEST(a_gather_asks_for_its_next_row),
        ENV_TEST(a_lookup_asks_for_its_next_rows),
        ENV_TEST(a_fold_goes_through_its_windows_if_they_are_few),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
