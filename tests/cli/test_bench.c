/* `bench` and `print`. Of times, only their relations are tested. */
#include "tests/cli/fixtures.h"

#include <math.h>
#include <string.h>

static void bench_gives_every_figure(void **state) {
    (void)state;
    const char *line =
        "TRACEJIT_CACHE_DIR=cache tracejit bench affine.tjm -i x.npy -i scale.npy --seconds 0.01 --json";
    const Json *json = shell_json("%s", line);
    assert_true(json_number(json, "min_ms") > 0);
    assert_true(json_number(json, "min_ms") <= json_number(json, "median_ms"));
    assert_true(json_number(json, "median_ms") <= json_number(json, "p90_ms"));
    assert_true(json_number(json, "first_result_ms") > 0);
    assert_true(json_number(json, "peak_rss_mb") > 1);
    assert_true(json_number(json, "calls") >= 3);
    assert_true(json_number(json, "kernels_compiled") > 0);
    assert_true(json_number(shell_json("%s", line), "kernels_compiled") == 0);
}

static void general_code_serves_other_shapes_without_llvm(void **state) {
    (void)state;
    const char *line = "TRACEJIT_CACHE_DIR=general tracejit bench affine.tjm --general --seconds 0 --json";
    assert_true(json_number(shell_json("%s --shape x=2x3", line), "kernels_compiled") > 0);
    assert_true(json_number(shell_json("TRACEJIT_LLVM=./none %s --shape x=9x3", line), "kernels_compiled") ==
                0);
}

static void launches_are_counted_for_one_call(void **state) {
    (void)state;
    const char *line = "tracejit bench affine.tjm -i x.npy -i scale.npy --seconds 0";
    const Json *compiled = shell_json("%s --profile --json", line);
    assert_true(json_number(compiled, "launches") == json_count(json_at(compiled, "profile")));
    const Json *interpreted = shell_json("%s --device reference --json", line);
    assert_true(json_number(interpreted, "launches") == 0 && json_number(interpreted, "uncompiled_ops") > 0);
    assert_contains(shell_output("%s --device reference", line), "launches      0 a call");
}

static void a_profile_accounts_for_the_whole_call(void **state) {
    (void)state;
    const Json *profile =
        json_at(shell_json("tracejit bench policy --seconds 0 --profile --json"), "profile");
    double total_share = 0;
    for (const Json *kernel = profile->first; kernel; kernel = kernel->next) {
        total_share += json_number(kernel, "share");
        assert_true(json_number(kernel, "gb_per_s") > 0);
    }
    assert_true(fabs(total_share - 1) < 1e-9);
    int count = json_count(profile);

    assert_contains(shell_output("tracejit bench policy --seconds 0 --profile --trace trace.json"),
                    "affine1");
    assert_int_equal(json_count(json_at(shell_json("cat trace.json"), "traceEvents")), count);
    assert_refused("pipe: cannot write: it is not a regular file",
                   "mkfifo pipe; tracejit bench policy --seconds 0 --trace pipe");
    assert_refused("dangling: cannot write",
                   "ln -s absent dangling; tracejit bench policy --seconds 0 --trace dangling");
    shell_output(": >trace.json; ln -s trace.json link; tracejit bench policy --seconds 0 --trace link &&"
                 "test -L link -a -s trace.json");
    assert_refused("absent/trace.json: cannot write",
                   "tracejit bench policy --seconds 0 --trace absent/trace.json");
}

static void print_shows_the_graph_and_its_code(void **state) {
    (void)state;
    const char *graph = shell_output("tracejit print mnist");
    assert_contains(graph, "%image: f32[batch, 1, 28, 28]");
    assert_contains(graph, "models/mnist.c:");
    assert_null(strstr(graph, "dropout"));
    assert_contains(shell_output("tracejit print mnist --training"), "dropout");
    assert_contains(shell_output("tracejit print policy --kernels"), "affine2");
    assert_contains(shell_output("tracejit print policy --emit llvm"), "define ");
    assert_contains(shell_output("tracejit print policy --emit asm"), ".text");
}

static void gradients_take_more_kernels(void **state) {
    (void)state;
    double forward = json_number(shell_json("tracejit bench policy --seconds 0 --json"), "kernels");
    assert_true(json_number(shell_json("tracejit bench policy --seconds 0 --json --grad"), "kernels") >
                forward);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bench_gives_every_figure),
        cmocka_unit_test(general_code_serves_other_shapes_without_llvm),
        cmocka_unit_test(launches_are_counted_for_one_call),
        cmocka_unit_test(a_profile_accounts_for_the_whole_call),
        cmocka_unit_test(print_shows_the_graph_and_its_code),
        cmocka_unit_test(gradients_take_more_kernels),
    };
    return cmocka_run_group_tests(tests, fixtures_setup, fixtures_teardown);
}
