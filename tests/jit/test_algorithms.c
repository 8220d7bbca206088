/* The CPU's routines, at sizes on both sides of where each changes its method. */
#include "tests/jit/algorithms.h"
#include "tests/jit/compiled.h"

static Jit *threaded_jit(Env *env) {
    Jit *jit = jit_new(env, &(JitOptions){.threads = 3});
    assert_ok(env, jit);
    return jit;
}

static void sorts_agree(void **state) {
    Jit *jit = threaded_jit(*state);
    AlgorithmTrial rows = {*state, jit,
                           EXTENTS({3, 1000, .k = 8}, {70, 65, .k = 65}, {2, 64, .k = 64}, {9, 64, .k = 8},
                                   {3, 6, .k = 6}, {3, 7, .k = 2}, {2, 24, .k = 24}, {1, 500, .k = 500},
                                   {2, 33, .k = 5}, {5, 1, .k = 1}, {2, 69, .k = 1}, {1, 2100, .k = 2100},
                                   {1, 2500, .k = 300}, {2, 230, .k = 40}, {2, 150, .k = 40}, {0, 9, .k = 2},
                                   {2, 0, .k = 0}, {2, 9, .k = 0})};
    static const char *const dtypes[] = {"f32", "f64", "i32", "i64"};
    for (int i = 0; i < COUNT_OF(dtypes); i++)
        assert_sorts_agree(&rows, dtypes[i]);
    jit_release(jit);
}

static void long_rows_are_sorted_in_parts(void **state) {
    Jit *jit = threaded_jit(*state);
    AlgorithmTrial parts = {*state, jit, .is_brief = true,
                            EXTENTS({1, 66000, .k = 66000}, {2, 33000, .k = 50}, {1, 132000, .k = 7},
                                    {1, 33000, .k = 20000}, {1, 66000, .k = 1}, {1, 40000, .k = 500})};
    assert_sorts_agree(&parts, "f32");
    parts.count = 2;
    assert_sorts_agree(&parts, "i64");
    jit_release(jit);
}

static void other_dtypes_and_axes_are_brought_to_the_routines(void **state) {
    Jit *jit = threaded_jit(*state);
    AlgorithmTrial trial = {*state, jit, EXTENTS({3, 200, 2, 4})};
    assert_algorithm_agrees(
        &trial,
        "graph(%u: u64[a, n, b], %h: f16[a, n, b], %c: i8[a, n, b], %w: u32[n], %t: bool[n]) {"
        "  %u1 = argsort(%u) {axis = 1, shape = [9]}  %u2 = cumargmax(%u) {axis = 1}"
        "  %h1 = argsort(%h) {reverse = true}  %h2 = cumsum(%h) {axis = 1}"
        "  %c1 = cumsum(%c) {axis = 1}  %w1 = argsort(%w)  %t1 = argsort(%t)"
        "  return %u1, %u2, %h1, %h2, %c1, %w1, %t1 }",
        0);
    jit_release(jit);
}

static void scans_agree(void **state) {
    Jit *jit = threaded_jit(*state);
    AlgorithmTrial lines = {
        *state, jit,
        EXTENTS({7, 50, 1}, {2, 9, 300}, {3, 1, 2}, {2, 30, 7}, {0, 4, 2}, {2, 0, 2}, {2, 4, 0})};
    AlgorithmTrial parts = {*state, jit, .is_brief = true,
                            EXTENTS({1, 150001, 1}, {1, 11000, 3}, {3, 33001, 1}, {1, 600, 257})};
    static const char *const dtypes[] = {"f32", "f64", "i64"};
    for (int i = 0; i < COUNT_OF(dtypes); i++) {
        assert_scans_agree(&lines, dtypes[i]);
        parts.count = i ? 2 : 4;
        assert_scans_agree(&parts, dtypes[i]);
    }
    jit_release(jit);
}

static void compactions_agree(void **state) {
    Jit *jit = threaded_jit(*state);
    assert_compactions_agree(&(AlgorithmTrial){
        *state, jit,
        EXTENTS({.n = 70001, .k = 400}, {.n = 64, .k = 3}, {.n = 63, .k = 63}, {.n = 5}, {.n = 0})});
    jit_release(jit);
}

static void searches_agree(void **state) {
    Jit *jit = threaded_jit(*state);
    AlgorithmTrial trial = {*state, jit, EXTENTS({3, 100, 1001}, {2, 1, 3}, {2, 0, 3}, {9, 8, 1}, {2, 5, 0})};
    static const char *const dtypes[] = {"f32", "f64", "i64"};
    for (int i = 0; i < COUNT_OF(dtypes); i++)
        assert_searches_agree(&trial, dtypes[i]);
    jit_release(jit);
}

static void suppressions_agree(void **state) {
    Jit *jit = threaded_jit(*state);
    AlgorithmTrial trial = {*state, jit,
                            EXTENTS({1, 600, .k = 600}, {3, 300, .k = 20}, {2, 17, .k = 99}, {2, 5, .k = 0},
                                    {2, 0, .k = 3}, {0, 4, .k = 3})};
    assert_suppressions_agree(&trial, "f32");
    assert_suppressions_agree(&trial, "f64");
    jit_release(jit);
}

static void results_do_not_depend_on_the_threads(void **state) {
    Env *env = *state;
    Array *sums[2];
    for (int i = 0; i < 2; i++) {
        Subject subject = subject_new(env, "graph(%x: f64[100000]) { %y = cumsum(%x) return %y }",
                                      (SubjectOptions){.jit.threads = 1 + 2 * i});
        Array *x = random_array(env, &(TestRandom){1}, TJ_FLOAT64, INTS(100000), -1, 1);
        sums[i] = subject_call(&subject, &x);
        assert_ok(env, sums[i]);
        subject_free(&subject);
    }
    assert_arrays_identical(sums[0], sums[1]);
    array_release(sums[0]);
    array_release(sums[1]);
}

static void an_exact_sum_is_not_reordered(void **state) {
    Subject subject =
        subject_new(*state, "graph(%x: f64[100000]) { %y = cumsum(%x) %z = cumsum(%y) return %z }",
                    (SubjectOptions){.compile.exact = true});
    assert_agrees(&subject, 1, 0);
    subject_free(&subject);
}

/* Graphs that were stored before argsort had a shape spell top-k like this. */
static void the_start_of_an_order_is_a_top_k(void **state) {
    Subject subject = subject_new(*state,
                                  "graph(%x: f32[4, 500]) { %order = argsort(%x) {axis = 1, reverse = true}"
                                  "  %top = slice(%order) {starts = [0, 0], shape = [4, 3]} return %top }",
                                  (SubjectOptions){0});
    assert_agrees(&subject, 1, 0);
    assert_int_equal(count_in_listing(&subject, "routine "), 1);
    assert_int_equal(count_in_listing(&subject, "kernel "), 0);
    subject_free(&subject);
}

/* The long rows take several launches. Only the last routine reads the argument. */
static void routines_on_constants_run_before_the_first_call(void **state) {
    Subject subject = subject_new(*state,
                                  "graph(%x: f64[2, 40000], %w: f64[2, 40000]) {"
                                  "  %along = cumsum(%w) {axis = 1} %across = cumsum(%along)"
                                  "  %down = cumsum(%w) %order = argsort(%w) {axis = 1}"
                                  "  %sorted = gather(%x, %order) {axis = 1} %a = add(%sorted, %across)"
                                  "  %b = add(%a, %down) %y = cumsum(%b) return %y }",
                                  (SubjectOptions){.frozen = true, .jit.threads = 2});
    assert_agrees(&subject, 1, 1e-9);
    assert_int_equal(count_in_listing(&subject, "routine "), 1);
    subject_free(&subject);
}

/* The second shape takes over what the first prepared, where only a parameter tells the two sorts apart. */
static void prepared_routines_are_told_apart(void **state) {
    Subject subject = subject_new(*state,
                                  "graph(%x: i64[n, 5000], %w: f32[5000]) { %up = argsort(%w)"
                                  "  %down = argsort(%w) {reverse = true} %a = add(%x, %up)"
                                  "  %y = mul(%a, %down) return %y }",
                                  (SubjectOptions){.frozen = true});
    assert_agrees(&subject, 1, 0);
    assert_agrees(&subject, 3, 0);
    assert_int_equal(count_in_listing(&subject, "routine "), 0);
    subject_free(&subject);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(sorts_agree),
        ENV_TEST(long_rows_are_sorted_in_parts),
        ENV_TEST(other_dtypes_and_axes_are_brought_to_the_routines),
        ENV_TEST(scans_agree),
        ENV_TEST(compactions_agree),
        ENV_TEST(searches_agree),
        ENV_TEST(suppressions_agree),
        ENV_TEST(results_do_not_depend_on_the_threads),
        ENV_TEST(an_exact_sum_is_not_reordered),
        ENV_TEST(the_start_of_an_order_is_a_top_k),
        ENV_TEST(routines_on_constants_run_before_the_first_call),
        ENV_TEST(prepared_routines_are_told_apart),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
