/* Opening a GPU, and its memory. */
#include "jit/cuda/gpu.h"

#include "jit/shared.h"

static void destroy_gpu(Shared *shared) {
    Gpu *gpu = (Gpu *)shared;
    if (gpu->context && gpu_enter(gpu, &gpu->env)) {
        for (int i = 0; i < gpu->modules.count; i++)
            gpu->driver.unload_module(gpu->modules.at[i]);
        gpu_leave(gpu);
    }
    if (gpu->context) gpu->driver.release_context(gpu->device);
    nvrtc_close(&gpu->nvrtc);
    driver_close(&gpu->driver);
    arena_free(&gpu->arena);
    pthread_mutex_destroy(&gpu->lock);
    tj_allocator allocator = gpu->env.allocator;
    allocator_release(&allocator, gpu);
}

static bool connect_gpu(Gpu *gpu, Env *env) {
    const Driver *driver = &gpu->driver;
    const char *doing = "opening the GPU";
    int count = 0, major = 0, minor = 0;
    if (!driver_open(&gpu->driver, env) || !gpu_ok(gpu, env, driver->device_count(&count), doing))
        return false;
    if (gpu->ordinal < 0 || gpu->ordinal >= count)
        return env_fail(env, TJ_ERROR_BACKEND, "there is no GPU %d: the NVIDIA driver finds %d", gpu->ordinal,
                        count);
    bool described =
        gpu_ok(gpu, env, driver->version(&gpu->driver_version), doing) &&
        gpu_ok(gpu, env, driver->device(&gpu->device, gpu->ordinal), doing) &&
        gpu_ok(gpu, env, driver->device_attribute(&major, CUDA_DEVICE_MAJOR, gpu->device), doing) &&
        gpu_ok(gpu, env, driver->device_attribute(&minor, CUDA_DEVICE_MINOR, gpu->device), doing) &&
        gpu_ok(gpu, env, driver->device_attribute(&gpu->processors, CUDA_DEVICE_PROCESSORS, gpu->device),
               doing);
    gpu->architecture = 10 * major + minor;
    return described && gpu_ok(gpu, env, driver->retain_context(&gpu->context, gpu->device), doing);
}

static Gpu *add_gpu(Jit *jit, Env *env, int ordinal) {
    Env owner = {.allocator = jit->env.allocator};
    Gpu *gpu = ENV_NEW(&owner, Gpu, 1);
    if (!gpu) {
        env_pass_on(env, &owner.error);
        return NULL;
    }
    shared_init(&gpu->shared, destroy_gpu);
    pthread_mutex_init(&gpu->lock, NULL);
    gpu->env.allocator = owner.allocator;
    gpu->arena.env = &gpu->env;
    gpu->ordinal = ordinal;
    gpu->next = jit->gpus;
    if (connect_gpu(gpu, env)) return jit->gpus = gpu;
    shared_release(&gpu->shared);
    return NULL;
}

Gpu *gpu_open(Jit *jit, Env *env, int ordinal) {
    pthread_mutex_lock(&jit->lock);
    Gpu *gpu = jit->gpus;
    while (gpu && gpu->ordinal != ordinal)
        gpu = gpu->next;
    if (!gpu) gpu = add_gpu(jit, env, ordinal);
    pthread_mutex_unlock(&jit->lock);
    return gpu;
}

void gpus_release(Gpu *first) {
    for (Gpu *gpu = first, *next; gpu; gpu = next) {
        next = gpu->next;
        shared_release(&gpu->shared);
    }
}

bool gpu_enter(Gpu *gpu, Env *env) {
    return gpu_ok(gpu, env, gpu->driver.push_context(gpu->context), "switching to the GPU");
}

void gpu_leave(Gpu *gpu) {
    CudaContext *left;
    gpu->driver.pop_context(&left);
}

void *gpu_allocate(Gpu *gpu, Env *env, size_t size) {
    if (!gpu_enter(gpu, env)) return NULL;
    void *memory = NULL;
    CudaResult result = gpu->driver.allocate(&memory, size ? size : 1);
    gpu_leave(gpu);
    if (result == CUDA_OK) return memory;
    Label doing = {0};
    label_append(&doing, "allocating %zu bytes on GPU %d", size, gpu->ordinal);
    gpu_ok(gpu, env, result, doing.text);
    return NULL;
}

void gpu_free(Gpu *gpu, void *memory) {
    if (!memory || gpu->driver.push_context(gpu->context) != CUDA_OK) return;
    gpu->driver.await_context();
    gpu->driver.release(memory);
    gpu_leave(gpu);
}

/* What keeps an array's data alive. */
typedef struct Allocation {
    Shared shared;
    Gpu *gpu;
    void *memory;
    tj_allocator allocator;
} Allocation;

static void destroy_allocation(Shared *shared) {
    Allocation *allocation = (Allocation *)shared;
    tj_allocator allocator = allocation->allocator;
    gpu_free(allocation->gpu, allocation->memory);
    shared_release(&allocation->gpu->shared);
    allocator_release(&allocator, allocation);
}

Array *gpu_array_new(Gpu *gpu, Env *env, tj_dtype dtype, int rank, const int64_t *shape) {
    Array draft;
    Allocation *allocation =
        array_borrow(&draft, env, dtype, rank, shape, NULL) ? ENV_NEW(env, Allocation, 1) : NULL;
    if (!allocation) return NULL;
    shared_init(&allocation->shared, destroy_allocation);
    allocation->gpu = (Gpu *)shared_retain(&gpu->shared);
    allocation->allocator = env->allocator;
    allocation->memory = gpu_allocate(gpu, env, array_bytes(&draft));
    Array *array = allocation->memory
                       ? array_wrap(env, dtype, rank, shape, allocation->memory, &allocation->shared)
                       : NULL;
    shared_release(&allocation->shared);
    if (array) array->device = TJ_CUDA;
    return array;
}

/* Gives `to`, or releases it. */
static Array *transfer(Gpu *gpu, Env *env, Array *to, const Array *from) {
    const Driver *driver = &gpu->driver;
    const char *doing = from->device ? "copying from the GPU" : "copying to the GPU";
    if (!to || !to->count) return to;
    bool done = gpu_enter(gpu, env);
    if (done) {
        done = (!from->device || gpu_ok(gpu, env, driver->await_context(), doing)) &&
               gpu_ok(gpu, env,
                      (from->device ? driver->download : driver->upload)(to->data, from->data,
                                                                         array_bytes(to), NULL),
                      doing) &&
               gpu_ok(gpu, env, driver->await_stream(NULL), doing);
        gpu_leave(gpu);
    }
    if (!done) array_release(to);
    return done ? to : NULL;
}

Array *jit_array_to_gpu(Jit *jit, Env *env, int gpu, const Array *array) {
    Gpu *opened = gpu_open(jit, env, gpu);
    return opened ? transfer(opened, env, gpu_array_new(opened, env, array->dtype, array->rank, array->shape),
                             array)
                  : NULL;
}

Array *jit_array_to_host(Env *env, const Array *array) {
    return transfer(((const Allocation *)array->owner)->gpu, env,
                    array_new(env, array->dtype, array->rank, array->shape), array);
}
