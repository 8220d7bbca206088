/* Convolutions that run as a chain, band by band. */
#include "tests/jit/compiled.h"

#include <math.h>
#include <stdio.h>

#define TOLERANCE 3e-5

/* Expand, depthwise and project. */
typedef struct Bottleneck {
    const char *images, *pixels;
    int narrow, wide, window, stride, dilation, before, after;
    const char *vectors;
    int in_bands; /* how many of the three */
} Bottleneck;

static Subject bottleneck_new(Env *env, const Bottleneck *b, SubjectOptions options) {
    char text[900];
    bool keeps_shape = b->stride == 1 && b->before + b->after == (b->window - 1) * b->dilation;
    (void)snprintf(
        text, sizeof text,
        "graph g(%%x: f32[%s, %d, %s], %%e: f32[%d, %d, 1, 1], %%b: f32[%d], %%d: f32[%d, 1, %d, %d], "
        "%%p: f32[%d, %d, 1, 1]) {\n"
        "%%h = conv(%%x, %%e, %%b)\n %%a = silu(%%h)\n"
        "%%c = conv(%%a, %%d, %%b) {groups = %d, strides = [%d, %d], dilations = [%d, %d], "
        "padding = [%d, %d, %d, %d]}\n"
        "%%r = relu(%%c)\n %%o = conv(%%r, %%p)\n %%y = add(%%o, %s)\n return %%y }",
        b->images, b->narrow, b->pixels, b->wide, b->narrow, b->wide, b->wide, b->window, b->window,
        b->narrow, b->wide, b->wide, b->stride, b->stride, b->dilation, b->dilation, b->before, b->before,
        b->after, b->after, keeps_shape ? "%x" : "%o");
    options.compile.vectors = b->vectors;
    return subject_new(env, text, options);
}

static void bottlenecks_agree(void **state) {
    static const Bottleneck cases[] = {
        {"1", "25, 26", 3, 21, 3, 1, 1, 1, 1, "avx2", 3},   /* a short last band, and a moved vector */
        {"2", "27, 50", 4, 16, 5, 2, 1, 1, 2, "sse2", 3},   /* uneven padding, and a second image */
        {"1", "33, 50", 2, 16, 3, 1, 3, 7, 7, "avx512", 3}, /* whole bands lie in the padding */
        {"1", "30, 99", 2, 8, 2, 2, 1, 0, 0, "neon", 3},    /* windows that do not overlap */
        {"1", "7, 7", 8, 192, 3, 1, 1, 1, 1, "avx2", 2},    /* slabs */
        {"1", "16, 50", 2, 16, 3, 1, 6, 6, 6, "avx2", 1},   /* too much overlap: only the input is staged */
        {"1", "5, 3", 4, 6, 3, 1, 1, 1, 1, "avx2", 0},      /* too small to cut */
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Subject subject = bottleneck_new(*state, &cases[i], (SubjectOptions){.frozen = i != 1});
        assert_int_equal(count_in_listing(&subject, " of a band"), cases[i].in_bands);
        assert_agrees(&subject, 1, TOLERANCE);
        subject_free(&subject);
    }
}

static void a_chain_has_dynamic_extents(void **state) {
    Bottleneck block = {"2", "n, n", 3, 16, 3, 2, 1, 1, 1, "avx2"};
    Subject subject = bottleneck_new(*state, &block, (SubjectOptions){.frozen = true});
    assert_int_equal(count_in_listing(&subject, " of a band"), 3);
    static const int sizes[] = {48, 49, 7, 2, 1};
    for (int i = 0; i < COUNT_OF(sizes); i++)
        assert_agrees(&subject, sizes[i], TOLERANCE);
    subject_free(&subject);
}

/* Where a thread's run of bands starts, it computes lines that it would otherwise have kept. */
static void bands_give_the_same_bits_on_any_threads(void **state) {
    Env *env = *state;
    TestRandom random = {1};
    Bottleneck block = {"2", "24, 48", 4, 16, 3, 1, 1, 1, 1, "avx2"};
    Array *input = random_array(env, &random, TJ_FLOAT32, INTS(2, 4, 24, 48), -1, 1), *first = NULL;
    ((float *)input->data)[11 * 48 + 47] = NAN;
    for (int threads = 1; threads <= 5; threads += 2) {
        Subject subject =
            bottleneck_new(env, &block, (SubjectOptions){.frozen = true, .jit.threads = threads});
        for (int call = 0; call < 10; call++) {
            Array *output = subject_call(&subject, (Array *[]){array_retain(input)});
            assert_ok(env, output);
            if (!first) first = array_retain(output);
            assert_arrays_identical(first, output);
            array_release(output);
        }
        subject_free(&subject);
    }
    /* The NaN ends a line, so it reaches three lines of two pixels, and stays in no ring. */
    for (int64_t i = 0; i < first->count; i++) {
        int64_t line = i / 48 % 24;
        bool is_reached = i < first->count / 2 && line >= 10 && line <= 12 && i % 48 >= 46;
        assert_int_equal(isnan(((float *)first->data)[i]) != 0, is_reached);
    }
    array_release(input);
    array_release(first);
}

static void check_chain(Env *env, const char *text, int in_bands, double tolerance) {
    Subject subject = subject_new(env, text, (SubjectOptions){.frozen = true, .compile.vectors = "avx2"});
    assert_int_equal(count_in_listing(&subject, " of a band"), in_bands);
    assert_agrees(&subject, 1, tolerance);
    subject_free(&subject);
}

static void a_ring_feeds_another_ring(void **state) {
    check_chain(
        *state,
        "graph g(%x: f16[1, 3, 29, 97], %s: f16[16, 3, 3, 3], %d: f16[16, 8, 3, 3], %p: f16[5, 16, 1, 1]) {\n"
        "%h = conv(%x, %s) {strides = [2, 2], padding = [1, 1, 1, 1]}\n %a = relu(%h)\n"
        "%c = conv(%a, %d) {groups = 2, padding = [1, 1, 1, 1]}\n %y = conv(%c, %p)\n return %y }",
        3, 4e-3);
}

static void a_value_with_another_reader_is_stored(void **state) {
    check_chain(
        *state,
        "graph g(%x: f32[1, 4, 24, 48], %e: f32[16, 4, 1, 1], %d: f32[16, 1, 3, 3], %p: f32[16, 16, 1, 1]) "
        "{\n"
        "%h = conv(%x, %e)\n %a = relu(%h)\n %c = conv(%a, %d) {groups = 16, padding = [1, 1, 1, 1]}\n"
        "%r = mul(%c, %h)\n %y = conv(%r, %p)\n return %y, %a }",
        3, TOLERANCE);
}

static void a_wide_window_reads_a_compact_copy(void **state) {
    check_chain(*state,
                "graph g(%x: f32[1, 32, 9, 20], %d: f32[32, 1, 13, 13]) {\n"
                "%y = conv(%x, %d) {groups = 32, padding = [6, 6, 6, 6]}\n return %y }",
                1, TOLERANCE);
}

/* The first is that of an instance norm, and the last that of the whole picture. */
static void a_statistic_that_bands_share_is_computed_before_them(void **state) {
    static const char *const axes[] = {"2, 3", "2", "1, 2, 3"};
    for (int i = 0; i < COUNT_OF(axes); i++) {
        char text[400];
        (void)snprintf(text, sizeof text,
                       "graph g(%%x: f32[1, 16, 24, 30], %%d: f32[16, 1, 3, 3]) {\n"
                       "%%m = reduce_max(%%x) {axes = [%s], keep_dims = true}\n %%s = sub(%%x, %%m)\n"
                       "%%y = conv(%%s, %%d) {groups = 16, padding = [1, 1, 1, 1]}\n return %%y }",
                       axes[i]);
        Subject subject =
            subject_new(*state, text, (SubjectOptions){.frozen = true, .compile.vectors = "avx2"});
        assert_agrees(&subject, 1, TOLERANCE);
        assert_int_equal(count_in_listing(&subject, " of a band"), 1);
        assert_int_equal(count_in_listing(&subject, ": conv {sub conv}"), 1);
        subject_free(&subject);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(bottlenecks_agree),
        ENV_TEST(a_chain_has_dynamic_extents),
        ENV_TEST(bands_give_the_same_bits_on_any_threads),
        ENV_TEST(a_ring_feeds_another_ring),
        ENV_TEST(a_value_with_another_reader_is_stored),
        ENV_TEST(a_wide_window_reads_a_compact_copy),
        ENV_TEST(a_statistic_that_bands_share_is_computed_before_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
