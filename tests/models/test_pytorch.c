/* Each traced model of the zoo, compiled, gives what PyTorch gives on the same seeded weights and inputs.
 * tests/interop/zoo.py records pytorch.json. */
#include "tests/cli/command.h"

#include <math.h>
#include <string.h>

static void assert_near(const char *model, double got, double expected, double scale) {
    if (!(fabs(got - expected) <= 1e-4 * scale)) fail_msg("%s: got %.9g, PyTorch %.9g", model, got, expected);
}

static void assert_output(const char *model, const cJSON *got, const cJSON *expected) {
    assert_true(cJSON_Compare(json_at(got, "shape"), json_at(expected, "shape"), true));
    double scale = fmax(fabs(json_number(expected, "min")), fabs(json_number(expected, "max")));
    const char *figures[] = {"min", "mean", "max"};
    for (int i = 0; i < COUNT_OF(figures); i++)
        assert_near(model, json_number(got, figures[i]), json_number(expected, figures[i]), scale);
    const cJSON *first = json_at(got, "first")->child;
    for (const cJSON *wanted = json_at(expected, "first")->child; wanted;
         wanted = wanted->next, first = first->next)
        assert_near(model, first->valuedouble, wanted->valuedouble, scale);
}

static void outputs_are_pytorchs(void **state) {
    (void)state;
    cJSON *recorded = cJSON_Parse(shell_output("cat '%s/models/pytorch.json'", TEST_SOURCE_FOLDER));
    assert_int_equal(cJSON_GetArraySize(recorded), 12);
    for (const cJSON *model = recorded->child; model; model = model->next) {
        const cJSON *outputs = json_at(shell_json("tracejit run %s --json", model->string), "outputs");
        assert_int_equal(cJSON_GetArraySize(outputs), cJSON_GetArraySize(model));
        for (int i = 0; i < cJSON_GetArraySize(model); i++)
            assert_output(model->string, cJSON_GetArrayItem(outputs, i), cJSON_GetArrayItem(model, i));
    }
    cJSON_Delete(recorded);
}

/* The counts are those of torchvision's models. */
static void the_zoo_lists_names_and_sizes(void **state) {
    (void)state;
    assert_contains(shell_output("tracejit zoo | cut -d' ' -f1 | xargs"), "alexnet bert dcgan_discriminator");
    const cJSON *model, *models = json_at(shell_json("tracejit zoo --json"), "models");
    int found = 0;
    cJSON_ArrayForEach(model, models) {
        const char *name = json_string(model, "name");
        double count = json_number(model, "parameters");
        found += (strcmp(name, "alexnet") == 0 && count == 61100840) +
                 (strcmp(name, "resnet18") == 0 && count == 11689512) +
                 (strcmp(name, "resnet50") == 0 && count == 25557032);
    }
    assert_int_equal(found, 3);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(outputs_are_pytorchs),
        cmocka_unit_test(the_zoo_lists_names_and_sizes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
