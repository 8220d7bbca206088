/* An Env is what fallible code runs in: an allocator, and the first error. A function that fails records
 * why and returns false or NULL. Later errors are dropped, since they mostly follow from the first.
 * An Env belongs to one thread at a time. */
#pragma once

#include <stdarg.h>
#include <tracejit/base.h>

#define PRINTF_LIKE(format_index, first_index) __attribute__((format(printf, format_index, first_index)))
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

enum { CACHE_LINE = 64 };

typedef struct Env {
    tj_allocator allocator;
    tj_error error;
} Env;

static inline bool env_failed(const Env *env) {
    return env->error.status != TJ_OK;
}

/* Always returns false, so that `return env_fail(...)` reads well. */
bool env_fail(Env *env, tj_status status, const char *format, ...) PRINTF_LIKE(3, 4);
/* The same for a function that returns a pointer. */
void *env_fail_null(Env *env, tj_status status, const char *format, ...) PRINTF_LIKE(3, 4);
bool env_vfail(Env *env, tj_status status, const char *format, va_list arguments) PRINTF_LIKE(3, 0);

/* Records an error that arose elsewhere, as in another Env; NULL and TJ_OK record nothing. Always returns
 * false. */
bool env_pass_on(Env *env, const tj_error *error);
/* For an attempt that is allowed to fail: passes its error on only if it ran out of memory. */
void env_pass_on_memory(Env *env, const tj_error *error);

/* Puts "PLACE: " before the recorded message, if there is one. Always returns false. */
bool env_locate(Env *env, const char *format, ...) PRINTF_LIKE(2, 3);
void env_clear(Env *env);

/* Zeroed memory for `count` items. */
void *env_alloc(Env *env, size_t count, size_t size);
/* Memory that is not zeroed. */
void *env_alloc_aligned(Env *env, size_t size, size_t alignment);
void env_free(Env *env, void *memory);
/* For objects that outlive the Env that made them, and keep a copy of its allocator. */
void allocator_release(const tj_allocator *allocator, void *memory);

#define ENV_NEW(env, Type, count) ((Type *)env_alloc(env, count, sizeof(Type)))
