/* The caller never waits for a worker to turn up, only for those that did to finish. Between clusters of
 * cores a cache line takes as long to travel as a small kernel to run, so all that passes between the caller
 * and one worker lies in one line: that of the worker's share. */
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
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SPIN_NANOSECONDS = 300000, SPINS_BETWEEN_LOOKS = 64, MOST_THREADS = 1024 };

/* A share's `ticket`. The caller offers a loop, and takes the offer back if the worker has not come by its
 * end. */
enum { TICKET_IDLE, TICKET_OFFERED, TICKET_TAKEN, TICKET_STOP };

typedef struct Worker {
    struct Crew *crew;
    pthread_t thread;
} Worker;

/* All that changes. It lies in pages that a forked child finds zeroed, so the child starts workers of its
 * own. */
typedef struct Crew {
    alignas(CACHE_LINE) atomic_bool taken;
    atomic_int awake, asleep;
    atomic_uint wakings; /* sleepers wait for it to change */
    int started;
    pid_t process;
    alignas(CACHE_LINE) Worker workers[MOST_THREADS];
    Share shares[];
} Crew;

struct Pool {
    int size;
    Crew *crew; /* NULL if the pool has no threads of its own */
    tj_allocator allocator;
    tj_parallel_for borrowed;
    void *borrowed_user;
};

static size_t crew_bytes(const Pool *pool) {
    return sizeof(Crew) + (size_t)pool->size * sizeof(Share);
}

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void sleep_until_woken(Crew *crew, Share *share) {
    crew->awake--;
    crew->asleep++;
    unsigned wakings = crew->wakings;
    if (share->ticket == TICKET_IDLE)
        syscall(SYS_futex, &crew->wakings, FUTEX_WAIT_PRIVATE, wakings, NULL, NULL, 0);
    crew->asleep--;
    crew->awake++;
}

static int wait_for_ticket(Crew *crew, Share *share) {
    int64_t deadline = 0;
    for (int spins = 1;; spins++) {
        int ticket = atomic_load_explicit(&share->ticket, memory_order_relaxed);
        if (ticket != TICKET_IDLE) return ticket;
        relax();
        if (spins % SPINS_BETWEEN_LOOKS) continue;
        if (!deadline) deadline = clock_nanoseconds() + SPIN_NANOSECONDS;
        if (clock_nanoseconds() < deadline) continue;
        sleep_until_woken(crew, share);
        deadline = spins = 0;
    }
}

static void *serve(void *user) {
    Worker *worker = user;
    Crew *crew = worker->crew;
    int thread = (int)(worker - crew->workers);
    Share *share = &crew->shares[thread];
    const char *last_user = user;
    crew->awake++;
    for (int ticket; (ticket = wait_for_ticket(crew, share)) != TICKET_STOP;) {
        /* One loop's data usually lies where the last one's did, so it can travel while the ticket is taken.
         */
        __builtin_prefetch(last_user);
        __builtin_prefetch(
            (const char *)((uintptr_t)last_user + CACHE_LINE)); // NOLINT(performance-no-int-to-ptr)
        if (!atomic_compare_exchange_strong(&share->ticket, &ticket, TICKET_TAKEN)) continue;
        SharedLoop loop = share->offer;
        last_user = loop.user;
        work_on_shares(&loop, thread);
        atomic_store_explicit(&share->ticket, TICKET_IDLE, memory_order_release);
    }
    return NULL;
}

static void start_workers(Crew *crew, int size) {
    /* Signals are for the program's own threads. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    crew->process = getpid();
    for (crew->started = 1; crew->started < size; crew->started++) {
        Worker *worker = &crew->workers[crew->started];
        worker->crew = crew;
        if (pthread_create(&worker->thread, NULL, serve, worker) != 0) break;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* Returns whether there were any. */
static bool wake_sleepers(Crew *crew) {
    if (!crew->asleep) return false;
    crew->wakings++;
    syscall(SYS_futex, &crew->wakings, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
    return true;
}

Pool *pool_borrow(Env *env, int size, tj_parallel_for parallel_for, void *user) {
    Pool *pool = ENV_NEW(env, Pool, 1);
    if (pool)
        *pool =
            (Pool){(int)min_int(max_int(size, 1), MOST_THREADS), NULL, env->allocator, parallel_for, user};
    return pool;
}

Pool *pool_new(Env *env, int size) {
    Pool *pool = pool_borrow(env, size, NULL, NULL);
    if (!pool || pool->size == 1) return pool;
    void *pages = mmap(NULL, crew_bytes(pool), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) {
        env_fail(env, TJ_ERROR_MEMORY, "out of memory: no room for the thread pool");
        pool_free(pool);
        return NULL;
    }
    /* Where the system cannot do that, a child does every task on the calling thread. */
    (void)madvise(pages, crew_bytes(pool), MADV_WIPEONFORK);
    pool->crew = pages;
    return pool;
}

void pool_free(Pool *pool) {
    if (!pool) return;
    Crew *crew = pool->crew;
    if (crew && crew->started && crew->process == getpid()) {
        for (int i = 1; i < crew->started; i++)
            crew->shares[i].ticket = TICKET_STOP;
        wake_sleepers(crew);
        for (int i = 1; i < crew->started; i++)
            pthread_join(crew->workers[i].thread, NULL);
    }
    if (crew) munmap(crew, crew_bytes(pool));
    tj_allocator allocator = pool->allocator;
    allocator_release(&allocator, pool);
}

int pool_size(const Pool *pool) {
    return pool->size;
}

bool pool_is_awake(const Pool *pool) {
    return pool->crew && atomic_load_explicit(&pool->crew->awake, memory_order_relaxed) > 0;
}

/* Several calls may be on the borrowed threads at once, so each has its shares on its stack. Threads past
 * those start on the share of another. */
static void borrow_threads(const Pool *pool, SharedLoop loop, int64_t tasks) {
    enum { MOST_SHARES = 64 };
    Share shares[MOST_SHARES];
    int count = (int)min_int(pool->size, ceil_div(tasks, loop.grain));
    loop.shares = shares;
    loop.threads = (int)min_int(count, MOST_SHARES);
    deal_shares(&loop, tasks);
    pool->borrowed(pool->borrowed_user, work_on_shares, &loop, count);
}

static void wait_for_worker(Share *share) {
    for (int spins = 1;; spins++) {
        int ticket = atomic_load_explicit(&share->ticket, memory_order_acquire);
        if (ticket == TICKET_IDLE) return;
        if (ticket == TICKET_OFFERED && atomic_compare_exchange_strong(&share->ticket, &ticket, TICKET_IDLE))
            return;
        /* A worker that has lost its core gets it back sooner if this thread gives way. */
        if (spins % (SPINS_BETWEEN_LOOKS * SPINS_BETWEEN_LOOKS) == 0) sched_yield();
        relax();
    }
}

/* The caller keeps its first tasks back, so that it can start them with no locked instruction, which would
 * wait for the offers to arrive. */
static void share_loop(Crew *crew, SharedLoop loop, int64_t tasks) {
    deal_shares(&loop, tasks);
    int64_t kept = min_int(loop.grain, crew->shares[0].end);
    atomic_store_explicit(&crew->shares[0].next, kept, memory_order_relaxed);
    loop.is_first_share_taken = kept == crew->shares[0].end;
    for (int i = 1; i < crew->started; i++) {
        crew->shares[i].offer = loop;
        atomic_store_explicit(&crew->shares[i].ticket, TICKET_OFFERED, memory_order_release);
    }
    bool has_woken = wake_sleepers(crew);
    if (kept) loop.work(loop.user, 0, 0, kept);
    /* A worker may have gone to sleep while its offer was on the way. */
    if (!has_woken) wake_sleepers(crew);
    work_on_shares(&loop, 0);
    for (int i = 1; i < crew->started; i++)
        wait_for_worker(&crew->shares[i]);
}

void pool_run(Pool *pool, TaskFunction work, void *user, int64_t tasks, int64_t grain) {
    bool alone = pool->size == 1 || tasks <= grain;
    if (!alone && pool->borrowed) {
        borrow_threads(pool, (SharedLoop){work, user, grain}, tasks);
        return;
    }
    Crew *crew = pool->crew;
    if (alone || atomic_exchange(&crew->taken, true)) {
        work(user, 0, 0, tasks);
        return;
    }
    if (!crew->started) start_workers(crew, pool->size);
    share_loop(crew, (SharedLoop){work, user, grain, crew->shares, pool->size}, tasks);
    atomic_store_explicit(&crew->taken, false, memory_order_release);
}

typedef struct IndexedLoop {
    void (*task)(void *job, int index);
    void *job;
} IndexedLoop;

static void do_indexed_tasks(void *user, int thread, int64_t begin, int64_t end) {
    (void)thread;
    const IndexedLoop *loop = user;
    for (int64_t index = begin; index < end; index++)
        loop->task(loop->job, (int)index);
}

void pool_parallel_for(void *pool, void (*task)(void *job, int index), void *job, int count) {
    pool_run(pool, do_indexed_tasks, &(IndexedLoop){task, job}, count, 1);
}
