/* The parts of the CUDA back end, put together. */
#include "jit/cuda/compile.h"
#include "jit/cuda/queue.h"
#include "jit/cuda/schedule.h"

/* A listing is for an A100, or from sm_90 on for an H100. */
enum { A100_PROCESSORS = 108, H100_PROCESSORS = 132, H100_ARCHITECTURE = 90 };
enum { BLOCK_ELEMENTS = 16 << 20 /* enough to keep every processor busy */ };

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

static void *allocate(const Device *device, Env *env, size_t size) {
    return gpu_allocate(device->handle, env, size);
}

static void release(const Device *device, Env *env, void *memory) {
    (void)env;
    gpu_free(device->handle, memory);
}

static void set_architecture(CudaTarget *cuda, int architecture) {
    LoweringTarget *lowering = &cuda->target.lowering;
    cuda->architecture = architecture;
    lowering->recomputes =
        architecture >= FIRST_TENSOR_ARCHITECTURE && !lowering->exact ? cuda_recomputes : NULL;
}

void cuda_target_init_offline(CudaTarget *cuda, Jit *jit, const CompileOptions *options) {
    *cuda = (CudaTarget){.target = {.lowering = {.adapt = cuda_adapt,
                                                 .contract = cuda_contract,
                                                 .keeps = cuda_keeps,
                                                 .lower_kept = cuda_lower_kept,
                                                 .schedule = schedule_kernel,
                                                 .plan_scatter = cuda_plan_scatter,
                                                 .algorithms = cuda_algorithms,
                                                 .exact = options->exact,
                                                 .block_elements = BLOCK_ELEMENTS,
                                                 .argument_alignment = VECTOR_BYTES},
                                    .device = {queue_run, allocate, release, &cuda_queue_hooks},
                                    .jit = jit,
                                    .describe = cuda_describe,
                                    .load = cuda_load,
                                    .list = cuda_list},
                         .processors =
                             options->architecture >= H100_ARCHITECTURE ? H100_PROCESSORS : A100_PROCESSORS,
                         .tf32 = options->exact ? TF32_NEVER : options->tf32};
    set_architecture(cuda, options->architecture ? options->architecture : FIRST_TENSOR_ARCHITECTURE);
}

bool cuda_target_init(CudaTarget *cuda, Env *env, Jit *jit, const CompileOptions *options) {
    cuda_target_init_offline(cuda, jit, options);
    if (!(cuda->gpu = gpu_open(jit, env, options->gpu))) return false;
    set_architecture(cuda, cuda->gpu->architecture);
    cuda->processors = cuda->gpu->processors;
    cuda->target.device.handle = cuda->gpu;
    label_append(&cuda->target.identity, "sm_%d, %d processors, TF32 choice %d%s", cuda->architecture,
                 cuda->processors, (int)cuda->tf32, options->exact ? ", exact" : "");
    return true;
}
