/* Exporting traced and imported functions to ONNX, through the public API. */
#include "tests/serialize/exported.h"

#include "tracer/core/tracer.h"

#include <string.h>
#include <tracejit.h>

static tj_context *new_context(void **state) {
    return tj_context_new(.device = TJ_REFERENCE, .allocator = ((Env *)*state)->allocator);
}

static Exported exported_with(tj_function *function, tj_context *context, const tj_onnx_options *options) {
    TestPath path = scratch_path("model.onnx");
    assert_ok(context_env(context), tj_export_onnx_with(function, path.text, options));
    return open_exported(context_env(context), path.text);
}

static tj_tensor *normalized_loss(tj_module *m, tj_tensor *input) {
    tj_tensor *logits = tj_layer_norm(m, "norm", tj_item(input, 0));
    return tj_nll_loss(tj_log_softmax(logits, 1), tj_item(input, 1));
}

static void a_norm_and_a_loss_are_one_node_each(void **state) {
    tj_context *context = new_context(state);
    tj_tensor *example = tj_tuple(tj_placeholder(context, TJ_FLOAT32, TJ_LIST(20, 5, 10, 10)),
                                  tj_placeholder(context, TJ_INT64, TJ_LIST(20, 10, 10)));
    Exported exported = exported_with(
        tj_trace(tj_module_new(context, .training = true), normalized_loss, example), context, NULL);
    assert_int_equal(count_nodes(&exported, "LayerNormalization"), 1);
    assert_int_equal(count_nodes(&exported, "SoftmaxCrossEntropyLoss"), 1);
    assert_int_equal(exported.graph->n_node, 2);
    close_exported(&exported);
    tj_context_free(context);
}

static tj_tensor *three_sums(tj_module *m, tj_tensor *x) {
    (void)m;
    return tj_add(tj_add(tj_add(x, 1), 10), 100);
}

static bool subtract_first(tj_graph *graph, void *calls) {
    ++*(int *)calls;
    tj_node *node = tj_first_node(graph);
    while (node && strcmp(tj_node_op(node), "add") != 0)
        node = tj_next_node(graph, node);
    tj_node *sub = tj_insert(graph, node, "sub",
                             (tj_value *[]){tj_node_input(node, 0), tj_node_input(node, 1)}, 2, NULL);
    return tj_replace(graph, tj_node_result(node, 0), tj_node_result(sub, 0)) && tj_erase(graph, node);
}

static void a_users_pass_runs_once_on_traced_and_imported_models(void **state) {
    tj_context *context = new_context(state);
    tj_tensor *zero = tj_zeros(context, TJ_FLOAT32, TJ_LIST(1));
    tj_function *traced = tj_trace(tj_module_new(context), three_sums, zero);
    assert_ok(context_env(context), tj_save(traced, scratch_path("plain.onnx").text));
    tj_function *functions[] = {traced, tj_load(context, scratch_path("plain.onnx").text)};
    for (int i = 0; i < COUNT_OF(functions); i++) {
        int calls = 0;
        tj_pass pass = {"subtract", subtract_first, &calls};
        Exported exported = exported_with(functions[i], context,
                                          TJ_OPTIONS(tj_onnx_options, .passes = &pass, .pass_count = 1));
        assert_int_equal(calls, 1);
        assert_int_equal(count_nodes(&exported, "Sub"), 1);
        assert_int_equal(count_nodes(&exported, "Add"), 2);
        assert_true(tj_number(tj_call(tj_load(context, scratch_path("model.onnx").text), zero)) == 109);
        assert_true(tj_number(tj_call(functions[i], zero)) == 111);
        close_exported(&exported);
    }
    tj_context_free(context);
}

static tj_tensor *one_layer(tj_module *m, tj_tensor *x) {
    return tj_linear(m, "fc", x, .out = 5);
}

static void converted_weights_are_exported_once_in_half_precision(void **state) {
    tj_context *context = new_context(state);
    tj_module *module = tj_module_new(context);
    tj_function *function = tj_trace(module, one_layer, tj_placeholder(context, TJ_FLOAT32, TJ_LIST(2, 3)));
    tj_convert_weights(module, TJ_FLOAT16);
    Exported exported = exported_with(tj_autocast(function, TJ_FLOAT16), context, NULL);
    assert_int_equal(exported.graph->n_initializer, 2);
    for (int i = 0; i < 2; i++)
        assert_int_equal(exported.graph->initializer[i]->data_type, onnx_element_type(TJ_FLOAT16));
    const Onnx__NodeProto *product = first_node(&exported, "Gemm");
    assert_string_equal(product->input[1], "fc.weight");
    assert_string_equal(declared_type(&exported, product->output[0]).text, "10[2, 5]");
    close_exported(&exported);
    tj_context_free(context);
}

static void a_model_without_weights_takes_them_from_safetensors(void **state) {
    tj_context *context = new_context(state);
    TestPath weights = scratch_path("weights.safetensors"), path = scratch_path("model.onnx");
    tj_tensor *x = tj_randn(context, TJ_FLOAT32, TJ_LIST(2, 3));
    tj_module *whole = tj_module_new(context);
    tj_tensor *expected = tj_apply(whole, one_layer, x);
    tj_save_weights(whole, weights.text);

    tj_function *hollow =
        tj_trace(tj_module_new(context, .shape_only = true), one_layer, tj_dynamic(x, 0, "batch"));
    assert_false(tj_export_onnx(hollow, path.text));
    assert_error(context_env(context), TJ_ERROR_ARGUMENT, "weight \"fc.weight\" has only a shape");
    tj_export_onnx(hollow, path.text, .weights = weights.text);
    tj_function *loaded = tj_load(context, path.text);
    tj_tensor *actual = tj_call(loaded, x);
    assert_ok(context_env(context), actual);
    assert_string_equal(tj_function_input(loaded, 0)->axis_names[0], "batch");
    assert_memory_equal(tj_data(expected), tj_data(actual), 2 * 5 * sizeof(float));
    tj_context_free(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(a_norm_and_a_loss_are_one_node_each),
        ENV_TEST(a_users_pass_runs_once_on_traced_and_imported_models),
        ENV_TEST(converted_weights_are_exported_once_in_half_precision),
        ENV_TEST(a_model_without_weights_takes_them_from_safetensors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
