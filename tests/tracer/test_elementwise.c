/* Elementwise ops and losses of the C API at their edges. The expected values are worked out by hand. */
#include "tests/tracer/fixture.h"

#include <math.h>

static tj_context *context_of(void **state) {
    return ((Fixture *)*state)->context;
}

static tj_tensor *half(tj_tensor *x) {
    return tj_cast(x, TJ_FLOAT16);
}

static void logarithms_are_whole_at_powers(void **state) {
    tj_context *c = context_of(state);
    assert_tensor(c, tj_floor(tj_log2(vector(c, 8192, 32768))), 13, 15);
    assert_tensor(c, tj_floor(tj_log10(tj_cast(vector(c, 1000, 1e9F), TJ_FLOAT64))), 3, 9);
    assert_tensor(c, tj_exp2(tj_arange(c, 3)), 1, 2, 4);
}

static void small_results_keep_their_digits(void **state) {
    tj_context *c = context_of(state);
    assert_tensor(c, tj_mul(tj_erfc(vector(c, 4)), 1e8), 1.541725790);
    assert_tensor(c, tj_mul(tj_tanhshrink(vector(c, 1e-3F)), 3e9), 0.9999996);
    assert_tensor(c, tj_mul(tj_log_sigmoid(vector(c, 20)), exp(20)), -1);
    assert_tensor(c, tj_mul(tj_logit(vector(c, 0.5F + 0x1p-24F)), 0x1p22), 1);
    assert_tensor(c, tj_mul(tj_binary_cross_entropy_with_logits(vector(c, -20), vector(c, 0)), exp(20)), 1);
}

static void nothing_overflows_on_the_way(void **state) {
    tj_context *c = context_of(state);
    tj_tensor *scales = vector(c, 1e30F, 1e-30F);
    assert_tensor(c, tj_div(tj_hypot(tj_mul(scales, 3), tj_mul(scales, -4)), scales), 5, 5);
    assert_tensor(c, tj_logaddexp(vector(c, 1000, -1000), 1000), 1000 + M_LN2, 1000);
    assert_tensor(c, tj_mse_loss(half(vector(c, 400, 0, 0, 0)), half(vector(c, 0, 0, 0, 0))), 40000);
}

static void a_scalar_keeps_its_width_beside_half_precision(void **state) {
    tj_context *c = context_of(state);
    tj_tensor *x = half(vector(c, -60000)), *large = tj_full(c, TJ_FLOAT32, TJ_SCALAR, 70000);
    assert_tensor(c, tj_add(x, 70000), 10000);
    assert_tensor(c, tj_add(large, x), 10000);
    assert_tensor(c, tj_remainder(x, 70000), 10000);
    assert_tensor(c, tj_trunc_divide(tj_mul(large, 3), x), -3);
    assert_tensor(c, tj_pow(half(vector(c, -1)), 2049), -1);
    assert_int_equal(tj_dtype_of(tj_add(large, x)), TJ_FLOAT16);
}

static void integers_and_bools_have_their_own_forms(void **state) {
    tj_context *c = context_of(state);
    tj_tensor *whole = tj_cast(vector(c, -7, 7), TJ_INT32);
    assert_tensor(c, tj_trunc_divide(whole, 2), -3, 3);
    assert_tensor(c, tj_softsign(whole), -0.875, 0.875);
    assert_int_equal(tj_dtype_of(tj_square(tj_gt(whole, 0))), TJ_INT64);
    assert_tensor(c, tj_sign(vector(c, NAN, -2)), 0, -1);
    assert_tensor(c, tj_frac(vector(c, -1.25F, 3)), -0.25, 0);
}

static void arguments_without_a_meaning_are_refused(void **state) {
    tj_context *c = context_of(state);
    assert_call_refused(c, tj_pow(tj_arange(c, 3), -1), TJ_ERROR_ARGUMENT, "negative power");
    assert_call_refused(c, tj_full(c, TJ_UINT8, TJ_SCALAR, 256), TJ_ERROR_ARGUMENT, "256 does not fit uint8");
    assert_call_refused(c, tj_full_like(half(vector(c, 1)), -1e9), TJ_ERROR_ARGUMENT, "does not fit float16");
    assert_call_refused(c, tj_binary_cross_entropy(vector(c, 1.5F), vector(c, 1)), TJ_ERROR_ARGUMENT,
                        "between 0 and 1");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(logarithms_are_whole_at_powers),
        CONTEXT_TEST(small_results_keep_their_digits),
        CONTEXT_TEST(nothing_overflows_on_the_way),
        CONTEXT_TEST(a_scalar_keeps_its_width_beside_half_precision),
        CONTEXT_TEST(integers_and_bools_have_their_own_forms),
        CONTEXT_TEST(arguments_without_a_meaning_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
