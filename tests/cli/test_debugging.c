/* The commands that look inside a model: print --passes and --summary, run --dump and --stop-at-nan, and
 * view. */
#include "tests/cli/command.h"

#include <string.h>

static int write_model(void **state) {
    (void)state;
    scratch_write("g.tjir", "tjir 1\n"
                            "graph g(%x: f32[2]) {\n"
                            "  %\"../up\" = abs(%x)\n"
                            "  %again = abs(%x)\n"
                            "  %0 = add(%\"../up\", %again) in \"twice\"\n"
                            "  %1 = neg(%0)\n"
                            "  %2 = sqrt(%1) at \"g.c:9\"\n"
                            "  return %2\n"
                            "}\n");
    return 0;
}

static void passes_run_by_name(void **state) {
    (void)state;
    assert_contains(shell_output("tracejit print g.tjir --passes cse"), "add(%\"../up\", %\"../up\")");
    assert_null(strstr(shell_output("tracejit print dcgan_discriminator --passes optimize"), "batch_norm"));
    assert_refused("there is no pass \"ces\"", "tracejit print g.tjir --passes ces");
}

/* torchvision gives resnet18 11,689,512 parameters and 1.81 G multiply-adds. */
static void a_summary_has_the_published_counts(void **state) {
    (void)state;
    const char *summary = shell_output("tracejit print resnet18 --summary | tr -s ' '");
    assert_contains(summary, " parameters 62 11689512 ");
    assert_contains(summary, " conv 20 3.63 G ");
}

static void metadata_is_listed_or_written_whole(void **state) {
    (void)state;
    scratch_write("noted.tjir",
                  "tjir 1 property \"metadata:rate\" = \"16000\" property \"metadata:labels\" = \"a\\nb\""
                  " graph g(%x: f32[]) { return %x }");
    assert_string_equal(shell_output("tracejit metadata noted.tjir"), "rate: 16000\nlabels: (3 bytes)\n");
    assert_string_equal(shell_output("tracejit metadata noted.tjir labels"), "a\nb");
    assert_refused("has no metadata \"size\"", "tracejit metadata noted.tjir size");
}

static void dumps_stay_in_their_folder(void **state) {
    (void)state;
    assert_string_equal(
        shell_output("tracejit run g.tjir --device reference --dump ../up --dump twice -o values && "
                     "LC_ALL=C ls values"),
        "%2E.%2Fup.npy\noutput_0.npy\ntwice.npy\n");
    assert_string_equal(
        json_string(shell_json("tracejit run g.tjir --device reference --dump '*' --json"), "values.1.name"),
        "again");
    assert_contains(shell_output("tracejit check g.tjir --against values"), "ok");
    assert_refused("no output, value or module \"thrice\"", "tracejit run g.tjir --dump thrice");
}

static void a_mismatch_with_dumps_is_written_as_the_ops_since_the_last_match(void **state) {
    (void)state;
    scratch_write("chain.tjir", "tjir 1\n"
                                "graph g(%x: f32[n]) {\n"
                                "  %a = exp(%x)\n"
                                "  %b = sqrt(%a)\n"
                                "  %c = neg(%b)\n"
                                "  %d = abs(%c)\n"
                                "  return %d\n"
                                "}\n");
    shell_output(
        "sed s/sqrt/sin/ chain.tjir >other.tjir &&"
        "tracejit run other.tjir --device reference --shape 3 --dump a --dump c --save-inputs -o theirs");
    assert_int_equal(shell("tracejit check chain.tjir --against theirs -o part").status, 1);
    assert_string_equal(shell_output("grep -oE '= \\w+' part/graph.tjir; ls part"),
                        "= sqrt\n= neg\ngraph.tjir\ninput_0.npy\noutput_0.npy\n");
    shell_output("cmp part/input_0.npy theirs/a.npy && cmp part/output_0.npy theirs/c.npy");
    Outcome alone = shell("tracejit check part/graph.tjir --against part");
    assert_int_equal(alone.status, 1);
    assert_contains(alone.errors, "differs at neg");
}

static void the_first_nan_stops_a_run(void **state) {
    (void)state;
    Outcome outcome = shell("tracejit run g.tjir --stop-at-nan");
    assert_int_equal(outcome.status, 1);
    assert_contains(outcome.errors, "the first NaN appears at sqrt (g.c:9): element [0] of %2");
}

static void a_view_needs_no_other_file(void **state) {
    (void)state;
    assert_string_equal(
        shell_output("tracejit view mnist -o m.html && ! grep -E 'src=|href=|@import' m.html && "
                     "grep -c '\"op\":\"conv\"' m.html"),
        "2\n");
    assert_contains(shell_output("tracejit view mnist -o m.dot && cat m.dot"), "digraph");
    assert_refused("needs -o", "tracejit view mnist");
    assert_refused("must end in .html or .dot", "tracejit view mnist -o m.svg");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(passes_run_by_name),
        cmocka_unit_test(a_summary_has_the_published_counts),
        cmocka_unit_test(metadata_is_listed_or_written_whole),
        cmocka_unit_test(dumps_stay_in_their_folder),
        cmocka_unit_test(the_first_nan_stops_a_run),
        cmocka_unit_test(a_mismatch_with_dumps_is_written_as_the_ops_since_the_last_match),
        cmocka_unit_test(a_view_needs_no_other_file),
    };
    return cmocka_run_group_tests(tests, write_model, NULL);
}
