/* The CPU's kernel for attention: the keys that it skips, and the masks that it computes. */
#include "tests/jit/compiled.h"

#include "runtime/interpreter/interpreter.h"

#include <float.h>
#include <math.h>
#include <stdio.h>

#define TOLERANCE 2e-5

static void causal_blocks_stop_at_their_last_key(void **state) {
    static const char *const graphs[] = {
        "graph g(%q: f32[2, 150, 8], %k: f32[2, 200, 8], %v: f32[200, 24]) {"
        " %y = attention(%q, %k, %v) {alpha = 2.0, causal = true}  return %y }",
        "graph g(%q: f32[200, 8], %k: f32[128, 8], %v: f32[128, 9]) {"
        " %y = attention(%q, %k, %v) {alpha = 2.0, causal = true}  return %y }",
        "graph g(%q: f32[n, 8], %k: f32[n + 3, 8], %v: f32[n + 3, 8]) {"
        " %y = attention(%q, %k, %v) {alpha = 2.0, causal = true}  return %y }"};
    for (int i = 0; i < COUNT_OF(graphs); i++) {
        Subject subject = subject_new(*state, graphs[i], (SubjectOptions){0});
        assert_int_equal(count_in_listing(&subject, ": magnitudes"), 1);
        static const int sizes[] = {30, 101, 25, 1, 0};
        for (int j = 0; j < (i == 2 ? COUNT_OF(sizes) : 1); j++)
            assert_agrees(&subject, sizes[j], TOLERANCE);
        subject_free(&subject);
    }
}

/* All scores are equal, but for the last key's NaN. Zero times the last key's infinite value is NaN. */
static void a_skipped_key_counts_as_in_the_formula(void **state) {
    enum { LENGTH = 150, WIDTH = 8, LAST = (LENGTH - 1) * WIDTH, INFINITE_COLUMN = 3 };
    Env *env = *state;
    Subject subject = subject_new(env,
                                  "graph g(%q: f32[150, 8], %k: f32[150, 8], %v: f32[150, 8]) {"
                                  " %y = attention(%q, %k, %v) {alpha = 1.0, causal = true}  return %y }",
                                  (SubjectOptions){0});
    Array *arrays[4];
    for (int i = 0; i < COUNT_OF(arrays); i++)
        arrays[i] = random_array(env, &(TestRandom){1}, TJ_FLOAT32, INTS(LENGTH, WIDTH), 1, 1);
    float *keys = arrays[1]->data, *values = arrays[2]->data, *expected = arrays[3]->data;
    keys[LAST] = NAN;
    values[LAST + INFINITE_COLUMN] = INFINITY;
    for (int i = 0; i < LENGTH * WIDTH; i++)
        if (i >= LAST || i % WIDTH == INFINITE_COLUMN) expected[i] = NAN;
    Array *y = subject_call(&subject, arrays);
    assert_ok(env, y);
    assert_arrays_close(arrays[3], y, 1e-6);
    array_release(arrays[3]);
    array_release(y);
    subject_free(&subject);
}

enum { HEADS = 2, QUERIES = 100, KEYS = 110, FEATURES = 8, ODD_ROW = 3, ODD_KEY = KEYS - 2 };
enum { QUERY, KEY, VALUE, MASK };

/* One element of an operand. In the mask, it is of a key that its row's block could otherwise skip. */
typedef struct Oddity {
    int operand;
    float number;
    bool hides_its_row;
} Oddity;

static void check_masked(Subject *subject, float hiding, Oddity odd) {
    Env *env = subject->env;
    TestRandom random = {1};
    Array *x[] = {random_array(env, &random, TJ_FLOAT32, INTS(HEADS, QUERIES, FEATURES), 0.5, 1),
                  random_array(env, &random, TJ_FLOAT32, INTS(HEADS, KEYS, FEATURES), 0.5, 1),
                  random_array(env, &random, TJ_FLOAT32, INTS(HEADS, KEYS, FEATURES), -1, 1),
                  array_zeros(env, TJ_FLOAT32, 2, (int64_t[]){QUERIES, KEYS})};
    float *mask = x[MASK]->data;
    for (int i = 0; i < QUERIES * KEYS; i++)
        if (i % KEYS > i / KEYS + 5 || (odd.hides_its_row && i / KEYS == ODD_ROW)) mask[i] = hiding;
    const int places[] = {ODD_ROW * FEATURES, ODD_KEY * FEATURES, (KEYS + ODD_KEY) * FEATURES,
                          ODD_ROW * KEYS + ODD_KEY};
    ((float *)x[odd.operand]->data)[places[odd.operand]] = odd.number;
    /* So that a huge query favours this key above all. */
    if (odd.operand == QUERY) ((float *)x[KEY]->data)[places[KEY]] = 50;
    Array *expected = NULL;
    assert_ok(env, interpret_graph(env, subject->graph, &(Call){x, &expected}, NULL));
    AUTO_RELEASE Array *actual = subject_call(subject, x);
    assert_ok(env, actual);
    assert_arrays_close(expected, actual, TOLERANCE);
    array_release(expected);
}

static void a_masked_key_is_skipped_only_if_it_cannot_count(void **state) {
    static const Oddity oddities[] = {{VALUE, 1},      {VALUE, INFINITY}, {VALUE, NAN},          {KEY, NAN},
                                      {KEY, INFINITY}, {KEY, 1e12F},      {QUERY, 1e12F},        {MASK, 0},
                                      {MASK, NAN},     {MASK, INFINITY},  {MASK, -0x1p25F, true}};
    Subject subject =
        subject_new(*state,
                    "graph g(%q: f32[2, 100, 8], %k: f32[2, 110, 8], %v: f32[2, 110, 8], %m: f32[100, 110]) {"
                    " %y = attention(%q, %k, %v, %m) {alpha = 0.5}  return %y }",
                    (SubjectOptions){0});
    assert_int_equal(count_in_listing(&subject, ": seen keys"), 1);
    for (int i = 0; i < COUNT_OF(oddities); i++) {
        check_masked(&subject, -1e9F, oddities[i]);
        check_masked(&subject, -INFINITY, oddities[i]);
    }
    /* Every score of that row is then the same. */
    check_masked(&subject, -FLT_MAX, (Oddity){VALUE, 1, true});
    check_masked(&subject, -INFINITY, (Oddity){VALUE, 1, true});
    subject_free(&subject);
}

/* Each sequence is as long as its element of `ends` says, and the new queries follow a past. */
static void padding_and_a_past_have_their_own_last_keys(void **state) {
    static const char *const masks[] = {
        "%batch = iota() {shape = [3]}  %ends = reshape(%batch) {shape = [3, 1, 1, 1]}"
        " %step = constant() {data = i64[] 21}  %last = mul(%ends, %step)",
        "%queries = iota() {shape = [n]}  %rows = reshape(%queries) {shape = [n, 1]}"
        " %past = constant() {data = i64[] 9}  %last = add(%rows, %past)"};
    for (int i = 0; i < COUNT_OF(masks); i++) {
        char text[1000];
        (void)snprintf(
            text, sizeof text,
            "graph g(%%q: f32[3, 2, n, 8], %%k: f32[3, 1, n + 9, 8], %%v: f32[3, 1, n + 9, 12]) { %s"
            " %%keys = iota() {shape = [n + 9]}  %%hidden = less(%%last, %%keys)"
            " %%zero = constant() {data = f32[] 0}  %%never = constant() {data = f32[] -1e30}"
            " %%mask = select(%%hidden, %%never, %%zero)"
            " %%y = attention(%%q, %%k, %%v, %%mask) {alpha = 2.0}  return %%y }",
            masks[i]);
        Subject subject = subject_new(*state, text, (SubjectOptions){0});
        assert_int_equal(count_in_listing(&subject, ": seen keys"), 1);
        static const int sizes[] = {90, 131, 25, 1, 0};
        for (int j = 0; j < COUNT_OF(sizes); j++)
            assert_agrees(&subject, sizes[j], TOLERANCE);
        subject_free(&subject);
    }
}

/* With one head and one block there is no loop over tasks, and the outermost one ends where the keys do. In a
 * loop, each iteration has its own last key. */
static void the_last_key_is_found_for_one_task_and_in_a_loop(void **state) {
    Subject subject = subject_new(
        *state,
        "graph g(%q: f32[16, 8], %k: f32[300, 8], %v: f32[300, 8]) { %keys = iota() {shape = [300]}"
        " %zero = constant() {data = f32[] 0}  %never = constant() {data = f32[] -1e30}"
        " %count = constant() {data = i64[] 4}  %step = constant() {data = i64[] 90}"
        " %true = constant() {data = bool[] true}"
        " %y = loop(%count, %true, %q) do (%i: i64[], %x: f32[16, 8]) { %last = mul(%i, %step)"
        " %hidden = less(%last, %keys)  %mask = select(%hidden, %never, %zero)"
        " %next = attention(%x, %k, %v, %mask) {alpha = 2.0}  %sum = add(%x, %next)  yield %true, %sum }"
        " return %y }",
        (SubjectOptions){0});
    assert_int_equal(count_in_listing(&subject, ": seen keys"), 1);
    assert_agrees(&subject, 0, TOLERANCE);
    subject_free(&subject);
}

/* Two layers share a sliding window, and the query is read again. */
static void a_mask_of_positions_is_never_stored(void **state) {
    Subject subject =
        subject_new(*state,
                    "graph g(%q: f32[2, n, 8], %k: f32[2, n, 8], %v: f32[2, n, 8]) {"
                    " %keys = iota() {shape = [n]}  %queries = reshape(%keys) {shape = [n, 1]}  %ahead = "
                    "sub(%keys, %queries)"
                    " %far = abs(%ahead)  %reach = constant() {data = i64[] 5}  %seen = less(%far, %reach)"
                    " %zero = constant() {data = f32[] 0}  %never = constant() {data = f32[] -inf}"
                    " %mask = select(%seen, %zero, %never)  %a = attention(%q, %k, %v, %mask) {alpha = 1.0}"
                    " %x = add(%a, %q)  %y = attention(%x, %k, %v, %mask) {alpha = 1.0}  return %y }",
                    (SubjectOptions){0});
    assert_int_equal(count_in_listing(&subject, ": attention"), 2);
    assert_int_equal(count_in_listing(&subject, "s0 * s0"), 0);
    static const int sizes[] = {30, 45, 3};
    for (int i = 0; i < COUNT_OF(sizes); i++)
        assert_agrees(&subject, sizes[i], TOLERANCE);
    subject_free(&subject);
}

static void half_precision_has_the_same_kernel(void **state) {
    Subject subject =
        subject_new(*state,
                    "graph g(%q: f16[2, 33, 16], %k: f16[2, 41, 16], %v: f16[2, 41, 24], %m: f32[33, 41]) {"
                    " %y = attention(%q, %k, %v, %m) {alpha = 0.25}  return %y }",
                    (SubjectOptions){0});
    assert_int_equal(count_in_listing(&subject, "scores of a block of queries"), 1);
    assert_agrees(&subject, 0, 1e-3);
    subject_free(&subject);
}

/* Each key head serves three heads of the query, which have masks of their own. */
static void repeated_keys_are_packed_once(void **state) {
    Subject subject = subject_new(
        *state,
        "graph g(%q: f32[2, 6, n, 8], %k: f32[2, 2, 1, 32, 8], %v: f32[2, 2, 1, 32, 8], %mask: f32[6, 1, "
        "32]) {"
        " %a = broadcast(%k) {shape = [2, 2, 3, 32, 8]}  %keys = reshape(%a) {shape = [2, 6, 32, 8]}"
        " %b = broadcast(%v) {shape = [2, 2, 3, 32, 8]}  %values = reshape(%b) {shape = [2, 6, 32, 8]}"
        " %y = attention(%q, %keys, %values, %mask) {alpha = 2.0}  return %y }",
        (SubjectOptions){0});
    assert_int_equal(count_in_listing(&subject, ": attention"), 1);
    assert_int_equal(count_in_listing(&subject, "f32[3072]"), 0);
    assert_agrees(&subject, 1, TOLERANCE);
    assert_agrees(&subject, 30, TOLERANCE);
    subject_free(&subject);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(causal_blocks_stop_at_their_last_key),
        ENV_TEST(a_skipped_key_counts_as_in_the_formula),
        ENV_TEST(a_masked_key_is_skipped_only_if_it_cannot_count),
        ENV_TEST(padding_and_a_past_have_their_own_last_keys),
        ENV_TEST(the_last_key_is_found_for_one_task_and_in_a_loop),
        ENV_TEST(a_mask_of_positions_is_never_stored),
        ENV_TEST(half_precision_has_the_same_kernel),
        ENV_TEST(repeated_keys_are_packed_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
