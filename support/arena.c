/* Bump allocation from chunks that grow with the arena. */
#include "support/arena.h"

#include <stdalign.h>
#include <stdio.h>
#include <string.h>

#ifdef __has_feature
#if __has_feature(address_sanitizer) && !defined(__SANITIZE_ADDRESS__)
#define __SANITIZE_ADDRESS__ 1 /* as GCC spells it */
#endif
#endif

#ifdef __SANITIZE_ADDRESS__
/* A chunk for each allocation lets the sanitizer see overruns. */
enum { SMALLEST_CHUNK = 0, LARGEST_CHUNK = 0 };
#else
enum { SMALLEST_CHUNK = 4 << 10, LARGEST_CHUNK = 256 << 10 };
#endif

struct ArenaChunk {
    struct ArenaChunk *previous;
    alignas(max_align_t) char memory[];
};

typedef struct ArenaReference {
    struct ArenaReference *previous;
    Shared *object;
} ArenaReference;

static bool add_chunk(Arena *arena, size_t least) {
    size_t size = arena->total + SMALLEST_CHUNK;
    if (size > LARGEST_CHUNK) size = LARGEST_CHUNK;
    if (size < least) size = least;
    struct ArenaChunk *chunk = env_alloc_aligned(arena->env, sizeof *chunk + size, alignof(max_align_t));
    if (!chunk) return false;
    chunk->previous = arena->chunks;
    arena->chunks = chunk;
    arena->next = chunk->memory;
    arena->end = chunk->memory + size;
    arena->total += size;
    return true;
}

void *arena_alloc(Arena *arena, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX / 2)
        return env_fail_null(arena->env, TJ_ERROR_MEMORY, "out of memory: %zu items of %zu bytes", count,
                             size);
    bytes = (bytes + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
    bool fits = arena->chunks && bytes <= (size_t)(arena->end - arena->next);
    if (!fits && !add_chunk(arena, bytes)) return NULL;
    char *memory = arena->next;
    arena->next += bytes;
    return memset(memory, 0, bytes);
}

void *arena_copy(Arena *arena, const void *items, size_t count, size_t size) {
    void *copy = arena_alloc(arena, count, size);
    if (copy && count) memcpy(copy, items, count * size);
    return copy;
}

char *arena_substring(Arena *arena, const char *start, size_t length) {
    char *copy = arena_alloc(arena, length + 1, 1);
    if (copy && length) memcpy(copy, start, length);
    return copy;
}

char *arena_string(Arena *arena, const char *string) {
    return string ? arena_substring(arena, string, strlen(string)) : NULL;
}

char *arena_vformat(Arena *arena, const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    int length = vsnprintf(NULL, 0, format, again);
    va_end(again);
    size_t size = length < 0 ? 1 : (size_t)length + 1;
    char *string = arena_alloc(arena, size, 1);
    if (string) (void)vsnprintf(string, size, format, arguments);
    return string;
}

char *arena_format(Arena *arena, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *string = arena_vformat(arena, format, arguments);
    va_end(arguments);
    return string;
}

void *arena_adopt(Arena *arena, void *object) {
    ArenaReference *reference = object ? ARENA_NEW(arena, ArenaReference, 1) : NULL;
    if (!reference) {
        shared_release(object);
        return NULL;
    }
    *reference = (ArenaReference){arena->references, object};
    arena->references = reference;
    return object;
}

void *arena_retain(Arena *arena, void *object) {
    return arena_adopt(arena, shared_retain(object));
}

void arena_object_destroy(Shared *shared) {
    Arena *arena = (Arena *)shared;
    arena_free(arena);
    env_free(arena->env, arena);
}

void *arena_object_new(Env *env, size_t size) {
    Arena *arena = env_alloc(env, 1, size);
    if (!arena) return NULL;
    shared_init(&arena->shared, arena_object_destroy);
    arena->env = env;
    return arena;
}

void arena_free(Arena *arena) {
    for (ArenaReference *reference = arena->references; reference; reference = reference->previous)
        shared_release(reference->object);
    while (arena->chunks) {
        struct ArenaChunk *chunk = arena->chunks;
        arena->chunks = chunk->previous;
        env_free(arena->env, chunk);
    }
    *arena = (Arena){.env = arena->env};
}
