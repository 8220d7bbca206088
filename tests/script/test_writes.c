/* What a script writes to its inputs and to an archive's weights, on each way that it can be called. */
#include "tests/script/contexts.h"

#include <string.h>
#include <tracejit.h>
#include <tracejit/script.h>

static tj_tensor *pair(tj_context *context, float first, float second) {
    return tj_from_data(context, TJ_FLOAT32, TJ_LIST(2), ((const float[]){first, second}));
}

static tj_function *accumulator(tj_context *context) {
    return tj_script_function(tj_script_new(context, "def f(total, x):\n"
                                                     "    total += x\n"
                                                     "    assert total.sum() < 100, 'too much'\n"
                                                     "    return total * 2\n"),
                              .inputs = tj_tuple(pair(context, 0, 0), pair(context, 0, 0)));
}

static void a_call_writes_to_its_tensor_and_not_to_a_clone(void **state) {
    tj_context *context = new_context(state);
    tj_function *f = accumulator(context);
    assert_int_equal(tj_function_output_count(f), 1);
    assert_true(tj_function_input(f, 0)->written);
    assert_false(tj_function_input(f, 1)->written);
    tj_tensor *total = pair(context, 1, 2), *before = tj_clone(total);
    assert_elements(elements(context, tj_call(f, tj_tuple(total, before))), 0, 4, 8);
    assert_elements(elements(context, tj_call(f, tj_tuple(tj_named(total, "total"), before))), 0, 6, 12);
    assert_elements(elements(context, total), 0, 3, 6);
    assert_elements(elements(context, before), 0, 1, 2);
    assert_null(tj_call(f, tj_tuple(total, pair(context, 50, 50))));
    assert_error(context_env(context), TJ_ERROR_ARGUMENT, "too much");
    assert_elements(elements(context, total), 0, 3, 6);
    tj_context_free(context);
}

static void a_write_goes_through_a_view_unless_another_input_shares_it(void **state) {
    tj_context *context = new_context(state);
    tj_function *f = accumulator(context);
    tj_tensor *rows = tj_stack(tj_tuple(pair(context, 1, 2), pair(context, 10, 20)), 0);
    assert_non_null(tj_call(f, tj_tuple(tj_select(rows, 0, 0), tj_select(rows, 0, 1))));
    assert_elements(elements(context, rows), 0, 11, 22, 10, 20);
    assert_null(tj_call(f, tj_tuple(tj_select(rows, 0, 0), tj_select(rows, 1, 0))));
    assert_error(context_env(context), TJ_ERROR_ARGUMENT, "shares memory with another input");
    tj_context_free(context);
}

static void a_run_writes_to_its_buffer_and_then_allocates_nothing(void **state) {
    (void)state;
    CountingAllocator counts = {0};
    tj_context *context = tj_context_new(.allocator = counting_allocator(&counts), .threads = 1);
    tj_function *f = accumulator(context);
    float total[] = {1, 2}, x[] = {10, 20}, doubled[2];
    tj_array inputs[] = {{total, TJ_FLOAT32, 1, {2}}, {x, TJ_FLOAT32, 1, {2}}};
    tj_array output = {doubled, TJ_FLOAT32, 1, {2}};
    assert_int_equal(tj_run(f, inputs, 2, &output, 1), TJ_OK);
    long made = counts.made;
    assert_int_equal(tj_run(f, inputs, 2, &output, 1), TJ_OK);
    assert_int_equal(counts.made, made);
    assert_memory_equal(total, ((float[]){21, 42}), sizeof total);
    assert_memory_equal(doubled, ((float[]){42, 84}), sizeof doubled);
    tj_error error;
    inputs[1].data = total;
    assert_int_equal(tj_run(f, inputs, 2, &output, 1, .error = &error), TJ_ERROR_ARGUMENT);
    assert_non_null(strstr(error.message, "overlaps another input"));
    tj_context_free(context);
    assert_int_equal(counts.live, 0);
}

static void the_writes_can_be_outputs_instead(void **state) {
    tj_context *context = new_context(state);
    tj_function *f = tj_compile(accumulator(context), .return_writes = true);
    tj_tensor *total = pair(context, 1, 2), *outputs = tj_call(f, tj_tuple(total, total));
    assert_elements(elements(context, tj_find(outputs, "total.next")), 0, 2, 4);
    assert_elements(elements(context, total), 0, 1, 2);
    /* Another rank needs another graph. */
    tj_tensor *wide = tj_unsqueeze(total, 0);
    assert_elements(elements(context, tj_item(tj_call(f, tj_tuple(wide, wide)), 1)), 0, 2, 4);
    assert_elements(elements(context, total), 0, 1, 2);
    tj_context_free(context);
}

static void a_gradient_takes_no_seed_for_a_write(void **state) {
    tj_context *context = new_context(state);
    tj_tensor *total = pair(context, 1, 2);
    tj_tensor *results = tj_call(tj_gradient(accumulator(context), .seeds = true),
                                 tj_tuple(total, pair(context, 1, 1), pair(context, 3, 5)));
    assert_int_equal(tj_count(results), 3);
    assert_elements(elements(context, tj_find(results, "x.grad")), 0, 6, 10);
    assert_elements(elements(context, total), 0, 2, 3);
    tj_context_free(context);
}

static tj_tensor *call_on_clone(tj_module *module, tj_tensor *x) {
    tj_tensor *total = tj_clone(x);
    tj_call(tj_module_user(module), tj_tuple(total, x));
    return total;
}

static void files_keep_the_write(void **state) {
    const TestPath paths[] = {scratch_path("writes.tjm"), scratch_path("writes.tjir")},
                   onnx = scratch_path("writes.onnx");
    tj_context *context = new_context(state);
    for (int i = 0; i < COUNT_OF(paths); i++) {
        assert_true(tj_save(accumulator(context), paths[i].text));
        tj_function *loaded = tj_load(context, paths[i].text);
        tj_tensor *total = pair(context, 1, 2);
        assert_elements(elements(context, tj_call(loaded, tj_tuple(total, pair(context, 1, 1)))), 0, 4, 6);
        assert_elements(elements(context, total), 0, 2, 3);
        tj_function *outer = tj_trace(tj_module_new(context, .user = loaded), call_on_clone, total);
        assert_elements(elements(context, tj_call(outer, total)), 0, 4, 6);
    }
    assert_true(tj_save(accumulator(context), onnx.text));
    tj_tensor *outputs =
        tj_call(tj_load(context, onnx.text), tj_tuple(pair(context, 1, 2), pair(context, 1, 1)));
    assert_elements(elements(context, tj_find(outputs, "total.next")), 0, 2, 3);
    tj_context_free(context);
}

static tj_tensor *call_on_half(tj_module *module, tj_tensor *x) {
    tj_tensor *total = tj_cast(x, TJ_BFLOAT16);
    tj_autocast_begin(tj_context_of(x), TJ_BFLOAT16);
    tj_call(tj_module_user(module), tj_tuple(total, x));
    tj_autocast_end(tj_context_of(x));
    return tj_cast(total, TJ_FLOAT32);
}

static void a_write_reaches_an_input_that_autocast_widens(void **state) {
    tj_context *context = new_context(state);
    tj_module *module = tj_module_new(context, .user = accumulator(context));
    tj_tensor *x = pair(context, 1, 2);
    assert_elements(elements(context, call_on_half(module, x)), 0, 2, 4);
    assert_elements(elements(context, tj_call(tj_trace(module, call_on_half, x), x)), 0, 2, 4);
    tj_context_free(context);
}

static void a_file_cannot_write_an_output_that_it_lacks(void **state) {
    static const char text[] = "tjir 1\nproperty \"writes:x\" = \"other\"\n"
                               "graph forward(%x: f32[2]) {\n  return %x as y\n}\n";
    tj_context *context = new_context(state);
    assert_null(tj_load_memory(context, text, strlen(text)));
    assert_error(context_env(context), TJ_ERROR_ARGUMENT, "no output \"other\" to write to its input \"x\"");
    tj_context_free(context);
}

static void checks_leave_their_example_alone(void **state) {
    tj_context *context = new_context(state);
    tj_tensor *total = pair(context, 1, 2);
    const tj_check_report *report =
        tj_check_function(accumulator(context), tj_tuple(total, pair(context, 1, 1)));
    assert_ok(context_env(context), report);
    assert_true(report->passed);
    assert_elements(elements(context, total), 0, 1, 2);
    tj_context_free(context);
}

static void a_model_may_be_one_layer_that_works_in_place(void **state) {
    static const char text[] = "model = nn.ReLU(inplace=True)\n";
    tj_context *context = new_context(state);
    tj_tensor *x = pair(context, -1, 2);
    assert_elements(elements(context, tj_call(tj_load_memory(context, text, strlen(text)), x)), 0, 0, 2);
    assert_elements(elements(context, x), 0, 0, 2);
    tj_context_free(context);
}

static void an_archives_weights_keep_their_strides_and_storages(void **state) {
    tj_context *context = new_context(state);
    tj_function *model = tj_load(context, TEST_SOURCE_FOLDER "/script/archives/strided.pt");
    tj_tensor *image = tj_ones(context, TJ_FLOAT32, TJ_LIST(1, 2, 1, 3));
    assert_elements(elements(context, tj_call(model, image)), 0, 14, 14, 14, 14);
    tj_function *count = tj_method(model, "count");
    tj_tensor *x = pair(context, -1, 2);
    assert_non_null(tj_call(count, x));
    assert_elements(elements(context, tj_call(count, x)), 0, 0, 4);
    assert_elements(elements(context, x), 0, 0, 2);
    assert_null(tj_call(count, tj_weight(tj_function_module(model), "head")));
    assert_error(context_env(context), TJ_ERROR_ARGUMENT, "is one of its own weights");
    assert_null(tj_call(tj_method(model, "clash"), x));
    assert_error(context_env(context), TJ_ERROR_UNSUPPORTED,
                 "'tail' cannot be written to, since it shares memory with 'middle'");
    tj_context_free(context);
}

static void a_traced_literal_is_new_on_each_call_and_no_other_constant_changes(void **state) {
    tj_context *context = new_context(state);
    tj_function *model = tj_load(context, TEST_SOURCE_FOLDER "/script/archives/literals.pt");
    for (int call = 0; call < 2; call++)
        assert_elements(elements(context, tj_call(model, pair(context, 1, 2))), 0, -9, -18);
    assert_null(tj_call(tj_method(model, "leak"), pair(context, 1, 2)));
    assert_error(context_env(context), TJ_ERROR_UNSUPPORTED, "make it a buffer");
    tj_context_free(context);
}

static tj_tensor *triple_unseen(tj_module *module, tj_tensor *x) {
    (void)module;
    tj_tensor *y = tj_mul(x, 2), *detached = tj_detach(y);
    tj_assign(detached, tj_mul(detached, 3));
    return y;
}

static void a_write_through_tj_detach_is_invisible_to_gradients(void **state) {
    tj_context *context = new_context(state);
    tj_tensor *x = pair(context, 1, 2);
    tj_tensor *results = tj_call(tj_gradient(tj_trace(tj_module_new(context), triple_unseen, x)), x);
    assert_elements(elements(context, tj_item(results, 0)), 0, 6, 12);
    assert_elements(elements(context, tj_item(results, 1)), 0, 2, 2);
    tj_context_free(context);
}

static tj_tensor *square(tj_module *module, tj_tensor *x) {
    (void)module;
    return tj_mul(x, x);
}

static void no_grad_holds_for_c_code(void **state) {
    tj_context *context = new_context(state);
    tj_script *script = tj_script_new(context, "def f(x):\n"
                                               "    with torch.no_grad():\n"
                                               "        y = square(x)\n"
                                               "    return y + x\n");
    tj_script_define(script, "square", square);
    tj_tensor *x = pair(context, 3, 4);
    tj_tensor *results = tj_call(tj_gradient(tj_script_function(script, .inputs = x)), x);
    assert_elements(elements(context, tj_item(results, 1)), 0, 1, 1);
    tj_context_free(context);
}

static tj_tensor *triple_in_place(tj_module *module, tj_tensor *x) {
    (void)module;
    return tj_assign(x, tj_mul(x, 3));
}

/* Gradients see the second write alone. */
static void no_grad_holds_for_the_writes_of_c_code(void **state) {
    tj_context *context = new_context(state);
    tj_script *script = tj_script_new(context, "def f(x):\n"
                                               "    y = x * 2\n"
                                               "    with torch.no_grad():\n"
                                               "        triple(y)\n"
                                               "    triple(y)\n"
                                               "    return y\n");
    tj_script_define(script, "triple", triple_in_place);
    tj_tensor *x = pair(context, 1, 2);
    tj_tensor *results = tj_call(tj_gradient(tj_script_function(script, .inputs = x)), x);
    assert_elements(elements(context, tj_item(results, 0)), 0, 18, 36);
    assert_elements(elements(context, tj_item(results, 1)), 0, 6, 6);
    tj_context_free(context);
}

static void an_empty_view_does_not_keep_its_base_from_being_stored(void **state) {
    tj_context *context = new_context(state);
    tj_script *script = tj_script_new(context, "def f(x):\n    y = x[None] * 2\n    return y, y[1:]\n");
    tj_function *f = tj_compile(tj_script_function(script), .device = TJ_CPU);
    assert_elements(elements(context, tj_item(tj_call(f, pair(context, 3, 4)), 0)), 0, 6, 8);
    tj_context_free(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(a_call_writes_to_its_tensor_and_not_to_a_clone),
        ENV_TEST(a_write_goes_through_a_view_unless_another_input_shares_it),
        cmocka_unit_test(a_run_writes_to_its_buffer_and_then_allocates_nothing),
        ENV_TEST(the_writes_can_be_outputs_instead),
        ENV_TEST(a_gradient_takes_no_seed_for_a_write),
        ENV_TEST(files_keep_the_write),
        ENV_TEST(a_write_reaches_an_input_that_autocast_widens),
        ENV_TEST(a_file_cannot_write_an_output_that_it_lacks),
        ENV_TEST(checks_leave_their_example_alone),
        ENV_TEST(a_model_may_be_one_layer_that_works_in_place),
        ENV_TEST(an_archives_weights_keep_their_strides_and_storages),
        ENV_TEST(a_traced_literal_is_new_on_each_call_and_no_other_constant_changes),
        ENV_TEST(a_write_through_tj_detach_is_invisible_to_gradients),
        ENV_TEST(no_grad_holds_for_c_code),
        ENV_TEST(no_grad_holds_for_the_writes_of_c_code),
        ENV_TEST(an_empty_view_does_not_keep_its_base_from_being_stored),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
