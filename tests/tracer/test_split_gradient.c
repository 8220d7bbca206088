/* Gradients in two calls, and inputs that become weights. Expected values are worked out by hand. */
#include "tests/tracer/fixture.h"

#include <string.h>

static const tj_device devices[] = {TJ_REFERENCE, TJ_CPU};

/* Calls the backward function on what it names among `known`. */
static tj_tensor *call_by_name(tj_function *function, tj_tensor *known) {
    tj_tensor *inputs = tj_empty_tuple(tj_context_of(known));
    for (int i = 0; i < tj_function_input_count(function); i++)
        inputs = tj_tuple(inputs, tj_find(known, tj_function_input(function, i)->name));
    return tj_call(function, inputs);
}

static tj_tensor *run_script(tj_module *module, tj_tensor *input) {
    return tj_script_apply(module, tj_module_user(module), input);
}

static tj_function *traced(tj_context *context, tj_device device, const char *text, tj_tensor *example) {
    tj_module *module = tj_module_new(context, .user = tj_script_new(context, text));
    return tj_compile(tj_trace(module, run_script, example, .writes_inputs = true), .device = device);
}

static int count_in_listing(tj_function *function, const char *word) {
    int count = 0;
    for (const char *at = tj_function_listing(function, TJ_LISTING_GRAPH); (at = strstr(at, word)); at++)
        count++;
    return count;
}

static void the_backward_call_repeats_no_product(void **state) {
    tj_context *c = ((Fixture *)*state)->context;
    tj_tensor *x = tj_named(tj_reshape(vector(c, 1, 2), TJ_LIST(1, 2)), "x");
    tj_tensor *w = tj_named(tj_reshape(vector(c, 1, -1, 2, -3), TJ_LIST(2, 2)), "w");
    for (int i = 0; i < COUNT_OF(devices); i++) {
        tj_function *function = traced(
            c, devices[i], "def f(x, w):\n    return {'y': (x @ w).relu().square()}\n", tj_tuple(x, w));
        tj_split split = tj_split_gradient(function, .names = (const char *[]){"w"}, .name_count = 1);
        tj_tensor *results = tj_call(split.forward, tj_tuple(x, w));
        assert_tensor(c, tj_find(results, "y"), 25, 0);
        assert_int_equal(tj_count(results), 2);
        tj_tensor *seed = tj_named(tj_reshape(vector(c, 3, 7), TJ_LIST(1, 2)), "y.seed");
        tj_tensor *gradients = call_by_name(split.backward, tj_tuple(x, results, seed));
        assert_int_equal(tj_count(gradients), 1);
        assert_tensor(c, tj_find(gradients, "w.grad"), 30, 0, 60, 0);
        assert_int_equal(count_in_listing(split.backward, "matmul"), 1);
        assert_call_refused(
            c, tj_split_gradient(function, .names = (const char *[]){"v"}, .name_count = 1).forward,
            TJ_ERROR_ARGUMENT, "no input or weight \"v\"");
    }
}

static void an_unused_output_hides_its_infinite_slope(void **state) {
    static const char text[] = "def f(x):\n"
                               "    return {'count': (x > 0).sum(), 'root': x.sqrt(), 'square': x * x}\n";
    tj_context *c = ((Fixture *)*state)->context;
    tj_tensor *x = tj_named(vector(c, 0, 4), "x");
    for (int i = 0; i < COUNT_OF(devices); i++) {
        tj_function *function = traced(c, devices[i], text, x);
        tj_tensor *known =
            tj_tuple(x, tj_call(tj_split_gradient(function).forward, x),
                     tj_named(vector(c, 0, 7), "root.seed"), tj_named(vector(c, 1, 3), "square.seed"));
        tj_split split =
            tj_split_gradient(function, .unused = (const char *[]){"count", "root"}, .unused_count = 2);
        assert_tensor(c, tj_find(call_by_name(split.backward, known), "x.grad"), 0, 24);
        assert_call_refused(
            c, tj_split_gradient(function, .unused = (const char *[]){"y"}, .unused_count = 1).forward,
            TJ_ERROR_ARGUMENT, "no output \"y\"");
    }
}

static void sizes_loops_and_overwritten_inputs_cross(void **state) {
    static const char text[] = "def f(x, scale):\n"
                               "    y = (x * scale)[x > 0]\n"
                               "    scale.add_(10)\n"
                               "    while y.sum() < 20:\n"
                               "        y = y * 2\n"
                               "    return {'y': y}\n";
    tj_context *c = ((Fixture *)*state)->context;
    for (int i = 0; i < COUNT_OF(devices); i++) {
        tj_tensor *example = tj_tuple(tj_dynamic(vector(c, 0, 0), 0, "n"), vector(c, 0));
        tj_split split = tj_split_gradient(traced(c, devices[i], text, example));
        tj_tensor *x = tj_named(vector(c, 1, -5, 2), "x"), *scale = vector(c, 2);
        tj_tensor *results = tj_call(split.forward, tj_tuple(x, scale));
        assert_tensor(c, tj_find(results, "y"), 8, 16);
        assert_tensor(c, scale, 12);
        tj_tensor *known = tj_tuple(tj_named(x, tj_function_input(split.forward, 0)->name), results,
                                    tj_named(vector(c, 1, 10), "y.seed"));
        tj_tensor *gradients = call_by_name(split.backward, known);
        assert_tensor(c, tj_item(gradients, 0), 8, 0, 80);
        assert_tensor(c, tj_item(gradients, 1), 84);
    }
}

static void bound_inputs_are_weights(void **state) {
    tj_context *c = ((Fixture *)*state)->context;
    tj_tensor *x = tj_named(vector(c, 1, 2), "x"), *w = tj_named(vector(c, 3, 4), "w");
    for (int i = 0; i < COUNT_OF(devices); i++) {
        tj_function *function =
            traced(c, devices[i], "def f(x, w):\n    return {'y': x * w * w}\n", tj_tuple(x, w));
        tj_function *bound = tj_bind(function, w);
        assert_int_equal(tj_function_input_count(bound), 1);
        assert_tensor(c, tj_call(bound, x), 9, 32);
        assert_true(tj_set_weights(tj_function_module(bound), tj_named(vector(c, 5, 6), "w")));
        tj_split split = tj_split_gradient(bound);
        tj_tensor *results = tj_call(split.forward, x);
        assert_tensor(c, tj_find(results, "y"), 25, 72);
        tj_tensor *gradients =
            call_by_name(split.backward, tj_tuple(x, results, tj_named(vector(c, 1, 1), "y.seed")));
        assert_tensor(c, tj_find(gradients, "w.grad"), 10, 24);
        assert_tensor(c, w, 3, 4);
    }
}

static void binding_refuses_what_does_not_fit(void **state) {
    tj_context *c = ((Fixture *)*state)->context;
    tj_tensor *x = tj_named(vector(c, 1, 2), "x"), *w = tj_named(vector(c, 3, 4), "w");
    tj_function *function =
        traced(c, TJ_REFERENCE, "def f(x, w):\n    return x.add_(w) * 2\n", tj_tuple(x, w));
    assert_call_refused(c, tj_bind(function, x), TJ_ERROR_ARGUMENT, "writes to input \"x\"");
    assert_call_refused(c, tj_bind(function, tj_tuple(w, w)), TJ_ERROR_ARGUMENT, "no input \"w\" left");
    assert_call_refused(c, tj_bind(function, vector(c, 1, 2)), TJ_ERROR_ARGUMENT, "needs the name");
    assert_call_refused(c, tj_bind(function, tj_named(vector(c, 1), "w")), TJ_ERROR_ARGUMENT,
                        "the weight is f32[1]");
    assert_call_refused(c, tj_bind(function, NULL), TJ_ERROR_ARGUMENT, "NULL");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(the_backward_call_repeats_no_product),
        CONTEXT_TEST(an_unused_output_hides_its_infinite_slope),
        CONTEXT_TEST(sizes_loops_and_overwritten_inputs_cross),
        CONTEXT_TEST(bound_inputs_are_weights),
        CONTEXT_TEST(binding_refuses_what_does_not_fit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
