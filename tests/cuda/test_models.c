/* Whole models as users run them: with TF32 where the default allows it, on a first shape and on later ones,
 * and often enough for CUDA graphs. The stand-in takes only the small ones, at small batches. */
#include "models/zoo.h"
#include "tests/cuda/gpu.h"
#include "tests/tracer/fixture.h"

enum { SAMPLES = 3, CALLS = 3 };

/* Each of some twenty layers adds roundings of 2^-11, which mostly cancel. */
static const double tolerance = 0x1p-8;

/* A batch of the samples, over and over. In eval mode each has its own result, whatever is beside it. */
static tj_tensor *repeated(tj_context *c, tj_tensor *samples, int64_t batch) {
    return tj_index_select(samples, 0, tj_remainder(tj_arange(c, batch), SAMPLES));
}

static double largest_size(tj_tensor *x) {
    return tj_number(tj_amax(tj_abs(x)));
}

static void assert_model_agrees(tj_context *c, const char *name, Ints batches, int calls) {
    const ZooModel *model = zoo_find(name);
    tj_module *m = tj_module_new(c);
    tj_tensor *samples = model->example(m, SAMPLES);
    tj_function *traced = tj_trace(m, model->forward, samples);
    tj_tensor *expected = tj_call(tj_compile(traced, .device = TJ_REFERENCE), samples);
    double spread = largest_size(tj_sub(expected, tj_mean(expected)));
    tj_function *function = tj_compile(traced, .device = TJ_CUDA);
    for (int i = 0; i < batches.count * calls; i++) {
        int64_t batch = batches.at[i / calls];
        tj_tensor *actual = tj_call(function, repeated(c, samples, batch));
        if (!actual) fail_msg("%s: %s", name, tj_context_error(c)->message);
        double error = largest_size(tj_sub(actual, repeated(c, expected, batch))) / spread;
        if (i % calls == calls - 1) print_message("%s at batch %d: error %.1e\n", name, (int)batch, error);
        assert_true(error <= tolerance);
    }
}

static void small_models_agree(void **state) {
    tj_context *c = ((Fixture *)*state)->context;
    StandIn *stand_in = stand_in_if_any();
    assert_model_agrees(c, "mnist", stand_in ? INTS(2, 1) : INTS(256, 2, 1, 37), stand_in ? 1 : CALLS);
    if (stand_in) assert_true(stand_in->mma_instructions > 0);
}

static void large_models_agree(void **state) {
    tj_context *c = ((Fixture *)*state)->context;
    if (stand_in_if_any()) skip();
    assert_model_agrees(c, "resnet18", INTS(32, 2, 1, 7, 64), CALLS);
    assert_model_agrees(c, "dcgan_generator", INTS(2, 64, 1), CALLS);
}

int main(void) {
    const struct CMUnitTest tests[] = {CONTEXT_TEST(small_models_agree), CONTEXT_TEST(large_models_agree)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
