/* Opening libLLVM. It is never closed, since it registers destructors that run at exit. */
#include "jit/llvm/api.h"

#include "jit/llvm/compile.h"
#include "jit/symbols.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#define LIBRARY_NAME "libLLVM.so.19.1"

static const SymbolPlace functions[] = {
#define LLVM(name) {"LLVM" #name, offsetof(Llvm, name)},
#include "jit/llvm/functions.def"
#undef LLVM
};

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
        if (!symbols_find(library, &(SymbolPlace){name}, 1, (void *)&initialize)) initialize();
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
    const char *missing = symbols_find(library, functions, COUNT_OF(functions), llvm);
    if (missing) {
        env_fail(arena->env, TJ_ERROR_BACKEND, "the LLVM library has no %s; LLVM 19 is needed", missing);
        return NULL;
    }
    register_targets(library);
    return llvm;
}
