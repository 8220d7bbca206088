/* A trace is never silently wrong: guards, views, writes in place, modes, random numbers and control flow. */
#include "tests/tracer/fixture.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

static tj_tensor *open_vector(tj_tensor *x) {
    return tj_dynamic(x, 0, "n");
}

/* ---- Guards */

enum { SIZE_READ_LINE = __LINE__ + 2 };
static tj_tensor *double_once_per_element(tj_module *m, tj_tensor *x) {
    for (int64_t i = 0, count = tj_size(x, 0); i < count; i++)
        x = tj_mul(x, 2);
    (void)m;
    return x;
}

static void a_size_that_was_read_is_guarded(void **state) {
    Fixture *f = *state;
    tj_function *traced = tj_trace(f->module, double_once_per_element, open_vector(vector(f->context, 1, 1)));
    assert_tensor(f->context, tj_call(traced, vector(f->context, 1, 2)), 4, 8);
    char words[100];
    (void)snprintf(words, sizeof words, "test_tracing.c:%d: the trace assumed that n == 2", SIZE_READ_LINE);
    assert_call_refused(f->context, tj_call(traced, vector(f->context, 1, 2, 3)), TJ_ERROR_GUARD, words);
}

static void a_broken_guard_traces_again_on_request(void **state) {
    Fixture *f = *state;
    tj_function *traced =
        tj_trace(f->module, double_once_per_element, open_vector(vector(f->context, 1, 1)), .retrace = true);
    for (int round = 0; round < 2; round++) {
        assert_tensor(f->context, tj_call(traced, vector(f->context, 1, 2, 3)), 8, 16, 24);
        assert_tensor(f->context, tj_call(traced, vector(f->context, 1, 2)), 4, 8);
        assert_tensor(f->context, tj_call(traced, tj_ones(f->context, TJ_INT32, TJ_LIST(1, 2))), 2, 2);
    }
    assert_int_equal(tj_function_statistic(traced, TJ_STATISTIC_GRAPHS), 3);
}

static tj_tensor *branch_in_c(tj_module *m, tj_tensor *x) {
    (void)m;
    return tj_integer(tj_gt(tj_sum(x), 0)) ? tj_mul(x, 10) : tj_slice(x, 0, 0, 1);
}

static void a_value_that_was_read_is_guarded(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    tj_function *traced = tj_trace(f->module, branch_in_c, vector(c, 1, 1));
    assert_tensor(c, tj_call(traced, vector(c, 3, -1)), 30, -10);
    assert_call_refused(c, tj_call(traced, vector(c, -3, 1)), TJ_ERROR_GUARD, "the value read here is 1");
    assert_tensor(
        c, tj_call(tj_trace(f->module, branch_in_c, vector(c, 1, 1), .retrace = true), vector(c, -3, 1)), -3);
    assert_call_refused(c, tj_trace(f->module, branch_in_c, tj_placeholder(c, TJ_FLOAT32, TJ_LIST(2))),
                        TJ_ERROR_ARGUMENT, "depends on a placeholder");
}

static tj_tensor *count_and_repeat_if_positive(tj_module *m, tj_tensor *x) {
    tj_tensor *calls = tj_buffer(m, "calls", TJ_SCALAR);
    tj_assign(calls, tj_add(calls, 1));
    return tj_integer(tj_gt(x, 0)) ? tj_tuple(x, x) : x;
}

static void outputs_are_counted_for_the_trace_that_fits(void **state) {
    Fixture *f = *state;
    tj_function *traced =
        tj_trace(f->module, count_and_repeat_if_positive, vector(f->context, 1), .retrace = true);
    for (int i = 0; i < 4; i++) {
        tj_array input = {&(float){i % 2 ? 2 : -2}, TJ_FLOAT32, 1, {1}};
        assert_int_equal(tj_count_outputs(traced, &input, 1, NULL), 1 + i % 2);
    }
    assert_tensor(f->context, tj_weight(f->module, "calls"), 0);
}

static void the_callers_outputs_do_not_hide_a_broken_guard(void **state) {
    Fixture *f = *state;
    tj_function *traced = tj_trace(f->module, branch_in_c, vector(f->context, 1, 1), .retrace = true);
    float x[] = {-3, 1}, y = 0;
    tj_array input = {x, TJ_FLOAT32, 1, {2}}, output = {&y, TJ_FLOAT32, 1, {1}};
    assert_int_equal(tj_run(tj_compile(traced, .device = TJ_CPU), &input, 1, &output, 1), TJ_OK);
    assert_true(y == -3);
}

static tj_tensor *add_both(tj_module *m, tj_tensor *pair) {
    (void)m;
    return tj_add(tj_item(pair, 0), tj_item(pair, 1));
}

static void an_open_axis_that_broadcasts_is_guarded(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    tj_function *traced = tj_trace(f->module, add_both, tj_tuple(open_vector(vector(c, 1)), vector(c, 1, 2)));
    assert_tensor(c, tj_call(traced, tj_tuple(vector(c, 5), vector(c, 1, 2))), 6, 7);
    assert_call_refused(c, tj_call(traced, tj_tuple(vector(c, 5, 5), vector(c, 1, 2))), TJ_ERROR_GUARD,
                        "n == 1");
}

/* ---- Views and writes */

static tj_tensor *fill_the_front(tj_module *m, tj_tensor *x) {
    tj_tensor *y = tj_zeros(tj_module_context(m), TJ_FLOAT32, TJ_LIST(2, 3));
    tj_assign(tj_slice(y, 1, TJ_NONE, tj_dim(x, 0)), x);
    return y;
}

static void slice_bounds_follow_the_shape(void **state) {
    Fixture *f = *state;
    tj_function *traced = tj_trace(f->module, fill_the_front, open_vector(vector(f->context, 1, 2)));
    assert_tensor(f->context, tj_call(traced, vector(f->context, 7)), 7, 0, 0, 7, 0, 0);
    assert_tensor(f->context, tj_call(traced, vector(f->context, 7, 8, 9)), 7, 8, 9, 7, 8, 9);
}

static tj_tensor *write_through_views(tj_module *m, tj_tensor *x) {
    tj_tensor *copy = tj_clone(x), *matrix = tj_reshape(copy, TJ_LIST(2, 3)),
              *last_row = tj_select(matrix, 0, -1);
    tj_tensor *before = tj_add(last_row, 0), *column = tj_select(tj_transpose(matrix, 0, 1), 0, 1);
    tj_assign(column, tj_neg(column));
    tj_assign(tj_slice(copy, 0, 0, TJ_NONE, .step = 5), 0);
    (void)m;
    return tj_cat(tj_tuple(copy, last_row, before, x), 0);
}

static void a_write_through_a_view_reaches_every_other(void **state) {
    Fixture *f = *state;
    tj_tensor *x = vector(f->context, 1, 2, 3, 4, 5, 6), *eager = tj_apply(f->module, write_through_views, x);
    assert_tensor(f->context, eager, 0, -2, 3, 4, -5, 0, 4, -5, 0, 4, 5, 6, 1, 2, 3, 4, 5, 6);
    assert_identical(f->context, eager, tj_call(tj_trace(f->module, write_through_views, x), x));
}

static tj_tensor *plus_zero(tj_module *m, tj_tensor *x) {
    (void)m;
    return tj_add(x, 0);
}

static void an_output_never_aliases_an_input(void **state) {
    Fixture *f = *state;
    tj_tensor *x = tj_arange(f->context, 2);
    tj_tensor *y = tj_call(tj_compile(tj_trace(f->module, plus_zero, x), .device = TJ_CPU), x);
    assert_ptr_not_equal(tj_data(x), tj_data(y));
    assert_tensor(f->context, tj_assign(y, 9), 9, 9);
    assert_tensor(f->context, x, 0, 1);
}

static tj_tensor *write_to_user(tj_module *m, tj_tensor *x) {
    return tj_assign(tj_module_user(m) ? tj_module_user(m) : x, 1);
}

static void a_write_that_a_call_could_not_repeat_is_refused(void **state) {
    Fixture *f = *state;
    tj_tensor *x = vector(f->context, 5);
    assert_call_refused(f->context, tj_trace(f->module, write_to_user, x), TJ_ERROR_UNSUPPORTED,
                        "cannot write to its input");
    assert_call_refused(f->context, tj_trace(tj_module_new(f->context, .user = x), write_to_user, x),
                        TJ_ERROR_UNSUPPORTED, "made outside the trace");
    assert_tensor(f->context, x, 5);
}

/* ---- Modes, random numbers and constants */

static tj_tensor *add_one_draw(tj_module *m, tj_tensor *x) {
    return tj_add(x, tj_rand(tj_module_context(m), TJ_FLOAT32, TJ_SCALAR));
}

static void a_broadcast_random_number_is_drawn_once(void **state) {
    Fixture *f = *state;
    tj_tensor *zeros = tj_zeros(f->context, TJ_FLOAT32, TJ_LIST(100));
    tj_function *compiled = tj_compile(tj_trace(f->module, add_one_draw, zeros), .device = TJ_CPU);
    tj_tensor *first = tj_call(compiled, zeros), *second = tj_call(compiled, zeros);
    assert_identical(f->context, tj_amin(first), tj_amax(first));
    assert_true(tj_number(tj_amin(first)) != tj_number(tj_amin(second)));
    tj_seed(f->context, 0);
    assert_identical(f->context, first, tj_apply(f->module, add_one_draw, zeros));
    assert_identical(f->context, second, tj_apply(f->module, add_one_draw, zeros));
}

static tj_tensor *drop(tj_module *m, tj_tensor *x) {
    return tj_dropout(tj_child(m, "drop"), x, 0.5);
}

static void the_mode_is_guarded_also_in_a_file(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    tj_tensor *ones = tj_ones(c, TJ_FLOAT32, TJ_LIST(64));
    tj_set_training(f->module, true);
    tj_function *strict = tj_trace(f->module, drop, ones),
                *adaptive = tj_trace(f->module, drop, ones, .retrace = true);
    assert_tensor(c, tj_amax(tj_call(strict, ones)), 2);
    tj_set_training(f->module, false);
    assert_call_refused(c, tj_call(strict, ones), TJ_ERROR_GUARD,
                        "module \"drop\" is in training mode, but it is in eval mode");
    assert_call_refused(c, tj_save(strict, scratch_path("drop.onnx").text), TJ_ERROR_GUARD, "training mode");
    assert_identical(c, ones, tj_call(adaptive, ones));
    tj_set_training(f->module, true);
    assert_tensor(c, tj_amin(tj_call(adaptive, ones)), 0);

    tj_save(strict, scratch_path("drop.tjm").text);
    tj_function *loaded = tj_load(c, scratch_path("drop.tjm").text);
    assert_tensor(c, tj_amax(tj_call(loaded, ones)), 2);
    tj_set_training(tj_function_module(loaded), false);
    assert_call_refused(c, tj_call(loaded, ones), TJ_ERROR_GUARD, "training mode");
}

static tj_tensor *over_negative_zero(tj_module *m, tj_tensor *x) {
    return tj_div(x, tj_full(tj_module_context(m), TJ_FLOAT32, TJ_SCALAR, -0.0));
}

static void negative_zero_survives_saving(void **state) {
    Fixture *f = *state;
    const char *names[] = {"zero.tjm", "zero.tjir"};
    tj_tensor *one = vector(f->context, 1);
    for (int i = 0; i < COUNT_OF(names); i++) {
        tj_save(tj_trace(f->module, over_negative_zero, one), scratch_path(names[i]).text);
        assert_tensor(f->context, tj_call(tj_load(f->context, scratch_path(names[i]).text), one), -INFINITY);
    }
}

/* ---- Control flow */

static tj_tensor *count_and_halve(tj_module *m, tj_tensor *x) {
    tj_tensor *count = tj_buffer(m, "count", TJ_SCALAR);
    tj_assign(count, tj_add(count, 1));
    tj_assign(tj_select(x, 0, 0), 100);
    return tj_div(x, 2);
}

static tj_tensor *halve_if_positive(tj_module *m, tj_tensor *x) {
    tj_tensor *copy = tj_clone(x), *result = tj_if(m, tj_gt(tj_sum(x), 0), count_and_halve, NULL, copy);
    tj_assign(tj_select(result, 0, 1), 7);
    return tj_cat(tj_tuple(result, copy), 0);
}

static void writes_and_state_flow_through_a_branch(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    tj_function *traced = tj_trace(f->module, halve_if_positive, tj_placeholder(c, TJ_FLOAT32, TJ_LIST(2)));
    assert_tensor(c, tj_weight(f->module, "count"), 0);
    assert_tensor(c, tj_call(traced, vector(c, 2, 4)), 50, 7, 100, 4);
    assert_tensor(c, tj_call(traced, vector(c, -2, -4)), -2, 7, -2, -4);
    assert_tensor(c, tj_apply(f->module, halve_if_positive, vector(c, 2, 4)), 50, 7, 100, 4);
    assert_tensor(c, tj_apply(f->module, halve_if_positive, vector(c, -2, -4)), -2, 7, -2, -4);
    assert_tensor(c, tj_weight(f->module, "count"), 2);
}

static tj_tensor *is_not_one(tj_module *m, tj_tensor *state) {
    (void)m;
    return tj_ne(tj_item(state, 0), 1);
}

static tj_tensor *halve(tj_module *m, tj_tensor *n) {
    (void)m;
    return tj_floor_divide(n, 2);
}

static tj_tensor *triple_and_draw(tj_module *m, tj_tensor *n) {
    tj_tensor *noise = tj_buffer(m, "noise", TJ_SCALAR);
    tj_assign(noise, add_one_draw(m, noise));
    return tj_add(tj_mul(n, 3), 1);
}

static tj_tensor *collatz_step(tj_module *m, tj_tensor *state) {
    tj_tensor *n = tj_if(m, tj_remainder(tj_item(state, 0), 2), triple_and_draw, halve, tj_item(state, 0));
    return tj_tuple(n, tj_cat(tj_tuple(tj_item(state, 1), tj_unsqueeze(n, 0)), 0));
}

static tj_tensor *collatz(tj_module *m, tj_tensor *n) {
    return tj_item(tj_while(m, is_not_one, collatz_step, tj_tuple(n, tj_unsqueeze(n, 0))), 1);
}

static void a_loop_carries_growing_tensors_state_and_random_numbers(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    tj_tensor *six = tj_full(c, TJ_INT64, TJ_SCALAR, 6), *one = tj_full_like(six, 1);
    assert_tensor(c, tj_apply(f->module, collatz, six), 6, 3, 10, 5, 16, 8, 4, 2, 1);
    tj_tensor *noise = tj_clone(tj_weight(f->module, "noise")), *next_draw = tj_rand_like(noise);
    tj_function *traced = tj_trace(f->module, collatz, one);
    assert_non_null(strstr(tj_function_listing(traced, TJ_LISTING_GRAPH), "loop("));
    for (tj_device device = TJ_CPU; device <= TJ_REFERENCE; device += TJ_REFERENCE - TJ_CPU) {
        tj_function *compiled = tj_compile(traced, .device = device);
        tj_seed(c, 0);
        tj_assign(tj_weight(f->module, "noise"), 0);
        assert_tensor(c, tj_call(compiled, one), 1);
        assert_tensor(c, tj_call(compiled, six), 6, 3, 10, 5, 16, 8, 4, 2, 1);
        assert_identical(c, noise, tj_weight(f->module, "noise"));
        assert_identical(c, next_draw, tj_rand_like(noise));
    }
}

static tj_tensor *read_inside_a_branch(tj_module *m, tj_tensor *x) {
    return tj_if(m, tj_sum(x), branch_in_c, NULL, x);
}

static tj_tensor *to_float(tj_module *m, tj_tensor *x) {
    (void)m;
    return tj_cast(x, TJ_FLOAT32);
}

static tj_tensor *change_dtype_in_a_loop(tj_module *m, tj_tensor *x) {
    return tj_while(m, is_not_one, to_float, x);
}

static void control_flow_that_cannot_be_recorded_is_refused(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    assert_call_refused(c, tj_trace(f->module, read_inside_a_branch, vector(c, 1, 2)), TJ_ERROR_UNSUPPORTED,
                        "inside a recorded branch");
    tj_tensor *two = tj_full(c, TJ_INT64, TJ_SCALAR, 2);
    assert_call_refused(c, tj_trace(f->module, change_dtype_in_a_loop, two), TJ_ERROR_ARGUMENT,
                        "starts as i64[] and becomes f32[]");
    assert_call_refused(c, tj_apply(f->module, change_dtype_in_a_loop, two), TJ_ERROR_ARGUMENT,
                        "starts as i64[] and becomes f32[]");
    assert_call_refused(c, tj_if(f->module, vector(c, 1, 2), NULL, NULL, two), TJ_ERROR_ARGUMENT,
                        "not one element");
}

/* ---- Functions inside a trace */

static tj_tensor *noisy_norm(tj_module *m, tj_tensor *x) {
    return drop(m, tj_batch_norm(m, "norm", x));
}

static tj_tensor *call_twice(tj_module *m, tj_tensor *x) {
    return tj_call(tj_module_user(m), tj_call(tj_module_user(m), x));
}

static void a_function_is_inlined_with_its_state_and_random_numbers(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    tj_tensor *x = tj_dynamic(tj_randn(c, TJ_FLOAT32, TJ_LIST(8, 3)), 0, "batch");
    tj_set_training(f->module, true);
    tj_module *outer = tj_module_new(c, .user = tj_trace(f->module, noisy_norm, x));
    tj_attach(outer, "inner", f->module);
    tj_seed(c, 1);
    tj_tensor *expected = tj_apply(outer, call_twice, x),
              *mean = tj_clone(tj_weight(outer, "inner.norm.running_mean"));
    tj_assign(tj_weight(outer, "inner.norm.running_mean"), 0);
    tj_function *traced = tj_trace(outer, call_twice, x);
    assert_non_null(strstr(tj_function_listing(traced, TJ_LISTING_GRAPH), "%inner.norm.weight"));
    tj_seed(c, 1);
    assert_identical(c, expected, tj_call(traced, x));
    assert_identical(c, mean, tj_weight(f->module, "norm.running_mean"));
    assert_tensor(c, tj_weight(f->module, "norm.num_batches_tracked"), 4);
    tj_set_training(outer, false);
    assert_call_refused(c, tj_call(traced, x), TJ_ERROR_GUARD, "training mode");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_size_that_was_read_is_guarded),
        CONTEXT_TEST(a_broken_guard_traces_again_on_request),
        CONTEXT_TEST(a_value_that_was_read_is_guarded),
        CONTEXT_TEST(outputs_are_counted_for_the_trace_that_fits),
        CONTEXT_TEST(the_callers_outputs_do_not_hide_a_broken_guard),
        CONTEXT_TEST(an_open_axis_that_broadcasts_is_guarded),
        CONTEXT_TEST(slice_bounds_follow_the_shape),
        CONTEXT_TEST(a_write_through_a_view_reaches_every_other),
        CONTEXT_TEST(an_output_never_aliases_an_input),
        CONTEXT_TEST(a_write_that_a_call_could_not_repeat_is_refused),
        CONTEXT_TEST(a_broadcast_random_number_is_drawn_once),
        CONTEXT_TEST(the_mode_is_guarded_also_in_a_file),
        CONTEXT_TEST(negative_zero_survives_saving),
        CONTEXT_TEST(writes_and_state_flow_through_a_branch),
        CONTEXT_TEST(a_loop_carries_growing_tensors_state_and_random_numbers),
        CONTEXT_TEST(control_flow_that_cannot_be_recorded_is_refused),
        CONTEXT_TEST(a_function_is_inlined_with_its_state_and_random_numbers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
