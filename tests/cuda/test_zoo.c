/* `check --grad --device cuda` on the zoo, at small sizes. With --thorough, which takes minutes on the
 * stand-in, also on the models that have millions of weights whatever their input. */
#include "tests/cli/command.h"
#include "tests/cuda/gpu.h"

#include <string.h>

static void check_models(const char *const *models, int count) {
    stand_in_if_any();
    for (int i = 0; i < count; i++) {
        const Json *json = shell_json("tracejit check %s --device cuda --grad --runs 1 --json", models[i]);
        assert_true(json_is_true(json_at(json, "passed")));
        assert_true(json_number(json, "models.0.compiled_error") >= 0);
        assert_true(json_number(json, "models.0.gradient_error") >= 0);
    }
}

static void small_models_agree_with_the_interpreter(void **state) {
    (void)state;
    const char *models[] = {"policy --eval",
                            "mnist --training --batch-size 2",
                            "bert --training --batch-size 2",
                            "dcgan_generator --training --batch-size 1",
                            "super_resolution --eval --shape image=1x1x3x4",
                            "vae --training --batch-size 1",
                            "time_sequence --eval --shape series=2x3"};
    check_models(models, samples_only() ? 1 : COUNT_OF(models));
}

static void a_quantized_model_agrees_with_the_interpreter(void **state) {
    (void)state;
    check_models((const char *[]){"mnist --eval --batch-size 1 --quantize int4"}, 1);
}

static void large_models_agree_with_the_interpreter(void **state) {
    (void)state;
    const char *models[] = {"dcgan_discriminator --training --batch-size 2",
                            "snli --training --shape premise=3x2 --shape hypothesis=2x2",
                            "style_transfer --eval --shape image=1x3x12x12 --dtype float64",
                            "resnet18 --eval --shape image=1x3x32x32",
                            "resnet18_script --eval --shape image=1x3x32x32",
                            "resnet50 --eval --shape image=1x3x32x32",
                            "alexnet --eval --shape image=1x3x63x63"};
    check_models(models, COUNT_OF(models));
}

static void a_missing_nvrtc_is_an_error(void **state) {
    (void)state;
    stand_in_if_any();
    assert_refused("CUDA needs NVRTC", "TRACEJIT_NVRTC=./absent.so tracejit run policy --device cuda");
}

/* A file of that name which is no library hides any real driver. */
static void a_missing_driver_is_an_error_but_not_for_listings(void **state) {
    (void)state;
    scratch_write("libcuda.so.1", "");
    assert_refused("CUDA needs the NVIDIA driver", "LD_LIBRARY_PATH=. tracejit run policy --device cuda");
    assert_contains(shell_output("LD_LIBRARY_PATH=. tracejit print policy --device cuda --emit cuda"),
                    "__global__");
    assert_refused("--emit llvm needs --device cpu", "tracejit print policy --device cuda --emit llvm");
}

int main(int count, char **arguments) {
    const struct CMUnitTest quick[] = {cmocka_unit_test(small_models_agree_with_the_interpreter),
                                       cmocka_unit_test(a_quantized_model_agrees_with_the_interpreter),
                                       cmocka_unit_test(a_missing_nvrtc_is_an_error),
                                       cmocka_unit_test(a_missing_driver_is_an_error_but_not_for_listings)};
    const struct CMUnitTest thorough[] = {cmocka_unit_test(large_models_agree_with_the_interpreter)};
    if (count > 1 && strcmp(arguments[1], "--thorough") == 0)
        return cmocka_run_group_tests(thorough, NULL, NULL);
    return cmocka_run_group_tests(quick, NULL, NULL);
}
