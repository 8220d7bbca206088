/* tj_sample: how often it draws each class, against probabilities that are worked out by hand. */
#include "tests/tracer/fixture.h"

#include <math.h>

enum { DRAWS = 8000, CLASSES = 5 };

/* Of the probabilities 0.1, 0.4, 0, 0.3 and 0.2, far from zero. */
static tj_tensor *many_lines(tj_context *context) {
    tj_tensor *logits = tj_add(tj_log(vector(context, 0.1F, 0.4F, 0, 0.3F, 0.2F)), 1000);
    return tj_expand(logits, TJ_LIST(2, DRAWS / 2, CLASSES));
}

/* Within four deviations, and so exactly for a class that is impossible or certain. */
static void assert_shares(tj_tensor *drawn, const double *expected) {
    assert_int_equal(tj_rank(drawn), 2);
    const int64_t *counts = tj_data(tj_sum(tj_one_hot(drawn, CLASSES), .axes = TJ_LIST(0, 1)));
    assert_non_null(counts);
    for (int i = 0; i < CLASSES; i++) {
        double p = expected[i], share = (double)counts[i] / DRAWS;
        if (!(fabs(share - p) <= 4 * sqrt(p * (1 - p) / DRAWS)))
            fail_msg("class %d: %g, not %g", i, share, p);
    }
}

#define SHARES(...) ((const double[]){__VA_ARGS__})

static void classes_come_as_often_as_they_should(void **state) {
    tj_tensor *x = many_lines(((Fixture *)*state)->context);
    assert_shares(tj_sample(x), SHARES(0.1, 0.4, 0, 0.3, 0.2));
    assert_shares(tj_sample(x, .top_k = 100), SHARES(0.1, 0.4, 0, 0.3, 0.2));
    assert_shares(tj_sample(x, .temperature = 0.5), SHARES(1 / 30., 16 / 30., 0, 9 / 30., 4 / 30.));
    assert_shares(tj_sample(x, .top_k = 2), SHARES(0, 4 / 7., 0, 3 / 7., 0));
    assert_shares(tj_sample(x, .top_p = 0.75), SHARES(0, 4 / 9., 0, 3 / 9., 2 / 9.));
    /* Among the first three, the first two have 7 / 9. */
    assert_shares(tj_sample(x, .top_k = 3, .top_p = 0.75), SHARES(0, 4 / 7., 0, 3 / 7., 0));
    assert_shares(tj_sample(x, .temperature = 0), SHARES(0, 1, 0, 0, 0));
    assert_shares(tj_sample(x, .temperature = 1e-308), SHARES(0, 1, 0, 0, 0));
    assert_shares(tj_sample(x, .top_p = 1e-300), SHARES(0, 1, 0, 0, 0));
}

static tj_tensor *nucleus(tj_module *m, tj_tensor *x) {
    (void)m;
    return tj_sample(x, .temperature = 2, .top_k = 4, .top_p = 0.8);
}

static void compiled_code_draws_the_same(void **state) {
    Fixture *f = *state;
    tj_tensor *x = tj_cast(tj_randn(f->context, TJ_FLOAT32, TJ_LIST(50, 9)), TJ_BFLOAT16);
    tj_function *compiled =
        tj_compile(tj_trace(f->module, nucleus, tj_dynamic(x, 1, "classes")), .device = TJ_CPU);
    tj_seed(f->context, 3);
    tj_tensor *expected = nucleus(f->module, x);
    tj_seed(f->context, 3);
    assert_identical(f->context, expected, tj_call(compiled, x));
}

static void what_has_no_distribution_is_refused(void **state) {
    tj_context *c = ((Fixture *)*state)->context;
    tj_tensor *x = vector(c, 1, 2);
    assert_call_refused(c, tj_sample(x, .temperature = -1), TJ_ERROR_ARGUMENT, "temperature");
    assert_call_refused(c, tj_sample(x, .temperature = NAN), TJ_ERROR_ARGUMENT, "temperature");
    assert_call_refused(c, tj_sample(x, .top_k = -1), TJ_ERROR_ARGUMENT, "top_k");
    assert_call_refused(c, tj_sample(x, .top_p = 0), TJ_ERROR_ARGUMENT, "top_p");
    assert_call_refused(c, tj_sample(tj_cast(x, TJ_INT64)), TJ_ERROR_ARGUMENT, "floats");
    assert_call_refused(c, tj_sample(tj_slice(x, 0, 0, 0)), TJ_ERROR_ARGUMENT, "a class");
    assert_call_refused(c, tj_sample(vector(c, 1, NAN), .top_k = 1), TJ_ERROR_ARGUMENT, "NaN");
    assert_call_refused(c, tj_sample(vector(c, 1, INFINITY)), TJ_ERROR_ARGUMENT, "not finite");
    assert_call_refused(c, tj_sample(vector(c, -INFINITY, -INFINITY)), TJ_ERROR_ARGUMENT, "not finite");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(classes_come_as_often_as_they_should),
        CONTEXT_TEST(compiled_code_draws_the_same),
        CONTEXT_TEST(what_has_no_distribution_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
