/* Running kernels on the pool's threads, and the memory for them. */
#include "runtime/program/device.h"

#include <sys/mman.h>

enum { HUGE_PAGE = 2 << 20 };

static bool run_on_pool(const Device *device, Queue *queue, const Work *work, const ProgramCheck **failed) {
    (void)queue;
    if (!may_be_shared(work, device->threads)) {
        *failed = run_tasks(work, device->library, 0, -1, 0, work->tasks);
        return !*failed;
    }
    /* Workers read this, so it has cache lines that the caller's stack does not write to. */
    struct {
        alignas(CACHE_LINE) Work work;
        CpuWork cpu;
    } shared;
    shared.work = *work;
    cpu_work_init(&shared.cpu, &shared.work, device->library);
    Pool *pool = device->handle;
    pool_run(pool, run_cpu_tasks, &shared.cpu, work->tasks,
             choose_grain(work, device->threads, pool_is_awake(pool)));
    *failed = shared.cpu.failed;
    return !*failed;
}

static void *allocate_on_host(const Device *device, Env *env, size_t size) {
    (void)device;
    if (size < HUGE_PAGE / 2) return env_alloc_aligned(env, size, CACHE_LINE);
    size = (size_t)round_up((int64_t)size, HUGE_PAGE);
    void *memory = env_alloc_aligned(env, size, HUGE_PAGE);
    if (memory) madvise(memory, size, MADV_HUGEPAGE);
    return memory;
}

static void release_on_host(const Device *device, Env *env, void *memory) {
    (void)device;
    env_free(env, memory);
}

Device cpu_device(Pool *pool, const LibraryFunction *library) {
    return (Device){run_on_pool, allocate_on_host, release_on_host, NULL, pool ? pool_size(pool) : 1,
                    pool,        library};
}
