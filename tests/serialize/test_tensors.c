/* .npy, IDX and safetensors, against files from NumPy and the safetensors package (make_files.py). */
#include "tests/serialize/samples.h"

#include "serialize/onnx/onnx.h"
#include "serialize/tensors/idx.h"
#include "serialize/tensors/npy.h"
#include "serialize/tensors/safetensors.h"
#include "tests/arrays.h"

#include <string.h>

static void assert_counts_to_24(Env *env, Blob *blob, Array *(*read)(Env *, Blob *), tj_dtype dtype) {
    Array *expected = counting_array(env, dtype, INTS(2, 3, 4), 0), *array = read(env, blob);
    assert_ok(env, array);
    assert_arrays_identical(expected, array);
    array_release(expected);
    array_release(array);
    blob_release(blob);
}

/* `header` behind `start` and its length, then `data_size` zeros. */
static Blob *framed(Env *env, const char *start, size_t start_size, size_t length_size, const char *header,
                    size_t data_size) {
    Text text = {.env = env};
    text_append(&text, start, start_size);
    text_append(&text, &(uint64_t){strlen(header)}, length_size);
    text_put(&text, header);
    text_append(&text, (char[64]){0}, data_size);
    Blob *blob = blob_copy(env, text.bytes, text.length);
    text_free(&text);
    return blob;
}

typedef struct HeaderCase {
    const char *header;
    size_t data_size;
    tj_status status;
    const char *words;
} HeaderCase;

static void assert_outcome(Env *env, Format format, Blob *blob, HeaderCase expected) {
    bool read = try_reading(env, format, blob);
    if (expected.status)
        assert_error(env, expected.status, expected.words);
    else
        assert_ok(env, read);
    blob_release(blob);
}

static void npy_reads_every_version_and_order(void **state) {
    Env *env = *state;
    assert_counts_to_24(env, open_sample(env, "plain.npy"), npy_read, TJ_FLOAT32);
    assert_counts_to_24(env, open_sample(env, "big_endian.npy"), npy_read, TJ_INT16);
    assert_counts_to_24(env, open_sample(env, "fortran.npy"), npy_read, TJ_FLOAT64);
}

static void npy_is_written_as_numpy_writes_it(void **state) {
    Env *env = *state;
    TestPath path = scratch_path("array.npy");
    Array *array = counting_array(env, TJ_BFLOAT16, INTS(2, 3, 4), 0);
    assert_ok(env, npy_write(env, array, path.text));
    assert_true(files_are_identical(env, path.text, sample_path("plain.npy").text));
    array_release(array);

    const Ints shapes[] = {SCALAR_SHAPE, INTS(3), INTS(0, 2), INTS(1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2)};
    for (tj_dtype dtype = TJ_FLOAT32; dtype <= TJ_BOOL; dtype++) {
        if (dtype == TJ_BFLOAT16) continue;
        array = counting_array(env, dtype, shapes[dtype % COUNT_OF(shapes)], 1);
        assert_ok(env, npy_write(env, array, path.text));
        Blob *blob = blob_open(env, path.text);
        Array *again = npy_read(env, blob);
        assert_ok(env, again);
        assert_arrays_identical(array, again);
        array_release(array);
        array_release(again);
        blob_release(blob);
    }
}

static void npy_headers_from_other_writers(void **state) {
    static const HeaderCase cases[] = {
        {"{\"shape\":(2L,1L),\"descr\":\"=i4\",\"fortran_order\":True}", 8},
        {"{'descr': 'u1', 'fortran_order': False, 'shape': (3)}\r\n", 3},
        {"{'descr': '<f4', 'fortran_order': False, 'shape': (3,)}", 11, TJ_ERROR_FORMAT,
         "cut short: f32[3] takes 12 bytes, not 11"},
        {"{'descr': '<f4', 'fortran_order': False, 'shape': ()}", 8, TJ_ERROR_FORMAT, "too long"},
        {"{'descr': '<f4', 'shape': ()}", 4, TJ_ERROR_FORMAT, "'fortran_order' is missing"},
        {"{'descr': '<f4', 'fortran_order': False, 'shape': (-1,)}", 4, TJ_ERROR_FORMAT, "negative"},
        {"{'descr': '<f4', 'fortran_order': True, 'shape': (4294967296, 4294967296)}", 0, TJ_ERROR_LIMIT,
         "2^40"},
        {"{'descr': '|O', 'fortran_order': False, 'shape': ()}", 4, TJ_ERROR_UNSUPPORTED,
         "pickled Python objects"},
        {"{'descr': '<c32', 'fortran_order': False, 'shape': ()}", 32, TJ_ERROR_UNSUPPORTED,
         "complex numbers"},
        {"{'descr': [('a', '<f4')], 'fortran_order': False, 'shape': ()}", 4, TJ_ERROR_UNSUPPORTED,
         "records"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_outcome(*state, FORMAT_NPY,
                       framed(*state, NPY_MAGIC "\1\0", 8, 2, cases[i].header, cases[i].data_size), cases[i]);
}

static void idx_reads_gzipped_or_not(void **state) {
    Env *env = *state;
    assert_counts_to_24(env, open_sample(env, "counting.idx"), idx_read, TJ_INT32);
    assert_counts_to_24(env, open_sample(env, "counting.idx.gz"), idx_read, TJ_INT32);

    static const uint8_t huge[] = {0, 0, 8, 2, 0, 15, 0, 0, 0, 15, 0, 0, 7};
    assert_outcome(env, FORMAT_IDX, blob_copy(env, huge, sizeof huge),
                   (HeaderCase){.status = TJ_ERROR_FORMAT, "cut short"});
}

static void assert_sample_weights(Env *env, const Model *model) {
    assert_ok(env, model);
    assert_int_equal(model->weights.count, 5);
    assert_string_equal(model_property(model, "format"), "pt");
    assert_string_equal(array_label(model_weight(model, "fc.weight")->data).text, "f32[2, 3]");
    assert_elements(model_weight(model, "fc.weight")->data, 0, 0, 1, 2, 3, 4, 5);
    assert_elements(model_weight(model, "caf\xc3\xa9 \"\xf0\x9f\x98\x80\"\n")->data, 0, 1.5, -2);
    assert_elements(model_weight(model, "mask")->data, 0, 1, 0, 1);
    assert_true(array_int(model_weight(model, "steps")->data, 0) == ((int64_t)1 << 53) + 1);
    assert_string_equal(array_label(model_weight(model, "empty")->data).text, "f32[0, 4]");
}

static void safetensors_go_both_ways(void **state) {
    Env *env = *state;
    TestPath path = scratch_path("weights.safetensors");
    Model *model = model_from_file(env, sample_path("weights.safetensors").text, safetensors_read);
    assert_sample_weights(env, model);
    assert_ok(env, safetensors_write(env, model, path.text));
    Model *again = model_from_file(env, path.text, safetensors_read);
    assert_same_models(env, model, again);
    model_free(model);
    model_free(again);

    model = model_from_text(env, "parameter a: u8[1] = 1 parameter b: f16[1] = 2 parameter c: f64[1] = 3");
    assert_ok(env, safetensors_write(env, model, path.text));
    again = model_from_file(env, path.text, safetensors_read);
    assert_same_models(env, model, again);
    for (int i = 0; i < again->weights.count; i++)
        assert_true(again->weights.at[i]->data->read_only); /* aligned, so not copied */
    model_free(model);
    model_free(again);
}

static void safetensors_refuses_what_it_cannot_hold(void **state) {
    Env *env = *state;
    static const HeaderCase cases[] = {
        {"buffer a: f32[2]", 0, TJ_ERROR_ARGUMENT, "\"a\" has a shape but no data"},
        {"buffer a: i4[2] = 0", 0, TJ_ERROR_UNSUPPORTED, "cannot hold int4"},
        {"buffer \"\\xc0\\x80\": f32[2] = 0", 0, TJ_ERROR_ARGUMENT, "is not UTF-8"},
        {"buffer __metadata__: f32[2] = 0", 0, TJ_ERROR_ARGUMENT, "keeps the name"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Model *model = model_from_text(env, cases[i].header);
        assert_false(safetensors_write(env, model, scratch_path("refused.safetensors").text));
        assert_error(env, cases[i].status, cases[i].words);
        model_free(model);
    }
}

#define BYTES(name, count, begin, end) \
    "\"" name "\":{\"dtype\":\"U8\",\"shape\":[" #count "],\"data_offsets\":[" #begin "," #end "]}"

static void safetensors_headers_from_other_writers(void **state) {
    Env *env = *state;
    static const HeaderCase cases[] = {
        {"{}", 0},
        {"{\r\n \"__metadata__\": null,\n \"a\" : {\"shape\": [ ], \"x\": {}, \"data_offsets\": [0, 4], "
         "\"dtype\": \"F32\"} }  ",
         4},
        {"{" BYTES("b", 1, 2, 3) "," BYTES("a", 2, 0, 2) "}", 3},
        {"{" BYTES("a", 2, 0, 2) "," BYTES("b", 2, 1, 3) "}", 3, TJ_ERROR_FORMAT, "\"b\": its data overlaps"},
        {"{" BYTES("a", 2, 1, 3) "}", 3, TJ_ERROR_FORMAT, "after a gap"},
        {"{" BYTES("a", 2, 0, 2) "}", 1, TJ_ERROR_FORMAT, "cut short"},
        {"{" BYTES("a", 3, 0, 2) "}", 2, TJ_ERROR_FORMAT, "u8[3] takes 3 bytes, not 2"},
        {"{" BYTES("a", 1.0, 0, 1) "}", 1, TJ_ERROR_FORMAT, "\"shape\" is not a list"},
        {"{" BYTES("a", 1, 0, 18446744073709551617) "}", 1, TJ_ERROR_FORMAT, "data_offsets"},
        {"{" BYTES("\\u0000", 1, 0, 1) "}", 1, TJ_ERROR_FORMAT, "not a string of characters"},
        {"{" BYTES("\\ud83d", 1, 0, 1) "}", 1, TJ_ERROR_FORMAT, "not a string of characters"},
        {"{" BYTES("\\ud83d\\ude00\\u00e9\\/", 1, 0, 1) "," BYTES("\xf0\x9f\x98\x80\xc3\xa9/", 1, 1, 2) "}",
         2, TJ_ERROR_FORMAT, "two weights are named"},
        {"{\"a\":{\"dtype\":\"F4\"}}", 0, TJ_ERROR_UNSUPPORTED, "\"a\": dtype F4"},
        {"{\"a\"}", 0, TJ_ERROR_FORMAT, "out of place"},
        {"{\"a\":[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[", 0, TJ_ERROR_LIMIT, "32 deep"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_outcome(env, FORMAT_SAFETENSORS, framed(env, "", 0, 8, cases[i].header, cases[i].data_size),
                       cases[i]);
}

static const char *const samples[] = {"plain.npy", "fortran.npy", "counting.idx", "counting.idx.gz",
                                      "weights.safetensors"};

static void no_truncated_tensor_proto_is_read(void **state) {
    Blob *npy = open_sample(*state, "plain.npy");
    Array *array = npy_read(*state, npy);
    TestPath path = scratch_path("whole.pb");
    assert_ok(*state, array && onnx_tensor_write(*state, path.text, "x", array));
    Blob *blob = blob_open(*state, path.text);
    assert_int_equal(read_damaged_copies(*state, FORMAT_TENSOR_PROTO, blob).truncated, 0);
    blob_release(blob);
    array_release(array);
    blob_release(npy);
}

static void no_truncated_file_is_read(void **state) {
    for (int i = 0; i < COUNT_OF(samples); i++) {
        Blob *blob = open_sample(*state, samples[i]);
        assert_int_equal(read_damaged_copies(*state, format_of(blob), blob).truncated, 0);
        blob_release(blob);
    }
}

static bool write_weights(Env *env, const void *model) {
    return safetensors_write(env, model, scratch_path("refused.safetensors").text) &&
           npy_write(env, model_weight(model, "mask")->data, scratch_path("refused.npy").text);
}

static void memory_may_run_out(void **state) {
    for (int i = 0; i < COUNT_OF(samples); i++)
        refuse_each_allocation_reading(samples[i]);
    Model *model = model_from_file(*state, sample_path("weights.safetensors").text, safetensors_read);
    refuse_each_allocation(write_weights, model);
    model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(npy_reads_every_version_and_order),
        ENV_TEST(npy_is_written_as_numpy_writes_it),
        ENV_TEST(npy_headers_from_other_writers),
        ENV_TEST(idx_reads_gzipped_or_not),
        ENV_TEST(safetensors_go_both_ways),
        ENV_TEST(safetensors_refuses_what_it_cannot_hold),
        ENV_TEST(safetensors_headers_from_other_writers),
        ENV_TEST(no_truncated_tensor_proto_is_read),
        ENV_TEST(no_truncated_file_is_read),
        ENV_TEST(memory_may_run_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
