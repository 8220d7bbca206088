/* Gives zlib the Env's allocator. */
#include "serialize/reading/inflating.h"

static void *allocate(void *env, unsigned count, unsigned size) {
    return env_alloc(env, count, size);
}

static void release(void *env, void *memory) {
    env_free(env, memory);
}

z_stream inflating_stream(Env *env) {
    return (z_stream){.zalloc = allocate, .zfree = release, .opaque = env};
}
