/* The parts of the CUDA back end, put together. */
#include "jit/cuda/compile.h"
#include "jit/cuda/queue.h"
#include "jit/cuda/schedule.h"

enum { TYPICAL_PROCESSORS = 108 };

static void schedule_kernel(const LoweringTarget *target, Kernel *k, Step *step) {
    const CudaTarget *cuda = (const CudaTarget *)target;
    Schedule *schedule = k->plan ? k->plan : ARENA_NEW(k->arena, Schedule, 1);
    if (!schedule) return;
    bool tiled = (schedule->kind == SCHEDULE_PRODUCT && schedule_product(cuda, k, schedule)) ||
                 (schedule->kind == SCHEDULE_ATTENTION && schedule_attention(cuda, k, schedule));
    if (!tiled) schedule_spread(cuda, k, schedule);
    k->plan = schedule;
    step->tasks = schedule->blocks;
}

static void *allocate(const Target *target, Env *env, size_t size) {
    return gpu_allocate(((const CudaTarget *)target)->gpu, env, size);
}

static void release(const Target *target, Env *env, void *memory) {
    (void)env;
    gpu_free(((const CudaTarget *)target)->gpu, memory);
}

void cuda_target_init_offline(CudaTarget *cuda, Jit *jit, const CompileOptions *options) {
    *cuda = (CudaTarget){.target = {.lowering = {.adapt = cuda_adapt,
                                                 .contract = cuda_contract,
                                                 .keeps = cuda_keeps,
                                                 .lower_kept = cuda_lower_kept,
                                                 .schedule = schedule_kernel,
                                                 .exact = options->exact},
                                    .jit = jit,
                                    .compile = cuda_compile,
                                    .list = cuda_list,
                                    .run = queue_run,
                                    .allocate = allocate,
                                    .release = release,
                                    .device = &cuda_queue_hooks},
                         .architecture =
                             options->architecture ? options->architecture : FIRST_TENSOR_ARCHITECTURE,
                         .processors = TYPICAL_PROCESSORS,
                         .tf32 = options->exact ? TF32_NEVER : options->tf32};
}

bool cuda_target_init(CudaTarget *cuda, Env *env, Jit *jit, const CompileOptions *options) {
    cuda_target_init_offline(cuda, jit, options);
    if (!(cuda->gpu = gpu_open(jit, env, options->gpu))) return false;
    cuda->architecture = cuda->gpu->architecture;
    cuda->processors = cuda->gpu->processors;
    return true;
}
