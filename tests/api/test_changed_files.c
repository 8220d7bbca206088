/* What was loaded does not change when its file does. */
#include "support/file.h"
#include "support/text.h"
#include "tests/tracer/fixture.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

/* A weight of the first width is read into memory, and one of the second is large enough for a snapshot. */
static const int widths[] = {40, 600};

static void copy_file(const char *from, const char *to) {
    Env env = {0};
    Blob *blob = blob_open(&env, from);
    int file = open(to, O_WRONLY | O_CREAT | O_TRUNC, 0644);
    assert_true(blob && file >= 0 && write(file, blob->bytes, blob->size) == (ssize_t)blob->size);
    close(file);
    blob_release(blob);
}

/* As `cp` does with a file of the same size, here all zeros; or it cuts the file to nothing. */
static void spoil(const char *path, bool keeps_size) {
    struct stat status;
    assert_true(stat(path, &status) == 0 && truncate(path, 0) == 0);
    if (keeps_size) assert_int_equal(truncate(path, status.st_size), 0);
}

static tj_tensor *square_layer(tj_module *m, tj_tensor *x) {
    return tj_linear(m, "fc", x, .out = tj_size(x, 1), .no_bias = true);
}

static tj_tensor *ones(tj_context *c, int rows, int width) {
    return tj_dynamic(tj_ones(c, TJ_FLOAT32, TJ_LIST(rows, width)), 0, "batch");
}

/* Its weights are all 1, so on ones each output is the width. */
static tj_function *model_of_ones(tj_context *c, int width) {
    tj_module *m = tj_module_new(c);
    tj_set_weights(m, tj_named(ones(c, width, width), "fc.weight"));
    return tj_trace(m, square_layer, ones(c, 2, width));
}

static void assert_sums_ones(tj_context *c, tj_function *function, int rows, int width) {
    assert_identical(c, tj_mul(ones(c, rows, width), width), tj_call(function, ones(c, rows, width)));
}

/* The file is spoiled before the weights are packed, and again before a new shape packs them anew. */
static void assert_outlives(tj_context *c, tj_function *loaded, const char *path, int width) {
    tj_function *compiled = tj_compile(loaded, .device = TJ_CPU);
    spoil(path, true);
    assert_sums_ones(c, compiled, 1, width);
    spoil(path, false);
    assert_sums_ones(c, compiled, 9, width);
    assert_sums_ones(c, loaded, 1, width);
}

static void models_outlive_their_files(void **state) {
    tj_context *c = ((Fixture *)*state)->context;
    const char *const names[] = {"model.tjm", "model.tjir", "model.onnx"};
    for (int i = 0; i < COUNT_OF(widths); i++)
        for (int j = 0; j < COUNT_OF(names); j++) {
            TestPath path = scratch_path(names[j]);
            tj_save(model_of_ones(c, widths[i]), path.text);
            tj_function *loaded = tj_load(c, path.text);
            assert_outlives(c, loaded, path.text, widths[i]);
            assert_sums_ones(c, tj_reload(loaded, NULL), 1, widths[i]);
        }
}

static void external_data_outlives_its_file(void **state) {
    tj_context *c = ((Fixture *)*state)->context;
    TestPath path = scratch_path("external.onnx");
    for (int i = 0; i < COUNT_OF(widths); i++) {
        tj_export_onnx(model_of_ones(c, widths[i]), path.text, .external_data = true);
        tj_function *loaded = tj_load(c, path.text);
        assert_outlives(c, loaded, scratch_path("external.onnx.data").text, widths[i]);
        assert_sums_ones(c, tj_reload(loaded, NULL), 1, widths[i]);
    }
}

static void weights_outlive_their_files(void **state) {
    tj_context *c = ((Fixture *)*state)->context;
    TestPath path = scratch_path("weights.safetensors");
    for (int i = 0; i < COUNT_OF(widths); i++) {
        tj_save(model_of_ones(c, widths[i]), path.text);
        tj_module *m = tj_module_new(c);
        tj_load_weights(m, path.text);
        assert_outlives(c, tj_trace(m, square_layer, ones(c, 2, widths[i])), path.text, widths[i]);
    }
}

static void tensors_outlive_their_files(void **state) {
    tj_context *c = ((Fixture *)*state)->context;
    const char *const names[] = {"x.npy", "x.pb", "x.safetensors"};
    for (int i = 0; i < COUNT_OF(widths); i++)
        for (int j = 0; j < COUNT_OF(names); j++) {
            TestPath path = scratch_path(names[j]);
            tj_tensor *x = tj_named(ones(c, widths[i], widths[i]), "x");
            tj_save_tensor(x, path.text);
            tj_tensor *loaded = tj_load_tensor(c, path.text);
            spoil(path.text, false);
            assert_identical(c, x, loaded);
        }
}

static void an_archive_outlives_its_file(void **state) {
    tj_context *c = ((Fixture *)*state)->context;
    TestPath path = scratch_path("traced.pt");
    copy_file(TEST_SOURCE_FOLDER "/script/archives/traced.pt", path.text);
    tj_function *loaded = tj_load(c, path.text);
    spoil(path.text, false);
    tj_function *whole = tj_load(c, TEST_SOURCE_FOLDER "/script/archives/traced.pt");
    assert_identical(c, tj_call(whole, ones(c, 1, 2)), tj_call(loaded, ones(c, 1, 2)));
}

/* ---- Snapshots */

enum { LARGE = 3 << 20 };

static void write_large_file(Env *env) {
    uint8_t *bytes = env_alloc(env, LARGE, 1);
    bytes[LARGE - 1] = 7;
    assert_ok(env, file_replace(env, scratch_path("large").text, bytes, LARGE));
    env_free(env, bytes);
}

/* Frees the blob. */
static void assert_keeps_large_file(Env *env, Blob *blob) {
    assert_ok(env, blob);
    spoil(scratch_path("large").text, false);
    blob_drop_pages(&blob->shared, blob->bytes, blob->size);
    assert_int_equal(blob->size, LARGE);
    assert_int_equal(blob->bytes[LARGE - 1], 7);
    blob_release(blob);
}

static Blob *open_with_temporary_folder(Env *env, const char *folder) {
    const char *before = getenv("TMPDIR");
    char *usual = before ? strdup(before) : NULL;
    TestPath path = scratch_path("large");
    setenv("TMPDIR", folder, 1);
    Blob *blob = blob_open(env, path.text);
    assert_int_equal(usual ? setenv("TMPDIR", usual, 1) : unsetenv("TMPDIR"), 0);
    free(usual);
    return blob;
}

static void a_snapshot_leaves_no_file_behind(void **state) {
    TestPath folder = scratch_path("temporary");
    assert_ok(*state, file_make_folders(*state, folder.text));
    write_large_file(*state);
    Blob *blob = open_with_temporary_folder(*state, folder.text);
    assert_int_equal(rmdir(folder.text), 0);
    assert_keeps_large_file(*state, blob);
}

static void memory_serves_where_no_disk_does(void **state) {
    write_large_file(*state);
    assert_keeps_large_file(*state, open_with_temporary_folder(*state, scratch_path("absent").text));

    write_large_file(*state);
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){LARGE / 2, usual.rlim_max}), 0);
    Blob *blob = blob_open(*state, scratch_path("large").text);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_true(blob && !blob->mapped);
    assert_keeps_large_file(*state, blob);
}

static void run_backwards(void *calls, void (*task)(void *job, int index), void *job, int count) {
    *(int *)calls += count;
    for (int i = count - 1; i >= 0; i--)
        task(job, i);
}

static void threads_copy_a_piece_each(void **state) {
    enum { WORDS = (5 << 18) + 3 };
    Env *env = *state;
    uint32_t *words = env_alloc(env, WORDS, sizeof *words);
    for (uint32_t i = 0; i < WORDS; i++)
        words[i] = i;
    TestPath path = scratch_path("counting");
    for (int threads = 2; threads <= 9; threads += 7) {
        int pieces = 0;
        assert_ok(env, file_replace(env, path.text, words, WORDS * sizeof *words));
        Blob *blob =
            blob_open_with(env, path.text, (FileAccess){.copiers = {threads, run_backwards, &pieces}});
        assert_ok(env, blob);
        spoil(path.text, false);
        assert_true(pieces <= threads);
        assert_int_equal(blob->size, WORDS * sizeof *words);
        assert_memory_equal(blob->bytes, words, blob->size);
        blob_release(blob);
    }
    env_free(env, words);
}

static void mapping_in_place_is_a_choice(void **state) {
    (void)state;
    tj_context *c = tj_context_new(.map_files = true);
    TestPath path = scratch_path("mapped.npy");
    tj_save_tensor(vector(c, 1, 2), path.text);
    const float *elements = tj_data(tj_load_tensor(c, path.text));
    int file = open(path.text, O_WRONLY);
    assert_true(lseek(file, -4, SEEK_END) > 0 && write(file, &(float){5}, 4) == 4 && close(file) == 0);
    assert_true(elements[1] == 5);
    tj_context_free(c);
}

/* ---- Download caches */

/* Hugging Face's: snapshots/REVISION/NAME links to blobs/XX/DIGEST. */
static void link_into_store(Env *env, const char *name, const char *shard) {
    Label folder = {"hub/blobs/"}, target = {"../../blobs/"}, link = {"hub/snapshots/main/"};
    label_append(&folder, "%s", shard);
    label_append(&target, "%s/digest", shard);
    label_append(&link, "%s", name);
    assert_ok(env, file_make_folders(env, scratch_path(folder.text).text));
    label_append(&folder, "/digest");
    assert_int_equal(rename(scratch_path(link.text).text, scratch_path(folder.text).text), 0);
    assert_int_equal(symlink(target.text, scratch_path(link.text).text), 0);
}

static void a_model_and_its_data_may_be_links_to_different_folders(void **state) {
    tj_context *c = ((Fixture *)*state)->context;
    Env env = {0};
    TestPath path = scratch_path("hub/snapshots/main/model.onnx");
    assert_ok(&env, file_make_folders(&env, scratch_path("hub/snapshots/main").text));
    assert_true(tj_export_onnx(model_of_ones(c, widths[0]), path.text, .external_data = true));
    link_into_store(&env, "model.onnx", "3f");
    link_into_store(&env, "model.onnx.data", "a7");
    assert_sums_ones(c, tj_load(c, path.text), 1, widths[0]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(models_outlive_their_files),
        CONTEXT_TEST(external_data_outlives_its_file),
        CONTEXT_TEST(weights_outlive_their_files),
        CONTEXT_TEST(tensors_outlive_their_files),
        CONTEXT_TEST(an_archive_outlives_its_file),
        ENV_TEST(a_snapshot_leaves_no_file_behind),
        ENV_TEST(threads_copy_a_piece_each),
        ENV_TEST(memory_serves_where_no_disk_does),
        cmocka_unit_test(mapping_in_place_is_a_choice),
        CONTEXT_TEST(a_model_and_its_data_may_be_links_to_different_folders),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
