/* Errors and allocation. */
#include "support/env.h"

#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool env_vfail(Env *env, tj_status status, const char *format, va_list arguments) {
    if (env_failed(env)) return false;
    env->error.status = status;
    (void)vsnprintf(env->error.message, sizeof env->error.message, format, arguments);
    return false;
}

bool env_fail(Env *env, tj_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    env_vfail(env, status, format, arguments);
    va_end(arguments);
    return false;
}

void *env_fail_null(Env *env, tj_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    env_vfail(env, status, format, arguments);
    va_end(arguments);
    return NULL;
}

bool env_pass_on(Env *env, const tj_error *error) {
    if (error && error->status != TJ_OK) env_fail(env, error->status, "%s", error->message);
    return false;
}

void env_pass_on_memory(Env *env, const tj_error *error) {
    if (error->status == TJ_ERROR_MEMORY) env_pass_on(env, error);
}

bool env_locate(Env *env, const char *format, ...) {
    if (!env_failed(env)) return false;
    char place[512];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(place, sizeof place, format, arguments);
    va_end(arguments);
    tj_error cause = env->error;
    env_clear(env);
    return env_fail(env, cause.status, "%s: %s", place, cause.message);
}

void env_clear(Env *env) {
    env->error.status = TJ_OK;
    env->error.message[0] = '\0';
}

void *env_alloc_aligned(Env *env, size_t size, size_t alignment) {
    if (size == 0) size = 1;
    if (alignment < sizeof(void *)) alignment = sizeof(void *);
    void *memory = NULL;
    if (size <= PTRDIFF_MAX) {
        if (env->allocator.allocate)
            memory = env->allocator.allocate(env->allocator.user, size, alignment);
        else if (posix_memalign(&memory, alignment, size) != 0)
            memory = NULL;
    }
    if (!memory) env_fail(env, TJ_ERROR_MEMORY, "out of memory: %zu bytes were refused", size);
    return memory;
}

void *env_alloc(Env *env, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes)) bytes = SIZE_MAX;
    void *memory = env_alloc_aligned(env, bytes, alignof(max_align_t));
    return memory ? memset(memory, 0, bytes) : NULL;
}

void allocator_release(const tj_allocator *allocator, void *memory) {
    if (!memory) return;
    if (allocator->allocate)
        allocator->release(allocator->user, memory);
    else
        free(memory);
}

void env_free(Env *env, void *memory) {
    allocator_release(&env->allocator, memory);
}
