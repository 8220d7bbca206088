/* Mixed precision through the public API: scopes, functions and converted weights. */
#include "tests/tracer/fixture.h"

#include <float.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>

static const double *doubles_of(tj_tensor *x) {
    return tj_data(tj_cast(x, TJ_FLOAT64));
}

static void assert_near(double expected, double actual, double relative, double absolute) {
    if (!(fabs(actual - expected) <= absolute + relative * fabs(expected)))
        fail_msg("%.9g is not %.9g", actual, expected);
}

enum { EAGER, INTERPRETED, COMPILED, WAY_COUNT };

static tj_tensor *run_as(int way, tj_module *m, tj_forward forward, tj_tensor *x) {
    if (way == EAGER) return tj_apply(m, forward, x);
    return tj_call(tj_compile(tj_trace(m, forward, x), .device = way == COMPILED ? TJ_CPU : TJ_REFERENCE), x);
}

/* ---- Numbers */

static tj_tensor *gelu(tj_module *m, tj_tensor *x) {
    (void)m;
    return tj_gelu(x);
}

static void gelu_in_float16_is_accurate(void **state) {
    tj_context *context = ((Fixture *)*state)->context;
    tj_tensor *x = tj_randn(context, TJ_FLOAT16, TJ_LIST(2, 4, 5, 6));
    const double *inputs = doubles_of(x);
    for (int way = 0; way < WAY_COUNT; way++) {
        tj_tensor *y = run_as(way, tj_module_new(context), gelu, x);
        assert_int_equal(tj_dtype_of(y), TJ_FLOAT16);
        const double *outputs = doubles_of(y);
        for (int i = 0; i < 2 * 4 * 5 * 6; i++)
            assert_near(inputs[i] * erfc(-inputs[i] * M_SQRT1_2) / 2, outputs[i], 1e-3, 1e-5);
    }
}

static tj_tensor *norm_under_autocast(tj_module *m, tj_tensor *x) {
    tj_autocast_begin(tj_module_context(m), TJ_FLOAT16);
    return tj_layer_norm(m, "norm", x, .axis_count = 2);
}

/* The squares of these inputs are past the range of float16. */
static void layer_norm_runs_in_float32(void **state) {
    tj_context *context = ((Fixture *)*state)->context;
    tj_tensor *x = tj_mul(tj_randn(context, TJ_FLOAT16, TJ_LIST(20, 5, 10, 10)), 1000);
    const double *inputs = doubles_of(x);
    for (int way = 0; way < WAY_COUNT; way++) {
        tj_tensor *y = run_as(way, tj_module_new(context), norm_under_autocast, x);
        assert_int_equal(tj_dtype_of(y), TJ_FLOAT32);
        const double *outputs = doubles_of(y);
        for (int first = 0; first < 20 * 5 * 100; first += 100) {
            double mean = 0, variance = 0;
            for (int i = first; i < first + 100; i++)
                mean += inputs[i] / 100;
            for (int i = first; i < first + 100; i++)
                variance += (inputs[i] - mean) * (inputs[i] - mean) / 100;
            for (int i = first; i < first + 100; i++)
                assert_near((inputs[i] - mean) / sqrt(variance + 1e-5), outputs[i], 1e-5, 1e-5);
        }
    }
    assert_int_equal(tj_autocast_dtype(context), TJ_FLOAT32);
}

static tj_tensor *losses(tj_module *m, tj_tensor *batch) {
    (void)m;
    return tj_nll_loss(tj_log_softmax(tj_item(batch, 0), 1), tj_item(batch, 1), .reduction = TJ_REDUCE_NONE,
                       .ignore_index = TJ_OPERAND(-100));
}

static void unreduced_nll_in_float16_ignores_its_index(void **state) {
    tj_context *context = ((Fixture *)*state)->context;
    const int64_t targets[] = {4, -100, 0, 2, -100, 1};
    tj_tensor *x = tj_mul(tj_randn(context, TJ_FLOAT16, TJ_LIST(6, 5)), 6);
    tj_tensor *batch = tj_tuple(x, tj_from_data(context, TJ_INT64, TJ_LIST(6), targets));
    const double *logits = doubles_of(x);
    for (int way = 0; way < 2 * WAY_COUNT; way++) {
        bool under_autocast = way >= WAY_COUNT;
        tj_autocast_begin(context, under_autocast ? TJ_FLOAT16 : TJ_FLOAT32);
        tj_tensor *y = run_as(way % WAY_COUNT, tj_module_new(context), losses, batch);
        tj_autocast_end(context);
        assert_int_equal(tj_dtype_of(y), under_autocast ? TJ_FLOAT32 : TJ_FLOAT16);
        for (int row = 0; row < 6; row++) {
            double total = 0;
            for (int i = 0; i < 5; i++)
                total += exp(logits[5 * row + i]);
            double expected = targets[row] < 0 ? 0 : log(total) - logits[5 * row + targets[row]];
            assert_near(expected, doubles_of(y)[row], under_autocast ? 1e-5 : 1e-3, 1e-6);
        }
    }
}

static tj_tensor *masked_softmaxes(tj_module *m, tj_tensor *x) {
    tj_context *context = tj_module_context(m);
    tj_tensor *scores = tj_matmul(x, x), *mask = tj_full(context, TJ_FLOAT32, TJ_LIST(2), -FLT_MAX);
    tj_tensor *filled = tj_where(tj_ones(context, TJ_BOOL, TJ_LIST(2)), -FLT_MAX, scores);
    tj_tensor *scaled = tj_mul(tj_full_like(scores, 1), -FLT_MAX);
    return tj_tuple(tj_matmul(tj_softmax(filled, 1), x), tj_matmul(tj_softmax(tj_add(scores, mask), 1), x),
                    tj_attention(x, x, x, .mask = mask), tj_attention(x, x, x, .mask = scaled));
}

/* In float32 the mask swallows the scores, which leaves the mean of the rows. */
static void a_wholly_masked_softmax_row_stays_finite(void **state) {
    tj_context *context = ((Fixture *)*state)->context;
    tj_tensor *x = tj_from_data(context, TJ_FLOAT32, TJ_LIST(2, 2), ((float[]){1, -8, 3, -16}));
    for (int way = 0; way < 2 * WAY_COUNT; way++) {
        tj_dtype dtype = way < WAY_COUNT ? TJ_FLOAT16 : TJ_BFLOAT16;
        tj_autocast_begin(context, dtype);
        tj_tensor *ys = run_as(way % WAY_COUNT, tj_module_new(context), masked_softmaxes, x);
        tj_autocast_end(context);
        tj_tensor *expected =
            tj_cast(tj_from_data(context, TJ_FLOAT32, TJ_LIST(2, 2), ((float[]){2, -12, 2, -12})), dtype);
        for (int i = 0; i < 4; i++)
            assert_identical(context, expected, tj_item(ys, i));
    }
}

/* ---- Scopes */

static tj_tensor *in_nested_scopes(tj_module *m, tj_tensor *x) {
    tj_context *context = tj_module_context(m);
    tj_autocast_begin(context, TJ_FLOAT16, .full = "tanh", .widest = "softmax");
    tj_tensor *outer = tj_linear(m, "fc", x, .out = 3);
    tj_autocast_begin(context, TJ_FLOAT32);
    tj_tensor *off = tj_linear(m, "fc", x, .out = 3);
    tj_autocast_begin(context, TJ_BFLOAT16);
    tj_tensor *inner = tj_linear(m, "fc", x, .out = 3), *inherited = tj_tanh(inner);
    tj_autocast_end(context);
    tj_autocast_end(context);
    tj_tensor *again = tj_softmax(tj_linear(m, "fc", x, .out = 3), 1);
    tj_autocast_end(context);
    return tj_tuple(outer, off, inner, inherited, again, tj_linear(m, "fc", x, .out = 3));
}

static void an_inner_scope_overrides_the_outer_until_it_ends(void **state) {
    tj_context *context = ((Fixture *)*state)->context;
    const tj_dtype expected[] = {TJ_FLOAT16, TJ_FLOAT32, TJ_BFLOAT16, TJ_FLOAT32, TJ_FLOAT16, TJ_FLOAT32};
    tj_module *m = tj_module_new(context);
    tj_tensor *x = tj_randn(context, TJ_FLOAT32, TJ_LIST(2, 4));
    tj_tensor *eager = run_as(EAGER, m, in_nested_scopes, x),
              *traced = run_as(INTERPRETED, m, in_nested_scopes, x);
    for (int i = 0; i < COUNT_OF(expected); i++) {
        assert_int_equal(tj_dtype_of(tj_item(eager, i)), expected[i]);
        assert_identical(context, tj_item(eager, i), tj_item(traced, i));
    }
    assert_identical(context, tj_item(eager, 5), tj_item(eager, 1));
}

static tj_tensor *ends_the_callers_scope(tj_module *m, tj_tensor *x) {
    tj_autocast_end(tj_module_context(m));
    return x;
}

static void misused_scopes_are_errors(void **state) {
    tj_context *context = ((Fixture *)*state)->context;
    assert_false(tj_autocast_begin(context, TJ_INT8));
    tj_autocast_end(context);
    assert_call_refused(context, !tj_context_error(context), TJ_ERROR_ARGUMENT, "not int8");
    assert_false(tj_autocast_begin(context, TJ_FLOAT16, .low = "mat_mul"));
    tj_autocast_end(context);
    assert_call_refused(context, !tj_context_error(context), TJ_ERROR_ARGUMENT, "there is no op \"mat_mul\"");
    tj_autocast_end(context);
    assert_call_refused(context, !tj_context_error(context), TJ_ERROR_ARGUMENT, "has begun no scope");

    tj_autocast_begin(context, TJ_FLOAT16);
    assert_null(
        tj_apply(tj_module_new(context), ends_the_callers_scope, tj_ones(context, TJ_FLOAT32, TJ_SCALAR)));
    assert_call_refused(context, !tj_context_error(context), TJ_ERROR_ARGUMENT, "has begun no scope");
    for (int i = 0; i < 100; i++)
        tj_autocast_begin(context, TJ_BFLOAT16);
    for (int i = 0; i < 100; i++)
        tj_autocast_end(context);
    assert_call_refused(context, !tj_context_error(context), TJ_ERROR_LIMIT, "64 deep");
    assert_int_equal(tj_autocast_dtype(context), TJ_FLOAT16);
}

static tj_tensor *squared(tj_module *m, tj_tensor *x) {
    (void)m;
    return tj_matmul(x, x);
}

static tj_tensor *is_small(tj_module *m, tj_tensor *x) {
    (void)m;
    return tj_lt(x, 100);
}

static tj_tensor *squared_until_large(tj_module *m, tj_tensor *x) {
    return tj_while(m, is_small, squared, tj_if(m, is_small(m, x), squared, NULL, x));
}

static void control_flow_carries_float32(void **state) {
    tj_context *context = ((Fixture *)*state)->context;
    tj_autocast_begin(context, TJ_FLOAT16);
    for (int way = 0; way < WAY_COUNT; way++) {
        tj_tensor *y = run_as(way, tj_module_new(context), squared_until_large,
                              tj_full(context, TJ_FLOAT32, TJ_LIST(1, 1), 3));
        /* 3 to the 8th is 6561, and float16 counts in fours there. */
        assert_identical(context, tj_full(context, TJ_FLOAT32, TJ_LIST(1, 1), 6560), y);
    }
}

/* ---- Functions */

static tj_tensor *gated(tj_module *m, tj_tensor *x) {
    return tj_mul(x, tj_sigmoid(tj_linear(tj_add_type(m, "Gate"), "inner", x, .out = 64)));
}

/* A type derived from Linear. */
static tj_tensor *head(tj_module *m, tj_tensor *x) {
    return tj_linear(tj_add_type(m, "Head"), NULL, x, .out = 4);
}

static tj_tensor *network(tj_module *m, tj_tensor *x) {
    x = tj_relu(tj_batch_norm(m, "bn", tj_conv(m, "conv", x, .out = 4, .kernel = 3, .padding = 1)));
    x = tj_layer_norm(m, "ln", tj_mul(tj_reshape(x, TJ_LIST(-1, 64)), 0.5));
    return tj_log_softmax(head(tj_child(m, "head"), gated(tj_child(m, "gate"), x)), 1);
}

static tj_tensor *images(tj_context *context, int count) {
    return tj_randn(context, TJ_FLOAT32, TJ_LIST(count, 2, 4, 4));
}

static tj_tensor *eager_in(tj_dtype dtype, tj_module *m, tj_tensor *x) {
    tj_autocast_begin(tj_module_context(m), dtype);
    tj_tensor *y = tj_apply(m, network, x);
    tj_autocast_end(tj_module_context(m));
    return y;
}

static void scopes_and_the_pass_give_the_same_bits(void **state) {
    tj_context *context = ((Fixture *)*state)->context;
    tj_module *m = tj_module_new(context);
    tj_tensor *x = images(context, 3), *other = images(context, 5);
    for (tj_dtype dtype = TJ_FLOAT16; dtype <= TJ_BFLOAT16; dtype++) {
        tj_function *cast =
            tj_autocast(tj_compile(tj_trace(m, network, x, .retrace = true), .device = TJ_REFERENCE), dtype);
        tj_autocast_begin(context, dtype);
        tj_function *traced = tj_compile(tj_trace(m, network, x, .retrace = true), .device = TJ_REFERENCE);
        tj_autocast_end(context);
        /* The second shape is traced when the scope has long ended. */
        for (int i = 0; i < 2; i++) {
            tj_tensor *input = i ? other : x, *eager = eager_in(dtype, m, input);
            assert_identical(context, eager, tj_call(traced, input));
            assert_identical(context, eager, tj_call(cast, input));
        }
        double error = tj_number(tj_amax(tj_abs(tj_sub(eager_in(dtype, m, x), tj_apply(m, network, x)))));
        assert_true(error > 0 && error < (dtype == TJ_FLOAT16 ? 0.004 : 0.03));
    }
}

static tj_tensor *product_then_call(tj_module *m, tj_tensor *x) {
    return tj_call(tj_module_user(m), tj_matmul(x, x));
}

static void a_function_runs_as_it_was_made(void **state) {
    tj_context *context = ((Fixture *)*state)->context;
    tj_tensor *x = tj_full(context, TJ_FLOAT32, TJ_LIST(1, 1), 100);
    for (int retrace = 0; retrace < 2; retrace++) {
        tj_function *plain = tj_compile(tj_trace(tj_module_new(context), squared, x, .retrace = retrace),
                                        .device = TJ_REFERENCE);
        tj_autocast_begin(context, TJ_FLOAT16);
        for (int way = EAGER; way <= INTERPRETED; way++)
            assert_near(1e8,
                        tj_number(run_as(way, tj_module_new(context, .user = plain), product_then_call, x)),
                        0, 0);
        tj_autocast_end(context);
    }
}

static void a_check_reports_the_error_against_float32(void **state) {
    tj_context *context = ((Fixture *)*state)->context;
    const tj_check_report *report = tj_check(tj_module_new(context), network, images(context, 3),
                                             .autocast = TJ_FLOAT16, .runs = 1, .device = TJ_CPU);
    assert_true(report && report->passed && report->reimported_error == 0);
    assert_true(report->autocast_error > 1e-5 && report->autocast_error < 1e-2);
    report = tj_check(tj_module_new(context), network, images(context, 3), .autocast = TJ_BFLOAT16,
                      .tolerance = 1e-4);
    assert_true(report && !report->passed);
    assert_non_null(strstr(report->message, "bfloat16 differs from float32"));
}

static tj_tensor *overflowing(tj_module *m, tj_tensor *x) {
    tj_tensor *masked = tj_softmax(tj_where(tj_gt(x, 0), -INFINITY, tj_matmul(x, x)), 1);
    x = tj_linear(m, "fine", tj_add(x, masked), .out = 2, .init = TJ_CONSTANT(100));
    return tj_relu(tj_linear(m, "huge", x, .out = 2, .init = TJ_CONSTANT(100)));
}

static void a_check_names_the_first_op_that_overflows(void **state) {
    tj_context *context = ((Fixture *)*state)->context;
    tj_tensor *x = tj_from_data(context, TJ_FLOAT32, TJ_LIST(2, 2), ((float[]){9, -1, -1, 9}));
    const tj_check_report *report =
        tj_check(tj_module_new(context), overflowing, x, .autocast = TJ_FLOAT16, .runs = 1);
    assert_true(report && !report->passed);
    assert_string_equal(report->stage, "autocast");
    assert_string_equal(report->module, "huge");
    assert_non_null(strstr(report->message, "float16 overflows at linear"));
    report = tj_check(tj_module_new(context), overflowing, x, .autocast = TJ_BFLOAT16, .runs = 1);
    assert_true(report && report->passed);
}

/* ---- Converted weights */

static tj_module *built_network(tj_context *context) {
    tj_module *m = tj_module_new(context);
    tj_apply(m, network, images(context, 1));
    return m;
}

/* A letter for each of conv, bn, ln, gate.inner and head: h for half precision, f for float32. */
static void assert_dtypes(tj_module *m, const char *expected) {
    const char *names[] = {"conv.bias", "bn.running_var", "ln.weight", "gate.inner.weight", "head.weight"};
    char found[COUNT_OF(names) + 1] = {0};
    for (int i = 0; i < COUNT_OF(names); i++)
        found[i] = tj_dtype_of(tj_weight(m, names[i])) == TJ_FLOAT32 ? 'f' : 'h';
    assert_string_equal(found, expected);
}

static void each_form_of_exclusion_keeps_its_modules(void **state) {
    tj_context *context = ((Fixture *)*state)->context;
    tj_module *m = built_network(context);
    tj_module *list[] = {tj_child(m, "conv"), tj_child(m, "head")};
    const struct {
        tj_convert_options options;
        const char *dtypes;
    } forms[] = {
        {{.keep = NULL}, "hffhh"},
        {{.keep = tj_child(m, "gate")}, "hfffh"},
        {{.keep_list = list, .keep_count = 2}, "fffhf"},
        {{.keep_names = "conv.bias,gate"}, "ffffh"},
        {{.keep_types = "Head"}, "hffhf"},
        {{.keep_types = "Linear"}, "hffff"},
        {{.keep_types = "Conv, Gate"}, "ffffh"},
    };
    for (int i = 0; i < COUNT_OF(forms); i++) {
        tj_convert_options options = forms[i].options;
        options.struct_size = sizeof options;
        assert_true(tj_convert_weights_with(m, TJ_FLOAT16, &options));
        assert_dtypes(m, forms[i].dtypes);
        assert_non_null(eager_in(TJ_FLOAT16, m, images(context, 2)));
        assert_true(tj_convert_weights(m, TJ_FLOAT32));
        assert_dtypes(m, "fffff");
    }
}

static void a_failed_conversion_changes_nothing(void **state) {
    tj_context *context = ((Fixture *)*state)->context;
    tj_module *m = built_network(context);
    assert_call_refused(context, tj_convert_weights(m, TJ_FLOAT16, .keep_types = "Liner"), TJ_ERROR_ARGUMENT,
                        "no module has the type \"Liner\"");
    assert_call_refused(context, tj_convert_weights(m, TJ_FLOAT16, .keep = tj_module_new(context)),
                        TJ_ERROR_ARGUMENT, "not part of this one");
    assert_call_refused(context, tj_convert_weights(tj_module_new(context), TJ_FLOAT16), TJ_ERROR_ARGUMENT,
                        "no weights yet");
    assert_dtypes(m, "fffff");
}

static void a_weight_that_would_overflow_stays_float32(void **state) {
    tj_module *m = tj_module_new(((Fixture *)*state)->context);
    tj_tensor *mask = tj_buffer(m, "mask", TJ_LIST(2), .init = TJ_CONSTANT(-FLT_MAX));
    tj_tensor *infinite = tj_buffer(m, "infinite", TJ_LIST(2), .init = TJ_CONSTANT(-INFINITY));
    assert_true(tj_convert_weights(m, TJ_BFLOAT16));
    assert_int_equal(tj_dtype_of(mask), TJ_FLOAT32);
    assert_int_equal(tj_dtype_of(infinite), TJ_BFLOAT16);
}

static long saved_size(tj_function *function, const char *path) {
    struct stat status;
    assert_true(tj_save(function, path));
    assert_int_equal(stat(path, &status), 0);
    return status.st_size;
}

static void a_converted_model_is_saved_once_in_half_precision(void **state) {
    tj_context *context = ((Fixture *)*state)->context;
    tj_module *m = built_network(context);
    tj_tensor *x = images(context, 2), *expected = eager_in(TJ_FLOAT16, m, x);
    tj_function *plain = tj_compile(tj_trace(m, network, x), .device = TJ_REFERENCE);
    TestPath path = scratch_path("half.tjm");
    long full_size = saved_size(plain, path.text);

    assert_true(tj_convert_weights(m, TJ_FLOAT16));
    assert_call_refused(context, tj_call(plain, x), TJ_ERROR_GUARD, "has become float16");
    assert_true(saved_size(tj_autocast(plain, TJ_FLOAT16), path.text) < full_size - 64 * 64);
    tj_function *loaded = tj_compile(tj_load(context, path.text), .device = TJ_REFERENCE);
    assert_dtypes(tj_function_module(loaded), "hffhh");
    assert_int_equal(tj_count(tj_parameters(tj_function_module(loaded))), tj_count(tj_parameters(m)));
    assert_identical(context, expected, tj_call(loaded, x));
}

static void a_graph_tells_which_untyped_weights_are_a_norms(void **state) {
    static const char text[] =
        "graph forward(%x: f32[2, 2], parameter %w: f32[2, 2], parameter %scale: f32[2]) {"
        "  %h = linear(%x, %w) %y = layer_norm(%h, %scale) {axis = 1} return %y }"
        " parameter w: f32[2, 2] = 1 parameter scale: f32[2]";
    tj_function *function = tj_load_memory(((Fixture *)*state)->context, text, sizeof text - 1);
    tj_module *m = tj_function_module(function);
    assert_true(tj_convert_weights(m, TJ_FLOAT16, .function = function));
    assert_int_equal(tj_dtype_of(tj_weight(m, "w")), TJ_FLOAT16);
    assert_int_equal(tj_dtype_of(tj_weight(m, "scale")), TJ_FLOAT32);
}

static tj_tensor *small_loss(tj_module *m, tj_tensor *x) {
    return tj_sum(tj_layer_norm(m, "norm", tj_linear(m, "fc", x, .out = 2)));
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    for (long refused = 1, made = 1; refused <= made; refused++) {
        CountingAllocator counts = {.refused_call = refused};
        tj_context *context =
            tj_context_new(.allocator = counting_allocator(&counts), .device = TJ_REFERENCE);
        tj_module *m = tj_module_new(context);
        tj_tensor *x = tj_ones(context, TJ_FLOAT32, TJ_LIST(1, 2));
        tj_function *plain = tj_trace(m, small_loss, x, .retrace = true);
        tj_convert_weights(m, TJ_FLOAT16, .keep_names = "fc.bias", .function = plain);
        tj_call(tj_autocast(plain, TJ_FLOAT16, .full = "relu"), x);
        tj_autocast_begin(context, TJ_FLOAT16);
        bool done = tj_train_step(tj_trainer_new(m, small_loss, x), x, 0.5) != NULL;
        tj_autocast_end(context);
        assert_int_equal(done, !tj_context_error(context));
        if (!done) assert_int_equal(tj_context_error(context)->status, TJ_ERROR_MEMORY);
        tj_context_free(context);
        assert_int_equal(counts.live, 0);
        made = counts.made + !done;
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(gelu_in_float16_is_accurate),
        CONTEXT_TEST(layer_norm_runs_in_float32),
        CONTEXT_TEST(unreduced_nll_in_float16_ignores_its_index),
        CONTEXT_TEST(a_wholly_masked_softmax_row_stays_finite),
        CONTEXT_TEST(an_inner_scope_overrides_the_outer_until_it_ends),
        CONTEXT_TEST(misused_scopes_are_errors),
        CONTEXT_TEST(control_flow_carries_float32),
        CONTEXT_TEST(scopes_and_the_pass_give_the_same_bits),
        CONTEXT_TEST(a_function_runs_as_it_was_made),
        CONTEXT_TEST(a_check_reports_the_error_against_float32),
        CONTEXT_TEST(a_check_names_the_first_op_that_overflows),
        CONTEXT_TEST(each_form_of_exclusion_keeps_its_modules),
        CONTEXT_TEST(a_failed_conversion_changes_nothing),
        CONTEXT_TEST(a_weight_that_would_overflow_stays_float32),
        CONTEXT_TEST(a_converted_model_is_saved_once_in_half_precision),
        CONTEXT_TEST(a_graph_tells_which_untyped_weights_are_a_norms),
        cmocka_unit_test(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
