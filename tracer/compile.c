/* Handing a graph to the back end of a device. */
#include "tracer/compile.h"

#include "jit/jit.h"
#include "runtime/interpreter.h"
#include "tracer/objects.h"

bool check_device(Env *env, tj_device device) {
    return (unsigned)device <= TJ_REFERENCE ||
           env_fail(env, TJ_ERROR_ARGUMENT, "%d is not a device", (int)device);
}

static Jit *context_jit(tj_context *context, Env *env) {
    pthread_mutex_lock(&context->lock);
    if (!context->jit)
        context->jit = jit_new(env, &(JitOptions){context->options.threads, context->options.cache_folder});
    Jit *jit = context->jit;
    pthread_mutex_unlock(&context->lock);
    return jit;
}

void release_compilers(tj_context *context) {
    if (context->jit) jit_release(context->jit);
}

static CompileOptions jit_options(const tj_compile_options *options) {
    return (CompileOptions){.exact = options->exact,
                            .verify = options->verify,
                            .profile = options->profile,
                            .vectors = options->vectors};
}

static bool check_cpu(Env *env, tj_device device) {
    if (device == TJ_REFERENCE)
        return env_fail(env, TJ_ERROR_ARGUMENT, "the reference interpreter has no kernels");
    return device == TJ_CPU || env_fail(env, TJ_ERROR_BACKEND, "this build has no CUDA back end");
}

Executable *compile_graph(tj_context *context, Env *env, const Graph *graph,
                          const tj_compile_options *options) {
    if (options->device == TJ_REFERENCE) return interpreter_new(env, graph);
    Jit *jit = check_cpu(env, options->device) ? context_jit(context, env) : NULL;
    CompileOptions chosen = jit_options(options);
    return jit ? jit_compile(jit, env, graph, &chosen) : NULL;
}

bool list_compiled(tj_context *context, const Graph *graph, const tj_compile_options *options,
                   tj_listing listing, Text *text) {
    Jit *jit = check_cpu(text->env, options->device) ? context_jit(context, text->env) : NULL;
    CompileOptions chosen = jit_options(options);
    if (!jit) return false;
    switch (listing) {
    case TJ_LISTING_KERNELS: return jit_list(jit, graph, &chosen, LIST_KERNELS, text);
    case TJ_LISTING_LLVM: return jit_list(jit, graph, &chosen, LIST_LLVM, text);
    case TJ_LISTING_ASSEMBLY: return jit_list(jit, graph, &chosen, LIST_ASSEMBLY, text);
    default:
        return env_fail(text->env, TJ_ERROR_ARGUMENT, "%d is not a listing of this device", (int)listing);
    }
}

bool profile_compiled(Executable *executable, const tj_compile_options *options, Arena *arena,
                      tj_kernel_profile **first) {
    KernelProfile *kernels;
    int count = check_cpu(arena->env, options->device) ? jit_profile(executable, arena, &kernels) : -1;
    tj_kernel_profile *list = count < 0 ? NULL : ARENA_NEW(arena, tj_kernel_profile, (size_t)count);
    if (!list) return false;
    for (int i = 0; i < count; i++) {
        const KernelProfile *kernel = &kernels[i];
        list[i] = (tj_kernel_profile){i + 1 < count ? &list[i + 1] : NULL,
                                      kernel->name,
                                      kernel->ops,
                                      kernel->module,
                                      kernel->calls,
                                      kernel->seconds,
                                      kernel->flops,
                                      kernel->bytes};
    }
    *first = count ? list : NULL;
    return true;
}
