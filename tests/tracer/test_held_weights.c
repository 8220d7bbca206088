/* Weights that are loaded before the layers exist are not lost, whatever is done before those run. */
#include "tests/onnx/model_text.h"
#include "tests/tracer/fixture.h"

#define WEIGHTS scratch_path("weights.safetensors").text

static tj_tensor *encode(tj_module *m, tj_tensor *x) {
    return tj_linear(m, "encoder", x, .out = 1, .no_bias = true);
}

static tj_tensor *decode(tj_module *m, tj_tensor *x) {
    return tj_linear(m, "decoder", x, .out = 1, .no_bias = true);
}

static tj_tensor *both(tj_module *m, tj_tensor *x) {
    return decode(m, encode(m, x));
}

static tj_tensor *factor(tj_context *c, const char *name, float value) {
    return tj_named(tj_reshape(vector(c, value), TJ_LIST(1, 1)), name);
}

static tj_tensor *factors(tj_context *c, float encoder, float decoder) {
    return tj_tuple(factor(c, "encoder.weight", encoder), factor(c, "decoder.weight", decoder));
}

static void assert_saves(tj_module *m, float encoder, float decoder) {
    tj_context *c = tj_module_context(m);
    tj_save_weights(m, WEIGHTS);
    tj_tensor *saved = tj_load_tensor(c, WEIGHTS);
    assert_tensor(c, tj_find(saved, "encoder.weight"), encoder);
    assert_tensor(c, tj_find(saved, "decoder.weight"), decoder);
    assert_int_equal(tj_count(saved), 2);
}

static void they_are_saved_before_and_between_the_layers(void **state) {
    Fixture *f = *state;
    tj_save_tensor(factors(f->context, 2, 3), WEIGHTS);
    tj_load_weights(f->module, WEIGHTS);
    assert_saves(f->module, 2, 3);
    assert_tensor(f->context, encode(f->module, vector(f->context, 1)), 2);
    assert_saves(f->module, 2, 3);
    assert_tensor(f->context, tj_apply(f->module, both, vector(f->context, 1)), 6);
    assert_saves(f->module, 2, 3);
}

static void they_are_not_listed_as_nothing(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    tj_set_weights(f->module, factors(c, 2, 3));
    assert_call_refused(c, tj_parameters(f->module), TJ_ERROR_ARGUMENT, "run or trace the model first");
    assert_call_refused(c, tj_buffers(f->module), TJ_ERROR_ARGUMENT, "\"encoder.weight\" is loaded");
    tj_trace(f->module, both, vector(c, 1));
    assert_int_equal(tj_count(tj_parameters(f->module)), 2);
}

static void a_second_load_replaces_them(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    tj_set_weights(f->module, factors(c, 2, 3));
    encode(f->module, vector(c, 1));
    assert_call_refused(c, tj_set_weights(f->module, factor(c, "encoder.weight", 5)), TJ_ERROR_ARGUMENT,
                        "missing: decoder.weight");
    tj_set_weights(f->module, factors(c, 5, 7), .allow_extra = true);
    assert_tensor(c, tj_apply(f->module, both, vector(c, 1)), 35);
}

static void an_allowed_extra_goes_to_a_layer_that_runs_later(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    tj_set_weights(f->module, tj_tuple(factors(c, 2, 3), factor(c, "unused", 9)), .allow_extra = true);
    assert_tensor(c, tj_apply(f->module, encode, vector(c, 1)), 2);
    assert_int_equal(tj_count(tj_parameters(f->module)), 1);
    assert_tensor(c, tj_apply(f->module, decode, vector(c, 1)), 3);
    assert_saves(f->module, 2, 3);

    tj_set_weights(f->module, factors(c, 5, 7));
    assert_tensor(c, tj_parameter(f->module, "unused", TJ_LIST(1, 1)), 0);
}

/* Its input has no rank, so it has no graph until it is called. */
static tj_function *waiting_model(tj_context *c) {
    Blob *blob = onnx_from_text(&(Env){0}, 13, "input x f32 ; weight w f32[1] 4 ; Mul x,w -> y ; output y ;");
    tj_function *model = tj_load_memory(c, blob->bytes, blob->size);
    blob_release(blob);
    assert_int_equal(tj_function_output_count(model), -1);
    return model;
}

static void a_model_that_waits_for_inputs_saves_no_empty_file(void **state) {
    tj_context *c = ((Fixture *)*state)->context;
    tj_function *model = waiting_model(c);
    assert_call_refused(c, tj_save(model, WEIGHTS), TJ_ERROR_ARGUMENT, "no weights until it has inputs");
    assert_call_refused(c, tj_parameters(tj_function_module(model)), TJ_ERROR_ARGUMENT,
                        "until it has inputs");
    assert_tensor(c, tj_call(model, vector(c, 1)), 4);
    tj_save(model, WEIGHTS);
    assert_tensor(c, tj_load_tensor(c, WEIGHTS), 4);
}

static void a_model_that_waits_for_inputs_takes_and_checks_weights(void **state) {
    tj_context *c = ((Fixture *)*state)->context;
    tj_function *model = waiting_model(c);
    tj_set_weights(tj_function_module(model), tj_named(vector(c, 5), "w"));
    assert_tensor(c, tj_call(model, vector(c, 1)), 5);
    model = waiting_model(c);
    tj_set_weights(tj_function_module(model), tj_named(vector(c, 5), "v"), .allow_missing = true);
    assert_call_refused(c, tj_call(model, vector(c, 1)), TJ_ERROR_ARGUMENT, "extra: v");
}

static void an_archive_has_its_weights_before_its_first_call(void **state) {
    tj_context *c = ((Fixture *)*state)->context;
    tj_save(tj_load(c, TEST_SOURCE_FOLDER "/script/archives/traced.pt"), WEIGHTS);
    assert_non_null(tj_find(tj_load_tensor(c, WEIGHTS), "fc.weight"));
    tj_function *frozen = tj_load(c, TEST_SOURCE_FOLDER "/script/archives/frozen.pt");
    assert_call_refused(c, tj_load_weights(tj_function_module(frozen), WEIGHTS), TJ_ERROR_ARGUMENT,
                        "extra: ");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(they_are_saved_before_and_between_the_layers),
        CONTEXT_TEST(they_are_not_listed_as_nothing),
        CONTEXT_TEST(a_second_load_replaces_them),
        CONTEXT_TEST(an_allowed_extra_goes_to_a_layer_that_runs_later),
        CONTEXT_TEST(a_model_that_waits_for_inputs_saves_no_empty_file),
        CONTEXT_TEST(a_model_that_waits_for_inputs_takes_and_checks_weights),
        CONTEXT_TEST(an_archive_has_its_weights_before_its_first_call),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
