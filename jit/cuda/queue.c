/* The order of things on a call's stream: host arrays go up, kernels run, results come down. The host waits
 * only when it needs something: a result, a size, a condition, or the outcome of a check. */
#include "jit/cuda/queue.h"

#include "jit/cuda/replay.h"
#include "jit/cuda/schedule.h"
#include "support/integers.h"

enum { COPY_BYTES_PER_BLOCK = 16 << 10 };

/* Room for an array that kernels cannot use where it is: on the host, or not aligned for wide loads. */
typedef struct Stage {
    void *memory;
    size_t capacity;
    const Array *result; /* which it is to be copied to, when the call is done */
} Stage;

struct Queue {
    Gpu *gpu;
    Env *env;
    const Program *program;
    Replayer replayer;
    CudaStream *stream;
    CudaEvent *done; /* follows the last call, if that is still `running` */
    bool running;
    void *failure; /* a word on the GPU, zero until a kernel fails a check */
    bool unchecked, failure_stale;
    bool must_wait; /* the call uses host memory or changes state, so it is over when it returns */
    bool results_on_gpu;
    VEC(Stage) stages;
    int stages_used;
};

static bool driver_did(const Queue *q, CudaResult result, const char *doing) {
    return gpu_ok(q->gpu, q->env, result, doing);
}

static void close_queue(Queue *q) {
    Gpu *gpu = q->gpu;
    gpu_free(gpu, q->failure);
    for (int i = 0; i < q->stages.count; i++)
        gpu_free(gpu, q->stages.at[i].memory);
    bool entered = gpu_enter(gpu, &(Env){0});
    if (q->done) gpu->driver.free_event(q->done);
    replayer_free(&q->replayer);
    if (entered) gpu_leave(gpu);
    env_free(q->env, q);
}

static Queue *open_queue(const Device *device, Env *env, const Program *program) {
    Gpu *gpu = device->handle;
    Queue *q = ENV_NEW(env, Queue, 1);
    if (!q) return NULL;
    *q = (Queue){gpu, env, program, {gpu, {.env = env}}, .failure_stale = true};
    if ((q->failure = gpu_allocate(gpu, env, sizeof(uint64_t))) && gpu_enter(gpu, env)) {
        driver_did(q, gpu->driver.new_event(&q->done, CUDA_EVENT_UNTIMED), "making an event");
        gpu_leave(gpu);
    }
    if (q->done) return q;
    close_queue(q);
    return NULL;
}

static bool upload(Queue *q, void *to, const void *from, size_t size) {
    q->must_wait = true;
    return size == 0 ||
           (replayer_send(&q->replayer, q->stream) &&
            driver_did(q, q->gpu->driver.upload(to, from, size, q->stream), "copying to the GPU"));
}

static bool download(Queue *q, void *to, const void *from, size_t size) {
    q->must_wait = true;
    return size == 0 ||
           (replayer_send(&q->replayer, q->stream) &&
            driver_did(q, q->gpu->driver.download(to, from, size, q->stream), "copying from the GPU"));
}

static bool begin(Queue *q, const Call *call) {
    static const uint64_t no_failure = 0;
    if (!gpu_enter(q->gpu, q->env)) return false;
    CudaStream *earlier = q->stream;
    q->stream = call->stream;
    q->results_on_gpu = call->results_on_gpu;
    q->must_wait = call->waits || q->program->last_stop < q->program->steps.count;
    q->stages_used = 0;
    /* The frame's memory may still be in use on another stream. A stream's handle says too little: it may be
     * a new one at an old address, or the one that means each thread's own. */
    bool ready =
        (!q->running || (!earlier && !q->stream) ||
         driver_did(q, q->gpu->driver.follow_event(q->stream, q->done, 0), "waiting for the last call")) &&
        (!q->failure_stale || upload(q, q->failure, &no_failure, sizeof no_failure));
    if (ready) q->failure_stale = false;
    if (!ready) gpu_leave(q->gpu);
    return ready;
}

static bool copy(Queue *q, void *to, const void *from, size_t size) {
    if (size == 0) return true;
    Word *words = replayer_note(&q->replayer, q->stream, q->gpu->copy_code,
                                ceil_div((int64_t)size, COPY_BYTES_PER_BLOCK), 3);
    if (!words) return false;
    words[0].pointer = to;
    words[1].pointer = from;
    words[2].number = (int64_t)size;
    return true;
}

bool queue_run(const Device *device, Queue *q, const Work *work, const ProgramCheck **failed) {
    (void)device, (void)failed;
    const ProgramLaunch *launch = TABLE_ITEMS(work->program, ProgramLaunch, work->step->launches);
    const CudaCode *code = work->code[launch->kernel];
    const Signature *signature = &code->signature;
    Word *word = replayer_note(&q->replayer, q->stream, code, work->tasks,
                               launch->arguments.count + launch->slots.count + 2 * signature->checks);
    if (!word) return false;
    FOR_EACH_ITEM (ProgramArgument, argument, work->program, launch->arguments)
        word++->pointer = work_argument(work, argument);
    FOR_EACH_ITEM (int32_t, slot, work->program, launch->slots)
        word++->number = work->sizes[*slot];
    if (!signature->checks) return true;
    word[0].pointer = q->failure;
    word[1].number = program_step_number(work->program, work->step);
    q->unchecked = true;
    return true;
}

/* `failure` is as `fail` in scalars.cuh makes it. */
static bool report_failure(const Queue *q, uint64_t failure) {
    const Program *program = q->program;
    const ProgramLaunch *launch =
        TABLE_ITEMS(program, ProgramLaunch, program_step(program, (int)(failure >> 32))->launches);
    const ProgramCheck *check = &TABLE_ITEMS(program, ProgramCheck, launch->checks)[(uint32_t)failure - 1];
    return env_fail(q->env, (tj_status)check->status, "%s", program_string(program, check->message));
}

static bool wait_for_all(Queue *q) {
    uint64_t failure = 0;
    bool done = replayer_send(&q->replayer, q->stream) &&
                (!q->unchecked || download(q, &failure, q->failure, sizeof failure)) &&
                driver_did(q, q->gpu->driver.await_stream(q->stream), "running kernels");
    q->failure_stale |= !done || failure;
    q->unchecked = false;
    return done && (!failure || report_failure(q, failure));
}

static bool settle(Queue *q) {
    return !q->unchecked || wait_for_all(q);
}

static bool read_bytes(Queue *q, void *to, const void *from, size_t size) {
    return download(q, to, from, size) && wait_for_all(q);
}

static bool is_on_this_gpu(Queue *q, const Array *array) {
    int ordinal = -1;
    if (q->gpu->driver.pointer_attribute(&ordinal, CUDA_POINTER_DEVICE, array->data) != CUDA_OK)
        return env_fail(q->env, TJ_ERROR_ARGUMENT,
                        "it is said to be on the GPU, but CUDA does not know its address");
    return ordinal == q->gpu->ordinal ||
           env_fail(q->env, TJ_ERROR_ARGUMENT, "it is on GPU %d, but the function is on GPU %d", ordinal,
                    q->gpu->ordinal);
}

static Stage *next_stage(Queue *q, size_t size) {
    if (q->stages_used == q->stages.count && !VEC_PUSH(&q->replayer.arena, &q->stages, (Stage){0}))
        return NULL;
    Stage *stage = &q->stages.at[q->stages_used];
    if (size > stage->capacity) {
        gpu_free(q->gpu, stage->memory);
        stage->memory = gpu_allocate(q->gpu, q->env, size);
        stage->capacity = stage->memory ? size : 0;
    }
    q->stages_used += stage->memory != NULL;
    return stage->memory ? stage : NULL;
}

static void *place(Queue *q, const Array *array, bool is_result) {
    size_t size = array_bytes(array);
    if (size == 0) return q->failure; /* never touched */
    if (array->device && !array->owner && !is_on_this_gpu(q, array)) return NULL;
    if (array->device && (uintptr_t)array->data % VECTOR_BYTES == 0) return array->data;
    Stage *stage = next_stage(q, size);
    if (!stage) return NULL;
    stage->result = is_result ? array : NULL;
    return is_result || (array->device ? copy : upload)(q, stage->memory, array->data, size) ? stage->memory
                                                                                             : NULL;
}

static Array *new_result(Queue *q, tj_dtype dtype, int rank, const int64_t *shape, Env *env) {
    return q->results_on_gpu ? gpu_array_new(q->gpu, env, dtype, rank, shape)
                             : array_new(env, dtype, rank, shape);
}

static bool deliver_results(Queue *q) {
    for (int i = 0; i < q->stages_used; i++) {
        const Array *result = q->stages.at[i].result;
        if (result &&
            !(result->device ? copy : download)(q, result->data, q->stages.at[i].memory, array_bytes(result)))
            return false;
    }
    return true;
}

static bool end(Queue *q, bool done) {
    const Driver *driver = &q->gpu->driver;
    done = done && deliver_results(q);
    q->running = done && !q->must_wait && !q->unchecked;
    if (q->running)
        done = replayer_send(&q->replayer, q->stream) &&
               driver_did(q, driver->record_event(q->done, q->stream), "recording an event");
    else
        done = done && wait_for_all(q);
    if (!done) {
        /* The caller may free its arrays once it has the error. */
        replayer_discard(&q->replayer);
        driver->await_stream(q->stream);
        q->failure_stale |= q->unchecked;
        q->unchecked = q->running = false;
    }
    gpu_leave(q->gpu);
    return done;
}

const QueueHooks cuda_queue_hooks = {.open = open_queue,
                                     .close = close_queue,
                                     .begin = begin,
                                     .end = end,
                                     .place = place,
                                     .new_result = new_result,
                                     .upload = upload,
                                     .copy = copy,
                                     .read = read_bytes,
                                     .settle = settle,
                                     .wait = wait_for_all};
