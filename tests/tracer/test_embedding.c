/* The library as a guest: the caller's memory, its log and DLPack. */
#include "tests/tracer/fixture.h"

#include "support/file.h"
#include "tracer/core/tracer.h"

#include <dlpack/dlpack.h>
#include <math.h>
#include <string.h>

/* Each row's sum, doubled. */
static tj_tensor *row_sums(tj_module *m, tj_tensor *x) {
    return tj_named(tj_linear(m, "fc", x, .out = 1, .no_bias = true, .init = TJ_CONSTANT(2)), "sums");
}

static tj_tensor *open_rows(tj_context *context) {
    return tj_named(tj_dynamic(tj_placeholder(context, TJ_FLOAT32, TJ_LIST(1, 2)), 0, "batch"), "rows");
}

static tj_function *compiled_row_sums(Fixture *f) {
    return tj_compile(tj_trace(f->module, row_sums, open_rows(f->context)), .device = TJ_CPU);
}

static void a_function_tells_its_signature_and_runs_on_the_callers_memory(void **state) {
    Fixture *f = *state;
    tj_function *function = compiled_row_sums(f);
    const tj_port *port = tj_function_output(function, 0);
    assert_string_equal(tj_function_input(function, 0)->name, "rows");
    assert_string_equal(port->name, "sums");
    assert_string_equal(port->axis_names[0], "batch");
    assert_true(port->dtype == TJ_FLOAT32 && port->rank == 2 && port->shape[0] == -1 && port->shape[1] == 1);
    assert_null(tj_function_input(function, 1));

    float x[] = {1, 2, 3, 4}, y[2];
    tj_array input = {x, TJ_FLOAT32, 2, {2, 2}}, output = {y, TJ_FLOAT32, 2, {2, 1}}, made = {0};
    assert_int_equal(tj_run(function, &input, 1, &made, 1), TJ_OK);
    assert_true(made.rank == 2 && made.shape[0] == 2 && ((float *)made.data)[1] == 14);
    tj_array_release(&made);
    assert_int_equal(tj_run_with(function, &input, 1, &output, 1, NULL), TJ_OK);
    long allocations = f->counts.made;
    for (int i = 0; i < 100; i++)
        assert_int_equal(tj_run(function, &input, 1, &output, 1), TJ_OK);
    assert_int_equal(f->counts.made, allocations);
    assert_true(y[0] == 6 && y[1] == 14);
    assert_true(tj_function_statistic(function, TJ_STATISTIC_KERNELS) > 0);
    assert_int_equal(tj_function_statistic(function, TJ_STATISTIC_UNCOMPILED_OPS), 0);

    tj_function *profiled = tj_compile(function, .device = TJ_CPU, .profile = true);
    assert_int_equal(tj_run(profiled, &input, 1, &output, 1), TJ_OK);
    assert_int_equal(tj_function_profile(profiled)->calls, 1);
}

static void bad_arrays_are_refused_without_touching_the_context(void **state) {
    tj_function *function = compiled_row_sums(*state);
    float x[5] = {0}, y[2];
    const tj_array input = {x, TJ_FLOAT32, 2, {2, 2}}, output = {y, TJ_FLOAT32, 2, {2, 1}};
    struct {
        tj_array input, output;
        int input_count;
        const char *words;
    } rows[] = {
        {input, output, 0, "takes 1 input, not 0"},
        {{x, TJ_INT32, 2, {2, 2}}, output, 1, "rows"},
        {{x, TJ_FLOAT32, 2, {1, 4}}, output, 1, "rows"},
        {{x, TJ_FLOAT32, 99}, output, 1, "rank 99"},
        {{NULL, TJ_FLOAT32, 2, {2, 2}}, output, 1, "input \"rows\": it has no data"},
        {{(char *)x + 1, TJ_FLOAT32, 2, {2, 2}}, output, 1, "not aligned"},
        {input, {y, TJ_FLOAT32, 2, {1, 1}}, 1, "sums"},
        {input, {x + 3, TJ_FLOAT32, 2, {2, 1}}, 1, "output \"sums\": it overlaps"},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        tj_error error = {0};
        assert_int_not_equal(
            tj_run(function, &rows[i].input, rows[i].input_count, &rows[i].output, 1, .error = &error),
            TJ_OK);
        if (!strstr(error.message, rows[i].words)) fail_msg("row %d: %s", i, error.message);
    }
}

static tj_tensor *product_of_two(tj_module *m, tj_tensor *input) {
    (void)m;
    return tj_mul(tj_item(input, 0), tj_item(input, 1));
}

static tj_tensor *product_over_its_size(tj_module *m, tj_tensor *input) {
    tj_tensor *product = product_of_two(m, input);
    return tj_div(product, tj_dim(product, 0));
}

/* The gradient that is built for equal extents has no sum in it, so it would be wrong for unequal ones. */
static void an_open_extent_of_1_broadcasts_only_where_that_is_right(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    tj_tensor *example = tj_tuple(tj_dynamic(vector(c, 1, 2), 0, "n"), tj_dynamic(vector(c, 3, 4), 0, "m"));
    tj_tensor *unequal = tj_tuple(vector(c, 2), vector(c, 3, 4));
    tj_function *product = tj_compile(tj_trace(f->module, product_of_two, example), .device = TJ_CPU);
    assert_tensor(c, tj_call(product, unequal), 6, 8);
    tj_function *divided = tj_compile(tj_trace(f->module, product_over_its_size, example), .device = TJ_CPU);
    assert_call_refused(c, tj_call(divided, unequal), TJ_ERROR_GUARD, "cannot be broadcast");

    tj_function *gradient =
        tj_compile(tj_gradient(tj_trace(f->module, product_of_two, example)), .device = TJ_CPU);
    assert_call_refused(c, tj_call(gradient, unequal), TJ_ERROR_GUARD, "does not hold");
    assert_tensor(c, tj_item(tj_call(gradient, tj_tuple(vector(c, 2), vector(c, 3))), 1), 3);
    assert_call_refused(c, tj_call(gradient, unequal), TJ_ERROR_GUARD, "does not hold");

    tj_function *again = tj_gradient(tj_trace(f->module, product_of_two, example, .retrace = true));
    assert_tensor(c, tj_item(tj_call(tj_compile(again, .device = TJ_CPU), unequal), 1), 3 + 4);
}

static tj_tensor *squared_error(tj_module *m, tj_tensor *input) {
    (void)m;
    return tj_mse_loss(tj_item(input, 0), tj_item(input, 1));
}

static void a_loss_refuses_a_target_whose_open_axes_are_swapped(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    tj_tensor *square = tj_ones(c, TJ_FLOAT32, TJ_LIST(2, 2)), *wide = tj_ones(c, TJ_FLOAT32, TJ_LIST(2, 3));
    tj_function *loss = tj_trace(f->module, squared_error,
                                 tj_tuple(tj_dynamic(tj_dynamic(square, 0, "a"), 1, "b"),
                                          tj_dynamic(tj_dynamic(square, 0, "c"), 1, "d")));
    assert_tensor(c, tj_call(loss, tj_tuple(wide, tj_mul(wide, 3))), 4);
    assert_call_refused(c, tj_call(loss, tj_tuple(wide, tj_transpose(wide, 0, 1))), TJ_ERROR_GUARD,
                        "differ in shape");
}

static void count_warnings(void *user, tj_log_level level, const char *message) {
    *(int *)user += level == TJ_LOG_WARNING && strstr(message, "\"fc.weight\" has changed");
}

static void new_weights_are_never_missed(void **state) {
    (void)state;
    int warnings = 0;
    tj_context *c = tj_context_new(.threads = 1, .log = count_warnings, .log_user = &warnings);
    tj_module *module = tj_module_new(c);
    tj_function *packed = tj_trace(module, row_sums, open_rows(c)),
                *live = tj_compile(packed, .live_weights = true);
    tj_tensor *ones = tj_ones(c, TJ_FLOAT32, TJ_LIST(1, 2));
    for (int weight = 2; weight <= 3; weight++) {
        tj_assign(tj_select(tj_weight(module, "fc.weight"), 1, 0), weight);
        assert_tensor(c, tj_call(packed, ones), weight + 2);
        assert_tensor(c, tj_call(live, ones), weight + 2);
    }
    tj_assign(tj_parameter(module, "unrelated", TJ_SCALAR), 1);
    assert_tensor(c, tj_call(packed, ones), 5);
    assert_int_equal(warnings, 1);
    tj_context_free(c);
}

static tj_tensor *two_convolutions(tj_module *m, tj_tensor *x) {
    x = tj_relu(tj_batch_norm(m, "norm", tj_conv(m, "first", x, .out = 32, .kernel = 3, .padding = 1)));
    return tj_mul(tj_conv(m, "second", x, .out = 32, .kernel = 3),
                  tj_parameter(m, "gain", TJ_SCALAR, .init = TJ_CONSTANT(1)));
}

static int64_t launches_of_call(tj_function *function, tj_tensor *x) {
    int64_t before = tj_function_statistic(function, TJ_STATISTIC_LAUNCHES);
    tj_call(function, x);
    return tj_function_statistic(function, TJ_STATISTIC_LAUNCHES) - before;
}

/* The picture with a NaN needs the packing that is made on demand. */
static void live_weights_are_packed_when_they_change(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    tj_tensor *pictures[3];
    for (int i = 0; i < 3; i++)
        pictures[i] = tj_randn(c, TJ_FLOAT32, TJ_LIST(1 + i / 2, 32, 12, 12));
    tj_assign(tj_select(tj_select(pictures[1], 3, 0), 2, 0), NAN);
    tj_set_training(f->module, false);
    tj_function *traced = tj_trace(f->module, two_convolutions, tj_dynamic(pictures[0], 0, "batch"));
    tj_function *live = tj_compile(traced, .device = TJ_CPU, .live_weights = true, .repeatable = true);
    int64_t compiled = 0;
    const char *names[] = {"second.bias", "first.weight", "norm.running_var", "gain", "second.weight"};
    for (int change = 0; change < COUNT_OF(names); change++) {
        tj_tensor *weight = tj_weight(f->module, names[change]);
        tj_assign(weight, tj_mul(weight, 1.5));
        for (int i = 0; i < 3; i++) {
            tj_tensor *expected = tj_apply(f->module, two_convolutions, pictures[i]),
                      *got = tj_call(live, pictures[i]);
            const float *want = tj_data(expected), *have = tj_data(got);
            assert_non_null(have);
            for (int k = 0; k < 32 * 10 * 10; k++)
                assert_true(isnan(want[k]) ? isnan(have[k]) : fabsf(want[k] - have[k]) < 1e-4F);
        }
        if (change == 0) compiled = tj_function_statistic(live, TJ_STATISTIC_KERNELS);
    }
    assert_int_equal(tj_function_statistic(live, TJ_STATISTIC_KERNELS), compiled);
    tj_function *frozen = tj_compile(traced, .device = TJ_CPU);
    assert_int_equal(launches_of_call(live, pictures[0]), launches_of_call(frozen, pictures[0]));
}

static void a_model_loads_from_memory_with_a_shape_fixed(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    TestPath path = scratch_path("sums.tjm");
    tj_save(tj_trace(f->module, row_sums, open_rows(c)), path.text);
    Blob *blob = blob_open(context_env(c), path.text);
    tj_tensor *three = tj_placeholder(c, TJ_FLOAT32, TJ_LIST(3, 2));
    tj_function *loaded = tj_load_memory(c, blob->bytes, blob->size, .inputs = tj_named(three, "rows"));
    assert_call_refused(c, tj_load_memory(c, blob->bytes, blob->size / 2), TJ_ERROR_FORMAT, "");
    blob_release(blob);
    assert_int_equal(tj_function_output(loaded, 0)->shape[0], 3);
    assert_tensor(c, tj_call(loaded, tj_full_like(three, 1)), 4, 4, 4);
    assert_call_refused(c, tj_load(c, path.text, .inputs = tj_named(three, "columns")), TJ_ERROR_ARGUMENT,
                        "sums.tjm: the model has no input \"columns\"");
    assert_call_refused(c, tj_load(c, path.text, .inputs = tj_transpose(three, 0, 1)), TJ_ERROR_ARGUMENT,
                        "does not fit");
    tj_function *open = tj_load(c, path.text), *fixed = tj_reload(open, three);
    assert_int_equal(tj_function_output(fixed, 0)->shape[0], 3);
    assert_ptr_equal(tj_function_module(fixed), tj_function_module(open));
    assert_call_refused(c, tj_reload(open, tj_transpose(three, 0, 1)), TJ_ERROR_ARGUMENT, "does not fit");
    assert_call_refused(c, tj_method(loaded, "encode"), TJ_ERROR_ARGUMENT, "no method \"encode\"");
    assert_call_refused(c, tj_save(loaded, scratch_path("sums.txt").text), TJ_ERROR_ARGUMENT, "must end in");
}

/* ---- DLPack */

static void count_deletion(DLManagedTensor *managed) {
    ++*(int *)managed->manager_ctx;
}

static void dlpack_tensors_are_borrowed_or_gathered(void **state) {
    tj_context *c = ((Fixture *)*state)->context;
    float data[] = {0, 1, 2, 3, 4, 5, 6};
    int deletions = 0;
    DLManagedTensor managed = {
        {data, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, (int64_t[]){2, 3}, NULL, sizeof(float)},
        &deletions,
        count_deletion};
    tj_scope scope = tj_scope_begin(c);
    tj_tensor *x = tj_from_dlpack(c, &managed);
    assert_ptr_equal(tj_data(x), data + 1);
    assert_int_equal(deletions, 0);
    assert_tensor(c, tj_assign(tj_select(x, 0, 0), 9), 9, 9, 9);
    assert_true(data[1] == 1);
    tj_scope_end(scope, NULL);
    assert_int_equal(deletions, 1);

    managed.dl_tensor.strides = (int64_t[]){-1, 2};
    assert_tensor(c, tj_from_dlpack(c, &managed), 1, 3, 5, 0, 2, 4);
    managed.dl_tensor.dtype.code = kDLOpaqueHandle;
    assert_call_refused(c, tj_from_dlpack(c, &managed), TJ_ERROR_UNSUPPORTED, "no dtype");
    assert_int_equal(deletions, 3);
}

static void an_export_outlives_its_context_and_spares_the_weights(void **state) {
    Fixture *f = *state;
    tj_context *other = tj_context_new(.allocator = counting_allocator(&f->counts));
    tj_tensor *x = tj_arange(other, 3), *weight = tj_parameter(f->module, "w", TJ_LIST(1));
    DLManagedTensor *shared = tj_to_dlpack(x), *copied = tj_to_dlpack(weight);
    assert_ptr_equal(shared->dl_tensor.data, tj_data(x));
    assert_ptr_not_equal(copied->dl_tensor.data, tj_data(weight));
    copied->deleter(copied);
    tj_context_free(other);
    assert_true(shared->dl_tensor.dtype.code == kDLInt && shared->dl_tensor.dtype.bits == 64);
    assert_tensor(f->context, tj_from_dlpack(f->context, shared), 0, 1, 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_function_tells_its_signature_and_runs_on_the_callers_memory),
        CONTEXT_TEST(bad_arrays_are_refused_without_touching_the_context),
        CONTEXT_TEST(an_open_extent_of_1_broadcasts_only_where_that_is_right),
        CONTEXT_TEST(a_loss_refuses_a_target_whose_open_axes_are_swapped),
        CONTEXT_TEST(new_weights_are_never_missed),
        CONTEXT_TEST(live_weights_are_packed_when_they_change),
        CONTEXT_TEST(a_model_loads_from_memory_with_a_shape_fixed),
        CONTEXT_TEST(dlpack_tensors_are_borrowed_or_gathered),
        CONTEXT_TEST(an_export_outlives_its_context_and_spares_the_weights),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
