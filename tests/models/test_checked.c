/* `check --grad` on the zoo's smaller models, at small batches. `tracejit check --all --grad` does all of
 * them at their usual sizes, which takes minutes. */
#include "tests/cli/command.h"

static void every_stage_agrees_in_both_modes(void **state) {
    (void)state;
    const char *models[] = {"mnist",
                            "vae",
                            "dcgan_generator",
                            "dcgan_discriminator",
                            "bert",
                            "llama",
                            "snli --shape premise=3x2 --shape hypothesis=2x2",
                            "super_resolution --shape image=2x1x5x6"};
    for (int i = 0; i < COUNT_OF(models); i++) {
        const Json *json = shell_json("tracejit check %s --grad --batch-size 2 --runs 2 --json", models[i]);
        assert_true(json_is_true(json_at(json, "passed")));
        assert_true(json_number(json, "models.0.gradient_error") >= 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_stage_agrees_in_both_modes)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
