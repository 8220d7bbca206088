/* Winograd's algorithm may change a result by rounding, and by nothing else. */
#include "runtime/interpreter/interpreter.h"
#include "tests/jit/compiled.h"

#include <math.h>
#include <string.h>

#define CONVOLUTION(input, weight, call) \
    "graph g(%x: f32" input ", %w: f32" weight ") {\n %y = " call "\n return %y }"

static const char *const sources[] = {
    CONVOLUTION("[2, 36, 15, 18]", "[44, 36, 3, 3]", "conv(%x, %w) {padding = [1, 1, 1, 1]}"),
    CONVOLUTION("[1, 32, 61, 63]", "[32, 32, 3, 3]", "conv(%x, %w)"),
    CONVOLUTION("[2, 32, 20, 20]", "[48, 32, 5, 5]", "conv(%x, %w) {padding = [2, 2, 2, 2]}"),
    CONVOLUTION("[1, 3, 96, 96]", "[64, 3, 7, 7]", "conv(%x, %w) {strides = [2, 2], padding = [3, 3, 3, 3]}"),
    CONVOLUTION("[3, 64, 12, 12]", "[64, 32, 4, 4]",
                "conv_transpose(%x, %w) {shape = [24, 24], strides = [2, 2], padding = [1, 1]}"),
    CONVOLUTION("[5, 256, 4, 4]", "[256, 128, 4, 4]",
                "conv_transpose(%x, %w) {shape = [8, 8], strides = [2, 2], padding = [1, 1]}"),
    CONVOLUTION("[1, 32, n, n + 3]", "[32, 32, 3, 3]", "conv(%x, %w) {padding = [1, 1, 1, 1]}"),
    CONVOLUTION("[1, 32, 301]", "[48, 32, 7]", "conv(%x, %w) {dilations = [3], padding = [9, 9]}"),
    CONVOLUTION("[1, 16, 6, 8, 12]", "[32, 16, 3, 3, 3]", "conv(%x, %w) {padding = [1, 1, 1, 1, 1, 1]}"),
};

static bool look_up_size(void *user, const char *name, Dim *value) {
    (void)user, (void)name;
    *value = dim_const(10);
    return true;
}

static Array *input_for(const Subject *subject, int index, TestRandom *random) {
    const Type *type = &subject->graph->body->parameters.at[index]->type;
    int64_t shape[TJ_MAX_RANK];
    for (int axis = 0; axis < type->rank; axis++)
        assert_true(dim_evaluate(subject->env, type->dims[axis], look_up_size, NULL, &shape[axis]));
    return random_array(subject->env, random, TJ_FLOAT32, (Ints){shape, type->rank}, -1, 1);
}

static Subject winograd_subject(Env *env, const char *source, bool frozen) {
    Subject subject = subject_new(env, source, (SubjectOptions){.frozen = frozen, .compile.vectors = "avx2"});
    assert_true(count_in_listing(&subject, frozen ? "# Winograd" : "= gate") > 0);
    /* The sizes that follow the first are arguments of the kernels. */
    if (!type_is_static(&subject.graph->body->parameters.at[0]->type)) assert_agrees(&subject, 4, 3e-5);
    return subject;
}

/* Each element against the interpreter's, which convolves directly. An `absolute` of zero asks for its value.
 */
static void assert_each_agrees(const Subject *subject, Array **inputs, double absolute) {
    Env *env = subject->env;
    Array *expected = NULL;
    assert_ok(env, interpret_graph(env, subject->graph, &(Call){inputs, &expected}, NULL));
    Array *actual = subject_call(subject, inputs);
    assert_ok(env, actual);
    for (int64_t i = 0; i < expected->count; i++) {
        double want = array_double(expected, i), got = array_double(actual, i);
        double slack = want == 0 || absolute == 0 ? 0 : absolute + 1e-5 * fabs(want);
        if (isnan(want) ? !isnan(got) : got != want && !(fabs(got - want) <= slack))
            fail_msg("element %lld is %g, not %g", (long long)i, got, want);
    }
    array_release(expected);
    array_release(actual);
}

static void set_random_element(Array *array, TestRandom *random, float value) {
    ((float *)array->data)[random_between(random, 0, array->count - 1)] = value;
}

static void a_hostile_pixel_reaches_only_its_windows(void **state) {
    static const float hostile[] = {NAN, INFINITY, -INFINITY, -3e38F, 1e30F, 1e6F};
    TestRandom random = {1};
    for (int i = 0; i < 2 * COUNT_OF(sources); i++) {
        bool frozen = i < COUNT_OF(sources);
        Subject subject = winograd_subject(*state, sources[i % COUNT_OF(sources)], frozen);
        for (int j = 0; j < COUNT_OF(hostile); j++) {
            Array *inputs[] = {input_for(&subject, 0, &random),
                               frozen ? NULL : input_for(&subject, 1, &random)};
            set_random_element(inputs[0], &random, hostile[j]);
            assert_each_agrees(&subject, inputs, 2e-3);
        }
        subject_free(&subject);
    }
}

/* The first call that repairs a tile packs the spare weights, and so allocates more than the one before it.
 */
static void ordinary_input_needs_no_repair(void **state) {
    const CountingAllocator *counts = ((Env *)*state)->allocator.user;
    TestRandom random = {3};
    for (int i = 0; i < COUNT_OF(sources); i++) {
        Subject subject = winograd_subject(*state, sources[i], true);
        long made[3];
        for (int call = 0; call < COUNT_OF(made); call++) {
            Array *input = input_for(&subject, 0, &random);
            if (call == 2) set_random_element(input, &random, NAN);
            long before = counts->made;
            array_release(subject_call(&subject, &input));
            made[call] = counts->made - before;
        }
        assert_true(made[2] > made[1]);
        subject_free(&subject);
    }
}

static void a_window_of_zeros_gives_zero(void **state) {
    TestRandom random = {2};
    for (int i = 0; i < COUNT_OF(sources); i++) {
        Subject subject = winograd_subject(*state, sources[i], true);
        Array *input = input_for(&subject, 0, &random);
        memset(input->data, 0, array_bytes(input));
        for (int spot = 0; spot < 9; spot++)
            set_random_element(input, &random, spot % 3 ? 0.7F : 1e-30F);
        assert_each_agrees(&subject, &input, 1e-5);
        subject_free(&subject);
    }
}

static void round_to_whole_numbers(Array *array, float scale) {
    float *data = array->data;
    for (int64_t i = 0; i < array->count; i++)
        data[i] = roundf(data[i] * scale);
}

static void whole_numbers_give_whole_numbers(void **state) {
    TestRandom random = {3};
    for (int i = 0; i < COUNT_OF(sources); i++) {
        Subject subject = winograd_subject(*state, sources[i], false);
        Array *inputs[] = {input_for(&subject, 0, &random), input_for(&subject, 1, &random)};
        round_to_whole_numbers(inputs[0], 9);
        round_to_whole_numbers(inputs[1], 3);
        assert_each_agrees(&subject, inputs, 0);
        subject_free(&subject);
    }
}

/* The first filter blurs one channel, which is zero but for one pixel, while the other channels are busy. */
static void a_filter_of_one_sign_keeps_its_zeros(void **state) {
    TestRandom random = {4};
    Subject subject = winograd_subject(*state, sources[1], false);
    Array *inputs[] = {input_for(&subject, 0, &random), input_for(&subject, 1, &random)};
    float *x = inputs[0]->data, *w = inputs[1]->data;
    for (int i = 0; i < 61 * 63; i++)
        x[i] = i == 30 * 63 + 30 ? 0.9F : 0;
    for (int i = 0; i < 32 * 9; i++)
        w[i] = i < 9 ? fabsf(w[i]) : 0;
    assert_each_agrees(&subject, inputs, 2e-3);
    subject_free(&subject);
}

/* Five taps and two outputs put the middle of a tile in all of its windows. */
static void an_outlier_that_is_weighed_with_zero_drowns_nothing(void **state) {
    TestRandom random = {8};
    Subject subject =
        winograd_subject(*state, CONVOLUTION("[24, 32, 6, 6]", "[64, 32, 5, 5]", "conv(%x, %w)"), true);
    assert_int_equal(count_in_listing(&subject, "2x2 outputs"), 1);
    float *w = subject.graph->body->first->attrs->data->data;
    for (int filter = 0; filter < 64; filter++)
        w[filter * 32 * 25 + 2 * 5 + 2] = 0;
    Array *input = input_for(&subject, 0, &random);
    ((float *)input->data)[2 * 6 + 2] = 1e6F;
    assert_each_agrees(&subject, &input, 2e-3);
    subject_free(&subject);
}

static void an_infinite_weight_gives_infinities(void **state) {
    TestRandom random = {5};
    Subject subject = winograd_subject(*state, sources[1], false);
    Array *inputs[] = {input_for(&subject, 0, &random), input_for(&subject, 1, &random)};
    set_random_element(inputs[1], &random, INFINITY);
    assert_each_agrees(&subject, inputs, 2e-3);
    subject_free(&subject);
}

static void a_result_keeps_its_bits_beside_and_after_a_nan(void **state) {
    Env *env = *state;
    TestRandom random = {6};
    Subject subject = winograd_subject(env, sources[0], true);
    Array *clean = input_for(&subject, 0, &random), *spoilt = array_copy(env, clean);
    ((float *)spoilt->data)[spoilt->count - 1] = NAN;
    Array *before = subject_call(&subject, (Array *[]){array_retain(clean)});
    Array *beside = subject_call(&subject, &spoilt), *after = subject_call(&subject, &clean);
    assert_ok(env, before && beside && after);
    assert_true(isnan(array_double(beside, beside->count - 1)));
    assert_memory_equal(before->data, beside->data, array_bytes(before) / 2);
    assert_arrays_identical(before, after);
    array_release(before);
    array_release(beside);
    array_release(after);
    subject_free(&subject);
}

/* Until the spare weights are packed, the tile's sums are no results, and would be indices out of range. */
static void an_epilogue_waits_for_the_repair(void **state) {
    Env *env = *state;
    Subject subject = winograd_subject(env,
                                       "graph g(%x: f32[1, 32, 30, 30], %w: f32[32, 32, 3, 3]) {\n"
                                       "%c = conv(%x, %w)\n %i = cast(%c) {dtype = i64}\n"
                                       "%t = constant() {data = f32[10] [0, 0, 0, 0, 0, 0, 0, 0, 0, 7]}\n"
                                       "%y = take(%t, %i) {no_wrap = true}\n return %y }",
                                       true);
    Array *x = input_for(&subject, 0, &(TestRandom){7}), *w = subject.graph->body->first->attrs->data;
    for (int64_t i = 0; i < x->count; i++)
        ((float *)x->data)[i] = 1;
    for (int64_t i = 0; i < w->count; i++)
        ((float *)w->data)[i] = 1.0F / 32;
    Array *y = subject_call(&subject, &x);
    assert_ok(env, y);
    for (int64_t i = 0; i < y->count; i++)
        assert_true(array_double(y, i) == 7);
    array_release(y);
    subject_free(&subject);
}

static void a_convolution_of_weights_alone_is_computed_once(void **state) {
    Subject subject =
        subject_new(*state,
                    "graph g(%x: f32[1, 32, 24, 24], %c: f32[1, 32, 24, 24], %w: f32[32, 32, 3, 3]) {\n"
                    "%p = conv(%c, %w) {padding = [1, 1, 1, 1]}\n %y = add(%x, %p)\n return %y }",
                    (SubjectOptions){.frozen = true, .compile.vectors = "avx2"});
    assert_int_equal(count_in_listing(&subject, "conv"), 0);
    assert_agrees(&subject, 0, 3e-5);
    subject_free(&subject);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(a_hostile_pixel_reaches_only_its_windows),
        ENV_TEST(ordinary_input_needs_no_repair),
        ENV_TEST(a_window_of_zeros_gives_zero),
        ENV_TEST(whole_numbers_give_whole_numbers),
        ENV_TEST(a_filter_of_one_sign_keeps_its_zeros),
        ENV_TEST(an_outlier_that_is_weighed_with_zero_drowns_nothing),
        ENV_TEST(an_infinite_weight_gives_infinities),
        ENV_TEST(a_result_keeps_its_bits_beside_and_after_a_nan),
        ENV_TEST(an_epilogue_waits_for_the_repair),
        ENV_TEST(a_convolution_of_weights_alone_is_computed_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
