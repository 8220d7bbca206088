#include "runtime/program/tasks.h"

#include "support/integers.h"

#include <stdatomic.h>

enum {
    MOST_ARGUMENTS = 640, /* more than the largest fused kernel can read */
    CYCLES_WORTH_WAKING = 40000,
    CYCLES_A_GRAIN = 16000,
    GRAINS_A_THREAD = 16,
    LEAST_ROLLING_TASKS = 32,
};

uint64_t unsigned_power(uint64_t base, uint64_t exponent) {
    uint64_t power = 1;
    for (; exponent; exponent >>= 1, base *= base)
        if (exponent & 1) power *= base;
    return power;
}

int64_t signed_power(int64_t base, int64_t exponent) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
    return (int64_t)unsigned_power((uint64_t)base, (uint64_t)exponent);
}

static const ProgramCheck *run_launch(const Work *work, const LibraryFunction *library,
                                      const ProgramLaunch *launch, int thread, int64_t begin, int64_t end) {
    void *arguments[MOST_ARGUMENTS], **next = arguments;
    FOR_EACH_ITEM (ProgramArgument, argument, work->program, launch->arguments) {
        char *start = work_argument(work, argument);
        *next++ = argument->is_scratch ? start + (size_t)thread * work->scratch_stride : start;
    }
    int64_t *sizes = __builtin_alloca((size_t)launch->slots.count * sizeof *sizes), *size = sizes;
    FOR_EACH_ITEM (int32_t, slot, work->program, launch->slots)
        *size++ = work->sizes[*slot];
    KernelFunction function;
    __builtin_memcpy((void *)&function, (const void *)&work->code[launch->kernel], sizeof function);
    int status = function(arguments, sizes, begin, end, library);
    return status ? &TABLE_ITEMS(work->program, ProgramCheck, launch->checks)[status - 1] : NULL;
}

static bool has_run_already(const ProgramLaunch *launch, int64_t last_task, int64_t task) {
    return launch->period > 1 && last_task >= 0 && last_task / launch->period == task / launch->period;
}

const ProgramCheck *run_tasks(const Work *work, const LibraryFunction *library, int thread, int64_t last_task,
                              int64_t begin, int64_t end) {
    Table launches = work->step->launches;
    /* The kernels of a step pass each task's data on through scratch, so none may follow one that failed. */
    int64_t together = launches.count == 1 ? end - begin : 1;
    for (int64_t task = begin; task < end; last_task = task, task += together) {
        int64_t number = work->step->rolls ? 2 * task + (task > begin) : task;
        FOR_EACH_ITEM (ProgramLaunch, launch, work->program, launches) {
            if (has_run_already(launch, last_task, task)) continue;
            const ProgramCheck *failed = run_launch(work, library, launch, thread, number, number + together);
            if (failed) return failed;
        }
    }
    return NULL;
}

void cpu_work_init(CpuWork *cpu, const Work *work, const LibraryFunction *library) {
    cpu->work = work;
    cpu->library = library;
    atomic_init(&cpu->failed, NULL);
    bool has_period = TABLE_ITEMS(work->program, ProgramLaunch, work->step->launches)->period > 1;
    cpu->remembered_threads = has_period ? MOST_REMEMBERED_THREADS : 0;
    for (int i = 0; i < cpu->remembered_threads; i++)
        cpu->last_tasks[i] = -1;
}

void run_cpu_tasks(void *cpu_work, int thread, int64_t begin, int64_t end) {
    CpuWork *cpu = cpu_work;
    bool remembers = thread < cpu->remembered_threads;
    const ProgramCheck *failed =
        run_tasks(cpu->work, cpu->library, thread, remembers ? cpu->last_tasks[thread] : -1, begin, end);
    if (remembers) cpu->last_tasks[thread] = failed ? -1 : end - 1;
    if (failed) cpu->failed = failed;
}

int64_t choose_grain(const Work *work, int threads, bool threads_are_awake) {
    double each = work->step->task_cycles;
    if (!may_be_shared(work, threads) ||
        (!threads_are_awake && each * (double)work->tasks < CYCLES_WORTH_WAKING))
        return work->tasks;
    /* Each run of rolling tasks starts by computing again what the run before it had in scratch. */
    if (work->step->rolls) {
        int64_t share = ceil_div(work->tasks, threads);
        return ceil_div(share, max_int(1, share / LEAST_ROLLING_TASKS));
    }
    int64_t fine = work->tasks / (GRAINS_A_THREAD * threads), worthwhile = (int64_t)(CYCLES_A_GRAIN / each);
    return max_int(1, min_int(ceil_div(work->tasks, threads), max_int(fine, worthwhile)));
}
