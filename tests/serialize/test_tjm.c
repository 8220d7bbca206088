/* The native format: round trips, the bytes it writes, and damage. */
#include "tests/serialize/samples.h"
#include "tests/serialize/sealing.h"

#include "serialize/tjm/layout.h"
#include "serialize/tjm/tjm.h"

#include <string.h>

static void the_first_version_still_reads(void **state) {
    Env *env = *state;
    Model *expected = sample_model(env),
          *model = model_from_file(env, sample_path("version1.tjm").text, read_plain_tjm);
    assert_same_models(env, expected, model);
    model_free(expected);
    model_free(model);
}

static void a_model_survives_and_gives_the_same_bytes(void **state) {
    Env *env = *state;
    TestPath first = scratch_path("first.tjm"), second = scratch_path("second.tjm");
    Model *model = sample_model(env);
    assert_ok(env, tjm_write(env, model, first.text));
    Model *again = model_from_file(env, first.text, read_plain_tjm);
    assert_same_models(env, model, again);
    assert_ok(env, tjm_write(env, again, second.text));
    assert_true(files_are_identical(env, first.text, second.text));
    /* Its weights lie in the very file that it replaces. */
    assert_ok(env, tjm_write(env, again, first.text));
    assert_true(files_are_identical(env, first.text, second.text));
    model_free(model);
    model_free(again);
}

static void four_bit_elements_read_in_both_versions_and_take_half_a_byte(void **state) {
    Env *env = *state;
    Model *expected = model_from_file(env, sample_path("nibbles.tjir").text, read_plain_tjir);
    static const char *const samples[] = {"nibbles1.tjm", "nibbles2.tjm"};
    for (int i = 0; i < COUNT_OF(samples); i++) {
        Model *model = model_from_file(env, sample_path(samples[i]).text, read_plain_tjm);
        assert_same_models(env, expected, model);
        model_free(model);
    }
    TestPath path = scratch_path("nibbles.tjm");
    assert_ok(env, tjm_write(env, expected, path.text));
    Blob *blob = blob_open(env, path.text);
    assert_int_equal(((const TjmHeader *)blob->bytes)->version, 2);
    assert_memory_equal(blob->bytes + blob->size - 3, "\x78\x0f\x03", 3);
    blob_release(blob);
    model_free(expected);
    refuse_each_allocation_reading("nibbles2.tjm");
}

static void weights_are_aligned_and_used_in_place(void **state) {
    Env *env = *state;
    Blob *blob = open_sample(env, "version1.tjm");
    Model *model = tjm_read(env, blob, NULL);
    assert_ok(env, model);
    const uint8_t *data = model_weight(model, "table")->data->data;
    assert_true(data > blob->bytes && data < blob->bytes + blob->size);
    assert_int_equal((uintptr_t)data % 64, 0);
    blob_release(blob);
    assert_true(array_double(model_weight(model, "head.weight")->data, 32) == 33);
    model_free(model);
}

static void equal_constants_are_stored_once_but_equal_weights_stay_apart(void **state) {
    Env *env = *state;
    TestPath path = scratch_path("shared.tjm");
    Model *model =
        model_from_text(env, "graph() { %a = constant() {data = f32[9] 1} %b = constant() {data = f32[9] 1} "
                             "%c = constant() {data = f32[3, 3] 1} return %a, %b, %c } "
                             "buffer v: f32[9] = 1 buffer w: f32[9] = 1");
    assert_ok(env, model && tjm_write(env, model, path.text));
    Model *again = model_from_file(env, path.text, read_plain_tjm);
    assert_same_models(env, model, again);
    const Node *first = again->graphs.at[0]->body->first;
    assert_ptr_equal(first->attrs->data, first->next->attrs->data);
    assert_ptr_not_equal(model_weight(again, "v")->data->data, model_weight(again, "w")->data->data);
    model_free(model);
    model_free(again);
}

static void every_damaged_file_is_refused(void **state) {
    Env *env = *state;
    Blob *sample = open_sample(env, "version1.tjm"), *blob = blob_copy(env, sample->bytes, sample->size);
    for (size_t bit = 0; bit < 8 * blob->size; bit += 3) {
        uint8_t *byte = (uint8_t *)&blob->bytes[bit / 8];
        *byte ^= 1 << bit % 8;
        assert_false(try_reading(env, FORMAT_TJM, blob));
        assert_error(env, TJ_ERROR_FORMAT, "damaged");
        *byte ^= 1 << bit % 8;
    }
    for (blob->size = 0; blob->size < sample->size; blob->size++) {
        assert_false(try_reading(env, FORMAT_TJM, blob));
        assert_error(env, TJ_ERROR_FORMAT, "cut short");
    }
    uint8_t *table = memmem(blob->bytes, blob->size, (uint16_t[]){0x3c00, 0x4000}, 4);
    table[0] = 1;
    assert_false(try_reading(env, FORMAT_TJM, blob));
    assert_error(env, TJ_ERROR_FORMAT, "weight \"table\"");
    blob_release(blob);
    blob_release(sample);
}

static void right_checksums_are_not_trusted(void **state) {
    Env *env = *state;
    Blob *sample = open_sample(env, "version1.tjm");
    int64_t manifest_size = (int64_t)((const TjmHeader *)sample->bytes)->manifest_size, refused = 0;
    TestRandom random = {4};
    for (int64_t place = 0; place < manifest_size; place++) {
        Blob *blob = blob_copy(env, sample->bytes, sample->size);
        ((uint8_t *)blob->bytes)[sizeof(TjmHeader) + place] ^= 1 << random_between(&random, 0, 7);
        seal_tjm(blob);
        refused += !try_reading(env, FORMAT_TJM, blob);
        assert_int_not_equal(env->error.status, TJ_ERROR_MEMORY);
        env_clear(env);
        blob_release(blob);
    }
    assert_true(refused > manifest_size / 2);
    blob_release(sample);
}

static void a_file_from_a_later_release_is_named_as_one(void **state) {
    Env *env = *state;
    Blob *sample = open_sample(env, "version1.tjm"), *blob = blob_copy(env, sample->bytes, sample->size);
    *(char *)memmem(blob->bytes, blob->size, "leaky_relu", 10) = 'p';
    seal_tjm(blob);
    assert_null(tjm_read(env, blob, NULL));
    assert_error(env, TJ_ERROR_UNSUPPORTED, "has no op `peaky_relu`");
    ((TjmHeader *)blob->bytes)->version = 3;
    seal_tjm(blob);
    assert_null(tjm_read(env, blob, NULL));
    assert_error(env, TJ_ERROR_UNSUPPORTED, ".tjm version 3");
    blob_release(blob);
    blob_release(sample);
}

static bool write_model(Env *env, const void *model) {
    return tjm_write(env, model, scratch_path("refused.tjm").text);
}

static void memory_may_run_out(void **state) {
    Model *model = sample_model(*state);
    refuse_each_allocation_reading("version1.tjm");
    refuse_each_allocation(write_model, model);
    model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(a_model_survives_and_gives_the_same_bytes),
        ENV_TEST(the_first_version_still_reads),
        ENV_TEST(four_bit_elements_read_in_both_versions_and_take_half_a_byte),
        ENV_TEST(weights_are_aligned_and_used_in_place),
        ENV_TEST(equal_constants_are_stored_once_but_equal_weights_stay_apart),
        ENV_TEST(every_damaged_file_is_refused),
        ENV_TEST(right_checksums_are_not_trusted),
        ENV_TEST(a_file_from_a_later_release_is_named_as_one),
        ENV_TEST(memory_may_run_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
