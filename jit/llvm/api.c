/* Opening libLLVM. It is never closed, since it registers destructors that run at exit. */
#include "jit/llvm/api.h"

#include "jit/llvm/compile.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LIBRARY_NAME "libLLVM.so.19.1"

static bool find_function(Env *env, void *library, const char *name, void *slot) {
    void *function = dlsym(library, name);
    memcpy(slot, &function, sizeof function);
    return function || env_fail(env, TJ_ERROR_BACKEND, "the LLVM library has no %s; LLVM 19 is needed", name);
}

/* LLVM's list of targets belongs to the process and has no lock of its own. */
static void register_targets(void *library) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static const char *const architectures[] = {"X86", "AArch64"};
    static const char *const parts[] = {"TargetInfo", "Target", "TargetMC", "AsmPrinter", "AsmParser"};
    pthread_mutex_lock(&lock);
    for (int i = 0; i < COUNT_OF(architectures) * COUNT_OF(parts); i++) {
        char name[64];
        (void)snprintf(name, sizeof name, "LLVMInitialize%s%s", architectures[i / COUNT_OF(parts)],
                       parts[i % COUNT_OF(parts)]);
        void (*initialize)(void);
        if (find_function(&(Env){0}, library, name, (void *)&initialize)) initialize();
    }
    pthread_mutex_unlock(&lock);
}

Llvm *llvm_open(Arena *arena) {
    const char *chosen = secure_getenv("TRACEJIT_LLVM");
    void *library =
        dlopen(chosen && chosen[0] ? chosen : LIBRARY_NAME, RTLD_LAZY | RTLD_LOCAL | RTLD_NODELETE);
    if (!library) {
        env_fail(arena->env, TJ_ERROR_BACKEND,
                 "compiling for the CPU needs LLVM 19 (Debian's libllvm19, or a path in TRACEJIT_LLVM): %s",
                 dlerror());
        return NULL;
    }
    Llvm *llvm = ARENA_NEW(arena, Llvm, 1);
    if (!llvm) return NULL;
#define LLVM(name) find_function(arena->env, library, "LLVM" #name, (void *)&llvm->name);
#include "jit/llvm/functions.def"
#undef LLVM
    if (env_failed(arena->env)) return NULL;
    register_targets(library);
    return llvm;
}
