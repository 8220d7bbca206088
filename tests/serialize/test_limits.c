/* The limits of docs/limits.md. A small file that passes one is refused by name, and within 200 MB: the
 * allocator here gives no more, so a reader that wanted more would report a lack of memory instead. */
#include "tests/onnx/model_text.h"
#include "tests/serialize/samples.h"
#include "tests/serialize/sealing.h"

#include "serialize/reading/inflating.h"
#include "serialize/torch/archive.h"
#include "tracer/core/tracer.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <tracejit.h>

enum { MOST_BYTES = 200 * 1000 * 1000 };

static void *allocate(void *used, size_t size, size_t alignment) {
    void *memory;
    if (*(size_t *)used + size > MOST_BYTES || posix_memalign(&memory, alignment, size) != 0) return NULL;
    *(size_t *)used += malloc_usable_size(memory);
    return memory;
}

static void release(void *used, void *memory) {
    *(size_t *)used -= malloc_usable_size(memory);
    free(memory);
}

typedef enum Reading { AS_MODEL, AS_SCRIPT, AS_TENSOR, AS_WEIGHTS } Reading;

/* `words` are those of the refusal, or NULL if the file is within the limits. */
static void check_file(Reading reading, const void *bytes, size_t size, const char *words) {
    size_t used = 0;
    tj_context *context = tj_context_new(.device = TJ_REFERENCE, .allocator = {allocate, release, &used});
    Env *env = context_env(context);
    TestPath path = scratch_path("limit");
    FILE *file = fopen(path.text, "wb");
    assert_true(file && fwrite(bytes, 1, size, file) == size && fclose(file) == 0);
    if (reading == AS_TENSOR) {
        tj_load_tensor(context, path.text);
    } else if (reading == AS_WEIGHTS) {
        model_free(model_from_file(env, path.text, torch_weights_read));
    } else {
        tj_load(context, path.text,
                .inputs = reading == AS_SCRIPT ? tj_placeholder(context, TJ_FLOAT32, TJ_SCALAR) : NULL);
    }
    if (words)
        assert_error(env, TJ_ERROR_LIMIT, words);
    else
        assert_ok(env, true);
    tj_context_free(context);
    assert_int_equal(used, 0);
}

/* Frees the text. */
static void check_text(Reading reading, Text *text, const char *words) {
    check_file(reading, text->bytes, text->length, words);
    text_free(text);
}

static void check_blob(Reading reading, Blob *blob, const char *words) {
    check_file(reading, blob->bytes, blob->size, words);
    blob_release(blob);
}

#define BYTES(literal) literal, sizeof(literal) - 1

static void put_repeated(Text *text, const char *piece, size_t size, int count) {
    for (int i = 0; i < count; i++)
        text_append(text, piece, size);
}

/* ---- Text */

typedef struct Nesting {
    Reading reading;
    int most;
    const char *words, *start, *opening, *middle, *closing, *end;
} Nesting;

static void nesting_stops_exactly_at_its_limit(void **state) {
    static const Nesting cases[] = {
        {AS_MODEL, 11, "at most 12 axes", "graph(%x: f32[1", ", 1", "", "", "]) { return %x }"},
        {AS_MODEL, 40, "2^40", "graph(%x: f32[1", " * 2", "", "", "]) { return %x }"},
        {AS_MODEL, 256, "256 brackets", "graph(%x: f32[", "(", "n", ")", "]) { return %x }"},
        {AS_MODEL, 64, "64 deep", "graph(%c: bool[]) {", " if(%c) then {", "", " } else { }", " return %c }"},
        {AS_SCRIPT, 99, "100 deep", "def f(x):\n  return x", " + x", "", "", "\n"},
        {AS_SCRIPT, 99, "calls may nest at most 100",
         "def g(x, n: int):\n  return x if n == 1 else g(x, n - 1)\ndef f(x):\n  return g(x, sum([", "1, ",
         "", "", "]))\n"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const Nesting *c = &cases[i];
        for (int count = c->most; count <= c->most + 1; count++) {
            Text text = {.env = *state};
            text_put(&text, c->start);
            put_repeated(&text, c->opening, strlen(c->opening), count);
            text_put(&text, c->middle);
            put_repeated(&text, c->closing, strlen(c->closing), count);
            text_put(&text, c->end);
            check_text(c->reading, &text, count > c->most ? c->words : NULL);
        }
    }
}

static void a_short_text_cannot_expand_without_end(void **state) {
    Text text = {.env = *state};
    text_put(&text, "tjir 1 ");
    for (int i = 0; i < 100; i++)
        text_format(&text, "buffer b%d: u64[500000] = 0 ", i);
    check_text(AS_MODEL, &text, "256 times the file's size");
    text_put(&text, "graph(%x: f32[1");
    put_repeated(&text, BYTES(" * (a + b + c + d + e + f)"), 100);
    check_text(AS_MODEL, &text, "2000 parts");

    text_put(&text, "graph(%0: f32[1");
    for (int i = 0; i < 300; i++)
        text_format(&text, " + a%d", i);
    text_put(&text, "]) {");
    for (int i = 1; i < 10000; i++)
        text_format(&text, " %%%d = neg(%%0)", i);
    check_text(AS_MODEL, &text, "256 times the file's size");
}

/* Each iteration reads megabytes. If that cost no steps, these would run for hours. */
static void reading_a_long_string_costs_steps(void **state) {
    static const char *const conditions[] = {"len(s) > 0", "s.find('b') < 0", "table[s] > 0"};
    for (int i = 0; i < COUNT_OF(conditions); i++) {
        Text text = {.env = *state};
        text_format(&text,
                    "def f(x):\n  s = 'a'\n  for i in range(23):\n    s += s\n  table = {s: 1}\n"
                    "  while %s:\n    pass\n  return x\n",
                    conditions[i]);
        check_text(AS_SCRIPT, &text, "20000000 steps");
    }
}

/* ---- ONNX */

/* Each function calls the one before, `calls` times. */
static void check_tower(Env *env, const char *leaf, int height, int calls, const char *words) {
    Text text = {.env = env};
    text_format(&text, "function local.F0 a -> b { %s } ;", leaf);
    for (int i = 1; i < height; i++) {
        text_format(&text, " function local.F%d a -> b {", i);
        for (int call = 1; call < calls; call++)
            text_format(&text, " local.F%d a -> unused%d ;", i - 1, call);
        text_format(&text, " local.F%d a -> b ; } ;", i - 1);
    }
    text_format(&text, " input x f32[2] ; local.F%d x -> y ; output y ;", height - 1);
    check_blob(AS_MODEL, onnx_from_text(env, 18, text_string(&text)), words);
    text_free(&text);
}

static void onnx_functions_stop_in_depth_and_in_size(void **state) {
    check_tower(*state, "Neg a -> b ;", 48, 1, NULL);
    check_tower(*state, "Neg a -> b ;", 49, 1, "over 48 deep");
    check_tower(
        *state,
        "Constant -> size value_ints=[65536] ; Constant -> zero value_ints=[0] ; Expand zero,size -> zeros ;"
        " Gather zeros,zero -> axis ; CumSum a,axis -> b ;",
        30, 2, "256 times the file's size");
}

static void the_longest_unrolled_loop_builds_several_sequences(void **state) {
    for (int trips = 4096; trips <= 4097; trips++) {
        Text text = {.env = *state};
        text_format(&text,
                    "input x f32[1] ; weight trips i64[] %d ; SequenceEmpty -> none ; Loop "
                    "trips,,none,none,none -> p,q,r"
                    " body={ input i i64[] ; input go bool[] ; input a ; input b ; input c ; SequenceInsert "
                    "a,x -> d ;"
                    " SequenceInsert b,x -> e ; SequenceInsert c,x -> f ; output go ; output d ; output e ; "
                    "output f ; } ;"
                    " ConcatFromSequence r -> y axis=0 ; output y ;",
                    trips);
        check_blob(AS_MODEL, onnx_from_text(*state, 18, text_string(&text)),
                   trips > 4096 ? "4096 trips" : NULL);
        text_free(&text);
    }
}

/* Each repeated label is one byte, and takes several nodes. */
static void put_einsum_of_diagonals(Text *text, int operands) {
    text_put(text, " Einsum x");
    put_repeated(text, BYTES(",x"), operands - 1);
    text_put(text, " -> y equation='aaaaaaa");
    put_repeated(text, BYTES(",aaaaaaa"), operands - 1);
    text_put(text, "' ; output y ;");
}

static void one_onnx_node_stops_in_size(void **state) {
    Text text = {.env = *state};
    text_put(&text, "input all f32[4096,2,2,2,2,2,2,2] ; SplitToSequence all -> pieces keepdims=0 ;"
                    " SequenceMap pieces -> sums body={ input x ;");
    put_einsum_of_diagonals(&text, 8);
    text_put(&text, " } ; ConcatFromSequence sums -> z axis=0 ; output z ;");
    check_blob(AS_MODEL, onnx_from_text(*state, 18, text_string(&text)), "256 times the file's size");
    text_free(&text);
}

static void an_einsum_stops_in_operands(void **state) {
    for (int operands = 1024; operands <= 1025; operands++) {
        Text text = {.env = *state};
        text_put(&text, "input x f32[2,2,2,2,2,2,2] ;");
        put_einsum_of_diagonals(&text, operands);
        check_blob(AS_MODEL, onnx_from_text(*state, 18, text_string(&text)),
                   operands > 1024 ? "over 1024 operands" : NULL);
        text_free(&text);
    }
}

/* ---- PyTorch's files */

/* An archive whose last entry is deflated. The bundle holds the others. */
static Blob *zip_with_deflated(Env *env, Text *bundle, const char *name, const Text *content) {
    uint8_t packed[1 << 16];
    z_stream stream = inflating_stream(env);
    assert_int_equal(deflateInit2(&stream, 1, Z_DEFLATED, -MAX_WBITS, 8, Z_DEFAULT_STRATEGY), Z_OK);
    stream.next_in = (const uint8_t *)content->bytes;
    stream.avail_in = (unsigned)content->length;
    stream.next_out = packed;
    stream.avail_out = sizeof packed;
    assert_int_equal(deflate(&stream, Z_FINISH), Z_STREAM_END);
    text_format(bundle, BUNDLE_MARK "%s\n", name);
    text_append(bundle, packed, stream.total_out);
    deflateEnd(&stream);

    Blob *zip = zip_of_bundle(env, &(Blob){.bytes = (const uint8_t *)bundle->bytes, .size = bundle->length});
    text_free(bundle);
    enum { END_SIZE = 22, RECORD_SIZE = 46, METHOD_AT = 10, SIZE_AT = 24 };
    uint8_t *record = (uint8_t *)zip->bytes + zip->size - END_SIZE - strlen(name) - RECORD_SIZE;
    record[METHOD_AT] = Z_DEFLATED;
    memcpy(record + SIZE_AT, &(uint32_t){(uint32_t)content->length}, sizeof(uint32_t));
    return zip;
}

static void a_pickle_stops_in_depth_and_in_size(void **state) {
    Text bundle = {.env = *state}, pickle = bundle;
    put_repeated(&pickle, BYTES("N"), 3000000);
    check_blob(AS_WEIGHTS, zip_with_deflated(*state, &bundle, "data.pkl", &pickle),
               "256 times the file's size");
    text_free(&pickle);

    /* One list of pairs makes dict after dict. */
    text_append(&pickle, BYTES("ccollections\nOrderedDict\nq\1]("));
    put_repeated(&pickle, BYTES("NN\x86"), 10000);
    text_append(&pickle, BYTES("e\x85q\2"));
    put_repeated(&pickle, BYTES("h\1h\2R"), 10000);
    check_blob(AS_WEIGHTS, zip_with_deflated(*state, &bundle, "data.pkl", &pickle),
               "256 times the file's size");
    text_free(&pickle);

    put_repeated(&pickle, BYTES("}U\1k"), 100);
    text_put(&pickle, "}");
    put_repeated(&pickle, BYTES("s"), 100);
    text_put(&pickle, ".");
    check_blob(AS_WEIGHTS, zip_with_deflated(*state, &bundle, "data.pkl", &pickle), "100 deep");
    text_free(&pickle);
}

static void check_code(Env *env, Text *code, const char *words) {
    Text bundle = {.env = env};
    text_put(&bundle, BUNDLE_MARK "data.pkl\nc__torch__\nA\n)\x81}b." BUNDLE_MARK "constants.pkl\n).");
    check_blob(AS_SCRIPT, zip_with_deflated(env, &bundle, "code/__torch__.py", code), words);
    text_free(code);
}

static void an_archives_code_stops_in_depth_and_in_size(void **state) {
    static const char module[] = "class A(Module):\n def forward(self, x):\n  return x\n";
    Text code = {.env = *state};
    text_put(&code, module);
    put_repeated(&code, BYTES("  x\n"), 1000);
    check_code(*state, &code, NULL);
    text_put(&code, module);
    put_repeated(&code, BYTES("  x\n"), 1000000);
    check_code(*state, &code, "32 times the file's size");
    text_put(&code, "from __torch__ import A\n");
    check_code(*state, &code, "600 deep");
}

/* Frees the text. */
static Blob *exported_with(Env *env, const char *name, Text *content) {
    static const char program[] =
        "{\"graph_module\": {\"graph\": {\"inputs\": [], \"nodes\": [], \"outputs\": []},"
        " \"signature\": {\"input_specs\": [], \"output_specs\": []}}, \"schema_version\": {\"major\": 8}}";
    Text bundle = {.env = env};
    text_put(&bundle, BUNDLE_MARK "archive_format\npt2");
    if (strcmp(name, "models/model.json") != 0)
        text_format(&bundle, BUNDLE_MARK "models/model.json\n%s", program);
    Blob *zip = zip_with_deflated(env, &bundle, name, content);
    text_free(content);
    return zip;
}

static void an_exported_archive_stops_in_depth_and_in_size(void **state) {
    Text content = {.env = *state};
    put_repeated(&content, BYTES("x"), 1000);
    check_blob(AS_MODEL, exported_with(*state, "extra/notes", &content), NULL);
    put_repeated(&content, BYTES("["), 201);
    check_blob(AS_MODEL, exported_with(*state, "models/model.json", &content), "200 deep");
    text_put(&content, "[1");
    put_repeated(&content, BYTES(",1"), 2 << 20);
    check_blob(AS_MODEL, exported_with(*state, "models/model.json", &content),
               "the JSON would take over 256 times");
    put_repeated(&content, BYTES("x"), 1000);
    enum { END_SIZE = 22, FROM_SIZE_TO_NAME = 22 };
    Blob *zip = exported_with(*state, "extra/notes", &content);
    memcpy((uint8_t *)zip->bytes + zip->size - END_SIZE - strlen("extra/notes") - FROM_SIZE_TO_NAME,
           &(uint32_t){1 << 30}, sizeof(uint32_t));
    check_blob(AS_MODEL, zip, "the extra files would take over 256 times");
}

/* Each is the condition of the one around it, which is recorded before the loop and in it. */
static void check_nested_loops(Env *env, int depth, const char *words) {
#define X "{\"as_tensor\": {\"name\": \"x\"}}"
#define GRAPH                                                                                            \
    "{\"tensor_values\": {\"x\": {\"dtype\": 12, \"sizes\": []}}, \"inputs\": [" X "], \"outputs\": [" X \
    "], \"nodes\": ["
#define ARGUMENT "{\"name\": \"\", \"arg\": "
    Text json = {.env = env};
    text_put(&json, "{\"graph_module\": {\"graph\": " GRAPH);
    put_repeated(&json,
                 BYTES("{\"target\": \"torch.ops.higher_order.while_loop\", \"outputs\": [" X
                       "], \"inputs\": [" ARGUMENT "{\"as_graph\": {\"graph\": " GRAPH),
                 depth);
    put_repeated(&json,
                 BYTES("]}}}}, " ARGUMENT "{\"as_graph\": {\"graph\": " GRAPH "]}}}}, " ARGUMENT
                       "{\"as_tensors\": [{\"name\": \"x\"}]}}, " ARGUMENT "{\"as_tensors\": []}}]}"),
                 depth);
    text_put(&json, "]}, \"signature\": {\"input_specs\": [{\"user_input\": {}}], \"output_specs\": "
                    "[{\"user_output\": {}}]}}, \"schema_version\": {\"major\": 8}}");
    check_text(AS_MODEL, &json, words);
#undef X
#undef GRAPH
#undef ARGUMENT
}

static void an_exported_programs_loops_stop_in_depth(void **state) {
    check_nested_loops(*state, 6, NULL);
    check_nested_loops(*state, 25, "over 64 times");
}

static void zip_entries_cannot_share_their_bytes(void **state) {
    Env *env = *state;
    Text bundle = {.env = env};
    text_put(&bundle, BUNDLE_MARK "a\n");
    put_repeated(&bundle, BYTES("x"), 1000);
    text_put(&bundle, BUNDLE_MARK "b\n");
    Blob *blob = zip_of_bundle(env, &(Blob){.bytes = (const uint8_t *)bundle.bytes, .size = bundle.length});
    enum { RECORD_SIZE = 46 };
    uint8_t *first = memmem(blob->bytes, blob->size, BYTES("PK\1\2"));
    memcpy(first + RECORD_SIZE + strlen("a"), first, RECORD_SIZE);
    assert_null(torch_weights_read(env, blob));
    assert_error(env, TJ_ERROR_FORMAT, "the entries take more bytes than the file has");
    blob_release(blob);
    text_free(&bundle);
}

/* ---- Tensors */

static void check_header(Env *env, const char *item, int count, const char *words) {
    Text text = {.env = env};
    text_append(&text, &(uint64_t){0}, sizeof(uint64_t));
    text_put(&text, "{\"a\":{\"dtype\":\"U8\",\"data_offsets\":[0,0],\"shape\":[0");
    put_repeated(&text, item, strlen(item), count);
    text_put(&text, "]}}");
    memcpy(text.bytes, &(uint64_t){text.length - sizeof(uint64_t)}, sizeof(uint64_t));
    check_text(AS_TENSOR, &text, words);
}

static void the_headers_of_tensors_are_held_to_the_limits(void **state) {
    check_header(*state, ",1", 11, NULL);
    check_header(*state, ",1", 12, "at most 12 axes");
    check_header(*state, ",1", 1 << 21, "2097152 items");
    check_file(AS_TENSOR, BYTES("\x01\xe1\xf5\x05\0\0\0\0{}"), "claims 100000001 bytes");
    check_file(AS_TENSOR, BYTES("\0\0\x08\x0d"), "at most 12 axes");
    check_file(AS_TENSOR, BYTES("\0\0\x08\x02\0\x10\0\0\0\x10\0\1"), "2^40");
}

static void a_picture_stops_in_pixels_and_in_scans(void **state) {
    Blob *sample = open_sample(*state, "progressive.jpg");
    Blob *huge = blob_copy(*state, sample->bytes, sample->size);
    enum { HEIGHT_AT = 5, END_MARKER_SIZE = 2 };
    uint8_t *frame = memmem(huge->bytes, huge->size, BYTES("\xff\xc2"));
    memcpy(frame + HEIGHT_AT, (uint8_t[]){0x20, 0, 0x20, 1}, 4);
    check_blob(AS_TENSOR, huge, "8193 wide and 8192 high");

    /* A first scan may be repeated if it leaves no bits for later: its header ends with a zero. */
    const uint8_t *scan = memmem(sample->bytes, sample->size, BYTES("\xff\xda"));
    const uint8_t *next = memmem(scan, sample->size - (scan - sample->bytes), BYTES("\xff\xc4"));
    for (int count = 100; count <= 101; count++) {
        Text text = {.env = *state};
        text_append(&text, sample->bytes, scan - sample->bytes);
        for (int i = 0; i < count; i++) {
            text_append(&text, scan, next - scan);
            text.bytes[text.length - (next - scan) + 1 + scan[3]] = 0;
        }
        text_append(&text, sample->bytes + sample->size - END_MARKER_SIZE, END_MARKER_SIZE);
        check_text(AS_TENSOR, &text, count > 100 ? "100 scans" : NULL);
    }
    blob_release(sample);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(nesting_stops_exactly_at_its_limit),
        ENV_TEST(a_short_text_cannot_expand_without_end),
        ENV_TEST(reading_a_long_string_costs_steps),
        ENV_TEST(onnx_functions_stop_in_depth_and_in_size),
        ENV_TEST(the_longest_unrolled_loop_builds_several_sequences),
        ENV_TEST(one_onnx_node_stops_in_size),
        ENV_TEST(an_einsum_stops_in_operands),
        ENV_TEST(a_pickle_stops_in_depth_and_in_size),
        ENV_TEST(an_archives_code_stops_in_depth_and_in_size),
        ENV_TEST(an_exported_archive_stops_in_depth_and_in_size),
        ENV_TEST(an_exported_programs_loops_stop_in_depth),
        ENV_TEST(zip_entries_cannot_share_their_bytes),
        ENV_TEST(the_headers_of_tensors_are_held_to_the_limits),
        ENV_TEST(a_picture_stops_in_pixels_and_in_scans),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
