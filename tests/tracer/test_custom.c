/* Custom ops: eager, traced, compiled, differentiated and in mixed precision. */
#include "tests/tracer/custom_ops.h"
#include "tests/tracer/fixture.h"

#include <string.h>

#define cube(x) tj_custom("test.cube", x)

static tj_context *with_ops(void **state) {
    tj_context *context = ((Fixture *)*state)->context;
    register_test_ops(context, NULL);
    return context;
}

static tj_function *compiled(tj_context *context, tj_forward forward, tj_tensor *example) {
    return tj_compile(tj_trace(tj_module_new(context), forward, example), .device = TJ_CPU, .verify = true);
}

static tj_tensor *weave(tj_module *m, tj_tensor *input) {
    (void)m;
    return tj_custom("test.weave", input);
}

static tj_tensor *just_cube(tj_module *m, tj_tensor *x) {
    (void)m;
    return cube(x);
}

static void eager_calls_have_several_inputs_outputs_and_attributes(void **state) {
    tj_context *c = with_ops(state);
    tj_tensor *a = vector(c, 1, 2), *b = vector(c, 3, 4), *ten = tj_full(c, TJ_FLOAT32, TJ_SCALAR, 10);
    assert_tensor(c, tj_item(weave(NULL, tj_tuple(a, b)), 0), 1, 3, 2, 4);
    assert_tensor(c, tj_item(weave(NULL, tj_tuple(a, b)), 1), 11);
    assert_tensor(c, tj_item(weave(NULL, tj_tuple(a, b, ten)), 1), 21);
    assert_tensor(c, tj_custom("test.cube", tj_flip(a, 0), tj_integer_attribute("scale", 2)), 16, 2);
    assert_tensor(c, tj_custom("test.spell", a), 1, 2, 'A', 3, 4);
    assert_tensor(c,
                  tj_custom("test.spell", a, tj_reals_attribute("weights", (double[]){0.5}, 1),
                            tj_text_attribute("word", "hi"), tj_integers_attribute("sizes", NULL, 0)),
                  1, 2, 'h', 'i', 0.5);
    tj_tensor *shape_only = tj_placeholder(c, TJ_FLOAT32, TJ_LIST(7));
    assert_int_equal(tj_size(tj_item(weave(NULL, tj_tuple(shape_only, shape_only)), 0), 0), 14);
}

static void wrong_calls_name_the_op_and_the_line(void **state) {
    tj_context *c = with_ops(state);
    tj_tensor *a = vector(c, 1, -2);
    assert_call_refused(c, tj_custom("test.none", a), TJ_ERROR_UNSUPPORTED,
                        "\"test.none\" is not registered");
    assert_call_refused(c, cube(tj_arange(c, 2)), TJ_ERROR_ARGUMENT,
                        ": test.cube: it takes float32, not int64");
    assert_call_refused(c, cube(tj_tuple(a, a)), TJ_ERROR_ARGUMENT, "test.cube: takes 1 input, not 2");
    assert_call_refused(c, weave(NULL, a), TJ_ERROR_ARGUMENT, "takes from 2 to 3 inputs, not 1");
    assert_call_refused(c, weave(NULL, tj_tuple(a, vector(c, 1))), TJ_ERROR_ARGUMENT, "the lengths differ");
    assert_call_refused(c, tj_custom("test.root", a), TJ_ERROR_ARGUMENT, ": test.root: element 1 is -2");
    assert_call_refused(c, tj_custom("test.root", a), TJ_ERROR_ARGUMENT, "test_custom.c:");
    assert_call_refused(c, tj_custom("test.cube", a, tj_real_attribute("skale", 1)), TJ_ERROR_ARGUMENT,
                        "test.cube: has no attribute `skale`");
    assert_call_refused(c, tj_custom("test.cube", a, tj_text_attribute("scale", "1")), TJ_ERROR_ARGUMENT,
                        "`scale` must be a number, not a text");
    assert_call_refused(c, tj_custom("test.spell", a, tj_text_attribute("word", NULL)), TJ_ERROR_ARGUMENT,
                        "`word` is NULL");
}

static bool forget_the_output(const tj_shape_call *call) {
    return call->input_count == 1;
}

static void wrong_definitions_are_refused(void **state) {
    tj_context *c = with_ops(state);
    const tj_attribute twice[] = {tj_real_attribute("a", 1), tj_integer_attribute("a", 1)};
    const struct {
        const char *name, *words;
        tj_op_options options;
    } rows[] = {{"cube", "words between dots"},
                {"my..op", "words between dots"},
                {"my.<op>", "words between dots"},
                {NULL, "words between dots"},
                {"ai.onnx.Relu", "ONNX's own"},
                {"test.cube", "the name is taken"},
                {"my.op", "-1 inputs", {.inputs = -1}},
                {"my.op", "declared twice", {.attributes = twice, .attribute_count = 2}}};
    for (int i = 0; i < COUNT_OF(rows); i++) {
        tj_op_options options = rows[i].options;
        options.struct_size = sizeof options;
        options.shape = same_float_type;
        options.kernel = cube_kernel;
        assert_call_refused(c, tj_register_op_with(c, rows[i].name, &options), TJ_ERROR_ARGUMENT,
                            rows[i].words);
    }
    assert_call_refused(c, tj_register_op(c, "my.op", .shape = same_float_type), TJ_ERROR_ARGUMENT,
                        "needs a kernel");
    assert_call_refused(
        c, tj_register_op(c, "my.op", .shape = same_float_type, .kernel = cube_kernel, .outputs = 9),
        TJ_ERROR_LIMIT, "9 outputs; the most is 8");
    tj_register_op(c, "my.op", .shape = forget_the_output, .kernel = cube_kernel);
    assert_call_refused(c, tj_custom("my.op", vector(c, 1)), TJ_ERROR_ARGUMENT, "gave output 0 no dtype");
}

/* min(max((n - 1) / m, 2), n + m), where m is at most 9. */
static bool use_all_arithmetic(const tj_shape_call *call) {
    tj_extent n = call->inputs[0].shape[0], m = call->inputs[0].shape[1];
    tj_extent quotient = tj_extent_div(call, tj_extent_sub(call, n, tj_fixed_extent(1)), m);
    tj_extent length =
        tj_extent_min(call, tj_extent_max(call, quotient, tj_fixed_extent(2)), tj_extent_add(call, n, m));
    call->outputs[0] = (tj_type){TJ_UINT8, 1, {length}};
    return tj_require_at_most(call, m, tj_fixed_extent(9), "too wide");
}

static bool fill_with_ones(const tj_kernel_call *call) {
    memset(call->outputs[0].data, 1, (size_t)call->outputs[0].shape[0]);
    return true;
}

static tj_tensor *count_ones(tj_module *m, tj_tensor *x) {
    (void)m;
    return tj_sum(tj_custom("my.ones", x));
}

static void shape_rules_follow_open_axes(void **state) {
    tj_context *c = with_ops(state);
    tj_register_op(c, "my.ones", .shape = use_all_arithmetic, .kernel = fill_with_ones);
    tj_function *traced =
        tj_trace(tj_module_new(c), count_ones,
                 tj_dynamic(tj_dynamic(tj_zeros(c, TJ_FLOAT32, TJ_LIST(3, 2)), 0, "n"), 1, "m"));
    tj_function *both[] = {traced, tj_compile(traced, .device = TJ_CPU)};
    for (int i = 0; i < 2; i++) {
        assert_tensor(c, tj_call(both[i], tj_zeros(c, TJ_FLOAT32, TJ_LIST(16, 3))), 5);
        assert_tensor(c, tj_call(both[i], tj_zeros(c, TJ_FLOAT32, TJ_LIST(3, 4))), 2);
        assert_tensor(c, tj_call(both[i], tj_zeros(c, TJ_FLOAT32, TJ_LIST(0, 1))), 1);
        tj_status status = i ? TJ_ERROR_GUARD : TJ_ERROR_ARGUMENT;
        assert_call_refused(c, tj_call(both[i], tj_zeros(c, TJ_FLOAT32, TJ_LIST(3, 10))), status, "too wide");
        assert_call_refused(c, tj_call(both[i], tj_zeros(c, TJ_FLOAT32, TJ_LIST(3, 0))), status,
                            "divides by less than 1");
    }
    tj_tensor *open = tj_dynamic(vector(c, 1), 0, "n");
    assert_string_equal(tj_function_output(compiled(c, weave, tj_tuple(open, open)), 0)->axis_names[0],
                        "2 * n");
}

static void a_steady_call_neither_copies_nor_allocates(void **state) {
    Fixture *f = *state;
    CubeLog log = {0};
    register_test_ops(f->context, &log);
    tj_function *function = tj_compile(compiled(f->context, just_cube, vector(f->context, 0, 0)),
                                       .device = TJ_CPU, .profile = true);
    float x[] = {2, 3}, y[2];
    tj_array input = {x, TJ_FLOAT32, 1, {2}}, output = {y, TJ_FLOAT32, 1, {2}};
    assert_int_equal(tj_run(function, &input, 1, &output, 1), TJ_OK);
    long allocations = f->counts.made;
    assert_int_equal(tj_run(function, &input, 1, &output, 1), TJ_OK);
    assert_int_equal(f->counts.made, allocations);
    assert_true(y[0] == 8 && y[1] == 27 && log.input == x && log.output == y && log.calls == 2);
    assert_string_equal(tj_function_profile(function)->ops, "test.cube");
    assert_non_null(
        strstr(tj_function_listing(function, TJ_LISTING_KERNELS), "custom 0: test.cube reads input"));
}

static tj_tensor *repeated_and_unused(tj_module *m, tj_tensor *x) {
    (void)m;
    cube(tj_neg(x));
    return tj_add(tj_add(cube(x), cube(x)), tj_custom("test.cube", x, tj_real_attribute("scale", 10)));
}

static void only_equal_calls_merge(void **state) {
    tj_context *c = ((Fixture *)*state)->context;
    CubeLog log = {0};
    register_test_ops(c, &log);
    assert_tensor(c, tj_call(compiled(c, repeated_and_unused, vector(c, 0)), vector(c, 2)), 96);
    assert_int_equal(log.calls, 2);
}

/* ---- Wherever the op may stand */

static tj_tensor *between_convolutions(tj_module *m, tj_tensor *x) {
    x = tj_conv(m, "first", tj_reshape(x, TJ_LIST(1, 1, 2, -1)), .out = 3, .kernel = 3, .padding = 1);
    x = tj_conv(m, "second", cube(tj_tanh(x)), .out = 1, .kernel = 3, .padding = 1);
    return tj_conv(m, "third", cube(x), .out = 2, .kernel = 3, .padding = 1);
}

static tj_tensor *as_parts_of_a_concatenation(tj_module *m, tj_tensor *x) {
    tj_tensor *rows = tj_reshape(x, TJ_LIST(2, -1)), *shared = cube(x);
    tj_tensor *weight = tj_parameter(m, "weight", TJ_LIST(3), .init = TJ_NORMAL(1));
    return tj_tuple(tj_cat(tj_tuple(x, shared, cube(shared), cube(weight)), 0),
                    tj_cat(tj_tuple(cube(rows), cube(tj_neg(rows))), 1), shared,
                    tj_transpose(cube(rows), 0, 1));
}

static tj_tensor *is_short(tj_module *m, tj_tensor *x) {
    (void)m;
    return tj_lt(tj_dim(x, 0), 20);
}

static tj_tensor *woven_with_its_cube(tj_module *m, tj_tensor *x) {
    return tj_tanh(tj_item(weave(m, tj_tuple(x, cube(x))), 0));
}

static tj_tensor *has_trips_left(tj_module *m, tj_tensor *state) {
    (void)m;
    return tj_gt(tj_item(state, 1), 0);
}

static tj_tensor *cube_once_more(tj_module *m, tj_tensor *state) {
    (void)m;
    return tj_tuple(cube(tj_item(state, 0)), tj_sub(tj_item(state, 1), 1));
}

static tj_tensor *in_branches_and_loops(tj_module *m, tj_tensor *x) {
    tj_tensor *three = tj_full(tj_context_of(x), TJ_INT64, TJ_SCALAR, 3);
    x = tj_if(m, tj_gt(tj_sum(x), 0), just_cube, NULL, x);
    return tj_tuple(tj_while(m, is_short, woven_with_its_cube, x),
                    tj_item(tj_while(m, has_trips_left, cube_once_more, tj_tuple(tj_cos(x), three)), 0));
}

static tj_tensor *on_a_size_that_depends_on_data(tj_module *m, tj_tensor *x) {
    tj_tensor *places = tj_select(tj_nonzero(tj_gt(x, 0.3)), 1, 0), *chosen = tj_index_select(x, 0, places);
    return tj_tuple(weave(m, tj_tuple(chosen, cube(chosen), tj_sum(x))), cube(tj_slice(x, 0, 0, 0)));
}

static tj_tensor *some_samples(void *user, tj_context *context, int run) {
    (void)user;
    return tj_sub(tj_rand(context, TJ_FLOAT32, TJ_LIST(4 * run)), 0.4 * run);
}

static void the_check_passes_wherever_the_op_stands(void **state) {
    tj_context *c = with_ops(state);
    const tj_forward models[] = {between_convolutions, as_parts_of_a_concatenation, in_branches_and_loops,
                                 on_a_size_that_depends_on_data};
    for (int i = 0; i < COUNT_OF(models); i++) {
        const tj_check_report *report = tj_check(
            tj_module_new(c), models[i], tj_dynamic(vector(c, 0.5F, -0.25F, 1, 0.75F, 0, -0.5F), 0, "n"),
            .device = TJ_CPU, .gradients = true, .make_input = some_samples, .tolerance = 1e-4,
            .difference_step = 1e-3);
        if (!report || !report->passed)
            fail_msg("model %d: %s", i, report ? report->message : tj_context_error(c)->message);
        assert_true(report->runs == 3 && report->gradient_error >= 0);
    }
}

/* ---- Gradients */

static tj_tensor *woven_only(tj_module *m, tj_tensor *input) {
    return tj_square(tj_item(weave(m, input), 0));
}

static void gradients_are_the_rules(void **state) {
    tj_context *c = with_ops(state);
    tj_tensor *a = tj_dynamic(vector(c, 1, 2), 0, "n"), *b = tj_dynamic(vector(c, 3, 4), 0, "n");
    tj_tensor *both = tj_call(tj_gradient(compiled(c, weave, tj_tuple(a, b))), tj_tuple(a, b));
    assert_tensor(c, tj_item(both, 2), 1 + 3, 1 + 4);
    assert_tensor(c, tj_item(both, 3), 1 + 1, 1 + 2);
    assert_tensor(c, tj_item(tj_apply_gradient(tj_module_new(c), woven_only, tj_tuple(a, b), NULL), 2), 6, 8);

    /* The second function sums x^3 and 3 x^2, so its slope is 3 x^2 + 6 x. */
    tj_tensor *twice = tj_call(tj_gradient(tj_gradient(compiled(c, just_cube, a))), a);
    assert_tensor(c, tj_item(twice, 1), 3, 12);
    assert_tensor(c, tj_item(twice, 2), 9, 24);
}

static bool give_one_element(const tj_gradient_call *call) {
    call->input_gradients[0] = tj_sum(call->output_gradients[0]);
    return true;
}

static bool give_noise(const tj_gradient_call *call) {
    call->input_gradients[0] = tj_rand_like(call->inputs[0]);
    return true;
}

static bool give_up(const tj_gradient_call *call) {
    return tj_op_fail(call->error, "not today");
}

static tj_tensor *apply_named_op(tj_module *m, tj_tensor *x) {
    return tj_custom(tj_module_user(m), x);
}

static void a_missing_or_wrong_gradient_is_an_error(void **state) {
    tj_context *c = with_ops(state);
    const struct {
        char *name;
        bool (*rule)(const tj_gradient_call *);
        tj_status status;
        const char *words;
    } rows[] = {{"my.none", NULL, TJ_ERROR_UNSUPPORTED, "the gradient of my.none: none is registered"},
                {"my.small", give_one_element, TJ_ERROR_ARGUMENT, "gives f32[] for input 0, which is f32[2]"},
                {"my.noisy", give_noise, TJ_ERROR_UNSUPPORTED, "weights or random numbers"},
                {"my.failing", give_up, TJ_ERROR_ARGUMENT, "the gradient of my.failing: not today"}};
    for (int i = 0; i < COUNT_OF(rows); i++) {
        tj_register_op(c, rows[i].name, .shape = same_float_type, .kernel = cube_kernel,
                       .gradient = rows[i].rule);
        tj_function *traced =
            tj_trace(tj_module_new(c, .user = rows[i].name), apply_named_op, vector(c, 1, 2));
        assert_call_refused(c, tj_gradient(traced), rows[i].status, rows[i].words);
    }
}

static bool give_a_fifth_too_little(const tj_gradient_call *call) {
    call->input_gradients[0] = tj_mul(call->output_gradients[0], tj_mul(tj_square(call->inputs[0]), 2.4));
    return true;
}

static void differences_find_a_rule_that_does_not_fit_the_kernel(void **state) {
    tj_context *c = with_ops(state);
    const tj_attribute scale = tj_real_attribute("scale", 1);
    tj_register_op(c, "my.cube", .shape = same_float_type, .kernel = cube_kernel,
                   .gradient = give_a_fifth_too_little, .attributes = &scale, .attribute_count = 1);
    tj_tensor *x = tj_randn(c, TJ_FLOAT32, TJ_LIST(1000));
    tj_module *wrong = tj_module_new(c, .user = "my.cube"), *right = tj_module_new(c, .user = "test.cube");
    assert_true(tj_check(right, apply_named_op, x, .difference_step = 1e-3)->passed);
    const tj_check_report *report = tj_check(wrong, apply_named_op, x, .difference_step = 1e-3);
    assert_false(report->passed);
    assert_string_equal(report->stage, "differences");
    assert_string_equal(report->op, "my.cube");
}

static bool give_the_wrong_sign(const tj_gradient_call *call) {
    call->input_gradients[0] = tj_mul(call->output_gradients[0], tj_mul(tj_square(call->inputs[0]), -3));
    return true;
}

static void a_rule_is_held_against_differences_by_default_at_any_scale(void **state) {
    tj_context *c = with_ops(state);
    const tj_attribute scale = tj_real_attribute("scale", 1);
    tj_register_op(c, "my.cube", .shape = same_float_type, .kernel = cube_kernel,
                   .gradient = give_the_wrong_sign, .attributes = &scale, .attribute_count = 1);
    tj_module *wrong = tj_module_new(c, .user = "my.cube"), *right = tj_module_new(c, .user = "test.cube");
    const double sizes[] = {1e-8, 1, 1e8};
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        tj_tensor *x = tj_mul(tj_randn(c, TJ_FLOAT32, TJ_LIST(5)), sizes[i]);
        assert_true(tj_check(right, apply_named_op, x)->passed);
        assert_string_equal(tj_check(wrong, apply_named_op, x)->stage, "differences");
        assert_true(tj_check(wrong, apply_named_op, x, .no_differences = true)->passed);
    }
}

static tj_tensor *count_then_take_roots(tj_module *m, tj_tensor *x) {
    tj_tensor *calls = tj_buffer(m, "calls", TJ_LIST(2));
    tj_assign(calls, tj_add(calls, 1));
    return tj_sum(
        tj_mul(tj_custom("test.root", x), cube(tj_parameter(m, "w", TJ_SCALAR, .init = TJ_CONSTANT(1)))));
}

static void a_kernel_that_fails_leaves_the_state_alone(void **state) {
    tj_context *c = with_ops(state);
    tj_module *m = ((Fixture *)*state)->module;
    tj_trainer *trainer = tj_trainer_new(m, count_then_take_roots, vector(c, 0, 0), .device = TJ_CPU);
    assert_call_refused(c, tj_train_step(trainer, vector(c, 4, -9), 0.01), TJ_ERROR_ARGUMENT,
                        "test.root: element 1 is -9");
    assert_tensor(c, tj_weight(m, "calls"), 0, 0);
    assert_tensor(c, tj_train_step(trainer, vector(c, 4, 9), 0.01), 5);
    assert_tensor(c, tj_weight(m, "w"), 1 - 0.01 * 5 * 3);
}

/* ---- Mixed precision, and other targets */

static bool same_type(const tj_shape_call *call) {
    call->outputs[0] = call->inputs[0];
    return true;
}

static bool note_dtype(const tj_kernel_call *call) {
    *(tj_dtype *)call->user = call->inputs[0].dtype;
    memcpy(call->outputs[0].data, call->inputs[0].data, tj_dtype_size(call->inputs[0].dtype));
    return true;
}

static tj_tensor *after_a_product(tj_module *m, tj_tensor *x) {
    return cube(
        tj_custom("my.spy", tj_linear(m, "fc", x, .out = 1, .no_bias = true, .init = TJ_CONSTANT(1))));
}

static void autocast_gives_half_precision_only_to_ops_that_take_it(void **state) {
    tj_context *c = with_ops(state);
    tj_module *m = ((Fixture *)*state)->module;
    tj_dtype seen = TJ_DTYPE_DEFAULT;
    tj_register_op(c, "my.spy", .shape = same_type, .kernel = note_dtype, .user = &seen, .takes_half = true);
    tj_tensor *x = vector(c, 40, 60);
    tj_autocast_begin(c, TJ_BFLOAT16);
    assert_tensor(c, tj_apply(m, after_a_product, x), 1e6);
    tj_autocast_end(c);
    assert_int_equal(seen, TJ_BFLOAT16);
    tj_function *traced = tj_compile(tj_trace(m, after_a_product, x), .device = TJ_CPU);
    assert_tensor(c, tj_call(tj_autocast(traced, TJ_FLOAT16, .low = "custom"), x), 1e6);
    assert_int_equal(seen, TJ_FLOAT16);
}

static void the_gpu_refuses_by_name(void **state) {
    tj_context *c = with_ops(state);
    tj_function *function = tj_compile(compiled(c, just_cube, vector(c, 1)), .device = TJ_CUDA);
    assert_call_refused(c, tj_function_listing(function, TJ_LISTING_CUDA), TJ_ERROR_UNSUPPORTED,
                        "test.cube: a custom op's kernel is a C function");
}

static void a_pass_can_insert_one(void **state) {
    tj_context *c = with_ops(state);
    tj_graph *graph = tj_graph_of(compiled(c, just_cube, vector(c, 2)));
    tj_value *old = tj_graph_output(graph, 0);
    assert_string_equal(tj_node_attributes(graph, tj_value_node(old)),
                        "callee = \"test.cube\" {scale = 1.0}");
    tj_node *node = tj_insert(graph, NULL, "custom", &old, 1, "callee = \"test.cube\" {scale = 0.5}");
    tj_replace(graph, old, tj_node_result(node, 0));
    assert_tensor(c, tj_call(tj_graph_function(graph), vector(c, 2)), 256);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(eager_calls_have_several_inputs_outputs_and_attributes),
        CONTEXT_TEST(wrong_calls_name_the_op_and_the_line),
        CONTEXT_TEST(wrong_definitions_are_refused),
        CONTEXT_TEST(shape_rules_follow_open_axes),
        CONTEXT_TEST(a_steady_call_neither_copies_nor_allocates),
        CONTEXT_TEST(only_equal_calls_merge),
        CONTEXT_TEST(the_check_passes_wherever_the_op_stands),
        CONTEXT_TEST(gradients_are_the_rules),
        CONTEXT_TEST(a_missing_or_wrong_gradient_is_an_error),
        CONTEXT_TEST(differences_find_a_rule_that_does_not_fit_the_kernel),
        CONTEXT_TEST(a_rule_is_held_against_differences_by_default_at_any_scale),
        CONTEXT_TEST(a_kernel_that_fails_leaves_the_state_alone),
        CONTEXT_TEST(autocast_gives_half_precision_only_to_ops_that_take_it),
        CONTEXT_TEST(the_gpu_refuses_by_name),
        CONTEXT_TEST(a_pass_can_insert_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
