/* Handing a graph to the back end of a device. */
#include "tracer/core/backends.h"

#include "jit/jit.h"
#include "runtime/interpreter/interpreter.h"
#include "tracer/core/objects.h"

bool check_device(Env *env, tj_device device) {
    return (unsigned)device <= TJ_REFERENCE ||
           env_fail(env, TJ_ERROR_ARGUMENT, "%d is not a device", (int)device);
}

bool check_tf32(Env *env, tj_tf32 tf32) {
    return (unsigned)tf32 <= TJ_TF32_ALWAYS ||
           env_fail(env, TJ_ERROR_ARGUMENT, "%d is not a choice of TF32", (int)tf32);
}

static Jit *context_jit(tj_context *context, Env *env) {
    pthread_mutex_lock(&context->lock);
    if (!context->jit)
        context->jit =
            jit_new(env, &(JitOptions){context->options.threads, context->options.cache_folder,
                                       context->options.parallel_for, context->options.parallel_user,
                                       context->options.progress, context->options.progress_user});
    Jit *jit = context->jit;
    pthread_mutex_unlock(&context->lock);
    return jit;
}

Copiers context_copiers(tj_context *context) {
    Jit *jit = context_jit(context, &context->env);
    return jit ? (Copiers){pool_size(jit_pool(jit)), pool_parallel_for, jit_pool(jit)} : (Copiers){0};
}

void release_compilers(tj_context *context) {
    if (context->jit) jit_release(context->jit);
}

static CompileOptions jit_options(const tj_context *context, const tj_compile_options *options) {
    tj_tf32 tf32 = options->tf32 ? options->tf32 : context->options.tf32;
    return (CompileOptions){.exact = options->exact,
                            .verify = options->verify,
                            .profile = options->profile,
                            .vectors = options->vectors,
                            .cuda = options->device == TJ_CUDA,
                            .gpu = context->options.gpu,
                            .tf32 = tf32 == TJ_TF32_NEVER    ? TF32_NEVER
                                    : tf32 == TJ_TF32_ALWAYS ? TF32_ALWAYS
                                                             : TF32_CONVOLUTIONS,
                            .architecture = options->cuda_architecture,
                            .general = options->general,
                            .repeatable = options->repeatable};
}

static bool check_has_kernels(Env *env, tj_device device) {
    return device != TJ_REFERENCE ||
           env_fail(env, TJ_ERROR_ARGUMENT, "the reference interpreter has no kernels");
}

Array *array_to_gpu(tj_context *context, Env *env, const Array *array) {
    Jit *jit = context_jit(context, env);
    return jit ? jit_array_to_gpu(jit, env, context->options.gpu, array) : NULL;
}

Array *array_from_gpu(Env *env, const Array *array) {
    return jit_array_to_host(env, array);
}

bool tensor_send_to_gpu(Env *env, tj_tensor *tensor) {
    if (!tensor->on_gpu && tensor_materialize(env, tensor))
        tensor->on_gpu = array_to_gpu(tensor->context, env, tensor->array);
    return tensor->on_gpu != NULL;
}

Array *tensor_fetch_from_gpu(Env *env, tj_tensor *tensor) {
    Array *array = jit_array_to_host(env, tensor->on_gpu);
    if (!array) return NULL;
    array_release(tensor->array);
    tensor->newer_on_gpu = false;
    return tensor->array = array;
}

Executable *compile_graph(tj_context *context, Env *env, Graph *graph, const tj_compile_options *options,
                          bool packs_live_weights) {
    if (options->device == TJ_REFERENCE) return interpreter_new(env, graph);
    Jit *jit = context_jit(context, env);
    CompileOptions chosen = jit_options(context, options);
    chosen.packs_live_weights = packs_live_weights;
    if (jit) return jit_compile(jit, env, graph, &chosen);
    graph_free(graph);
    return NULL;
}

bool list_compiled(tj_context *context, const Graph *graph, const tj_compile_options *options,
                   tj_listing listing, Text *text) {
    Jit *jit = check_has_kernels(text->env, options->device) ? context_jit(context, text->env) : NULL;
    CompileOptions chosen = jit_options(context, options);
    if (!jit) return false;
    if (listing == TJ_LISTING_KERNELS) return jit_list(jit, graph, &chosen, LIST_KERNELS, text);
    if (!chosen.cuda && (listing == TJ_LISTING_LLVM || listing == TJ_LISTING_ASSEMBLY))
        return jit_list(jit, graph, &chosen, listing == TJ_LISTING_LLVM ? LIST_LLVM : LIST_ASSEMBLY, text);
    if (chosen.cuda && (listing == TJ_LISTING_CUDA || listing == TJ_LISTING_PTX))
        return jit_list(jit, graph, &chosen, listing == TJ_LISTING_CUDA ? LIST_CUDA : LIST_PTX, text);
    return env_fail(text->env, TJ_ERROR_ARGUMENT, "that is not a listing of this device, whose code is %s",
                    chosen.cuda ? "CUDA and PTX" : "LLVM IR and assembly");
}

bool compile_ahead(tj_context *context, const Graph *graph, const AotOptions *options, const char *path) {
    Jit *jit = context_jit(context, &context->env);
    return jit && aot_compile(jit, &context->env, graph, options, path);
}

bool profile_compiled(Executable *executable, const tj_compile_options *options, Arena *arena,
                      tj_kernel_profile **first) {
    KernelProfile *kernels;
    int count =
        check_has_kernels(arena->env, options->device) ? jit_profile(executable, arena, &kernels) : -1;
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
