/* Growable arrays that live in an arena. All zeros is an empty one. */
#pragma once

#include "support/arena.h"

#define VEC(Item)            \
    struct {                 \
        Item *at;            \
        int count, capacity; \
    }

/* Both give false when memory runs out. `vec` is evaluated more than once. */
#define VEC_RESERVE(arena, vec, wanted) \
    vec_reserve(arena, (void *)&(vec)->at, &(vec)->capacity, (int64_t)(wanted), sizeof *(vec)->at)
#define VEC_PUSH(arena, vec, ...)                                    \
    vec_pushed(VEC_RESERVE(arena, vec, (int64_t)(vec)->count + 1) && \
               ((vec)->at[(vec)->count] = (__VA_ARGS__), ++(vec)->count))

bool vec_reserve(Arena *arena, void *items, int *capacity, int64_t wanted, size_t item_size);

/* Lets a caller that checks the Env later drop the result without a warning. */
static inline bool vec_pushed(bool done) {
    return done;
}
