/* State objects, and the outputs that they carry. Each test runs on the interpreter and compiled. */
#include "tests/tracer/fixture.h"

#include <string.h>

static const tj_device devices[] = {TJ_REFERENCE, TJ_CPU};

static tj_status call(tj_state *state, float x, float *y) {
    tj_array input = {&x, TJ_FLOAT32, 1, {1}}, output = {y, TJ_FLOAT32, 1, {1}};
    return tj_state_run(state, &input, 1, &output, 1);
}

static float result_of(tj_state *state, float x) {
    float y = 0;
    assert_int_equal(call(state, x, &y), TJ_OK);
    return y;
}

#define assert_gives(state, x, y) assert_within(result_of(state, x), y, 0)

static tj_tensor *one_float(tj_context *context) {
    return tj_placeholder(context, TJ_FLOAT32, TJ_LIST(1));
}

/* ---- Buffers and random numbers */

/* One buffer is replaced, and one is written in part. The check comes after both. */
static tj_tensor *running_totals(tj_module *m, tj_tensor *x) {
    tj_tensor *whole = tj_buffer(m, "whole", TJ_LIST(1), .init = TJ_CONSTANT(100));
    tj_tensor *row = tj_buffer(m, "row", TJ_LIST(64)), *part = tj_slice(row, 0, 3, 4);
    tj_assign(whole, tj_add(whole, x));
    tj_assign(part, tj_add(part, tj_mul(x, 1000)));
    tj_tensor *total = tj_add(whole, tj_sum(row));
    tj_assert(tj_lt(total, 1e6), "too much");
    return total;
}

static void each_state_has_its_own_buffers(void **state) {
    Fixture *f = *state;
    tj_function *traced = tj_trace(f->module, running_totals, one_float(f->context));
    for (int i = 0; i < COUNT_OF(devices); i++) {
        tj_function *function = tj_compile(traced, .device = devices[i]);
        tj_state *first = tj_state_new(function), *second = tj_state_new(function);
        assert_gives(first, 1, 1101);
        assert_gives(second, 2, 2102);
        assert_gives(first, 3, 4104);
        float y;
        assert_int_not_equal(call(first, 5000, &y), TJ_OK);
        tj_state *copy = tj_state_copy(first, NULL);
        assert_gives(first, 1, 5105);
        assert_gives(copy, 2, 6106);
        tj_state_reset(first);
        assert_gives(first, 1, 1101);
        assert_gives(copy, 0, 6106);
        assert_tensor(f->context, tj_weight(f->module, "whole"), 100);
        assert_tensor(f->context, tj_sum(tj_weight(f->module, "row")), 0);
        tj_state_free(first);
        tj_state_free(second);
        tj_state_free(copy);
    }
}

/* Each sign has a trace of its own, and only one of them writes. */
static tj_tensor *total_of_positives(tj_module *m, tj_tensor *x) {
    tj_tensor *total = tj_buffer(m, "total", TJ_LIST(1));
    if (tj_number(tj_gt(x, 0)) != 0) tj_assign(total, tj_add(total, x));
    return tj_clone(total);
}

static void every_trace_sees_the_state(void **state) {
    Fixture *f = *state;
    tj_function *frozen = tj_trace(f->module, total_of_positives, vector(f->context, -1), .retrace = true);
    for (int i = 0; i < COUNT_OF(devices); i++) {
        tj_function *live = tj_compile(frozen, .device = devices[i], .live_weights = true);
        tj_state *stream = tj_state_new(live), *other = tj_state_new(live);
        assert_gives(stream, -1, 0);
        assert_gives(stream, 2, 2);
        assert_gives(stream, -1, 2);
        assert_gives(other, -1, 0);
        assert_gives(stream, 3, 5);
        assert_gives(stream, -1, 5);
        tj_state_free(stream);
        tj_state_free(other);
    }
    tj_state *stream = tj_state_new(frozen);
    assert_gives(stream, 2, 2);
    assert_int_equal(call(stream, -1, &(float){0}), TJ_ERROR_UNSUPPORTED);
    tj_state_free(stream);
}

static tj_tensor *noisy(tj_module *m, tj_tensor *x) {
    (void)m;
    return tj_add(x, tj_rand_like(x));
}

static void a_state_draws_what_the_context_does_with_its_seed(void **state) {
    Fixture *f = *state;
    tj_function *function = tj_trace(f->module, noisy, one_float(f->context));
    tj_seed(f->context, 7);
    tj_state *stream = tj_state_new(function, .seed = 7);
    float first = result_of(stream, 0);
    tj_state *copy = tj_state_copy(stream, NULL);
    float second = result_of(stream, 0);
    assert_true(first != second);
    assert_gives(copy, 0, second);
    assert_tensor(f->context, tj_call(function, vector(f->context, 0)), first);
    assert_tensor(f->context, tj_call(function, vector(f->context, 0)), second);
    tj_state_reset(stream);
    assert_gives(stream, 0, first);
    tj_state_seed(copy, 8);
    assert_true(result_of(copy, 0) != first);
    tj_state_seed(copy, 7);
    assert_gives(copy, 0, first);
    tj_state_free(stream);
    tj_state_free(copy);
}

/* ---- Carried outputs */

/* (h, x [batch, n], past [batch, length], window [batch, length]): a recurrence, a cache that grows, and one
 * that keeps its last two. */
static tj_tensor *remembering(tj_module *m, tj_tensor *input) {
    (void)m;
    tj_tensor *h = tj_item(input, 0), *x = tj_item(input, 1);
    tj_tensor *present = tj_cat(tj_tuple(tj_item(input, 2), x), 1);
    tj_tensor *window = tj_slice(tj_cat(tj_tuple(tj_item(input, 3), x), 1), 1, -2, TJ_NONE);
    tj_tensor *places = tj_add(tj_arange(tj_context_of(x), tj_dim(present, 1)), 1);
    tj_tensor *weighed = tj_sum(tj_mul(present, places), .axes = TJ_LIST(1));
    tj_assert(tj_lt(weighed, 1e6), "too much");
    h = tj_add(tj_mul(h, 2), tj_select(x, 1, -1));
    tj_tensor *y = tj_stack(tj_tuple(h, weighed, tj_sum(window, .axes = TJ_LIST(1))), 1);
    return tj_tuple(tj_named(h, "h_out"), tj_named(present, "present"), tj_named(y, "y"),
                    tj_named(window, "window_out"));
}

static tj_tensor *rows(tj_context *context, const char *name, const char *length) {
    tj_tensor *x = tj_placeholder(context, TJ_FLOAT32, TJ_LIST(2, 3));
    return tj_named(tj_dynamic(tj_dynamic(x, 0, "batch"), 1, length), name);
}

static tj_function *trace_remembering(Fixture *f) {
    tj_tensor *h = tj_named(tj_dynamic(tj_placeholder(f->context, TJ_FLOAT32, TJ_LIST(2)), 0, "batch"), "h");
    return tj_trace(f->module, remembering,
                    tj_tuple(h, rows(f->context, "x", "n"), rows(f->context, "past", "length"),
                             rows(f->context, "window", "kept")));
}

static tj_function *carrying(Fixture *f, tj_device device) {
    tj_function *function =
        tj_carry(trace_remembering(f), {"h_out", "h"}, {"present", "past"}, {"window_out", "window"});
    return tj_compile(function, .device = device, .repeatable = true);
}

#define FLOATS(...) ((float[]){__VA_ARGS__})

static tj_status feed(tj_state *state, int batch, int count, const float *x, float *y, tj_error *error) {
    tj_array input = {(void *)x, TJ_FLOAT32, 2, {batch, count}}, output = {y, TJ_FLOAT32, 2, {batch, 3}};
    return tj_state_run(state, &input, 1, &output, 1, .error = error);
}

static void assert_fed(tj_state *state, int batch, int count, const float *x, const float *expected) {
    float y[6];
    tj_error error;
    if (feed(state, batch, count, x, y, &error) != TJ_OK) fail_msg("%s", error.message);
    for (int i = 0; i < 3 * batch; i++)
        assert_within(y[i], expected[i], 0);
}

static void outputs_come_back_as_inputs(void **state) {
    for (int i = 0; i < COUNT_OF(devices); i++) {
        tj_function *function = carrying(*state, devices[i]);
        assert_int_equal(tj_function_input_count(function), 1);
        assert_string_equal(tj_function_output(function, 0)->name, "y");
        tj_state *stream = tj_state_new(function, .capacity = 3);
        float y[6];
        tj_error error;
        assert_int_not_equal(feed(stream, 1, 2, FLOATS(1, 1e7F), y, &error), TJ_OK);
        assert_fed(stream, 2, 2, FLOATS(1, 2, 10, 20), FLOATS(2, 5, 3, 20, 50, 30));
        assert_fed(stream, 2, 1, FLOATS(3, 30), FLOATS(7, 14, 5, 70, 140, 50));
        tj_state *copy = tj_state_copy(stream, NULL);

        assert_int_not_equal(feed(stream, 2, 1, FLOATS(1, 1e7F), y, &error), TJ_OK);
        assert_non_null(strstr(error.message, "too much"));
        assert_int_not_equal(feed(stream, 1, 1, FLOATS(1), y, &error), TJ_OK);
        assert_int_equal(tj_state_length(stream), 3);
        assert_fed(stream, 2, 1, FLOATS(4, 40), FLOATS(18, 30, 7, 180, 300, 70));
        assert_fed(copy, 2, 1, FLOATS(0, 1), FLOATS(14, 14, 3, 141, 144, 31));
        assert_int_equal(tj_state_length(stream), 4);

        tj_state_reset(stream);
        assert_fed(stream, 2, 1, FLOATS(5, 6), FLOATS(5, 5, 5, 6, 6, 6));
        tj_state_reset(copy);
        assert_fed(copy, 1, 1, FLOATS(5), FLOATS(5, 5, 5));
        tj_state_free(stream);
        tj_state_free(copy);
    }
}

static tj_tensor *sum_of_all(tj_module *m, tj_tensor *input) {
    (void)m;
    tj_tensor *present = tj_cat(tj_tuple(tj_item(input, 1), tj_item(input, 0)), 0);
    return tj_tuple(tj_unsqueeze(tj_sum(present), 0), tj_named(present, "present"));
}

static tj_function *summing(Fixture *f) {
    tj_tensor *past = tj_dynamic(tj_placeholder(f->context, TJ_FLOAT32, TJ_LIST(3)), 0, "length");
    tj_function *traced =
        tj_trace(f->module, sum_of_all, tj_tuple(one_float(f->context), tj_named(past, "past")));
    return tj_compile(tj_carry(traced, {"present", "past"}), .device = TJ_CPU, .profile = true);
}

static void a_growing_cache_is_neither_copied_nor_allocated(void **state) {
    enum { WARM = 100, LENGTH = 1000 };
    Fixture *f = *state;
    tj_function *function = summing(f);
    tj_state *stream = tj_state_new(function, .capacity = LENGTH);
    for (int i = 1; i <= WARM; i++)
        assert_gives(stream, 1, i);
    long made = f->counts.made;
    for (int i = WARM + 1; i <= LENGTH; i++)
        assert_gives(stream, 1, i);
    assert_int_equal(f->counts.made, made);
    for (const tj_kernel_profile *kernel = tj_function_profile(function); kernel; kernel = kernel->next)
        if (!strstr(kernel->name, "slice_update") && !strstr(kernel->name, "reduce_sum"))
            fail_msg("there is a kernel \"%s\"", kernel->name);
    assert_null(strstr(tj_function_listing(function, TJ_LISTING_KERNELS), "select"));
    assert_gives(stream, 1, LENGTH + 1);
    tj_state_free(stream);
}

/* (x [1], scales [n], past [length]), where a length of 1 broadcasts against the scales. */
static tj_tensor *scaled_past(tj_module *m, tj_tensor *input) {
    (void)m;
    tj_tensor *past = tj_item(input, 2), *present = tj_cat(tj_tuple(past, tj_item(input, 0)), 0);
    return tj_tuple(tj_unsqueeze(tj_sum(tj_mul(past, tj_item(input, 1))), 0), tj_named(present, "present"));
}

static void a_length_that_has_to_be_fixed_is_no_live_weight(void **state) {
    Fixture *f = *state;
    tj_tensor *three = tj_placeholder(f->context, TJ_FLOAT32, TJ_LIST(3));
    tj_function *traced = tj_trace(f->module, scaled_past,
                                   tj_tuple(one_float(f->context), tj_dynamic(three, 0, "n"),
                                            tj_named(tj_dynamic(three, 0, "length"), "past")));
    tj_state *stream = tj_state_new(
        tj_compile(tj_carry(traced, {"present", "past"}), .device = TJ_CPU, .live_weights = true));
    const int counts[] = {0, 3, 2};
    const float sums[] = {0, 222, 32};
    for (int i = 0; i < COUNT_OF(counts); i++) {
        float x = (float)i + 2, y = -1;
        tj_array inputs[] = {{&x, TJ_FLOAT32, 1, {1}}, {FLOATS(1, 10, 100), TJ_FLOAT32, 1, {counts[i]}}};
        tj_array output = {&y, TJ_FLOAT32, 1, {1}};
        tj_error error;
        if (tj_state_run(stream, inputs, 2, &output, 1, .error = &error) != TJ_OK)
            fail_msg("%s", error.message);
        assert_within(y, sums[i], 0);
    }
    tj_state_free(stream);
}

static void a_call_without_memory_changes_nothing(void **state) {
    Fixture *f = *state;
    tj_state *stream = tj_state_new(carrying(f, TJ_REFERENCE), .capacity = 2);
    assert_fed(stream, 2, 2, FLOATS(1, 2, 10, 20), FLOATS(2, 5, 3, 20, 50, 30));
    bool was_refused = true;
    for (long refused = 1; was_refused; refused++) {
        tj_state *copy = tj_state_copy(stream, NULL);
        float y[6];
        f->counts.refused_call = f->counts.made + refused;
        tj_status status = feed(copy, 2, 1, FLOATS(3, 30), y, NULL);
        f->counts.refused_call = 0;
        was_refused = status != TJ_OK;
        assert_int_equal(status, was_refused ? TJ_ERROR_MEMORY : TJ_OK);
        if (was_refused) assert_fed(copy, 2, 1, FLOATS(3, 30), FLOATS(7, 14, 5, 70, 140, 50));
        tj_state_free(copy);
    }
    tj_state_free(stream);
}

static void misuse_is_refused(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    tj_function *plain = trace_remembering(f), *function = carrying(f, TJ_REFERENCE);
    assert_call_refused(c, tj_carry(plain, {"h_out", "g"}), TJ_ERROR_ARGUMENT, "no input \"g\"");
    assert_call_refused(c, tj_carry(plain, {"g", "h"}), TJ_ERROR_ARGUMENT, "no output \"g\"");
    assert_call_refused(c, tj_carry(plain, {"present", "h"}), TJ_ERROR_ARGUMENT, "cannot take");
    assert_call_refused(c, tj_carry(plain, {"present", "past"}, {"y", "past"}), TJ_ERROR_ARGUMENT, "twice");
    assert_call_refused(c, tj_call(function, vector(c, 1)), TJ_ERROR_ARGUMENT, "state object");
    assert_call_refused(c, tj_save(function, scratch_path("f.tjm").text), TJ_ERROR_ARGUMENT, "state object");
    assert_call_refused(c, tj_autocast(function, TJ_FLOAT16), TJ_ERROR_ARGUMENT, "state object");
    assert_call_refused(c, tj_quantize(function, TJ_INT8), TJ_ERROR_ARGUMENT, "state object");
    assert_call_refused(c, tj_decoder(plain), TJ_ERROR_ARGUMENT, "input_ids");

    tj_error error;
    float x = 1;
    tj_array input = {&x, TJ_FLOAT32, 1, {1}}, output = {0};
    assert_int_equal(tj_run(function, &input, 1, &output, 1, .error = &error), TJ_ERROR_ARGUMENT);
    assert_non_null(strstr(error.message, "needs a state object"));
    tj_state *stream = tj_state_new(function);
    assert_int_equal(tj_state_run(stream, &input, 1, &output, 1, .error = &error), TJ_ERROR_ARGUMENT);
    assert_string_equal(error.message, "input \"x\" is f32[1], but must be f32[batch, n]");
    assert_int_equal(tj_generate(stream, &input, (int64_t[1]){0}, 1), TJ_ERROR_ARGUMENT);
    tj_state_free(stream);
    assert_null(tj_state_new(NULL));
    assert_null(tj_state_new(function, .capacity = -1));
    stream = tj_state_new(function, .capacity = INT64_MAX);
    assert_int_equal(feed(stream, 1, 1, &x, (float[3]){0}, NULL), TJ_ERROR_LIMIT);
    tj_state_free(stream);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(each_state_has_its_own_buffers),
        CONTEXT_TEST(every_trace_sees_the_state),
        CONTEXT_TEST(a_state_draws_what_the_context_does_with_its_seed),
        CONTEXT_TEST(outputs_come_back_as_inputs),
        CONTEXT_TEST(a_growing_cache_is_neither_copied_nor_allocated),
        CONTEXT_TEST(a_length_that_has_to_be_fixed_is_no_live_weight),
        CONTEXT_TEST(a_call_without_memory_changes_nothing),
        CONTEXT_TEST(misuse_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
