/* Each way of the op `dft` against the sum that defines it. */
#include "tests/jit/compiled.h"

#include "runtime/interpreter/interpreter.h"

#include <math.h>

typedef struct Transform {
    int signals, samples, parts;
    int period, frequencies, result_parts;
    bool reverse;
} Transform;

static Array *seeded_signals(Env *env, tj_dtype dtype, Transform t) {
    TestRandom random = {(uint64_t)t.period};
    return random_array(env, &random, dtype, INTS(t.signals, t.samples, t.parts), -1, 1);
}

static double defined_part(const Array *x, Transform t, int64_t signal, int64_t frequency, int part) {
    double sum = 0;
    for (int64_t j = 0; j < t.samples; j++) {
        double angle = (t.reverse ? 2 : -2) * M_PI * (double)(j * frequency % t.period) / t.period;
        int64_t at = (signal * t.samples + j) * t.parts;
        double real = array_double(x, at), imaginary = t.parts == 2 ? array_double(x, at + 1) : 0;
        sum += part ? real * sin(angle) + imaginary * cos(angle) : real * cos(angle) - imaginary * sin(angle);
    }
    return sum;
}

/* At some 50 elements. The results are about sqrt(samples / 3) in size, and may be off by 10 last places of
 * that. */
static void assert_transformed(const Array *x, const Array *y, Transform t) {
    double allowed = (x->dtype == TJ_FLOAT64 ? 1e-14 : 7e-7) * sqrt(t.samples);
    assert_int_equal(y->count, t.signals * t.frequencies * t.result_parts);
    for (int64_t i = y->count - 1; i >= 0; i -= y->count / 100 * 2 + 1) {
        int64_t number = i / t.result_parts;
        double exact =
            defined_part(x, t, number / t.frequencies, number % t.frequencies, (int)(i % t.result_parts));
        if (!(fabs(array_double(y, i) - exact) <= allowed))
            fail_msg("element %d of period %d is %.9g, not %.9g", (int)i, t.period, array_double(y, i),
                     exact);
    }
}

static Array *interpreted(Env *env, Array *x, Transform t) {
    Attrs attrs = {.values = DIMS(dim_const(t.period)),
                   .shape = DIMS(dim_const(t.frequencies), dim_const(t.result_parts)),
                   .reverse = t.reverse};
    Array *y = NULL;
    assert_ok(env, interpret_op(env, OP_DFT, &attrs, &x, 1, &y));
    return y;
}

/* Small factors, a prime radix, primes first and last, and a prime. */
static void every_kind_of_period_is_transformed(void **state) {
    static const int periods[] = {1, 2, 64, 65, 81, 400, 1024, 23 * 29, 2 * 67, 67 * 71, 521, 1 << 13};
    for (int i = 0; i < COUNT_OF(periods); i++) {
        int n = periods[i], half = n / 2 + 1, many = n < 500 ? 35 : 2;
        Transform forms[] = {{1, n, 2, n, n, 2, true},
                             {many, n, 1, n, half, 2},
                             {2, half, 2, n, n, 1, true},
                             {1, half, 1, n, n, 2},
                             {1, n, 2, n, half, 1}};
        for (int j = 0; j < COUNT_OF(forms); j++) {
            Array *x = seeded_signals(*state, j == 4 ? TJ_FLOAT64 : TJ_FLOAT32, forms[j]);
            Array *y = interpreted(*state, x, forms[j]);
            assert_transformed(x, y, forms[j]);
            array_release(x);
            array_release(y);
        }
    }
}

static void the_ends_of_a_real_spectrum_have_no_phase(void **state) {
    Transform t = {1, 134, 1, 134, 68, 2};
    Array *x = seeded_signals(*state, TJ_FLOAT32, t), *y = interpreted(*state, x, t);
    const uint32_t *bits = y->data;
    assert_int_equal(bits[1], 0);
    assert_int_equal(bits[y->count - 1], 0);
    array_release(x);
    array_release(y);
}

#define ANY_LENGTH "graph g(%x: f32[2, n, 2]) {\n %y = dft(%x) {values = [n], shape = [n, 2]}\n return %y }"

/* The loop makes one iteration up to a length of 127, and two up to 1023. */
static void an_unknown_period_is_transformed_in_a_loop(void **state) {
    static const int periods[] = {1, 5, 127, 128, 1023, 1024};
    Graph *graph = parsed_graph(*state, ANY_LENGTH);
    assert_ok(*state, graph_decompose(graph, NULL, NULL));
    for (int i = 0; i < COUNT_OF(periods); i++) {
        Transform t = {2, periods[i], 2, periods[i], periods[i], 2};
        Array *x = seeded_signals(*state, TJ_FLOAT32, t), *y = NULL;
        assert_ok(*state, interpret_graph(*state, graph, &(Call){&x, &y}, NULL));
        assert_transformed(x, y, t);
        array_release(x);
        array_release(y);
    }
    graph_free(graph);
}

static void assert_compiled(const Subject *subject, Transform t) {
    Array *x = seeded_signals(subject->env, TJ_FLOAT32, t),
          *y = subject_call(subject, (Array *[]){array_retain(x)});
    assert_ok(subject->env, y);
    assert_transformed(x, y, t);
    array_release(x);
    array_release(y);
}

/* As a matrix, the second transform would take 6 GB. */
static void a_later_length_is_compiled_in_n_log_n(void **state) {
    Subject subject = subject_new(*state, ANY_LENGTH, (SubjectOptions){0});
    assert_compiled(&subject, (Transform){2, 12, 2, 12, 12, 2});
    assert_compiled(&subject, (Transform){2, 20011, 2, 20011, 20011, 2});
    subject_free(&subject);
}

static void many_frames_are_compiled_in_blocks(void **state) {
    Subject subject = subject_new(
        *state,
        "graph g(%x: f32[n, 400, 1]) {\n %y = dft(%x) {values = [400], shape = [201, 2]}\n return %y }",
        (SubjectOptions){0});
    assert_compiled(&subject, (Transform){45, 400, 1, 400, 201, 2});
    assert_compiled(&subject, (Transform){3, 400, 1, 400, 201, 2});
    subject_free(&subject);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(every_kind_of_period_is_transformed),
        ENV_TEST(the_ends_of_a_real_spectrum_have_no_phase),
        ENV_TEST(an_unknown_period_is_transformed_in_a_loop),
        ENV_TEST(a_later_length_is_compiled_in_n_log_n),
        ENV_TEST(many_frames_are_compiled_in_blocks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
