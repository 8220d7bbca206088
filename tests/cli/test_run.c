/* `run` and `grad`: their inputs, their results, and what they refuse. */
#include "tests/cli/fixtures.h"

#include <math.h>
#include <string.h>

#define AFFINE "affine.tjm -i x.npy -i scale.npy"

static void assert_affine_outputs(tj_context *context, const char *y, const char *total) {
    assert_floats(read_tensor(context, y), TJ_LIST(2, 2), FLOATS(15, 1, 3, 1));
    assert_floats(read_tensor(context, total), TJ_SCALAR, FLOATS(20));
}

static void outputs_are_written_in_either_format(void **state) {
    assert_string_equal(shell_output("tracejit run " AFFINE " -o new/folder"), "");
    assert_affine_outputs(*state, "new/folder/output_0.npy", "new/folder/output_1.npy");
    shell_output("tracejit run " AFFINE " -opb --format=pb --device reference");
    assert_affine_outputs(*state, "pb/output_0.pb", "pb/output_1.pb");
}

static void inputs_go_by_name_or_in_order(void **state) {
    shell_output("tracejit run affine.tjm -i scale=scale.npy -i x=x.npy -o named");
    assert_affine_outputs(*state, "named/output_0.npy", "named/output_1.npy");
    shell_output("cp scale.npy lr=2.npy; tracejit run affine.tjm -i lr=2.npy -i x=<(cat x.npy) -o mixed");
    assert_affine_outputs(*state, "mixed/output_0.npy", "mixed/output_1.npy");
}

static void outputs_are_summarized(void **state) {
    (void)state;
    assert_string_equal(shell_output("tracejit run " AFFINE),
                        "y: float32 [2, 2], min 1, mean 5, max 15\n  15 1 3 1\ntotal: float32 []\n  20\n");
    const Json *json = shell_json("tracejit run " AFFINE " --json");
    assert_string_equal(json_string(json, "outputs.1.name"), "total");
    assert_true(json_number(json, "outputs.0.first.2") == 3);
}

static void generated_inputs_follow_the_seed_and_the_shape(void **state) {
    (void)state;
    shell_output(
        "for run in 1a 1b 2a; do tracejit run affine.tjm --seed ${run%%?} --save-inputs -o $run; done;"
        "cmp 1a/input_0.npy 1b/input_0.npy && ! cmp 1a/input_0.npy 2a/input_0.npy");
    assert_contains(shell("tracejit run affine.tjm").errors, "[batch, 3]; using float32 [1, 3]");
    const char *const spellings[] = {"7x3", "7X3", "7×3", "7 x 3", "7,3", "[7, 3]", "(7, 3):fp32"};
    for (int i = 0; i < COUNT_OF(spellings); i++)
        assert_contains(shell_output("tracejit run affine.tjm --shape 'x=%s'", spellings[i]),
                        "y: float32 [7, 2]");
    assert_contains(shell_output("tracejit run policy --dtype fp16 --device reference"), "float16 [1, 2]");
    assert_contains(shell_output("tracejit run affine.tjm --batch-size 4"), "y: float32 [4, 2]");
    assert_contains(shell_output("tracejit run affine.tjm --shape x=0x3 -i scale.npy"), "y: float32 [0, 2]");
    assert_contains(shell_output("tracejit run bert --shape input_ids=2x3 --device reference"),
                    "float32 [2, 3, 32]");
}

static void a_piped_model_takes_shapes(void **state) {
    (void)state;
    assert_contains(shell_output("cat affine.tjm | tracejit run /dev/stdin --shape x=7x3"),
                    "y: float32 [7, 2]");
    assert_contains(shell_output("tracejit run <(echo 'def f(x): return x.t()') --shape 2x5"),
                    "float32 [5, 2]");
}

static void wrong_inputs_are_named(void **state) {
    write_floats(*state, "narrow.npy", TJ_LIST(1, 2), FLOATS(1, 2));
    write_tensor(tj_ones(*state, TJ_FLOAT64, TJ_LIST(1, 3)), "double.npy");
    assert_refused("narrow.npy: is float32 [1, 2], but input \"x\" of affine.tjm is float32 [batch, 3]",
                   "tracejit run affine.tjm -i narrow.npy -i scale.npy");
    assert_refused("double.npy: is float64 [1, 3]", "tracejit run affine.tjm -i double.npy -i scale.npy");
    assert_refused("input \"scale\" is not given", "tracejit run affine.tjm -i x.npy");
    assert_refused("has no input \"z\"", "tracejit run affine.tjm -i z=x.npy");
    assert_refused("has no input \"z\"; it takes \"state\"", "tracejit run policy -i z=x.npy");
    assert_refused("has no input 2", "tracejit run " AFFINE " -i x.npy");
    assert_refused("has no further input", "tracejit run policy --shape 1x4 --shape 1x4");
    assert_refused("given twice", "tracejit run affine.tjm -i x=x.npy -i x=x.npy");
    assert_refused("absent.npy", "tracejit run affine.tjm -i absent.npy");
    assert_refused("short.npy",
                   "head -c 140 x.npy >short.npy; tracejit run affine.tjm -i short.npy -i scale.npy");
    assert_refused("--shape 2x-3: expected", "tracejit run affine.tjm --shape x=2x-3");
    assert_refused("--shape 2,,3: expected", "tracejit run affine.tjm --shape x=2,,3");
    assert_refused("--shape [2, 3: expected", "tracejit run affine.tjm --shape 'x=[2, 3'");
    assert_refused("--shape 2x3:real: expected", "tracejit run affine.tjm --shape x=2x3:real");
    assert_refused("--shape 4000000000x4000000000x3",
                   "tracejit run policy --shape state=4000000000x4000000000x3");
    assert_refused("--batch-size: no input", "tracejit run " AFFINE " --batch-size 9");
    assert_refused("are for pictures", "tracejit run " AFFINE " --mean 0.5");
    assert_refused("tracejit: models/bert.c:", "tracejit run bert --shape 1x600 --device reference");
    assert_refused("the loss needs next_sentence_label",
                   "tracejit run bert --device reference --save-inputs -o bert; tracejit run bert "
                   "-ibert/input_{0..3}.npy");
    assert_refused("\"fc1\"", "tracejit run mnist --shape image=1x1x32x32");
}

static void wrong_models_and_places_are_named(void **state) {
    (void)state;
    assert_refused("no such model in the zoo (did you mean \"resnet18\"?)", "tracejit run resnet-18");
    assert_refused("absent.onnx", "tracejit run absent.onnx");
    assert_refused("cut.tjm", "head -c 100 affine.tjm >cut.tjm; tracejit run cut.tjm");
    assert_refused("empty.tjm", ": >empty.tjm; tracejit run empty.tjm");
    assert_refused("x.npy", "tracejit run x.npy");
    assert_refused("x.npy: is not a folder", "tracejit run " AFFINE " -o x.npy");
    assert_refused("tracejit: wrong.py:2:",
                   "printf 'def forward(x):\\n    return y\\n' >wrong.py; tracejit run wrong.py -i x.npy");
    assert_refused("--threads takes a whole number from 1 to 1024, not \"0\"",
                   "tracejit run policy --threads 0");
    assert_refused("--dtype is for models of the zoo", "tracejit run affine.tjm --dtype float64");
}

static void weights_are_replaced_by_name(void **state) {
    tj_context *context = *state;
    tj_tensor *weight = tj_named(tj_ones(context, TJ_FLOAT32, TJ_LIST(2, 3)), "fc.weight");
    tj_tensor *bias = tj_named(tj_zeros(context, TJ_FLOAT32, TJ_LIST(2)), "fc.bias");
    write_tensor(tj_tuple(weight, bias), "ones.safetensors");
    write_tensor(weight, "half.safetensors");
    assert_contains(shell_output("tracejit run " AFFINE " --weights ones.safetensors"), "6 6 0 0");
    assert_refused("fc.bias", "tracejit run " AFFINE " --weights half.safetensors");
    assert_refused("ones.safetensors: holds 2 tensors, not one", "tracejit run policy -i ones.safetensors");
    assert_refused("affine1.weight", "tracejit run policy --weights ones.safetensors");
}

static void classes_are_ranked_and_named(void **state) {
    (void)state;
    const char *files[] = {
        "cat\nd\xc3\xb6g \"1\"",
        "\xef\xbb\xbf cat \r\nd\xc3\xb6g \"1\"\r\n\r\n",
        "cat\rd\xf6g \"1\"\r",
        "[\"cat\", \"d\\u00f6g \\\"1\\\"\"]",
        "{\"id2label\": {\"1\": \"d\\u00f6g \\\"1\\\"\", \"0\": \"cat\"}}",
        "{\"0\": [\"n1\", \"cat\"], \"1\": [\"n2\", \"d\\u00f6g \\\"1\\\"\"]}",
    };
    for (int i = 0; i < COUNT_OF(files); i++) {
        scratch_write("labels", files[i]);
        const Json *json = shell_json("tracejit run " AFFINE " --labels labels --json --device reference");
        assert_string_equal(json_string(json, "top.1.0.label"), "cat");
        assert_string_equal(json_string(json, "top.1.1.label"), "d\xc3\xb6g \"1\"");
        assert_true(fabs(json_number(json, "top.1.0.probability") - 1 / (1 + exp(-2))) < 1e-9);
    }
    assert_contains(shell_output("printf 'cat\\ndog\\n' | iconv -t UTF-16 >labels; tracejit run " AFFINE
                                 " --labels labels"),
                    "row 1:\n   88.08%      0  cat\n   11.92%      1  dog\n");
    assert_refused("labels: names 3 classes, but the model has 2",
                   "seq 3 >labels; tracejit run " AFFINE " --labels labels");
    assert_refused("labels:2: the line is empty",
                   "printf 'a\\n\\nb' >labels; tracejit run " AFFINE " --labels labels");
    assert_refused("labels:2: is not valid JSON",
                   "printf '[\"a\",\\nb]' >labels; tracejit run " AFFINE " --labels labels");
    assert_refused("l.json:1: is not valid JSON",
                   "printf '// a\\n[]' >l.json; tracejit run " AFFINE " --labels l.json");
    assert_refused("x.npy: is not a text file", "tracejit run " AFFINE " --labels x.npy");
}

static void settings_resize_a_zoo_model(void **state) {
    (void)state;
    const char *const refused[][2] = {
        {"{\"num_classes\": 2.5}", "config: \"num_classes\" is 2.5, but must be a whole number"},
        {"{\"num_classes\": 1e30}", "must be a whole number from 1 to"},
        {"{\"classes\": 3}", "config: has no setting that mnist reads"},
        {"{\"num_classes\": 3, \"num_classes\": 4}", "set twice"},
        {"[3]", "must hold a JSON object"},
        {"", "config:1: is not valid JSON where it ends"},
        {"{\"a\": [1,\n2", "config:2: is not valid JSON"},
        {"{\"a\": 1,}", "is not valid JSON at `}`"},
        {"{\"a\": [1 2]}", "is not valid JSON at `2]}`"},
        {"{\"a\": [1,, 2]}", "is not valid JSON at `, 2]}`"},
        {"{\"a\": [[]: 2]}", "is not valid JSON at `: 2]}`"},
        {"{\"a\": [1}}", "is not valid JSON at `}}`"},
        {"{\"a\": 1e}", "is not valid JSON at `1e}`"},
        {"{\"a\": nul}", "is not valid JSON at `nul}`"},
        {"{\"a\": 1,\n\"b\"}", "config:2: is not valid JSON"},
        {"{} {}", "is not valid JSON at `{}`"},
        {"{\"a\": \"\\ud800\"}", "is not a string of characters"},
        {"[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[", "nests more than 32 deep"},
    };
    for (int i = 0; i < COUNT_OF(refused); i++) {
        scratch_write("config", refused[i][0]);
        assert_refused(refused[i][1], "tracejit run mnist --config config");
    }
    scratch_write("config", "{\"num_classes\": \"3\", \"hidden_act\": \"swish\"}");
    assert_contains(shell_output("tracejit run mnist --config config --device reference"), "float32 [5, 3]");
    assert_refused("\"hidden_act\" is swish, but must be gelu", "tracejit run bert --config config");
}

static void saved_bfloat16_inputs_can_be_given_again(void **state) {
    (void)state;
    shell_output("tracejit run policy --dtype bfloat16 --save-inputs -o narrow &&"
                 "tracejit run policy --dtype bfloat16 -i narrow/input_0.npy -o again &&"
                 "cmp narrow/output_0.npy again/output_0.npy");
    assert_refused("is bfloat16", "tracejit run policy --save-inputs -o wide && tracejit run policy --dtype "
                                  "bfloat16 -i wide/input_0.npy");
}

/* With s the sum of both outputs' gradients: dx = scale s W, dscale = sum(s y) / scale, dW = scale s' x. */
static void gradients_are_written_under_the_models_names(void **state) {
    tj_context *context = *state;
    write_floats(context, "dy.npy", TJ_LIST(2, 2), FLOATS(0, -1, -1, 1));
    shell_output("tracejit grad " AFFINE " -g dy.npy -o gradients");
    assert_floats(read_tensor(context, "gradients/input_0.npy"), TJ_LIST(2, 3), FLOATS(2, 4, 6, -4, 0, 4));
    assert_floats(read_tensor(context, "gradients/input_1.npy"), TJ_SCALAR, FLOATS(8.5F));
    tj_tensor *parameters = read_tensor(context, "gradients/parameters.safetensors");
    assert_int_equal(tj_count(parameters), 2);
    assert_floats(tj_find(parameters, "fc.weight"), TJ_LIST(2, 3), FLOATS(2, 0, 4, 0, -4, 4));
    assert_floats(tj_find(parameters, "fc.bias"), TJ_LIST(2), FLOATS(2, 4));

    assert_contains(shell_output("tracejit grad " AFFINE), "fc.bias.grad: float32 [2], min 8, mean 8, max 8");
    assert_refused("x.npy: is float32 [2, 3], but output \"y\" is float32 [2, 2]",
                   "tracejit grad " AFFINE " -g x.npy");
    assert_refused("-g gives 3", "tracejit grad " AFFINE " -g dy.npy -g scale.npy -g scale.npy");
}

static void export_can_wait_for_state_to_settle(void **state) {
    scratch_write("sum.py", "class M(nn.Module):\n"
                            "    def __init__(self):\n"
                            "        self.total = None\n"
                            "    def forward(self, x):\n"
                            "        self.total = x * 1 if self.total is None else self.total + x\n"
                            "        return self.total\n");
    assert_refused("--after-calls N", "tracejit export sum.py -i x.npy -o sum.tjm");
    assert_refused("give input \"x\" with -i",
                   "tracejit export sum.py --shape 2x3 --after-calls 1 -o sum.tjm");
    shell_output("tracejit export sum.py -i x.npy --after-calls 2 -o sum.tjm && tracejit run sum.tjm -i "
                 "x.npy -o summed");
    assert_floats(read_tensor(*state, "summed/output_0.npy"), TJ_LIST(2, 3), FLOATS(3, 0, 6, 0, -3, 3));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(outputs_are_written_in_either_format),
        cmocka_unit_test(export_can_wait_for_state_to_settle),
        cmocka_unit_test(inputs_go_by_name_or_in_order),
        cmocka_unit_test(outputs_are_summarized),
        cmocka_unit_test(generated_inputs_follow_the_seed_and_the_shape),
        cmocka_unit_test(a_piped_model_takes_shapes),
        cmocka_unit_test(wrong_inputs_are_named),
        cmocka_unit_test(wrong_models_and_places_are_named),
        cmocka_unit_test(weights_are_replaced_by_name),
        cmocka_unit_test(classes_are_ranked_and_named),
        cmocka_unit_test(settings_resize_a_zoo_model),
        cmocka_unit_test(saved_bfloat16_inputs_can_be_given_again),
        cmocka_unit_test(gradients_are_written_under_the_models_names),
    };
    return cmocka_run_group_tests(tests, fixtures_setup, fixtures_teardown);
}
