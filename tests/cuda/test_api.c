/* The GPU through the public API: device arrays, and weights that move between devices. */
#include "tests/cuda/gpu.h"
#include "tests/tracer/fixture.h"

static tj_tensor *doubled(tj_module *m, tj_tensor *x) {
    (void)m;
    return tj_mul(x, 2);
}

static void results_can_stay_on_the_gpu(void **state) {
    Fixture *f = *state;
    StandIn *stand_in = stand_in_if_any();
    tj_function *traced = tj_trace(f->module, doubled, vector(f->context, 0, 0));
    tj_function *function = tj_compile(traced, .device = TJ_CUDA);
    float numbers[2] = {1, -3};
    tj_array host = {numbers, TJ_FLOAT32, 1, {2}}, first = {.device = TJ_CUDA}, second = {.device = TJ_CUDA};
    tj_error error;
    assert_int_equal(tj_run(function, &host, 1, &first, 1), TJ_OK);
    assert_int_equal(first.device, TJ_CUDA);
    long copies = stand_in ? stand_in->uploads + stand_in->downloads : 0;
    assert_int_equal(tj_run(function, &first, 1, &second, 1, .stream = stand_in), TJ_OK);
    if (stand_in) assert_int_equal(stand_in->uploads + stand_in->downloads, copies);
    if (stand_in) assert_ptr_equal(stand_in->last_stream, stand_in);
    assert_int_equal(tj_run(function, &second, 1, &host, 1), TJ_OK);
    assert_true(numbers[0] == 8 && numbers[1] == -24);
    assert_int_equal(tj_run(traced, &first, 1, &host, 1, .error = &error), TJ_ERROR_UNSUPPORTED);
    assert_int_equal(tj_run(traced, &host, 1, &(tj_array){.device = TJ_CUDA}, 1), TJ_ERROR_UNSUPPORTED);
    tj_array_release(&first);
    tj_array_release(&second);
}

static tj_tensor *network(tj_module *m, tj_tensor *x) {
    tj_tensor *hidden = tj_dropout(m, tj_tanh(tj_linear(m, "a", x, .out = 8)), 0.25);
    return tj_linear(m, "b", hidden, .out = 2);
}

static tj_tensor *loss(tj_module *m, tj_tensor *batch) {
    return tj_cross_entropy(network(m, tj_item(batch, 0)), tj_item(batch, 1));
}

/* Some steps on the first device, some on the second, and some on the first again. */
static tj_module *train_on(tj_context *c, tj_device first, tj_device second, StandIn *stand_in) {
    tj_seed(c, 5);
    tj_module *m = tj_module_new(c, .dtype = TJ_FLOAT64, .training = true);
    tj_tensor *batch = tj_tuple(tj_randn(c, TJ_FLOAT64, TJ_LIST(9, 8)), tj_randint(c, 0, 2, TJ_LIST(9)));
    tj_trainer *trainers[] = {tj_trainer_new(m, loss, batch, .optimizer = TJ_ADAM, .device = first),
                              tj_trainer_new(m, loss, batch, .optimizer = TJ_ADAM, .device = second)};
    for (int step = 0; step < 9; step++) {
        long uploads = stand_in ? stand_in->uploads : 0;
        assert_non_null(tj_train_step(trainers[step / 3 % 2], batch, 0.05));
        /* The batch, the rate and the random state go up, but none of the four weights or their eight
         * moments. */
        if (stand_in && step == 2) assert_in_range(stand_in->uploads - uploads, 1, 5);
    }
    return m;
}

static void training_moves_between_devices(void **state) {
    tj_context *c = ((Fixture *)*state)->context;
    tj_module *expected = train_on(c, TJ_REFERENCE, TJ_REFERENCE, NULL);
    tj_module *actual = train_on(c, TJ_CUDA, TJ_REFERENCE, stand_in_if_any());
    tj_set_training(expected, false);
    tj_set_training(actual, false);
    tj_tensor *x = tj_randn(c, TJ_FLOAT64, TJ_LIST(3, 8));
    assert_true(tj_save(tj_compile(tj_trace(actual, network, x), .device = TJ_CUDA),
                        scratch_path("trained.tjm").text));
    tj_function *loaded = tj_load(c, scratch_path("trained.tjm").text);
    assert_close(c, network(expected, x), tj_call(loaded, x));
    assert_close(c, network(expected, x),
                 tj_call(tj_compile(loaded, .device = TJ_CUDA, .live_weights = true), x));
    assert_close(c, tj_weight(expected, "a.weight"), tj_weight(actual, "a.weight"));
}

static tj_tensor *add_to_head(tj_module *m, tj_tensor *x) {
    tj_tensor *kept = tj_buffer(m, "kept", TJ_LIST(6), .init = TJ_CONSTANT(1)),
              *head = tj_slice(kept, 0, 1, 3);
    tj_assign(head, tj_add(head, x));
    tj_assert(tj_lt(head, 100), "all is small");
    return tj_mul(head, 2);
}

static void a_buffer_that_is_written_in_part_stays_on_the_gpu(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    StandIn *stand_in = stand_in_if_any();
    tj_function *function = tj_compile(tj_trace(f->module, add_to_head, vector(c, 0, 0)), .device = TJ_CUDA);
    assert_tensor(c, tj_call(function, vector(c, 1, 2)), 4, 6);
    long uploads = stand_in ? stand_in->uploads : 0;
    assert_tensor(c, tj_call(function, vector(c, 10, 20)), 24, 46);
    if (stand_in) assert_int_equal(stand_in->uploads - uploads, 1);
    assert_call_refused(c, tj_call(function, vector(c, 1, 99)), TJ_ERROR_ARGUMENT, "all is small");
    assert_tensor(c, tj_call(function, vector(c, 1, 1)), 26, 48);
    assert_tensor(c, tj_weight(f->module, "kept"), 1, 13, 24, 1, 1, 1);
}

static tj_tensor *head_and_history(tj_module *m, tj_tensor *input) {
    tj_tensor *present = tj_cat(tj_tuple(tj_item(input, 1), tj_item(input, 0)), 0);
    return tj_tuple(tj_add(add_to_head(m, tj_item(input, 0)), tj_sum(present)), tj_named(present, "present"));
}

static void a_state_object_survives_growth_and_failure(void **state) {
    Fixture *f = *state;
    stand_in_if_any();
    tj_tensor *past = tj_named(tj_dynamic(vector(f->context, 0, 0, 0), 0, "length"), "past");
    tj_function *traced = tj_trace(f->module, head_and_history, tj_tuple(vector(f->context, 0, 0), past));
    tj_state *stream =
        tj_state_new(tj_compile(tj_carry(traced, {"present", "past"}), .device = TJ_CUDA), .capacity = 2);
    float given[][2] = {{1, 2}, {10, 20}, {1, 99}, {1, 1}}, expected[][2] = {{7, 9}, {57, 79}, {0}, {61, 83}};
    for (int i = 0; i < COUNT_OF(given); i++) {
        float y[2];
        tj_array input = {given[i], TJ_FLOAT32, 1, {2}}, output = {y, TJ_FLOAT32, 1, {2}};
        assert_int_equal(tj_state_run(stream, &input, 1, &output, 1), i == 2 ? TJ_ERROR_ARGUMENT : TJ_OK);
        if (i != 2) assert_memory_equal(y, expected[i], sizeof y);
    }
    tj_state_free(stream);
    assert_tensor(f->context, tj_weight(f->module, "kept"), 1, 1, 1, 1, 1, 1);
}

/* The sum of all inputs so far, four times over: from a cache, a carried value, and buffers that are written
 * whole and in part. */
static tj_tensor *four_totals(tj_module *m, tj_tensor *input) {
    tj_tensor *x = tj_item(input, 0), *present = tj_cat(tj_tuple(tj_item(input, 1), x), 0);
    tj_tensor *next = tj_add(tj_item(input, 2), x),
              *whole = tj_buffer(m, "whole", TJ_LIST(1), .init = TJ_CONSTANT(0));
    tj_tensor *part = tj_slice(tj_buffer(m, "part", TJ_LIST(4), .init = TJ_CONSTANT(0)), 0, 1, 2);
    tj_assign(whole, tj_add(whole, x));
    tj_assign(part, tj_add(part, x));
    return tj_tuple(tj_add(tj_add(tj_sum(present), next), tj_add(whole, part)), tj_named(present, "present"),
                    tj_named(next, "next"));
}

static void assert_step(tj_state *stream, float x, float total) {
    float y = 0;
    tj_error error = {0};
    tj_array input = {&x, TJ_FLOAT32, 1, {1}}, output = {&y, TJ_FLOAT32, 1, {1}};
    tj_state_run(stream, &input, 1, &output, 1, .error = &error);
    assert_string_equal(error.message, "");
    assert_true(y == 4 * total);
}

static void a_state_object_stays_on_the_gpu(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    StandIn *stand_in = stand_in_if_any();
    tj_tensor *past = tj_named(tj_dynamic(vector(c, 0, 0, 0), 0, "length"), "past");
    tj_function *traced =
        tj_trace(f->module, four_totals, tj_tuple(vector(c, 0), past, tj_named(vector(c, 0), "last")));
    tj_state *stream =
        tj_state_new(tj_compile(tj_carry(traced, {"present", "past"}, {"next", "last"}), .device = TJ_CUDA));
    for (int i = 1; i <= 3; i++)
        assert_step(stream, 1, (float)i);
    StandIn before = stand_in ? *stand_in : (StandIn){0};
    assert_step(stream, 10, 13);
    if (stand_in) assert_int_equal(stand_in->uploads - before.uploads, 1);
    if (stand_in) assert_int_equal(stand_in->downloads - before.downloads, 1);
    if (stand_in) assert_int_equal(stand_in->allocations, before.allocations);
    tj_state *copy = tj_state_copy(stream, NULL);
    assert_step(stream, 100, 113);
    assert_step(copy, 1000, 1013);
    assert_step(stream, 100, 213);
    assert_step(copy, 1000, 2013);
    tj_state_reset(stream);
    assert_step(stream, 5, 5);
    tj_state_free(copy);
    tj_state_free(stream);
}

static tj_tensor *running_total(tj_module *m, tj_tensor *input) {
    (void)m;
    tj_tensor *next = tj_add(tj_item(input, 1), tj_item(input, 0));
    return tj_tuple(tj_mul(next, 2), tj_named(next, "next"));
}

/* Its copies share its arrays, and may be run on any stream. */
static void a_call_on_a_state_object_is_over_when_it_returns(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    StandIn *stand_in = need_stand_in();
    tj_function *doubling = tj_compile(tj_trace(f->module, doubled, vector(c, 0)), .device = TJ_CUDA);
    tj_function *traced =
        tj_trace(f->module, running_total, tj_tuple(vector(c, 0), tj_named(vector(c, 0), "last")));
    tj_state *stream = tj_state_new(tj_compile(tj_carry(traced, {"next", "last"}), .device = TJ_CUDA));
    tj_array host = {(float[]){1}, TJ_FLOAT32, 1, {1}}, x = {.device = TJ_CUDA}, y = {.device = TJ_CUDA};
    assert_int_equal(tj_run(doubling, &host, 1, &x, 1), TJ_OK);
    assert_int_equal(tj_run(doubling, &host, 1, &y, 1), TJ_OK);
    /* The stand-in's memory is the host's, so a test can see what has run. */
    for (int calls = 1; calls <= 3; calls++) {
        assert_int_equal(tj_state_run(stream, &x, 1, &y, 1, .stream = stand_in), TJ_OK);
        assert_true(*(const float *)y.data == 4.0F * (float)calls);
    }
    tj_state_free(stream);
    tj_array_release(&x);
    tj_array_release(&y);
}

static void nothing_is_left_in_the_driver(void **state) {
    (void)state;
    assert_int_equal(need_stand_in()->live_objects, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {CONTEXT_TEST(results_can_stay_on_the_gpu),
                                       CONTEXT_TEST(training_moves_between_devices),
                                       CONTEXT_TEST(a_buffer_that_is_written_in_part_stays_on_the_gpu),
                                       CONTEXT_TEST(a_state_object_survives_growth_and_failure),
                                       CONTEXT_TEST(a_state_object_stays_on_the_gpu),
                                       CONTEXT_TEST(a_call_on_a_state_object_is_over_when_it_returns),
                                       cmocka_unit_test(nothing_is_left_in_the_driver)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
