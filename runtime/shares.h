/* A loop whose tasks several threads share. Each starts on a share of its own, so that from one kernel to the
 * next it tends to get the data that it has in its cache, and then helps with the others' shares. So no
 * thread waits for another to turn up. This is freestanding. */
#pragma once

#include "support/integers.h"

#include <stdalign.h>
#include <stdatomic.h>

enum { SHARE_BYTES = 64 /* a cache line */ };

/* Does tasks [begin, end). No two running calls have the same `thread`. */
typedef void (*TaskFunction)(void *user, int thread, int64_t begin, int64_t end);

typedef struct SharedLoop {
    TaskFunction work;
    void *user;
    int64_t grain;        /* the tasks that a thread takes at a time */
    struct Share *shares; /* one for each thread */
    int threads;
    bool is_first_share_taken; /* from the start, so that nobody need look at it */
} SharedLoop;

typedef struct Share {
    alignas(SHARE_BYTES) atomic_int_least64_t next;
    int64_t end;
    /* How a pool hands the loop to the share's thread. */
    SharedLoop offer;
    atomic_int ticket;
} Share;

_Static_assert(sizeof(Share) == SHARE_BYTES, "a share is one cache line");

static inline void deal_shares(const SharedLoop *loop, int64_t tasks) {
    for (int i = 0; i < loop->threads; i++) {
        atomic_store_explicit(&loop->shares[i].next, tasks * i / loop->threads, memory_order_relaxed);
        loop->shares[i].end = tasks * (i + 1) / loop->threads;
    }
}

/* Returns once no task of the SharedLoop is left to begin. */
static inline void work_on_shares(void *shared_loop, int thread) {
    const SharedLoop *loop = shared_loop;
    for (int i = 0; i < loop->threads; i++) {
        Share *share = &loop->shares[(thread + i) % loop->threads];
        if (share == loop->shares && loop->is_first_share_taken) continue;
        while (atomic_load_explicit(&share->next, memory_order_relaxed) < share->end) {
            int64_t begin = atomic_fetch_add_explicit(&share->next, loop->grain, memory_order_relaxed);
            if (begin < share->end)
                loop->work(loop->user, thread, begin, min_int(begin + loop->grain, share->end));
        }
    }
}
