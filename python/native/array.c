/* The outputs of calls, which others take without a copy through DLPack or the buffer protocol. */
#include "native.h"

#include <stdatomic.h>

/* Shared by the Python object and each export. Its last holder may be a thread without the GIL. */
typedef struct Output {
    atomic_int references;
    tj_array array;
    int64_t strides[TJ_MAX_RANK];
    int gpu;
} Output;

typedef struct Array {
    PyObject_HEAD Output *output;
    Py_ssize_t shape[TJ_MAX_RANK], byte_strides[TJ_MAX_RANK];
} Array;

size_t array_bytes(const tj_array *array) {
    size_t bytes = tj_dtype_size(array->dtype);
    bool overflows = false;
    for (int axis = 0; axis < array->rank; axis++) {
        if (!array->shape[axis]) return 0;
        overflows |= __builtin_mul_overflow(bytes, array->shape[axis], &bytes);
    }
    return overflows || bytes > PTRDIFF_MAX ? SIZE_MAX : bytes;
}

static Output *output_new(tj_array *array, int gpu) {
    Output *output = malloc(sizeof *output);
    if (!output) return (Output *)PyErr_NoMemory();
    *output = (Output){1, *array, .gpu = gpu};
    *array = (tj_array){0};
    int64_t stride = 1;
    for (int axis = output->array.rank - 1; axis >= 0; axis--) {
        output->strides[axis] = stride;
        stride *= output->array.shape[axis] ? output->array.shape[axis] : 1;
    }
    return output;
}

static void output_release(Output *output) {
    if (--output->references) return;
    tj_array_release(&output->array);
    free(output);
}

/* ---- DLPack */

static DLDevice device_of(const Output *output) {
    return output->array.device == TJ_CUDA ? (DLDevice){kDLCUDA, output->gpu} : (DLDevice){kDLCPU, 0};
}

static void delete_versioned(VersionedTensor *managed) {
    output_release(managed->manager);
    free(managed);
}

static void delete_unversioned(DLManagedTensor *managed) {
    output_release(managed->manager_ctx);
    free(managed);
}

/* Room for a managed tensor, which holds a reference. */
static void *begin_export(Output *output, size_t size, DLTensor *tensor) {
    tj_array *array = &output->array;
    *tensor = (DLTensor){array->data,  device_of(output), array->rank, dlpack_type_of(array->dtype),
                         array->shape, output->strides};
    if (!tensor->dtype.bits)
        return PyErr_Format(PyExc_BufferError, "DLPack has no type for %s", tj_dtype_name(array->dtype));
    void *managed = malloc(size);
    if (!managed) return PyErr_NoMemory();
    output->references++;
    return managed;
}

static VersionedTensor *export_versioned(Output *output) {
    DLTensor tensor;
    VersionedTensor *managed = begin_export(output, sizeof *managed, &tensor);
    if (managed)
        *managed = (VersionedTensor){{EXCHANGE_MAJOR_VERSION, 1}, output, delete_versioned, 0, tensor};
    return managed;
}

/* A consumer renames the capsule that it takes the tensor from. */
static void delete_unused_capsule(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, "dltensor_versioned"))
        delete_versioned(PyCapsule_GetPointer(capsule, "dltensor_versioned"));
    else if (PyCapsule_IsValid(capsule, "dltensor"))
        delete_unversioned(PyCapsule_GetPointer(capsule, "dltensor"));
}

static PyObject *versioned_capsule(Output *output) {
    VersionedTensor *managed = export_versioned(output);
    PyObject *capsule = managed ? PyCapsule_New(managed, "dltensor_versioned", delete_unused_capsule) : NULL;
    if (managed && !capsule) delete_versioned(managed);
    return capsule;
}

static PyObject *unversioned_capsule(Output *output) {
    DLTensor tensor;
    DLManagedTensor *managed = begin_export(output, sizeof *managed, &tensor);
    if (!managed) return NULL;
    *managed = (DLManagedTensor){tensor, output, delete_unversioned};
    PyObject *capsule = PyCapsule_New(managed, "dltensor", delete_unused_capsule);
    if (!capsule) delete_unversioned(managed);
    return capsule;
}

/* A call waits for the GPU, so no stream has anything to wait for. */
static PyObject *array_dlpack(Array *self, PyObject *arguments, PyObject *keywords) {
    PyObject *stream, *version = Py_None, *device = Py_None, *copy = Py_None;
    DLDevice own = device_of(self->output);
    int major = 0, minor, type = (int)own.device_type, id = own.device_id;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "|$OOOO",
                                     KEYWORDS("stream", "max_version", "dl_device", "copy"), &stream,
                                     &version, &device, &copy) ||
        (version != Py_None && !PyArg_Parse(version, "(ii)", &major, &minor)) ||
        (device != Py_None && !PyArg_Parse(device, "(ii)", &type, &id)))
        return NULL;
    if (copy == Py_True || type != (int)own.device_type || id != own.device_id)
        return PyErr_Format(PyExc_BufferError, "an output is shared where it is, and is not copied");
    return major >= EXCHANGE_MAJOR_VERSION ? versioned_capsule(self->output)
                                           : unversioned_capsule(self->output);
}

static PyObject *array_dlpack_device(Array *self, PyObject *unused) {
    (void)unused;
    DLDevice device = device_of(self->output);
    return Py_BuildValue("ii", (int)device.device_type, (int)device.device_id);
}

/* ---- The Python object */

/* A dtype that has no format is shown as unsigned integers of its size. */
static int array_get_buffer(Array *self, Py_buffer *buffer, int flags) {
    const tj_array *array = &self->output->array;
    if (array->device == TJ_CUDA) {
        PyErr_SetString(PyExc_BufferError, "the array is on the GPU: take it with from_dlpack");
        buffer->obj = NULL;
        return -1;
    }
    if (PyBuffer_FillInfo(buffer, (PyObject *)self, array->data, (Py_ssize_t)array_bytes(array), 0, flags) !=
        0)
        return -1;
    if (!(flags & PyBUF_ND)) return 0;
    const char *format = buffer_format_of(array->dtype);
    buffer->itemsize = (Py_ssize_t)tj_dtype_size(array->dtype);
    if (!format) format = buffer->itemsize == 1 ? "B" : "H";
    if (flags & PyBUF_FORMAT) buffer->format = (char *)format;
    buffer->ndim = array->rank;
    buffer->shape = self->shape;
    if (buffer->strides) buffer->strides = self->byte_strides;
    return 0;
}

static PyObject *array_shape(Array *self, void *unused) {
    (void)unused;
    PyObject *shape = PyTuple_New(self->output->array.rank);
    for (int axis = 0; shape && axis < self->output->array.rank; axis++)
        PyTuple_SetItem(shape, axis, PyLong_FromSsize_t(self->shape[axis]));
    return shape;
}

static PyObject *array_dtype(Array *self, void *unused) {
    (void)unused;
    return text_of(tj_dtype_name(self->output->array.dtype));
}

static PyObject *array_is_on_gpu(Array *self, void *unused) {
    (void)unused;
    return PyBool_FromLong(self->output->array.device == TJ_CUDA);
}

static void array_dealloc(Array *self) {
    output_release(self->output);
    free_instance(self);
}

PyType_Spec array_spec = {
    "tracejit.Array", sizeof(Array), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    (PyType_Slot[]){
        SLOT(Py_tp_dealloc, array_dealloc),
        SLOT(Py_bf_getbuffer, array_get_buffer),
        {Py_tp_methods, (PyMethodDef[]){METHOD("__dlpack__", array_dlpack),
                                        {"__dlpack_device__", (PyCFunction)array_dlpack_device, METH_NOARGS},
                                        {0}}},
        {Py_tp_getset, (PyGetSetDef[]){{"shape", (getter)array_shape},
                                       {"dtype", (getter)array_dtype},
                                       {"is_on_gpu", (getter)array_is_on_gpu},
                                       {0}}},
        {0}}};

static PyObject *wrap_as_array(Output *output, PyObject *wrap) {
    Array *array = PyObject_New(Array, array_type);
    if (!array) return NULL;
    array->output = output;
    output->references++;
    for (int axis = 0; axis < output->array.rank; axis++) {
        array->shape[axis] = output->array.shape[axis];
        array->byte_strides[axis] = output->strides[axis] * (Py_ssize_t)tj_dtype_size(output->array.dtype);
    }
    PyObject *wrapped = PyObject_CallFunctionObjArgs(wrap, array, NULL);
    Py_DECREF(array);
    return wrapped;
}

PyObject *array_wrap(tj_array *array, int gpu, PyObject *wrap) {
    Output *output = output_new(array, gpu);
    if (!output) return NULL;
    const Exchange *exchange = PyType_Check(wrap) ? exchange_of((PyTypeObject *)wrap) : NULL;
    void *wrapped = NULL;
    if (exchange) {
        VersionedTensor *managed = export_versioned(output);
        if (managed && exchange->import_tensor(managed, &wrapped) != 0) wrapped = NULL;
    } else {
        wrapped = wrap_as_array(output, wrap);
    }
    output_release(output);
    return wrapped;
}
