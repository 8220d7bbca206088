/* `export` to ONNX, and `roundtrip --via onnx`. */
#include "tests/cli/command.h"
#include "tests/serialize/exported.h"

static void bert_has_twelve_layer_norms(void **state) {
    shell_output("tracejit export bert -o bert.onnx");
    Exported exported = open_exported(*state, scratch_path("bert.onnx").text);
    assert_int_equal(count_nodes(&exported, "LayerNormalization"), 12);
    close_exported(&exported);
}

static void options_reach_the_file(void **state) {
    shell_output("tracejit export policy -o policy.onnx --opset 9 --external-data --initializers-as-inputs "
                 "--input-name observed --output-name odds && test -s policy.onnx.data");
    Exported exported = open_exported(*state, scratch_path("policy.onnx").text);
    assert_int_equal(exported.model->opset_import[0]->version, 9);
    assert_int_equal(exported.graph->n_input, 5);
    assert_string_equal(declared_type(&exported, "observed").text, "1[batch, 4]");
    assert_string_equal(declared_type(&exported, "odds").text, "1[batch, 2]");
    close_exported(&exported);
    assert_refused("--external-data is only for -o FILE.onnx",
                   "tracejit export policy -o p.tjm --external-data");
    assert_refused("--opset needs --via onnx", "tracejit roundtrip policy --opset 13");
    assert_refused("--opset", "tracejit export policy -o p.onnx --opset 24");
}

static void the_small_models_come_back(void **state) {
    (void)state;
    static const char *const models[] = {"mnist", "bert", "dcgan_generator", "style_transfer",
                                         "super_resolution"};
    for (int i = 0; i < COUNT_OF(models); i++)
        for (int opset = 9 + i; opset <= 23; opset += 7)
            assert_contains(
                shell_output("tracejit roundtrip %s --via onnx --opset %d --batch-size 2 --device reference",
                             models[i], opset),
                "identical weights");
}

int main(void) {
    const struct CMUnitTest tests[] = {ENV_TEST(bert_has_twelve_layer_norms),
                                       ENV_TEST(options_reach_the_file),
                                       cmocka_unit_test(the_small_models_come_back)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
