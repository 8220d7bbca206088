/* Tensors to and from files, through the public API. */
#include "tests/serialize/samples.h"

#include "tracer/core/tracer.h"

#include <tracejit.h>

static tj_context *new_context(void **state) {
    return tj_context_new(.allocator = ((Env *)*state)->allocator);
}

static void a_tensor_survives_each_format(void **state) {
    tj_context *context = new_context(state);
    static const char *const names[] = {"x.npy", "x.pb", "x.safetensors"};
    tj_tensor *x = tj_from_data(context, TJ_INT16, TJ_LIST(2, 3), ((int16_t[]){1, 2, 3, 4, 5, -6}));
    for (int i = 0; i < COUNT_OF(names); i++) {
        assert_ok(context_env(context),
                  tj_save_tensor(tj_named(tj_transpose(x, 0, 1), "x"), scratch_path(names[i]).text));
        tj_tensor *again = tj_load_tensor(context, scratch_path(names[i]).text);
        assert_ok(context_env(context), again);
        assert_int_equal(tj_size(again, 0), 3);
        assert_memory_equal(tj_data(again), ((int16_t[]){1, 4, 2, 5, 3, -6}), 6 * sizeof(int16_t));
    }
    tj_context_free(context);
}

static void a_loaded_tensor_can_be_written_to_and_its_file_stays(void **state) {
    tj_context *context = new_context(state);
    tj_tensor *x = tj_load_tensor(context, sample_path("plain.npy").text);
    tj_assign(x, tj_add(x, 1));
    assert_true(tj_number(tj_sum(x)) == 300);
    assert_true(tj_number(tj_sum(tj_load_tensor(context, sample_path("plain.npy").text))) == 276);
    tj_context_free(context);
}

static void files_are_told_apart_by_content(void **state) {
    tj_context *context = new_context(state);
    tj_tensor *weights = tj_load_tensor(context, sample_path("weights.safetensors").text);
    assert_int_equal(tj_count(weights), 5);
    assert_int_equal(tj_size(tj_find(weights, "fc.weight"), 1), 3);
    assert_int_equal(tj_element_count(tj_load_tensor(context, sample_path("counting.idx.gz").text)), 24);
    TestPath picture = sample_path("noise.png");
    assert_int_equal(tj_size(tj_load_tensor(context, picture.text), 3), 37);
    assert_int_equal(tj_size(tj_load_tensor(context, picture.text,
                                            .picture = TJ_OPTIONS(tj_picture_options, .resize = 10)),
                             3),
                     16);
    assert_int_equal(tj_size(tj_load_picture(context, picture.text, .channels = 1), 1), 1);
    tj_context_free(context);
}

static void mistakes_name_the_file(void **state) {
    tj_context *context = new_context(state);
    Env *env = context_env(context);
    assert_null(tj_load_picture(context, sample_path("plain.npy").text));
    assert_error(env, TJ_ERROR_FORMAT,
                 "plain.npy: expected a PNG or JPEG picture, but this file is a .npy array");
    assert_null(tj_load_tensor(context, sample_path("version1.tjm").text));
    assert_error(env, TJ_ERROR_FORMAT, "but this file is a .tjm model");
    assert_null(tj_load_tensor(context, sample_path("missing.npy").text));
    assert_error(env, TJ_ERROR_IO, "missing.npy: cannot open");

    tj_tensor *x = tj_zeros(context, TJ_FLOAT32, TJ_LIST(2));
    assert_false(tj_save_tensor(x, scratch_path("x.txt").text));
    assert_error(env, TJ_ERROR_ARGUMENT, "x.txt: a tensor's file must end in");
    assert_false(tj_save_tensor(tj_tuple(x, x), scratch_path("x.npy").text));
    assert_error(env, TJ_ERROR_ARGUMENT, "only .safetensors can hold 2 tensors");
    assert_false(tj_save_tensor(x, scratch_path("x.safetensors").text));
    assert_error(env, TJ_ERROR_ARGUMENT, "tensor 0 has no name");
    assert_false(tj_save_tensor(NULL, "x.npy"));
    tj_context_free(context);
}

static void a_picture_in_memory_is_its_file(void **state) {
    tj_context *context = new_context(state);
    AUTO_RELEASE Blob *blob = open_sample(*state, "turned6.jpg");
    tj_tensor *x = tj_load_picture_memory(context, blob->bytes, blob->size, .channels = 1);
    assert_int_equal(tj_size(x, 2), 3);
    assert_memory_equal(tj_data(x),
                        tj_data(tj_load_picture(context, sample_path("turned6.jpg").text, .channels = 1)),
                        6 * sizeof(float));
    assert_null(tj_load_picture_memory(context, blob->bytes, 0));
    assert_error(context_env(context), TJ_ERROR_FORMAT, "empty");
    assert_null(tj_load_picture_memory(context, NULL, 8));
    assert_error(context_env(context), TJ_ERROR_ARGUMENT, "bytes are NULL");
    tj_context_free(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(a_tensor_survives_each_format),
        ENV_TEST(a_loaded_tensor_can_be_written_to_and_its_file_stays),
        ENV_TEST(files_are_told_apart_by_content),
        ENV_TEST(a_picture_in_memory_is_its_file),
        ENV_TEST(mistakes_name_the_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
