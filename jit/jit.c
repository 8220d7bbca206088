/* The compiler's entry points, and the state that executables share. */
#include "jit/cpu/library.h"
#include "jit/cpu/target.h"
#include "jit/cuda/gpu.h"
#include "jit/cuda/target.h"
#include "jit/executable.h"
#include "jit/extents.h"
#include "jit/shared.h"
#include "runtime/lapack/lapack.h"
#include "runtime/quota.h"

static void destroy_jit(Shared *shared) {
    Jit *jit = (Jit *)shared;
    pool_free(jit->pool);
    cpu_unload_code(jit->cpu_code);
    gpus_release(jit->gpus);
    arena_free(&jit->arena);
    pthread_mutex_destroy(&jit->lock);
    tj_allocator allocator = jit->env.allocator;
    allocator_release(&allocator, jit);
}

Jit *jit_new(Env *env, const JitOptions *options) {
    Jit *jit = ENV_NEW(env, Jit, 1);
    if (!jit) return NULL;
    shared_init(&jit->shared, destroy_jit);
    pthread_mutex_init(&jit->lock, NULL);
    jit->env.allocator = env->allocator;
    jit->arena.env = &jit->env;
    jit->progress = options->progress;
    jit->progress_user = options->progress_user;
    int threads = options->threads > 0 ? options->threads : usable_threads();
    jit->pool = options->parallel_for
                    ? pool_borrow(&jit->env, threads, options->parallel_for, options->parallel_user)
                    : pool_new(&jit->env, threads);
    jit->cpu_functions = library_with_room(&jit->arena, LAPACK_FUNCTION_COUNT);
    if (jit->pool && jit->cpu_functions && cache_init(&jit->cache, &jit->arena, options->cache_folder))
        return jit;
    env_pass_on(env, &jit->env.error);
    jit_release(jit);
    return NULL;
}

void jit_release(Jit *jit) {
    if (jit) shared_release(&jit->shared);
}

Pool *jit_pool(const Jit *jit) {
    return jit->pool;
}

Executable *jit_compile(Jit *jit, Env *env, Graph *graph, const CompileOptions *options) {
    CudaTarget cuda;
    CpuTarget cpu;
    if (graph && options->cuda && cuda_target_init(&cuda, env, jit, options))
        return executable_new(env, &cuda.target, sizeof cuda, graph, options);
    if (graph && !options->cuda && cpu_target_init(&cpu, env, jit, options))
        return executable_new(env, &cpu.target, sizeof cpu, graph, options);
    graph_free(graph);
    return NULL;
}

bool jit_list(Jit *jit, const Graph *graph, const CompileOptions *options, Listing listing, Text *text) {
    if (options->cuda) {
        CudaTarget cuda;
        cuda_target_init_offline(&cuda, jit, options);
        return target_list(&cuda.target, graph, options, listing, text);
    }
    CpuTarget cpu;
    if (!cpu_target_init(&cpu, text->env, jit, options)) return false;
    cpu.target.lowering.shares_packings = has_dynamic_inputs(graph);
    return target_list(&cpu.target, graph, options, listing, text);
}

static bool annotate(Graph *graph, const PassOptions *options, Notes notes) {
    CpuTarget cpu;
    Arena scratch = {.env = graph_env(graph)};
    if (cpu_target_init(&cpu, scratch.env, NULL, &(CompileOptions){.exact = options->exact}) &&
        lower_prepare_graph(graph, &cpu.target.lowering, options->verify))
        lower_graph(graph, &cpu.target.lowering, &scratch, notes);
    arena_free(&scratch);
    return !env_failed(scratch.env);
}

static bool note_layout(Graph *graph, const PassOptions *options) {
    return annotate(graph, options, NOTES_LAYOUT);
}

static bool note_fusion(Graph *graph, const PassOptions *options) {
    return annotate(graph, options, NOTES_FUSION);
}

static bool note_memory(Graph *graph, const PassOptions *options) {
    return annotate(graph, options, NOTES_MEMORY);
}

Passes jit_passes(void) {
    static const Pass passes[] = {
        {"layout", "leaves primitive ops, and notes the order of each value's axes in memory", note_layout},
        {"fusion", "leaves primitive ops, and notes the kernels that compute each and why a value is stored",
         note_fusion},
        {"memory", "leaves primitive ops, and notes where each stored value lies and for how long",
         note_memory},
    };
    return (Passes){passes, COUNT_OF(passes)};
}
