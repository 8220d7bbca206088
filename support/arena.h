/* An arena hands out zeroed memory that is freed all at once, and holds references until then. Start one with
 * `Arena arena = {.env = env}`. */
#pragma once

#include "support/env.h"
#include "support/shared.h"

typedef struct Arena {
    Shared shared; /* counts the references to an object that starts with the arena */
    Env *env;
    struct ArenaChunk *chunks;
    char *next, *end;
    size_t total;
    struct ArenaReference *references;
} Arena;

/* These return NULL only on failure, also for a count of zero. */
void *arena_alloc(Arena *arena, size_t count, size_t size);
void *arena_copy(Arena *arena, const void *items, size_t count, size_t size);
char *arena_substring(Arena *arena, const char *start, size_t length);
char *arena_format(Arena *arena, const char *format, ...) PRINTF_LIKE(2, 3);
char *arena_vformat(Arena *arena, const char *format, va_list arguments) PRINTF_LIKE(2, 0);
/* The copy of NULL is NULL, so that a string that may be absent needs no test. */
char *arena_string(Arena *arena, const char *string);

/* The arena takes over the caller's reference to a shared object, also on failure, or takes one of its own.
 * Both return the object, which may be NULL, or NULL on failure. */
void *arena_adopt(Arena *arena, void *object);
void *arena_retain(Arena *arena, void *object);

/* A zeroed, shared object that starts with an Arena. Its last release frees both. */
void *arena_object_new(Env *env, size_t size);
void arena_object_destroy(Shared *shared);

/* Frees everything; the arena can be used again. */
void arena_free(Arena *arena);

/* Declares an arena that is freed on every way out of the block. */
#define SCRATCH_ARENA(name, in_env) Arena name __attribute__((cleanup(arena_free))) = {.env = (in_env)}

#define ARENA_NEW(arena, Type, count) ((Type *)arena_alloc(arena, count, sizeof(Type)))
/* A copy of one variable or compound literal. */
#define ARENA_KEEP(arena, ...) arena_copy(arena, &(__VA_ARGS__), 1, sizeof(__VA_ARGS__))
