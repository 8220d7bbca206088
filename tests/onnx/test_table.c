/* Walks the table of operators: each row survives nodes that make no sense, and the manual lists each. */
#include "tests/onnx/model_text.h"

#include "serialize/onnx/import/importer.h"

#include <stdlib.h>

enum { NODES_FOR_EACH_ROW = 40, MOST_OPERANDS = 9 };

static int64_t one_of(TestRandom *random, Ints choices) {
    return choices.at[random_between(random, 0, choices.count - 1)];
}

static int64_t small_number(TestRandom *random) {
    return one_of(random, INTS(0, 1, 1, 1, 1, 2, 2, 2, 3, -1, -2, 13, INT64_MAX, INT64_MIN));
}

static void put_numbers(Text *text, TestRandom *random, int64_t count, const char *ending) {
    for (int64_t i = 0; i < count; i++)
        text_format(text, "%s%" PRId64 "%s", i ? "," : "", small_number(random), ending);
}

/* Operands tend to be alike, so that many nodes get past the first check. */
static void put_operand(Text *text, TestRandom *random, int index, int usual_rank) {
    bool is_list = index > 0 && random_between(random, 0, 2) == 0, is_weight = random_between(random, 0, 1);
    tj_dtype dtype = (tj_dtype)one_of(random, INTS(TJ_FLOAT32, TJ_FLOAT32, TJ_FLOAT32, TJ_FLOAT32, TJ_FLOAT32,
                                                   TJ_FLOAT16, TJ_UINT8, TJ_BOOL));
    int64_t rank = is_list ? random_between(random, 0, 1)
                           : one_of(random, INTS(usual_rank, usual_rank, usual_rank, 0, 1, 2, 3));
    int64_t count = 1;
    text_format(text, "%s x%d %s[", is_weight ? "weight" : "input", index,
                is_list ? "i64" : dtype_short_name(dtype));
    for (int axis = 0; axis < rank; axis++) {
        int64_t extent = axis > 4 ? 1 : one_of(random, INTS(1, 2, 2, 2, 2, 4, !is_weight ? 0 : 2));
        count *= extent;
        text_format(text, "%s%s%" PRId64, axis ? "," : "",
                    !is_weight && random_between(random, 0, 3) == 0 ? "n" : "", extent);
    }
    text_put(text, "] ");
    if (is_weight) put_numbers(text, random, count, "");
    text_put(text, " ; ");
}

static void put_attributes(Text *text, TestRandom *random, const char *names) {
    for (const char *name = names; *name; name += strspn(name, " ")) {
        int length = (int)strcspn(name, " ");
        name += length;
        if (random_between(random, 0, 2)) continue;
        bool is_list =
            name[-1] == 's' || name[-1] == 'e' ? random_between(random, 0, 3) : !random_between(random, 0, 7);
        text_format(text, " %.*s=%s", length, name - length, is_list ? "[" : "");
        put_numbers(text, random, is_list ? one_of(random, INTS(1, 2, 2, 4)) : 1,
                    random_between(random, 0, 7) ? "" : ".5");
        text_put(text, is_list ? "]" : "");
    }
}

static void put_model(Text *text, TestRandom *random, const Operator *row) {
    int operands = (int)min_int(row->most_inputs, random_between(random, 1, MOST_OPERANDS));
    int usual_rank = (int)one_of(random, INTS(0, 1, 2, 2, 3, 3, 4, 4, 4, 5, TJ_MAX_RANK));
    for (int i = 0; i < operands; i++)
        put_operand(text, random, i, usual_rank);
    text_format(text, "%s ", row->name);
    for (int i = 0; i < operands; i++) {
        text_put(text, i ? "," : "");
        if (random_between(random, 0, 15)) text_format(text, "x%d", i);
    }
    text_put(text, random_between(random, 0, 3) ? " -> y" : " -> z,y");
    put_attributes(text, random, row->attributes);
    text_put(text, " ; output y ;");
}

static void senseless_nodes_are_refused_or_give_a_sound_graph(void **state) {
    Env *env = *state;
    TestRandom random = {1};
    int imported = 0;
    for (int i = 0; i < onnx_operator_count * NODES_FOR_EACH_ROW; i++) {
        const Operator *row = &onnx_operators[i / NODES_FOR_EACH_ROW];
        Text text = {.env = env};
        put_model(&text, &random, row);
        Model *model = import_text(env, (int)random_between(&random, row->since, NEWEST_OPSET),
                                   text_string(&text), NULL, NULL);
        /* What the verifier finds at the end has no such place. */
        const char *message = env->error.message;
        bool placed = strstr(message, "node 0 (") == message || strstr(message, "output \"") == message ||
                      strstr(message, "input \"") == message;
        if (model ? env_failed(env) : !placed) fail_msg("%s: %s", text_string(&text), message);
        imported += model != NULL;
        env_clear(env);
        model_free(model);
        text_free(&text);
    }
    assert_true(imported > onnx_operator_count * NODES_FOR_EACH_ROW / 10);
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const Operator *)a)->name, ((const Operator *)b)->name);
}

static void put_table(Text *text, Arena *arena) {
    Operator *rows = arena_copy(arena, onnx_operators, (size_t)onnx_operator_count, sizeof *rows);
    qsort(rows, (size_t)onnx_operator_count, sizeof *rows, compare_names);
    text_put(text, "| operator | from opset | attributes |\n|---|---|---|\n");
    for (int i = 0; i < onnx_operator_count; i++)
        text_format(text, "| %s | %d | %s%s|\n", rows[i].name, rows[i].since, rows[i].attributes,
                    *rows[i].attributes ? " " : "");
}

/* With TRACEJIT_UPDATE_DOCS set, this first writes the table, which is the end of its page. */
static void the_manual_lists_the_table(void **state) {
    Env *env = *state;
    const char *path = TEST_SOURCE_FOLDER "/../docs/onnx.md", *heading = "| operator | from opset |";
    Arena arena = {.env = env};
    Blob *page = blob_open(env, path);
    assert_ok(env, page);
    const uint8_t *table = memmem(page->bytes, page->size, heading, strlen(heading));
    assert_non_null(table);
    Text expected = {.env = env};
    text_append(&expected, page->bytes, (size_t)(table - page->bytes));
    put_table(&expected, &arena);
    if (getenv("TRACEJIT_UPDATE_DOCS"))
        assert_ok(env, file_replace(env, path, expected.bytes, expected.length));
    else if (page->size != expected.length || memcmp(page->bytes, expected.bytes, page->size) != 0)
        fail_msg("docs/onnx.md is stale: run this test with TRACEJIT_UPDATE_DOCS=1");
    text_free(&expected);
    blob_release(page);
    arena_free(&arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(senseless_nodes_are_refused_or_give_a_sound_graph),
        ENV_TEST(the_manual_lists_the_table),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
