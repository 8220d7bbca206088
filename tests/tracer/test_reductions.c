/* Reductions, norms and products through the C API, on inputs that the textbook formulas get wrong. Expected
 * values are worked out by hand. */
#include "tests/tracer/fixture.h"

#include <math.h>

typedef enum Way { EAGER, COMPILED, COMPILED_EXACTLY, WAY_COUNT } Way;

static tj_tensor *run_in(Way way, tj_function *function, tj_tensor *x) {
    tj_function *compiled = tj_compile(function, .device = way == EAGER ? TJ_REFERENCE : TJ_CPU,
                                       .exact = way == COMPILED_EXACTLY);
    tj_tensor *result = tj_call(compiled, x);
    tj_function_free(compiled);
    tj_function_free(function);
    return result;
}

static tj_tensor *computed(Way way, tj_module *module, tj_forward forward, tj_tensor *x) {
    return way == EAGER ? forward(module, x) : run_in(way, tj_trace(module, forward, x), x);
}

static void assert_near(tj_tensor *scalar, double expected, double relative) {
    double actual = tj_number(scalar);
    if (!(fabs(actual - expected) <= relative * fabs(expected)))
        fail_msg("%.9g is not %.9g", actual, expected);
}

/* ---- Equal numbers */

static tj_tensor *all_norms(tj_module *m, tj_tensor *x) {
    return tj_tuple(tj_layer_norm(m, "layer", x), tj_group_norm(m, "group", x, .groups = 2),
                    tj_instance_norm(m, "instance", x), tj_batch_norm(m, "batch", x), tj_var(x),
                    tj_std(x, .axes = TJ_LIST(2)));
}

static void equal_numbers_normalize_to_exact_zeros(void **state) {
    Fixture *f = *state;
    static const tj_dtype dtypes[] = {TJ_FLOAT32, TJ_FLOAT64};
    for (int i = 0; i < COUNT_OF(dtypes); i++) {
        tj_module *module = tj_module_new(f->context, .dtype = dtypes[i], .training = true);
        tj_tensor *x = tj_full(f->context, dtypes[i], TJ_LIST(3, 6, 771), 1234.567);
        for (Way way = EAGER; way < WAY_COUNT; way++) {
            tj_tensor *results = computed(way, module, all_norms, x);
            assert_int_equal(tj_count(results), 6);
            for (int j = 0; j < 6; j++)
                assert_near(tj_amax(tj_abs(tj_item(results, j))), 0, 0);
        }
        tj_module_free(module);
    }
}

/* ---- Long sums. A float32 tenth is 0.100000001490116. */

enum { SAMPLES = 480000 };

static tj_tensor *last_running_sum(tj_module *m, tj_tensor *x) {
    (void)m;
    return tj_select(tj_cumsum(x, 0), 0, -1);
}

static tj_tensor *tenth_of_running_sums(tj_module *m, tj_tensor *x) {
    (void)m;
    return tj_sum(tj_mul(tj_cumsum(x, 0), 0.1));
}

static void a_long_running_sum_does_not_drift(void **state) {
    Fixture *f = *state;
    tj_tensor *x = tj_full(f->context, TJ_FLOAT32, TJ_LIST(SAMPLES), 0.1);
    for (Way way = EAGER; way <= COMPILED; way++) {
        assert_near(computed(way, f->module, last_running_sum, x), 48000, 1e-7);
        tj_function *loss = tj_trace(f->module, tenth_of_running_sums, x);
        tj_tensor *gradient = tj_item(run_in(way, tj_gradient(loss), x), 1);
        assert_near(tj_select(gradient, 0, 0), 48000, 1e-7);
        tj_function_free(loss);
    }
}

static tj_tensor *reciprocals_of_running_sums(tj_module *m, tj_tensor *x) {
    (void)m;
    return tj_reciprocal(tj_cumsum(x, 1));
}

/* PyTorch gives +0 for each. */
static void a_running_sum_is_never_minus_zero(void **state) {
    Fixture *f = *state;
    for (int length = 1; length <= 3; length += 2) {
        tj_tensor *x = tj_full(f->context, TJ_FLOAT32, TJ_LIST(2, length, 2), -0.0);
        for (Way way = EAGER; way < WAY_COUNT; way++)
            assert_true(tj_number(tj_amin(computed(way, f->module, reciprocals_of_running_sums, x))) ==
                        INFINITY);
    }
}

/* The slices keep the axes from being merged into one loop. */
static tj_tensor *sum_of_short_axes(tj_module *m, tj_tensor *x) {
    (void)m;
    return tj_sum(tj_slice(tj_slice(x, 1, 1, TJ_NONE), 2, 1, TJ_NONE));
}

static tj_tensor *dot_with_itself(tj_module *m, tj_tensor *x) {
    (void)m;
    return tj_matmul(x, x);
}

static void long_sums_do_not_drift(void **state) {
    Fixture *f = *state;
    tj_tensor *block = tj_full(f->context, TJ_FLOAT32, TJ_LIST(3, 2001, 81), 0.1);
    tj_tensor *line = tj_full(f->context, TJ_FLOAT32, TJ_LIST(SAMPLES), 0.1);
    for (Way way = EAGER; way < WAY_COUNT; way++) {
        assert_near(computed(way, f->module, sum_of_short_axes, block), 48000, 3e-5);
        assert_near(computed(way, f->module, dot_with_itself, line), 4800, 3e-5);
    }
}

static tj_tensor *gram_matrix(tj_module *m, tj_tensor *x) {
    (void)m;
    return tj_matmul(x, tj_transpose(x, 0, 1));
}

static tj_tensor *summed_convolution(tj_module *m, tj_tensor *x) {
    return tj_sum(tj_conv(m, "conv", x, .out = 8, .kernel = 1, .no_bias = true));
}

static void long_products_do_not_drift(void **state) {
    Fixture *f = *state;
    tj_tensor *rows = tj_full(f->context, TJ_FLOAT32, TJ_LIST(9, 200003), 0.1);
    tj_tensor *products = computed(COMPILED, f->module, gram_matrix, rows);
    assert_near(tj_amax(products), 2000.03, 3e-5);
    assert_near(tj_amin(products), 2000.03, 3e-5);

    tj_tensor *images = tj_full(f->context, TJ_FLOAT32, TJ_LIST(3, 4, 251, 257), 0.1);
    tj_function *loss = tj_trace(f->module, summed_convolution, images);
    tj_tensor *for_weight = tj_item(run_in(COMPILED, tj_gradient(loss, .skip_inputs = true), images), 1);
    assert_near(tj_amax(for_weight), 0.1 * 3 * 251 * 257, 3e-5);
    assert_near(tj_amin(for_weight), 0.1 * 3 * 251 * 257, 3e-5);
    tj_function_free(loss);
}

/* ---- Range */

static tj_tensor *norm_of(tj_module *m, tj_tensor *x) {
    (void)m;
    return tj_norm(x);
}

static void a_norm_outlasts_its_squares(void **state) {
    Fixture *f = *state;
    for (Way way = EAGER; way <= COMPILED; way++) {
        assert_near(computed(way, f->module, norm_of, vector(f->context, 3e30F, -4e30F)), 5e30, 1e-6);
        assert_near(computed(way, f->module, norm_of, vector(f->context, 3e-30F, -4e-30F)), 5e-30, 1e-6);
    }
}

static tj_tensor *bare_layer_norm(tj_module *m, tj_tensor *x) {
    return tj_layer_norm(m, "norm", x, .no_affine = true);
}

static void a_layer_norm_outlasts_its_variance(void **state) {
    Fixture *f = *state;
    for (Way way = EAGER; way < WAY_COUNT; way++)
        assert_near(tj_amax(computed(way, f->module, bare_layer_norm, vector(f->context, 1e25F, 3e25F))), 1,
                    1e-6);
}

static void an_extreme_of_nothing_is_refused(void **state) {
    Fixture *f = *state;
    tj_tensor *nothing = tj_zeros(f->context, TJ_FLOAT32, TJ_LIST(0));
    assert_call_refused(f->context, tj_amax(nothing), TJ_ERROR_ARGUMENT, "must not be empty");
}

/* ---- Options whose zero is a value */

static void a_momentum_of_zero_keeps_the_statistics(void **state) {
    Fixture *f = *state;
    tj_module *module = tj_module_new(f->context, .training = true);
    tj_tensor *x = tj_unsqueeze(vector(f->context, 1, 3), 1);
    tj_batch_norm(module, "kept", x, .momentum = 0);
    tj_batch_norm(module, "moved", x);
    assert_tensor(f->context, tj_buffer(tj_child(module, "kept"), "running_mean", TJ_LIST(1)), 0);
    assert_tensor(f->context, tj_buffer(tj_child(module, "moved"), "running_mean", TJ_LIST(1)), 0.2);
    tj_module_free(module);
}

static void an_epsilon_of_zero_is_zero(void **state) {
    Fixture *f = *state;
    tj_module *m = f->module;
    tj_tensor *x = vector(f->context, -1e-3F, 1e-3F);
    double usual = 1e-3 / sqrt(1e-6 + 1e-5);
    tj_norm_options by_hand = {sizeof by_hand};
    assert_tensor(f->context, tj_layer_norm(m, "a", x, .epsilon = 0), -1, 1);
    assert_tensor(f->context, tj_layer_norm(m, "a", x, .axis_count = (int)fmax(0, 1), .epsilon = 0), -1, 1);
    assert_tensor(f->context, tj_layer_norm(m, "a", x, .momentum = fmax(0, by_hand.epsilon)), -usual, usual);
    assert_tensor(f->context, tj_layer_norm_at(NULL, m, "a", x, &by_hand), -usual, usual);
    assert_call_refused(f->context, tj_layer_norm(m, "a", x, .epsilon = -1), TJ_ERROR_ARGUMENT, "negative");
    by_hand.written = ".momentum, .epsilon";
    assert_tensor(f->context, tj_layer_norm_at(NULL, m, "a", x, &by_hand), -1, 1);
}

static void attention_with_a_scale_of_zero_is_a_mean(void **state) {
    Fixture *f = *state;
    tj_tensor *x = tj_unsqueeze(vector(f->context, 1, 3), 1);
    assert_tensor(f->context, tj_attention(x, x, x, .scale = 0), 2, 2);
}

static tj_tensor *faint_loss(tj_module *m, tj_tensor *x) {
    return tj_sum(tj_mul(tj_parameter(m, "w", TJ_LIST(1)), x));
}

/* Adam's first step is the rate times g / (|g| + epsilon). */
static void adam_takes_an_epsilon_of_zero(void **state) {
    Fixture *f = *state;
    tj_tensor *x = vector(f->context, 1e-8F);
    tj_trainer *trainer = tj_trainer_new(f->module, faint_loss, x, .optimizer = TJ_ADAM, .epsilon = 0);
    tj_train_step(trainer, x, 0.5);
    assert_tensor(f->context, tj_parameters(f->module), -0.5);
    tj_trainer_free(trainer);
}

/* ---- Einsum */

static void einsum_multiplies_and_takes_diagonals(void **state) {
    Fixture *f = *state;
    tj_tensor *m = tj_reshape(vector(f->context, 1, 2, 3, 4), TJ_LIST(2, 2)), *v = vector(f->context, 10, 1);
    assert_tensor(f->context, tj_einsum("ij,j", m, v), 12, 34);
    assert_tensor(f->context, tj_einsum("ii", m), 5);
    assert_tensor(f->context, tj_einsum("ba", m), 1, 3, 2, 4);
    assert_tensor(f->context, tj_einsum("i,...i,i->...", v, m, v), 102, 304);
    assert_tensor(f->context, tj_einsum("ij,j->i", m, vector(f->context, 2)), 6, 14);
    assert_tensor(f->context, tj_einsum("i,i", v, tj_arange(f->context, 2)), 1);
}

/* From left to right, the first product would take 720 GB. */
static void einsum_takes_the_cheap_products_first(void **state) {
    Fixture *f = *state;
    tj_tensor *counting = tj_arange(f->context, 300000), *first = tj_cast(tj_lt(counting, 4), TJ_INT64);
    tj_tensor *second = tj_cast(tj_lt(counting, 5), TJ_INT64);
    assert_tensor(f->context, tj_einsum("i,j,i,j->", counting, counting, first, second), 60);
}

static void einsum_is_autocast_like_a_matmul(void **state) {
    Fixture *f = *state;
    tj_tensor *v = vector(f->context, 1, 2);
    tj_autocast_begin(f->context, TJ_BFLOAT16);
    tj_tensor *product = tj_einsum("i,i", v, v);
    tj_autocast_end(f->context);
    assert_int_equal(tj_dtype_of(product), TJ_BFLOAT16);
    assert_near(product, 5, 0);
}

static void einsum_says_what_is_wrong(void **state) {
    tj_context *context = ((Fixture *)*state)->context;
    tj_tensor *v = vector(context, 1, 2), *w = vector(context, 1, 2, 3);
    assert_call_refused(context, tj_einsum("i,i", v, w), TJ_ERROR_ARGUMENT, "label 'i' must have one extent");
    assert_call_refused(context, tj_einsum("i,i", v), TJ_ERROR_ARGUMENT, "more terms");
    assert_call_refused(context, tj_einsum("i", v, v), TJ_ERROR_ARGUMENT, "fewer terms");
    assert_call_refused(context, tj_einsum("ij", v), TJ_ERROR_ARGUMENT, "does not fit");
    assert_call_refused(context, tj_einsum("i->ii", v), TJ_ERROR_ARGUMENT, "repeated in the result");
    assert_call_refused(context, tj_einsum("i..", v), TJ_ERROR_ARGUMENT, "cannot be read");
    assert_call_refused(context, tj_einsum(NULL, v), TJ_ERROR_ARGUMENT, "NULL");
}

int main(void) {
    const struct CMUnitTest tests[] = {CONTEXT_TEST(equal_numbers_normalize_to_exact_zeros),
                                       CONTEXT_TEST(a_long_running_sum_does_not_drift),
                                       CONTEXT_TEST(a_running_sum_is_never_minus_zero),
                                       CONTEXT_TEST(long_sums_do_not_drift),
                                       CONTEXT_TEST(long_products_do_not_drift),
                                       CONTEXT_TEST(a_norm_outlasts_its_squares),
                                       CONTEXT_TEST(a_layer_norm_outlasts_its_variance),
                                       CONTEXT_TEST(an_extreme_of_nothing_is_refused),
                                       CONTEXT_TEST(a_momentum_of_zero_keeps_the_statistics),
                                       CONTEXT_TEST(an_epsilon_of_zero_is_zero),
                                       CONTEXT_TEST(attention_with_a_scale_of_zero_is_a_mean),
                                       CONTEXT_TEST(adam_takes_an_epsilon_of_zero),
                                       CONTEXT_TEST(einsum_multiplies_and_takes_diagonals),
                                       CONTEXT_TEST(einsum_takes_the_cheap_products_first),
                                       CONTEXT_TEST(einsum_is_autocast_like_a_matmul),
                                       CONTEXT_TEST(einsum_says_what_is_wrong)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
