/* The working memory of calls that may run at once. There are as many frames as there have been such calls,
 * and one is taken without a lock. A frame starts with a PooledFrame. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

typedef struct PooledFrame {
    struct PooledFrame *next;
    atomic_bool busy;
} PooledFrame;

/* NULL is an empty one. Frames only ever join it, so it can be walked at any time. */
typedef _Atomic(PooledFrame *) FramePool;

/* NULL if all are in use. */
static inline void *frame_pool_take(FramePool *pool) {
    for (PooledFrame *frame = atomic_load_explicit(pool, memory_order_acquire); frame; frame = frame->next)
        if (!atomic_load_explicit(&frame->busy, memory_order_relaxed) &&
            !atomic_exchange_explicit(&frame->busy, true, memory_order_acquire))
            return frame;
    return NULL;
}

/* The new frame is in use by the caller. */
static inline void frame_pool_add(FramePool *pool, PooledFrame *frame) {
    atomic_init(&frame->busy, true);
    frame->next = atomic_load(pool);
    while (!atomic_compare_exchange_weak(pool, &frame->next, frame)) {
    }
}

static inline void frame_pool_give_back(PooledFrame *frame) {
    atomic_store_explicit(&frame->busy, false, memory_order_release);
}
