/* The templates for contractions, at sizes that reach their edges, blocks and algorithms. */
#include "tests/jit/compiled.h"

#include <math.h>
#include <stdio.h>

#define TOLERANCE 3e-5

static const char *const widths[] = {NULL, NULL, NULL, "sse2", "avx512", "neon"};

typedef struct Source {
    char text[600];
} Source;

static Source format_source(const char *format, ...) PRINTF_LIKE(1, 2);
static Source format_source(const char *format, ...) {
    Source source;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(source.text, sizeof source.text, format, arguments);
    va_end(arguments);
    return source;
}

#define PICK(random, ...) \
    ((const int[]){__VA_ARGS__})[random_between(random, 0, COUNT_OF(((const int[]){__VA_ARGS__})) - 1)]

/* At a second size, the symbols become arguments of the kernels. */
static void check_source(Env *env, TestRandom *random, Source source, bool frozen, bool symbolic) {
    print_message("%s\n", source.text);
    CompileOptions options = {.vectors = widths[random_between(random, 0, COUNT_OF(widths) - 1)]};
    Subject subject = subject_new(env, source.text, (SubjectOptions){.frozen = frozen, .compile = options});
    assert_agrees(&subject, 9, TOLERANCE);
    if (symbolic) assert_agrees(&subject, 14, TOLERANCE);
    subject_free(&subject);
}

static void random_matmuls_agree(void **state) {
    TestRandom random = {1};
    for (int round = 0; round < 24; round++) {
        int rows = PICK(&random, 1, 2, 5, 13, 49, 200), depth = PICK(&random, 1, 7, 16, 64, 700);
        int columns = PICK(&random, 1, 3, 10, 16, 24, 100, 333);
        bool batched = round % 3 == 0, transposed = round % 2;
        Source right =
            transposed ? format_source("%d, %d", columns, depth) : format_source("%d, %d", depth, columns);
        check_source(*state, &random,
                     format_source("graph g(%%x: f32[%s, %d, %d], %%w: f32[%d, %s], %%b: f32[%d]) {\n"
                                   "%%t = transpose(%%w) {axes = [0, %s]}\n %%p = matmul(%%x, %%t)\n"
                                   "%%s = add(%%p, %%b)\n %%y = relu(%%s)\n return %%y }",
                                   batched ? "3" : "n", rows, depth, batched ? 3 : 1, right.text, columns,
                                   transposed ? "2, 1" : "1, 2"),
                     round % 4 < 2, round % 5 == 1);
    }
}

static void a_large_factor_of_few_rows_is_read_in_streams(void **state) {
    TestRandom random = {6};
    for (int rows = 1; rows <= 3; rows++)
        check_source(
            *state, &random,
            format_source(
                "graph g(%%x: f32[%d, %d], %%w: f32[1001, %d]) {\n %%y = linear(%%x, %%w)\n return %%y }",
                rows, 600 + 2 * rows, 600 + 2 * rows),
            true, false);
}

static float *largest_constant(const Graph *graph) {
    Array *largest = NULL;
    for (const Node *node = graph->body->first; node; node = node->next)
        if (node->op == OP_CONSTANT && (!largest || node->attrs->data->count > largest->count))
            largest = node->attrs->data;
    assert_non_null(largest);
    return largest->data;
}

static void a_rectified_row_skips_its_zeros(void **state) {
    enum { DEPTH = 1100, COLUMNS = 3901 };
    Env *env = *state;
    Subject subject = subject_new(env,
                                  "graph g(%x: f32[1, 1100], %w: f32[3901, 1100], %b: f32[3901]) {\n"
                                  "%a = relu(%x)\n %y = linear(%a, %w, %b)\n return %y }",
                                  (SubjectOptions){.frozen = true});
    float *weights = largest_constant(subject.graph);
    weights[3 * DEPTH + 700] = INFINITY;
    weights[(COLUMNS - 1) * DEPTH + DEPTH - 1] = NAN;
    assert_int_equal(count_in_listing(&subject, "# one row"), 1);
    assert_agrees(&subject, 1, TOLERANCE);
    /* Zero times an infinity is NaN, so those two weights are not skipped. */
    Array *y = subject_call(&subject, (Array *[]){array_zeros(env, TJ_FLOAT32, 2, (int64_t[]){1, DEPTH})});
    assert_ok(env, y);
    for (int i = 0; i < COLUMNS; i++)
        assert_int_equal(isnan(((float *)y->data)[i]) != 0, i == 3 || i == COLUMNS - 1);
    array_release(y);
    Array *x = array_zeros(env, TJ_FLOAT32, 2, (int64_t[]){1, DEPTH});
    ((float *)x->data)[129] = NAN;
    y = subject_call(&subject, &x);
    assert_ok(env, y);
    for (int i = 0; i < COLUMNS; i++)
        assert_true(isnan(((float *)y->data)[i]));
    array_release(y);
    subject_free(&subject);
}

static void check_template(Env *env, const char *choice, const char *text, int64_t size) {
    Subject subject = subject_new(env, text, (SubjectOptions){.compile.vectors = "avx2"});
    assert_int_equal(count_in_listing(&subject, choice), 1);
    assert_agrees(&subject, size, TOLERANCE);
    subject_free(&subject);
}

static void a_long_depth_is_summed_in_slabs(void **state) {
    check_template(*state, "# one row",
                   "graph g(%x: f32[1, 1, 1101], %w: f32[1101, 3901]) {\n %y = matmul(%x, %w)\n return %y }",
                   1);
    for (int size = 0; size <= 300; size += 300)
        check_template(
            *state, "# deep product",
            "graph g(%x: f32[n + 8192, 13], %w: f32[n + 8192, 20], %n: f32[n]) {\n"
            "%t = transpose(%x) {axes = [1, 0]}\n %p = matmul(%t, %w)\n %y = relu(%p)\n return %y }",
            size);
}

static void a_transposed_convolution_of_few_filters_has_its_phases_as_columns(void **state) {
    check_template(
        *state, "x16,",
        "graph g(%x: f32[2, 5, n], %w: f32[5, 1, 32]) {\n"
        "%y = conv_transpose(%x, %w) {strides = [16], padding = [21], shape = [16 * n - 16]}\n return %y }",
        9);
    check_template(
        *state, "x24,",
        "graph g(%x: f32[1, 7, 3, 8], %w: f32[7, 3, 3, 16], %b: f32[3]) {\n"
        "%y = conv_transpose(%x, %w, %b) {strides = [2, 8], padding = [1, 3], shape = [5, 67]}\n return %y }",
        1);
}

static void open_extents_are_masked(void **state) {
    TestRandom random = {2};
    check_source(
        *state, &random,
        format_source(
            "graph g(%%q: f32[2, n, 24], %%k: f32[2, 24, n], %%v: f32[2, n, 5]) {\n"
            "%%s = matmul(%%q, %%k)\n %%p = softmax(%%s) {axis = 2}\n %%y = matmul(%%p, %%v)\n return %%y }"),
        false, true);
}

static void attention_goes_block_by_block(void **state) {
    static const struct {
        const char *query, *key, *value, *mask, *causal;
    } cases[] = {{"2, 3, 50, 16", "2, 3, 50, 16", "2, 3, 50, 24", "2, 1, 1, 50", "false"},
                 {"2, 131, 12", "1, 77, 12", "77, 9", "131, 77", "true"},
                 {"70, 8", "3, 600, 8", "3, 600, 40", "600", "false"},
                 {"2, n, 16", "2, n, 16", "2, n, 16", "n, 1", "true"},
                 {"n, 9, 8", "n, 3 * n, 8", "1, 3 * n, 8", "", "false"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Source source =
            format_source("graph g(%%m: f32[%s], %%n: f32[n], %%q: f32[%s], %%k: f32[%s], %%v: f32[%s]) {\n"
                          "%%y = attention(%%q, %%k, %%v, %%m) {alpha = 2.5, causal = %s}\n return %%y }",
                          cases[i].mask, cases[i].query, cases[i].key, cases[i].value, cases[i].causal);
        Subject subject =
            subject_new(*state, source.text, (SubjectOptions){.compile.vectors = widths[i + 1]});
        assert_int_equal(count_in_listing(&subject, ": attention"), 1);
        static const int sizes[] = {9, 37, 1, 0};
        for (int j = 0; j < (i < 3 ? 1 : COUNT_OF(sizes)); j++)
            assert_agrees(&subject, sizes[j], TOLERANCE);
        subject_free(&subject);
    }
}

static void attention_to_no_keys_is_zero(void **state) {
    Subject subject = subject_new(*state,
                                  "graph g(%q: f32[9, 8], %k: f32[n, 8], %v: f32[n, 8]) {\n"
                                  "%y = attention(%q, %k, %v) {alpha = 1.0}\n return %y }",
                                  (SubjectOptions){0});
    assert_int_equal(count_in_listing(&subject, ": attention"), 1);
    static const int sizes[] = {9, 1, 0};
    for (int i = 0; i < COUNT_OF(sizes); i++)
        assert_agrees(&subject, sizes[i], TOLERANCE);
    subject_free(&subject);
}

static void random_convolutions_agree(void **state) {
    TestRandom random = {3};
    for (int round = 0; round < 45; round++) {
        int groups = PICK(&random, 1, 1, 1, 2, 19), stride = PICK(&random, 1, 1, 2, 3),
            dilation = PICK(&random, 1, 1, 1, 2);
        int channels = groups == 19 ? 1 : PICK(&random, 1, 3, 16, 20),
            filters = groups == 19 ? 1 : PICK(&random, 1, 3, 12, 32);
        int window = PICK(&random, 1, 2, 3, 3, 4), padding = (int)random_between(&random, 0, window / 2);
        int width = PICK(&random, 7, 12, 17), span = (window - 1) * dilation + 1;
        int across = (width + 2 * padding - span) / stride + 1;
        Source common =
            format_source("strides = [%d, %d], dilations = [%d, %d], groups = %d, padding = [%d, %d", stride,
                          stride, dilation, dilation, groups, padding, padding);
        Source input = format_source("%d, %s, %d", groups * channels, round % 3 ? "8" : "n", width);
        Source weight = format_source("%d, %d, %d, %d", groups * filters, channels, window, window);
        Source output =
            format_source("%d, %d, %d", groups * filters, (8 + 2 * padding - span) / stride + 1, across);
        Source source;
        if (round % 3 == 0)
            source = format_source(
                "graph g(%%x: f32[2, %s], %%w: f32[%s]) {\n %%c = conv(%%x, %%w) {%s, %d, %d]}\n"
                "%%y = relu(%%c)\n return %%y }",
                input.text, weight.text, common.text, padding, padding);
        else if (round % 3 == 1)
            source = format_source("graph g(%%x: f32[n, %s], %%w: f32[%s]) {\n %%y = conv_transpose(%%x, "
                                   "%%w) {shape = [8, %d], %s]}\n"
                                   "return %%y }",
                                   output.text, weight.text, width, common.text);
        else
            source = format_source(
                "graph g(%%x: f32[n, %s], %%d: f32[n, %s]) {\n %%y = conv_weight_gradient(%%x, %%d) "
                "{window = [%d, %d], %s, %d, %d]}\n return %%y }",
                input.text, output.text, window, window, common.text, padding, padding);
        check_source(*state, &random, source, round % 3 != 2 && round % 2, round % 4 == 0);
    }
}

static void random_depthwise_convolutions_agree(void **state) {
    TestRandom random = {5};
    for (int round = 0; round < 12; round++) {
        int channels = PICK(&random, 3, 20, 64, 128), window = PICK(&random, 3, 5, 7, 11);
        int stride = PICK(&random, 1, 1, 2), padding = window / 2;
        check_source(
            *state, &random,
            format_source("graph g(%%x: f32[2, %d, %d, %s], %%w: f32[%d, 1, %d, %d]) {\n %%a = abs(%%x)\n"
                          "%%y = conv(%%a, %%w) {strides = [%d, %d], groups = %d, padding = [%d, %d, %d, "
                          "%d]}\n return %%y }",
                          channels, PICK(&random, 7, 20), round % 3 ? round % 2 ? "7" : "30" : "n", channels,
                          window, window, stride, stride, channels, padding, padding, padding, padding),
            round % 2, round % 3 == 0);
    }
}

static void few_filters_take_vectors_along_lines(void **state) {
    static const struct {
        const char *input, *weight, *attributes, *vectors;
    } cases[] = {
        {"1, 1, 700", "1, 1, 77", "padding = [38, 38]", "avx2"},
        {"2, 2, n + 70", "2, 2, 64", "padding = [3, 0]", "avx2"},
        {"1, 1, 2600", "1, 1, 2500", "groups = 1", "sse2"},
        {"1, 3, 12, 67", "3, 1, 5, 9", "groups = 3, strides = [2, 1], padding = [2, 4, 2, 4]", "avx512"},
        {"1, 1, 4, 5, n + 40", "1, 1, 3, 2, 12", "dilations = [1, 2, 3]", "neon"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Source source = format_source("graph g(%%x: f32[%s], %%w: f32[%s], %%n: f32[n]) {\n %%c = conv(%%x, "
                                      "%%w) {%s}\n %%y = relu(%%c)\n return %%y }",
                                      cases[i].input, cases[i].weight, cases[i].attributes);
        Subject subject =
            subject_new(*state, source.text, (SubjectOptions){.compile.vectors = cases[i].vectors});
        assert_int_equal(count_in_listing(&subject, "# vectors along lines"), 1);
        assert_agrees(&subject, 100, TOLERANCE);
        assert_agrees(&subject, 3, TOLERANCE);
        subject_free(&subject);
    }
}

static void winograd_agrees_and_can_be_switched_off(void **state) {
    static const char *const sources[] = {
        "graph g(%x: f32[n, 36, 15, 18], %w: f32[44, 36, 3, 3], %b: f32[44]) {\n"
        "%c = conv(%x, %w, %b) {padding = [1, 1, 1, 1]}\n %y = relu(%c)\n return %y }",
        "graph g(%x: f32[1, 32, 61, 63], %w: f32[32, 32, 3, 3]) {\n %y = conv(%x, %w)\n return %y }",
        "graph g(%x: f32[2, 32, 20, 20], %w: f32[48, 32, 5, 5]) {\n %y = conv(%x, %w) {padding = [2, 2, 2, "
        "2]}\n return %y }",
        "graph g(%x: f32[3, 24, 24, 24], %w: f32[64, 24, 4, 4]) {\n"
        "%y = conv(%x, %w) {strides = [2, 2], padding = [1, 1, 1, 1]}\n return %y }",
        "graph g(%x: f32[1, 16, 50, 50], %w: f32[64, 16, 7, 7]) {\n"
        "%y = conv(%x, %w) {strides = [2, 2], padding = [3, 3, 3, 3]}\n return %y }",
        "graph g(%x: f32[3, 64, 12, 12], %w: f32[64, 48, 4, 4]) {\n"
        "%y = conv_transpose(%x, %w) {strides = [2, 2], padding = [1, 1], shape = [24, 24]}\n return %y }",
    };
    for (int i = 0; i < COUNT_OF(sources); i++) {
        Subject subject =
            subject_new(*state, sources[i], (SubjectOptions){.frozen = true, .compile.vectors = "avx2"});
        assert_true(count_in_listing(&subject, "# Winograd") > 0);
        assert_agrees(&subject, 1, TOLERANCE);
        if (i == 0) assert_agrees(&subject, 5, TOLERANCE);
        subject.options.exact = true;
        assert_int_equal(count_in_listing(&subject, "# Winograd"), 0);
        subject_free(&subject);
    }
}

static void few_filters_leave_a_costly_epilogue_to_vectors(void **state) {
    Subject subject =
        subject_new(*state,
                    "graph g(%x: f32[n, 64, 19, 20], %w: f32[64, 3, 4, 4], %b: f32[3]) {\n"
                    "%c = conv_transpose(%x, %w, %b) {shape = [38, 40], strides = [2, 2], padding = [1, 1]}\n"
                    " %y = tanh(%c)\n return %y }",
                    (SubjectOptions){.frozen = true, .compile.vectors = "avx2"});
    assert_int_equal(count_in_listing(&subject, "vectors along the depth"), 1);
    assert_int_equal(count_in_listing(&subject, ": conv"), 2);
    assert_agrees(&subject, 1, TOLERANCE);
    assert_agrees(&subject, 2, TOLERANCE);
    subject_free(&subject);
}

/* Three outputs a tile divide 6, and take five points. */
static void five_points_round_no_worse_than_six(void **state) {
    Subject subject = subject_new(
        *state, "graph g(%x: f32[3, 128, 8, 8], %w: f32[128, 128, 3, 3]) {\n %y = conv(%x, %w)\n return %y }",
        (SubjectOptions){.frozen = true, .compile.vectors = "avx2"});
    assert_int_equal(count_in_listing(&subject, "# Winograd, 3x3 outputs"), 1);
    assert_agrees(&subject, 1, 1.5e-6);
    subject_free(&subject);
}

static Array *filled(Env *env, int64_t rows, int64_t columns, float value) {
    Array *array = array_zeros(env, TJ_FLOAT32, 2, (int64_t[]){rows, columns});
    for (int64_t i = 0; i < array->count; i++)
        ((float *)array->data)[i] = value;
    return array;
}

/* Every score is 2.5e38 and every value 3e38, though the unscaled product and the values' sum would overflow.
 * A side of 2 is decomposed, and one of 16 stays whole. */
static void attention_overflows_no_sooner_than_its_formula(void **state) {
    Env *env = *state;
    for (int side = 2; side <= 16; side += 14) {
        Subject subject =
            subject_new(env,
                        "graph g(%q: f32[n, n], %k: f32[n, n], %v: f32[n, n]) {\n %e = constant() {data = "
                        "f32[] [0.125]}\n"
                        "%s = mul(%q, %e)\n %t = transpose(%k) {axes = [1, 0]}\n %p = matmul(%s, %t)\n"
                        "%w = softmax(%p) {axis = 1}\n %y = matmul(%w, %v)\n return %y }",
                        (SubjectOptions){0});
        Array *y = subject_call(&subject, (Array *[]){filled(env, side, side, 2e19F),
                                                      filled(env, side, side, 1e20F / (float)side),
                                                      filled(env, side, side, 3e38F)});
        Array *expected = filled(env, side, side, 3e38F);
        assert_ok(env, y);
        assert_arrays_close(expected, y, 1e-6);
        array_release(expected);
        array_release(y);
        subject_free(&subject);
    }
}

static void results_do_not_depend_on_threads(void **state) {
    TestRandom random = {4};
    Array *input = random_array(*state, &random, TJ_FLOAT32, INTS(1, 64, 14, 15), -1, 1), *first = NULL;
    for (int threads = 1; threads <= 4; threads++) {
        Subject subject = subject_new(*state,
                                      "graph g(%x: f32[1, 64, 14, 15], %w: f32[64, 64, 3, 3]) {\n"
                                      "%y = conv(%x, %w) {padding = [1, 1, 1, 1]}\n return %y }",
                                      (SubjectOptions){.frozen = true, .jit.threads = threads});
        for (int call = 0; call < 50; call++) {
            Array *output = subject_call(&subject, (Array *[]){array_retain(input)});
            if (!first) first = array_retain(output);
            assert_arrays_identical(first, output);
            array_release(output);
        }
        subject_free(&subject);
    }
    array_release(input);
    array_release(first);
}

static void convolutions_share_one_border(void **state) {
    Subject subject = subject_new(
        *state,
        "graph g(%x: f32[1, 8, 9, 9], %a: f32[8, 8, 1, 1], %b: f32[8, 1, 3, 3], %c: f32[8, 8, 5, 1]) {\n"
        "%h = conv(%x, %a)\n %p = conv(%h, %b) {groups = 8, padding = [1, 1, 1, 1]}\n"
        "%q = conv(%h, %c) {padding = [2, 0, 2, 0]}\n %s = add(%p, %q)\n %y = add(%s, %h)\n return %y }",
        (SubjectOptions){.frozen = true});
    assert_int_equal(count_in_listing(&subject, ": pack"), 1); /* the input, to channels last */
    assert_agrees(&subject, 1, TOLERANCE);
    subject_free(&subject);
}

static void check_choice(Env *env, const char *choice, const char *x, const char *w, const char *call) {
    Source source =
        format_source("graph g(%%x: f32[%s], %%w: f32[%s]) {\n %%y = %s\n return %%y }", x, w, call);
    Subject subject =
        subject_new(env, source.text, (SubjectOptions){.frozen = true, .compile = {.vectors = "avx2"}});
    assert_int_equal(count_in_listing(&subject, "\n  # "), choice ? 1 : 0);
    if (choice) assert_int_equal(count_in_listing(&subject, choice), 1);
    subject_free(&subject);
}

static void each_shape_gets_its_template(void **state) {
    const char *padded = "conv(%x, %w) {padding = [1, 1, 1, 1]}";
    check_choice(*state, "# matmul, tile 6x16,", "96, 64", "64, 64", "matmul(%x, %w)");
    check_choice(*state, "vectors along the depth", "96, 256", "256, 1", "matmul(%x, %w)");
    check_choice(*state, "# Winograd, 4x4 outputs", "1, 64, 56, 56", "64, 64, 3, 3", padded);
    check_choice(*state, "# direct convolution", "1, 1, 28, 28", "16, 1, 3, 3", padded);
    check_choice(*state, "# direct convolution", "1, 64, 28, 28", "64, 64, 1, 1", "conv(%x, %w)");
    check_choice(*state, "# narrow groups", "1, 32, 28, 28", "32, 1, 3, 3", "conv(%x, %w) {groups = 32}");
    check_choice(*state, "# weight gradient, transposed", "4, 64, 7, 7", "4, 64, 7, 7",
                 "conv_weight_gradient(%x, %w) {window = [1, 1]}");
    check_choice(*state, NULL, "4, 8, 7, 7", "4, 8, 5, 5",
                 "conv_weight_gradient(%x, %w) {window = [3, 3], groups = 8}");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(random_matmuls_agree),
        ENV_TEST(a_large_factor_of_few_rows_is_read_in_streams),
        ENV_TEST(a_rectified_row_skips_its_zeros),
        ENV_TEST(a_long_depth_is_summed_in_slabs),
        ENV_TEST(a_transposed_convolution_of_few_filters_has_its_phases_as_columns),
        ENV_TEST(open_extents_are_masked),
        ENV_TEST(attention_goes_block_by_block),
        ENV_TEST(attention_to_no_keys_is_zero),
        ENV_TEST(random_convolutions_agree),
        ENV_TEST(random_depthwise_convolutions_agree),
        ENV_TEST(few_filters_take_vectors_along_lines),
        ENV_TEST(winograd_agrees_and_can_be_switched_off),
        ENV_TEST(few_filters_leave_a_costly_epilogue_to_vectors),
        ENV_TEST(five_points_round_no_worse_than_six),
        ENV_TEST(attention_overflows_no_sooner_than_its_formula),
        ENV_TEST(results_do_not_depend_on_threads),
        ENV_TEST(convolutions_share_one_border),
        ENV_TEST(each_shape_gets_its_template),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
