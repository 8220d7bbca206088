/* Symbolic integers: the simplifications that lowering relies on, and that none changes a value. */
#include "ir/bindings.h"
#include "support/integers.h"
#include "tests/testing.h"

static void assert_dim(Dim dim, const char *spelling) {
    assert_string_equal(dim_label(dim).text, spelling);
}

static void equal_expressions_have_one_form(void **state) {
    Arena arena = {.env = *state}, *a = &arena;
    Dim h = dim_symbol(a, "h"), w = dim_symbol(a, "w"), two = dim_const(2);
    assert_dim(dim_mul(a, dim_add(a, h, w), dim_sub(a, h, w)), "h * h - w * w");
    assert_dim(dim_offset(a, dim_div(a, dim_offset(a, h, -1), two), 1), "(h + 1) / 2");
    assert_dim(dim_div(a, dim_ceil_div(a, h, two), two), "(h + 1) / 4");
    assert_dim(dim_div(a, dim_scale(a, dim_mul(a, h, w), 6), dim_scale(a, w, 3)), "2 * h");
    assert_dim(dim_min(a, h, dim_const(INT64_MAX)), "h");
    assert_dim(dim_max(a, h, dim_const(0)), "h");
    assert_dim(dim_symbol(a, "a b"), "\"a b\"");
    arena_free(a);
}

/* Named i0, i1, ... */
static Dim counter_below(Arena *arena, int number, Dim extent) {
    return dim_numbered(arena, SYMBOL_AXIS, number, &extent);
}

static void a_split_index_joins_again(void **state) {
    Arena arena = {.env = *state}, *a = &arena;
    Dim width = dim_offset(a, dim_symbol(a, "w"), -2);
    Dim row = counter_below(a, 0, dim_symbol(a, "h")), column = counter_below(a, 1, width);
    Dim flat = dim_add(a, dim_mul(a, row, width), column);
    assert_dim(dim_div(a, flat, width), "i0");
    assert_dim(dim_mod(a, flat, width), "i1");

    Dim i = counter_below(a, 0, dim_const(105));
    Dim x = dim_mod(a, i, dim_const(7)), y = dim_mod(a, dim_div(a, i, dim_const(7)), dim_const(5));
    Dim z = dim_div(a, i, dim_const(35));
    assert_dim(dim_recombine(a, dim_add(a, dim_add(a, dim_scale(a, z, 35), dim_scale(a, y, 7)), x)), "i0");
    arena_free(a);
}

static void overflow_is_an_error(void **state) {
    Arena arena = {.env = *state};
    dim_scale(&arena, dim_const(INT64_MAX), 2);
    assert_error(*state, TJ_ERROR_LIMIT, "overflows");
}

typedef struct Sample {
    Dim dim;
    int64_t value;
} Sample;

static Sample random_operation(Arena *a, TestRandom *random, Sample x, Sample y) {
    int64_t small = random_between(random, 1, 12);
    Sample divisor = y.value > 0 && random_word(random) % 3 == 0 ? y : (Sample){dim_const(small), small};
    switch (random_word(random) % 9) {
    case 0: return (Sample){dim_add(a, x.dim, y.dim), x.value + y.value};
    case 1: return (Sample){dim_sub(a, x.dim, y.dim), x.value - y.value};
    case 2: return (Sample){dim_mul(a, x.dim, y.dim), x.value * y.value};
    case 3: return (Sample){dim_add(a, dim_scale(a, x.dim, small), y.dim), x.value * small + y.value};
    case 4: return (Sample){dim_div(a, x.dim, divisor.dim), floor_div(x.value, divisor.value)};
    case 5: return (Sample){dim_mod(a, x.dim, divisor.dim), floor_mod(x.value, divisor.value)};
    case 6: return (Sample){dim_min(a, x.dim, y.dim), min_int(x.value, y.value)};
    case 7: return (Sample){dim_max(a, x.dim, y.dim), max_int(x.value, y.value)};
    default: return (Sample){dim_recombine(a, x.dim), x.value};
    }
}

static void random_expressions_keep_their_values(void **state) {
    TestRandom random = {1};
    for (int round = 0; round < 20000; round++) {
        Arena arena = {.env = *state}, *a = &arena;
        int64_t n = random_between(&random, 1, 9), i = random_between(&random, 0, n - 1);
        int64_t j = random_between(&random, 0, 3), c = random_between(&random, -9, 9);
        Bindings bindings = {.arena = a};
        assert_true(bindings_set(&bindings, "n", n) && bindings_set(&bindings, "i0", i) &&
                    bindings_set(&bindings, "i1", j));
        Sample pool[9] = {{dim_symbol(a, "n"), n},
                          {counter_below(a, 0, dim_symbol(a, "n")), i},
                          {counter_below(a, 1, dim_const(4)), j},
                          {dim_const(c), c}};
        for (int count = 4; count < COUNT_OF(pool); count++) {
            Sample x = pool[random_between(&random, 0, count - 1)],
                   y = pool[random_between(&random, 0, count - 1)];
            Sample made = pool[count] = random_operation(a, &random, x, y);
            int64_t value;
            assert_ok(*state, bindings_evaluate(&bindings, made.dim, &value));
            assert_int_equal(value, made.value);
            Truth truth = dim_decide(a, made.dim, RELATION_AT_MOST, x.dim);
            if (truth != TRUTH_UNKNOWN) assert_int_equal(truth == TRUTH_ALWAYS, made.value <= x.value);
        }
        arena_free(a);
    }
}

static void a_numbered_symbol_keeps_its_kind_when_copied(void **state) {
    Arena arena = {.env = *state}, *a = &arena;
    Dim slot = dim_numbered(a, SYMBOL_SLOT, 2, NULL), counter = dim_numbered(a, SYMBOL_AXIS, 13, &slot);
    assert_dim(dim_add(a, counter, slot), "i13 + s2");
    assert_int_equal(dim_number(dim_copy(a, counter), SYMBOL_AXIS), 13);
    assert_int_equal(dim_number(counter, SYMBOL_SLOT), -1);
    assert_int_equal(dim_number(dim_offset(a, counter, 1), SYMBOL_AXIS), -1);
    assert_int_equal(dim_number(dim_symbol(a, "i13"), SYMBOL_AXIS), -1);
    assert_true(dim_mentions_kind(dim_div(a, counter, dim_const(3)), SYMBOL_AXIS));
    assert_false(dim_mentions_kind(counter, SYMBOL_SLOT));
    arena_free(a);
}

/* A search needs scratch memory, so the allocator tells whether there was one. */
static void a_question_with_counterexamples_is_not_searched(void **state) {
    (void)state;
    CountingAllocator counts = {0};
    Env env = {.allocator = counting_allocator(&counts)};
    SCRATCH_ARENA(arena, &env);
    Dim n = dim_symbol(&arena, "n"), blocks = dim_ceil_div(&arena, n, dim_const(64));
    Dim counter = dim_numbered(&arena, SYMBOL_AXIS, 0, &n);
    long before = counts.made;
    assert_int_equal(dim_decide(&arena, counter, RELATION_AT_MOST, blocks), TRUTH_UNKNOWN);
    assert_int_equal(counts.made, before);
    assert_int_equal(dim_decide(&arena, counter, RELATION_AT_MOST, n), TRUTH_ALWAYS);
    assert_true(counts.made > before);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(equal_expressions_have_one_form),
        ENV_TEST(a_numbered_symbol_keeps_its_kind_when_copied),
        ENV_TEST(a_split_index_joins_again),
        ENV_TEST(a_question_with_counterexamples_is_not_searched),
        ENV_TEST(overflow_is_an_error),
        ENV_TEST(random_expressions_keep_their_values),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
