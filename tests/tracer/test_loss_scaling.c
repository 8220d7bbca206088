/* Training in mixed precision: loss scaling and master weights, on a model of one weight that starts at 1. */
#include "tests/tracer/fixture.h"

#include <math.h>

/* w * x * factor, so the gradient is x * factor. The product is what runs in half precision. */
static tj_tensor *loss(tj_module *m, tj_tensor *batch) {
    tj_tensor *product =
        tj_linear(m, "fc", tj_item(batch, 0), .out = 1, .no_bias = true, .init = TJ_CONSTANT(1));
    return tj_mul(tj_cast(tj_sum(product), TJ_FLOAT32), tj_item(batch, 1));
}

static tj_tensor *batch_of(tj_context *context, int rows, double x, double factor) {
    return tj_tuple(tj_full(context, TJ_FLOAT32, TJ_LIST(rows, 1), x),
                    tj_full(context, TJ_FLOAT32, TJ_SCALAR, factor));
}

static tj_trainer *trainer_in(tj_dtype dtype, tj_module *m, const tj_trainer_options *options) {
    tj_context *context = tj_module_context(m);
    tj_autocast_begin(context, dtype);
    tj_trainer *trainer = tj_trainer_new_at(TJ_HERE, m, loss, batch_of(context, 1, 1, 1), options);
    tj_autocast_end(context);
    return trainer;
}

#define TRAINER(dtype, module, ...) trainer_in(dtype, module, TJ_OPTIONS(tj_trainer_options, __VA_ARGS__))

static double weight_of(tj_module *m) {
    return tj_number(tj_weight(m, "fc.weight"));
}

/* The batch has another shape than the trainer's example, so it is traced when the scope has ended. */
static void scaling_saves_a_gradient_that_float16_would_lose(void **state) {
    tj_context *context = ((Fixture *)*state)->context;
    for (tj_loss_scaling scaling = TJ_LOSS_SCALING_DEFAULT; scaling <= TJ_LOSS_SCALING_DYNAMIC; scaling++) {
        tj_module *m = tj_module_new(context);
        tj_train_step(TRAINER(TJ_FLOAT16, m, .loss_scaling = scaling), batch_of(context, 2, 1, 0x1p-30),
                      0x1p27);
        assert_true(weight_of(m) == (scaling == TJ_LOSS_SCALING_NONE ? 1 : 0.75));
    }
}

static void only_float16_is_scaled_by_default(void **state) {
    Fixture *fixture = *state;
    assert_true(tj_trainer_loss_scale(TRAINER(TJ_FLOAT16, fixture->module, .optimizer = TJ_SGD)) == 65536);
    assert_true(tj_trainer_loss_scale(TRAINER(TJ_BFLOAT16, fixture->module, .optimizer = TJ_SGD)) == 1);
    assert_true(tj_trainer_loss_scale(TRAINER(TJ_FLOAT32, fixture->module, .optimizer = TJ_SGD)) == 1);
    assert_call_refused(fixture->context, TRAINER(TJ_FLOAT16, fixture->module, .loss_scale = -2),
                        TJ_ERROR_ARGUMENT, "`loss_scale` must be from");
}

/* The gradient is 4, which fits float16 only up to a scale of 8192. With a constant gradient, each of Adam's
 * updates is the learning rate, provided that a skipped one leaves no trace in its moments or its count. */
static void an_overflow_skips_the_update_and_halves_the_scale(void **state) {
    tj_context *context = ((Fixture *)*state)->context;
    const double scales[] = {32768, 16384, 8192, 8192, 16384, 8192, 8192};
    const double weights[] = {1, 1, 1, 0.875, 0.75, 0.75, 0.625};
    for (int compiled = 0; compiled < 2; compiled++) {
        tj_module *m = tj_module_new(context);
        tj_trainer *trainer = TRAINER(TJ_FLOAT16, m, .optimizer = TJ_ADAM, .clip_norm = 2,
                                      .growth_interval = 2, .device = compiled ? TJ_CPU : TJ_REFERENCE);
        for (int step = 0; step < COUNT_OF(scales); step++) {
            tj_train_step(trainer, batch_of(context, 1, 4, 1), 0.125);
            assert_true(tj_trainer_loss_scale(trainer) == scales[step]);
            assert_true(fabs(weight_of(m) - weights[step]) < 1e-6);
        }
    }
}

static void a_static_scale_skips_but_stays(void **state) {
    Fixture *fixture = *state;
    tj_trainer *trainer = TRAINER(TJ_FLOAT16, fixture->module, .loss_scaling = TJ_LOSS_SCALING_STATIC,
                                  .loss_scale = 1024, .growth_interval = 1, .momentum = 0.5);
    tj_train_step(trainer, batch_of(fixture->context, 1, 64, 1), 0.25);
    tj_train_step(trainer, batch_of(fixture->context, 1, 1, 1), 0.25);
    assert_true(weight_of(fixture->module) == 0.75 && tj_trainer_loss_scale(trainer) == 1024);
}

static void an_overflow_spoils_only_its_own_accumulation(void **state) {
    Fixture *fixture = *state;
    tj_trainer *trainer = TRAINER(TJ_FLOAT16, fixture->module, .loss_scale = 1024, .accumulate = 2);
    const double inputs[] = {64, 1, 1, 3};
    for (int step = 0; step < COUNT_OF(inputs); step++)
        tj_train_step(trainer, batch_of(fixture->context, 1, inputs[step], 1), 0.25);
    assert_true(weight_of(fixture->module) == 0.5 && tj_trainer_loss_scale(trainer) == 512);
}

static tj_module *converted_model(tj_context *context, tj_dtype dtype) {
    tj_module *m = tj_module_new(context);
    tj_apply(m, loss, batch_of(context, 1, 1, 1));
    tj_convert_weights(m, dtype);
    return m;
}

static void take_small_steps(tj_trainer *trainer, tj_context *context, int count) {
    for (int step = 0; step < count; step++)
        tj_train_step(trainer, batch_of(context, 1, 1, 1), 0x1p-13);
}

/* Either dtype would round each step away. */
static void small_updates_add_up_in_the_master(void **state) {
    tj_context *context = ((Fixture *)*state)->context;
    for (tj_dtype dtype = TJ_FLOAT16; dtype <= TJ_BFLOAT16; dtype++) {
        tj_module *m = converted_model(context, dtype);
        tj_trainer *trainer = TRAINER(dtype, m, .loss_scale = 8, .device = TJ_CPU);
        take_small_steps(trainer, context, 32);
        assert_int_equal(tj_dtype_of(tj_weight(m, "fc.weight")), dtype);
        assert_true(weight_of(m) == 1 - 0x1p-8);

        tj_assign(tj_weight(m, "fc.weight"), 0.5);
        take_small_steps(trainer, context, 32);
        assert_true(weight_of(m) == 0.5 - 0x1p-8);
    }
}

/* At the checkpoint one update is in the master alone, the scale has been halved, and it is about to grow. */
static void a_checkpoint_holds_the_masters_and_the_scale(void **state) {
    tj_context *context = ((Fixture *)*state)->context;
    tj_module *first = converted_model(context, TJ_FLOAT16), *second = converted_model(context, TJ_FLOAT16);
    tj_trainer *trainer = TRAINER(TJ_FLOAT16, first, .growth_interval = 3),
               *resumed = TRAINER(TJ_FLOAT16, second, .growth_interval = 3);
    TestPath path = scratch_path("mixed.safetensors");
    take_small_steps(trainer, context, 2);
    assert_true(weight_of(first) == 1 && tj_save_checkpoint(trainer, path.text) &&
                tj_load_checkpoint(resumed, path.text));
    assert_true(tj_trainer_loss_scale(resumed) == 32768);
    take_small_steps(resumed, context, 2);
    assert_true(weight_of(second) == 1 - 0x1p-11 && tj_trainer_loss_scale(resumed) == 65536);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(scaling_saves_a_gradient_that_float16_would_lose),
        CONTEXT_TEST(only_float16_is_scaled_by_default),
        CONTEXT_TEST(an_overflow_skips_the_update_and_halves_the_scale),
        CONTEXT_TEST(a_static_scale_skips_but_stays),
        CONTEXT_TEST(an_overflow_spoils_only_its_own_accumulation),
        CONTEXT_TEST(small_updates_add_up_in_the_master),
        CONTEXT_TEST(a_checkpoint_holds_the_masters_and_the_scale),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
