/* Custom ops in files and scripts, which know them only by name. */
#include "tests/tracer/custom_ops.h"
#include "tests/tracer/fixture.h"

#include "support/text.h"

#include <string.h>

static const char TEXT_PATH[] = TEST_SOURCE_FOLDER "/tracer/data/custom.tjir";
/* tj_save made it of the text, in the first release that had custom ops. */
static const char BINARY_PATH[] = TEST_SOURCE_FOLDER "/tracer/data/custom.tjm";

static void assert_is_the_sample(tj_context *c, tj_function *function) {
    tj_tensor *results = tj_call(function, vector(c, 1, 2));
    assert_tensor(c, tj_item(results, 0), 1, 2, 2, 16);
    assert_tensor(c, tj_item(results, 1), 34);
    assert_tensor(c, tj_item(results, 2), -7, 2, '"', 0.5, -1);
}

static void stored_files_open_once_the_ops_are_registered(void **state) {
    tj_context *c = ((Fixture *)*state)->context;
    assert_call_refused(c, tj_load(c, TEXT_PATH), TJ_ERROR_UNSUPPORTED,
                        "line 4, column 33: the custom op \"test.cube\" is not registered");
    assert_call_refused(c, tj_load(c, BINARY_PATH), TJ_ERROR_UNSUPPORTED, "\"test.cube\" is not registered");
    register_test_ops(c, NULL);
    assert_is_the_sample(c, tj_load(c, TEXT_PATH));
    assert_is_the_sample(c, tj_load(c, BINARY_PATH));
}

static bool give_the_number_of_calls(const tj_kernel_call *call) {
    int *calls = call->user;
    *(float *)call->outputs[0].data = (float)++*calls;
    return true;
}

static tj_tensor *note_the_call(tj_module *m, tj_tensor *x) {
    tj_assign(tj_buffer(m, "last", TJ_LIST(1)), tj_custom("my.tick", x));
    return tj_neg(x);
}

static void a_round_trip_that_differs_only_in_its_state_fails(void **state) {
    tj_context *c = ((Fixture *)*state)->context;
    int calls = 0;
    tj_register_op(c, "my.tick", .shape = same_float_type, .kernel = give_the_number_of_calls,
                   .user = &calls);
    tj_tensor *x = tj_ones(c, TJ_FLOAT32, TJ_LIST(1));
    tj_function *function = tj_trace(tj_module_new(c), note_the_call, x);
    const char *const names[] = {"tick.tjm", "tick.onnx"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        const tj_check_report *report = tj_roundtrip(function, scratch_path(names[i]).text, x);
        assert_true(report && !report->passed);
        assert_non_null(strstr(report->message, "output \"last\""));
    }
}

static void every_format_keeps_the_ops_and_their_attributes(void **state) {
    tj_context *c = ((Fixture *)*state)->context, *other = tj_context_new();
    register_test_ops(c, NULL);
    const char *const names[] = {"again.tjm", "again.tjir", "again.onnx"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        TestPath path = scratch_path(names[i]);
        const tj_check_report *report = tj_roundtrip(tj_load(c, TEXT_PATH), path.text, vector(c, 1, 2));
        assert_true(report && report->passed);
        assert_is_the_sample(c, tj_load(c, path.text));
        assert_call_refused(other, tj_load(other, path.text), TJ_ERROR_UNSUPPORTED, "test.cube");
    }
    assert_call_refused(other, tj_load(other, scratch_path("again.onnx").text), TJ_ERROR_UNSUPPORTED,
                        "test.weave (opset 3)");
    tj_context_free(other);
}

static void a_file_cannot_overrule_the_shape_rule(void **state) {
    tj_context *c = ((Fixture *)*state)->context;
    register_test_ops(c, NULL);
    const char *const rows[][2] = {
        {": f32[1] = custom(%x) {callee = \"test.cube\"}", "test.cube: gives f32[2], not f32[1]"},
        {" = custom(%x) {callee = \"test.cube\" {size = 1}}", "test.cube: has no attribute `size`"},
        {" = custom(%x) {callee = \"test.cube\" {scale = 1, scale = 2}}", "given twice"},
        {" = custom(%x) {callee = \"test.cube\" {scale = \"big\"}}", "expected"},
        {" = custom(%x)", "needs a callee"},
        {" = neg(%x) {callee = \"test.cube\"}", "has no attribute `callee`"}};
    for (int i = 0; i < COUNT_OF(rows); i++) {
        Label text = {""};
        label_append(&text, "tjir 1 graph f(%%x: f32[2]) { %%y%s return %%y }", rows[i][0]);
        assert_call_refused(c, tj_load_memory(c, text.text, strlen(text.text)), TJ_ERROR_FORMAT, rows[i][1]);
    }
}

static void scripts_call_them_through_torch_ops(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    const char *text = "def sample(x):\n"
                       "    woven, dot = torch.ops.test.weave(x, torch.ops.test.cube(x, 2), None)\n"
                       "    spelled = torch.ops.test.spell(x, -7, word='\"', sizes=[], weights=[0.5, -1])\n"
                       "    return woven, dot, spelled\n";
    assert_call_refused(c, tj_script_apply(f->module, tj_script_new(c, text), vector(c, 1)),
                        TJ_ERROR_UNSUPPORTED, "torch.ops.test.cube");
    register_test_ops(c, NULL);
    assert_is_the_sample(c, tj_script_function(tj_script_new(c, text)));
    tj_script *wrong = tj_script_new(c, "def f(x):\n    return torch.ops.test.cube(x, 1, 2)\n");
    assert_call_refused(c, tj_script_apply(f->module, wrong, vector(c, 1)), TJ_ERROR_ARGUMENT,
                        "test.cube: has no attribute for argument 2");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(stored_files_open_once_the_ops_are_registered),
        CONTEXT_TEST(every_format_keeps_the_ops_and_their_attributes),
        CONTEXT_TEST(a_round_trip_that_differs_only_in_its_state_fails),
        CONTEXT_TEST(a_file_cannot_overrule_the_shape_rule),
        CONTEXT_TEST(scripts_call_them_through_torch_ops),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
