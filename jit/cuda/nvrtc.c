/* Finding NVRTC, and one compilation. */
#include "jit/cuda/nvrtc.h"

#include "jit/symbols.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

enum { NVRTC_INVALID_OPTION = 5, OPEN_FLAGS = RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE };

static void *find_library(Env *env) {
    static const char *const folders[] = {"", "/usr/local/cuda/lib64/"};
    static const char *const names[] = {"libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11.2"};
    const char *chosen = secure_getenv("TRACEJIT_NVRTC");
    if (chosen && chosen[0]) {
        void *library = dlopen(chosen, OPEN_FLAGS);
        if (!library)
            env_fail(env, TJ_ERROR_BACKEND, "CUDA needs NVRTC, which is missing: TRACEJIT_NVRTC: %s",
                     dlerror());
        return library;
    }
    for (int i = 0; i < COUNT_OF(folders) * COUNT_OF(names); i++) {
        Label path = {0};
        label_append(&path, "%s%s", folders[i / COUNT_OF(names)], names[i % COUNT_OF(names)]);
        void *library = dlopen(path.text, OPEN_FLAGS);
        if (library) return library;
    }
    env_fail(env, TJ_ERROR_BACKEND,
             "CUDA needs NVRTC, which is missing: install libnvrtc.so.13, .12 or .11.2, or name it in "
             "TRACEJIT_NVRTC");
    return NULL;
}

bool nvrtc_open(Nvrtc *nvrtc, Env *env) {
    static const SymbolPlace functions[] = {
#define NVRTC(field, symbol, parameters) {#symbol, offsetof(Nvrtc, field)},
#include "jit/cuda/nvrtc.def"
#undef NVRTC
    };
    if (nvrtc->library) return true;
    if (!(nvrtc->library = find_library(env))) return false;
    const char *missing = symbols_find(nvrtc->library, functions, COUNT_OF(functions), nvrtc);
    if (missing) {
        nvrtc_close(nvrtc);
        return env_fail(env, TJ_ERROR_BACKEND, "NVRTC is too old: it lacks %s", missing);
    }
    nvrtc->version(&nvrtc->major, &nvrtc->minor);
    return true;
}

void nvrtc_close(Nvrtc *nvrtc) {
    if (nvrtc->library) dlclose(nvrtc->library);
    nvrtc->library = NULL;
}

/* One of a program's products, for the caller to free. A text's size counts its terminator. */
static char *fetch(Env *env, NvrtcProgram *program, int (*measure)(NvrtcProgram *, size_t *),
                   int (*copy)(NvrtcProgram *, char *), size_t *size) {
    char *bytes = measure(program, size) == 0 ? ENV_NEW(env, char, *size + 1) : NULL;
    if (bytes && copy(program, bytes) == 0) return bytes;
    env_free(env, bytes);
    env_fail(env, TJ_ERROR_BACKEND, "NVRTC does not hand over its output");
    return NULL;
}

bool nvrtc_compile(const Nvrtc *nvrtc, const char *source, NvrtcOptions options, Text *result) {
    Env *env = result->env;
    NvrtcProgram *program = NULL;
    if (nvrtc->new_program(&program, source, "kernel.cu", 0, NULL, NULL) != 0)
        return env_fail(env, TJ_ERROR_BACKEND, "NVRTC cannot make a program");
    Label architecture = {0};
    label_append(&architecture, "--gpu-architecture=%s_%d", options.ptx ? "compute" : "sm",
                 options.architecture);
    const char *flags[] = {architecture.text, "--std=c++17", options.exact ? "--fmad=false" : "--fmad=true"};
    int status = nvrtc->compile(program, COUNT_OF(flags), flags);
    size_t size = 0;
    char *bytes = status        ? fetch(env, program, nvrtc->log_size, nvrtc->log, &size)
                  : options.ptx ? fetch(env, program, nvrtc->ptx_size, nvrtc->ptx, &size)
                                : fetch(env, program, nvrtc->cubin_size, nvrtc->cubin, &size);
    for (size_t end = bytes && status ? strlen(bytes) : 0; end && bytes[end - 1] == '\n'; end--)
        bytes[end - 1] = '\0';
    if (bytes && status)
        env_fail(env, TJ_ERROR_BACKEND, "NVRTC %d.%d %s sm_%d: %s", nvrtc->major, nvrtc->minor,
                 status == NVRTC_INVALID_OPTION ? "does not support" : "fails to compile a kernel for",
                 options.architecture, bytes);
    else if (bytes && options.ptx)
        text_put(result, bytes);
    else if (bytes)
        text_append(result, bytes, size);
    env_free(env, bytes);
    nvrtc->free_program(&program);
    return !env_failed(env);
}
