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

/* `call` defines %y, and may go on to define the `result`. */
static Array *apply_lines(Env *env, const char *call, const char *result, const char *vectors, Array *input) {
    char text[200];
    (void)snprintf(text, sizeof text, "graph g(%%x: %s[n]) {\n %%y = %s\n return %s }",
                   dtype_short_name(input->dtype), call, result);
    Subject subject = subject_new(env, text, (SubjectOptions){.compile.vectors = vectors});
    Array *output = subject_call(&subject, (Array *[]){array_retain(input)});
    assert_ok(env, output);
    subject_free(&subject);
    return output;
}

static Array *apply(Env *env, const char *call, const char *vectors, Array *input) {
    return apply_lines(env, call, "%y", vectors, input);
}

/* Where the power overflows float32 the quotient is zero, as it is in PyTorch. */
static double logistic(double x) {
    return isinf((float)exp(-x)) ? 0 : 1 / (1 + exp(-x));
}

/* Within so many last places of float32, and of the same sign. */
static bool is_near(double got, double exact, double most_places) {
    if (isnan(exact)) return isnan(got);
    if (isinf((float)exact)) return got == (float)exact;
    double place = ldexp(1, ilogb(fmax(fabs(exact), 0x1p-126)) - 23);
    return fabs(got - exact) <= most_places * place && !signbit(got) == !signbit(exact);
}

static void functions_are_within_a_few_last_places(void **state) {
    static const struct {
        const char *call;
        double (*exact)(double);
        double most_places;
    } functions[] = {{"exp(%x)", exp, 2},          {"expm1(%x)", expm1, 5}, {"log(%x)", log, 2},
                     {"log1p(%x)", log1p, 4},      {"tanh(%x)", tanh, 6},   {"erf(%x)", erf, 7},
                     {"sigmoid(%x)", logistic, 4}, {"log2(%x)", log2, 3},   {"log10(%x)", log10, 3},
                     {"erfc(%x)", erfc, 7},        {"sin(%x)", sin, 2},     {"cos(%x)", cos, 2},
                     {"tan(%x)", tan, 4},          {"asin(%x)", asin, 4},   {"acos(%x)", acos, 4},
                     {"atan(%x)", atan, 2},        {"sinh(%x)", sinh, 3},   {"cosh(%x)", cosh, 3},
                     {"asinh(%x)", asinh, 5},      {"acosh(%x)", acosh, 5}, {"atanh(%x)", atanh, 5}};
    Array *input = every_kind_of_float(*state);
    for (int i = 0; i < 2 * COUNT_OF(functions); i++) {
        Array *output = apply(*state, functions[i / 2].call, i % 2 ? "sse2" : NULL, input);
        for (int64_t j = 0; j < SAMPLES; j++) {
            double exact = functions[i / 2].exact(array_double(input, j)), got = array_double(output, j);
            if (!is_near(got, exact, functions[i / 2].most_places))
                fail_msg("%s of %a is %a, not %a", functions[i / 2].call, array_double(input, j), got, exact);
        }
        array_release(output);
    }
    array_release(input);
}

/* Near a multiple of pi / 2 nearly all of an angle cancels. The multiples grow until the library takes over.
 */
static void angles_keep_their_accuracy_near_the_axes(void **state) {
    enum { COUNT = 1 << 15 };
    static const struct {
        const char *call;
        double (*exact)(double);
    } functions[] = {{"sin(%x)", sin}, {"cos(%x)", cos}, {"tan(%x)", tan}};
    for (int i = 0; i < 4 * COUNT_OF(functions); i++) {
        tj_dtype dtype = i & 2 ? TJ_FLOAT64 : TJ_FLOAT32;
        Array *angles = array_new(*state, dtype, 1, (int64_t[]){COUNT});
        assert_ok(*state, angles);
        for (int j = 0; j < COUNT; j++)
            element_from_double(dtype, angles->data, j,
                                M_PI_4 * round(j * pow(1.0004, j)) * (j % 3 ? 1 : -1));
        Array *output = apply(*state, functions[i / 4].call, i & 1 ? "sse2" : NULL, angles);
        for (int j = 0; j < COUNT; j++) {
            double exact = functions[i / 4].exact(array_double(angles, j)), got = array_double(output, j);
            if (!is_near(got, exact, dtype == TJ_FLOAT64 ? 0x1p-27 : 4))
                fail_msg("%s of %a is %a, not %a", functions[i / 4].call, array_double(angles, j), got,
                         exact);
        }
        array_release(output);
        array_release(angles);
    }
}

/* The numbers that the functions of two operands treat specially, and then others. */
static Array *operands_of_every_kind(Env *env) {
    enum { OTHERS = 300 };
    static const float special[] = {0,     1,         2,         3,           0.5F,       1.5F,
                                    7,     10,        INFINITY,  NAN,         127,        128,
                                    149,   150,       8388607,   8388609,     16777215,   1e30F,
                                    3e38F, 0x1p-149F, 0x1p-126F, 0.99999994F, 1.0000001F, 8388607.5F};
    Array *array = array_new(env, TJ_FLOAT32, 1, (int64_t[]){2 * COUNT_OF(special) + OTHERS});
    assert_ok(env, array);
    float *next = array->data;
    for (int i = 0; i < 2 * COUNT_OF(special); i++)
        *next++ = i % 2 ? -special[i / 2] : special[i / 2];
    for (int i = 0; i < OTHERS; i++)
        *next++ = (float)(pow(1.031, i - OTHERS / 2.0) * (i % 4 ? 1 : -1));
    return array;
}

/* An error of under 0.6 last places leaves every power exact that float32 can hold. */
static void functions_of_two_operands_follow_the_c_standard(void **state) {
    static const struct {
        const char *name;
        double (*exact)(double, double);
        double most_places;
    } functions[] = {{"pow", pow, 0.6}, {"atan2", atan2, 3}};
    Array *input = operands_of_every_kind(*state);
    for (int i = 0; i < 2 * COUNT_OF(functions); i++) {
        char call[100];
        (void)snprintf(call, sizeof call, "reshape(%%x) {shape = [n, 1]}\n %%z = %s(%%y, %%x)",
                       functions[i / 2].name);
        Array *output = apply_lines(*state, call, "%z", i % 2 ? "sse2" : NULL, input);
        for (int64_t j = 0; j < output->count; j++) {
            double x = array_double(input, j / input->count), y = array_double(input, j % input->count);
            if (!is_near(array_double(output, j), functions[i / 2].exact(x, y), functions[i / 2].most_places))
                fail_msg("%s(%a, %a) is %a", functions[i / 2].name, x, y, array_double(output, j));
        }
        array_release(output);
    }
    array_release(input);
}

static void casts_to_integers_saturate(void **state) {
    Array *input = every_kind_of_float(*state),
          *output = apply(*state, "cast(%x) {dtype = i64}", NULL, input);
    for (int64_t j = 0; j < SAMPLES; j++) {
        double x = array_double(input, j);
        int64_t whole = isnan(x) ? 0 : x >= 0x1p63 ? INT64_MAX : x < -0x1p63 ? INT64_MIN : (int64_t)x;
        assert_int_equal(((const int64_t *)output->data)[j], whole);
    }
    array_release(output);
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
        ENV_TEST(angles_keep_their_accuracy_near_the_axes),
        ENV_TEST(functions_of_two_operands_follow_the_c_standard),
        ENV_TEST(casts_to_integers_saturate),
        ENV_TEST(logarithms_of_powers_are_whole),
        ENV_TEST(half_precision_rounds_as_the_interpreter_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
