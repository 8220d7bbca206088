/* --amp and the options that go with it. */
#include "tests/cli/command.h"

#include <string.h>

static void products_are_printed_in_half_precision(void **state) {
    (void)state;
    assert_contains(shell_output("tracejit print policy --amp bf16 | grep linear"), ": bf16[");
    assert_contains(shell_output("tracejit print policy --amp fp16 | grep softmax"), ": f32[");
    assert_contains(shell_output("tracejit print policy --amp fp16 --amp-low softmax | grep softmax"),
                    ": f16[");
    assert_null(strstr(shell_output("tracejit print policy --amp fp16 --amp-full linear"), "f16"));
}

static void a_file_is_exported_with_half_weights(void **state) {
    (void)state;
    shell_output("tracejit export policy -o full.onnx && "
                 "tracejit export full.onnx --amp fp16 --half-weights --keep-weights affine2 -o half.tjm");
    const char *graph = shell_output("tracejit print half.tjm");
    assert_contains(graph, "%affine1.weight: f16[128, 4]");
    assert_contains(graph, "%affine2.weight: f32[2, 128]");
    shell_output("tracejit run half.tjm -o saved && tracejit run full.onnx --amp fp16 -o cast && "
                 "cmp saved/output_0.npy cast/output_0.npy");
}

static void check_reports_the_error_and_names_an_overflow(void **state) {
    (void)state;
    double error =
        json_number(shell_json("tracejit check policy --amp bf16 --json"), "models.0.autocast_error");
    assert_true(error > 1e-4 && error < 5e-2);
    scratch_write("big.tjir", "graph f(%x: f32[8, 8]) { %k = constant() {data = f32[] 1000} %y = mul(%x, %k)"
                              "  %z = matmul(%y, %y) at \"big.c:3\" return %z }");
    Outcome outcome = shell("tracejit check big.tjir --amp fp16");
    assert_int_equal(outcome.status, 1);
    assert_contains(outcome.errors, "float16 overflows at matmul (big.c:3)");
    shell_output("tracejit check big.tjir --amp fp16 --amp-full matmul");
}

static void misuse_is_refused(void **state) {
    (void)state;
    assert_refused("--half-weights needs --amp", "tracejit run policy --half-weights");
    assert_refused("--keep-weights needs --half-weights or --quantize",
                   "tracejit run policy --amp fp16 --keep-weights fc");
    assert_refused("no module or weight \"fc\"",
                   "tracejit run policy --amp fp16 --half-weights --keep-weights fc");
    assert_refused("there is no op \"Gemm\"", "tracejit run policy --amp fp16 --amp-full Gemm");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(products_are_printed_in_half_precision),
        cmocka_unit_test(a_file_is_exported_with_half_weights),
        cmocka_unit_test(check_reports_the_error_and_names_an_overflow),
        cmocka_unit_test(misuse_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
