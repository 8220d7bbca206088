/* Eager ops that are compiled, and eager writes that work in place. */
#include "tests/tracer/fixture.h"

#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { WIDE = 40000 };

typedef struct Heard {
    int compilations, warnings;
} Heard;

static void hear(void *user, tj_log_level level, const char *message) {
    Heard *heard = user;
    heard->compilations += strstr(message, "for eager code") != NULL;
    heard->warnings += level == TJ_LOG_WARNING;
}

static tj_context *listened_context(Heard *heard, tj_device device) {
    return tj_context_new(.device = device, .threads = 2, .log = hear, .log_user = heard);
}

static tj_tensor *counting(tj_context *c, int count) {
    float *numbers = malloc((size_t)count * sizeof *numbers);
    for (int i = 0; i < count; i++)
        numbers[i] = (float)i;
    tj_tensor *x = tj_from_data(c, TJ_FLOAT32, TJ_LIST(count), numbers);
    free(numbers);
    return x;
}

static bool scales_rightly(tj_context *c, int calls) {
    tj_tensor *x = counting(c, WIDE);
    for (int factor = 2; factor < 2 + calls; factor++) {
        const float *y = tj_data(tj_mul(x, factor));
        for (int i = 0; i < WIDE; i++)
            if (!y || y[i] != (float)(i * factor)) return false;
    }
    return true;
}

static void a_repeated_op_is_compiled_once_for_any_values(void **state) {
    (void)state;
    for (tj_device device = TJ_CPU; device <= TJ_REFERENCE; device += TJ_REFERENCE - TJ_CPU) {
        Heard heard = {0};
        tj_context *c = listened_context(&heard, device);
        assert_true(scales_rightly(c, 2));
        assert_int_equal(heard.compilations, 0);
        assert_true(scales_rightly(c, 6));
        assert_int_equal(heard.compilations, device == TJ_CPU);
        tj_context_free(c);
    }
}

static tj_tensor *square_layer(tj_module *m, tj_tensor *x) {
    return tj_linear(m, "fc", x, .out = 256, .no_bias = true, .init = TJ_CONSTANT(0.5));
}

static void large_ops_and_gradients_are_compiled_at_once_but_not_in_a_check(void **state) {
    (void)state;
    Heard heard = {0};
    tj_context *c = listened_context(&heard, TJ_CPU);
    tj_module *m = tj_module_new(c);
    tj_tensor *x = tj_full(c, TJ_FLOAT32, TJ_LIST(256, 256), 3);
    assert_non_null(tj_check(m, square_layer, x, .runs = 1));
    assert_int_equal(heard.compilations, 0);
    assert_true(((const float *)tj_data(tj_apply(m, square_layer, x)))[777] == 256 * 3 * 0.5F);
    assert_int_equal(heard.compilations, 1);
    tj_tensor *gradient = tj_find(tj_apply_gradient(m, square_layer, x, x), "fc.weight.grad");
    assert_non_null(gradient);
    assert_true(((const float *)tj_data(gradient))[777] == 256 * 3 * 3);
    assert_int_equal(heard.compilations, 2);
    tj_context_free(c);
}

static void a_compiled_op_reports_a_bad_index(void **state) {
    (void)state;
    Heard heard = {0};
    tj_context *c = listened_context(&heard, TJ_CPU);
    tj_tensor *table = counting(c, 8), *indices = tj_full(c, TJ_INT64, TJ_LIST(4 * WIDE), 7);
    for (int i = 0; i < 4; i++)
        assert_true(((const float *)tj_data(tj_index_select(table, 0, indices)))[i] == 7);
    assert_int_equal(heard.compilations, 1);
    tj_assign(tj_select(indices, 0, 5), 8);
    assert_call_refused(c, tj_index_select(table, 0, indices), TJ_ERROR_ARGUMENT, "index_select");
    tj_context_free(c);
}

static void old_ops_make_room_and_nothing_leaks(void **state) {
    (void)state;
    CountingAllocator counts = {0};
    tj_context *c = tj_context_new(.threads = 1, .allocator = counting_allocator(&counts));
    assert_true(scales_rightly(c, 4));
    for (int count = 2100; count < 2700; count++) {
        tj_scope scope = tj_scope_begin(c);
        assert_non_null(tj_mul(counting(c, count), 2));
        tj_scope_end(scope, NULL);
    }
    assert_true(scales_rightly(c, 4));
    tj_context_free(c);
    assert_int_equal(counts.live, 0);
}

/* Each shape has 2^15 elements, so that the ops differ but share one kernel. */
static void negate_in_shape(tj_context *c, tj_tensor *x, int number) {
    enum { RANK = 5, BITS = 15 };
    int64_t shape[RANK];
    int left = BITS;
    for (int axis = 0; axis < RANK - 1; axis++, number /= BITS + 1) {
        shape[axis] = 1 << number % (BITS + 1);
        left -= number % (BITS + 1);
    }
    if (left < 0) return;
    shape[RANK - 1] = 1 << left;
    tj_scope scope = tj_scope_begin(c);
    x = tj_reshape(x, TJ_LIST(shape[0], shape[1], shape[2], shape[3], shape[4]));
    for (int call = 0; call < 3; call++)
        assert_true(((const float *)tj_data(tj_neg(x)))[777] == -777);
    tj_scope_end(scope, NULL);
}

static void shapes_that_never_end_get_a_bounded_amount_of_code(void **state) {
    (void)state;
    enum { MOST_COMPILED = 2048, PAST_THE_BOUND = 12344 /* 2,100 shapes */ };
    Heard heard = {0};
    tj_context *c = tj_context_new(.threads = 1, .cache_folder = "", .log = hear, .log_user = &heard);
    tj_tensor *x = counting(c, 1 << 15);
    for (int number = 0; number < PAST_THE_BOUND; number++)
        negate_in_shape(c, x, number);
    assert_int_equal(heard.compilations, MOST_COMPILED);
    negate_in_shape(c, x, 0);
    assert_int_equal(heard.compilations, MOST_COMPILED + 1);
    tj_context_free(c);
}

/* In a child, which keeps the variable to itself. */
static void eager_code_needs_no_llvm(void **state) {
    (void)state;
    if (fork() == 0) {
        setenv("TRACEJIT_LLVM", scratch_path("no-llvm").text, 1);
        Heard heard = {0};
        tj_context *c = tj_context_new(.threads = 1, .cache_folder = "", .log = hear, .log_user = &heard);
        _exit(scales_rightly(c, 8) && heard.warnings == 1 ? 42 : 1);
    }
    int status = 0;
    assert_true(wait(&status) > 0 && WIFEXITED(status) && WEXITSTATUS(status) == 42);
}

static void a_write_to_a_slice_is_in_place_unless_a_clone_would_see_it(void **state) {
    tj_context *c = ((Fixture *)*state)->context;
    tj_tensor *x = counting(c, 4);
    const void *elements = tj_data(x);
    tj_assign(tj_select(x, 0, 0), 9);
    assert_ptr_equal(tj_data(x), elements);
    tj_tensor *clone = tj_clone(x), *tail = tj_slice(x, 0, 1, 4);
    assert_tensor(c, tail, 1, 2, 3);
    tj_assign(tail, tj_clone(tj_slice(x, 0, 0, 3)));
    assert_tensor(c, clone, 9, 1, 2, 3);
    assert_tensor(c, x, 9, 9, 1, 2);
    tj_assign(tj_select(x, 0, 3), tj_select(x, 0, 0));
    assert_tensor(c, tail, 9, 1, 9);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(eager_code_needs_no_llvm),
        cmocka_unit_test(a_repeated_op_is_compiled_once_for_any_values),
        cmocka_unit_test(large_ops_and_gradients_are_compiled_at_once_but_not_in_a_check),
        cmocka_unit_test(a_compiled_op_reports_a_bad_index),
        cmocka_unit_test(old_ops_make_room_and_nothing_leaks),
        cmocka_unit_test(shapes_that_never_end_get_a_bounded_amount_of_code),
        CONTEXT_TEST(a_write_to_a_slice_is_in_place_unless_a_clone_would_see_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
