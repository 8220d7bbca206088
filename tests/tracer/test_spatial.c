/* Resizing, sampling and padding through the C API. Expected values are worked out by hand, or are PyTorch's
 * where a comment says so. */
#include "tests/tracer/fixture.h"

#include <math.h>

static tj_context *context_of(void **state) {
    return ((Fixture *)*state)->context;
}

static tj_tensor *row_of(tj_tensor *values) {
    return tj_reshape(values, TJ_LIST(1, 1, 1, -1));
}

/* 23 * 14 / 46 is 7, but PyTorch's product in float32 is just below it. */
static void nearest_pixels_are_pytorchs(void **state) {
    tj_context *context = context_of(state);
    tj_tensor *x = row_of(vector(context, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13));
    assert_tensor(context, tj_slice(tj_interpolate(x, .size = TJ_LIST(1, 46)), 3, 22, 25), 6, 6, 7);
}

/* Halving has the weights (1, 3, 3, 1) / 8, and at an end (3, 3, 1) / 7. */
static void antialiasing_widens_the_filter(void **state) {
    tj_context *context = context_of(state);
    tj_tensor *x = row_of(vector(context, 7, 0, 56, 0, 0, 14));
    assert_tensor(context, tj_interpolate(x, .size = TJ_LIST(1, 3), .mode = TJ_LINEAR), 3.5, 28, 7);
    assert_tensor(context, tj_interpolate(x, .size = TJ_LIST(1, 3), .mode = TJ_LINEAR, .antialias = true), 11,
                  21, 6);
    tj_tensor *bytes =
        tj_interpolate(tj_cast(x, TJ_UINT8), .size = TJ_LIST(1, 3), .mode = TJ_LINEAR, .antialias = true);
    assert_int_equal(tj_dtype_of(bytes), TJ_UINT8);
    assert_tensor(context, bytes, 11, 21, 6);
    assert_call_refused(context, tj_interpolate(x, .scale = 2, .antialias = true), TJ_ERROR_ARGUMENT,
                        "antialias needs a linear or cubic mode");
}

static void a_grid_reads_between_and_beyond_the_pixels(void **state) {
    tj_context *context = context_of(state);
    tj_tensor *x = row_of(vector(context, 1, 2, 4));
    tj_tensor *grid = tj_reshape(vector(context, -1, 0, 0.25F, 0, 1.75F, 0), TJ_LIST(1, 1, 3, 2));
    assert_tensor(context, tj_grid_sample(x, grid), 0.5, 2.75, 0);
    assert_tensor(context, tj_grid_sample(x, grid, .align_corners = true), 1, 2.5, 1);
    assert_tensor(context, tj_grid_sample(x, grid, .padding = TJ_GRID_BORDER, .align_corners = true), 1, 2.5,
                  4);
    assert_tensor(context, tj_grid_sample(x, grid, .padding = TJ_GRID_REFLECTION, .align_corners = true), 1,
                  2.5, 2.5);
    assert_tensor(context, tj_grid_sample(x, grid, .mode = TJ_GRID_NEAREST, .align_corners = true), 1, 2, 0);
    assert_call_refused(context, tj_grid_sample(x, x), TJ_ERROR_ARGUMENT,
                        "a coordinate for each spatial axis");
    assert_call_refused(context, tj_grid_sample(x, grid, .mode = 3), TJ_ERROR_ARGUMENT, "3 is not a mode");
    assert_call_refused(context, tj_grid_sample(x, tj_cast(grid, TJ_FLOAT64)), TJ_ERROR_ARGUMENT,
                        "the dtype of the input");
    assert_call_refused(context, tj_grid_sample(x, NULL), TJ_ERROR_ARGUMENT, "NULL");
}

static void an_affine_grid_turns_a_picture(void **state) {
    tj_context *context = context_of(state);
    tj_tensor *x = tj_reshape(vector(context, 1, 2, 3, 4), TJ_LIST(1, 1, 2, 2));
    tj_tensor *theta = tj_reshape(vector(context, 0, -1, 0, 1, 0, 0), TJ_LIST(1, 2, 3));
    tj_tensor *grid = tj_affine_grid(theta, TJ_LIST(1, 1, 2, 2));
    assert_tensor(context, grid, 0.5, -0.5, 0.5, 0.5, -0.5, -0.5, -0.5, 0.5);
    assert_tensor(context, tj_grid_sample(x, grid, .mode = TJ_GRID_CUBIC), 2, 4, 1, 3);
    assert_tensor(context, tj_affine_grid(theta, TJ_LIST(1, 1, 1, 2), .align_corners = true), 0, -1, 0, 1);
    assert_call_refused(context, tj_affine_grid(theta, TJ_LIST(2, 1, 2, 2)), TJ_ERROR_ARGUMENT, "theta");
}

static void autocast_samples_half_precision_at_a_float32_grid(void **state) {
    tj_context *context = context_of(state);
    tj_tensor *x = tj_cast(row_of(vector(context, 0, 1024)), TJ_BFLOAT16);
    tj_tensor *grid = tj_reshape(vector(context, 0x1p-9F, 0), TJ_LIST(1, 1, 1, 2));
    tj_autocast_begin(context, TJ_BFLOAT16);
    tj_tensor *y = tj_grid_sample(x, grid, .align_corners = true);
    tj_autocast_end(context);
    assert_tensor(context, y, 513);
}

static void negative_padding_cuts(void **state) {
    tj_context *context = context_of(state);
    tj_tensor *x = vector(context, 0, 1, 2);
    assert_tensor(context, tj_pad(x, TJ_LIST(-1, 2), .mode = TJ_PAD_REFLECT), 1, 2, 1, 0);
    assert_tensor(context, tj_pad(x, TJ_LIST(-1, 2), .mode = TJ_PAD_CIRCULAR), 1, 2, 1, 2);
    assert_tensor(context, tj_pad(x, TJ_LIST(1, -2), .value = 9), 9, 0);
    assert_tensor(context, tj_div(1, tj_pad(x, TJ_LIST(1, -3), .value = -0.0)), -INFINITY);
}

static void padding_that_pytorch_refuses_is_refused(void **state) {
    tj_context *context = context_of(state);
    tj_tensor *x = vector(context, 0, 1, 2);
    assert_call_refused(context, tj_pad(x, TJ_LIST(-2, -2)), TJ_ERROR_ARGUMENT, "4 elements cannot be cut");
    assert_call_refused(context, tj_pad(x, TJ_LIST(3, 0), .mode = TJ_PAD_REFLECT), TJ_ERROR_ARGUMENT,
                        "shorter than its axis");
    assert_call_refused(context, tj_pad(x, TJ_LIST(1, 0), .mode = TJ_PAD_REFLECT, .value = 1),
                        TJ_ERROR_ARGUMENT, "takes a value");
    assert_call_refused(context, tj_max_pool(row_of(x), .kernel = 3, .padding = 2), TJ_ERROR_ARGUMENT,
                        "at most half the kernel");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(nearest_pixels_are_pytorchs),
        CONTEXT_TEST(antialiasing_widens_the_filter),
        CONTEXT_TEST(a_grid_reads_between_and_beyond_the_pixels),
        CONTEXT_TEST(an_affine_grid_turns_a_picture),
        CONTEXT_TEST(autocast_samples_half_precision_at_a_float32_grid),
        CONTEXT_TEST(negative_padding_cuts),
        CONTEXT_TEST(padding_that_pytorch_refuses_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
