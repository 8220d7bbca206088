/* An answer must not depend on which shapes came before. */
#include "tests/jit/compiled.h"

#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static Array *sum_of_counts(const Subject *subject, int64_t first, int64_t second) {
    Env *env = subject->env;
    return subject_call(subject, (Array *[]){counting_array(env, TJ_FLOAT32, INTS(first), 1),
                                             counting_array(env, TJ_FLOAT32, INTS(second), 10)});
}

#define assert_sum(subject, first, second, ...)             \
    do {                                                    \
        Array *sum = sum_of_counts(subject, first, second); \
        assert_ok((subject)->env, sum);                     \
        assert_elements(sum, 0, __VA_ARGS__);               \
        array_release(sum);                                 \
    } while (0)

static int count_kernels(const Subject *subject) {
    return subject->executable->stats(subject->executable).kernels;
}

static void an_extent_of_1_broadcasts_whenever_it_comes(void **state) {
    Subject subject = subject_new(
        *state, "graph g(%a: f32[n], %b: f32[m]) {\n %y = add(%a, %b)\n return %y }", (SubjectOptions){0});
    assert_sum(&subject, 2, 2, 11, 13);
    assert_sum(&subject, 3, 3, 11, 13, 15);
    assert_sum(&subject, 5, 1, 11, 12, 13, 14, 15);
    assert_sum(&subject, 1, 3, 11, 12, 13);
    int kernels = count_kernels(&subject);
    assert_sum(&subject, 4, 1, 11, 12, 13, 14);
    assert_sum(&subject, 1, 1, 11);
    assert_int_equal(count_kernels(&subject), kernels);
    assert_null(sum_of_counts(&subject, 2, 3));
    assert_error(*state, TJ_ERROR_GUARD, "do not broadcast");
    subject_free(&subject);
}

static void a_computed_extent_of_1_broadcasts_too(void **state) {
    Subject subject =
        subject_new(*state,
                    "graph g(%a: f32[n], %b: f32[m]) {\n %s = slice(%b) {starts = [2], shape = [m - 2]}\n"
                    "%y = add(%a, %s)\n return %y }",
                    (SubjectOptions){0});
    assert_sum(&subject, 2, 4, 13, 15);
    assert_sum(&subject, 3, 5, 13, 15, 17);
    assert_sum(&subject, 4, 3, 13, 14, 15, 16);
    subject_free(&subject);
}

static void an_extent_of_1_that_cannot_broadcast_keeps_its_error(void **state) {
    Subject subject =
        subject_new(*state,
                    "graph g(%a: f32[n], %b: f32[m]) {\n"
                    "guard_size() {values = [n, m], mode = \"==\", message = \"lengths differ\"}\n"
                    "%y = add(%a, %b)\n return %y }",
                    (SubjectOptions){0});
    assert_sum(&subject, 2, 2, 11, 13);
    assert_sum(&subject, 3, 3, 11, 13, 15);
    for (int call = 0; call < 2; call++) {
        assert_null(sum_of_counts(&subject, 4, 1));
        assert_error(*state, TJ_ERROR_GUARD, "lengths differ");
    }
    subject_free(&subject);
}

/* With dynamic extents, the addresses in these kernels outgrow the limit on an expression. */
static void a_later_shape_runs_where_dynamic_extents_are_too_complex(void **state) {
    Subject subject = subject_new(*state,
                                  "graph g(%x: f32[n, 2, d, h, w], %w: f32[4, 1, 7, 7, 7]) {\n"
                                  "%p = max_pool(%x) {window = [3, 3, 3], strides = [2, 2, 2], padding = [1, "
                                  "1, 1, 1, 1, 1], ceil_mode = true}\n"
                                  "%c = concat(%p, %p) {axis = 1}\n %r = relu(%c)\n %m = max(%c, %r)\n"
                                  "%y = conv_transpose(%m, %w) {shape = [d + 3, h + 3, w + 3], strides = [2, "
                                  "2, 2], padding = [3, 3, 3]}\n"
                                  "return %y }",
                                  (SubjectOptions){.frozen = true});
    Text listing = {.env = *state};
    assert_false(jit_list(subject.jit, subject.graph, &subject.options, LIST_KERNELS, &listing));
    assert_error(*state, TJ_ERROR_LIMIT, "parts");
    text_free(&listing);
    for (int size = 4; size <= 6; size++)
        assert_agrees(&subject, size, 1e-5);
    subject_free(&subject);
}

static bool runs_shapes(Env *env, const char *folder, Ints lengths) {
    Subject subject = subject_new(env, "graph g(%x: f32[b, n]) {\n %y = softmax(%x) {axis = 1}\n return %y }",
                                  (SubjectOptions){.unverified = true, .jit.cache_folder = folder});
    bool right = true;
    for (int i = 0; right && i < lengths.count; i++) {
        Array *y = subject_call(&subject,
                                (Array *[]){array_zeros(env, TJ_FLOAT32, 2, (int64_t[]){3, lengths.at[i]})});
        right = y && array_double(y, 0) == 1.0 / (double)lengths.at[i];
        array_release(y);
    }
    subject_free(&subject);
    return right;
}

static void a_warm_cache_serves_shapes_in_any_order_without_llvm(void **state) {
    TestPath folder = scratch_path("any-order");
    assert_true(runs_shapes(*state, folder.text, INTS(16, 32, 64)));
    if (fork() == 0) {
        setenv("TRACEJIT_LLVM", scratch_path("no-llvm").text, 1);
        _exit(runs_shapes(*state, folder.text, INTS(64, 16, 32)) ? 42 : 1);
    }
    int status = 0;
    assert_true(wait(&status) > 0 && WIFEXITED(status) && WEXITSTATUS(status) == 42);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(an_extent_of_1_broadcasts_whenever_it_comes),
        ENV_TEST(a_computed_extent_of_1_broadcasts_too),
        ENV_TEST(an_extent_of_1_that_cannot_broadcast_keeps_its_error),
        ENV_TEST(a_later_shape_runs_where_dynamic_extents_are_too_complex),
        ENV_TEST(a_warm_cache_serves_shapes_in_any_order_without_llvm),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
