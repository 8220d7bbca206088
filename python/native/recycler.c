/* An allocator that keeps large blocks for their next use. A training step frees its gradients and saved
 * tensors, and the next wants the same again; the C library would return them to the system, which then has
 * to clear each page anew. What is kept and what is in use together never exceed the most that has been in
 * use. */
#include "native.h"

#include <malloc.h>

enum { LEAST_KEPT_BYTES = 64 << 10, MOST_KEPT_BLOCKS = 1024 };

typedef struct Block {
    void *memory;
    size_t size;
} Block;

/* Nobody waits for the lock, so a fork cannot leave it in the way. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Block kept[MOST_KEPT_BLOCKS]; /* the oldest first */
static size_t kept_count;

static void remove_blocks(size_t first, size_t count) {
    kept_count -= count;
    memmove(&kept[first], &kept[first + count], (kept_count - first) * sizeof *kept);
}

static void free_oldest(size_t bytes) {
    size_t count = 0;
    for (size_t freed = 0; count < kept_count && freed < bytes; count++) {
        freed += kept[count].size;
        free(kept[count].memory);
    }
    remove_blocks(0, count);
}

static void *take_kept(size_t size, size_t alignment) {
    for (size_t i = kept_count; i-- > 0;) {
        Block block = kept[i];
        if (block.size < size || block.size - size > size / 16 || (uintptr_t)block.memory % alignment)
            continue;
        remove_blocks(i, 1);
        return block.memory;
    }
    free_oldest(size);
    return NULL;
}

static void *allocate(void *user, size_t size, size_t alignment) {
    (void)user;
    void *memory = NULL;
    if (size >= LEAST_KEPT_BYTES && pthread_mutex_trylock(&lock) == 0) {
        memory = take_kept(size, alignment);
        pthread_mutex_unlock(&lock);
    }
    if (memory) return memory;
    if (alignment <= _Alignof(max_align_t)) return malloc(size);
    return posix_memalign(&memory, alignment, size) == 0 ? memory : NULL;
}

static void release(void *user, void *memory) {
    (void)user;
    size_t size = malloc_usable_size(memory);
    if (size < LEAST_KEPT_BYTES || pthread_mutex_trylock(&lock) != 0) {
        free(memory);
        return;
    }
    if (kept_count == MOST_KEPT_BLOCKS) free_oldest(1);
    kept[kept_count++] = (Block){memory, size};
    pthread_mutex_unlock(&lock);
}

const tj_allocator recycler = {allocate, release};

void recycler_empty(void) {
    if (pthread_mutex_trylock(&lock) != 0) return;
    free_oldest(SIZE_MAX);
    pthread_mutex_unlock(&lock);
}
