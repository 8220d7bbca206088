/* `tracejit test`, and ONNX models through the public API. */
#include "tests/cli/command.h"
#include "tests/onnx/model_text.h"

#include <string.h>
#include <tracejit.h>

static void write_model(Env *env, const char *folder, const char *text) {
    Label path = {""};
    label_append(&path, "%s/model.onnx", folder);
    Blob *blob = onnx_from_text(env, 13, text);
    assert_ok(env, file_make_folders(env, scratch_path(folder).text) &&
                       file_replace(env, scratch_path(path.text).text, blob->bytes, blob->size));
    blob_release(blob);
}

static void write_tensors(Env *env, const char *folder, const char *kind, const char *const *tensors) {
    assert_ok(env, file_make_folders(env, scratch_path(folder).text));
    for (int i = 0; tensors[i]; i++) {
        Label path = {""};
        label_append(&path, "%s/%s_%d.pb", folder, kind, i);
        Array *array = parsed_array(env, tensors[i]);
        assert_ok(env, onnx_tensor_write(env, scratch_path(path.text).text, NULL, array));
        array_release(array);
    }
}

static void write_data_set(Env *env, const char *folder, const char *const *inputs, const char *output) {
    write_tensors(env, folder, "input", inputs);
    write_tensors(env, folder, "output", ARRAYS(output));
}

static void write_cases(Env *env) {
    const char *sum = "input x f32[2,2] ; input axes i64[1] ; ReduceSum x,axes -> y keepdims=0 ; output y ;";
    const char *x = "f32[2, 2] [1, 2, 3, 4]";
    write_model(env, "cases/good/sum", sum);
    write_data_set(env, "cases/good/sum/test_data_set_0", ARRAYS(x, "i64[1] [0]"), "f32[2] [4, 6]");
    write_data_set(env, "cases/good/sum/test_data_set_1", ARRAYS(x, "i64[1] [1]"), "f32[2] [3, 7]");
    write_model(env, "cases/off", sum);
    write_data_set(env, "cases/off/test_data_set_0", ARRAYS(x, "i64[1] [0]"), "f32[2] [4, 6]");
    write_data_set(env, "cases/off/test_data_set_1", ARRAYS(x, "i64[1] [1]"), "f32[2] [3, 7.1]");
    write_model(env, "cases/shaped", sum);
    write_data_set(env, "cases/shaped/test_data_set_0", ARRAYS(x, "i64[1] [0]"), "f32[1, 2] [4, 6]");
    write_model(env, "cases/strange", "input x f32[] ; vendor.Op x -> y ; output y ;");
}

static void cases_pass_are_wrong_or_are_refused(void **state) {
    write_cases(*state);
    Outcome outcome = shell("tracejit test cases");
    assert_int_equal(outcome.status, 1);
    assert_contains(outcome.output, "off: wrong: test_data_set_1: output 0 has 7 at element 1, not 7.0999");
    assert_contains(outcome.output,
                    "shaped: wrong: test_data_set_0: output 0 is float32 [2], not float32 [1, 2]");
    assert_contains(outcome.output, "vendor.Op");
    assert_contains(outcome.output, "4 cases: 1 passed, 1 refused, 2 wrong");
    const Json *json = shell_json("tracejit test cases --match good --json");
    assert_string_equal(json_string(json, "cases.0.name"), "good/sum");
    assert_int_equal(json_number(json, "passed"), 1);
    assert_contains(shell_output("tracejit test cases/off --tolerance 0.02"), "1 case: 1 passed");
}

static void known_failures_must_fail_as_listed(void **state) {
    write_cases(*state);
    scratch_write("known", "# reasons\nwrong off\nwrong shaped\nrefused strange\n");
    assert_contains(shell_output("tracejit test cases --known-failures known"), "4 cases");
    shell_output("cp -r cases/off 'cases/off too'");
    scratch_write("known", "  # reasons\r\nwrong\toff \r\n \nwrong  shaped\nrefused strange\nwrong off too");
    assert_contains(shell_output("tracejit test cases --known-failures known"), "5 cases");
    scratch_write("known", "wrong good/sum\nrefused off\n");
    Outcome outcome = shell("tracejit test cases --known-failures known");
    assert_int_equal(outcome.status, 1);
    assert_contains(outcome.output, "good/sum: passed, but is listed as wrong");
    assert_contains(outcome.output, "off: wrong, but is listed as refused");
    scratch_write("known", "\noff\n");
    assert_refused("known:2: a line must be", "tracejit test cases --known-failures known");
    assert_refused("has no folder with a model.onnx", "tracejit test cases --match nothing");
    assert_refused("absent", "tracejit test absent");
}

static void an_unaligned_weight_is_compiled_in_and_handed_out_aligned(void **state) {
    enum { COUNT = 5000 };
    Env *env = *state;
    static uint8_t bytes[1 + COUNT * sizeof(float)];
    for (int i = 0; i < COUNT; i++)
        memcpy(bytes + 1 + i * sizeof(float), &(float){(float)(i % 4)}, sizeof(float));
    write_model(env, "odd",
                "input x f32[2,100] ; external w f32[100,50] data 1 ; MatMul x,w -> y ; output y ;");
    assert_ok(env, file_replace(env, scratch_path("odd/data").text, bytes, sizeof bytes));

    tj_context *context = tj_context_new();
    tj_function *model = tj_load(context, scratch_path("odd/model.onnx").text);
    assert_true(tj_number(tj_sum(tj_call(model, tj_ones(context, TJ_FLOAT32, TJ_LIST(2, 100))))) == 15000);
    const float *weight = tj_data(tj_weight(tj_function_module(model), "w"));
    assert_non_null(weight);
    assert_int_equal((uintptr_t)weight % sizeof *weight, 0);
    assert_true(weight[3] == 3);
    tj_function_free(model);
    tj_context_free(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(cases_pass_are_wrong_or_are_refused),
        ENV_TEST(known_failures_must_fail_as_listed),
        ENV_TEST(an_unaligned_weight_is_compiled_in_and_handed_out_aligned),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
