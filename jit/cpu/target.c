/* Running kernels on the CPU's threads, and its memory. */
#include "jit/cpu/target.h"

#include "jit/cpu/library.h"
#include "jit/shared.h"
#include "support/integers.h"

#include <string.h>
#include <sys/mman.h>

enum {
    MOST_ARGUMENTS = 640, /* more than the largest fused kernel can read */
    HUGE_PAGE = 2 << 20,
    LEAST_SPLIT_BYTES = 256 << 10,
};

typedef struct Job {
    const Work *work;
    _Atomic(const Check *) failed;
} Job;

static void run_launch(Job *job, const Launch *launch, int thread, int64_t begin, int64_t end) {
    const Work *work = job->work;
    void *arguments[MOST_ARGUMENTS];
    for (int i = 0; i < launch->buffers.count; i++) {
        const Buffer *buffer = launch->buffers.at[i];
        arguments[i] = work->pointers[buffer->id];
        if (buffer->kind == BUFFER_SCRATCH)
            arguments[i] = (char *)arguments[i] + (size_t)thread * work->scratch_stride;
    }
    KernelFunction function;
    memcpy(&function, &launch->code, sizeof function);
    int status = function(arguments, work->sizes, begin, end, kernel_library);
    if (status) job->failed = &launch->checks[status - 1];
}

static void run_tasks(void *user, int thread, int64_t begin, int64_t end) {
    Job *job = user;
    const Step *step = job->work->step;
    if (step->launches.count == 1) {
        run_launch(job, &step->launches.at[0], thread, begin, end);
        return;
    }
    for (int64_t task = begin; task < end; task++)
        for (int i = 0; i < step->launches.count; i++)
            run_launch(job, &step->launches.at[i], thread, task, task + 1);
}

static bool run_on_cpu(const Target *target, Env *env, const Work *work, const Check **failed) {
    (void)env;
    Pool *pool = target->jit->pool;
    Job job = {work, NULL};
    double each = work->step->task_cycles, cycles = each * (double)work->tasks;
    if (cycles < CYCLES_WORTH_SHARING || (cycles < CYCLES_WORTH_WAKING && !pool_is_awake(pool))) {
        run_tasks(&job, 0, 0, work->tasks);
    } else {
        int64_t fine = work->tasks / (GRAINS_A_THREAD * pool_size(pool)), half = work->tasks / 2;
        pool_run(pool, run_tasks, &job, work->tasks,
                 max_int(1, min_int(half, max_int(fine, (int64_t)(CYCLES_A_GRAIN / each)))));
    }
    *failed = job.failed;
    return !*failed;
}

static void *allocate_on_cpu(const Target *target, Env *env, size_t size) {
    (void)target;
    if (size < HUGE_PAGE / 2) return env_alloc_aligned(env, size, CACHE_LINE);
    size = (size_t)round_up((int64_t)size, HUGE_PAGE);
    void *memory = env_alloc_aligned(env, size, HUGE_PAGE);
    if (memory) madvise(memory, size, MADV_HUGEPAGE);
    return memory;
}

static void release_on_cpu(const Target *target, Env *env, void *memory) {
    (void)target;
    env_free(env, memory);
}

bool cpu_target_init(CpuTarget *cpu, Env *env, Jit *jit, const CompileOptions *options) {
    cpu->target =
        (Target){.lowering = {cpu_adapt, cpu_contract, cpu_schedule, options->exact, cpu_keeps,
                              cpu_lower_kept, .calls_host = true, .least_split_bytes = LEAST_SPLIT_BYTES},
                 .jit = jit,
                 .scratch_copies = jit ? pool_size(jit->pool) : 1,
                 .compile = cpu_compile,
                 .list = cpu_list,
                 .run = run_on_cpu,
                 .allocate = allocate_on_cpu,
                 .release = release_on_cpu};
    return machine_for_host(&cpu->machine, env, options->vectors);
}
