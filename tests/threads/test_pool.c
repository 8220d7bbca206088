/* The thread pool does each task once, and goes to sleep afterwards. */
#include "runtime/pool.h"
#include "tests/testing.h"

#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 4, MOST_TASKS = 300 };

typedef struct Tally {
    atomic_int done[MOST_TASKS], inside[THREADS], clashes;
} Tally;

static void count_tasks(void *user, int thread, int64_t begin, int64_t end) {
    Tally *tally = user;
    tally->clashes += tally->inside[thread]++;
    for (int64_t task = begin; task < end; task++)
        tally->done[task]++;
    tally->inside[thread]--;
}

static void each_task_is_done_once(void **state) {
    Pool *pool = pool_new(*state, THREADS);
    assert_ok(*state, pool);
    TestRandom random = {1};
    for (int round = 0; round < 3000; round++) {
        Tally tally = {0};
        int64_t tasks = random_between(&random, 1, MOST_TASKS);
        pool_run(pool, count_tasks, &tally, tasks, random_between(&random, 1, 9));
        for (int task = 0; task < MOST_TASKS; task++)
            assert_int_equal(tally.done[task], task < tasks);
        assert_int_equal(tally.clashes, 0);
    }
    /* Workers that never slept would leave this to the test's time limit. */
    while (pool_is_awake(pool))
        usleep(1000);
    pool_free(pool);
}

/* No task ends until each thread has begun one. */
static void meet(void *user, int thread, int64_t begin, int64_t end) {
    (void)begin, (void)end;
    atomic_uint *present = user;
    atomic_fetch_or(present, 1U << thread);
    while (atomic_load(present) != (1U << THREADS) - 1)
        usleep(100);
}

static void assert_all_threads_work(Pool *pool) {
    atomic_uint present = 0;
    pool_run(pool, meet, &present, THREADS, 1);
    assert_int_equal(present, (1U << THREADS) - 1);
}

static void a_child_process_has_workers_of_its_own(void **state) {
#ifdef __SANITIZE_THREAD__
    skip(); /* the sanitizer forbids threads after a fork */
#endif
    Pool *pool = pool_new(*state, THREADS);
    assert_ok(*state, pool);
    assert_all_threads_work(pool);
    if (fork() == 0) {
        alarm(60); /* alone, the caller would wait for ever */
        assert_all_threads_work(pool);
        pool_free(pool);
        _exit(42);
    }
    int status = 0;
    assert_true(wait(&status) > 0 && WIFEXITED(status) && WEXITSTATUS(status) == 42);
    assert_all_threads_work(pool);
    pool_free(pool);
}

int main(void) {
    const struct CMUnitTest tests[] = {ENV_TEST(each_task_is_done_once),
                                       ENV_TEST(a_child_process_has_workers_of_its_own)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
