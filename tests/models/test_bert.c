/* The zoo's bert trains, and takes published weights. */
#include "models/zoo.h"
#include "tests/testing.h"

#include <math.h>

static void assert_no_error(tj_context *context) {
    if (tj_context_error(context)) fail_msg("%s", tj_context_error(context)->message);
}

static tj_tensor *pretraining_loss(tj_module *module, tj_tensor *batch) {
    return tj_item(bert_model.forward(module, batch), -1);
}

static void the_loss_falls_under_lamb(void **state) {
    (void)state;
    tj_context *context = tj_context_new();
    tj_module *module = tj_module_new(context, .training = true);
    tj_tensor *batch = bert_model.example(module, bert_model.batch);
    tj_trainer *trainer =
        tj_trainer_new(module, pretraining_loss, batch, .optimizer = TJ_LAMB, .weight_decay = 0.01);
    double first = tj_number(tj_train_step(trainer, batch, 0.02)), last = first;
    for (int step = 0; step < 100; step++)
        last = tj_number(tj_train_step(trainer, batch, 0.02));
    assert_no_error(context);
    /* Untrained, it guesses among 99 words and 2 sentences. */
    assert_true(fabs(first - log(99) - log(2)) < 0.1);
    assert_true(last < first / 2);

    tj_tensor *decoder = tj_weight(module, "cls.predictions.decoder.weight");
    assert_true(
        tj_integer(tj_all(tj_eq(decoder, tj_weight(module, "bert.embeddings.word_embeddings.weight")))));
    tj_context_free(context);
}

static void old_weight_names_are_understood(void **state) {
    (void)state;
    ZooSettings settings = {0};
    assert_string_equal(bert_model.rename(&settings, "bert.embeddings.LayerNorm.gamma"),
                        "bert.embeddings.LayerNorm.weight");
    assert_string_equal(bert_model.rename(&settings, "a.LayerNorm.beta"), "a.LayerNorm.bias");
    assert_string_equal(bert_model.rename(&settings, "cls.predictions.bias"), "cls.predictions.bias");
    assert_null(bert_model.rename(&settings, "embeddings.position_ids"));
}

/* Without an epsilon, a fresh norm leaves a variance of exactly one. */
static void an_epsilon_of_zero_is_not_the_default(void **state) {
    (void)state;
    ZooSettings settings = {"config.json", &(ZooSetting){"layer_norm_eps", "0", 0}, 1};
    tj_context *context = tj_context_new();
    tj_module *module = tj_module_new(context, .user = &settings, .dtype = TJ_FLOAT64);
    tj_tensor *states = tj_item(tj_apply(module, bert_model.forward, bert_model.example(module, 1)), 0);
    double variance = tj_number(tj_var(states, .biased = true));
    assert_no_error(context);
    assert_true(fabs(variance - 1) < 1e-12);
    tj_context_free(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_loss_falls_under_lamb),
        cmocka_unit_test(old_weight_names_are_understood),
        cmocka_unit_test(an_epsilon_of_zero_is_not_the_default),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
