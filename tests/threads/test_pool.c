/* The thread pool does each task once, and goes to sleep afterwards. */
#include "runtime/pool.h"
#include "tests/testing.h"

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

int main(void) {
    const struct CMUnitTest tests[] = {ENV_TEST(each_task_is_done_once)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
