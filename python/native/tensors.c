/* Named tensors to and from Python lists: examples, weights and inspected values. */
#include "native.h"

static tj_tensor *shared_tensor(tj_context *context, const tj_array *array) {
    /* The library reads the description at once, but looks for the deleter when it is done. */
    DLManagedTensor *managed = malloc(sizeof *managed);
    if (!managed) return tj_fail(context, TJ_ERROR_MEMORY, "out of memory");
    DLTensor tensor = {
        array->data, {kDLCPU, 0}, array->rank, dlpack_type_of(array->dtype), (int64_t *)array->shape};
    *managed = (DLManagedTensor){tensor, NULL, (void (*)(DLManagedTensor *))free};
    return tj_from_dlpack(context, managed);
}

static bool tensor_with_data(tj_context *context, PyObject *object, bool shares, tj_tensor **tensor) {
    Loan loan = {0};
    tj_array array;
    bool done = loan_begin(&loan, object, &array);
    if (done && array.device == TJ_CUDA)
        done = raise_status(TJ_ERROR_UNSUPPORTED, "examples and weights must be in host memory");
    if (done)
        *tensor = shares && !loan.copy ? shared_tensor(context, &array)
                                       : tj_from_data_at(NULL, context, array.dtype,
                                                         tj_integers(array.shape, array.rank), array.data);
    loan_end(&loan);
    return done;
}

static bool placeholder(tj_context *context, PyObject *item, tj_tensor **tensor) {
    PyObject *name, *extents, *axis_names;
    tj_dtype dtype;
    if (!PyArg_ParseTuple(item, "OO&O!O!", &name, parse_dtype, &dtype, &PyTuple_Type, &extents, &PyTuple_Type,
                          &axis_names))
        return false;
    Py_ssize_t rank = PyTuple_Size(extents);
    if (rank > TJ_MAX_RANK)
        return raise_status(TJ_ERROR_LIMIT, "a shape has %zd axes, and the limit is %d", rank, TJ_MAX_RANK);
    int64_t shape[TJ_MAX_RANK];
    for (int axis = 0; axis < rank; axis++) {
        shape[axis] = PyLong_AsLongLong(PyTuple_GetItem(extents, axis));
        if (PyErr_Occurred()) return false;
    }
    *tensor = tj_placeholder_at(NULL, context, dtype, tj_integers(shape, (int)rank));
    for (int axis = 0; axis < PyTuple_Size(axis_names); axis++) {
        const char *axis_name;
        if (!PyArg_Parse(PyTuple_GetItem(axis_names, axis), "z", &axis_name)) return false;
        if (axis_name) *tensor = tj_dynamic_at(NULL, *tensor, axis, axis_name);
    }
    return true;
}

static bool tensor_from(tj_context *context, PyObject *item, bool shares, tj_tensor **tensor) {
    const char *name;
    if (!PyTuple_Check(item) || PyTuple_Size(item) < 2)
        return PyErr_Format(PyExc_TypeError, "expected a name and an array");
    bool done = PyArg_Parse(PyTuple_GetItem(item, 0), "z", &name) &&
                (PyTuple_Size(item) == 2 ? tensor_with_data(context, PyTuple_GetItem(item, 1), shares, tensor)
                                         : placeholder(context, item, tensor));
    if (done && name) *tensor = tj_named(*tensor, name);
    return done;
}

static void *room_for(PyObject *list, size_t item_size, int *count) {
    Py_ssize_t size = PyList_Size(list);
    if (size < 0) return NULL;
    if (size > INT_MAX) return raise_status(TJ_ERROR_LIMIT, "a list has too many items");
    *count = (int)size;
    void *room = PyMem_Calloc((size_t)size + 1, item_size);
    return room ? room : PyErr_NoMemory();
}

bool tensors_from(Context *context, PyObject *list, bool shares, tj_tensor **tensors) {
    *tensors = NULL;
    if (list == Py_None) return true;
    int count = 0;
    tj_tensor **items = room_for(list, sizeof(tj_tensor *), &count);
    bool done = items;
    for (int i = 0; done && i < count; i++)
        done = tensor_from(context->context, PyList_GetItem(list, i), shares, &items[i]);
    if (done) *tensors = count ? tj_tuple_of(items, count) : tj_empty_tuple(context->context);
    PyMem_Free((void *)items);
    return done;
}

static PyObject *describe_tensor(tj_tensor *tensor) {
    const void *data = tj_data_at(NULL, tensor);
    if (tj_context_error(tj_context_of(tensor))) return NULL;
    PyObject *shape = PyTuple_New(tj_rank(tensor));
    for (int axis = 0; shape && axis < tj_rank(tensor); axis++)
        PyTuple_SetItem(shape, axis, PyLong_FromLongLong(tj_size(tensor, axis)));
    Py_ssize_t bytes = tj_element_count(tensor) * (Py_ssize_t)tj_dtype_size(tj_dtype_of(tensor));
    return Py_BuildValue("NsNN", text_of(tj_name(tensor)), tj_dtype_name(tj_dtype_of(tensor)), shape,
                         PyByteArray_FromStringAndSize(data, bytes));
}

PyObject *tensors_to_list(tj_tensor *tensors) {
    PyObject *list = tensors ? PyList_New(tj_count(tensors)) : NULL;
    for (int i = 0; list && i < tj_count(tensors); i++) {
        PyObject *item = describe_tensor(tj_item(tensors, i));
        if (!item || PyList_SetItem(list, i, item) != 0) Py_CLEAR(list);
    }
    return list;
}

const char **strings_from(PyObject *list, int *count) {
    const char **strings = room_for(list, sizeof(char *), count);
    for (int i = 0; strings && i < *count; i++) {
        if (PyArg_Parse(PyList_GetItem(list, i), "s", &strings[i])) continue;
        PyMem_Free((void *)strings);
        return NULL;
    }
    return strings;
}
