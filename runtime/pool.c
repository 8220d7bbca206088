/* Each thread starts on a share of its own, so that from one kernel to the next it tends to get the data that
 * it has in its cache, and then helps with the others' shares. The caller never waits for a worker to turn
 * up, only for those that did to finish. */
#include "runtime/pool.h"

#include "support/clock.h"
#include "support/integers.h"

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SPIN_NANOSECONDS = 300000, SPINS_BETWEEN_LOOKS = 64, MOST_THREADS = 1024 };

/* `state` holds the number of workers inside the loop, whether more may enter, and a count of loops. */
enum { INSIDE_MASK = 0x7ff, OPEN = 0x800, NEXT_LOOP = 0x1000 };

typedef struct Worker {
    alignas(CACHE_LINE) atomic_int_least64_t next;
    int64_t end;
    Pool *pool;
    pthread_t thread;
} Worker;

struct Pool {
    alignas(CACHE_LINE) atomic_uint state;
    PoolWork work;
    void *user;
    int64_t grain;
    atomic_bool stopping;
    alignas(CACHE_LINE) atomic_bool taken;
    atomic_int awake, asleep;
    int size, started;
    pid_t process;
    tj_allocator allocator;
    tj_parallel_for borrowed;
    void *borrowed_user;
    Worker workers[];
};

static int quota_threads(void) {
    FILE *file = fopen("/sys/fs/cgroup/cpu.max", "re");
    char line[64] = "", *rest;
    if (!file) return INT_MAX;
    if (!fgets(line, sizeof line, file)) line[0] = '\0';
    (void)fclose(file);
    long quota = strtol(line, &rest, 10), period = strtol(rest, NULL, 10);
    return quota > 0 && period > 0 ? (int)min_int(ceil_div(quota, period), INT_MAX) : INT_MAX;
}

int usable_threads(void) {
    cpu_set_t allowed;
    int count = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
    return count > 1 ? (int)min_int(count, quota_threads()) : 1;
}

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void do_tasks(Pool *pool, int thread) {
    for (int i = 0; i < pool->size; i++) {
        Worker *share = &pool->workers[(thread + i) % pool->size];
        while (atomic_load_explicit(&share->next, memory_order_relaxed) < share->end) {
            int64_t begin = atomic_fetch_add_explicit(&share->next, pool->grain, memory_order_relaxed);
            if (begin < share->end)
                pool->work(pool->user, thread, begin, min_int(begin + pool->grain, share->end));
        }
    }
}

static unsigned wait_for_next_loop(Pool *pool, unsigned seen) {
    int64_t deadline = 0;
    for (int spins = 1;; spins++) {
        unsigned state = atomic_load(&pool->state);
        if (state / NEXT_LOOP != seen / NEXT_LOOP) return state;
        relax();
        if (spins % SPINS_BETWEEN_LOOKS) continue;
        if (!deadline) deadline = clock_nanoseconds() + SPIN_NANOSECONDS;
        if (clock_nanoseconds() < deadline) continue;
        pool->awake--;
        pool->asleep++;
        syscall(SYS_futex, &pool->state, FUTEX_WAIT_PRIVATE, state, NULL, NULL, 0);
        pool->asleep--;
        pool->awake++;
        deadline = spins = 0;
    }
}

static void *serve(void *user) {
    Worker *worker = user;
    Pool *pool = worker->pool;
    pool->awake++;
    for (unsigned state = 0; !pool->stopping;) {
        state = wait_for_next_loop(pool, state);
        while ((state & OPEN) && !atomic_compare_exchange_weak(&pool->state, &state, state + 1)) {
        }
        if (!(state & OPEN)) continue;
        do_tasks(pool, (int)(worker - pool->workers));
        pool->state--;
    }
    return NULL;
}

static void start_workers(Pool *pool) {
    /* Signals are for the program's own threads. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pool->process = getpid();
    for (pool->started = 1; pool->started < pool->size; pool->started++) {
        Worker *worker = &pool->workers[pool->started];
        worker->pool = pool;
        if (pthread_create(&worker->thread, NULL, serve, worker) != 0) break;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void announce(Pool *pool, unsigned change) {
    pool->state += change;
    if (pool->asleep) syscall(SYS_futex, &pool->state, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

Pool *pool_new(Env *env, int size) {
    size = (int)min_int(max_int(size, 1), MOST_THREADS);
    size_t bytes = sizeof(Pool) + (size_t)size * sizeof(Worker);
    Pool *pool = env_alloc_aligned(env, bytes, CACHE_LINE);
    if (!pool) return NULL;
    memset(pool, 0, bytes);
    pool->size = size;
    pool->allocator = env->allocator;
    return pool;
}

Pool *pool_borrow(Env *env, int size, tj_parallel_for parallel_for, void *user) {
    Pool *pool = pool_new(env, size);
    if (!pool) return NULL;
    pool->borrowed = parallel_for;
    pool->borrowed_user = user;
    return pool;
}

void pool_free(Pool *pool) {
    if (!pool) return;
    if (pool->started && pool->process == getpid()) {
        pool->stopping = true;
        announce(pool, NEXT_LOOP);
        for (int i = 1; i < pool->started; i++)
            pthread_join(pool->workers[i].thread, NULL);
    }
    tj_allocator allocator = pool->allocator;
    allocator_release(&allocator, pool);
}

int pool_size(const Pool *pool) {
    return pool->size;
}

bool pool_is_awake(const Pool *pool) {
    return atomic_load_explicit(&pool->awake, memory_order_relaxed) > 0;
}

/* A loop on borrowed threads. Any of them may start late or never run beside another, so none has a share. */
typedef struct BorrowedLoop {
    PoolWork work;
    void *user;
    int64_t tasks, grain;
    alignas(CACHE_LINE) atomic_int_least64_t next;
} BorrowedLoop;

static void do_borrowed_tasks(void *job, int thread) {
    BorrowedLoop *loop = job;
    for (int64_t begin;
         (begin = atomic_fetch_add_explicit(&loop->next, loop->grain, memory_order_relaxed)) < loop->tasks;)
        loop->work(loop->user, thread, begin, min_int(begin + loop->grain, loop->tasks));
}

void pool_run(Pool *pool, PoolWork work, void *user, int64_t tasks, int64_t grain) {
    bool alone = pool->size == 1 || tasks <= grain;
    if (!alone && pool->borrowed) {
        pool->borrowed(pool->borrowed_user, do_borrowed_tasks, &(BorrowedLoop){work, user, tasks, grain},
                       (int)min_int(pool->size, ceil_div(tasks, grain)));
        return;
    }
    if (alone || atomic_exchange(&pool->taken, true)) {
        work(user, 0, 0, tasks);
        return;
    }
    if (!pool->started) start_workers(pool);
    pool->work = work;
    pool->user = user;
    pool->grain = grain;
    for (int i = 0; i < pool->size; i++) {
        atomic_store_explicit(&pool->workers[i].next, tasks * i / pool->size, memory_order_relaxed);
        pool->workers[i].end = tasks * (i + 1) / pool->size;
    }
    announce(pool, NEXT_LOOP + OPEN);
    do_tasks(pool, 0);
    pool->state -= OPEN;
    /* A worker that has lost its core gets it back sooner if this thread gives way. */
    for (int spins = 1; pool->state & INSIDE_MASK; spins++) {
        if (spins % (SPINS_BETWEEN_LOOKS * SPINS_BETWEEN_LOOKS) == 0) sched_yield();
        relax();
    }
    atomic_store_explicit(&pool->taken, false, memory_order_release);
}
