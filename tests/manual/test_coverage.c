/* No C in the manual goes untested. */
#include "tests/cli/command.h"

#include <string.h>

#define ROOT "'" TEST_SOURCE_FOLDER "/..'"

/* The examples are tested as whole programs, so a block may also quote one, at any indentation. */
static void every_block_is_included_by_a_test_or_quotes_an_example(void **state) {
    (void)state;
    assert_contains(shell_output("cat \"$BUILD/tests/manual/blocks.txt\""), "readme/tracejit.inc\n");
    const char *untested =
        shell_output("cd \"$BUILD/tests/manual\"; examples=$(sed 's/^ *//' " ROOT "/examples/*.c*);"
                     "while read -r block; do"
                     "  grep -qxF \"#include \\\"manual/$block\\\"\" " ROOT "/tests/manual/*.c ||"
                     "  [[ $examples == *\"$(sed '1d; s/^ *//' \"manual/$block\")\"* ]] || echo \"$block\";"
                     "done <blocks.txt");
    assert_string_equal(untested, "");
}

static void no_statement_stands_outside_a_block_of_c(void **state) {
    (void)state;
    const char *loose =
        shell_output("cd " ROOT "; awk '/^```/ {is_c = $0 == \"```c\"; fenced = !fenced}"
                     "!is_c && (fenced || /^    /) && /\\);( *\\/\\*.*)?$/ {print FILENAME \":\" FNR}'"
                     " README.md docs/*.md");
    assert_string_equal(loose, "");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_block_is_included_by_a_test_or_quotes_an_example),
        cmocka_unit_test(no_statement_stands_outside_a_block_of_c),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
