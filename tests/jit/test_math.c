/* The inline float32 functions and conversions, over the whole range of their arguments. */
#include "tests/jit/compiled.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { SAMPLES = 1 << 18 };

/* Evenly through the bit patterns, after a few that matter. */
static Array *every_kind_of_float(Env *env) {
    static const float special[] = {0.0F,      -0.0F,  1,      -1,      INFINITY, -INFINITY, NAN,
                                    0x1p-149F, 88.72F, 88.73F, -103.9F, 65519,    65520};
    Array *array = array_new(env, TJ_FLOAT32, 1, (int64_t[]){SAMPLES});
    assert_ok(env, array);
    for (uint32_t i = 0; i < SAMPLES; i++)
        ((uint32_t *)array->data)[i] = i * (UINT32_MAX / SAMPLES + 2);
    memcpy(array->data, special, sizeof special);
    return array;
}

static Array *apply(Env *env, const char *call, const char *vectors, Array *input) {
    char text[200];
    (void)snprintf(text, sizeof text, "graph g(%%x: %s[n]) {\n %%y = %s\n return %%y }",
                   dtype_short_name(input->dtype), call);
    Subject subject = subject_new(env, text, (SubjectOptions){.compile.vectors = vectors});
    Array *output = subject_call(&subject, (Array *[]){array_retain(input)});
    assert_ok(env, output);
    subject_free(&subject);
    return output;
}

/* Where the power overflows float32 the quotient is zero, as it is in PyTorch. */
static double logistic(double x) {
    return isinf((float)exp(-x)) ? 0 : 1 / (1 + exp(-x));
}

static void functions_are_within_a_few_last_places(void **state) {
    static const struct {
        const char *call;
        double (*exact)(double);
        double most_places;
    } functions[] = {{"exp(%x)", exp, 2},          {"expm1(%x)", expm1, 5}, {"log(%x)", log, 2},
                     {"log1p(%x)", log1p, 4},      {"tanh(%x)", tanh, 6},   {"erf(%x)", erf, 7},
                     {"sigmoid(%x)", logistic, 4}, {"log2(%x)", log2, 3},   {"log10(%x)", log10, 3},
                     {"erfc(%x)", erfc, 7}};
    Array *input = every_kind_of_float(*state);
    for (int i = 0; i < 2 * COUNT_OF(functions); i++) {
        Array *output = apply(*state, functions[i / 2].call, i % 2 ? "sse2" : NULL, input);
        for (int64_t j = 0; j < SAMPLES; j++) {
            double exact = functions[i / 2].exact(array_double(input, j)), got = array_double(output, j);
            double place = fmax(ldexp(1, ilogb(fmax(fabs(exact), 0x1p-126)) - 23), 0x1p-149);
            bool right = isnan(exact)          ? isnan(got)
                         : isinf((float)exact) ? got == (float)exact
                                               : fabs(got - exact) <= functions[i / 2].most_places * place &&
                                                     !signbit(got) == !signbit(exact);
            if (!right)
                fail_msg("%s of %a is %a, not %a", functions[i / 2].call, array_double(input, j), got, exact);
        }
        array_release(output);
    }
    array_release(input);
}

static void logarithms_of_powers_are_whole(void **state) {
    static const struct {
        const char *call;
        int base, least, most;
    } logarithms[] = {{"log2(%x)", 2, -149, 127}, {"log10(%x)", 10, -37, 38}};
    for (int i = 0; i < 2 * COUNT_OF(logarithms); i++) {
        int base = logarithms[i / 2].base;
        int least = logarithms[i / 2].least, count = logarithms[i / 2].most - least + 1;
        Array *powers = array_new(*state, TJ_FLOAT32, 1, (int64_t[]){count});
        assert_ok(*state, powers);
        for (int j = 0; j < count; j++)
            ((float *)powers->data)[j] = (float)pow(base, least + j);
        Array *output = apply(*state, logarithms[i / 2].call, i % 2 ? "sse2" : NULL, powers);
        for (int j = 0; j < count; j++)
            if (array_double(output, j) != least + j)
                fail_msg("%s of power %d is %a", logarithms[i / 2].call, least + j, array_double(output, j));
        array_release(output);
        array_release(powers);
    }
}

static void half_precision_rounds_as_the_interpreter_does(void **state) {
    Array *input = every_kind_of_float(*state);
    for (int i = 0; i < 4; i++) {
        const char *vectors = i % 2 ? "sse2" : NULL;
        Array *narrow =
            apply(*state, i < 2 ? "cast(%x) {dtype = f16}" : "cast(%x) {dtype = bf16}", vectors, input);
        Array *wide = apply(*state, "cast(%x) {dtype = f32}", vectors, narrow);
        Array *expected = array_copy(*state, input);
        for (int64_t j = 0; j < SAMPLES; j++) {
            double number = array_double(input, j);
            ((float *)expected->data)[j] = i < 2 ? float16_to_float(float16_from_double(number))
                                                 : bfloat16_to_float(bfloat16_from_double(number));
        }
        assert_arrays_equal(expected, wide);
        array_release(narrow);
        array_release(wide);
        array_release(expected);
    }
    array_release(input);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(functions_are_within_a_few_last_places),
        ENV_TEST(logarithms_of_powers_are_whole),
        ENV_TEST(half_precision_rounds_as_the_interpreter_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
