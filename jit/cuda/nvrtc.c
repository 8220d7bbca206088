/* One compilation with NVRTC. */
#include "jit/cuda/nvrtc.h"

#include <string.h>

enum { NVRTC_INVALID_OPTION = 5 };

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
