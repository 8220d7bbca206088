/* Growth of vectors. */
#include "support/vec.h"

#include <limits.h>
#include <string.h>

bool vec_reserve(Arena *arena, void *items, int *capacity, int64_t wanted, size_t item_size) {
    if (wanted <= *capacity) return true;
    if (wanted > INT_MAX / 2)
        return env_fail(arena->env, TJ_ERROR_LIMIT, "a list has more than %d items", INT_MAX / 2);
    int grown = *capacity < 2 ? 4 : 2 * *capacity;
    if (grown < wanted) grown = (int)wanted;
    void *old, *fresh = arena_alloc(arena, (size_t)grown, item_size);
    if (!fresh) return false;
    memcpy(&old, items, sizeof old);
    if (*capacity) memcpy(fresh, old, (size_t)*capacity * item_size);
    memcpy(items, &fresh, sizeof fresh);
    *capacity = grown;
    return true;
}
