/* Every op and layer of the public API against PyTorch: eagerly, traced with a dynamic axis, and
 * differentiated. */
#include "ir/verify.h"
#include "tests/results.h"
#include "tests/tracer/fixture.h"
#include "tracer/function/function.h"

#include <string.h>

static const char *const input_names[] = {"x", "y", "p", "n", "image", "classes"};

#define CASE(name, python, ...)                                                            \
    static tj_tensor *case_##name(tj_module *m, tj_tensor *in) {                           \
        tj_tensor *x = tj_item(in, 0), *y = tj_item(in, 1), *p = tj_item(in, 2);           \
        tj_tensor *n = tj_item(in, 3), *image = tj_item(in, 4), *classes = tj_item(in, 5); \
        (void)m, (void)x, (void)y, (void)p, (void)n, (void)image, (void)classes;           \
        return __VA_ARGS__;                                                                \
    }
#include "tests/tracer/cases.def"
#undef CASE

static const struct {
    const char *name;
    tj_forward forward;
} cases[] = {
#define CASE(name, ...) {#name, case_##name},
#include "tests/tracer/cases.def"
#undef CASE
};

static tj_tensor *part_of_case(tj_tensor *all, const char *name, const char *part) {
    Label prefix = {0};
    label_append(&prefix, "%s/%s/", name, part);
    return expected_under(all, prefix.text);
}

static tj_tensor *case_inputs(tj_tensor *all) {
    tj_tensor *stored = expected_under(all, "input/"), *inputs = tj_empty_tuple(tj_context_of(all));
    for (int i = 0; i < COUNT_OF(input_names); i++) {
        tj_tensor *input = tj_find(stored, input_names[i]);
        inputs = tj_tuple(inputs, strcmp(input_names[i], "y") == 0 ? input : tj_dynamic(input, 0, "batch"));
    }
    return inputs;
}

static tj_tensor *seeds_for(tj_tensor *outputs) {
    tj_context *context = tj_context_of(outputs);
    tj_tensor *seeds = tj_empty_tuple(context);
    for (int i = 0; i < tj_count(outputs); i++) {
        tj_tensor *output = tj_item(outputs, i);
        if (!dtype_is(tj_dtype_of(output), DTYPE_FLOAT)) continue;
        const Array *array = tensor_array(output);
        tj_tensor *places = tj_cast(tj_arange(context, array->count), array->dtype);
        seeds = tj_tuple(seeds, tj_reshape(tj_cos(places), tj_integers(array->shape, array->rank)));
    }
    return seeds;
}

/* An expected tensor with a name is looked up by that, and one without by its position. */
static void check_results(const char *name, tj_tensor *expected, tj_tensor *actual, bool gradients) {
    for (int i = 0; i < tj_count(expected); i++) {
        tj_tensor *item = tj_item(expected, i);
        const char *key = tj_name(item);
        const Array *wanted = tensor_array(item),
                    *got = tensor_array(key ? tj_find(actual, key) : tj_item(actual, i));
        assert_ok(context_env(tj_context_of(item)), wanted && got);
        Label complaint;
        if (!result_agrees(wanted, got, rounding_allowance(wanted->dtype, gradients), &complaint))
            fail_msg("%s, result %d: %s", name, i, complaint.text);
    }
}

typedef enum Way { EAGERLY, TRACED, DIFFERENTIATED } Way;

static void check_case(tj_tensor *all, const char *name, tj_forward forward, Way way) {
    tj_context *context = tj_context_of(all);
    tj_module *module = tj_module_new(context, .training = strncmp(name, "training_", 9) == 0);
    tj_set_weights(module, part_of_case(all, name, "weight"));
    tj_tensor *inputs = case_inputs(all), *expected = part_of_case(all, name, "output");
    assert_true(tj_count(expected) > 0);
    tj_function *function = way == EAGERLY ? NULL : tj_trace(module, forward, inputs);
    if (way != EAGERLY)
        assert_ok(context_env(context),
                  function && graph_verify(context_env(context), function_bound_graph(function)->graph));
    tj_tensor *gradients = part_of_case(all, name, "gradient");
    if (way != DIFFERENTIATED) {
        tj_tensor *actual = function ? tj_call(function, inputs) : tj_apply(module, forward, inputs);
        check_results(name, expected, actual, false);
        assert_int_equal(tj_count(actual), tj_count(expected));
        check_results(name, part_of_case(all, name, "buffer"), tj_buffers(module), false);
    } else if (tj_count(gradients)) {
        check_results(name, gradients,
                      tj_call(tj_gradient(function, .seeds = true), tj_tuple(inputs, seeds_for(expected))),
                      true);
    }
}

static void check_all(Fixture *fixture, Way way) {
    tj_tensor *all = load_expected(fixture->context);
    tj_scope scope = tj_scope_begin(fixture->context);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        check_case(all, cases[i].name, cases[i].forward, way);
        tj_scope_end(scope, NULL);
    }
}

static void eager_ops_match_pytorch(void **state) {
    check_all(*state, EAGERLY);
}

static void traced_ops_match_pytorch(void **state) {
    check_all(*state, TRACED);
}

static void gradients_match_pytorch(void **state) {
    check_all(*state, DIFFERENTIATED);
}

static void an_error_names_the_line_the_op_and_the_shapes(void **state) {
    Fixture *f = *state;
    tj_linear(f->module, "fc1", tj_zeros(f->context, TJ_FLOAT32, TJ_LIST(5, 320)), .out = 50);
    tj_tensor *wide = tj_zeros(f->context, TJ_FLOAT32, TJ_LIST(5, 321));
    const char *here = TJ_HERE, *y = (void *)tj_relu(tj_linear(f->module, "fc1", wide, .out = 50));
    assert_null(y);
    assert_null(tj_add(wide, wide));
    Label message = {0};
    label_append(&message, "%s: linear \"fc1\": input [5, 321] does not match weight [50, 320]", here);
    assert_string_equal(tj_context_error(f->context)->message, message.text);
    tj_clear_error(f->context);
    assert_non_null(tj_add(wide, wide));
}

static void bad_arguments_are_refused(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    tj_tensor *x = tj_zeros(c, TJ_FLOAT32, TJ_LIST(2, 3, 4));
#define REFUSED(call, words) assert_call_refused(c, call, TJ_ERROR_ARGUMENT, words)
    REFUSED(tj_add(x, vector(c, 1, 2)), "add: ");
    REFUSED(tj_add(x, (tj_tensor *)NULL), "a tensor is NULL");
    REFUSED(tj_relu(tj_tuple(x, x)), "got a tuple of 2");
    REFUSED(tj_item(tj_tuple(x, x), 2), "no item 2");
    REFUSED(tj_unary_at(NULL, "frobnicate", x), "frobnicate: there is no such op");
    REFUSED(tj_softmax(x, 3), "axis 3 is out of range");
    REFUSED(tj_sum(x, .axes = TJ_LIST(0, -3)), "given twice");
    REFUSED(tj_reshape(x, TJ_LIST(5, -1)), "does not divide");
    REFUSED(tj_reshape(x, TJ_LIST(-1, -1)), "could be anything");
    REFUSED(tj_reshape(x, TJ_LIST(2.5, 2)), "must be an integer");
    REFUSED(tj_select(x, 1, 3), "index 3 is out of range");
    REFUSED(tj_squeeze(x, 0), "does not have extent 1");
    REFUSED(tj_split(x, TJ_LIST(1, 1), 1), "do not add up");
    REFUSED(tj_index_select(x, 0, tj_full(c, TJ_INT64, TJ_LIST(1), 2)), "out of range");
    REFUSED(tj_assign(tj_expand(tj_clone(x), TJ_LIST(2, 2, 3, 4)), x), "expanded view");
    REFUSED(tj_cast(x, (tj_dtype)99), "dtype");
    REFUSED(tj_zeros(c, TJ_FLOAT32, TJ_LIST(-1)), "negative");
    REFUSED(tj_conv(f->module, "conv", x, .out = 2), "conv \"conv\": the option `kernel`");
    REFUSED(tj_linear(NULL, "fc", x, .out = 2), "the module is NULL");
    REFUSED(tj_mse_loss(x, vector(c, 1, 2, 3, 4)), "differ in shape");
    REFUSED(tj_number(x) != 0, "not one number");
    REFUSED(tj_assert(tj_gt(x, 0), "x must be positive"), "x must be positive");
#undef REFUSED
    assert_call_refused(c, tj_zeros(c, TJ_FLOAT32, TJ_LIST(INT64_MAX, INT64_MAX)), TJ_ERROR_LIMIT, "");
}

static void options_of_other_releases_are_understood_or_refused(void **state) {
    Fixture *f = *state;
    tj_tensor *x = vector(f->context, 1, 2, 3);
    size_t older = sizeof older;
    assert_tensor(f->context, tj_reduce_at(NULL, "sum", x, (const void *)&older), 6);
    struct {
        tj_slice_options known;
        int64_t added;
    } newer = {{sizeof newer, .step = 2}};
    assert_tensor(f->context, tj_slice_at(NULL, x, 0, TJ_NONE, TJ_NONE, &newer.known), 1, 3);
    newer.added = 1;
    assert_call_refused(f->context, tj_slice_at(NULL, x, 0, TJ_NONE, TJ_NONE, &newer.known),
                        TJ_ERROR_UNSUPPORTED, "does not have");
}

static void a_number_is_compared_without_wrapping(void **state) {
    tj_context *c = ((Fixture *)*state)->context;
    tj_tensor *bytes = tj_cast(vector(c, 44, 255), TJ_UINT8);
    assert_tensor(c, tj_lt(bytes, 300), 1, 1);
    assert_tensor(c, tj_eq(-1, bytes), 0, 0);
    assert_call_refused(c, tj_clamp(bytes, 0, 300), TJ_ERROR_ARGUMENT, "300 does not fit uint8");
}

static void random_numbers_have_their_distributions(void **state) {
    tj_context *c = ((Fixture *)*state)->context;
    tj_tensor *normal = tj_randn(c, TJ_FLOAT32, TJ_LIST(10000)),
              *dice = tj_randint(c, -2, 4, TJ_LIST(100, 100));
    assert_within(tj_number(tj_mean(normal)), 0, 0.04);
    assert_within(tj_number(tj_std(normal)), 1, 0.03);
    assert_within(tj_number(tj_mean(tj_rand_like(normal))), 0.5, 0.012);
    assert_tensor(c, tj_stack(tj_tuple(tj_amin(dice), tj_amax(dice)), 0), -2, 3);
    assert_within(tj_number(tj_mean(dice)), 0.5, 0.07);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(eager_ops_match_pytorch),
        CONTEXT_TEST(traced_ops_match_pytorch),
        CONTEXT_TEST(gradients_match_pytorch),
        CONTEXT_TEST(an_error_names_the_line_the_op_and_the_shapes),
        CONTEXT_TEST(bad_arguments_are_refused),
        CONTEXT_TEST(options_of_other_releases_are_understood_or_refused),
        CONTEXT_TEST(a_number_is_compared_without_wrapping),
        CONTEXT_TEST(random_numbers_have_their_distributions),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
