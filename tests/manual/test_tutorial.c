/* Follows docs/tutorial.md: its blocks as one program, the error that it shows, and its commands. */
#include "tests/cli/command.h"

#include "support/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static Env env;
static Text printed = {.env = &env};

#define printf(...) text_format(&printed, __VA_ARGS__)
#define main tutorial_main
int tutorial_main(void);
/* clang-format off */
#include "manual/tutorial/a-model-is-a-c-function.inc"
#include "manual/tutorial/ops-run-at-once.inc"
#include "manual/tutorial/training.inc"
#include "manual/tutorial/tracing-and-saving.inc"
#include "manual/tutorial/serving.inc"
#include "manual/tutorial/one-look-for-errors.inc"
/* clang-format on */
#undef main

static void the_program_learns_the_circle_and_the_command_reads_its_file(void **state) {
    (void)state;
    assert_int_equal(chdir(scratch_path("").text), 0);
    assert_int_equal(tutorial_main(), 0);
    const char *output = text_string(&printed);
    assert_contains(output, "(0.1, 0.2): inside\n(0.9, -0.9): outside\n");
    assert_contains(output, "accuracy: ");
    assert_true(strtod(strstr(output, "accuracy: ") + strlen("accuracy: "), NULL) >= 0.95);
    text_free(&printed);

    assert_contains(
        shell_output("set -e; source <(grep '^    tracejit ' '%s/../docs/tutorial.md'); test -s circle.onnx",
                     TEST_SOURCE_FOLDER),
        "%points: f32[batch, 2]");
}

static void a_wider_placeholder_gives_the_error_that_is_shown(void **state) {
    (void)state;
    tj_context *context = tj_context_new();
    tj_module *module = tj_module_new(context);
    tj_trace(module, loss, random_batch(context, 64));
    assert_null(tj_trace(module, network,
                         tj_dynamic(tj_placeholder(context, TJ_FLOAT32, TJ_LIST(1, 3)), 0, "batch")));
    const char *shown = shell_output("sed -n 's/^    circle.c:5: //p' '%s/../docs/tutorial.md' | tr -d '\\n'",
                                     TEST_SOURCE_FOLDER);
    assert_contains(shown, "linear");
    assert_contains(tj_context_error(context)->message, shown);
    tj_context_free(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_program_learns_the_circle_and_the_command_reads_its_file),
        cmocka_unit_test(a_wider_placeholder_gives_the_error_that_is_shown),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
