/* Borrowing the elements of Python objects. Dense ones stay where they are, and others are copied. */
#include "native.h"

typedef struct Layout {
    int64_t strides[TJ_MAX_RANK]; /* in bytes */
} Layout;

const Exchange *exchange_of(PyTypeObject *type) {
    /* The arguments of a call are mostly of one or two types, and a failed look-up is slow. */
    enum { KEPT = 8 };
    static struct {
        PyTypeObject *type;
        const Exchange *exchange;
    } known[KEPT];
    static int next;
    for (int i = 0; i < KEPT; i++)
        if (known[i].type == type) return known[i].exchange;
    PyObject *capsule = PyObject_GetAttrString((PyObject *)type, "__dlpack_c_exchange_api__");
    const Exchange *exchange = capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
    Py_XDECREF(capsule);
    PyErr_Clear();
    if (exchange && exchange->version.major != EXCHANGE_MAJOR_VERSION) exchange = NULL;
    PyTypeObject *forgotten = known[next].type;
    known[next].type = (PyTypeObject *)Py_NewRef((PyObject *)type);
    known[next].exchange = exchange;
    next = (next + 1) % KEPT;
    Py_XDECREF((PyObject *)forgotten);
    return exchange;
}

static bool set_rank(tj_array *array, int rank) {
    array->rank = rank;
    return (rank >= 0 && rank <= TJ_MAX_RANK) ||
           raise_status(TJ_ERROR_LIMIT, "an array has %d axes, and the limit is %d", rank, TJ_MAX_RANK);
}

/* ---- Copying */

static bool is_dense(const tj_array *array, const Layout *layout) {
    int64_t stride = (int64_t)tj_dtype_size(array->dtype);
    if ((uintptr_t)array->data % (uintptr_t)stride) return false;
    for (int axis = array->rank - 1; axis >= 0; stride *= array->shape[axis--])
        if (array->shape[axis] != 1 && layout->strides[axis] != stride) return false;
    return true;
}

static inline char *copy_line(char *to, const char *from, int64_t count, int64_t stride, size_t size) {
    for (int64_t i = 0; i < count; i++, to += size)
        memcpy(to, from + i * stride, size);
    return to;
}

static char *gather(char *to, const char *from, const tj_array *array, const Layout *layout, int axis) {
    size_t size = tj_dtype_size(array->dtype);
    if (axis == array->rank) return copy_line(to, from, 1, 0, size);
    int64_t count = array->shape[axis], stride = layout->strides[axis];
    if (axis + 1 < array->rank) {
        for (int64_t i = 0; i < count; i++)
            to = gather(to, from + i * stride, array, layout, axis + 1);
        return to;
    }
    if (stride == (int64_t)size) return copy_line(to, from, 1, 0, (size_t)count * size);
    /* With a constant size, a copy is one instruction. */
    return size == 4 ? copy_line(to, from, count, stride, 4) : copy_line(to, from, count, stride, size);
}

static bool make_dense(Loan *loan, tj_array *array, const Layout *layout) {
    size_t bytes = array_bytes(array);
    if (bytes == SIZE_MAX) return raise_status(TJ_ERROR_LIMIT, "an array has too many elements");
    if (!bytes || is_dense(array, layout)) return true;
    if (array->device == TJ_CUDA)
        return raise_status(TJ_ERROR_UNSUPPORTED, "an array on the GPU must be contiguous");
    loan->copy = malloc(bytes);
    if (!loan->copy) return PyErr_NoMemory();
    loan->copied_from = (uintptr_t)array->data;
    loan->copied_to = loan->copied_from + tj_dtype_size(array->dtype);
    for (int axis = 0; axis < array->rank; axis++) {
        int64_t span = (array->shape[axis] - 1) * layout->strides[axis];
        if (span < 0)
            loan->copied_from -= (uintptr_t)-span;
        else
            loan->copied_to += (uintptr_t)span;
    }
    WITHOUT_GIL(gather(loan->copy, array->data, array, layout, 0));
    array->data = loan->copy;
    return true;
}

/* ---- The protocols */

static bool borrow_buffer(Loan *loan, PyObject *object, tj_array *array) {
    Py_buffer *buffer = &loan->buffer;
    if (PyObject_GetBuffer(object, buffer, PyBUF_RECORDS_RO) != 0 || !set_rank(array, buffer->ndim))
        return false;
    array->data = buffer->buf;
    array->dtype = dtype_of_buffer(buffer->format, buffer->itemsize);
    if (!array->dtype)
        return raise_status(TJ_ERROR_UNSUPPORTED, "there is no dtype for an array of format \"%s\"",
                            buffer->format);
    loan->is_read_only = buffer->readonly;
    Layout layout;
    for (int axis = 0; axis < array->rank; axis++) {
        array->shape[axis] = buffer->shape[axis];
        layout.strides[axis] = buffer->strides ? buffer->strides[axis] : 0;
    }
    return !buffer->strides || make_dense(loan, array, &layout);
}

static bool is_on_host(DLDevice device) {
    return device.device_type == kDLCPU || device.device_type == kDLCUDAHost;
}

static bool borrow_tensor(Loan *loan, const DLTensor *tensor, tj_array *array) {
    if (!is_on_host(tensor->device) && tensor->device.device_type != kDLCUDA)
        return raise_status(TJ_ERROR_UNSUPPORTED, "an array is on a device of type %d, not the CPU or CUDA",
                            (int)tensor->device.device_type);
    if (!set_rank(array, tensor->ndim)) return false;
    array->data = tensor->data ? (char *)tensor->data + tensor->byte_offset : NULL;
    array->dtype = dtype_of_dlpack(tensor->dtype);
    array->device = is_on_host(tensor->device) ? TJ_DEVICE_DEFAULT : TJ_CUDA;
    loan->gpu = tensor->device.device_id;
    if (!array->dtype)
        return raise_status(TJ_ERROR_UNSUPPORTED, "there is no dtype for DLPack's code %d with %d bits",
                            tensor->dtype.code, tensor->dtype.bits);
    Layout layout;
    for (int axis = 0; axis < array->rank; axis++) {
        array->shape[axis] = tensor->shape[axis];
        layout.strides[axis] = tensor->strides ? tensor->strides[axis] * (tensor->dtype.bits / 8) : 0;
    }
    return !tensor->strides || !array->data || make_dense(loan, array, &layout);
}

/* Without a stream, the producer orders its work before the default one, on which calls run. */
static PyObject *export_capsule(PyObject *object) {
    PyObject *method = PyObject_GetAttrString(object, "__dlpack__"), *none = PyTuple_New(0);
    PyObject *keywords = Py_BuildValue("{s(ii)}", "max_version", EXCHANGE_MAJOR_VERSION, 0);
    PyObject *capsule = method && none && keywords ? PyObject_Call(method, none, keywords) : NULL;
    if (!capsule && method && PyErr_ExceptionMatches(PyExc_TypeError)) {
        PyErr_Clear();
        capsule = PyObject_CallNoArgs(method);
    }
    Py_XDECREF(method);
    Py_XDECREF(none);
    Py_XDECREF(keywords);
    return capsule;
}

/* The capsule is left unused, so that it deletes its tensor when the loan ends. */
static bool borrow_capsule(Loan *loan, PyObject *object, tj_array *array) {
    loan->holder = export_capsule(object);
    if (!loan->holder) return false;
    if (!PyCapsule_IsValid(loan->holder, "dltensor_versioned")) {
        const DLManagedTensor *managed = PyCapsule_GetPointer(loan->holder, "dltensor");
        return managed && borrow_tensor(loan, &managed->dl_tensor, array);
    }
    const VersionedTensor *managed = PyCapsule_GetPointer(loan->holder, "dltensor_versioned");
    if (managed->version.major != EXCHANGE_MAJOR_VERSION)
        return raise_status(TJ_ERROR_UNSUPPORTED, "an array is of DLPack version %u", managed->version.major);
    loan->is_read_only = managed->flags & (FLAG_READ_ONLY | FLAG_IS_COPIED);
    return borrow_tensor(loan, &managed->tensor, array);
}

static bool borrow_bits(Loan *loan, PyObject *pair, tj_array *array) {
    PyObject *bits;
    tj_dtype dtype;
    if (!PyArg_ParseTuple(pair, "OO&", &bits, parse_dtype, &dtype) || !borrow_buffer(loan, bits, array))
        return false;
    if (tj_dtype_size(dtype) != tj_dtype_size(array->dtype))
        return raise_status(TJ_ERROR_ARGUMENT, "%s cannot hold %s", tj_dtype_name(array->dtype),
                            tj_dtype_name(dtype));
    array->dtype = dtype;
    return true;
}

bool loan_begin(Loan *loan, PyObject *object, tj_array *array) {
    *array = (tj_array){0};
    if (PyTuple_Check(object)) return borrow_bits(loan, object, array);
    if (Py_TYPE(object) != array_type && PyObject_CheckBuffer(object))
        return borrow_buffer(loan, object, array);
    const Exchange *exchange = exchange_of(Py_TYPE(object));
    if (!exchange || !exchange->describe) return borrow_capsule(loan, object, array);
    DLTensor tensor;
    if (exchange->describe(object, &tensor) != 0) return false;
    /* The table does not order streams. */
    if (!is_on_host(tensor.device)) return borrow_capsule(loan, object, array);
    loan->holder = Py_NewRef(object);
    return borrow_tensor(loan, &tensor, array);
}

void loan_end(Loan *loan) {
    Py_XDECREF(loan->holder);
    if (loan->buffer.obj) PyBuffer_Release(&loan->buffer);
    free(loan->copy);
}
