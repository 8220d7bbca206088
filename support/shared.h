/* Reference counts. A shared object starts with a Shared; any thread may retain or release it. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>

typedef struct Shared {
    atomic_long references;
    void (*destroy)(struct Shared *shared);
} Shared;

static inline void shared_init(Shared *shared, void (*destroy)(Shared *)) {
    atomic_init(&shared->references, 1);
    shared->destroy = destroy;
}

static inline Shared *shared_retain(Shared *shared) {
    if (shared) atomic_fetch_add_explicit(&shared->references, 1, memory_order_relaxed);
    return shared;
}

static inline void shared_release(Shared *shared) {
    if (shared && atomic_fetch_sub_explicit(&shared->references, 1, memory_order_acq_rel) == 1)
        shared->destroy(shared);
}

/* For the end of a constructor: gives the object if all went well, and otherwise releases it. */
static inline void *shared_keep_if(bool fine, void *object) {
    if (!fine) shared_release(object);
    return fine ? object : NULL;
}

static inline void shared_release_variable(const void *variable) {
    Shared *shared;
    memcpy(&shared, variable, sizeof shared);
    shared_release(shared);
}

/* Before a local pointer to a shared object: its reference is released on every way out of the block. */
#define AUTO_RELEASE __attribute__((cleanup(shared_release_variable), unused))
