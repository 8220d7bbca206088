/* Each kernel is a module of its own, so kernels compile in parallel and the cache serves every graph that
 * has one. */
#include "jit/cuda/compile.h"

#include "jit/shared.h"

#include <string.h>

enum { DEFAULT_SHARED_BYTES = 48 << 10 };

/* The making of one kernel. It has an Env to itself, since it may be on any thread. */
typedef struct Job {
    KernelSource source;
    Digest key;
    Env env;
    Text text, cubin; /* or PTX, which the driver compiles as it loads it */
    bool compiled;
    const CudaCode *code;
} Job;

typedef struct Jobs {
    const CudaTarget *cuda;
    Arena arena;
    VEC(Job *) all;
} Jobs;

static NvrtcOptions nvrtc_options(const CudaTarget *cuda, const Nvrtc *nvrtc, bool ptx) {
    return (NvrtcOptions){nvrtc->architecture, cuda->target.lowering.exact, ptx};
}

/* The name and the definition follow it, both terminated. */
typedef struct RecordHead {
    int threads, shared_bytes, checks, preludes;
} RecordHead;

bool cuda_describe(const void *target, Kernel *kernel, Text *record) {
    (void)target;
    KernelSource source;
    if (!kernel_source(kernel, &source)) return false;
    const Signature *s = &source.signature;
    RecordHead head = {s->threads, s->shared_bytes, s->checks, source.preludes};
    text_append(record, &head, sizeof head);
    text_append(record, source.name, strlen(source.name) + 1);
    text_append(record, source.definition, strlen(source.definition) + 1);
    return !env_failed(record->env);
}

static KernelSource recorded_source(const RecordHead *head) {
    const char *name = (const char *)(head + 1);
    return (KernelSource){
        name, name + strlen(name) + 1, head->preludes, {head->threads, head->shared_bytes, head->checks}};
}

static Job *add_job(Jobs *jobs, KernelSource source) {
    Job *job = ARENA_NEW(&jobs->arena, Job, 1);
    if (!job || !VEC_PUSH(&jobs->arena, &jobs->all, job)) return NULL;
    job->source = source;
    job->env.allocator = jobs->arena.env->allocator;
    job->text.env = job->cubin.env = &job->env;
    return job;
}

static bool add_jobs(Jobs *jobs, KernelBatch kernels) {
    for (int i = 0; i < kernels.count; i++)
        if (!add_job(jobs, recorded_source(kernel_record(kernels, i)))) return false;
    return true;
}

static void free_jobs(Jobs *jobs) {
    for (int i = 0; i < jobs->all.count; i++) {
        text_free(&jobs->all.at[i]->text);
        text_free(&jobs->all.at[i]->cubin);
    }
    arena_free(&jobs->arena);
}

/* The text names all that decides the cubin, so its digest is the key. */
static void make_cubin(const CudaTarget *cuda, Job *job) {
    const Gpu *gpu = cuda->gpu;
    const DiskCache *cache = &cuda->target.jit->cache;
    NvrtcOptions options = nvrtc_options(cuda, &gpu->nvrtc, gpu->nvrtc.gives_ptx);
    text_format(&job->text, "// NVRTC %d.%d, %s_%d%s\n", gpu->nvrtc.major, gpu->nvrtc.minor,
                options.ptx ? "compute" : "sm", options.architecture, options.exact ? ", exact" : "");
    put_prelude(&job->text, job->source.preludes);
    text_put(&job->text, job->source.definition);
    if (env_failed(&job->env)) return;
    job->key = digest_bytes(job->text.bytes, job->text.length);
    if ((job->code = map_get(&gpu->codes, &job->key, sizeof job->key))) return;
    Arena scratch = {.env = &job->env};
    CachedBytes cached = cache_read(cache, &scratch, CACHED_KERNEL, job->key);
    if (cached.bytes) text_append(&job->cubin, cached.bytes, cached.size);
    arena_free(&scratch);
    job->compiled =
        !cached.bytes && nvrtc_compile(&gpu->nvrtc, text_string(&job->text), options, &job->cubin);
    if (job->compiled)
        cache_write(cache, &job->env, CACHED_KERNEL, job->key, job->cubin.bytes, job->cubin.length);
}

static void make_cubins(void *user, int thread, int64_t begin, int64_t end) {
    (void)thread;
    const Jobs *jobs = user;
    for (int64_t i = begin; i < end; i++)
        make_cubin(jobs->cuda, jobs->all.at[i]);
}

static const CudaCode *load(Gpu *gpu, const Job *job) {
    const Driver *driver = &gpu->driver;
    const char *doing = "loading a kernel";
    Env *env = &gpu->env;
    Signature signature = job->source.signature;
    CudaCode *code = arena_copy(&gpu->arena, &(CudaCode){NULL, signature}, 1, sizeof *code);
    CudaModule *module = NULL;
    if (env_failed(env) || !VEC_RESERVE(&gpu->arena, &gpu->modules, gpu->modules.count + 1) ||
        !gpu_ok(gpu, env, driver->load_module(&module, text_string(&job->cubin)), doing))
        return NULL;
    gpu->modules.at[gpu->modules.count++] = module;
    if (!gpu_ok(gpu, env, driver->find_function(&code->function, module, job->source.name), doing))
        return NULL;
    if (signature.shared_bytes > DEFAULT_SHARED_BYTES &&
        !gpu_ok(gpu, env,
                driver->set_function_attribute(code->function, CUDA_FUNCTION_MOST_SHARED_BYTES,
                                               signature.shared_bytes),
                doing))
        return NULL;
    return map_put(&gpu->arena, &gpu->codes, &job->key, sizeof job->key, code) ? code : NULL;
}

/* With the GPU's lock held. Errors go to its Env. */
static bool finish_jobs(Jobs *jobs) {
    Gpu *gpu = jobs->cuda->gpu;
    Jit *jit = jobs->cuda->target.jit;
    if (!nvrtc_open(&gpu->nvrtc, &gpu->env, (NvrtcNeeds){gpu->architecture, gpu->driver_version}))
        return false;
    pool_run(jit->pool, make_cubins, jobs, jobs->all.count, 1);
    if (!gpu_enter(gpu, &gpu->env)) return false;
    for (int i = 0; i < jobs->all.count && !env_failed(&gpu->env); i++) {
        Job *job = jobs->all.at[i];
        if (env_failed(&job->env))
            env_pass_on(&gpu->env, &job->env.error);
        else if (!job->code)
            job->code = load(gpu, job);
    }
    gpu_leave(gpu);
    return !env_failed(&gpu->env);
}

bool cuda_load(const Target *target, Env *env, KernelBatch kernels, const void **code,
               ExecutableStats *stats) {
    Jobs jobs = {(const CudaTarget *)target, {.env = env}};
    Gpu *gpu = jobs.cuda->gpu;
    KernelSource copy_source;
    Job *copy = add_jobs(&jobs, kernels) && copy_kernel_source(&jobs.arena, &copy_source)
                    ? add_job(&jobs, copy_source)
                    : NULL;
    bool done = copy != NULL;
    pthread_mutex_lock(&gpu->lock);
    if (done && !finish_jobs(&jobs)) done = env_pass_on(env, &gpu->env.error);
    if (done && !gpu->copy_code) gpu->copy_code = copy->code;
    env_clear(&gpu->env);
    pthread_mutex_unlock(&gpu->lock);
    for (int i = 0; done && i < kernels.count; i++) {
        code[i] = jobs.all.at[i]->code;
        stats->kernels_compiled += jobs.all.at[i]->compiled;
    }
    free_jobs(&jobs);
    return done;
}

bool cuda_list(const Target *target, KernelBatch kernels, Listing listing, Text *text) {
    Jobs jobs = {(const CudaTarget *)target, {.env = text->env}};
    Text source = {.env = text->env}, *into = listing == LIST_CUDA ? text : &source;
    if (add_jobs(&jobs, kernels)) {
        int preludes = 0;
        for (int i = 0; i < jobs.all.count; i++)
            preludes |= jobs.all.at[i]->source.preludes;
        put_prelude(into, preludes);
        for (int i = 0; i < jobs.all.count; i++)
            text_put(into, jobs.all.at[i]->source.definition);
    }
    Nvrtc nvrtc = {0};
    if (listing == LIST_PTX && !env_failed(text->env) &&
        nvrtc_open(&nvrtc, text->env, (NvrtcNeeds){jobs.cuda->architecture}))
        nvrtc_compile(&nvrtc, text_string(&source), nvrtc_options(jobs.cuda, &nvrtc, true), text);
    nvrtc_close(&nvrtc);
    text_free(&source);
    free_jobs(&jobs);
    return !env_failed(text->env);
}
