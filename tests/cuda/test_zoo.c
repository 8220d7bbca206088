/* `check --grad --device cuda` on the zoo, at small sizes. With --thorough, which takes minutes on the
 * stand-in, also on the models that have millions of weights whatever their input. */
#include "models/zoo.h"
#include "tests/cli/command.h"
#include "tests/cuda/gpu.h"
#include "tests/tracer/fixture.h"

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

static unsigned products, fewest_blocks;

static void note_product(const char *kernel, unsigned blocks) {
    if (strncmp(kernel, "product_", strlen("product_")) != 0) return;
    if (!products++ || blocks < fewest_blocks) fewest_blocks = blocks;
}

/* Its 20 convolutions are tiled, by kernels that were scheduled with a larger batch in mind. */
static void a_later_small_batch_still_fills_the_gpu(void **state) {
    Fixture *f = *state;
    StandIn *stand_in = need_stand_in();
    const ZooModel *model = zoo_find("resnet18");
    tj_function *function =
        tj_compile(tj_trace(f->module, model->forward, model->example(f->module, 2)), .device = TJ_CUDA);
    stand_in->runs_nothing = true;
    assert_non_null(tj_call(function, model->example(f->module, 32)));
    stand_in->on_launch = note_product;
    assert_non_null(tj_call(function, model->example(f->module, 2)));
    stand_in->on_launch = NULL;
    stand_in->runs_nothing = false;
    print_message("%u products, of at least %u blocks\n", products, fewest_blocks);
    assert_true(products >= 20 && fewest_blocks >= 32);
}

/* The stand-in is the only NVRTC that compiles for sm_71, so the search passes over any other. */
static void nvrtc_is_found_where_pip_and_conda_put_it(void **state) {
    (void)state;
    static const char *const places[][2] = {
        {"VIRTUAL_ENV", "lib/python3.12/site-packages/nvidia/cuda_nvrtc/lib/libnvrtc.so.12"},
        {"CONDA_PREFIX", "lib/libnvrtc.so.11.2"},
        {"HOME", ".local/lib/python3.9/site-packages/nvidia/cu13/lib/libnvrtc.so.13"},
        {"CUDA_HOME", "lib64/libnvrtc.so.12"}};
    const char *print = "tracejit print policy --device cuda --emit ptx --sm 71";
    need_stand_in();
    for (int i = 0; i < COUNT_OF(places); i++) {
        shell_output("install -D \"$TRACEJIT_NVRTC\" 'odd [name]%d/%s'", i, places[i][1]);
        assert_contains(shell_output("TRACEJIT_NVRTC= %s=$PWD/'odd [name]%d' %s", places[i][0], i, print),
                        "// stand-in code --gpu-architecture=compute_71");
    }
    assert_refused("NVRTC", "TRACEJIT_NVRTC= %s", print);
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
                                       CONTEXT_TEST(a_later_small_batch_still_fills_the_gpu),
                                       cmocka_unit_test(nvrtc_is_found_where_pip_and_conda_put_it),
                                       cmocka_unit_test(a_missing_nvrtc_is_an_error),
                                       cmocka_unit_test(a_missing_driver_is_an_error_but_not_for_listings)};
    const struct CMUnitTest thorough[] = {cmocka_unit_test(large_models_agree_with_the_interpreter)};
    if (count > 1 && strcmp(arguments[1], "--thorough") == 0)
        return cmocka_run_group_tests(thorough, NULL, NULL);
    return cmocka_run_group_tests(quick, NULL, NULL);
}
