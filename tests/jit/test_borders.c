/* A transposed convolution has no term outside its input, so a weight that is not finite does not reach the
 * outputs that would take it from there. */
#include "runtime/interpreter/interpreter.h"
#include "tests/jit/compiled.h"

#include <math.h>

#define TRANSPOSED(dtype, input, weight, attributes)         \
    "graph g(%x: " dtype input ", %w: " dtype weight ") {\n" \
    " %t = conv_transpose(%x, %w) {" attributes "}\n %y = neg(%t)\n return %y }"

static Array *input_for(const Subject *subject, int index, int64_t size) {
    const Type *type = &subject->graph->body->parameters.at[index]->type;
    int64_t shape[TJ_MAX_RANK];
    for (int axis = 0; axis < type->rank; axis++)
        shape[axis] = dim_is_const(type->dims[axis]) ? type->dims[axis].constant : size;
    return random_array(subject->env, &(TestRandom){(uint64_t)index}, type->dtype, (Ints){shape, type->rank},
                        0.5, 1);
}

static void an_infinite_weight_reaches_only_its_own_outputs(void **state) {
    Env *env = *state;
    Subject subject = subject_new(env, TRANSPOSED("f32", "[1, 1, 3]", "[1, 1, 2]", "shape = [4]"),
                                  (SubjectOptions){.compile.exact = true});
    Array *x = input_for(&subject, 0, 0), *w = input_for(&subject, 1, 0);
    for (int i = 0; i < 3; i++)
        ((float *)x->data)[i] = (float)i + 1;
    ((float *)w->data)[0] = INFINITY;
    ((float *)w->data)[1] = 2;
    Array *y = subject_call(&subject, (Array *[]){x, w});
    assert_ok(env, y);
    const float expected[] = {-INFINITY, -INFINITY, -INFINITY, -3 * 2};
    assert_memory_equal(y->data, expected, sizeof expected);
    array_release(y);
    subject_free(&subject);
}

static void spoil_corners(Array *weight) {
    element_from_double(weight->dtype, weight->data, 0, INFINITY);
    element_from_double(weight->dtype, weight->data, weight->count - 1, NAN);
}

static void assert_agrees_when_spoilt(const Subject *subject, bool frozen, int64_t size) {
    Env *env = subject->env;
    Array *inputs[] = {input_for(subject, 0, size), frozen ? NULL : input_for(subject, 1, size)},
          *expected = NULL;
    /* A constant is the executable's too, which reads it at its first call. */
    spoil_corners(frozen ? subject->graph->body->first->attrs->data : inputs[1]);
    assert_ok(env, interpret_graph(env, subject->graph, &(Call){inputs, &expected}, NULL));
    Array *actual = subject_call(subject, inputs);
    assert_ok(env, actual);
    for (int64_t i = 0; i < expected->count; i++) {
        double want = array_double(expected, i), got = array_double(actual, i);
        if (isnan(want) ? !isnan(got) : got != want && !(fabs(got - want) <= 1e-3))
            fail_msg("element %lld is %g, not %g", (long long)i, got, want);
    }
    array_release(expected);
    array_release(actual);
}

static void every_template_leaves_out_the_missing_terms(void **state) {
    static const struct {
        const char *template, *source;
    } cases[] = {
        {"# direct", TRANSPOSED("f32", "[2, 5, 6, n]", "[5, 19, 3, 3]", "shape = [8, n + 2]")},
        {"# direct", TRANSPOSED("f32", "[2, 40, 4, 5]", "[40, 20, 3, 3]",
                                "shape = [8, 10], strides = [2, 2], padding = [1, 1]")},
        {"# direct", TRANSPOSED("f64", "[1, 3, 9]", "[3, 4, 3]", "shape = [13], dilations = [2]")},
        {"# direct", TRANSPOSED("f32", "[1, 3, 1, 2, 3]", "[3, 4, 2, 2, 2]", "shape = [2, 3, 4]")},
        {"# narrow", TRANSPOSED("f32", "[n, 12, 5, 7]", "[12, 1, 3, 3]", "shape = [7, 9], groups = 12")},
        {"# Winograd", TRANSPOSED("f32", "[4, 64, 12, 12]", "[64, 32, 4, 4]",
                                  "shape = [24, 24], strides = [2, 2], padding = [1, 1]")},
    };
    for (int i = 0; i < 2 * COUNT_OF(cases); i++) {
        bool frozen = i % 2;
        Subject subject = subject_new(*state, cases[i / 2].source,
                                      (SubjectOptions){.frozen = frozen, .compile.vectors = "avx2"});
        assert_int_equal(count_in_listing(&subject, cases[i / 2].template), 1);
        assert_agrees_when_spoilt(&subject, frozen, 4);
        assert_agrees_when_spoilt(&subject, frozen, 7);
        subject_free(&subject);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(an_infinite_weight_reaches_only_its_own_outputs),
        ENV_TEST(every_template_leaves_out_the_missing_terms),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
