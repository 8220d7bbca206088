/* `train` and `run` on folders of pictures whose class is their colour. */
#include "tests/cli/fixtures.h"

#include <math.h>
#include <png.h>
#include <string.h>

enum { SIDE = 8, CLASSES = 3, OLD_CLASSES = 7, LONGEST = 14 };

#define TRAIN(model) "tracejit train " model " --data photos --threads 1 --batch-size 4 "

static const char *const class_names[CLASSES] = {"blue sky", "grün's", "red"};

/* Sides differ from picture to picture, and every other one has alpha. */
static void write_picture(const char *path, int channel, TestRandom *random) {
    uint8_t pixels[LONGEST * LONGEST * 4];
    png_image image = {.version = PNG_IMAGE_VERSION};
    image.width = (png_uint_32)random_between(random, 5, LONGEST);
    image.height = (png_uint_32)random_between(random, 5, LONGEST);
    int channels = image.width % 2 ? 4 : 3;
    image.format = channels == 4 ? PNG_FORMAT_RGBA : PNG_FORMAT_RGB;
    for (int i = 0; i < COUNT_OF(pixels); i++)
        pixels[i] = (uint8_t)(random_between(random, 0, 55) + (i % channels == channel ? 200 : 0));
    assert_true(png_image_write_to_file(&image, scratch_path(path).text, 0, pixels, 0, NULL));
}

static tj_tensor *network(tj_module *m, tj_tensor *x) {
    x = tj_relu(tj_batch_norm(m, "norm", tj_conv(m, "stem", x, .out = 8, .kernel = 3)));
    return tj_softmax(tj_linear(m, "fc", tj_mean(x, .axes = TJ_LIST(2, 3)), .out = OLD_CLASSES), 1);
}

/* Takes bytes with the channels last, and ends in a convolution. */
static tj_tensor *mobile_network(tj_module *m, tj_tensor *x) {
    x = tj_div(tj_cast(tj_permute(x, TJ_LIST(0, 3, 1, 2)), TJ_FLOAT32), 255);
    x = tj_conv(m, "classes", tj_tanh(tj_conv(m, "stem", x, .out = 8, .kernel = 3)), .out = OLD_CLASSES,
                .kernel = 1);
    return tj_reshape(tj_mean(x, .axes = TJ_LIST(2, 3)), TJ_LIST(1, OLD_CLASSES));
}

static void save_model(tj_context *context, tj_forward forward, tj_tensor *example, bool training,
                       const char *name) {
    tj_module *module = tj_module_new(context, .training = training);
    assert_true(tj_save(tj_trace(module, forward, tj_named(example, "image")), scratch_path(name).text));
}

static int write_files(void **state) {
    fixtures_setup(state);
    tj_context *c = *state;
    TestRandom random = {1};
    for (int label = 0; label < CLASSES; label++) {
        shell_output("mkdir -p \"photos/%s/more\"", class_names[label]);
        for (int i = 0; i < 5 + 5 * label; i++) {
            Label path = {0};
            label_append(&path, "photos/%s/%s%d.%s", class_names[label], i == 4 ? "more/" : "", i,
                         i % 2 ? "PNG" : "jpg");
            write_picture(path.text, 2 - label, &random);
        }
    }
    shell_output(
        "cd photos; mkdir empty .git; cp red/0.jpg .git; cp red/0.jpg loose.png; cd red; echo >.DS_Store;"
        "echo hello >notes.txt; head -c 60 0.jpg >cut.png; mkfifo pipe; ln -s .. up; ln -s gone lost.png");
    tj_tensor *open = tj_dynamic(tj_placeholder(c, TJ_FLOAT32, TJ_LIST(2, 3, SIDE, SIDE)), 0, "n");
    save_model(c, network, open, false, "net.tjm");
    save_model(c, network, open, true, "training.tjm");
    save_model(c, mobile_network, tj_placeholder(c, TJ_UINT8, TJ_LIST(1, SIDE, SIDE, 3)), false,
               "mobile.onnx");
    return 0;
}

/* Every picture of the folder, which `run` finds in its own way. Gives the mean loss of those held out. */
static double check_run(const char *model, const char *options, const Json *report) {
    const Json *json = shell_json("tracejit run %s -i photos/ --labels %s --json %s", model,
                                  json_string(report, "labels"), options);
    assert_int_equal(json_count(json_at(json, "pictures")), 31);
    assert_int_equal(json_count(json_at(json, "skipped")), 5);
    double loss = 0;
    int held_out = json_count(json_at(report, "held_out"));
    for (int i = 0; i < 31; i++) {
        Label member = {0};
        label_append(&member, "pictures.%d", i);
        const Json *picture = json_at(json, member.text);
        const char *path = json_string(picture, "path");
        assert_int_equal(json_number(picture, "outputs.0.shape.1"), CLASSES);
        if (!strstr(path, "loose")) assert_contains(path, json_string(picture, "top.0.0.label"));
        for (int k = 0; k < held_out; k++) {
            member = (Label){0};
            label_append(&member, "held_out.%d", k);
            if (strcmp(json_string(report, member.text), path) == 0)
                loss -= log(json_number(picture, "top.0.0.probability")) / held_out;
        }
    }
    return loss;
}

static void a_model_gets_a_new_head_that_run_agrees_with(void **state) {
    (void)state;
    const char *options = "--resize 10 --mean 0.5,0.4,0.3 --std 0.25";
    Outcome outcome = shell(TRAIN("net.tjm") "%s --label-smoothing 0.1 -o tuned.onnx --json", options);
    assert_int_equal(outcome.status, 0);
    const char *const named[] = {"red/notes.txt",
                                 "red/cut.png",
                                 "red/pipe",
                                 "red/up",
                                 "red/lost.png",
                                 "loose.png",
                                 "photos/empty has no pictures",
                                 "24 pictures to learn from and 6 to test on"};
    for (int i = 0; i < COUNT_OF(named); i++)
        assert_contains(outcome.errors, named[i]);
    assert_null(strstr(outcome.errors, "DS_Store"));
    const Json *report = parse_json(outcome.output);
    assert_true(json_number(report, "test_accuracy") == 1);
    assert_true(json_number(report, "skipped") == 6);
    assert_string_equal(json_string(report, "classes.1"), class_names[1]);
    assert_contains(json_string(report, "held_out.0"), class_names[0]);
    assert_contains(json_string(report, "held_out.1"), class_names[1]);
    assert_true(fabs(check_run("tuned.onnx", options, report) - json_number(report, "test_loss")) < 1e-5);
    shell_output("test ! -e tuned-checkpoint.safetensors");
}

static void a_batch_of_one_takes_several_steps_for_an_update(void **state) {
    (void)state;
    const Json *report = shell_json(TRAIN("mobile.onnx") "-o mobile.tjm --json");
    assert_true(json_number(report, "steps") == 33 * 24);
    assert_true(fabs(check_run("mobile.tjm", "", report) - json_number(report, "test_loss")) < 1e-5);
}

static void a_fixed_batch_learns_what_a_dynamic_one_does(void **state) {
    (void)state;
    const char *options = "--epochs 2 --warm-up 0.5 --device reference -o same.tjm --json";
    double dynamic = json_number(shell_json(TRAIN("net.tjm") "%s", options), "test_loss");
    shell_output("tracejit export net.tjm --shape 2x3x8x8 -o pairs.onnx");
    const Json *fixed = shell_json(TRAIN("pairs.onnx") "%s", options);
    assert_true(json_number(fixed, "steps") == 2 * 12);
    assert_true(fabs(json_number(fixed, "test_loss") - dynamic) < 1e-5);
}

static tj_tensor *weight_of(tj_context *context, const char *file, const char *name) {
    return tj_weight(tj_function_module(tj_load(context, scratch_path(file).text)), name);
}

static double trunk_change(tj_context *context, const char *options) {
    shell_output(TRAIN("net.tjm") "--epochs 1 --device reference -o 'one epoch.tjm' %s", options);
    return tj_number(tj_amax(tj_abs(tj_sub(weight_of(context, "one epoch.tjm", "trunk.stem.weight"),
                                           weight_of(context, "net.tjm", "stem.weight")))));
}

static void the_trunk_is_frozen_or_has_a_rate_of_its_own(void **state) {
    assert_true(trunk_change(*state, "--freeze") == 0);
    double slow = trunk_change(*state, "--trunk-rate 0.0005"), usual = trunk_change(*state, "");
    assert_true(slow > 0 && usual > 50 * slow);
    assert_true(trunk_change(*state, "--augment flip") != trunk_change(*state, "--augment none"));
    assert_true(trunk_change(*state, "--augment crop") != trunk_change(*state, "--augment none"));
    const char *text = shell_output("tracejit export 'one epoch.tjm' -o all.tjir && cat all.tjir");
    assert_contains(text, "head.weight");
    assert_null(strstr(text, "fc.weight"));
}

static void a_script_is_cut_where_the_options_say(void **state) {
    (void)state;
    scratch_write("net.py",
                  "class Net(nn.Module):\n"
                  "    def __init__(self):\n"
                  "        super().__init__()\n"
                  "        self.body = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU())\n"
                  "        self.fc = nn.Linear(64, 7)\n"
                  "    def forward(self, x):\n"
                  "        return self.fc(self.body(x).flatten(1))\n");
    Outcome outcome = shell(TRAIN("net.py") "--grey --resize 7 --crop 6 --std 0.5 --features body --epochs 1 "
                                            "--device reference -o 'a b.tjir'");
    assert_contains(outcome.errors, "the new head reads \"body\", float32 [batch, 4, 4, 4]");
    assert_contains(outcome.output,
                    "tracejit run 'a b.tjir' -i PICTURE --labels 'a b.labels.json' --resize 7 --std 0.5\n");
}

/* The pooled features are the value %5, and the module "5" is the softmax. */
static void the_head_of_numbered_modules_is_found(void **state) {
    (void)state;
    scratch_write("numbered.py",
                  "class Gated(nn.Module):\n"
                  "    def forward(self, x):\n"
                  "        return x * x.sigmoid() + x\n"
                  "class Net(nn.Sequential):\n"
                  "    def __init__(self):\n"
                  "        super().__init__(nn.Conv2d(3, 4, 3), Gated(), nn.AdaptiveAvgPool2d(1),\n"
                  "                         nn.Flatten(), nn.Linear(4, 7), nn.Softmax(1))\n");
    Outcome outcome = shell(TRAIN("numbered.py") "--resize 6 --epochs 1 --device reference -o numbered.tjm");
    assert_contains(outcome.errors, "the new head reads \"5\", float32 [batch, 4]");
}

static void a_class_whose_name_is_no_utf8_is_named(void **state) {
    (void)state;
    Outcome outcome =
        shell("mkdir latin; ln -s ../photos/red latin/a; ln -s ../photos/red latin/caf$'\\xe9';" TRAIN(
            "net.tjm") "--data latin --epochs 1 --device reference -o latin.tjm");
    assert_int_equal(outcome.status, 0);
    assert_contains(outcome.errors, "class 1 gets the label \"caf?\"");
    assert_contains(shell_output("cat latin.labels.json"), "\"caf?\"");
}

static void an_interrupted_run_resumes_bit_for_bit(void **state) {
    (void)state;
    const char *options = "--schedule constant --warm-up 0 --hold-out 0.3 --mean 0.5 --seed 3";
    Outcome outcome =
        shell("mkfifo log; " TRAIN("net.tjm") "%s --epochs 100000 -o parts.tjm --json 2>log &"
                                              "{ while read -r line && [[ $line != epoch* ]]; do :; done; "
                                              "kill -INT $!; cat >&2; } <log; wait $!",
              options);
    assert_int_equal(outcome.status, 130);
    assert_contains(outcome.errors, "--resume parts-checkpoint.safetensors");
    int epochs = (int)json_number(parse_json(outcome.output), "steps") / 5 + 2;
    shell_output("test ! -e parts.tjm");
    shell_output(
        "cp parts-checkpoint.safetensors early.safetensors; mkdir -p fewer; ln -s ../photos/red fewer/red;"
        "ln -s ../photos/red fewer/a; ln -s ../photos/red fewer/b");
    assert_contains(
        shell(TRAIN("net.tjm") "--data fewer --epochs 1 --resume early.safetensors -o y.tjm").errors,
        "early.safetensors was trained on other files than fewer has now");
    outcome = shell(
        TRAIN("net.tjm") "--data ./photos/ --epochs %d --resume parts-checkpoint.safetensors -o parts.tjm",
        epochs);
    assert_int_equal(outcome.status, 0);
    assert_null(strstr(outcome.errors, "other files"));
    shell_output(TRAIN("net.tjm") "%s --epochs %d -o whole.tjm", options, epochs);
    shell_output("cmp parts.tjm whole.tjm");
}

static void each_picture_of_a_folder_gives_what_it_gives_alone(void **state) {
    (void)state;
    scratch_write("any.py", "def forward(x):\n    return x * 2\n");
    shell_output("tracejit run any.py -i photos/red -o all --device reference");
    shell_output("tracejit run any.py -i photos/red/more/4.jpg -o alone --device reference");
    shell_output("cmp all/more/4.jpg/output_0.npy alone/output_0.npy");
    assert_contains(shell_output("tracejit run net.tjm -i image=photos/red --top 1"),
                    "photos/red/9.PNG\nlikeliest classes:\n");
    assert_refused("photos/empty: has no PNG or JPEG", "tracejit run net.tjm -i photos/empty");
    assert_refused("must be the only input", "tracejit run affine.tjm -i photos -i scale.npy");
}

static void wrong_models_folders_and_usage_are_named(void **state) {
    (void)state;
    assert_refused("needs -o FILE.onnx", TRAIN("net.tjm") "-o x.safetensors");
    assert_refused("absent/x.tjm: cannot write", TRAIN("net.tjm") "-o absent/x.tjm");
    assert_refused("has 2 inputs", TRAIN("affine.tjm") "-o x.tjm");
    assert_refused("not a batch of pictures",
                   "tracejit export policy -o policy.tjm;" TRAIN("policy.tjm") "-o x.tjm");
    assert_refused("saved in training mode", TRAIN("training.tjm") "-o x.tjm");
    assert_refused("or module \"neck\"", TRAIN("net.tjm") "--features neck -o x.tjm");
    assert_refused("takes one name", TRAIN("net.tjm") "--features stem,norm -o x.tjm");
    scratch_write("codes.tjir", "graph forward(%x: f32[n, 3, 8, 8]) {\n"
                                "  %flat = reshape(%x) {shape = [n, 192]}\n"
                                "  %codes = cast(%flat) {dtype = i32}\n"
                                "  %turned = transpose(%codes) {axes = [1, 0]}\n"
                                "  %y = matmul(%codes, %turned)\n"
                                "  return %y\n"
                                "}\n");
    assert_refused("\"codes\" is int32 [n, 192], not the features", TRAIN("codes.tjir") "-o x.tjm");
    assert_refused("cannot crop 8x8", TRAIN("net.tjm") "--resize 4 -o x.tjm");
    assert_refused("but the pictures would be float32 [2, 3, 6, 6]", TRAIN("net.tjm") "--crop 6 -o x.tjm");
    assert_refused("takes pixels as uint8", TRAIN("mobile.onnx") "--mean 0.5 -o x.tjm");
    assert_refused("x.npy: is not a folder", TRAIN("net.tjm") "--data x.npy -o x.tjm");
    assert_refused("has one subfolder", TRAIN("net.tjm") "--data 'photos/blue sky' -o x.tjm");
    assert_refused("give --data split/Train",
                   "mkdir split; ln -s ../photos split/Train; ln -s ../photos split/val;" TRAIN(
                       "net.tjm") "--data split -o x.tjm");
    assert_refused("no class has a second picture",
                   "mkdir -p few/{a,b}; cp photos/loose.png few/a; cp photos/loose.png few/b;" TRAIN(
                       "net.tjm") "--data few -o x.tjm");
    shell_output("test ! -e x.tjm");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_model_gets_a_new_head_that_run_agrees_with),
        cmocka_unit_test(a_batch_of_one_takes_several_steps_for_an_update),
        cmocka_unit_test(a_fixed_batch_learns_what_a_dynamic_one_does),
        cmocka_unit_test(the_trunk_is_frozen_or_has_a_rate_of_its_own),
        cmocka_unit_test(a_script_is_cut_where_the_options_say),
        cmocka_unit_test(the_head_of_numbered_modules_is_found),
        cmocka_unit_test(a_class_whose_name_is_no_utf8_is_named),
        cmocka_unit_test(an_interrupted_run_resumes_bit_for_bit),
        cmocka_unit_test(each_picture_of_a_folder_gives_what_it_gives_alone),
        cmocka_unit_test(wrong_models_folders_and_usage_are_named),
    };
    return cmocka_run_group_tests(tests, write_files, fixtures_teardown);
}
