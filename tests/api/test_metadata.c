/* A model's metadata: from each kind of file, and through each kind of save. */
#include "tests/script/contexts.h"

#include <string.h>
#include <tracejit.h>

#define ARCHIVE(name) TEST_SOURCE_FOLDER "/script/archives/" name

static void assert_entry(const tj_function *function, const char *key, const char *bytes, size_t size) {
    size_t found_size;
    const char *found = tj_metadata(tj_function_module(function), key, &found_size);
    assert_non_null(found);
    assert_int_equal(found_size, size);
    assert_memory_equal(found, bytes, size + 1);
}

static void extra_files_are_there_before_any_input(void **state) {
    tj_context *context = new_context(state);
    tj_function *script = tj_load(context, ARCHIVE("extra.pt"));
    assert_int_equal(tj_function_input_count(script), -1);
    assert_entry(script, "labels.txt", "cat\ndog\n", 8);
    assert_entry(script, "bytes", "\0\xff", 2);
    const tj_module *exported = tj_function_module(tj_load(context, ARCHIVE("exported.pt2")));
    assert_string_equal(tj_metadata_key(exported, 0), "labels.txt");
    assert_null(tj_metadata_key(exported, 1));
    assert_null(tj_metadata_key(exported, -1));
    assert_null(tj_metadata(exported, "bytes", NULL));
    assert_null(tj_context_error(context));
    tj_context_free(context);
}

static void every_format_keeps_text_and_other_bytes(void **state) {
    static const char *const names[] = {"kept.tjm", "kept.tjir", "kept.onnx"};
    tj_context *context = new_context(state);
    tj_function *model = tj_load(context, ARCHIVE("steps.pt2"));
    tj_set_metadata(tj_function_module(model), "labels.txt", "b\xc3\xa4r", 4);
    tj_set_metadata(tj_function_module(model), "table", "\xff\0\1", 3);
    tj_set_metadata(tj_function_module(model), "empty", NULL, 0);
    for (int i = 0; i < COUNT_OF(names); i++) {
        TestPath path = scratch_path(names[i]);
        assert_ok(context_env(context), tj_save(model, path.text));
        tj_function *again = tj_load(context, path.text);
        assert_entry(again, "labels.txt", "b\xc3\xa4r", 4);
        assert_entry(again, "table", "\xff\0\1", 3);
        assert_entry(again, "empty", "", 0);
        /* What pairs the ports of ONNX's state is not the caller's. */
        assert_null(tj_metadata_key(tj_function_module(again), 3));
        tj_set_metadata(tj_function_module(again), "empty", "full", 4);
        assert_entry(tj_reload(again, NULL), "empty", "full", 4);
    }
    tj_context_free(context);
}

static void bad_entries_are_refused(void **state) {
    static const char odd[] =
        "tjir 1 property \"binary_metadata:a\" = \"0f1\" graph g(%x: f32[]) { return %x }";
    tj_context *context = new_context(state);
    assert_null(tj_load_memory(context, odd, strlen(odd)));
    assert_error(context_env(context), TJ_ERROR_FORMAT, "\"a\" is not hexadecimal");
    tj_function *model = tj_load(context, ARCHIVE("exported.pt2"));
    assert_false(tj_set_metadata(tj_function_module(model), NULL, "", 0));
    assert_error(context_env(context), TJ_ERROR_ARGUMENT, "needs a key");
    tj_set_metadata(tj_function_module(model), "tracejit.state:fc.bias", "output_0", 8);
    assert_false(tj_save(model, scratch_path("reserved.onnx").text));
    assert_error(context_env(context), TJ_ERROR_ARGUMENT, "keeps for itself");
    tj_context_free(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {ENV_TEST(extra_files_are_there_before_any_input),
                                       ENV_TEST(every_format_keeps_text_and_other_bytes),
                                       ENV_TEST(bad_entries_are_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
