/* Runs the blocks of C in docs/fine-tuning.md. */
#include "tests/tracer/fixture.h"

#include <unistd.h>

#include "manual/fine-tuning/from-c.inc"

static tj_tensor *pool(tj_module *m, tj_tensor *x) {
    (void)m;
    return tj_mean(x, .axes = TJ_LIST(2));
}

static tj_tensor *published(tj_module *m, tj_tensor *x) {
    tj_tensor *features =
        tj_apply(tj_child(m, "avgpool"), pool, tj_conv(m, "conv", x, .out = 16, .kernel = 1));
    return tj_linear(m, "fc", features, .out = 1000);
}

static void a_loaded_model_learns_new_classes(void **fixture) {
    const Fixture *f = *fixture;
    tj_context *context = f->context;
    assert_int_equal(chdir(scratch_path("").text), 0);
    tj_tensor *x = tj_reshape(vector(context, 4, 0, 0, 0, 4, 0, 0, 0, 4), TJ_LIST(3, 3, 1));
    tj_tensor *batch = tj_tuple(x, tj_arange(context, 3));
    assert_true(tj_save(tj_trace(f->module, published, x), "model.tjm"));
    enum { steps = 40 };
#include "manual/fine-tuning/from-c-2.inc"
    assert_tensor(context, tj_argmax(tj_call(tj_load(context, "tuned.onnx"), x), 1), 0, 1, 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {CONTEXT_TEST(a_loaded_model_learns_new_classes)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
