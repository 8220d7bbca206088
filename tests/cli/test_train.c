/* `train`, on pictures whose class is the place of a bright band. */
#include "tests/cli/command.h"

#include <stdio.h>

enum { SIDE = 28, CLASSES = 3 };

#define TRAIN "tracejit train mnist --data data --batch-size 16 --threads 1 "

static FILE *begin_idx(const char *name, int rank, int count) {
    FILE *file = fopen(scratch_path(name).text, "wb");
    const uint8_t header[] = {0, 0, 8, rank, 0, 0, count >> 8, count, 0, 0, 0, SIDE, 0, 0, 0, SIDE};
    assert_non_null(file);
    assert_int_equal(fwrite(header, 4, 1 + rank, file), 1 + rank);
    return file;
}

static void write_samples(const char *images_name, const char *labels_name, int count) {
    TestRandom random = {count};
    FILE *images = begin_idx(images_name, 3, count), *labels = begin_idx(labels_name, 1, count);
    for (int i = 0; i < count; i++) {
        int label = (int)random_between(&random, 0, CLASSES - 1);
        (void)fputc(label, labels);
        for (int pixel = 0; pixel < SIDE * SIDE; pixel++)
            (void)fputc((int)random_between(&random, 0, 55) + 200 * (pixel / SIDE / 9 == label), images);
    }
    assert_int_equal(fclose(images) | fclose(labels), 0);
}

static int write_data(void **state) {
    (void)state;
    shell_output("mkdir data");
    write_samples("data/train-images-idx3-ubyte", "data/train-labels-idx1-ubyte", 100);
    write_samples("data/t10k-images-idx3-ubyte", "data/t10k-labels-idx1-ubyte", 30);
    shell_output("gzip data/train-*");
    return 0;
}

static void it_learns_and_its_checkpoint_is_weights(void **state) {
    (void)state;
    const Json *json = shell_json(TRAIN "--epochs 8 -o learned.safetensors --json");
    assert_true(json_number(json, "test_accuracy") == 1);
    assert_true(json_number(json, "steps") == 8 * 6);
    assert_true(json_number(json, "seconds") > 0);
    shell_output("tracejit run mnist --weights learned.safetensors -o . --device reference");
}

static void it_learns_with_half_precision_weights(void **state) {
    (void)state;
    const Json *json = shell_json(TRAIN "--epochs 8 --amp fp16 --half-weights -o half.safetensors --json");
    assert_true(json_number(json, "test_accuracy") == 1);
    shell_output("grep -aq fc1.weight.master half.safetensors && grep -aq loss_scale half.safetensors");
}

/* The signal comes once the first epoch has been reported, wherever the run has got to by then. */
static void an_interrupted_run_resumes_bit_for_bit(void **state) {
    (void)state;
    Outcome outcome = shell("mkfifo log; " TRAIN "--schedule constant --epochs 100000 --json 2>log &"
                            "{ read -r; kill -INT $!; cat >&2; } <log; wait $!");
    assert_int_equal(outcome.status, 130);
    assert_contains(outcome.errors, "--resume mnist-checkpoint.safetensors");
    int epochs = (int)json_number(parse_json(outcome.output), "steps") / 6 + 2;
    shell_output(TRAIN "--schedule constant --epochs %d --resume mnist-checkpoint.safetensors", epochs);
    shell_output(TRAIN "--schedule constant --epochs %d -o unbroken.safetensors", epochs);
    shell_output("cmp mnist-checkpoint.safetensors unbroken.safetensors");
}

static void a_checkpoint_keeps_the_options_of_its_run(void **state) {
    (void)state;
    const char *options =
        "--optimizer sgd --momentum 0.5 --learning-rate 0.0123456789 --schedule constant --seed 7";
    shell_output(TRAIN "%s --epochs 2 -o whole.safetensors", options);
    shell_output(TRAIN "%s --epochs 1 -o parts.safetensors", options);
    Outcome outcome = shell("tracejit train mnist --data data --epochs 2 --resume parts.safetensors");
    assert_contains(outcome.errors, "parts.safetensors was trained with --epochs 1, and goes on with 2");
    shell_output("cmp whole.safetensors parts.safetensors");
}

static void a_resumed_run_has_the_config_of_its_checkpoint(void **state) {
    (void)state;
    scratch_write("three.json", "{\"num_classes\": 3}");
    shell_output(TRAIN "--config three.json --schedule constant --epochs 2 -o three_whole.safetensors");
    shell_output(TRAIN "--config three.json --schedule constant --epochs 1 -o three_parts.safetensors");
    shell_output(TRAIN "--epochs 2 --resume three_parts.safetensors");
    shell_output("cmp three_whole.safetensors three_parts.safetensors");
}

static void divergence_spares_the_last_checkpoint(void **state) {
    (void)state;
    shell_output(TRAIN "--epochs 1 -o good.safetensors && cp good.safetensors copy");
    Outcome outcome = shell(TRAIN "--epochs 2 --resume good.safetensors --learning-rate 1e30");
    assert_int_equal(outcome.status, 1);
    assert_contains(outcome.errors, "no longer finite");
    assert_contains(outcome.errors, "good.safetensors holds the last good checkpoint");
    shell_output("cmp good.safetensors copy");
}

static void wrong_data_and_usage_are_named(void **state) {
    (void)state;
    assert_refused("vae: is not a classifier", "tracejit train vae --data data");
    assert_refused("needs --data", "tracejit train mnist");
    assert_refused("absent: No such file", "tracejit train mnist --data absent");
    assert_refused("absent/m.safetensors: cannot write", TRAIN "-o absent/m.safetensors");
    assert_refused("--momentum is for", TRAIN "--momentum 0.5");
    assert_refused("is 2, but the model has 2 classes",
                   "echo '{\"num_classes\": 2}' >two; " TRAIN "--config two");
    assert_refused("is a pipe", TRAIN "--resume <(echo) -o piped");
    assert_refused("cut", "echo nothing >cut; " TRAIN "--resume cut");

    const char *const damages[][2] = {
        {"rm t10k-labels*", "has no file like t10k-labels-idx1-ubyte"},
        {"truncate -s 999 train-images*", "train-images-idx3-ubyte.gz"},
        {"cp t10k-labels* train-labels-idx1-ubyte", "not a class for each of 100 pictures"},
        {"cp t10k-labels* t10k-images-idx3-ubyte", "not uint8 [pictures, height, width]"},
        {"cp t10k-labels* emnist-test-labels-idx1-ubyte", "has both"},
    };
    for (int i = 0; i < COUNT_OF(damages); i++)
        assert_refused(damages[i][1],
                       "rm -rf other; cp -r data other; cd other; %s; tracejit train mnist --data .",
                       damages[i][0]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_learns_and_its_checkpoint_is_weights),
        cmocka_unit_test(it_learns_with_half_precision_weights),
        cmocka_unit_test(an_interrupted_run_resumes_bit_for_bit),
        cmocka_unit_test(a_checkpoint_keeps_the_options_of_its_run),
        cmocka_unit_test(a_resumed_run_has_the_config_of_its_checkpoint),
        cmocka_unit_test(divergence_spares_the_last_checkpoint),
        cmocka_unit_test(wrong_data_and_usage_are_named),
    };
    return cmocka_run_group_tests(tests, write_data, NULL);
}
