/* The stand-in's driver API. Work is put off until the host waits for it. As with a real driver, a kernel's
 * fault shows at the next wait, and spoils the context for as long as anyone holds it. */
#include "jit/cuda/driver.h"
#include "tests/cuda/stand_in/machine.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DRIVER(field, symbol, parameters) CudaResult symbol parameters;
#include "jit/cuda/driver.def"
CudaResult cuStreamCreate(CudaStream **stream, unsigned flags);
CudaResult cuStreamDestroy_v2(CudaStream *stream);

enum { MOST_GPUS = 2, MOST_PUSHED = 8, MOST_ARGUMENTS = 512, DEFAULT_SHARED_BYTES = 48 << 10 };
enum { INVALID_IMAGE = 200, INVALID_CONTEXT = 201, NOT_FOUND = 500, LAUNCH_FAILED = 719 };

struct CudaContext {
    int gpu, holds;
    bool spoiled;
};

struct CudaNode {
    CudaNode *next;
    int place;
    CudaLaunch launch;
    uint64_t words[];
};

struct CudaGraph {
    CudaNode *first, *last;
};

struct CudaGraphInstance {
    CudaGraph copy;
};

/* An H100, but for its memory, which is the host's. */
StandIn stand_in = {.gpus = 1,
                    .architecture = 90,
                    .processors = 132,
                    .driver_version = 13000,
                    .nvrtc_version = 12990,
                    .oldest_compiled = 70,
                    .newest_compiled = 120,
                    .memory = (size_t)4 << 30};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static CudaContext contexts[MOST_GPUS];
static char fault_text[400];
static _Thread_local CudaContext *pushed[MOST_PUSHED];
static _Thread_local int depth;

/* ---- Most functions need a current context, and hold the lock. */

static CudaContext *current(void) {
    return depth && pushed[depth - 1]->holds ? pushed[depth - 1] : NULL;
}

static CudaResult unlocked(int result) {
    pthread_mutex_unlock(&lock);
    return (CudaResult)result;
}

#define ENTER()                \
    pthread_mutex_lock(&lock); \
    if (!current()) return unlocked(INVALID_CONTEXT)

/* For the functions that make something. */
#define ENTER_OR_REFUSE() \
    ENTER();              \
    if (++stand_in.calls == stand_in.refused_call) return unlocked(CUDA_OUT_OF_MEMORY)

static CudaResult made(const void *object) {
    stand_in.live_objects += object != NULL;
    return unlocked(object ? CUDA_OK : CUDA_OUT_OF_MEMORY);
}

static CudaResult freed(void *object) {
    stand_in.live_objects--;
    free(object);
    return unlocked(CUDA_OK);
}

/* ---- Devices and contexts */

CudaResult cuInit(unsigned flags) {
    return flags ? CUDA_INVALID_VALUE : stand_in.gpus ? CUDA_OK : CUDA_NO_DEVICE;
}

CudaResult cuDriverGetVersion(int *version) {
    *version = stand_in.driver_version;
    return CUDA_OK;
}

CudaResult cuGetErrorString(CudaResult result, const char **string) {
    *string = (int)result == LAUNCH_FAILED ? fault_text : "the stand-in driver refuses";
    return CUDA_OK;
}

CudaResult cuDeviceGetCount(int *count) {
    *count = stand_in.gpus;
    return CUDA_OK;
}

CudaResult cuDeviceGet(int *device, int ordinal) {
    *device = ordinal;
    return ordinal >= 0 && ordinal < stand_in.gpus && ordinal < MOST_GPUS ? CUDA_OK : CUDA_INVALID_VALUE;
}

CudaResult cuDeviceGetAttribute(int *value, int attribute, int device) {
    (void)device;
    *value = attribute == CUDA_DEVICE_MAJOR        ? stand_in.architecture / 10
             : attribute == CUDA_DEVICE_MINOR      ? stand_in.architecture % 10
             : attribute == CUDA_DEVICE_PROCESSORS ? stand_in.processors
                                                   : -1;
    return *value < 0 ? CUDA_INVALID_VALUE : CUDA_OK;
}

CudaResult cuDevicePrimaryCtxRetain(CudaContext **context, int device) {
    pthread_mutex_lock(&lock);
    *context = &contexts[device];
    if (!contexts[device].holds) contexts[device] = (CudaContext){device};
    contexts[device].holds++;
    return made(*context);
}

CudaResult cuDevicePrimaryCtxRelease_v2(int device) {
    pthread_mutex_lock(&lock);
    if (contexts[device].holds == 1) streams_finish_all();
    contexts[device].holds--;
    return freed(NULL);
}

CudaResult cuCtxPushCurrent_v2(CudaContext *context) {
    if (depth == MOST_PUSHED) return CUDA_INVALID_VALUE;
    pushed[depth++] = context;
    return CUDA_OK;
}

CudaResult cuCtxPopCurrent_v2(CudaContext **context) {
    if (depth == 0) return (CudaResult)INVALID_CONTEXT;
    *context = pushed[--depth];
    return CUDA_OK;
}

static CudaResult waited(void) {
    stand_in.waits++;
    return unlocked(current()->spoiled ? LAUNCH_FAILED : CUDA_OK);
}

CudaResult cuCtxSynchronize(void) {
    ENTER();
    streams_finish_all();
    return waited();
}

/* ---- Streams. One is only an address. */

CudaResult cuStreamCreate(CudaStream **stream, unsigned flags) {
    (void)flags;
    ENTER();
    return made(*stream = malloc(1));
}

CudaResult cuStreamSynchronize(CudaStream *stream) {
    ENTER();
    stream_finish(stream);
    return waited();
}

CudaResult cuStreamDestroy_v2(CudaStream *stream) {
    ENTER();
    stream_finish(stream);
    return freed(stream);
}

/* ---- Memory */

CudaResult cuMemAlloc_v2(void **memory, size_t size) {
    ENTER_OR_REFUSE();
    stand_in.allocations++;
    return size ? made(*memory = memory_allocate(size, current()->gpu)) : unlocked(CUDA_INVALID_VALUE);
}

CudaResult cuMemFree_v2(void *memory) {
    ENTER();
    return memory_release(memory) ? freed(NULL) : unlocked(CUDA_INVALID_VALUE);
}

CudaResult cuPointerGetAttribute(void *value, int attribute, const void *pointer) {
    ENTER();
    *(int *)value = memory_owner(pointer, 1);
    return unlocked(attribute == CUDA_POINTER_DEVICE && *(int *)value >= 0 ? CUDA_OK : CUDA_INVALID_VALUE);
}

typedef struct Transfer {
    Work work;
    void *to;
    const void *from;
    size_t size;
    char staged[]; /* the host's memory is read before an upload returns */
} Transfer;

static void run_transfer(Work *work) {
    const Transfer *t = (const Transfer *)work;
    memcpy(t->to, t->from, t->size);
}

static CudaResult transfer(void *to, const void *from, size_t size, CudaStream *stream, bool up) {
    ENTER();
    if (memory_owner(up ? to : from, size) != current()->gpu || memory_owner(up ? from : to, 1) >= 0)
        return unlocked(CUDA_INVALID_VALUE);
    Transfer *t = malloc(sizeof *t + (up ? size : 0));
    if (!t) return unlocked(CUDA_OUT_OF_MEMORY);
    *t = (Transfer){{.run = run_transfer}, to, up ? t->staged : from, size};
    if (up) memcpy(t->staged, from, size);
    stream_push(stream, &t->work);
    ++*(up ? &stand_in.uploads : &stand_in.downloads);
    return unlocked(CUDA_OK);
}

CudaResult cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t size, CudaStream *stream) {
    return transfer(to, from, size, stream, true);
}

CudaResult cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t size, CudaStream *stream) {
    return transfer(to, from, size, stream, false);
}

/* ---- Events */

struct CudaEvent {
    long mark; /* the number of the work that it was last recorded as */
};

CudaResult cuEventCreate(CudaEvent **event, unsigned flags) {
    ENTER_OR_REFUSE();
    return flags == CUDA_EVENT_UNTIMED ? made(*event = calloc(1, sizeof **event))
                                       : unlocked(CUDA_INVALID_VALUE);
}

CudaResult cuEventRecord(CudaEvent *event, CudaStream *stream) {
    ENTER();
    Work *mark = calloc(1, sizeof *mark);
    if (mark) event->mark = stream_push(stream, mark);
    return unlocked(mark ? CUDA_OK : CUDA_OUT_OF_MEMORY);
}

CudaResult cuStreamWaitEvent(CudaStream *stream, CudaEvent *event, unsigned flags) {
    ENTER();
    Work *wait = flags ? NULL : calloc(1, sizeof *wait);
    if (!wait) return unlocked(CUDA_INVALID_VALUE);
    wait->after = stand_in.ignores_events ? 0 : event->mark;
    stream_push(stream, wait);
    stand_in.event_waits++;
    return unlocked(CUDA_OK);
}

CudaResult cuEventDestroy_v2(CudaEvent *event) {
    ENTER();
    return freed(event);
}

/* ---- Modules. Each has one function, which is the module itself. */

CudaResult cuModuleLoadData(CudaModule **module, const void *image) {
    ENTER_OR_REFUSE();
    Module *loaded = module_new(image);
    if (!loaded) return unlocked(INVALID_IMAGE);
    loaded->gpu = current()->gpu;
    loaded->most_shared_bytes = DEFAULT_SHARED_BYTES;
    return made(*module = (CudaModule *)loaded);
}

CudaResult cuModuleUnload(CudaModule *module) {
    ENTER();
    streams_finish_all();
    module_free((Module *)module);
    return freed(NULL);
}

CudaResult cuModuleGetFunction(CudaFunction **function, CudaModule *module, const char *name) {
    *function = (CudaFunction *)module;
    return strcmp(((Module *)module)->name, name) == 0 ? CUDA_OK : (CudaResult)NOT_FOUND;
}

CudaResult cuFuncSetAttribute(CudaFunction *function, int attribute, int value) {
    if (attribute != CUDA_FUNCTION_MOST_SHARED_BYTES ||
        value > (stand_in.architecture < 80 ? 64 << 10 : MOST_SHARED_BYTES))
        return CUDA_INVALID_VALUE;
    ((Module *)function)->most_shared_bytes = value;
    return CUDA_OK;
}

/* ---- Launches */

/* Checks the launch, and copies its arguments. */
static bool accept(const CudaLaunch *launch, uint64_t *words) {
    const Module *module = (const Module *)launch->function;
    if (module->gpu != current()->gpu || launch->extra || module->argument_count > MOST_ARGUMENTS ||
        !launch->grid[0] || launch->grid[0] > INT32_MAX ||
        launch->grid[1] * launch->grid[2] * launch->block[1] * launch->block[2] != 1 || !launch->block[0] ||
        launch->block[0] % WARP_LANES || launch->block[0] > MOST_THREADS ||
        launch->block[0] > (unsigned)module->most_threads ||
        launch->shared_bytes > (unsigned)module->most_shared_bytes)
        return false;
    for (int i = 0; i < module->argument_count; i++)
        memcpy(&words[i], launch->arguments[i], sizeof *words);
    return true;
}

typedef struct Grid {
    Work work;
    CudaContext *context;
    CudaLaunch launch;
    uint64_t words[];
} Grid;

static void run_launch(Work *work) {
    const Grid *grid = (const Grid *)work;
    const CudaLaunch *launch = &grid->launch;
    const Module *module = (const Module *)launch->function;
    unsigned blocks = stand_in.most_blocks && launch->grid[0] > (unsigned)stand_in.most_blocks
                          ? (unsigned)stand_in.most_blocks
                          : launch->grid[0];
    if (grid->context->spoiled) return;
    const char *fault = module->entry || modules_build()
                            ? run_grid(module, blocks, launch->block[0], launch->shared_bytes, grid->words)
                            : "g++ is missing, or does not compile the kernels";
    if (fault) (void)snprintf(fault_text, sizeof fault_text, "%s", fault);
    grid->context->spoiled = fault != NULL;
}

static bool push_launch(const CudaLaunch *launch, const uint64_t *words, CudaStream *stream) {
    const Module *module = (const Module *)launch->function;
    size_t bytes = (size_t)module->argument_count * sizeof *words;
    stand_in.last_stream = stream;
    if (stand_in.on_launch) stand_in.on_launch(module->name, launch->grid[0]);
    if (stand_in.runs_nothing) return true;
    Grid *grid = malloc(sizeof *grid + bytes);
    if (!grid) return false;
    *grid = (Grid){{.run = run_launch}, current(), *launch};
    memcpy(grid->words, words, bytes);
    stream_push(stream, &grid->work);
    return true;
}

CudaResult cuLaunchKernel(CudaFunction *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                          unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                          CudaStream *stream, void **arguments, void **extra) {
    ENTER();
    CudaLaunch launch = {
        function, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes, arguments, extra};
    uint64_t words[MOST_ARGUMENTS];
    if (!accept(&launch, words)) return unlocked(CUDA_INVALID_VALUE);
    stand_in.launches++;
    return unlocked(push_launch(&launch, words, stream) ? CUDA_OK : CUDA_OUT_OF_MEMORY);
}

/* ---- Graphs. Only chains are accepted: in anything looser, kernels that share memory could overlap. */

static size_t node_size(const CudaLaunch *launch) {
    return sizeof(CudaNode) + (size_t)((const Module *)launch->function)->argument_count * sizeof(uint64_t);
}

static void append_node(CudaGraph *graph, CudaNode *node) {
    node->next = NULL;
    node->place = graph->last ? graph->last->place + 1 : 0;
    *(graph->last ? &graph->last->next : &graph->first) = node;
    graph->last = node;
}

CudaResult cuGraphCreate(CudaGraph **graph, unsigned flags) {
    ENTER_OR_REFUSE();
    return flags ? unlocked(CUDA_INVALID_VALUE) : made(*graph = calloc(1, sizeof **graph));
}

CudaResult cuGraphAddKernelNode(CudaNode **node, CudaGraph *graph, CudaNode *const *after, size_t after_count,
                                const CudaLaunch *launch) {
    ENTER_OR_REFUSE();
    if (after_count != (graph->last != NULL) || (after_count && after[0] != graph->last))
        return unlocked(CUDA_INVALID_VALUE);
    if (!(*node = malloc(node_size(launch)))) return unlocked(CUDA_OUT_OF_MEMORY);
    (*node)->launch = *launch;
    append_node(graph, *node);
    return unlocked(accept(launch, (*node)->words) ? CUDA_OK : CUDA_INVALID_VALUE);
}

CudaResult cuGraphInstantiateWithFlags(CudaGraphInstance **instance, CudaGraph *graph,
                                       unsigned long long flags) {
    ENTER_OR_REFUSE();
    *instance = flags ? NULL : calloc(1, sizeof **instance);
    for (const CudaNode *node = graph->first; *instance && node; node = node->next) {
        CudaNode *copy = malloc(node_size(&node->launch));
        if (!copy) return unlocked(CUDA_OUT_OF_MEMORY);
        append_node(&(*instance)->copy, memcpy(copy, node, node_size(&node->launch)));
    }
    return made(*instance);
}

CudaResult cuGraphExecKernelNodeSetParams(CudaGraphInstance *instance, CudaNode *node,
                                          const CudaLaunch *launch) {
    ENTER();
    CudaNode *own = instance->copy.first;
    while (own && own->place != node->place)
        own = own->next;
    if (!own || own->launch.function != launch->function || !accept(launch, own->words))
        return unlocked(CUDA_INVALID_VALUE);
    own->launch = *launch;
    stand_in.node_updates++;
    return unlocked(CUDA_OK);
}

CudaResult cuGraphLaunch(CudaGraphInstance *instance, CudaStream *stream) {
    ENTER();
    stand_in.graph_launches++;
    for (const CudaNode *node = instance->copy.first; node; node = node->next)
        if (!push_launch(&node->launch, node->words, stream)) return unlocked(CUDA_OUT_OF_MEMORY);
    return unlocked(CUDA_OK);
}

CudaResult cuGraphDestroy(CudaGraph *graph) {
    ENTER();
    for (CudaNode *node = graph->first, *next; node; node = next) {
        next = node->next;
        free(node);
    }
    return freed(graph);
}

CudaResult cuGraphExecDestroy(CudaGraphInstance *instance) {
    return cuGraphDestroy(&instance->copy);
}
