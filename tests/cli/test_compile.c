/* `tracejit compile`, and the programs that link what it writes. */
#include "tests/aot/linked.h"
#include "tests/cli/fixtures.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define EXAMPLE "'" TEST_SOURCE_FOLDER "/../examples/ahead_of_time.c'"
#define STRICT "-Wall -Wextra -Wpedantic -Wno-missing-field-initializers -Werror"

enum { PICTURES = 70 /* more than the example takes at a time */, PIXELS = 28 * 28, CLASSES = 10 };

/* Writes `pictures` for the example, and gives what the interpreter makes of them. */
static const float *scores_of_pictures(tj_context *context) {
    static uint8_t bytes[PICTURES * PIXELS];
    TestRandom random = {1};
    for (int i = 0; i < PICTURES * PIXELS; i++)
        bytes[i] = (uint8_t)random_between(&random, 0, 255 * (i / PIXELS + 1) / PICTURES);
    tj_tensor *x = tj_from_data(context, TJ_UINT8, TJ_LIST(PICTURES, 1, 28, 28), bytes);
    write_tensor(x, "bytes.npy");
    write_tensor(tj_div(tj_cast(x, TJ_FLOAT32), 255), "pictures.npy");
    shell_output("tail -c %zu bytes.npy >pictures && tracejit run mnist --device reference -i pictures.npy "
                 "-o reference",
                 sizeof bytes);
    return tj_data(read_tensor(context, "reference/output_0.npy"));
}

static void assert_classified(const float *scores, const char *output) {
    char *rest = (char *)output;
    for (int picture = 0; picture < PICTURES; picture++, scores += CLASSES) {
        long best = strtol(rest, &rest, 10);
        double score = strtod(rest, &rest);
        assert_in_range(best, 0, CLASSES - 1);
        assert_true(fabs(score - scores[best]) < 1e-4);
        for (int digit = 0; digit < CLASSES; digit++)
            assert_true(scores[digit] < score + 1e-4);
    }
    assert_string_equal(rest, "\n");
}

static void the_example_is_small_and_needs_only_libc_and_libm(void **state) {
    const float *scores = scores_of_pictures(*state);
    assert_classified(
        scores,
        shell_output("cd \"$BUILD/examples\" && ./ahead_of_time digits.weights <\"$OLDPWD/pictures\""));
    shell_output("cp \"$BUILD\"/examples/digits.* . && cc -O2 -I. " EXAMPLE " digits.o -lm -o plain");
    assert_in_range(strtol(shell_output("stat -c %%s plain"), NULL, 10), 1, 300000);
    assert_string_equal(shell_output("objdump -p plain | awk '$1 == \"NEEDED\" && $2 !~ /^lib[cm][.]so/'"),
                        "");
    assert_string_equal(shell_output("nm -gj --defined-only digits.o | xargs"),
                        "digits_model digits_plan digits_run digits_verify\n");
    assert_string_equal(shell_output("nm digits.o | awk '/routine_/'"), "");
    assert_classified(
        scores,
        shell_output("cc -fopenmp -I. " EXAMPLE " digits.o -lm -o threaded && "
                     "OMP_NUM_THREADS=3 OMP_WAIT_POLICY=passive ./threaded digits.weights <pictures"));
    assert_refused("the weights have 1000 bytes",
                   "head -c 1000 digits.weights >cut && ./plain cut <pictures");
}

static void the_example_runs_on_aarch64(void **state) {
    const Toolchain *arm = &aarch64_toolchain;
    need_toolchain(arm);
    const float *scores = scores_of_pictures(*state);
    shell_output("tracejit compile mnist --open batch --target aarch64 -o digits.o && %s -O2 -I. " EXAMPLE
                 " digits.o -lm -o arm",
                 arm->compiler);
    assert_classified(scores, shell_output("%s ./arm digits.weights <pictures", arm->emulator));
}

static void two_objects_share_a_program_in_c_and_cpp(void **state) {
    (void)state;
    shell_output(
        "PATH=$BUILD tracejit compile affine.tjm --batch-size 2 -o 2-rows.o"); /* it finds no compiler */
    shell_output("tracejit compile affine.tjm --open batch --prefix any --exact -o open.o");
    scratch_write(
        "both.c",
        "#include \"2-rows.h\"\n#include \"open.h\"\n#include <stdalign.h>\n#include <stdio.h>\n"
        "alignas(TJ_AOT_WEIGHTS_ALIGNMENT) static char weights[MODEL_2_ROWS_WEIGHTS_SIZE];\n"
        "static char workspace[MODEL_2_ROWS_WORKSPACE_SIZE(1)];\n"
        "int main(void) {\n"
        "    float x[] = {1, 0, 2, 0, -1, 1}, scale = 2, y[4], total;\n"
        "    tj_aot_array in[] = {{x, sizeof x, {2, 3}}, {&scale, 4}}, out[] = {{y, sizeof y}, {&total, "
        "4}};\n"
        "    tj_aot_call call = {sizeof call, weights, fread(weights, 1, sizeof weights, stdin), in, out,\n"
        "                        MODEL_2_ROWS_INPUT_COUNT, ANY_OUTPUT_COUNT, workspace, sizeof workspace};\n"
        "    if (model_2_rows_run(&call) || call.workspace_needed != sizeof workspace) return 1;\n"
        "    printf(\"%g %g %g %g, %g, %s\\n\", y[0], y[1], y[2], y[3], total, any_model.inputs[0]->type);\n"
        "}\n");
    static const char *const compilers[] = {"cc -std=c11 -x c", "c++ -std=c++11 -x c++"};
    for (int i = 0; i < COUNT_OF(compilers); i++)
        assert_string_equal(shell_output("%s " STRICT
                                         " both.c -x none 2-rows.o open.o -lm && ./a.out <2-rows.weights",
                                         compilers[i]),
                            "15 1 3 1, 20, f32[batch, 3]\n");
}

static tj_tensor *oddly_named(tj_module *m, tj_tensor *x) {
    (void)m;
    return tj_named(tj_neg(x), "/*%s\\");
}

static void names_stay_text(void **state) {
    static const char name[] = "*/\n#error \"?\?/\n\" \xc3\xa9 %n\\";
    tj_tensor *x = tj_named(tj_dynamic(tj_placeholder(*state, TJ_FLOAT32, TJ_LIST(2)), 0, "*/ n"), name);
    assert_true(tj_save(tj_trace(tj_module_new(*state), oddly_named, x), scratch_path("odd.tjm").text));
    scratch_write("odd.c", "#include \"odd.h\"\n#include <stdio.h>\n"
                           "int main(void) { fputs(odd_model.inputs[0]->name, stdout); }\n");
    assert_string_equal(shell_output("tracejit compile odd.tjm --open '*/ n' -o odd.o && cc -std=c11 " STRICT
                                     " odd.c odd.o && ./a.out"),
                        name);
}

static void a_shape_can_open_an_axis(void **state) {
    (void)state;
    scratch_write("twice.py", "def forward(x):\n    return x * 2\n");
    assert_contains(shell_output("tracejit compile twice.py --shape Nx3 --open N -o twice.o && cat twice.h"),
                    "\"x\"  f32[N, 3]");
    scratch_write("tied.tjir", "graph f(%x: f32[n], %y: f32[2 * n]) { return %y }");
    assert_contains(shell_output("tracejit compile tied.tjir --open n -o tied.o && cat tied.h"),
                    "\"y\"  f32[2 * n]");
    assert_contains(shell_output("tracejit compile tied.tjir --shape 3 --shape 6 -o tied.o && cat tied.h"),
                    "\"y\"  f32[6]");
    scratch_write("fixed.tjir", "graph f(%x: f32[2]) { return %x }");
    assert_refused("has no open axis \"N\"; it has none", "tracejit compile fixed.tjir --open N -o fixed.o");
}

static void builds_are_repeatable_and_failures_leave_the_files_whole(void **state) {
    (void)state;
    shell_output("for name in a b; do mkdir $name && MALLOC_PERTURB_=$((16#$name)) tracejit compile policy "
                 "-o $name/policy.o; done; diff -r a b");
    assert_refused("has no open axis \"time\"; it has \"batch\"",
                   "tracejit compile policy --open time -o a/policy.o");
    assert_refused("needs -o FILE.o", "tracejit compile policy");
    assert_refused("missing/policy.o: cannot write", "tracejit compile policy -o missing/policy.o");
    assert_refused(
        "policy.weights: cannot write",
        "rm {a,b}/policy.weights && mkdir {a,b}/policy.weights && tracejit compile affine.tjm -o a/policy.o");
    shell_output("diff -r a b");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_example_is_small_and_needs_only_libc_and_libm),
        cmocka_unit_test(the_example_runs_on_aarch64),
        cmocka_unit_test(two_objects_share_a_program_in_c_and_cpp),
        cmocka_unit_test(names_stay_text),
        cmocka_unit_test(a_shape_can_open_an_axis),
        cmocka_unit_test(builds_are_repeatable_and_failures_leave_the_files_whole),
    };
    return cmocka_run_group_tests(tests, fixtures_setup, fixtures_teardown);
}
