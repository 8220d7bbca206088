/* The frame of the command: help, version, wrong usage, and what the libraries export. */
#include "tests/cli/command.h"

#include <string.h>

static void version_is_the_librarys(void **state) {
    (void)state;
    assert_contains(shell_output("tracejit --version"), tj_version());
}

static void every_command_has_help_with_examples(void **state) {
    (void)state;
    assert_contains(shell_output("tracejit --help"), "Examples:");
    const char *lacking =
        shell_output("for name in $(tracejit -h | sed -n '/^Commands:/,/^$/s/^  \\(\\w*\\).*/\\1/p');"
                     "do echo -n .; [[ $(tracejit $name --help) == *\"  tracejit $name\"* ]] ||"
                     "echo $name; done");
    assert_true(strlen(lacking) > 0);
    assert_string_equal(lacking + strspn(lacking, "."), "");
}

static void wrong_usage_names_the_word(void **state) {
    (void)state;
    assert_refused("no command was given", "tracejit");
    assert_refused("no command \"hlep\" (did you mean \"help\"?)", "tracejit hlep");
    assert_refused("no option --fromat (did you mean \"--format\"?)", "tracejit help --fromat=man");
    assert_refused("no option --batch (did you mean \"--batch-size\"?)", "tracejit run policy --batch 3");
    assert_refused("a command must come before \"-v\"", "tracejit -v run policy");
    assert_refused("a command must come before \"model.onnx\"", "tracejit model.onnx");
    assert_refused("--emit ptx needs --device cuda", "tracejit print policy --emit ptx");
    assert_refused("--emit asm needs --device cpu", "tracejit print policy --emit asm --device cuda");
    assert_refused(
        "typo.json:2: is not valid JSON at `three}`",
        "printf '{\\n\"num_classes\": three}' >typo.json; tracejit print mnist --config typo.json");
    assert_refused("no option -x", "tracejit help -x");
    assert_refused("--format needs a value", "tracejit help --format");
    assert_refused("--format takes text|man|bash, not \"pdf\"", "tracejit help --format pdf");
    assert_refused("did not expect \"b\"", "tracejit help a b");
    assert_refused("no command \"--format\"", "tracejit help -- --format");
    assert_refused("no command \"?[2J?\"", "tracejit $'\\e[2J\\xff'");
}

static void an_option_that_does_nothing_gets_a_warning(void **state) {
    (void)state;
    assert_string_equal(shell_output("tracejit print policy --sm 90 2>&1 >/dev/null"),
                        "tracejit: warning: --sm does nothing without --device cuda\n");
    assert_string_equal(shell_output("tracejit print policy --sm 90 --device cuda 2>&1 >/dev/null"), "");
}

static void a_failed_write_is_an_error(void **state) {
    (void)state;
    assert_refused("cannot write to standard output", "tracejit --help >/dev/full");
}

static void bash_completes_commands_options_and_models(void **state) {
    (void)state;
    const char *const cases[][2] = {{"ex", "export\n"},
                                    {"run --dev", "--device\n"},
                                    {"run --device r", "reference\n"},
                                    {"bench resnet", "resnet18 resnet50\n"}};
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_contains(
            shell_output("source <(tracejit help --format bash); COMP_WORDS=(tracejit %s);"
                         "COMP_CWORD=$((${#COMP_WORDS[@]} - 1));"
                         "_tracejit tracejit ${COMP_WORDS[-1]} ${COMP_WORDS[-2]}; echo ${COMPREPLY[*]/*_*}",
                         cases[i][0]),
            cases[i][1]);
}

static void libraries_define_only_public_names(void **state) {
    (void)state;
    const char *libraries[] = {"-D libtracejit.so", "-g libtracejit.a"};
    for (int i = 0; i < COUNT_OF(libraries); i++) {
        assert_contains(
            shell_output(
                "(cd \"$BUILD\" && nm --defined-only %s) | awk 'NF == 3 && $2 != \"A\" {print $3}' | "
                "tee names",
                libraries[i]),
            "tj_version");
        assert_string_equal(shell("grep -v '^tj_' names").output, "");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(version_is_the_librarys),
        cmocka_unit_test(every_command_has_help_with_examples),
        cmocka_unit_test(wrong_usage_names_the_word),
        cmocka_unit_test(an_option_that_does_nothing_gets_a_warning),
        cmocka_unit_test(a_failed_write_is_an_error),
        cmocka_unit_test(bash_completes_commands_options_and_models),
        cmocka_unit_test(libraries_define_only_public_names),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
