/* tj_quantize and tj_check_quantization. */
#include "tests/tracer/fixture.h"

#include <math.h>
#include <string.h>

enum { ROWS = 131, DEPTH = 45 /* a block and a ragged one, of an odd length */ };

typedef float Matrix[ROWS][DEPTH];

static tj_tensor *tied(tj_module *m, tj_tensor *ids) {
    tj_tensor *table = tj_weight(m, "table");
    tj_tensor *rows = tj_embedding(m, "embed", ids, .count = ROWS, .width = DEPTH);
    return tj_matmul(rows, table);
}

/* On an identity matrix, this shows the weight as it is stored. */
static tj_tensor *times_weight(tj_module *m, tj_tensor *x) {
    return tj_matmul(x, tj_transpose(tj_parameter(m, "w", TJ_LIST(ROWS, DEPTH)), 0, 1));
}

static tj_tensor *identity(tj_context *context) {
    float ones[DEPTH][DEPTH] = {{0}};
    for (int i = 0; i < DEPTH; i++)
        ones[i][i] = 1;
    return tj_from_data(context, TJ_FLOAT32, TJ_LIST(DEPTH, DEPTH), ones);
}

static tj_function *product_with(Fixture *f, Matrix weight) {
    tj_function *function = tj_trace(f->module, times_weight, identity(f->context));
    assert_non_null(tj_assign(tj_weight(f->module, "w"),
                              tj_from_data(f->context, TJ_FLOAT32, TJ_LIST(ROWS, DEPTH), weight)));
    return function;
}

static void draw(Matrix weight) {
    for (int row = 0; row < ROWS; row++)
        for (int i = 0; i < DEPTH; i++)
            weight[row][i] = ldexpf(sinf((float)(row * DEPTH + i)), row % 9 - 4);
}

static bool has_codes(tj_function *function) {
    return strstr(tj_function_listing(function, TJ_LISTING_GRAPH), "w_quantized");
}

/* No element is further off than `steps` of the greatest magnitude in its block. */
static void check_rounding(Fixture *f, Matrix weight, tj_dtype dtype, double steps) {
    tj_function *quantized = tj_quantize(product_with(f, weight), dtype);
    assert_true(has_codes(quantized));
    const float *shown = tj_data(tj_call(quantized, identity(f->context)));
    assert_non_null(shown);
    for (int row = 0; row < ROWS; row++)
        for (int i = 0; i < DEPTH; i++) {
            double greatest = 0;
            for (int j = i / 32 * 32; j < DEPTH && j / 32 == i / 32; j++)
                greatest = fmax(greatest, fabs((double)weight[row][j]));
            assert_true(fabs((double)shown[i * ROWS + row] - weight[row][i]) <= steps * greatest);
        }
}

static void each_block_is_rounded_at_its_own_scale(void **state) {
    static Matrix weight;
    draw(weight);
    check_rounding(*state, weight, TJ_FLOAT16, 0x1p-11);
    for (int i = 0; i < DEPTH; i++) {
        weight[0][i] = 0;
        weight[1][i] *= 0x1p120F;
        weight[2][i] *= 0x1p-110F;
        weight[3][i] *= i < 32 ? 1 : 1e-6F;
    }
    check_rounding(*state, weight, TJ_BFLOAT16, 0x1p-8);
    check_rounding(*state, weight, TJ_INT8, 0.51 / 127);
    /* The finest scale clips the other end of the range from 8.5 steps to 7. */
    check_rounding(*state, weight, TJ_INT4, 1.55 / 8.5);
}

static void whole_steps_are_kept_exactly(void **state) {
    static Matrix weight;
    for (int row = 0; row < ROWS; row++)
        for (int i = 0; i < DEPTH; i++)
            weight[row][i] = (float)(i % 16 - 8) * (row % 2 ? 0.25F : -3);
    check_rounding(*state, weight, TJ_INT4, 0);
}

static void what_does_not_fit_or_is_excluded_stays(void **state) {
    Fixture *f = *state;
    static Matrix weight;
    draw(weight);
    assert_false(has_codes(tj_quantize(product_with(f, weight), TJ_INT8, .keep_names = "w")));
    static const float misfits[] = {NAN, -INFINITY, 3e38F};
    for (int i = 0; i < COUNT_OF(misfits); i++) {
        weight[ROWS - 1][DEPTH - 1] = misfits[i];
        assert_false(has_codes(tj_quantize(product_with(f, weight), i % 2 ? TJ_INT4 : TJ_INT8)));
    }
    assert_false(has_codes(tj_quantize(product_with(f, weight), TJ_FLOAT16)));
}

static tj_tensor *half_rows(tj_module *m, tj_tensor *ids) {
    return tj_embedding(m, "embed", ids, .count = ROWS, .width = DEPTH);
}

/* Masks are often filled with the least float16. */
static void the_largest_halves_stay_finite(void **state) {
    Fixture *f = *state;
    tj_module *module = tj_module_new(f->context, .dtype = TJ_FLOAT16);
    tj_tensor *ids = tj_from_data(f->context, TJ_INT64, TJ_LIST(1), ((int64_t[]){3}));
    tj_function *original = tj_trace(module, half_rows, ids);
    static const double fillings[] = {-65504, 65504, 32768};
    for (int i = 0; i < COUNT_OF(fillings); i++) {
        tj_assign(tj_weight(module, "embed.weight"), fillings[i]);
        tj_tensor *rows = tj_cast(tj_call(tj_quantize(original, TJ_INT8), ids), TJ_FLOAT32);
        assert_true(fabs(tj_number(tj_mean(rows)) / fillings[i] - 1) < 0.51 / 127);
    }
}

static void the_result_outlives_the_original_and_ignores_its_changes(void **state) {
    Fixture *f = *state;
    static Matrix weight;
    draw(weight);
    tj_function *original = product_with(f, weight),
                *kept = tj_quantize(original, TJ_INT8, .keep_names = "w");
    tj_tensor *before = tj_call(original, identity(f->context));
    tj_assign(tj_weight(f->module, "w"), 0.0);
    tj_function_free(original);
    assert_identical(f->context, before, tj_call(kept, identity(f->context)));
}

static void a_tied_table_is_stored_once_in_bytes(void **state) {
    Fixture *f = *state;
    static Matrix weight;
    draw(weight);
    tj_tensor *values = tj_from_data(f->context, TJ_FLOAT32, TJ_LIST(ROWS, DEPTH), weight);
    tj_tensor *ids = tj_from_data(f->context, TJ_INT64, TJ_LIST(3), ((int64_t[]){0, ROWS - 1, 7}));
    tj_assign(tj_parameter(f->module, "table", TJ_LIST(DEPTH, ROWS)), tj_transpose(values, 0, 1));
    tj_function *original = tj_trace(f->module, tied, ids);
    tj_assign(tj_weight(f->module, "embed.weight"), values);
    tj_function *quantized = tj_quantize(original, TJ_INT4);
    tj_tensor *stored = tj_buffers(tj_function_module(quantized));
    assert_int_equal(tj_count(stored), 2);
    assert_int_equal(tj_dtype_of(tj_item(stored, 0)), TJ_INT8);
    tj_tensor *exact = tj_call(original, ids);
    double error = tj_number(tj_norm(tj_sub(tj_call(quantized, ids), exact))) / tj_number(tj_norm(exact));
    assert_true(error > 0 && error < 1.0 / 127);
}

static tj_tensor *loud_and_quiet(tj_module *m, tj_tensor *x) {
    tj_tensor *quiet = tj_linear(m, "quiet", x, .out = ROWS);
    return tj_add(tj_mul(quiet, 0.01), tj_linear(m, "loud", x, .out = ROWS));
}

static void the_check_names_the_weight_that_matters(void **state) {
    Fixture *f = *state;
    tj_tensor *x = identity(f->context);
    tj_function *original = tj_trace(f->module, loud_and_quiet, x);
    const tj_quantization_report *report = tj_check_quantization(original, x, TJ_INT4);
    assert_non_null(report);
    assert_int_equal(report->weight_count, 2);
    assert_string_equal(report->weights[0].name, "loud.weight");
    assert_true(fabs(report->weights[1].error / report->weights[0].error - 0.01) < 0.002);
    tj_tensor *exact = tj_call(original, x), *rounded = tj_call(tj_quantize(original, TJ_INT4), x);
    double error = tj_number(tj_norm(tj_sub(rounded, exact))) / tj_number(tj_norm(exact));
    assert_true(fabs(report->error / error - 1) < 1e-3);
}

enum { WHOLE_DEPTH = 64 };

static tj_tensor *summed(tj_module *m, tj_tensor *x) {
    return tj_matmul(x, tj_parameter(m, "w", TJ_LIST(WHOLE_DEPTH, 300), .init = TJ_CONSTANT(-8)));
}

/* The first block has steps of 1, and the second of 1/4: 127 + 2 - 0, and 31.75 + 0.25. Ties go to the even.
 */
static void activations_are_rounded_by_block_when_asked(void **state) {
    Fixture *f = *state;
    float rows[3][WHOLE_DEPTH] = {{127, 2.5F, -0.4F, [32] = 31.75F, 0.3F}, {0}, {1, [40] = INFINITY}};
    tj_tensor *x = tj_from_data(f->context, TJ_FLOAT32, TJ_LIST(3, WHOLE_DEPTH), rows),
              *first = tj_slice(x, 0, 0, 2);
    tj_function *original = tj_trace(f->module, summed, tj_dynamic(x, 0, "n"));
    tj_function *quantized = tj_quantize(original, TJ_INT4, .activations = true);
    static const tj_device devices[] = {TJ_REFERENCE, TJ_CPU};
    for (int i = 0; i < COUNT_OF(devices); i++) {
        tj_tensor *y = tj_select(tj_call(tj_compile(quantized, .device = devices[i]), x), 1, 299);
        assert_tensor(f->context, y, -8 * 161, 0, NAN);
    }
    assert_within(tj_check_quantization(original, first, TJ_INT4, .activations = true)->error, 0.15 / 161.15,
                  1e-6);
    tj_tensor *slopes = tj_item(tj_call(tj_gradient(quantized), first), 1);
    assert_identical(f->context, tj_full(f->context, TJ_FLOAT32, TJ_LIST(2, WHOLE_DEPTH), -8 * 300), slopes);
    assert_call_refused(f->context, tj_quantize(original, TJ_INT8, .activations = true), TJ_ERROR_ARGUMENT,
                        "only with int4");
    assert_call_refused(f->context, tj_convert_weights(f->module, TJ_FLOAT16, .activations = true),
                        TJ_ERROR_ARGUMENT, "an option of tj_quantize");
}

static void a_later_trace_is_quantized_on_the_same_codes(void **state) {
    Fixture *f = *state;
    tj_tensor *x = identity(f->context), *row = tj_select(x, 0, 3);
    tj_function *original = tj_trace(f->module, loud_and_quiet, x, .retrace = true);
    tj_function *quantized = tj_quantize(original, TJ_INT4);
    tj_function_free(original);
    tj_assign(tj_weight(f->module, "loud.weight"), 0.0);
    assert_close(f->context, tj_select(tj_call(quantized, x), 0, 3), tj_call(quantized, row));
    assert_int_equal(tj_function_statistic(quantized, TJ_STATISTIC_GRAPHS), 2);
    assert_int_equal(tj_count(tj_buffers(tj_function_module(quantized))), 4);
}

/* Only a call with a single row writes. */
static tj_tensor *remembering(tj_module *m, tj_tensor *x) {
    tj_tensor *memory = tj_buffer(m, "memory", TJ_LIST(DEPTH, ROWS));
    if (tj_rank(x) == 1) tj_assign(memory, tj_add(memory, 1.0));
    return tj_sum(tj_matmul(x, memory));
}

static void state_that_any_trace_writes_is_not_rounded(void **state) {
    Fixture *f = *state;
    tj_tensor *x = identity(f->context), *row = tj_select(x, 0, 3);
    tj_function *original = tj_trace(f->module, remembering, x, .retrace = true);
    tj_function *early = tj_quantize(original, TJ_INT8);
    assert_non_null(tj_call(original, row));
    tj_assign(tj_weight(f->module, "memory"), 2.0);
    tj_function *late = tj_quantize(original, TJ_INT8);
    assert_true(tj_number(tj_call(late, row)) == 3 * ROWS);
    assert_true(tj_number(tj_call(late, x)) == 3 * ROWS * DEPTH);
    assert_call_refused(f->context, tj_call(early, row), TJ_ERROR_UNSUPPORTED, "writes to \"memory\"");
}

static void misuse_is_refused(void **state) {
    Fixture *f = *state;
    tj_tensor *x = identity(f->context);
    tj_function *function = tj_trace(f->module, times_weight, x);
    assert_call_refused(f->context, tj_quantize(function, TJ_INT32), TJ_ERROR_ARGUMENT, "not int32");
    assert_call_refused(f->context, tj_quantize(function, TJ_INT8, .keep_names = "v"), TJ_ERROR_ARGUMENT,
                        "no module or weight \"v\"");
    assert_call_refused(f->context, tj_check_quantization(function, tj_tuple(x, x), TJ_INT8),
                        TJ_ERROR_ARGUMENT, "takes 1 inputs, not 2");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(each_block_is_rounded_at_its_own_scale),
        CONTEXT_TEST(whole_steps_are_kept_exactly),
        CONTEXT_TEST(what_does_not_fit_or_is_excluded_stays),
        CONTEXT_TEST(the_largest_halves_stay_finite),
        CONTEXT_TEST(the_result_outlives_the_original_and_ignores_its_changes),
        CONTEXT_TEST(a_tied_table_is_stored_once_in_bytes),
        CONTEXT_TEST(the_check_names_the_weight_that_matters),
        CONTEXT_TEST(activations_are_rounded_by_block_when_asked),
        CONTEXT_TEST(a_later_trace_is_quantized_on_the_same_codes),
        CONTEXT_TEST(state_that_any_trace_writes_is_not_rounded),
        CONTEXT_TEST(misuse_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
