/* The GPU's routines, at sizes on both sides of where each takes more blocks or more launches. */
#include "tests/cuda/gpu.h"
#include "tests/jit/algorithms.h"

#define ON_GPU(env, jit) env, jit, {.cuda = true}, .is_brief = true

static void sorts_agree(void **state) {
    Jit *jit = uncached_jit(*state);
    AlgorithmTrial trial = {ON_GPU(*state, jit),
                            EXTENTS({1, 2100, .k = 2100}, {70, 13, .k = 13}, {2, 1100, .k = 9},
                                    {5, 1, .k = 1}, {1, 2100, .k = 1030}, {1, 1024, .k = 3}, {2, 0, .k = 0})};
    assert_sorts_agree(&trial, "f32");
    trial.count = 2;
    assert_sorts_agree(&trial, "i64");
    jit_release(jit);
}

static void scans_agree(void **state) {
    Jit *jit = uncached_jit(*state);
    AlgorithmTrial trial = {ON_GPU(*state, jit), EXTENTS({1, 4200, 1}, {1, 530, 9}, {70, 20, 1}, {2, 3, 140},
                                                         {1, 2100, 1}, {2, 0, 2})};
    assert_scans_agree(&trial, "f32");
    trial.count = 1;
    assert_scans_agree(&trial, "i64");
    jit_release(jit);
}

static void compactions_and_searches_agree(void **state) {
    Jit *jit = uncached_jit(*state);
    assert_compactions_agree(
        &(AlgorithmTrial){ON_GPU(*state, jit),
                          EXTENTS({.n = 9, .k = 2}, {.n = 4200, .k = 3000}, {.n = 70, .k = 70}, {.n = 0})});
    assert_searches_agree(
        &(AlgorithmTrial){ON_GPU(*state, jit), EXTENTS({3, 20, 100}, {2, 7, 30}, {2, 33, 50}, {2, 0, 3})},
        "f32");
    jit_release(jit);
}

static void suppressions_agree(void **state) {
    Jit *jit = uncached_jit(*state);
    assert_suppressions_agree(
        &(AlgorithmTrial){ON_GPU(*state, jit),
                          EXTENTS({1, 1060, .k = 1060}, {2, 270, .k = 20}, {2, 40, .k = 99}, {2, 5, .k = 0})},
        "f32");
    jit_release(jit);
}

static void a_few_blocks_do_all_the_work(void **state) {
    need_stand_in()->most_blocks = 2;
    Jit *jit = uncached_jit(*state);
    assert_algorithm_agrees(&(AlgorithmTrial){ON_GPU(*state, jit), EXTENTS({3, 700})},
                            "graph(%x: i64[a, n]) { %order = argsort(%x) {axis = 1}  %sums = cumsum(%x)"
                            "  return %order, %sums }",
                            0);
    jit_release(jit);
}

/* The factors after the zero come to more than float64 holds. */
static void a_product_in_parts_does_not_overflow(void **state) {
    Jit *jit = uncached_jit(*state);
    assert_algorithm_agrees(&(AlgorithmTrial){ON_GPU(*state, jit), EXTENTS({.n = 600})},
                            "graph(%unused: f32[n]) { %count = iota() {shape = [600]}"
                            "  %x = cast(%count) {dtype = f32}  %factors = mul(%x, %unused)"
                            "  %y = cumprod(%factors) return %y }",
                            0);
    jit_release(jit);
}

/* The constant is too long to fold. */
static void routines_on_constants_are_prepared(void **state) {
    Jit *jit = uncached_jit(*state);
    assert_algorithm_agrees(
        &(AlgorithmTrial){ON_GPU(*state, jit), EXTENTS({.n = 1}, {.n = 2})},
        "graph(%x: i64[n, 4100]) { %count = iota() {shape = [4100]}  %sums = cumsum(%count)"
        "  %order = argsort(%sums) {reverse = true}  %a = add(%x, %order)"
        "  %y = add(%a, %sums) return %y }",
        0);
    jit_release(jit);
}

static void the_host_does_not_wait_within_an_algorithm(void **state) {
    StandIn *stand_in = need_stand_in();
    Jit *jit = uncached_jit(*state);
    long waits[2];
    static const char *const graphs[] = {
        "graph(%x: i64[n]) { %y = neg(%x) return %y }",
        "graph(%x: i64[n]) { %order = argsort(%x)  %y = cumsum(%order) return %y }"};
    for (int i = 0; i < 2; i++) {
        stand_in->waits = 0;
        assert_algorithm_agrees(&(AlgorithmTrial){ON_GPU(*state, jit), EXTENTS({.n = 1100})}, graphs[i], 0);
        waits[i] = stand_in->waits;
    }
    assert_int_equal(waits[1], waits[0]);
    jit_release(jit);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        GPU_TEST(sorts_agree),
        GPU_TEST(scans_agree),
        GPU_TEST(compactions_and_searches_agree),
        GPU_TEST(suppressions_agree),
        GPU_TEST(a_few_blocks_do_all_the_work),
        GPU_TEST(a_product_in_parts_does_not_overflow),
        GPU_TEST(routines_on_constants_are_prepared),
        GPU_TEST(the_host_does_not_wait_within_an_algorithm),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
