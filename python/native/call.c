/* One call: borrowing the inputs, running without the GIL, and handing the outputs over. */
#include "native.h"

#include <dlfcn.h>

typedef struct Call {
    Context *context;
    tj_function *function;
    tj_state *state;
    Loan *loans;
    tj_array *inputs, *outputs;
    int input_count, output_count;
    bool is_on_gpu, is_seeded;
    uint64_t seed;
    tj_error error;
} Call;

/* Python frees the inputs, and reads the outputs, without regard for streams. */
static tj_status wait_for_gpu(int ordinal, tj_error *error) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), *context;
    int (*get)(int *, int), (*retain)(void **, int), (*release)(int), (*push)(void *), (*pop)(void **),
        (*wait)(void *);
    *(void **)&get = dlsym(driver, "cuDeviceGet");
    *(void **)&retain = dlsym(driver, "cuDevicePrimaryCtxRetain");
    *(void **)&release = dlsym(driver, "cuDevicePrimaryCtxRelease_v2");
    *(void **)&push = dlsym(driver, "cuCtxPushCurrent_v2");
    *(void **)&pop = dlsym(driver, "cuCtxPopCurrent_v2");
    *(void **)&wait = dlsym(driver, "cuStreamSynchronize");
    int device, result = get && retain && release && push && pop && wait ? get(&device, ordinal) : -1;
    if (!result && !(result = retain(&context, device))) {
        if (!(result = push(context))) {
            result = wait(NULL);
            pop(&context);
        }
        release(device);
    }
    if (driver) dlclose(driver);
    if (!result) return TJ_OK;
    snprintf(error->message, sizeof error->message, "waiting for the GPU: CUDA error %d", result);
    return error->status = TJ_ERROR_BACKEND;
}

static tj_status run_with_outputs(Call *call, int count, const tj_cancel *cancel) {
    if (count < 0) return call->error.status;
    free(call->outputs);
    call->outputs = calloc((size_t)count + 1, sizeof(tj_array));
    call->output_count = call->outputs ? count : 0;
    if (!call->outputs) return (call->error = (tj_error){TJ_ERROR_MEMORY, "out of memory"}).status;
    for (int i = 0; call->is_on_gpu && !call->state && i < count; i++)
        call->outputs[i].device = TJ_CUDA;
    tj_run_options options = {sizeof options, &call->error, cancel};
    return call->state
               ? tj_state_run_with(call->state, call->inputs, call->input_count, call->outputs, count,
                                   &options)
               : tj_run_with(call->function, call->inputs, call->input_count, call->outputs, count, &options);
}

static int count_outputs(Call *call) {
    return tj_count_outputs(call->function, call->inputs, call->input_count, &call->error);
}

/* The library sees only the copies of inputs that were not dense. */
static const char *obstacle_to_write(const Call *call, int input) {
    if (call->loans[input].copy || call->loans[input].is_read_only)
        return "must be a contiguous array that can be written";
    uintptr_t from = (uintptr_t)call->inputs[input].data, to = from + array_bytes(&call->inputs[input]);
    for (const Loan *other = call->loans; from < to && other < call->loans + call->input_count; other++)
        if (other->copied_from < to && from < other->copied_to) return "overlaps another input";
    return NULL;
}

static tj_status check_written_inputs(Call *call) {
    for (int i = 0; i < call->input_count; i++) {
        const tj_port *port = tj_function_input(call->function, i);
        const char *obstacle = port && port->written ? obstacle_to_write(call, i) : NULL;
        if (!obstacle) continue;
        snprintf(call->error.message, sizeof call->error.message,
                 "the function writes to input \"%s\", which %s", port->name, obstacle);
        return call->error.status = TJ_ERROR_ARGUMENT;
    }
    return TJ_OK;
}

/* Counting may run the function, so the first graph's count is tried before it. */
static tj_status run_in_turn(Call *call, const tj_cancel *cancel) {
    int count = tj_function_output_count(call->function);
    if (count < 0 && (count = count_outputs(call)) < 0) return call->error.status;
    if (check_written_inputs(call) != TJ_OK) return call->error.status;
    tj_status status = run_with_outputs(call, count, cancel);
    if (status == TJ_ERROR_ARGUMENT && !call->state) {
        int fitting = count_outputs(call);
        if (fitting != count) status = run_with_outputs(call, fitting, cancel);
    }
    return status == TJ_OK && call->is_on_gpu ? wait_for_gpu(call->context->gpu, &call->error) : status;
}

static tj_status run(Call *call, const tj_cancel *cancel) {
    pthread_rwlock_t *lock = &call->context->lock;
    if (call->is_seeded) {
        pthread_rwlock_wrlock(lock);
        tj_seed(call->context->context, call->seed);
    } else {
        pthread_rwlock_rdlock(lock);
    }
    tj_status status = run_in_turn(call, cancel);
    pthread_rwlock_unlock(lock);
    return status;
}

/* A cancelled call has changed nothing, so it starts again if the signal's handler raises no exception. */
static bool run_until_interrupted(Call *call) {
    tj_status status;
    do {
        const tj_cancel *cancel = interrupt_watch();
        if (PyErr_CheckSignals() != 0) return false;
        WITHOUT_GIL(status = run(call, cancel));
    } while (status == TJ_ERROR_CANCELLED);
    return status == TJ_OK || raise_error(&call->error);
}

static bool borrow_inputs(Call *call, PyObject *inputs) {
    for (int i = 0; i < call->input_count; i++) {
        if (!loan_begin(&call->loans[i], PyTuple_GetItem(inputs, i), &call->inputs[i])) return false;
        if (call->inputs[i].device != TJ_CUDA) continue;
        call->is_on_gpu = true;
        if (call->loans[i].gpu != call->context->gpu)
            return raise_status(TJ_ERROR_ARGUMENT, "input %d is on GPU %d, but the function is for GPU %d", i,
                                call->loans[i].gpu, call->context->gpu);
    }
    return true;
}

static PyObject *wrap_outputs(Call *call, PyObject *wrap) {
    PyObject *list = PyList_New(call->output_count);
    for (int i = 0; list && i < call->output_count; i++) {
        PyObject *item = array_wrap(&call->outputs[i], call->context->gpu, wrap);
        if (!item || PyList_SetItem(list, i, item) != 0) Py_CLEAR(list);
    }
    return list;
}

PyObject *call_function(Function *function, tj_state *state, PyObject *const *arguments, Py_ssize_t count) {
    if (count < 2 || count > 3)
        return PyErr_Format(PyExc_TypeError, "run takes inputs, wrap and perhaps a seed");
    Call call;
    /* The error's long message is left as it is. */
    memset(&call, 0, offsetof(Call, error));
    call.context = function->context;
    call.function = function->function;
    call.state = state;
    call.is_seeded = count == 3 && arguments[2] != Py_None;
    if (call.is_seeded) call.seed = PyLong_AsUnsignedLongLongMask(arguments[2]);
    PyObject *inputs = PyErr_Occurred() ? NULL : PySequence_Tuple(arguments[0]), *outputs = NULL;
    if (!inputs) return NULL;
    size_t input_count = (size_t)PyTuple_Size(inputs);
    call.loans = input_count < INT_MAX ? calloc(input_count + 1, sizeof(Loan) + sizeof(tj_array)) : NULL;
    if (call.loans) {
        call.input_count = (int)input_count;
        call.inputs = (tj_array *)(call.loans + input_count);
        if (borrow_inputs(&call, inputs) && run_until_interrupted(&call))
            outputs = wrap_outputs(&call, arguments[1]);
    } else {
        PyErr_NoMemory();
    }
    for (int i = 0; i < call.output_count; i++)
        tj_array_release(&call.outputs[i]);
    for (int i = 0; i < call.input_count; i++)
        loan_end(&call.loans[i]);
    free(call.outputs);
    free(call.loans);
    Py_DECREF(inputs);
    return outputs;
}
