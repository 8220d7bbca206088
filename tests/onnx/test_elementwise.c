/* Activations, conversions and optimizers at their edges. The expected values are worked out by hand from the
 * operators' definitions. */
#include "tests/onnx/model_text.h"

static void celu_takes_a_negative_alpha(void **state) {
    assert_computes(*state, 13, "input x f32[2] ; Celu x -> y alpha=-1.0 ; output y ;",
                    ARRAYS("f32[2] [-1, 1]"), ARRAYS("f32[2] [-1.718281828, 1]"));
    assert_not_imported(*state, 13, "input x f32[2] ; Celu x -> y alpha=0.0 ; output y ;", TJ_ERROR_ARGUMENT,
                        "alpha must not be 0");
}

static void thresholds_give_zero_for_nan(void **state) {
    assert_computes(*state, 13,
                    "input x f32[3] ; Shrink x -> y lambd=1.0 bias=0.5 ; ThresholdedRelu x -> z alpha=-3.0 ;"
                    " output y ; output z ;",
                    ARRAYS("f32[3] [nan, -2, 1]"), ARRAYS("f32[3] [0, -1.5, 0]", "f32[3] [0, -2, 1]"));
}

static void a_cast_to_four_bits_keeps_the_low_bits_of_a_large_integer(void **state) {
    assert_computes(*state, 21, "input x i32[2] ; Cast x -> small to=22 ; Cast small -> y to=6 ; output y ;",
                    ARRAYS("i32[2] [16777217, -16777219]"), ARRAYS("i32[2] [1, -3]"));
}

/* The square of the gradient is past float32, and a thousandth of it is not. Both moments are then unbiased,
 * so the step is the rate. */
static void adam_survives_a_huge_gradient(void **state) {
    assert_computes(
        *state, 13,
        "input g f32[1] ; weight rate f32[] 0.25 ; weight count i64[] 1 ; weight x f32[1] 1 ;"
        " weight zero f32[1] 0 ; ai.onnx.preview.training.Adam rate,count,x,g,zero,zero -> y,v,h ;"
        " output y ;",
        ARRAYS("f32[1] [1e20]"), ARRAYS("f32[1] [0.75]"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(celu_takes_a_negative_alpha),
        ENV_TEST(thresholds_give_zero_for_nan),
        ENV_TEST(a_cast_to_four_bits_keeps_the_low_bits_of_a_large_integer),
        ENV_TEST(adam_survives_a_huge_gradient),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
