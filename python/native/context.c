/* A context, who may use it when, and the functions that start from one. */
#include "native.h"

#include <dlfcn.h>

/* ---- Taking turns */

static void free_abandoned(Context *self) {
    while (self->abandoned_count)
        tj_function_free(self->abandoned[--self->abandoned_count]);
}

void context_enter(Context *self) {
    if (pthread_rwlock_trywrlock(&self->lock) != 0) WITHOUT_GIL(pthread_rwlock_wrlock(&self->lock));
    free_abandoned(self);
    self->scope = tj_scope_begin(self->context);
}

PyObject *context_leave(Context *self, PyObject *result) {
    const tj_error *failure = tj_context_error(self->context);
    tj_error error = failure ? *failure : (tj_error){TJ_OK};
    tj_clear_error(self->context);
    tj_scope_end(self->scope, NULL);
    pthread_rwlock_unlock(&self->lock);
    if (!error.status) return result;
    Py_XDECREF(result);
    return PyErr_Occurred() ? NULL : raise_error(&error);
}

/* The collector may drop a function while this very thread has the context, so this never waits. Without
 * memory for the list, the function lasts as long as the context. */
void context_abandon(Context *self, tj_function *function) {
    tj_function **list =
        PyMem_Realloc((void *)self->abandoned, (self->abandoned_count + 1) * sizeof(tj_function *));
    if (!list) return;
    self->abandoned = list;
    list[self->abandoned_count++] = function;
    if (pthread_rwlock_trywrlock(&self->lock) != 0) return;
    free_abandoned(self);
    pthread_rwlock_unlock(&self->lock);
}

/* ---- Another library's OpenMP threads. They spin for a while after each of its ops, and would take the
 * cores from threads of our own. */

static struct {
    void (*parallel)(void (*body)(void *), void *data, unsigned threads, unsigned flags);
    int (*thread)(void), (*threads)(void);
} openmp;

typedef struct Team {
    void (*task)(void *job, int index);
    void *job;
    int count;
} Team;

static void work_in_team(void *data) {
    const Team *team = data;
    for (int index = openmp.thread(), step = openmp.threads(); index < team->count; index += step)
        team->task(team->job, index);
}

/* The team always has all its threads, since a change of its size is slow. */
static void openmp_parallel_for(void *user, void (*task)(void *job, int index), void *job, int count) {
    openmp.parallel(work_in_team, &(Team){task, job, count}, (unsigned)((Context *)user)->threads, 0);
}

static bool find_openmp(const char *path) {
    void *library = openmp.parallel ? NULL : dlopen(path, RTLD_NOW | RTLD_NOLOAD);
    if (library) {
        *(void **)&openmp.thread = dlsym(library, "omp_get_thread_num");
        *(void **)&openmp.threads = dlsym(library, "omp_get_num_threads");
        if (openmp.thread && openmp.threads) *(void **)&openmp.parallel = dlsym(library, "GOMP_parallel");
    }
    return openmp.parallel;
}

/* ---- The Python object */

static PyObject *context_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    tj_context_options options = {sizeof options};
    int device = 0, recycles = false;
    unsigned long long seed = 0;
    const char *openmp_library = NULL;
    if (!PyArg_ParseTupleAndKeywords(
            arguments, keywords, "|$iiiKzzp",
            KEYWORDS("device", "threads", "gpu", "seed", "cache_folder", "openmp_library", "recycles_memory"),
            &device, &options.threads, &options.gpu, &seed, &options.cache_folder, &openmp_library,
            &recycles))
        return NULL;
    Context *self = (Context *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    options.device = (tj_device)device;
    options.seed = seed;
    if (recycles) options.allocator = recycler;
    if (openmp_library && options.threads > 1 && find_openmp(openmp_library)) {
        options.parallel_for = openmp_parallel_for;
        options.parallel_user = self;
    }
    self->gpu = options.gpu;
    self->threads = options.threads;
    pthread_rwlockattr_t kind;
    pthread_rwlockattr_init(&kind);
    /* Otherwise new weights would never get their turn in a busy server. */
    pthread_rwlockattr_setkind_np(&kind, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
    pthread_rwlock_init(&self->lock, &kind);
    pthread_rwlockattr_destroy(&kind);
    self->context = tj_context_new_with(&options);
    if (!tj_context_error(self->context)) return (PyObject *)self;
    raise_error(tj_context_error(self->context));
    Py_DECREF(self);
    return NULL;
}

static void context_dealloc(Context *self) {
    tj_context_free(self->context);
    recycler_empty();
    pthread_rwlock_destroy(&self->lock);
    PyMem_Free((void *)self->abandoned);
    free_instance(self);
}

/* From a path, or else from bytes. */
static PyObject *context_load(Context *self, PyObject *arguments) {
    const char *path;
    Py_buffer bytes;
    PyObject *inputs;
    tj_load_options options = {sizeof options};
    if (!PyArg_ParseTuple(arguments, "yy*Oz", &path, &bytes, &inputs, &options.method)) return NULL;
    tj_function *function = NULL;
    context_enter(self);
    if (tensors_from(self, inputs, false, &options.inputs))
        WITHOUT_GIL(function =
                        *path ? tj_load_with(self->context, path, &options)
                              : tj_load_memory_with(self->context, bytes.buf, (size_t)bytes.len, &options));
    PyBuffer_Release(&bytes);
    return context_leave(self, function_wrap(self, function));
}

static tj_tensor *apply_script(tj_module *module, tj_tensor *input) {
    return tj_script_apply(module, tj_module_user(module), input);
}

/* A trace of a script has just the dynamic axes that its inputs say, which a loaded script has not. */
static tj_function *trace_script(tj_context *context, const char *name, const char *text, tj_tensor *inputs) {
    tj_module *module = tj_module_new(context, .user = tj_script_new(context, text, .name = name));
    tj_function *function = tj_trace_at(NULL, module, apply_script, inputs,
                                        TJ_OPTIONS(tj_trace_options, .name = name, .writes_inputs = true));
    tj_module_free(module);
    return function;
}

static PyObject *context_trace_script(Context *self, PyObject *arguments) {
    const char *name, *text;
    PyObject *list;
    if (!PyArg_ParseTuple(arguments, "ssO", &name, &text, &list)) return NULL;
    tj_function *function = NULL;
    tj_tensor *inputs;
    context_enter(self);
    if (tensors_from(self, list, false, &inputs))
        WITHOUT_GIL(function = trace_script(self->context, name, text, inputs));
    return context_leave(self, function_wrap(self, function));
}

PyType_Spec context_spec = {
    "tracejit._native.Context", sizeof(Context), 0, Py_TPFLAGS_DEFAULT,
    (PyType_Slot[]){
        SLOT(Py_tp_new, context_new),
        SLOT(Py_tp_dealloc, context_dealloc),
        {Py_tp_methods, (PyMethodDef[]){{"load", (PyCFunction)context_load, METH_VARARGS},
                                        {"trace_script", (PyCFunction)context_trace_script, METH_VARARGS},
                                        {0}}},
        {0}}};
