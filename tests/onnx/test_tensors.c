/* Tensor messages in each of their forms, and external data. The bytes are spelled out from the format's
 * definition. */
#include "tests/onnx/model_text.h"

#include "serialize/onnx/tensor.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static Array *read_bytes(Env *env, const char *bytes, size_t size) {
    Blob *blob = blob_copy(env, bytes, size);
    Array *array = onnx_tensor_read(env, blob);
    blob_release(blob);
    return array;
}

#define READ(env, bytes) read_bytes(env, bytes, sizeof(bytes) - 1)

static void assert_holds(Array *array, tj_dtype dtype, const void *data, size_t size) {
    assert_non_null(array);
    assert_int_equal(array->dtype, dtype);
    assert_int_equal(array_bytes(array), size);
    assert_memory_equal(array->data, data, size);
    array_release(array);
}

/* Each message is: dims (08), data_type (10), then raw_data (4a) or a typed list. */
static void typed_lists_and_packed_elements_are_read(void **state) {
    Env *env = *state;
    assert_holds(READ(env, "\x08\x01\x10\x01\x22\x04\x00\x00\xc0\x3f"), TJ_FLOAT32, &(float){1.5F}, 4);
    assert_holds(READ(env, "\x08\x01\x10\x0a\x2a\x02\x80\x78"), TJ_FLOAT16, &(uint16_t){0x3c00}, 2);
    assert_holds(READ(env, "\x08\x01\x10\x0c\x5a\x01\x07"), TJ_UINT32, &(uint32_t){7}, 4);
    assert_holds(READ(env, "\x08\x02\x10\x09\x4a\x02\x00\x05"), TJ_BOOL, "\0\1", 2);
    assert_holds(READ(env, "\x08\x03\x10\x16\x4a\x02\xf1\x07"), TJ_INT4, "\x01\x0f\x07", 3);
    assert_holds(READ(env, "\x08\x03\x10\x15\x2a\x02\x21\x03"), TJ_UINT4, "\x01\x02\x03", 3);
    assert_holds(READ(env, "\x08\x05\x10\x19\x4a\x02\xe4\x01"), TJ_UINT2, "\x00\x01\x02\x03\x01", 5);
}

static void a_wrong_tensor_is_refused(void **state) {
    Env *env = *state;
    assert_null(READ(env, "\x08\x02\x10\x01\x22\x04\x00\x00\xc0\x3f"));
    assert_error(env, TJ_ERROR_FORMAT, "it holds 1 values, and f32[2] needs 2");
    assert_null(READ(env, "\x08\x01\x10\x0e"));
    assert_error(env, TJ_ERROR_UNSUPPORTED, "complex");
    assert_null(READ(env, "\x08\x01\x10\x63"));
    assert_error(env, TJ_ERROR_UNSUPPORTED, "element type 99");
    assert_null(READ(env, "\x08\x01"));
    assert_error(env, TJ_ERROR_FORMAT, "no element type");
}

static void every_dtype_is_written_and_read_back(void **state) {
    Env *env = *state;
    TestPath path = scratch_path("tensor.pb");
    for (int dtype = TJ_FLOAT32; dtype < TJ_COMPLEX64; dtype++) {
        Array *written = array_new(env, dtype, 2, (const int64_t[]){1, 5});
        for (size_t i = 0; i < array_bytes(written); i++)
            ((uint8_t *)written->data)[i] = (uint8_t)(i * 37 %
                                                      (dtype == TJ_BOOL        ? 2
                                                       : dtype_bits(dtype) < 8 ? 1 << dtype_bits(dtype)
                                                                               : 256));
        assert_ok(env, onnx_tensor_write(env, path.text, "x", written));
        Blob *blob = blob_open(env, path.text);
        Array *read = onnx_tensor_read(env, blob);
        assert_arrays_identical(written, read);
        array_release(read);
        array_release(written);
        blob_release(blob);
    }
}

static void sparse_values_are_placed_and_checked(void **state) {
    Env *env = *state;
    int64_t coordinates[] = {0, 2, 1, 0};
    Onnx__TensorProto values = {.n_dims = 1,
                                .dims = (int64_t[]){2},
                                .data_type = 1,
                                .n_float_data = 2,
                                .float_data = (float[]){5, 6}};
    Onnx__TensorProto indices = {
        .n_dims = 2, .dims = (int64_t[]){2, 2}, .data_type = 7, .n_int64_data = 4, .int64_data = coordinates};
    Onnx__SparseTensorProto sparse = {
        .values = &values, .indices = &indices, .n_dims = 2, .dims = (int64_t[]){2, 3}};
    TensorSource source = {&(Arena){.env = env}};
    Array *dense = array_of_sparse_tensor(&source, &sparse);
    assert_elements(dense, 0, 0, 0, 5, 6, 0, 0);
    array_release(dense);
    coordinates[1] = 3;
    assert_null(array_of_sparse_tensor(&source, &sparse));
    assert_error(env, TJ_ERROR_FORMAT, "sparse index 3");
}

/* The model lies in inner/. */
static Model *import_external(Env *env, const char *location, int count, const char *offset) {
    Text text = {.env = env};
    text_format(&text, "external w f32[%d] %s %s ; output w ;", count, location, offset);
    Blob *blob = onnx_from_text(env, 13, text_string(&text));
    TestPath path = scratch_path("inner/model.onnx");
    SCRATCH_ARENA(scratch, env);
    ExternalFiles external = {&scratch, path.text};
    Model *model = onnx_import(env, blob, &external, NULL, NULL);
    blob_release(blob);
    text_free(&text);
    return model;
}

static void write_data(Env *env, const char *name, const void *bytes, size_t size) {
    assert_ok(env, file_make_folders(env, scratch_path("inner/parts").text) &&
                       file_replace(env, scratch_path(name).text, bytes, size));
}

static void external_data_is_read_within_its_file(void **state) {
    Env *env = *state;
    write_data(env, "inner/parts/data", (const float[]){1, 2, 3}, 12);
    Model *model = import_external(env, "parts/data", 2, "4");
    assert_ok(env, model);
    assert_elements(model_weight(model, "w")->data, 0, 2, 3);
    model_free(model);
    assert_null(import_external(env, "parts/data", 2, "8"));
    assert_error(env, TJ_ERROR_FORMAT, "past the end");
    assert_null(import_external(env, "parts/data", 2, "18446744073709551615"));
    assert_error(env, TJ_ERROR_FORMAT, "past the end");
    assert_null(import_external(env, "parts/data", 2, "-4"));
    assert_error(env, TJ_ERROR_FORMAT, "is no byte count");
    assert_null(import_external(env, "absent", 2, "0"));
    assert_error(env, TJ_ERROR_IO, "\"absent\" cannot be found");
}

static void external_data_stays_in_the_folder_of_the_model(void **state) {
    Env *env = *state;
    TestPath outside = scratch_path("inner.data");
    write_data(env, "inner.data", &(float){1}, 4);
    assert_int_equal(mkfifo(scratch_path("inner/pipe").text, 0600), 0);
    const char *const escapes[] = {"../inner.data", "parts/../../inner.data", outside.text};
    for (int i = 0; i < COUNT_OF(escapes); i++) {
        assert_null(import_external(env, escapes[i], 1, "0"));
        assert_error(env, TJ_ERROR_FORMAT, "lies outside the model's folder");
    }
    assert_null(import_external(env, "pipe", 1, "0"));
    assert_error(env, TJ_ERROR_IO, "not a regular file");
}

static void large_weights_are_used_where_they_lie_unaligned(void **state) {
    enum { COUNT = 5000 };
    Env *env = *state;
    static uint8_t bytes[1 + COUNT * sizeof(float)];
    for (int i = 0; i < COUNT; i++)
        memcpy(bytes + 1 + i * sizeof(float), &(float){(float)(i % 4)}, sizeof(float));
    write_data(env, "odd.data", bytes, sizeof bytes);
    const char *text =
        "external w f32[5000] odd.data 1 ; MatMul w,w -> y ; ReduceSum w -> z ; output y ; output z ;";
    Model *model = import_text(env, 13, text, NULL, NULL);
    assert_ok(env, model);
    assert_false(array_is_aligned(model_weight(model, "w")->data));
    model_free(model);
    assert_computes(env, 13, text, NULL, ARRAYS("f32[] [17500]", "f32[1] [7500]"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(typed_lists_and_packed_elements_are_read),
        ENV_TEST(a_wrong_tensor_is_refused),
        ENV_TEST(every_dtype_is_written_and_read_back),
        ENV_TEST(sparse_values_are_placed_and_checked),
        ENV_TEST(external_data_is_read_within_its_file),
        ENV_TEST(external_data_stays_in_the_folder_of_the_model),
        ENV_TEST(large_weights_are_used_where_they_lie_unaligned),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
