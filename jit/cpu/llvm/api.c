/* Opening libLLVM. It is never closed, since it registers destructors that run at exit. */
#include "jit/cpu/llvm/api.h"

#include "jit/cpu/llvm/compile.h"
#include "jit/symbols.h"
#include "support/integers.h"
#include "support/resident.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    OLDEST_VERSION = 19,
    LAST_VERSION_SOUGHT = 40,
    FIRST_WITH_MINOR_IN_NAME = 18,
    FIRST_OLD_VERSION_SOUGHT = 11, /* only to say that it is too old */
};

static const SymbolPlace functions[] = {
#define LLVM(name) {"LLVM" #name, offsetof(Llvm, name)},
#include "jit/cpu/llvm/functions.def"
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

static void *open_library(const char *path) {
    return dlopen(path, RTLD_LAZY | RTLD_LOCAL | RTLD_NODELETE);
}

/* Where the loader looks, and in the active conda environment. */
static void *open_version(int version) {
    char name[32], path[PATH_MAX];
    (void)snprintf(name, sizeof name,
                   version < FIRST_WITH_MINOR_IN_NAME ? "libLLVM-%d.so.1" : "libLLVM.so.%d.1", version);
    void *library = open_library(name);
    const char *conda = secure_getenv("CONDA_PREFIX");
    if (library || !conda || conda[0] != '/') return library;
    return snprintf(path, sizeof path, "%s/lib/%s", conda, name) < (int)sizeof path ? open_library(path)
                                                                                    : NULL;
}

/* An LLVM older than the build's Clang cannot read the bitcode of ahead-of-time objects, so it comes last. */
static void *open_installed(void) {
    void *library = NULL;
    const int best = (int)max_int(BITCODE_VERSION, OLDEST_VERSION);
    for (int version = best; !library && version <= LAST_VERSION_SOUGHT; version++)
        library = open_version(version);
    for (int version = best - 1; !library && version >= FIRST_OLD_VERSION_SOUGHT; version--)
        library = open_version(version);
    return library;
}

/* Zero for a library that cannot tell, as LLVM before 16. */
static unsigned major_version(void *library) {
    unsigned major = 0;
    __typeof__(LLVMGetVersion) *get_version;
    if (!symbols_find(library, &(SymbolPlace){"LLVMGetVersion"}, 1, (void *)&get_version))
        get_version(&major, NULL, NULL);
    return major;
}

static Llvm *refuse(Env *env, const char *cause) {
    env_fail(
        env, TJ_ERROR_BACKEND,
        "compiling for the CPU needs LLVM %d or later (Debian's libllvm%d, or a path in TRACEJIT_LLVM): %s",
        OLDEST_VERSION, OLDEST_VERSION, cause);
    return NULL;
}

Llvm *llvm_open(Arena *arena) {
    const char *chosen = secure_getenv("TRACEJIT_LLVM");
    bool is_chosen = chosen && chosen[0];
    void *library = is_chosen ? open_library(chosen) : open_installed();
    if (!library) return refuse(arena->env, is_chosen ? dlerror() : "none is installed");
    Llvm *llvm = ARENA_NEW(arena, Llvm, 1);
    if (!llvm) return NULL;
    llvm->version = major_version(library);
    if (!llvm->version) return refuse(arena->env, "the library found is older than 16, or no LLVM");
    if (llvm->version < OLDEST_VERSION)
        return refuse(arena->env, arena_format(arena, "the library found is LLVM %u", llvm->version));
    const char *missing = symbols_find(library, functions, COUNT_OF(functions), llvm);
    if (missing) {
        env_fail(arena->env, TJ_ERROR_BACKEND,
                 "LLVM %u lacks %s; give the path of another version in TRACEJIT_LLVM", llvm->version,
                 missing);
        return NULL;
    }
    register_targets(library);
    /* Loading has mapped twice the pages that compiling reads. */
    llvm_drop_pages(llvm);
    return llvm;
}

void llvm_drop_pages(const Llvm *llvm) {
    const void *code;
    memcpy((void *)&code, (const void *)&llvm->ContextCreate, sizeof code);
    library_drop_pages(code);
}
