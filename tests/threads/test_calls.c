/* Calls from many threads: of one function, on one kernel cache, and on the library's pool or the caller's.
 * ThreadSanitizer runs the tests of this folder. */
#include "tests/tracer/custom_ops.h"
#include "tests/tracer/fixture.h"

#include <dirent.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

enum { THREAD_COUNT = 8, CALLS_PER_THREAD = 200, SIDE = 128, PRODUCTS_PER_THREAD = 6 };

typedef struct Worker {
    void *shared;
    int number, right_answers;
} Worker;

static void run_workers(void *(*work)(void *), void *shared, int right_answers) {
    Worker workers[THREAD_COUNT];
    pthread_t threads[THREAD_COUNT];
    for (int i = 0; i < THREAD_COUNT; i++) {
        workers[i] = (Worker){shared, i};
        assert_int_equal(pthread_create(&threads[i], NULL, work, &workers[i]), 0);
    }
    for (int i = 0; i < THREAD_COUNT; i++)
        pthread_join(threads[i], NULL);
    for (int i = 0; i < THREAD_COUNT; i++)
        assert_int_equal(workers[i].right_answers, right_answers);
}

/* ---- One function */

/* Each row's sum, doubled. */
static tj_tensor *row_sums(tj_module *m, tj_tensor *x) {
    return tj_linear(m, "fc", x, .out = 1, .no_bias = true, .init = TJ_CONSTANT(2));
}

static tj_tensor *open_rows(tj_context *context, int width) {
    return tj_dynamic(tj_placeholder(context, TJ_FLOAT32, TJ_LIST(1, width)), 0, "batch");
}

static void *ask_for_row_sums(void *user) {
    Worker *worker = user;
    for (int call = 0; call < CALLS_PER_THREAD; call++) {
        int rows = 1 + (worker->number + call) % 3;
        float x[6] = {(float)worker->number, (float)call}, y[3] = {0};
        tj_array input = {x, TJ_FLOAT32, 2, {rows, 2}}, output = {y, TJ_FLOAT32, 2, {rows, 1}};
        worker->right_answers +=
            tj_run(worker->shared, &input, 1, &output, 1) == TJ_OK && y[0] == 2 * (x[0] + x[1]);
    }
    return NULL;
}

static tj_tensor *counted_row_sums(tj_module *m, tj_tensor *x) {
    tj_tensor *calls = tj_buffer(m, "calls", TJ_SCALAR);
    tj_assign(calls, tj_add(calls, 1));
    return row_sums(m, x);
}

static tj_tensor *row_sums_by_way_of_a_root(tj_module *m, tj_tensor *x) {
    return tj_custom("test.root", tj_square(row_sums(m, x)));
}

static void eight_threads_share_a_function_from_its_first_call(void **state) {
    Fixture *f = *state;
    register_test_ops(f->context, NULL);
    const tj_forward models[] = {row_sums, row_sums_by_way_of_a_root};
    for (int i = 0; i < COUNT_OF(models); i++) {
        tj_function *traced = tj_trace(tj_module_new(f->context), models[i], open_rows(f->context, 2));
        run_workers(ask_for_row_sums, tj_compile(traced, .device = TJ_CPU, .profile = true),
                    CALLS_PER_THREAD);
        run_workers(ask_for_row_sums, traced, CALLS_PER_THREAD);
    }
}

static void calls_that_trace_again_or_update_state_take_turns(void **state) {
    Fixture *f = *state;
    tj_function *traced = tj_trace(f->module, counted_row_sums,
                                   tj_placeholder(f->context, TJ_FLOAT32, TJ_LIST(1, 2)), .retrace = true);
    run_workers(ask_for_row_sums, traced, CALLS_PER_THREAD);
    assert_int_equal(tj_function_statistic(traced, TJ_STATISTIC_GRAPHS), 3);
    assert_tensor(f->context, tj_weight(f->module, "calls"), THREAD_COUNT * CALLS_PER_THREAD);
}

/* Only a batch of three rows counts, but every result reads the count. */
static tj_tensor *row_sums_counted_sometimes(tj_module *m, tj_tensor *x) {
    tj_tensor *calls = tj_buffer(m, "calls", TJ_SCALAR);
    if (tj_size(x, 0) == 3) tj_assign(calls, tj_add(calls, 1));
    return tj_add(row_sums(m, x), tj_mul(calls, 0));
}

static void one_trace_can_write_what_another_reads(void **state) {
    Fixture *f = *state;
    tj_function *traced =
        tj_trace(f->module, row_sums_counted_sometimes, open_rows(f->context, 2), .retrace = true);
    run_workers(ask_for_row_sums, traced, CALLS_PER_THREAD);
    /* Of each worker's 200 calls 66 count, and one more for the five whose number is not a multiple of three.
     */
    assert_tensor(f->context, tj_weight(f->module, "calls"), THREAD_COUNT * 66 + 5);
}

static void *ask_either_function(void *user) {
    Worker *worker = user;
    worker->shared = ((tj_function **)worker->shared)[worker->number % 2];
    return ask_for_row_sums(worker);
}

static void one_function_can_write_state_while_another_reads_weights(void **state) {
    Fixture *f = *state;
    tj_function *both[] = {
        tj_compile(tj_trace(f->module, counted_row_sums, open_rows(f->context, 2)), .device = TJ_CPU),
        tj_compile(tj_trace(f->module, row_sums, open_rows(f->context, 2)), .device = TJ_CPU,
                   .live_weights = true)};
    run_workers(ask_either_function, both, CALLS_PER_THREAD);
    assert_tensor(f->context, tj_weight(f->module, "calls"), THREAD_COUNT * CALLS_PER_THREAD * 0.5);
}

/* ---- One cache */

static void *ask_in_a_context_of_its_own(void *user) {
    Worker *worker = user;
    tj_context *context = tj_context_new(.cache_folder = worker->shared, .threads = 1);
    worker->shared = tj_trace(tj_module_new(context), row_sums, open_rows(context, 2));
    ask_for_row_sums(worker);
    tj_context_free(context);
    return NULL;
}

static void eight_contexts_fill_one_cache(void **state) {
    (void)state;
    TestPath folder = scratch_path("cache");
    run_workers(ask_in_a_context_of_its_own, folder.text, CALLS_PER_THREAD);
    tj_context *context = tj_context_new(.cache_folder = folder.text, .threads = 1);
    tj_function *function = tj_trace(tj_module_new(context), row_sums, open_rows(context, 2));
    assert_tensor(context, tj_call(function, tj_ones(context, TJ_FLOAT32, TJ_LIST(1, 2))), 4);
    assert_int_equal(tj_function_statistic(function, TJ_STATISTIC_KERNELS_COMPILED), 0);
    tj_context_free(context);
}

/* ---- Pools */

/* Enough work to be shared out. Each element of the result is its row's sum. */
static tj_tensor *wide_sums(tj_module *m, tj_tensor *x) {
    return tj_linear(m, "fc", x, .out = 4 * SIDE, .no_bias = true, .init = TJ_CONSTANT(1));
}

static void *ask_for_wide_sums(void *user) {
    Worker *worker = user;
    float *x = calloc((size_t)SIDE * SIDE, sizeof *x);
    for (int call = 0; x && call < PRODUCTS_PER_THREAD; call++) {
        for (int row = 0; row < SIDE; row++)
            x[row * SIDE + call] = (float)(row + worker->number);
        tj_array input = {x, TJ_FLOAT32, 2, {SIDE, SIDE}}, output = {0};
        bool right = tj_run(worker->shared, &input, 1, &output, 1) == TJ_OK;
        for (int i = 0; right && i < 4 * SIDE * SIDE; i++) {
            int row = i / (4 * SIDE);
            right = ((float *)output.data)[i] == (float)((call + 1) * (row + worker->number));
        }
        worker->right_answers += right;
        tj_array_release(&output);
    }
    free(x);
    return NULL;
}

static tj_function *wide_function(tj_context *context) {
    return tj_trace(tj_module_new(context), wide_sums, open_rows(context, SIDE));
}

static void callers_share_the_librarys_pool(void **state) {
    (void)state;
    tj_context *context = tj_context_new(.threads = 3);
    run_workers(ask_for_wide_sums, wide_function(context), PRODUCTS_PER_THREAD);
    tj_context_free(context);
}

enum { POOL_SIZE = 4 };

typedef struct Errand {
    void (*task)(void *job, int index);
    void *job;
    int index;
} Errand;

static void *run_errand(void *user) {
    const Errand *errand = user;
    errand->task(errand->job, errand->index);
    return NULL;
}

static void on_new_threads(void *loops, void (*task)(void *job, int index), void *job, int count) {
    Errand errands[POOL_SIZE];
    pthread_t threads[POOL_SIZE];
    if (count > POOL_SIZE) abort();
    for (int i = 0; i < count; i++) {
        errands[i] = (Errand){task, job, i};
        if (pthread_create(&threads[i], NULL, run_errand, &errands[i]) != 0) abort();
    }
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    ++*(atomic_int *)loops;
}

static void one_by_one_backwards(void *loops, void (*task)(void *job, int index), void *job, int count) {
    while (count--)
        task(job, count);
    ++*(atomic_int *)loops;
}

static int count_threads(void) {
    DIR *folder = opendir("/proc/self/task");
    assert_non_null(folder);
    int count = 0;
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static void the_callers_pool_does_the_work(void **state) {
    (void)state;
    atomic_int loops = 0;
    tj_context *context =
        tj_context_new(.threads = POOL_SIZE, .parallel_for = on_new_threads, .parallel_user = &loops);
    run_workers(ask_for_wide_sums, wide_function(context), PRODUCTS_PER_THREAD);
    assert_true(loops >= THREAD_COUNT * PRODUCTS_PER_THREAD);
    tj_context_free(context);
}

static void with_the_callers_pool_the_library_starts_no_thread(void **state) {
    (void)state;
    atomic_int loops = 0;
    int before = count_threads();
    tj_context *context =
        tj_context_new(.threads = POOL_SIZE, .parallel_for = one_by_one_backwards, .parallel_user = &loops);
    Worker worker = {wide_function(context)};
    ask_for_wide_sums(&worker);
    assert_int_equal(worker.right_answers, PRODUCTS_PER_THREAD);
    assert_true(loops >= PRODUCTS_PER_THREAD && count_threads() <= before);
    tj_context_free(context);
}

static void options_from_before_there_was_a_pool_still_work(void **state) {
    (void)state;
    atomic_int loops = 0;
    tj_context_options options = {offsetof(tj_context_options, parallel_for), .threads = 2,
                                  .parallel_for = one_by_one_backwards, .parallel_user = &loops};
    tj_context *context = tj_context_new_with(&options);
    Worker worker = {wide_function(context)};
    ask_for_wide_sums(&worker);
    assert_true(worker.right_answers == PRODUCTS_PER_THREAD && loops == 0);
    tj_context_free(context);
}

/* ---- Cancelling */

static tj_tensor *is_positive(tj_module *m, tj_tensor *x) {
    (void)m;
    return tj_gt(tj_sum(x), 0);
}

static tj_tensor *count_forever(tj_module *m, tj_tensor *x) {
    counted_row_sums(m, x);
    return x;
}

static tj_tensor *endless(tj_module *m, tj_tensor *x) {
    return tj_while(m, is_positive, count_forever, x);
}

static void *cancel_soon(void *cancel) {
    usleep(2000);
    tj_request_cancel(cancel);
    return NULL;
}

static void a_cancelled_call_ends_and_changes_no_state(void **state) {
    Fixture *f = *state;
    tj_function *traced = tj_trace(f->module, endless, open_rows(f->context, 2));
    const tj_device devices[] = {TJ_REFERENCE, TJ_CPU};
    for (int i = 0; i < COUNT_OF(devices); i++) {
        tj_function *function = tj_compile(traced, .device = devices[i]);
        float x[2] = {0}, y[2];
        tj_array input = {x, TJ_FLOAT32, 2, {1, 2}}, output = {y, TJ_FLOAT32, 2, {1, 2}};
        tj_cancel cancel = {0};
        assert_int_equal(tj_run(function, &input, 1, &output, 1, .cancel = &cancel), TJ_OK);
        x[0] = 1;
        pthread_t thread;
        assert_int_equal(pthread_create(&thread, NULL, cancel_soon, &cancel), 0);
        assert_int_equal(tj_run(function, &input, 1, &output, 1, .cancel = &cancel), TJ_ERROR_CANCELLED);
        pthread_join(thread, NULL);
        assert_tensor(f->context, tj_weight(f->module, "calls"), 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(eight_threads_share_a_function_from_its_first_call),
        CONTEXT_TEST(calls_that_trace_again_or_update_state_take_turns),
        CONTEXT_TEST(one_trace_can_write_what_another_reads),
        CONTEXT_TEST(one_function_can_write_state_while_another_reads_weights),
        cmocka_unit_test(eight_contexts_fill_one_cache),
        cmocka_unit_test(callers_share_the_librarys_pool),
        cmocka_unit_test(the_callers_pool_does_the_work),
        cmocka_unit_test(with_the_callers_pool_the_library_starts_no_thread),
        cmocka_unit_test(options_from_before_there_was_a_pool_still_work),
        CONTEXT_TEST(a_cancelled_call_ends_and_changes_no_state),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
