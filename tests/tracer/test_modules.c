/* Modules: first values, weights by name, tying, shape-only tensors, and what a saved module keeps. */
#include "tests/tracer/fixture.h"

#include "support/file.h"
#include "tracer/core/tracer.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

static tj_tensor *network(tj_module *m, tj_tensor *x) {
    tj_module *block = tj_add_type(tj_child(m, "layer%d.%d", 1, 0), "Block");
    return tj_linear(m, "head", tj_batch_norm(block, "norm", tj_linear(block, "fc", x, .out = 3)), .out = 1);
}

static tj_tensor *batch(tj_context *context) {
    return tj_reshape(vector(context, 1, 2, 3, 4), TJ_LIST(2, 2));
}

static tj_tensor *weights_of(tj_module *module) {
    return tj_tuple(tj_parameters(module), tj_buffers(module));
}

static void first_values_are_pytorchs_and_follow_the_seed(void **state) {
    tj_context *c = ((Fixture *)*state)->context;
    tj_tensor *x = tj_placeholder(c, TJ_FLOAT32, TJ_LIST(1, 100));
    tj_module *modules[3];
    for (int i = 0; i < 3; i++) {
        if (i < 2) tj_seed(c, 7);
        modules[i] = tj_module_new(c);
        tj_linear(modules[i], i ? "a" : "b", x, .out = 100);
        tj_linear(modules[i], i ? "b" : "a", x, .out = 100);
    }
    tj_tensor *weight = tj_weight(modules[0], "a.weight");
    assert_identical(c, weight, tj_weight(modules[1], "a.weight"));
    assert_false(tj_integer(tj_any(tj_eq(weight, tj_weight(modules[2], "a.weight")))));
    assert_false(tj_integer(tj_any(tj_eq(weight, tj_weight(modules[0], "b.weight")))));
    assert_within(tj_number(tj_amax(tj_abs(weight))), 0.0995, 0.0005);
    assert_within(tj_number(tj_std(weight)), 0.1 / sqrt(3), 0.001);

    tj_tensor *rows = tj_embedding(modules[0], "words", tj_arange(c, 2), .count = 2, .width = 10000,
                                   .padding_index = TJ_OPERAND(1));
    assert_within(tj_number(tj_std(tj_select(rows, 0, 0))), 1, 0.03);
    assert_tensor(c, tj_norm(tj_select(rows, 0, 1)), 0);
}

static void weights_load_before_or_after_the_layers_exist(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    tj_tensor *expected = tj_apply(f->module, network, batch(c));
    TestPath path = scratch_path("weights.safetensors");
    tj_save_weights(f->module, path.text);

    tj_module *early = tj_module_new(c, .dtype = TJ_FLOAT64);
    tj_load_weights(early, path.text);
    assert_close(c, expected, tj_cast(tj_apply(early, network, tj_cast(batch(c), TJ_FLOAT64)), TJ_FLOAT32));

    tj_module *late = tj_module_new(c, .shape_only = true);
    tj_function *traced = tj_trace(late, network, tj_placeholder(c, TJ_FLOAT32, TJ_LIST(2, 2)));
    assert_false(tj_has_data(tj_apply(late, network, batch(c))));
    assert_call_refused(c, tj_call(traced, batch(c)), TJ_ERROR_ARGUMENT,
                        "\"layer1.0.fc.weight\": f32[3, 2] has no data");
    tj_save(traced, scratch_path("shapes.tjm").text);
    tj_function *loaded = tj_load(c, scratch_path("shapes.tjm").text);
    tj_load_weights(late, path.text);
    tj_load_weights(tj_function_module(loaded), path.text);
    assert_identical(c, expected, tj_call(traced, batch(c)));
    assert_identical(c, expected, tj_call(loaded, batch(c)));
}

static const char *spoil_names(void *user, const char *name) {
    (void)user;
    if (strcmp(name, "head.bias") == 0) return "head.offset";
    if (strcmp(name, "head.weight") == 0) return "layer1.0.fc.bias";
    return strcmp(name, "layer1.0.fc.bias") == 0 || strstr(name, "num_batches_tracked") ? NULL : name;
}

static void one_error_names_each_weight_that_does_not_fit(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    const char *words = "misshapen: layer1.0.fc.bias (f32[1, 3] given for f32[3]); missing: head.weight, "
                        "head.bias; extra: head.offset";
    tj_module *late = tj_module_new(c), *early = tj_module_new(c);
    tj_apply(f->module, network, batch(c));
    tj_tensor *before = tj_apply(late, network, batch(c));
    assert_call_refused(c, tj_set_weights(late, weights_of(f->module), .rename = spoil_names),
                        TJ_ERROR_ARGUMENT, words);
    assert_identical(c, before, tj_apply(late, network, batch(c)));
    assert_true(tj_set_weights(early, weights_of(f->module), .rename = spoil_names));
    assert_call_refused(c, tj_trace(early, network, batch(c)), TJ_ERROR_ARGUMENT, words);

    tj_tensor *some = tj_tuple(tj_named(vector(c, 5), "head.bias"), tj_named(vector(c, 5), "other"));
    assert_true(tj_set_weights(late, some, .allow_missing = true, .allow_extra = true));
    assert_tensor(c, tj_weight(late, "head.bias"), 5);
}

static tj_tensor *tied_loss(tj_module *m, tj_tensor *x) {
    tj_tensor *hidden = tj_linear(m, "encoder", x, .out = 1, .no_bias = true, .init = TJ_CONSTANT(3));
    tj_tie(m, "decoder.weight", tj_weight(m, "encoder.weight"));
    return tj_linear(m, "decoder", hidden, .out = 1, .no_bias = true);
}

static tj_tensor *call_user(tj_module *m, tj_tensor *x) {
    return tj_call(tj_module_user(m), x);
}

static void a_tied_weight_is_one_weight_after_loading(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    tj_save(tj_trace(f->module, tied_loss, vector(c, 1)), scratch_path("tied.tjm").text);
    tj_function *loaded = tj_load(c, scratch_path("tied.tjm").text);
    tj_module *inner = tj_function_module(loaded), *outer = tj_module_new(c, .user = loaded);
    assert_int_equal(tj_count(tj_parameters(inner)), 1);
    tj_attach(outer, "model", inner);
    /* The loss is w * w, so a step of 0.1 takes 0.6 from 3. */
    tj_train_step(tj_trainer_new(outer, call_user, vector(c, 1)), vector(c, 1), 0.1);
    assert_tensor(c, tj_weight(inner, "encoder.weight"), 2.4);
    assert_tensor(c, tj_weight(inner, "decoder.weight"), 2.4);
    assert_tensor(c, tj_call(loaded, vector(c, 1)), 2.4 * 2.4);
}

static void a_tied_weight_may_be_given_under_its_second_name(void **state) {
    tj_context *c = ((Fixture *)*state)->context;
    tj_tensor *given = tj_named(tj_full(c, TJ_FLOAT32, TJ_LIST(1, 1), 4), "decoder.weight");
    tj_module *traced = tj_module_new(c), *eager = tj_module_new(c);
    tj_set_weights(traced, given);
    tj_set_weights(eager, given);
    assert_tensor(c, tj_call(tj_trace(traced, tied_loss, vector(c, 1)), vector(c, 1)), 16);
    /* Here the encoder has run before anything says that the two are one. */
    assert_call_refused(c, tj_apply(eager, tied_loss, vector(c, 1)), TJ_ERROR_ARGUMENT,
                        "missing: encoder.weight; extra: decoder.weight");
}

static void a_saved_module_keeps_its_types_flags_and_bytes(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    TestPath first = scratch_path("first.tjm"), second = scratch_path("second.tjm");
    tj_set_frozen(tj_child(f->module, "layer1"), NULL, true);
    tj_save(tj_trace(f->module, network, batch(c)), first.text);
    tj_function *loaded = tj_load(c, first.text);
    tj_module *norm = tj_child(tj_function_module(loaded), "layer1.0.norm");
    assert_true(tj_has_type(norm, "BatchNorm") && tj_has_type(norm, "Norm") && !tj_has_type(norm, "Block"));
    assert_int_equal(tj_function_output_count(tj_gradient(loaded, .skip_inputs = true)), 3);
    tj_save(loaded, second.text);
    Blob *a = blob_open(context_env(c), first.text), *b = blob_open(context_env(c), second.text);
    assert_int_equal(a->size, b->size);
    assert_memory_equal(a->bytes, b->bytes, a->size);
    blob_release(a);
    blob_release(b);
}

static void a_tree_cannot_hold_itself_or_two_weights_of_one_name(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    tj_module *other = tj_module_new(c);
    assert_true(tj_attach(f->module, "a.b", other));
    assert_call_refused(c, tj_attach(tj_child(other, "c"), "d", f->module), TJ_ERROR_ARGUMENT,
                        "in one tree already");
    assert_call_refused(c, tj_attach(f->module, "a", tj_module_new(c)), TJ_ERROR_ARGUMENT,
                        "the name is taken");
    tj_parameter(other, "w", TJ_LIST(2));
    tj_module_free(other);
    assert_tensor(c, tj_weight(f->module, "a.b.w"), 0, 0);
    assert_call_refused(c, tj_parameter(f->module, "a.b.w", TJ_LIST(3)), TJ_ERROR_ARGUMENT,
                        "\"w\" is [2], but here it would be [3]");
    tj_module *deep = f->module;
    for (int depth = 0; depth < 64; depth++)
        deep = tj_child(deep, "x");
    assert_call_refused(c, tj_child(deep, "x"), TJ_ERROR_LIMIT, "64 deep");
}

static void a_weight_may_have_any_name(void **state) {
    Fixture *f = *state;
    char name[200] = "";
    memset(name, '.', 150);
    for (int i = 0; i < 2000; i++) {
        (void)snprintf(name + 150, 50, "%d", i);
        memcpy(name, name + 150, strlen(name + 150));
        assert_ptr_equal(tj_parameter(f->module, name, TJ_SCALAR), tj_parameter(f->module, name, TJ_SCALAR));
    }
    tj_tensor *parameters = tj_parameters(f->module);
    assert_int_equal(tj_count(parameters), 2000);
    assert_non_null(tj_find(parameters, name));
    assert_call_refused(f->context, tj_child(f->module, "more"), TJ_ERROR_LIMIT, "more than 100000 modules");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(first_values_are_pytorchs_and_follow_the_seed),
        CONTEXT_TEST(weights_load_before_or_after_the_layers_exist),
        CONTEXT_TEST(one_error_names_each_weight_that_does_not_fit),
        CONTEXT_TEST(a_tied_weight_is_one_weight_after_loading),
        CONTEXT_TEST(a_tied_weight_may_be_given_under_its_second_name),
        CONTEXT_TEST(a_weight_may_have_any_name),
        CONTEXT_TEST(a_saved_module_keeps_its_types_flags_and_bytes),
        CONTEXT_TEST(a_tree_cannot_hold_itself_or_two_weights_of_one_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
