/* Finding LAPACK. */
#include "runtime/lapack/lapack.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

static bool refuse(Env *env, const char *op) {
    return env_fail(env, TJ_ERROR_BACKEND,
                    "%s needs LAPACK (Debian's liblapack3, or a path in TRACEJIT_LAPACK): %s", op, dlerror());
}

bool lapack_open(Env *env, const char *op, LapackFunction functions[LAPACK_FUNCTION_COUNT]) {
    static const char *const names[] = {
#define LAPACK_FUNCTION(name, parameters) #name "_",
#include "runtime/lapack/functions.def"
#undef LAPACK_FUNCTION
    };
    const char *chosen = secure_getenv("TRACEJIT_LAPACK");
    void *library =
        dlopen(chosen && chosen[0] ? chosen : "liblapack.so.3", RTLD_LAZY | RTLD_LOCAL | RTLD_NODELETE);
    if (!library) return refuse(env, op);
    bool found = true;
    for (int i = 0; found && i < LAPACK_FUNCTION_COUNT; i++) {
        void *address = dlsym(library, names[i]);
        memcpy((void *)&functions[i], (const void *)&address, sizeof address);
        found = address || refuse(env, op);
    }
    dlclose(library);
    return found;
}
