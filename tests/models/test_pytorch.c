/* Each traced model of the zoo, compiled, gives what PyTorch gives on the same seeded weights and inputs.
 * tests/interop/zoo.py records pytorch.json. */
#include "tests/cli/command.h"

#include <math.h>
#include <string.h>

static void assert_near(const char *model, double got, double expected, double scale) {
    if (!(fabs(got - expected) <= 1e-4 * scale)) fail_msg("%s: got %.9g, PyTorch %.9g", model, got, expected);
}

static void assert_output(const char *model, const Json *got, const Json *expected) {
    int64_t shape[TJ_MAX_RANK] = {0}, expected_shape[TJ_MAX_RANK] = {0};
    int rank = json_integers(json_at(got, "shape"), shape, TJ_MAX_RANK);
    assert_in_range(rank, 0, TJ_MAX_RANK);
    assert_int_equal(rank, json_integers(json_at(expected, "shape"), expected_shape, TJ_MAX_RANK));
    assert_memory_equal(shape, expected_shape, sizeof shape);
    double scale = fmax(fabs(json_number(expected, "min")), fabs(json_number(expected, "max")));
    const char *figures[] = {"min", "mean", "max"};
    for (int i = 0; i < COUNT_OF(figures); i++)
        assert_near(model, json_number(got, figures[i]), json_number(expected, figures[i]), scale);
    const Json *first = json_at(got, "first")->first;
    for (const Json *wanted = json_at(expected, "first")->first; wanted;
         wanted = wanted->next, first = first->next)
        assert_near(model, json_number(first, ""), json_number(wanted, ""), scale);
}

static void outputs_are_pytorchs(void **state) {
    (void)state;
    const Json *recorded = shell_json("cat '%s/models/pytorch.json'", TEST_SOURCE_FOLDER);
    assert_int_equal(json_count(recorded), 13);
    for (const Json *model = recorded->first; model; model = model->next) {
        Label name = span_label(model->text);
        const Json *outputs = json_at(shell_json("tracejit run %s --json", name.text), "outputs");
        assert_int_equal(json_count(outputs), json_count(model->first));
        for (const Json *got = outputs->first, *expected = model->first->first; got;
             got = got->next, expected = expected->next)
            assert_output(name.text, got, expected);
    }
}

/* The counts are those of torchvision's models. */
static void the_zoo_lists_names_and_sizes(void **state) {
    (void)state;
    assert_contains(shell_output("tracejit zoo | cut -d' ' -f1 | xargs"), "alexnet bert dcgan_discriminator");
    const Json *models = json_at(shell_json("tracejit zoo --json"), "models");
    int found = 0;
    for (const Json *model = models->first; model; model = model->next) {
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
