/* Complex tensors at ports, in weights and in files. The sweep holds their arithmetic against PyTorch. */
#include "tests/tracer/custom_ops.h"
#include "tests/tracer/fixture.h"

#include <dlpack/dlpack.h>
#include <math.h>
#include <string.h>
#include <tracejit/dlpack.h>

/* From real and imaginary parts in turn. */
#define complex_vector(context, ...) \
    tj_clone(tj_view_as_complex(tj_reshape(vector(context, __VA_ARGS__), TJ_LIST(-1, 2))))
#define assert_parts(context, z, ...) assert_tensor(context, tj_view_as_real(z), __VA_ARGS__)

static tj_context *context_of(void **state) {
    return ((Fixture *)*state)->context;
}

static void eager_code_computes_and_promotes(void **state) {
    tj_context *c = context_of(state);
    tj_tensor *z = tj_from_data(c, TJ_COMPLEX64, TJ_LIST(2), ((float[]){3, 4, 0, -2}));
    assert_parts(c, tj_mul(z, z), -7, 24, -4, 0);
    assert_parts(c, tj_div(25, tj_conj(z)), 3, 4, 0, -12.5);
    assert_parts(c, tj_sqrt(z), 2, 1, 1, -1);
    assert_tensor(c, tj_abs(z), 5, 2);
    assert_tensor(c, tj_angle(z), atan2(4, 3), -M_PI_2);
    assert_parts(c, tj_matmul(z, z), -11, 24);
    assert_int_equal(tj_dtype_of(tj_add(z, tj_ones(c, TJ_FLOAT64, TJ_LIST(2)))), TJ_COMPLEX128);
    assert_int_equal(tj_dtype_of(tj_add(z, tj_ones(c, TJ_FLOAT64, TJ_SCALAR))), TJ_COMPLEX64);
    assert_int_equal(tj_dtype_of(tj_add(vector(c, 1), tj_ones(c, TJ_COMPLEX128, TJ_SCALAR))), TJ_COMPLEX64);

    tj_assign(tj_select(tj_view_as_real(z), 1, 1), 9);
    tj_assign(tj_select(tj_conj(z), 0, 0), complex_vector(c, 1, 2));
    assert_parts(c, z, 1, -2, 0, 9);
}

/* PyTorch gives NaN for these, though 1 where the exponent 0 or the base 1 is a number and not a tensor. */
static void limits_are_kept(void **state) {
    tj_context *c = context_of(state);
    tj_tensor *z = complex_vector(c, 0, 0, INFINITY, 2, 1, 0),
              *w = complex_vector(c, 0, 0, 0, 0, 3, INFINITY);
    assert_parts(c, tj_pow(z, w), 1, 0, 1, 0, 1, 0);
    assert_parts(c, tj_div(complex_vector(c, 3, 4), complex_vector(c, INFINITY, INFINITY)), 0, 0);
    assert_parts(c, tj_rsqrt(complex_vector(c, 2, INFINITY)), 0, 0);
    assert_parts(c, tj_sigmoid(complex_vector(c, -INFINITY, 0.5)), 0, 0);
}

static void other_ops_refuse_by_name(void **state) {
    tj_context *c = context_of(state);
    register_test_ops(c, NULL);
    tj_tensor *z = complex_vector(c, 3, 4);
    assert_call_refused(c, tj_relu(z), TJ_ERROR_UNSUPPORTED, "relu does not take complex tensors");
    assert_call_refused(c, tj_mse_loss(z, z), TJ_ERROR_UNSUPPORTED, "mse_loss does not take complex tensors");
    assert_call_refused(c, tj_custom("test.cube", z), TJ_ERROR_UNSUPPORTED, "does not take complex tensors");
    assert_call_refused(c, tj_number(z), TJ_ERROR_ARGUMENT, "is not one number");
    assert_call_refused(c, tj_view_as_complex(vector(c, 1, 2, 3)), TJ_ERROR_ARGUMENT, "extent 2");
    assert_call_refused(c, tj_view_as_real(vector(c, 1, 2)), TJ_ERROR_ARGUMENT, "is not complex");
    assert_call_refused(c, tj_zeros(c, TJ_COMPLEX64, TJ_LIST(1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1)),
                        TJ_ERROR_LIMIT, "");
    assert_tensor(c, tj_relu(tj_view_as_real(tj_neg(z))), 0, 0);

    const char *text = "graph forward(%z: c64[2]) { %y = mul(%z, %z) return %y }";
    assert_call_refused(c, tj_load_memory(c, text, strlen(text)), TJ_ERROR_FORMAT,
                        "takes no complex operand");
}

/* Large enough to be a weight of the program only once it counts as pairs. */
enum { TABLE_SIZE = 3000 };

static tj_tensor *rotated(tj_module *m, tj_tensor *z) {
    tj_tensor *turn = tj_parameter(m, "turn", TJ_LIST(1), .dtype = TJ_COMPLEX64);
    tj_tensor *table =
        tj_buffer(m, "table", TJ_LIST(TABLE_SIZE), .dtype = TJ_COMPLEX64, .init = TJ_CONSTANT(1));
    tj_tensor *total = tj_buffer(m, "total", TJ_SCALAR, .dtype = TJ_COMPLEX64);
    tj_assign(total, tj_add(total, tj_sum(z)));
    return tj_add(tj_mul(tj_mul(z, turn), tj_mean(table)), complex_vector(tj_context_of(z), 0, 0.5));
}

static tj_function *rotation_by_i(Fixture *f) {
    tj_tensor *example = tj_dynamic(complex_vector(f->context, 0, 0, 0, 0), 0, "n");
    tj_function *function = tj_trace(f->module, rotated, example);
    tj_assign(tj_weight(f->module, "turn"), complex_vector(f->context, 0, 1));
    return function;
}

static void compiled_functions_have_complex_ports_and_state(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    tj_function *compiled = tj_compile(rotation_by_i(f), .device = TJ_CPU, .verify = true);
    assert_int_equal(tj_function_output(compiled, 0)->dtype, TJ_COMPLEX64);
    assert_parts(c, tj_call(compiled, complex_vector(c, 1, 2, 3, 4)), -2, 1.5, -4, 3.5);
    assert_parts(c, tj_call(compiled, complex_vector(c, 1, 0, 0, 1, 1, 1)), 0, 1.5, -1, 0.5, -1, 1.5);
    assert_parts(c, tj_weight(f->module, "total"), 6, 8);
    assert_call_refused(c, tj_call(compiled, tj_view_as_real(complex_vector(c, 1, 2))), TJ_ERROR_ARGUMENT,
                        "c64");

    /* C aligns a complex number as one of its parts. */
    _Alignas(8) float parts[] = {0, 1, 2, 0, 0};
    tj_array input = {parts + 1, TJ_COMPLEX64, 1, {1}}, output = {parts + 3, TJ_COMPLEX64, 1, {1}};
    assert_int_equal(tj_run(compiled, &input, 1, &output, 1), TJ_OK);
    assert_true(parts[3] == -2 && parts[4] == 1.5);
}

/* Each is the seed times the conjugate of the other factor. */
static void gradients_are_conjugate(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    tj_function *gradient = tj_compile(tj_gradient(rotation_by_i(f), .seeds = true), .device = TJ_CPU);
    tj_tensor *results = tj_call(gradient, tj_tuple(complex_vector(c, 1, 2), complex_vector(c, 3, 1)));
    assert_parts(c, tj_item(results, 1), 1, -3);
    assert_parts(c, tj_find(results, "turn.grad"), 5, -5);
}

static void files_keep_them(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    tj_function *function = rotation_by_i(f);
    const char *models[] = {"complex.tjm", "complex.tjir"}, *tensors[] = {"z.npy", "z.safetensors"};
    for (int i = 0; i < 2; i++) {
        assert_true(tj_save(function, scratch_path(models[i]).text));
        tj_function *loaded = tj_load(c, scratch_path(models[i]).text);
        assert_parts(c, tj_call(loaded, complex_vector(c, 1, 2)), -2, 1.5);
        tj_tensor *z = tj_named(complex_vector(c, 1, -0.0F, INFINITY, 1e-40F), "z");
        assert_true(tj_save_tensor(z, scratch_path(tensors[i]).text));
        assert_identical(c, z, tj_load_tensor(c, scratch_path(tensors[i]).text));
    }
    assert_true(tj_save(function, scratch_path("complex.onnx").text));
    tj_function *exported = tj_load(c, scratch_path("complex.onnx").text);
    assert_tensor(c, tj_item(tj_call(exported, tj_view_as_real(complex_vector(c, 1, 2))), 0), -2, 1.5);
    assert_call_refused(c, tj_save_tensor(complex_vector(c, 1, 2), scratch_path("z.pb").text),
                        TJ_ERROR_UNSUPPORTED, ".npy");

    DLManagedTensor *lent = tj_to_dlpack(tj_cast(complex_vector(c, 1, 2), TJ_COMPLEX128));
    assert_non_null(lent);
    assert_true(lent->dl_tensor.dtype.code == kDLComplex && lent->dl_tensor.dtype.bits == 128);
    assert_parts(c, tj_from_dlpack(c, lent), 1, 2);
}

static tj_tensor *squared_length(tj_module *m, tj_tensor *z) {
    (void)m;
    return tj_matmul(z, z);
}

static void mixed_precision_keeps_their_dtype(void **state) {
    Fixture *f = *state;
    tj_tensor *z = complex_vector(f->context, 3, 4, 0, -2);
    tj_tensor *y = tj_call(tj_autocast(tj_trace(f->module, squared_length, z), TJ_FLOAT16), z);
    assert_int_equal(tj_dtype_of(y), TJ_COMPLEX64);
    assert_parts(f->context, y, -11, 24);
}

static tj_tensor *is_small(tj_module *m, tj_tensor *z) {
    (void)m;
    return tj_lt(tj_sum(tj_abs(z)), 20);
}

static tj_tensor *spiral_out(tj_module *m, tj_tensor *z) {
    (void)m;
    return tj_add(tj_mul(z, complex_vector(tj_context_of(z), 1, 1)), 2);
}

static tj_tensor *spiral(tj_module *m, tj_tensor *z) {
    return tj_while(m, is_small, spiral_out, tj_exp(z));
}

static void the_check_follows_them_through_a_loop(void **state) {
    Fixture *f = *state;
    const tj_check_report *report = tj_check(f->module, spiral, complex_vector(f->context, 0.5, 1, -1, 2),
                                             .gradients = true, .runs = 2, .device = TJ_CPU);
    assert_non_null(report);
    assert_true(report->passed && report->runs == 2 && report->gradient_error >= 0);
}

static void a_round_trip_through_onnx_compares_pairs(void **state) {
    Fixture *f = *state;
    const tj_check_report *report = tj_roundtrip(rotation_by_i(f), scratch_path("trip.onnx").text,
                                                 complex_vector(f->context, 1, 2, 3, 4));
    assert_non_null(report);
    assert_true(report->passed && report->runs > 1);
}

/* The real parts do not depend on the weight. */
static tj_tensor *imaginary_features(tj_module *m, tj_tensor *x) {
    return tj_mul(tj_linear(m, "fc", x, .out = 80), complex_vector(tj_context_of(x), 0, 1));
}

static tj_tensor *doubled(tj_module *m, tj_tensor *z) {
    (void)m;
    return tj_named(tj_add(z, z), "y");
}

static void the_checks_see_imaginary_parts(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    tj_tensor *x = tj_ones(c, TJ_FLOAT32, TJ_LIST(1, 64));
    const tj_quantization_report *rounding =
        tj_check_quantization(tj_trace(f->module, imaginary_features, x), x, TJ_INT4);
    assert_non_null(rounding);
    assert_true(rounding->error > 0.01 && rounding->error < 0.5);

    tj_tensor *z = tj_named(complex_vector(c, 1, 2, 3, 4), "z");
    tj_function *function = tj_trace(f->module, doubled, z);
    const tj_check_report *report = tj_find_nan(function, complex_vector(c, 1, 2, 3, NAN));
    assert_non_null(report);
    assert_non_null(strstr(report->message, "element [1] of the input %z"));
    for (int last = 8; last <= 9; last++) {
        tj_tensor *dump = tj_named(tj_cast(complex_vector(c, 2, 4, 6, (float)last), TJ_COMPLEX128), "y");
        report = tj_check_against(function, z, dump);
        assert_non_null(report);
        assert_int_equal(report->passed, last == 8);
    }
}

static tj_tensor *by_powers_of_i(tj_module *m, tj_tensor *x) {
    (void)m;
    tj_tensor *z = tj_view_as_complex(tj_reshape(x, TJ_LIST(-1, 5, 2)));
    return tj_view_as_real(tj_mul(z, complex_vector(tj_context_of(x), 1, 0, 0, 1, -1, 0, 0, -1, 2, 3)));
}

/* An infinity must not reach the neighbouring pair, or row. */
static void a_shared_table_rotates_whole_rows(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    tj_tensor *x = vector(c, 1, 2, 3, 4, 5, 6, 7, 8, INFINITY, 1, 2, 1, 4, 3, 6, 5, 8, 7, 1, 1);
    tj_function *compiled =
        tj_compile(tj_trace(f->module, by_powers_of_i, x), .device = TJ_CPU, .verify = true);
    assert_tensor(c, tj_call(compiled, x), 1, 2, -4, 3, -5, -6, 8, -7, INFINITY, INFINITY, 2, 1, -3, 4, -6,
                  -5, 7, -8, -1, 5);
}

static void a_quotient_is_not_truncated(void **state) {
    tj_context *c = context_of(state);
    const char *text = "def model(z): return z.div(z, rounding_mode='trunc')";
    assert_call_refused(c, tj_load_memory(c, text, strlen(text), .inputs = complex_vector(c, 1, 2)),
                        TJ_ERROR_UNSUPPORTED, "complex tensors are not supported");
}

static tj_tensor *distance(tj_module *m, tj_tensor *target) {
    tj_tensor *z = tj_parameter(m, "z", TJ_LIST(1), .dtype = tj_dtype_of(target));
    return tj_sum(tj_square(tj_abs(tj_sub(z, target))));
}

/* Adam's first step is the rate, in each part. */
static void optimizers_step_each_part(void **state) {
    tj_context *c = context_of(state);
    tj_tensor *target = complex_vector(c, 3, -4);
    tj_module *plain = tj_module_new(c), *adam = tj_module_new(c);
    tj_train_step(tj_trainer_new(plain, distance, target, .optimizer = TJ_SGD, .clip_norm = 5), target, 0.1);
    assert_parts(c, tj_weight(plain, "z"), 0.3, -0.4);
    tj_train_step(tj_trainer_new(adam, distance, target, .optimizer = TJ_ADAM), target, 0.1);
    assert_parts(c, tj_weight(adam, "z"), 0.1, -0.1);
}

/* The steps are 0.1 * 2t, and 0.1 * (0.5 * 2t + 1.6t). */
static void training_resumes_in_both_dtypes(void **state) {
    tj_context *c = context_of(state);
    for (tj_dtype dtype = TJ_COMPLEX64; dtype <= TJ_COMPLEX128; dtype++) {
        tj_tensor *target = tj_cast(complex_vector(c, 3, -4), dtype);
        tj_module *later = tj_module_new(c);
        tj_trainer *first =
            tj_trainer_new(tj_module_new(c), distance, target, .optimizer = TJ_SGD, .momentum = 0.5);
        tj_trainer *second = tj_trainer_new(later, distance, target, .optimizer = TJ_SGD, .momentum = 0.5);
        tj_train_step(first, target, 0.1);
        assert_true(tj_save_checkpoint(first, scratch_path("complex.checkpoint").text));
        assert_true(tj_load_checkpoint(second, scratch_path("complex.checkpoint").text));
        tj_train_step(second, target, 0.1);
        assert_parts(c, tj_cast(tj_weight(later, "z"), TJ_COMPLEX64), 0.46 * 3, 0.46 * -4);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(eager_code_computes_and_promotes),
        CONTEXT_TEST(limits_are_kept),
        CONTEXT_TEST(other_ops_refuse_by_name),
        CONTEXT_TEST(compiled_functions_have_complex_ports_and_state),
        CONTEXT_TEST(gradients_are_conjugate),
        CONTEXT_TEST(files_keep_them),
        CONTEXT_TEST(mixed_precision_keeps_their_dtype),
        CONTEXT_TEST(the_check_follows_them_through_a_loop),
        CONTEXT_TEST(a_round_trip_through_onnx_compares_pairs),
        CONTEXT_TEST(the_checks_see_imaginary_parts),
        CONTEXT_TEST(a_shared_table_rotates_whole_rows),
        CONTEXT_TEST(a_quotient_is_not_truncated),
        CONTEXT_TEST(optimizers_step_each_part),
        CONTEXT_TEST(training_resumes_in_both_dtypes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
