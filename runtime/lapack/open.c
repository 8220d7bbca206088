/* Finding LAPACK. */
#include "runtime/lapack/lapack.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define SYSTEM_LIBRARY "liblapack.so.3"

/* NULL if the user made no choice. */
static const char *chosen_library(void) {
    const char *chosen = secure_getenv("TRACEJIT_LAPACK");
    return chosen && chosen[0] ? chosen : NULL;
}

static bool is_declined(const char *chosen) {
    return chosen && strcmp(chosen, "none") == 0;
}

static LapackFunction find_function(void *library, const char *name) {
    void *address = dlsym(library, name);
    LapackFunction function;
    memcpy((void *)&function, (const void *)&address, sizeof address);
    return function;
}

static bool is_loaded(const char *name) {
    void *library = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
    if (library) dlclose(library);
    return library != NULL;
}

/* OpenBLAS would split each matrix among as many threads as there are cores, beside ours and whatever limit
 * those were given, and its rounding depends on their number. */
static void keep_to_one_thread(void *library) {
    LapackFunction threading = find_function(library, "openblas_get_parallel");
    LapackFunction set_threads = find_function(library, "openblas_set_num_threads");
    if (set_threads && openblas_threading(threading) == OPENBLAS_PTHREADS && !getenv("OPENBLAS_NUM_THREADS"))
        ((void (*)(int))set_threads)(1);
}

/* A library that the host loaded keeps the host's settings. The lock holds other callers back until one that
 * is new has ours. */
static void *open_library(const char *name) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    bool is_new = !is_loaded(name) && !is_loaded("libopenblas.so.0");
    void *library = dlopen(name, RTLD_LAZY | RTLD_LOCAL | RTLD_NODELETE);
    if (library && is_new) keep_to_one_thread(library);
    pthread_mutex_unlock(&lock);
    return library;
}

bool lapack_leaves_to_loop(Op op) {
    if (!op_is(op, OP_LAPACK) || !op_table[op].rules->decompose) return false;
    const char *chosen = chosen_library();
    if (chosen) return is_declined(chosen);
    void *library = open_library(SYSTEM_LIBRARY);
    if (library) dlclose(library);
    return library == NULL;
}

static bool refuse(Env *env, const char *op, const char *cause) {
    return env_fail(env, TJ_ERROR_BACKEND,
                    "%s needs LAPACK (Debian's libopenblas0-pthread, or a path in TRACEJIT_LAPACK): %s", op,
                    cause);
}

bool lapack_open(Env *env, const char *op, LapackFunction functions[LAPACK_FUNCTION_COUNT]) {
    static const char *const names[] = {
#define LAPACK_FUNCTION(name, parameters) #name "_",
#include "runtime/lapack/functions.def"
#undef LAPACK_FUNCTION
    };
    const char *chosen = chosen_library();
    if (is_declined(chosen)) return refuse(env, op, "TRACEJIT_LAPACK is \"none\"");
    void *library = open_library(chosen ? chosen : SYSTEM_LIBRARY);
    if (!library) return refuse(env, op, dlerror());
    functions[LAPACK_THREADING] = find_function(library, "openblas_get_parallel");
    bool found = true;
    for (int i = 0; found && i < COUNT_OF(names); i++)
        found = (functions[i] = find_function(library, names[i])) || refuse(env, op, dlerror());
    dlclose(library);
    return found;
}
