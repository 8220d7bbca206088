/* An arena hands out zeroed memory that is freed all at once. Start one with `Arena arena = {.env = env}`. */
#pragma once

#include "support/env.h"

typedef struct Arena {
    Env *env;
    struct ArenaChunk *chunks;
    char *next, *end;
    size_t total;
} Arena;

/* These return NULL only on failure, also for a count of zero. */
void *arena_alloc(Arena *arena, size_t count, size_t size);
void *arena_copy(Arena *arena, const void *items, size_t count, size_t size);
char *arena_substring(Arena *arena, const char *start, size_t length);
char *arena_format(Arena *arena, const char *format, ...) PRINTF_LIKE(2, 3);
char *arena_vformat(Arena *arena, const char *format, va_list arguments) PRINTF_LIKE(2, 0);
/* The copy of NULL is NULL, so that a string that may be absent needs no test. */
char *arena_string(Arena *arena, const char *string);

/* Frees everything; the arena can be used again. */
void arena_free(Arena *arena);

#define ARENA_NEW(arena, Type, count) ((Type *)arena_alloc(arena, count, sizeof(Type)))
