/* `check`, `roundtrip` and `export`. */
#include "tests/cli/fixtures.h"

static void each_model_gets_a_row(void **state) {
    (void)state;
    const Json *json = shell_json("tracejit check policy affine.tjm --grad --json");
    assert_true(json_is_true(json_at(json, "passed")));
    assert_true(json_number(json, "models.0.traced_error") <= 1e-4);
    assert_true(json_number(json, "models.0.reimported_error") == 0);
    assert_true(json_number(json, "models.1.gradient_error") <= 1e-4);
    assert_null(json_member(json_at(json, "models.1"), "traced_error"));

    Outcome outcome = shell("tracejit check absent policy --dtype float64 | awk '{print $1, $NF}'");
    assert_int_equal(outcome.status, 2);
    assert_string_equal(outcome.output, "model result\nabsent ERROR\npolicy ok\n");
    assert_refused("either MODEL... or --all", "tracejit check");
    assert_refused("--dtype takes", "tracejit check policy --dtype int8");
}

static void a_mismatch_has_status_one(void **state) {
    shell_output("mkdir dumps; cp x.npy dumps/input_0.npy; cp scale.npy dumps/input_1.npy");
    write_floats(*state, "dumps/fc.npy", TJ_LIST(2, 2), FLOATS(7.5F, 0.5F, 1.5F, 0.5F));
    write_floats(*state, "dumps/output_1.npy", TJ_SCALAR, FLOATS(20));
    assert_contains(shell_output("tracejit check affine.tjm --against dumps"), "ok");

    write_floats(*state, "dumps/fc.npy", TJ_LIST(2, 2), FLOATS(7.5F, 0.5F, 1.25F, 0.5F));
    Outcome outcome = shell("tracejit check affine.tjm --against dumps");
    assert_int_equal(outcome.status, 1);
    assert_contains(outcome.output, "FAILED");
    assert_contains(outcome.errors, "linear");
    assert_contains(outcome.errors, "1.25");
    assert_refused("nothing: has no .npy", "mkdir nothing; tracejit check affine.tjm --against nothing");
}

static void outputs_that_are_all_nan_have_status_one(void **state) {
    (void)state;
    scratch_write("nothing.py", "def f(x):\n    return x * math.nan\n");
    Outcome outcome = shell("tracejit check nothing.py --shape 4");
    assert_int_equal(outcome.status, 1);
    assert_contains(outcome.errors, "nothing but NaN");
}

static void roundtrips_leave_nothing_behind(void **state) {
    (void)state;
    const char *formats[] = {"tjm", "tjir", "onnx"};
    for (int i = 0; i < COUNT_OF(formats); i++) {
        assert_contains(
            shell_output("mkdir temporary; TMPDIR=temporary tracejit roundtrip mnist --via %s", formats[i]),
            "identical");
        shell_output("rmdir temporary");
    }
}

static void exports_give_the_same_answers(void **state) {
    const char *formats[] = {"tjir", "onnx"};
    for (int i = 0; i < COUNT_OF(formats); i++) {
        shell_output("tracejit export affine.tjm -o copy.%s && mv copy.%s renamed &&"
                     "tracejit run renamed -i x.npy -i scale.npy -o .",
                     formats[i], formats[i]);
        assert_floats(read_tensor(*state, "output_0.npy"), TJ_LIST(2, 2), FLOATS(15, 1, 3, 1));
    }
    shell_output("tracejit export affine.tjm -o weights.safetensors");
    assert_floats(tj_find(read_tensor(*state, "weights.safetensors"), "fc.bias"), TJ_LIST(2),
                  FLOATS(0.5F, -0.5F));
    assert_contains(
        shell_output("tracejit export policy -o policy.tjm && tracejit run policy.tjm --batch-size 3"),
        "[3, 2]");
}

static void a_failed_export_leaves_the_old_file(void **state) {
    (void)state;
    shell_output("mkdir out; cp affine.tjm out/model.tjm");
    assert_refused("out/model.tjm", "ulimit -f 8; tracejit export mnist -o out/model.tjm");
    assert_string_equal(shell_output("cmp affine.tjm out/model.tjm && ls -A out"), "model.tjm\n");
    assert_refused("absent/model.tjm", "tracejit export policy -o absent/model.tjm");
    assert_refused("model.h5", "tracejit export policy -o model.h5");
    assert_refused("export needs -o", "tracejit export policy");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_model_gets_a_row),
        cmocka_unit_test(a_mismatch_has_status_one),
        cmocka_unit_test(outputs_that_are_all_nan_have_status_one),
        cmocka_unit_test(roundtrips_leave_nothing_behind),
        cmocka_unit_test(exports_give_the_same_answers),
        cmocka_unit_test(a_failed_export_leaves_the_old_file),
    };
    return cmocka_run_group_tests(tests, fixtures_setup, fixtures_teardown);
}
