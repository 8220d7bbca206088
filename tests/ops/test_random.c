/* The random ops have the distributions that they claim. */
#include "tests/arrays.h"

#include "runtime/interpreter/interpreter.h"

#include <math.h>

enum { DRAWS = 40000 };

static Array *draw(Env *env, Op op, const Attrs *attrs, Array *x, int counter) {
    Array *inputs[] = {x, ARRAY(env, TJ_UINT64, SCALAR_SHAPE, 42),
                       ARRAY(env, TJ_UINT64, SCALAR_SHAPE, counter)};
    Array *result = NULL;
    assert_ok(env, interpret_op(env, op, attrs, inputs + !x, 3 - !x, &result));
    array_release(inputs[1]);
    array_release(inputs[2]);
    return result;
}

/* Within four standard errors. */
static void assert_share_below(const Array *array, double bound, double expected) {
    int below = 0;
    for (int i = 0; i < DRAWS; i++)
        below += array_double(array, i) < bound;
    assert_true(fabs((double)below / DRAWS - expected) <= 4 * sqrt(expected * (1 - expected) / DRAWS));
}

static void uniform_numbers_fill_the_half_open_interval(void **state) {
    for (tj_dtype dtype = TJ_FLOAT32; dtype <= TJ_BFLOAT16; dtype++) {
        Array *numbers = draw(*state, OP_RANDOM_UNIFORM,
                              &(Attrs){.shape = DIMS(dim_const(DRAWS)), .dtype = dtype}, NULL, 0);
        for (int eighths = 0; eighths <= 8; eighths++)
            assert_share_below(numbers, eighths / 8.0, eighths / 8.0);
        array_release(numbers);
    }
}

static void normal_numbers_follow_the_bell(void **state) {
    for (tj_dtype dtype = TJ_FLOAT32; dtype <= TJ_FLOAT64; dtype++) {
        Array *numbers = draw(*state, OP_RANDOM_NORMAL,
                              &(Attrs){.shape = DIMS(dim_const(DRAWS)), .dtype = dtype}, NULL, 0);
        for (int halves = -6; halves <= 6; halves++)
            assert_share_below(numbers, halves / 2.0, erfc(-halves / 2.0 * M_SQRT1_2) / 2);
        array_release(numbers);
    }
}

static void dropouts_with_other_counters_are_independent(void **state) {
    Env *env = *state;
    Array *ones = random_array(env, &(TestRandom){0}, TJ_FLOAT32, INTS(DRAWS), 1, 1);
    Array *once = draw(env, OP_DROPOUT, &(Attrs){.alpha = 0.3}, ones, 0);
    Array *twice = draw(env, OP_DROPOUT, &(Attrs){.alpha = 0.3}, once, 1);
    assert_share_below(once, 0.5, 0.3);
    assert_share_below(twice, 0.5, 1 - 0.7 * 0.7);
    array_release(ones);
    array_release(once);
    array_release(twice);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(uniform_numbers_fill_the_half_open_interval),
        ENV_TEST(normal_numbers_follow_the_bell),
        ENV_TEST(dropouts_with_other_counters_are_independent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
