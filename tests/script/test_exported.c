/* torch.export's programs: the archives that make_archives.py wrote, and JSON written by hand.
 * tests/interop/sweep/programs.py holds many more against PyTorch. */
#include "tests/script/contexts.h"

#include <string.h>
#include <tracejit.h>

#define ARCHIVE(name) TEST_SOURCE_FOLDER "/script/archives/" name

static tj_tensor *rows(tj_context *context, int64_t count) {
    return tj_from_data(context, TJ_FLOAT32, TJ_LIST(count, 2),
                        ((const float[]){1, 1, -1, 7, 0, 0, 0, 0, 0, 0}));
}

static void an_archive_states_its_inputs_and_guards_their_range(void **state) {
    tj_context *context = new_context(state);
    tj_function *model = tj_load(context, ARCHIVE("exported.pt2"));
    assert_string_equal(tj_function_input(model, 0)->name, "x");
    assert_int_equal(tj_function_input(model, 0)->shape[0], -1);
    assert_elements(elements(context, tj_call(model, rows(context, 1))), 0, 13, 27);
    assert_elements(elements(context, tj_call(model, rows(context, 2))), 0, 13, 27, 23, 45);
    assert_null(tj_call(model, rows(context, 5)));
    assert_error(context_env(context), TJ_ERROR_GUARD, "axis 0 of \"x\" of at most 4");
    assert_null(tj_call(model, tj_zeros(context, TJ_FLOAT32, TJ_LIST(1, 3))));
    assert_error(context_env(context), TJ_ERROR_ARGUMENT, "[1, 3]");
    assert_int_equal(tj_function_statistic(model, TJ_STATISTIC_GRAPHS), 1);

    tj_function *fixed = tj_reload(model, tj_named(tj_placeholder(context, TJ_FLOAT32, TJ_LIST(3, 2)), "x"));
    assert_int_equal(tj_function_output(fixed, 0)->shape[0], 3);
    assert_null(tj_reload(model, tj_named(rows(context, 1), "y")));
    assert_error(context_env(context), TJ_ERROR_ARGUMENT, "no input \"y\"");
    assert_null(tj_method(model, "limit"));
    assert_error(context_env(context), TJ_ERROR_ARGUMENT, "no method \"limit\"");
    tj_context_free(context);
}

static void weights_keep_their_names_and_have_gradients(void **state) {
    tj_context *context = new_context(state);
    tj_function *model = tj_load(context, ARCHIVE("exported.pt2"));
    tj_module *module = tj_function_module(model);
    assert_true(tj_has_type(tj_child(module, "fc"), "Linear"));
    tj_tensor *gradients = tj_call(tj_gradient(model), rows(context, 2));
    assert_elements(elements(context, tj_find(gradients, "fc.weight.grad")), 0, 0, 8, 0, 8);
    tj_load_weights(module, ARCHIVE("state.pt"));
    assert_elements(elements(context, tj_call(model, rows(context, 1))), 0, 26, 54);
    tj_load_weights(module, ARCHIVE("exported.pt2"));
    assert_elements(elements(context, tj_call(model, rows(context, 1))), 0, 13, 27);
    tj_context_free(context);
}

static void older_archives_have_pickled_weights(void **state) {
    static const char *const paths[] = {ARCHIVE("exported_2.7.pt2"), ARCHIVE("exported_2.8.pt2")};
    tj_context *context = new_context(state);
    for (int i = 0; i < COUNT_OF(paths); i++) {
        tj_function *model = tj_load(context, paths[i]);
        assert_elements(elements(context, tj_call(model, rows(context, 2))), 0, 13, 27, 23, 45);
        assert_string_equal(tj_metadata(tj_function_module(model), "labels.txt", NULL), "cat\ndog\n");
    }
    tj_context_free(context);
}

static void a_functional_program_keeps_state_and_control_flow(void **state) {
    tj_context *context = new_context(state);
    tj_function *model = tj_load(context, ARCHIVE("steps.pt2"));
    tj_tensor *first = tj_call(model, rows(context, 2));
    assert_elements(elements(context, tj_find(first, "total")), 0, 0, 8);
    assert_elements(elements(context, tj_find(first, "small")), 0, 0.125, 0.125, -0.125, 0.875);
    tj_tensor *second = tj_call(model, tj_mul(rows(context, 1), -3));
    assert_elements(elements(context, tj_find(second, "total")), 0, -3, 5);
    assert_elements(elements(context, tj_find(second, "small")), 0, 0.75, 0.75);
    tj_context_free(context);
}

static void calls_that_break_an_assertion_leave_nothing_behind(void **state) {
    tj_context *context = new_context(state);
    tj_function *model = tj_load(context, ARCHIVE("few.pt2"));
    for (int i = 1; i < 4; i++) {
        assert_null(tj_call(model, tj_full(context, TJ_FLOAT32, TJ_LIST(2, 2), i)));
        assert_error(context_env(context), TJ_ERROR_GUARD, "<= 3");
    }
    assert_elements(elements(context, tj_call(model, rows(context, 2))), 0, 1, 1, 7);
    assert_int_equal(tj_function_statistic(model, TJ_STATISTIC_GRAPHS), 1);
    tj_context_free(context);
}

static void a_vmap_takes_any_number_of_samples(void **state) {
    tj_context *context = new_context(state);
    tj_function *model = tj_load(context, ARCHIVE("mapped.pt2"));
    assert_elements(elements(context, tj_call(model, rows(context, 2))), 0, 2, 6, 6, 50);
    assert_elements(elements(context, tj_call(model, rows(context, 3))), 0, 2, 6, 0, 6, 50, 0, 0, 0, 0);
    assert_int_equal(tj_function_statistic(model, TJ_STATISTIC_GRAPHS), 1);
    tj_context_free(context);
}

static void what_a_vmap_leaves_behind_is_not_taken_for_none(void **state) {
    tj_context *context = new_context(state);
    assert_null(tj_load(context, ARCHIVE("escaping.pt2")));
    assert_error(context_env(context), TJ_ERROR_UNSUPPORTED, "is made inside a vmap");
    tj_context_free(context);
}

static void a_lowered_program_keeps_the_checks_that_tokens_order(void **state) {
    tj_context *context = new_context(state);
    tj_function *model = tj_load(context, ARCHIVE("inverse.pt2"));
    assert_elements(elements(context, tj_call(model, rows(context, 2))), 0, 0.875, -0.125, 0.125, 0.125);
    assert_null(tj_call(model, tj_ones(context, TJ_FLOAT32, TJ_LIST(2, 2))));
    assert_error(context_env(context), TJ_ERROR_ARGUMENT, "singular");
    tj_context_free(context);
}

/* ---- A program by hand: y = x * w, for x of 2 * s elements. Here ' stands for ", and ` for '. */

static const char bare[] =
    "{'graph_module': {'graph': {"
    "  'inputs': [{'as_tensor': {'name': 'p'}}, {'as_tensor': {'name': 'x'}}],"
    "  'nodes': [{'target': 'torch.ops.aten.mul.Tensor', 'outputs': [{'as_tensor': {'name': 'y'}}],"
    "    'inputs': [{'name': 'self', 'arg': {'as_tensor': {'name': 'x'}}, 'kind': 1},"
    "               {'name': 'other', 'arg': {'as_tensor': {'name':'p'}}, 'kind': 1}],"
    "    'metadata': {'stack_trace': 'File \\'/a/net.py\\', line 7, in f', 'nn_module_stack': "
    "'a,,N;b,scale,m.S'}}],"
    "  'outputs': [{'as_tensor': {'name':  'y'}}],"
    "  'tensor_values': {'p': {'dtype': 7, 'sizes': []},"
    "    'x': {'dtype': 7, 'sizes': [{'as_expr': {'expr_str': 'Mul(Integer(2), Symbol(`s`))', 'hint': "
    "{'as_int': 4}}}]},"
    "    'y': {'dtype':7, 'sizes': [{'as_expr': {'expr_str': 'Add(Symbol(`s`), Symbol(`s`))'}}]}}},"
    " 'signature': {'input_specs': [{'parameter': {'parameter_name': 'scale.w'}}, {'user_input': {}}],"
    "   'output_specs': [{'user_output': {}}]}},"
    " 'guards_code': ['L[`flat_args`][0].size()[0] != 6'], 'schema_version': {'major': 8, 'minor': 20}}";

static tj_function *load_changed(tj_context *context, const char *old, const char *replacement) {
    const char *at = strstr(bare, old);
    assert_non_null(at);
    SCRATCH_TEXT(json, context_env(context));
    text_format(&json, "%.*s%s%s", (int)(at - bare), bare, replacement, at + strlen(old));
    for (size_t i = 0; i < json.length; i++)
        json.bytes[i] = json.bytes[i] == '\'' ? '"' : json.bytes[i] == '`' ? '\'' : json.bytes[i];
    return tj_load_memory(context, json.bytes, json.length);
}

static tj_tensor *call_on_ones(tj_context *context, tj_function *model, int64_t count) {
    return tj_call(model, tj_ones(context, TJ_FLOAT32, TJ_LIST(count)));
}

static tj_function *with_weight(tj_context *context, tj_function *model) {
    tj_set_weights(tj_function_module(model),
                   tj_named(tj_full(context, TJ_FLOAT32, TJ_SCALAR, 3), "scale.w"));
    return model;
}

static void a_bare_program_is_given_its_weights(void **state) {
    tj_context *context = new_context(state);
    tj_function *model = load_changed(context, "", "");
    assert_null(call_on_ones(context, model, 2));
    assert_error(context_env(context), TJ_ERROR_ARGUMENT, "scale.w");
    assert_elements(elements(context, call_on_ones(context, with_weight(context, model), 2)), 0, 3, 3);
    assert_null(call_on_ones(context, model, 3));
    assert_error(context_env(context), TJ_ERROR_GUARD, "exported for an axis 0 of \"x\" that is 2 * ");
    assert_null(call_on_ones(context, model, 6));
    assert_error(context_env(context), TJ_ERROR_GUARD, "size()[0] != 6");
    tj_context_free(context);
}

static bool like_the_first(const tj_shape_call *call) {
    call->outputs[0] = call->inputs[0];
    return true;
}

static bool shift(const tj_kernel_call *call) {
    const float *x = call->inputs[0].data, *by = call->inputs[1].data;
    for (int64_t i = 0; i < call->inputs[0].shape[0]; i++)
        ((float *)call->outputs[0].data)[i] = x[i] + *by;
    return true;
}

static void a_node_may_call_a_custom_op(void **state) {
    tj_context *context = new_context(state);
    tj_register_op(context, "mine.shift", .shape = like_the_first, .kernel = shift, .inputs = 2);
    tj_function *model = with_weight(context, load_changed(context, "aten.mul.Tensor", "mine.shift.default"));
    assert_elements(elements(context, call_on_ones(context, model, 2)), 0, 4, 4);
    tj_context_free(context);
}

static void a_guard_calls_nothing(void **state) {
    tj_context *context = new_context(state);
    tj_function *model = with_weight(context, load_changed(context, "!= 6", "!= torch.ones(3).sum()"));
    assert_elements(elements(context, call_on_ones(context, model, 4)), 0, 3, 3, 3, 3);
    assert_null(call_on_ones(context, model, 2));
    assert_error(context_env(context), TJ_ERROR_GUARD, "is not understood");
    tj_context_free(context);
}

static void faults_are_named_with_their_place(void **state) {
    static const struct {
        const char *old, *replacement;
        tj_status status;
        const char *words;
    } cases[] = {
        {"'major': 8", "'major': 9", TJ_ERROR_UNSUPPORTED, "version 9 of torch.export's schema"},
        {"aten.mul.Tensor", "mine.blur.default", TJ_ERROR_UNSUPPORTED,
         "net.py:7: mine.blur.default is not supported"},
        {"torch.ops.aten.mul.Tensor", "builtins.print", TJ_ERROR_UNSUPPORTED,
         "builtins.print is not supported"},
        {"aten.mul.Tensor", "higher_order.cond", TJ_ERROR_FORMAT, "does not take these arguments"},
        {"'dtype':7", "'dtype':8", TJ_ERROR_FORMAT,
         "node 0 (aten.mul.Tensor at net.py:7, of \"scale\"): \"y\" comes out as f32[4], but the program "
         "records f64[4]"},
        {"Add(Symbol(`s`), Symbol(`s`))", "Add(Symbol(`s`), Integer(1))", TJ_ERROR_FORMAT, "records f32[3]"},
        {"'dtype':7", "'dtype':33", TJ_ERROR_UNSUPPORTED, "\"y\": the schema's scalar type 33"},
        {"'dtype':7", "'layout': 1, 'dtype':7", TJ_ERROR_UNSUPPORTED, "torch.strided"},
        {"'name':'p'", "'name':'y'", TJ_ERROR_FORMAT, "\"y\" is used before it is defined"},
        {"{'as_tensor': {'name':'p'}}", "{'as_custom_obj': {}}", TJ_ERROR_UNSUPPORTED, "as_custom_obj"},
        {"{'as_tensor': {'name':'p'}}", "{'as_int': 9223372036854775808}", TJ_ERROR_FORMAT, "64 bits"},
        {", 'kind': 1}]", "}]", TJ_ERROR_UNSUPPORTED, "\"other\" does not say whether it goes by position"},
        {"'sizes': []", "'sizes': [{'as_int': -1}]", TJ_ERROR_FORMAT, "not negative"},
        {"Mul(Integer(2), Symbol(`s`))", "Mul(Symbol(`s`), Symbol(`t`))", TJ_ERROR_UNSUPPORTED,
         "does not follow"},
        {"{'user_input': {}}", "{'token': {}}", TJ_ERROR_UNSUPPORTED, "token"},
        {"ops.aten.mul.Tensor", "_functorch.predispatch._add_batch_dim", TJ_ERROR_FORMAT, "outside a map"},
        {"ops.aten.mul.Tensor", "_functorch.predispatch._vmap_increment_nesting", TJ_ERROR_FORMAT,
         "has no end"},
        {", {'user_input': {}}", "", TJ_ERROR_FORMAT, "\"input_specs\" has 1 items, but the graph has 2"},
        {"{'user_output': {}}", "{'buffer_mutation': {'buffer_name': 'b'}}", TJ_ERROR_FORMAT,
         "\"b\", which is no input"},
    };
    tj_context *context = new_context(state);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        assert_null(load_changed(context, cases[i].old, cases[i].replacement));
        assert_error(context_env(context), cases[i].status, cases[i].words);
    }
    tj_context_free(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(an_archive_states_its_inputs_and_guards_their_range),
        ENV_TEST(weights_keep_their_names_and_have_gradients),
        ENV_TEST(older_archives_have_pickled_weights),
        ENV_TEST(a_functional_program_keeps_state_and_control_flow),
        ENV_TEST(calls_that_break_an_assertion_leave_nothing_behind),
        ENV_TEST(a_vmap_takes_any_number_of_samples),
        ENV_TEST(what_a_vmap_leaves_behind_is_not_taken_for_none),
        ENV_TEST(a_lowered_program_keeps_the_checks_that_tokens_order),
        ENV_TEST(a_bare_program_is_given_its_weights),
        ENV_TEST(a_node_may_call_a_custom_op),
        ENV_TEST(a_guard_calls_nothing),
        ENV_TEST(faults_are_named_with_their_place),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
