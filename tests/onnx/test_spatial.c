/* Resizing, sampling, padding and pooling where ONNX's own cases do not reach. Expected values are worked out
 * by hand. */
#include "tests/onnx/model_text.h"

static void aligned_corners_reach_the_end_of_a_fractional_length(void **state) {
    assert_computes(
        *state, 18,
        "input x f32[1,1,n] ; weight scales f32[3] 1,1,1.5 ; Resize x,,scales -> y mode='linear'"
        " coordinate_transformation_mode='align_corners' ; Resize x,,scales -> z"
        " coordinate_transformation_mode='align_corners' nearest_mode='floor' ; output y ; output z ;",
        ARRAYS("f32[1, 1, 3] [0, 3, 6]"), ARRAYS("f32[1, 1, 4] [0, 2, 4, 6]", "f32[1, 1, 4] [0, 0, 3, 6]"));
}

/* The nearest float32 is a little more than a third. */
static void a_scale_of_a_third_takes_every_third_pixel(void **state) {
    assert_computes(*state, 18,
                    "input x f32[1,1,n] ; weight scales f32[3] 1,1,0.33333334 ; Resize x,,scales -> y"
                    " coordinate_transformation_mode='asymmetric' nearest_mode='floor' ; output y ;",
                    ARRAYS("f32[1, 1, 9] [0, 1, 2, 3, 4, 5, 6, 7, 8]"), ARRAYS("f32[1, 1, 3] [0, 3, 6]"));
}

static void a_scale_that_changes_no_extent_copies(void **state) {
    const char *fixed =
        "input x f32[1,1,3] ; weight scales f32[3] 1,1,1.25 ; Resize x,,scales -> y mode='linear' ;"
        " output y ;";
    const char *open =
        "input x f32[1,1,n] ; weight scales f32[3] 1,1,1.25 ; Resize x,,scales -> y mode='linear' ;"
        " output y ;";
    assert_computes(*state, 18, fixed, ARRAYS("f32[1, 1, 3] [0, 10, 20]"),
                    ARRAYS("f32[1, 1, 3] [0, 10, 20]"));
    assert_computes(*state, 18, open, ARRAYS("f32[1, 1, 3] [0, 10, 20]"), ARRAYS("f32[1, 1, 3] [0, 10, 20]"));
    assert_computes(*state, 18, open, ARRAYS("f32[1, 1, 4] [0, 10, 20, 30]"),
                    ARRAYS("f32[1, 1, 5] [0, 7, 15, 23, 30]"));
}

/* The places are 1 + (i - 1.5) / 1.5, of which the first and the last are whole. */
static void symmetric_places_that_should_be_whole_are(void **state) {
    assert_computes(*state, 19,
                    "input x f32[3] ; weight scales f32[1] 1.5 ; Resize x,,scales -> y nearest_mode='floor'"
                    " coordinate_transformation_mode='half_pixel_symmetric' ; output y ;",
                    ARRAYS("f32[3] [0, 1, 2]"), ARRAYS("f32[4] [0, 0, 1, 2]"));
}

/* The filter is 1.5 wide, so its four taps reach past where it is zero. The last pixel is one of those. */
static void antialiasing_reads_nothing_beyond_its_filter(void **state) {
    assert_computes(*state, 18,
                    "input x f32[6] ; weight size i64[1] 4 ; Resize x,,,size -> y mode='linear' antialias=1 ;"
                    " output y ;",
                    ARRAYS("f32[6] [2, 2, 2, 2, 2, nan]"), ARRAYS("f32[4] [2, 2, 2, nan]"));
}

static void a_reflection_reads_what_the_other_end_cuts_off(void **state) {
    const char *text = "input x f32[3] ; input pads i64[2] ; Pad x,pads -> y mode='reflect' ; output y ;";
    assert_computes(*state, 18, text, ARRAYS("f32[3] [0, 1, 2]", "i64[2] [-1, 2]"),
                    ARRAYS("f32[4] [1, 2, 1, 0]"));
    assert_computes(*state, 18, text, ARRAYS("f32[3] [0, 1, 2]", "i64[2] [2, -2]"),
                    ARRAYS("f32[3] [2, 1, 0]"));
}

static void a_single_pixel_lies_in_the_middle_of_an_affine_grid(void **state) {
    assert_computes(*state, 20,
                    "input theta f32[1,2,3] ; weight size i64[4] 1,1,1,2 ;"
                    " AffineGrid theta,size -> y align_corners=1 ; output y ;",
                    ARRAYS("f32[1, 2, 3] [1, 0, 0, 0, 1, 0]"), ARRAYS("f32[1, 1, 2, 2] [-1, 0, 1, 0]"));
}

static void places_of_maxima_count_through_the_tensor_in_either_order(void **state) {
    assert_computes(
        *state, 18,
        "input x f32[1,2,2,3] ; MaxPool x -> y,rows kernel_shape=[2,3] ;"
        " MaxPool x -> z,columns kernel_shape=[2,3] storage_order=1 ; output rows ; output columns ;",
        ARRAYS("f32[1, 2, 2, 3] [0, 0, 9, 0, 0, 0, 0, 0, 0, 9, 0, 0]"),
        ARRAYS("i64[1, 2, 1, 1] [2, 9]", "i64[1, 2, 1, 1] [4, 7]"));
}

static void offsets_must_have_the_shape_of_the_result(void **state) {
    assert_not_imported(*state, 19,
                        "input x f32[1,1,3,3] ; input w f32[1,1,2,2] ; input offsets f32[1,8,4,1] ;"
                        " DeformConv x,w,offsets -> y ; output y ;",
                        TJ_ERROR_ARGUMENT, "the offset");
}

/* torchvision and ONNX Runtime both start from the lowest float. */
static void a_region_of_negative_infinity_is_not_an_empty_one(void **state) {
    assert_computes(
        *state, 18,
        "input x f32[1,1,1,2] ; input regions f32[2,5] ; MaxRoiPool x,regions -> y pooled_shape=[1,1] ;"
        " output y ;",
        ARRAYS("f32[1, 1, 1, 2] [-inf, 1]", "f32[2, 5] [0, 0, 0, 0, 0, 0, 5, 0, 6, 0]"),
        ARRAYS("f32[2, 1, 1, 1] [-3.4028235e38, 0]"));
}

static void a_symmetric_window_of_one_element_is_one(void **state) {
    assert_computes(*state, 17, "input n i64[] ; HannWindow n -> y periodic=0 ; output y ;",
                    ARRAYS("i64[] [1]"), ARRAYS("f32[1] [1]"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(aligned_corners_reach_the_end_of_a_fractional_length),
        ENV_TEST(a_scale_of_a_third_takes_every_third_pixel),
        ENV_TEST(a_scale_that_changes_no_extent_copies),
        ENV_TEST(symmetric_places_that_should_be_whole_are),
        ENV_TEST(antialiasing_reads_nothing_beyond_its_filter),
        ENV_TEST(a_reflection_reads_what_the_other_end_cuts_off),
        ENV_TEST(a_single_pixel_lies_in_the_middle_of_an_affine_grid),
        ENV_TEST(places_of_maxima_count_through_the_tensor_in_either_order),
        ENV_TEST(offsets_must_have_the_shape_of_the_result),
        ENV_TEST(a_region_of_negative_infinity_is_not_an_empty_one),
        ENV_TEST(a_symmetric_window_of_one_element_is_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
