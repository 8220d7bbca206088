/* Runs the blocks of C in the README and in docs/. Each test declares what its block takes for granted,
 * includes the block, and looks at what that leaves behind. */
#include "tests/cli/command.h"
#include "tests/cuda/gpu.h"
#include "tests/tracer/fixture.h"

#include <math.h>
#include <stdio.h>
#include <unistd.h>

/* The blocks name their files without a folder. */
static int enter_scratch_folder(void **state) {
    (void)state;
    return chdir(scratch_path("").text);
}

/* The sum of the four inputs, and twice that. */
static tj_tensor *forward(tj_module *m, tj_tensor *x) {
    return tj_linear(m, "fc", x, .out = 2);
}

static tj_function *summing_model(const Fixture *f) {
    tj_context *context = f->context;
    tj_function *model = tj_trace(f->module, forward, tj_placeholder(context, TJ_FLOAT32, TJ_LIST(1, 4)));
    tj_assign(tj_weight(f->module, "fc.weight"), tj_reshape(vector(context, 1, 2), TJ_LIST(2, 1)));
    tj_assign(tj_weight(f->module, "fc.bias"), 0);
    return model;
}

static tj_tensor *one_to_four(tj_context *context) {
    return tj_reshape(vector(context, 1, 2, 3, 4), TJ_LIST(1, 4));
}

/* Has the ports of an ImageNet classifier, and gives the first thousand pixels, negated. */
static tj_tensor *first_pixels(tj_module *m, tj_tensor *image) {
    (void)m;
    return tj_neg(tj_slice(tj_reshape(image, TJ_LIST(1, -1)), 1, 0, 1000));
}

static tj_function *pixel_model(const Fixture *f) {
    return tj_trace(f->module, first_pixels, tj_placeholder(f->context, TJ_FLOAT32, TJ_LIST(1, 3, 224, 224)));
}

static float pixels[3 * 224 * 224] = {[0] = 5, [999] = -7};

/* ---- README.md */

#include "manual/readme/tracejit.inc"

static void the_readme_traces_calls_and_saves(void **fixture) {
    const Fixture *f = *fixture;
    tj_module *module = f->module;
    tj_tensor *state = one_to_four(f->context);
#include "manual/readme/tracejit-2.inc"
    assert_close(f->context, tj_apply(module, policy, state), actions);
    tj_function *loaded = tj_load(f->context, "policy.onnx");
    assert_close(f->context, actions, tj_call(loaded, state));
    assert_string_equal(tj_function_input(loaded, 0)->axis_names[0], "batch");
}

/* ---- api.md */

static void a_file_is_loaded_and_run(void **fixture) {
    assert_true(tj_save(summing_model(*fixture), "model.onnx"));
    const float state[] = {1, 2, 3, 4};
    Label printed = {0};
#define printf(...) label_append(&printed, __VA_ARGS__)
#include "manual/api/loading-and-running.inc"
#undef printf
    assert_string_equal(printed.text, "10\n");
}

static void a_call_works_on_the_callers_memory(void **fixture) {
    tj_function *model = pixel_model(*fixture);
    float logits[1000] = {0};
#include "manual/api/calling.inc"
    assert_true(logits[0] == -5 && logits[999] == 7);
}

/* ---- training.md */

static void a_weights_gradient_is_found_by_name(void **fixture) {
    const Fixture *f = *fixture;
    tj_function *model = summing_model(f);
    tj_tensor *x = one_to_four(f->context);
#include "manual/training/gradients.inc"
    assert_tensor(f->context, slope, 1, 2, 3, 4, 1, 2, 3, 4);
}

static tj_tensor *cube(tj_module *m, tj_tensor *x) {
    (void)m;
    return tj_pow(x, 3);
}

static void a_second_derivative_is_found_by_name(void **fixture) {
    tj_context *context = ((const Fixture *)*fixture)->context;
    tj_tensor *x = tj_named(one_to_four(context), "x");
    tj_function *f = tj_trace(tj_module_new(context), cube, x);
#include "manual/training/second-derivatives.inc"
    assert_tensor(context, curvature, 6, 12, 18, 24);
}

#define network forward
#include "manual/training/a-trainer.inc"

static tj_tensor *next_batch(tj_context *context) {
    return tj_tuple(one_to_four(context), tj_zeros(context, TJ_INT64, TJ_LIST(1)));
}

static double rate_at(int step) {
    return 0.5 / (1 + step);
}

static void a_trainer_lowers_the_loss(void **fixture) {
    const Fixture *f = *fixture;
    tj_context *context = f->context;
    tj_module *module = f->module;
    summing_model(f);
    enum { steps = 20 };
    double losses[steps];
#include "manual/training/a-trainer-2.inc"
    /* The scores start as 10 and 20, and the class is the first. */
    assert_true(fabs(losses[0] - log(1 + exp(10))) < 1e-5);
    assert_true(losses[steps - 1] < 0.1);
    assert_int_equal(tj_trainer_steps(trainer), steps);
}

/* ---- mixed-precision.md */

static void autocast_lowers_code_and_graphs(void **fixture) {
    const Fixture *f = *fixture;
    tj_context *context = f->context;
    tj_module *module = f->module;
    tj_tensor *x = one_to_four(context);
    assert_true(tj_save(summing_model(f), "model.onnx"));
#include "manual/mixed-precision/mixed-precision.inc"
    assert_int_equal(tj_dtype_of(y), TJ_FLOAT16);
    assert_tensor(context, y, 10, 20);
    assert_contains(tj_function_listing(mixed, TJ_LISTING_GRAPH), "bf16[1, 2]");
    assert_tensor(context, tj_call(mixed, x), 10, 20);
}

/* ---- onnx-export.md */

static void an_export_takes_options(void **fixture) {
    const Fixture *f = *fixture;
    tj_module *module = f->module;
    tj_tensor *x = tj_rand(f->context, TJ_FLOAT32, TJ_LIST(1, 1024));
#include "manual/onnx-export/exporting-to-onnx.inc"
    assert_int_equal(access("model.onnx.data", R_OK), 0);
    tj_function *loaded = tj_load(f->context, "model.onnx");
    assert_close(f->context, tj_call(model, x), tj_call(loaded, x));
    assert_string_equal(tj_function_input(loaded, 0)->name, "image");
}

/* ---- formats.md */

static void a_picture_is_prepared_for_imagenet(void **fixture) {
    tj_context *context = ((Fixture *)*fixture)->context;
    assert_int_equal(symlink(TEST_SOURCE_FOLDER "/serialize/data/ramps.jpg", "cat.jpg"), 0);
#include "manual/formats/pictures.inc"
    tj_tensor *plain =
        tj_load_picture(context, "cat.jpg", .resize = 256, .crop_height = 224, .crop_width = 224);
    assert_int_equal(tj_element_count(x), 3 * 224 * 224);
    assert_close(context, tj_div(tj_sub(tj_slice(plain, 1, 2, 3), 0.406), 0.225), tj_slice(x, 1, 2, 3));
}

/* ---- passes.md */

#include "manual/passes/a-pass-of-your-own.inc"

static tj_tensor *log_of_exp(tj_module *m, tj_tensor *x) {
    (void)m;
    return tj_log(tj_exp(x));
}

static void a_pass_clips_exponents(void **fixture) {
    const Fixture *f = *fixture;
    tj_context *context = f->context;
    tj_tensor *x = vector(context, 2, 1000);
    tj_function *function = tj_trace(f->module, log_of_exp, x);
#include "manual/passes/a-pass-of-your-own-2.inc"
    assert_tensor(context, tj_call(clipped, x), 2, 80);
}

/* ---- cuda.md */

static tj_tensor *negated(tj_module *m, tj_tensor *x) {
    (void)m;
    return tj_neg(x);
}

/* The API moves memory only in a call, so this negates the numbers on their way. */
static void move_negated(const Fixture *f, tj_array from, tj_array *to) {
    tj_tensor *example = tj_placeholder(f->context, from.dtype, tj_integers(from.shape, from.rank));
    tj_function *function = tj_compile(tj_trace(f->module, negated, example), .device = TJ_CUDA);
    assert_int_equal(tj_run(function, &from, 1, to, 1), TJ_OK);
}

static void arrays_stay_on_the_gpu(void **fixture) {
    const Fixture *f = *fixture;
    tj_context *context = f->context;
    void *stream = stand_in_if_any();
    assert_true(tj_save(pixel_model(f), "model.onnx"));
    float logits[1000] = {0};
    tj_array on_host = {logits, TJ_FLOAT32, 2, {1, 1000}}, input = {.device = TJ_CUDA}, output = input;
    move_negated(f, (tj_array){pixels, TJ_FLOAT32, 4, {1, 3, 224, 224}}, &input);
    move_negated(f, on_host, &output);
    void *device_input = input.data, *device_output = output.data;
#include "manual/cuda/arrays-on-the-gpu.inc"
    move_negated(f, y, &on_host);
    assert_true(logits[0] == -5 && logits[999] == 7);
    tj_array_release(&input);
    tj_array_release(&output);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(the_readme_traces_calls_and_saves),
        CONTEXT_TEST(a_file_is_loaded_and_run),
        CONTEXT_TEST(a_call_works_on_the_callers_memory),
        CONTEXT_TEST(a_weights_gradient_is_found_by_name),
        CONTEXT_TEST(a_second_derivative_is_found_by_name),
        CONTEXT_TEST(a_trainer_lowers_the_loss),
        CONTEXT_TEST(autocast_lowers_code_and_graphs),
        CONTEXT_TEST(an_export_takes_options),
        CONTEXT_TEST(a_picture_is_prepared_for_imagenet),
        CONTEXT_TEST(a_pass_clips_exponents),
        CONTEXT_TEST(arrays_stay_on_the_gpu),
    };
    return cmocka_run_group_tests(tests, enter_scratch_folder, NULL);
}
