/* The text format: what it prints, what it reads, and what it says of mistakes. */
#include "tests/serialize/samples.h"

#include "ir/compose.h"
#include "serialize/tjir/literals.h"
#include "serialize/tjir/numbers.h"
#include "serialize/tjir/tjir.h"
#include "tests/arrays.h"

#include <math.h>
#include <string.h>

static void assert_prints_as(Env *env, const char *source, TjirStyle style, const char *expected) {
    Graph *graph = graph_parse(env, source);
    assert_ok(env, graph);
    Text text = {.env = env};
    graph_print_styled(&text, graph, style);
    assert_string_equal(text_string(&text), expected);
    text_free(&text);
    graph_free(graph);
}

static void left_out_types_are_inferred(void **state) {
    assert_prints_as(
        *state,
        "graph(%x: float32[n, 4], parameter %w: f32[2, 4], %c: bool[]) { %7 = linear(%x, %w) at \"a.c:1\" "
        "%y = if(%c) then { %t = relu(%7) yield %t } else { %t = neg(%7) yield %t } "
        "%s = reduce_sum(%y) {axes = [1,], keep_dims = true} return %s as sum, %7 }",
        (TjirStyle){0},
        "graph forward(%x: f32[n, 4], parameter %w: f32[2, 4], %c: bool[]) {\n"
        "  %0: f32[n, 2] = linear(%x, %w) at \"a.c:1\"\n"
        "  %y: f32[n, 2] = if(%c) then {\n"
        "    %t: f32[n, 2] = relu(%0)\n"
        "    yield %t\n"
        "  } else {\n"
        "    %t~2: f32[n, 2] = neg(%0)\n"
        "    yield %t~2\n"
        "  }\n"
        "  %s: f32[n, 1] = reduce_sum(%y) {keep_dims = true, axes = [1]}\n"
        "  return %s as sum, %0\n"
        "}\n");
}

static void printing_for_people_leaves_out_data_and_origins(void **state) {
    assert_prints_as(*state, "graph() { %0 = constant() {data = u8[33] 7} in \"m\" return %0 }",
                     (TjirStyle){.elide_data = true, .omit_origins = true},
                     "graph forward() {\n  %0: u8[33] = constant() {data = u8[33] ...}\n  return %0\n}\n");
}

static void other_line_endings_read_the_same(void **state) {
    assert_prints_as(*state, "\xef\xbb\xbftjir 1\r\ngraph f(%x: f32[])\t{ # note\r return %x\r\n}",
                     (TjirStyle){0}, "graph f(%x: f32[]) {\n  return %x\n}\n");
}

static void the_first_version_reads_as_written(void **state) {
    Env *env = *state;
    Model *model = sample_model(env);
    assert_string_equal(model_property(model, "odd key\x01"), "a \"quoted\"\nvalue \xff");
    assert_ptr_equal(model_weight(model, "head.weight"), model_weight(model, "table"));
    Array *table = counting_array(env, TJ_FLOAT16, INTS(11, 3), 1);
    assert_arrays_identical(table, model_weight(model, "table")->data);
    assert_null(model_weight(model, "later")->data);
    assert_true(array_int(model_weight(model, "calls")->data, 0) == INT64_MIN);

    const Node *conv = model_graph(model, "forward")->body->first;
    assert_string_equal(conv->origin.place, "net.c:14");
    assert_true(1 / array_double(conv->next->attrs->data, 0) == -INFINITY);
    assert_memory_equal(conv->next->next->attrs->data->data, ((uint32_t[]){0x7fa00001, 0xff800000}), 8);
    array_release(table);
    model_free(model);
}

static void assert_round_trip(Env *env, const Model *model) {
    TestPath path = scratch_path("model.tjir");
    assert_ok(env, tjir_write(env, model, path.text));
    Model *again = model_from_file(env, path.text, read_plain_tjir);
    assert_same_models(env, model, again);
    model_free(again);
}

static void a_model_survives_a_file(void **state) {
    Env *env = *state;
    Model *model = sample_model(env);
    /* Every remainder in base64, and more than the printer holds before it writes. */
    TestRandom random = {1};
    static const int64_t sizes[] = {33, 34, 35, 78, 79, 400000};
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        Array *data = random_array(env, &random, TJ_UINT8, INTS(sizes[i]), 0, 255);
        Type type = type_of_array(data);
        model_add_weight(model, array_label(data).text, PORT_BUFFER, &type, data);
        array_release(data);
    }
    assert_round_trip(env, model);
    model_free(model);
}

static void any_bytes_may_stand_in_a_name(void **state) {
    Env *env = *state;
    char every_byte[256] = {0};
    for (int i = 1; i < 256; i++)
        every_byte[i - 1] = (char)i;
    const char *const names[] = {every_byte, "",    "3", "3a", "min", "return",
                                 "alias",    "a~2", "a", "a",  ".",   "#"};
    Model *model = model_new(env);
    for (int i = 0; i < COUNT_OF(names); i++) {
        Graph *graph = graph_new(env, names[i]);
        Builder b = builder_at_end(graph, graph->body);
        b.origin = (Origin){names[i], names[i]};
        Type type = type_make(TJ_FLOAT32, DIMS(dim_symbol(&graph->arena, names[i][0] ? names[i] : "n")));
        Value *value = graph_add_input(graph, PORT_ARGUMENT, names[i], &type);
        for (int j = 0; j < COUNT_OF(names); j++) {
            value = build_unary(&b, OP_EXP, value);
            value_set_name(graph, value, names[j]);
            value->node->note = names[j];
        }
        graph_add_output(graph, PORT_ARGUMENT, names[i], value);
        model_add_graph(model, graph);
    }
    assert_round_trip(env, model);
    model_free(model);
}

static void assert_element_survives(Env *env, tj_dtype dtype, uint64_t bits, const char *spelling) {
    Arena arena = {.env = env};
    Text text = {.env = env};
    element_print(&text, dtype, &bits);
    if (spelling) assert_string_equal(text_string(&text), spelling);
    Scanner scanner = scanner_over(&arena, text.bytes, text.length);
    uint64_t again = 0;
    assert_ok(env, element_parse(&scanner, dtype, &again) && scan_at_end(&scanner));
    assert_memory_equal(&again, &bits, tj_dtype_size(dtype));
    text_free(&text);
}

static void floats_are_exact_and_short(void **state) {
    Env *env = *state;
    assert_element_survives(env, TJ_FLOAT32, 0x3dcccccd, "0.1");
    assert_element_survives(env, TJ_FLOAT32, 0x80000000, "-0.0");
    assert_element_survives(env, TJ_FLOAT32, 0x42c80000, "100.0");
    assert_element_survives(env, TJ_FLOAT32, 0x7fc00000, "nan");
    assert_element_survives(env, TJ_FLOAT32, 0xffc00000, "nan(0xffc00000)");
    assert_element_survives(env, TJ_FLOAT64, 1, "5e-324");
    assert_element_survives(env, TJ_FLOAT64, 0x7ff0000000000001, "nan(0x7ff0000000000001)");
    assert_element_survives(env, TJ_INT8, 0x80, "-128");
    assert_element_survives(env, TJ_UINT64, UINT64_MAX, "18446744073709551615");
    TestRandom random = {2};
    for (uint64_t bits = 0; bits <= UINT16_MAX; bits++) {
        assert_element_survives(env, TJ_FLOAT16, bits, NULL);
        assert_element_survives(env, TJ_BFLOAT16, bits, NULL);
        if (bits % 16 == 0)
            assert_element_survives(env, bits % 32 ? TJ_FLOAT32 : TJ_FLOAT64, random_word(&random), NULL);
    }
}

static Dim random_dim(Arena *arena, TestRandom *random, int depth) {
    static const char *const symbols[] = {"a", "b", "max", "two words"};
    int64_t choice = random_between(random, 0, depth ? 8 : 1);
    if (choice == 0) return dim_const(random_between(random, -9, 9));
    if (choice == 1) return dim_symbol(arena, symbols[random_between(random, 0, COUNT_OF(symbols) - 1)]);
    static Dim (*const operations[])(Arena *, Dim, Dim) = {dim_div, dim_mod, dim_add, dim_sub,
                                                           dim_mul, dim_min, dim_max};
    Dim left = random_dim(arena, random, depth - 1), right = random_dim(arena, random, depth - 1);
    return operations[choice - 2](arena, left, choice < 4 ? dim_max(arena, right, dim_const(2)) : right);
}

static void dimensions_read_back_as_they_were(void **state) {
    Env *env = *state;
    TestRandom random = {3};
    for (int i = 0; i < 3000; i++) {
        Arena arena = {.env = env};
        Dim dim = i ? random_dim(&arena, &random, 4) : dim_const(INT64_MIN), again;
        const char *text = dim_string(&arena, dim);
        assert_ok(env, text);
        LiteralParser parser = {scanner_over(&arena, text, strlen(text)), UINT64_MAX};
        assert_ok(env, dim_parse(&parser, &again) && scan_at_end(&parser.scanner));
        if (!dim_equal(dim, again)) fail_msg("%s became %s", text, dim_label(again).text);
        arena_free(&arena);
    }
}

static void mistakes_are_named_with_their_place(void **state) {
    Env *env = *state;
    static const struct {
        const char *text, *words;
    } cases[] = {
        {"", "line 1, column 1: expected `graph`, but the text ends"},
        {"graph(%x: f32[2]) {\n  %y = relu(%z)\n}", "line 2, column 13: %z is not defined here"},
        {"graph(%x: f32[2]) {\n  %x = relu(%x)\n}", "line 2, column 3: %x is defined already"},
        {"graph(%x: f32[2]) {\n  %y = rellu(%x)\n}", "line 2, column 8: there is no op `rellu`"},
        {"graph(%x: f32[2]) {\n  %y: f32[3] = relu(%x) at \"a.c:1\"\n}", "line 2, column 16: relu"},
        {"graph(%x: f32[2], %w: f32[3]) {\n\n %y = add(%x, %w) }", "line 3, column 7: add"},
        {"graph(%x: f32[2]) { %a, %b = relu(%x) }", "relu has 1 results here, not 2"},
        {"graph(%x: f32[2]) { %y = relu(%x) {alfa = 1} }", "column 36: there is no attribute `alfa`"},
        {"graph(%x: f32[2]) { %y = elu(%x) {alpha = 1, alpha = 2} }", "`alpha` is given twice"},
        {"graph(%x: f32[2]) { %y = softmax(%x) {axis = 0.5} }", "expected a 64-bit integer, not `0.5`"},
        {"graph(%c: bool[]) { if(%c) then { %t = not(%c) } else { } return %t }", "%t is not defined here"},
        {"graph(%c: bool[]) { if(%c) then { } }", "expected `else` and a block, not `}`"},
        {"graph(%x: f32[2 3]) {}", "expected `,` or `]`, not `3`"},
        {"graph(%x: f31[2]) {}", "expected a dtype such as f32, not `f31`"},
        {"graph(%x: f32[-2]) {}", "negative extent"},
        {"graph(%x: f32[n / (0 - 1)]) {}", "a divisor must not be negative"},
        {"graph(%\"\xc3\xa9\": f32[], %\"a) {}", "column 21: the string does not end"},
        {"graph(%\"a\\x00\": f32[]) {}", "no zero byte"},
        {"graph() {} graph g {", "expected `(`"},
        {"buffer b: u8[] = 256", "`256` is not a value of uint8"},
        {"buffer b: f16[] = 70000", "`70000` is not a value of float16"},
        {"buffer b: f32[] = nan(0x1)", "not the bits of a float32 NaN"},
        {"buffer b: f32[2] = [1]", "f32[2] has 2 elements, but the list has fewer"},
        {"buffer b: f32[2] = [1, 2, 3]", "the list has more"},
        {"buffer b: f32[2, 1] = [[1], [2]]", "elements are listed flat"},
        {"buffer b: f32[99] = ...", "the data was left out"},
        {"buffer b: u8[4] = base64\"AAAA\"", "after 3 of 4 bytes"},
        {"buffer b: u8[3] = base64\"AAAAAAAA\"", "should end here"},
        {"buffer b: bool[3] = base64\"AAAC\"", "element 2 is 2, which is no bool"},
        {"buffer b: u8[] buffer a: u8[] alias b", "two weights are named \"b\""},
        {"graph(parameter %w: f32[2]) {}", "there is no weight \"w\""},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        assert_null(model_from_text(env, cases[i].text));
        assert_error(env, TJ_ERROR_FORMAT, cases[i].words);
    }
    assert_null(graph_parse(env, "graph() {} graph() {}"));
    assert_error(env, TJ_ERROR_FORMAT, "expected nothing after the graph");
    assert_null(model_from_text(env, "tjir 2 graph() {}"));
    assert_error(env, TJ_ERROR_UNSUPPORTED, "version 2");
}

static void assert_past_limit(Env *env, const char *start, const char *repeated, const char *words) {
    Text text = {.env = env};
    text_put(&text, start);
    for (int i = 0; i < 10000; i++)
        text_put(&text, repeated);
    assert_null(model_from_text(env, text_string(&text)));
    assert_error(env, TJ_ERROR_LIMIT, words);
    text_free(&text);
}

static void limits_hold(void **state) {
    assert_past_limit(*state, "graph(%c: bool[]) {", "if(%c) then {", "64 deep");
    assert_past_limit(*state, "graph(%x: f32[", "(", "256 brackets");
    assert_past_limit(*state, "graph(%x: f32[", "1,", "12 axes");
    assert_past_limit(*state, "graph(%x: f32[", "(a + b + c + d + e + f) * ", "line 1");
    assert_past_limit(*state, "buffer b: f32[1000000, 1000000] = 0", "", "times the file's size");
    assert_past_limit(*state, "buffer b: f32[10000000, 10000000]", "", "2^40");
}

static void damage_does_no_harm(void **state) {
    Blob *blob = open_sample(*state, "version1.tjir");
    assert_in_range(read_damaged_copies(*state, FORMAT_TJIR, blob).truncated, 0, 50);
    blob_release(blob);
}

static bool write_model(Env *env, const void *model) {
    return tjir_write(env, model, scratch_path("refused.tjir").text);
}

static void memory_may_run_out(void **state) {
    Model *model = sample_model(*state);
    refuse_each_allocation_reading("version1.tjir");
    refuse_each_allocation(write_model, model);
    model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(left_out_types_are_inferred),
        ENV_TEST(printing_for_people_leaves_out_data_and_origins),
        ENV_TEST(other_line_endings_read_the_same),
        ENV_TEST(the_first_version_reads_as_written),
        ENV_TEST(a_model_survives_a_file),
        ENV_TEST(any_bytes_may_stand_in_a_name),
        ENV_TEST(floats_are_exact_and_short),
        ENV_TEST(dimensions_read_back_as_they_were),
        ENV_TEST(mistakes_are_named_with_their_place),
        ENV_TEST(limits_hold),
        ENV_TEST(damage_does_no_harm),
        ENV_TEST(memory_may_run_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
