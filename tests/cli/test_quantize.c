/* --quantize */
#include "tests/cli/command.h"

static void a_saved_model_has_half_a_byte_for_a_weight(void **state) {
    (void)state;
    shell_output(
        "tracejit export vae -o full.tjm && tracejit export full.tjm --quantize int4 -o small.tjm && "
        "test $(($(wc -c <small.tjm) * 6)) -lt $(wc -c <full.tjm)");
    assert_contains(shell_output("tracejit print small.tjm"), "%fc1.weight_quantized: u8[400, 392]");
    shell_output("tracejit run small.tjm -o saved && tracejit run full.tjm --quantize int4 -o direct && "
                 "cmp saved/output_0.npy direct/output_0.npy");
}

static void convolutions_and_products_go_through_onnx(void **state) {
    (void)state;
    shell_output("tracejit roundtrip mnist --batch-size 2 --quantize int4 --via onnx");
    assert_contains(shell_output("tracejit print mnist --quantize bf16"),
                    "%conv2.weight_quantized: bf16[20, 10, 5, 5]");
}

static void a_half_precision_model_multiplies_by_the_codes(void **state) {
    (void)state;
    assert_contains(shell_output("tracejit print mnist --dtype bfloat16 --quantize int8 | grep -m1 linear"),
                    ": f32[batch, 50]");
}

static void quantized_activations_check_and_export(void **state) {
    (void)state;
    assert_contains(
        shell_output("tracejit print mnist --dtype float16 --quantize int4 --quantize-activations"),
        "i8[batch, 10, 32]");
    shell_output("tracejit check mnist --batch-size 2 --runs 1 --quantize int4 --quantize-activations");
    shell_output("tracejit roundtrip mnist --batch-size 2 --quantize int4 --quantize-activations --via onnx");
    assert_refused("needs --quantize", "tracejit run policy --quantize-activations");
}

static void a_float64_model_of_the_zoo_is_quantized(void **state) {
    (void)state;
    assert_contains(shell_output("tracejit print dcgan_generator --quantize int8"),
                    "weight_quantized: i8[72, 576]");
}

static void check_lists_the_weights(void **state) {
    (void)state;
    assert_contains(
        shell_output("tracejit check mnist --batch-size 2 --runs 1 --quantize int8 --keep-weights conv2"),
        "100%  int8     fc1.weight");
    double error =
        json_number(shell_json("tracejit check mnist --batch-size 2 --runs 1 --quantize int4 --json"),
                    "models.0.quantization_error");
    assert_true(error > 1e-5 && error < 0.1);
}

static void misuse_is_refused(void **state) {
    (void)state;
    assert_refused("int4", "tracejit run policy --quantize int3");
    assert_refused("exclude each other", "tracejit run policy --quantize int8 --amp fp16 --half-weights");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_saved_model_has_half_a_byte_for_a_weight),
        cmocka_unit_test(convolutions_and_products_go_through_onnx),
        cmocka_unit_test(a_half_precision_model_multiplies_by_the_codes),
        cmocka_unit_test(quantized_activations_check_and_export),
        cmocka_unit_test(a_float64_model_of_the_zoo_is_quantized),
        cmocka_unit_test(check_lists_the_weights),
        cmocka_unit_test(misuse_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
