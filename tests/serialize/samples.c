/* Sample files, damage and refused allocations. */
#include "tests/serialize/samples.h"

#include "serialize/onnx/onnx.h"
#include "serialize/picture/picture.h"
#include "serialize/tensors/idx.h"
#include "serialize/tensors/npy.h"
#include "serialize/tensors/safetensors.h"
#include "serialize/tjir/tjir.h"
#include "serialize/tjm/tjm.h"

#include <string.h>

TestPath sample_path(const char *name) {
    TestPath path;
    (void)snprintf(path.text, sizeof path.text, "%s/serialize/data/%s", TEST_SOURCE_FOLDER, name);
    return path;
}

Blob *open_sample(Env *env, const char *name) {
    Blob *blob = blob_open(env, sample_path(name).text);
    assert_ok(env, blob);
    return blob;
}

Model *read_plain_tjm(Env *env, Blob *blob) {
    return tjm_read(env, blob, NULL);
}

Model *read_plain_tjir(Env *env, Blob *blob) {
    return tjir_read(env, blob, NULL);
}

static Model *read_and_release(Env *env, Blob *blob, Model *(*read)(Env *, Blob *)) {
    Model *model = blob ? read(env, blob) : NULL;
    blob_release(blob);
    return model;
}

Model *model_from_text(Env *env, const char *text) {
    return read_and_release(env, blob_copy(env, text, strlen(text)), read_plain_tjir);
}

Model *model_from_file(Env *env, const char *path, Model *(*read)(Env *, Blob *)) {
    return read_and_release(env, blob_open(env, path), read);
}

Model *sample_model(Env *env) {
    Model *model = model_from_file(env, sample_path("version1.tjir").text, read_plain_tjir);
    assert_ok(env, model);
    return model;
}

void check_same_models(Env *env, const Model *a, const Model *b, const char *file, int line) {
    check_ok(env, a && b, file, line);
    Text difference = {.env = env};
    if (models_equal(env, a, b, SAME_LABELS, &difference)) return;
    print_error("the models differ: %s\n", text_string(&difference));
    _fail(file, line);
}

bool files_are_identical(Env *env, const char *first_path, const char *second_path) {
    Blob *first = blob_open(env, first_path), *second = blob_open(env, second_path);
    assert_ok(env, first && second);
    bool identical = first->size == second->size && memcmp(first->bytes, second->bytes, first->size) == 0;
    blob_release(first);
    blob_release(second);
    return identical;
}

bool try_reading(Env *env, Format format, Blob *blob) {
    Model *model = NULL;
    Array *array = NULL;
    switch (format) {
    case FORMAT_TJM: model = tjm_read(env, blob, NULL); break;
    case FORMAT_TJIR: model = tjir_read(env, blob, NULL); break;
    case FORMAT_SAFETENSORS: model = safetensors_read(env, blob); break;
    case FORMAT_TENSOR_PROTO: array = onnx_tensor_read(env, blob); break;
    case FORMAT_NPY: array = npy_read(env, blob); break;
    case FORMAT_IDX: array = idx_read(env, blob); break;
    case FORMAT_PICTURE:
        array = picture_read(env, blob, &(tj_picture_options){.resize_height = 5, .resize_width = 50});
        break;
    default: fail_msg("no reader for format %d", (int)format);
    }
    bool read = model || array;
    assert_true(read != env_failed(env));
    model_free(model);
    array_release(array);
    return read;
}

Blob *damaged_copy(Env *env, const Blob *blob, TestRandom *random, int number) {
    bool truncated = number % 2;
    size_t place = (size_t)random_between(random, 0, (int64_t)blob->size - 1);
    Blob *copy = blob_copy(env, blob->bytes, truncated ? place : blob->size);
    if (!truncated)
        ((uint8_t *)copy->bytes)[place] ^=
            number % 4 ? 1 << random_between(random, 0, 7) : random_between(random, 1, 255);
    return copy;
}

Survivors read_damaged_copies(Env *env, Format format, const Blob *blob) {
    Survivors survivors = {0};
    TestRandom random = {format};
    for (int i = 0; i < DAMAGED_COPIES; i++) {
        Blob *copy = damaged_copy(env, blob, &random, i);
        (void)format_of(copy);
        if (try_reading(env, format, copy)) {
            ++*(copy->size < blob->size ? &survivors.truncated : &survivors.changed);
        } else {
            tj_status status = env->error.status;
            assert_true(env->error.message[0]);
            assert_error(
                env, status == TJ_ERROR_LIMIT || status == TJ_ERROR_UNSUPPORTED ? status : TJ_ERROR_FORMAT,
                "");
        }
        blob_release(copy);
    }
    return survivors;
}

void refuse_each_allocation(bool (*attempt)(Env *env, const void *user), const void *user) {
    for (long call = 1;; call++) {
        CountingAllocator counts = {.refused_call = call};
        Env env = {.allocator = counting_allocator(&counts)};
        bool done = attempt(&env, user);
        assert_int_equal(counts.live, 0);
        if (counts.made < call) {
            assert_ok(&env, done && call > 1);
            return;
        }
        assert_false(done);
        assert_error(&env, TJ_ERROR_MEMORY, "memory");
    }
}

static bool read_sample(Env *env, const void *name) {
    Blob *blob = blob_open(env, sample_path(name).text);
    bool read = blob && try_reading(env, format_of(blob), blob);
    blob_release(blob);
    return read;
}

void refuse_each_allocation_reading(const char *name) {
    refuse_each_allocation(read_sample, name);
}
