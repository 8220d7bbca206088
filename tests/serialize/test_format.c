/* Recognising files, and protobuf messages that protobuf-c must not be given. */
#include "tests/serialize/samples.h"

#include "serialize/reading/wire.h"
#include "serialize/tjm/tjm.pb-c.h"

#define LITERAL(bytes) {(const uint8_t *)(bytes), sizeof(bytes) - 1}

static void files_are_known_by_content(void **state) {
    Env *env = *state;
    static const struct {
        Bytes start;
        Format format;
        const char *words;
    } cases[] = {
        {LITERAL(""), FORMAT_UNKNOWN, "expected a model, but this file is empty"},
        {LITERAL("# a comment\r\n graph(%x"), FORMAT_TJIR, ".tjir"},
        {LITERAL("import torch\n\ndef forward(x):"), FORMAT_SCRIPT, "Python source"},
        {LITERAL("\x08\x08\x12\x07pytorch\x3a\x7f"), FORMAT_ONNX, "ONNX model"},
        {LITERAL("\x08\x03\x3a\xff\x01"), FORMAT_ONNX, "ONNX model"},
        {LITERAL("\x08\x03\x08\x02\x10\x01\x42\x01x\x4a\x18"), FORMAT_TENSOR_PROTO, "ONNX tensor"},
        {LITERAL("\x10\x01\x4a\x04\0\0\0\0"), FORMAT_TENSOR_PROTO, "ONNX tensor"},
        {LITERAL("\x1f\x8b\0\0\0\0\0\0{"), FORMAT_SAFETENSORS, "no graph"},
        {LITERAL("PK\3\4"), FORMAT_TORCH, "zip archive"},
        {LITERAL("PK\3\4......................\5\0\0\0a.npy"), FORMAT_UNKNOWN, ".npz archive; unzip it"},
        {LITERAL("\x89TJM\n\x1a\n"), FORMAT_UNKNOWN, "copied as text"},
        {LITERAL("version https://git-lfs.github.com/spec/v1\n"), FORMAT_UNKNOWN, "git lfs pull"},
        {LITERAL("\n<!DOCTYPE html>"), FORMAT_UNKNOWN, "HTML"},
        {LITERAL("GGUF\3\0\0\0"), FORMAT_UNKNOWN, "GGUF"},
        {LITERAL("\1\2\3\4\5"), FORMAT_UNKNOWN, "in no format that tracejit knows"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Blob *blob = blob_copy(env, cases[i].start.at, cases[i].start.size);
        assert_null(format_refuse(env, blob, "a model"));
        assert_error(env, TJ_ERROR_FORMAT, cases[i].words);
        assert_int_equal(format_of(blob), cases[i].format);
        blob_release(blob);
    }
    assert_int_equal(format_of_path("a.b/Model.ONNX"), FORMAT_ONNX);
    assert_int_equal(format_of_path("a.tjm/model"), FORMAT_UNKNOWN);
}

static void assert_not_unpacked(Env *env, const ProtobufCMessageDescriptor *descriptor, Bytes bytes,
                                tj_status status, const char *words) {
    Arena arena = {.env = env};
    assert_null(wire_unpack(&arena, descriptor, bytes, NULL));
    assert_error(env, status, words);
    arena_free(&arena);
}

static void faults_in_messages_are_named(void **state) {
    static const struct {
        Bytes bytes;
        const char *words;
    } cases[] = {
        {LITERAL("\x12\x01x\x0a\x09"), "byte 3: a field of Value is cut short"},
        {LITERAL("\x10\x01"), "byte 0: Value.name has the wrong type"},
        {LITERAL("\x12\x02x\0"), "Value.name holds a zero byte"},
        {LITERAL("\x0a\0\x0a\0"), "Value.type is given twice"},
        {LITERAL("\x12\x01x"), "not a whole Value"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_not_unpacked(*state, &tjm__value__descriptor, cases[i].bytes, TJ_ERROR_FORMAT, cases[i].words);
}

static void nesting_and_expansion_are_limited(void **state) {
    Env *env = *state;
    enum { LEVELS = 1000, BLOCK_NODES = 2, NODE_BLOCKS = 4 };
    uint64_t sizes[LEVELS] = {0};
    for (int level = LEVELS - 2; level >= 0; level--)
        sizes[level] = sizes[level + 1] + wire_header_size(BLOCK_NODES, sizes[level + 1]);
    Text text = {.env = env};
    for (int level = 0; level < LEVELS; level++)
        wire_put_header(&text, level % 2 ? NODE_BLOCKS : BLOCK_NODES, sizes[level]);
    assert_not_unpacked(env, &tjm__block__descriptor, (Bytes){(uint8_t *)text.bytes, text.length},
                        TJ_ERROR_LIMIT, "256 deep");
    text_free(&text);

    for (int i = 0; i < 1 << 20; i++)
        wire_put_header(&text, BLOCK_NODES, 0);
    assert_not_unpacked(env, &tjm__block__descriptor, (Bytes){(uint8_t *)text.bytes, text.length},
                        TJ_ERROR_LIMIT, "times their size");
    text_free(&text);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(files_are_known_by_content),
        ENV_TEST(faults_in_messages_are_named),
        ENV_TEST(nesting_and_expansion_are_limited),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
