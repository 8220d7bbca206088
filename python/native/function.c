/* Functions: each method is one call of the C API, with its arguments in the order that _native.pyi gives. */
#include "native.h"

PyObject *function_wrap(Context *context, tj_function *function) {
    Function *self = function ? (Function *)PyType_GenericAlloc(function_type, 0) : NULL;
    if (!self) {
        tj_function_free(function);
        return NULL;
    }
    self->context = (Context *)Py_NewRef((PyObject *)context);
    self->function = function;
    return (PyObject *)self;
}

static void function_dealloc(Function *self) {
    context_abandon(self->context, self->function);
    Py_DECREF(self->context);
    free_instance(self);
}

/* The end of a method that evaluates `call` in the context, and gives `result` of its `value`. `list` is
 * turned into `tensors` first, and may be None. */
#define RETURN_CALL(type, list, shares, call, result)                         \
    do {                                                                      \
        type value = {0};                                                     \
        tj_tensor *tensors;                                                   \
        context_enter(self->context);                                         \
        bool converted = tensors_from(self->context, list, shares, &tensors); \
        if (converted) WITHOUT_GIL(value = (call));                           \
        return context_leave(self->context, converted ? (result) : NULL);     \
    } while (0)
#define RETURN_FUNCTION(list, call) \
    RETURN_CALL(tj_function *, list, false, call, function_wrap(self->context, value))
#define RETURN_NONE(list, call) RETURN_CALL(bool, list, false, call, value ? Py_NewRef(Py_None) : NULL)
#define RETURN_TEXT(list, call) RETURN_CALL(const char *, list, false, call, text_of(value))

/* ---- Asking */

static PyObject *describe_port(const tj_port *port) {
    PyObject *shape = PyTuple_New(port->rank);
    for (int axis = 0; shape && axis < port->rank; axis++)
        PyTuple_SetItem(shape, axis,
                        port->shape[axis] < 0 ? text_of(port->axis_names[axis])
                                              : PyLong_FromLongLong(port->shape[axis]));
    return Py_BuildValue("NsNN", text_of(port->name), tj_dtype_name(port->dtype), shape,
                         PyBool_FromLong(port->written));
}

static PyObject *function_ports(Function *self, PyObject *arguments) {
    int are_outputs;
    if (!PyArg_ParseTuple(arguments, "p", &are_outputs)) return NULL;
    int count = (are_outputs ? tj_function_output_count : tj_function_input_count)(self->function);
    if (count < 0) Py_RETURN_NONE;
    PyObject *ports = PyList_New(count);
    for (int i = 0; ports && i < count; i++) {
        PyObject *port =
            describe_port((are_outputs ? tj_function_output : tj_function_input)(self->function, i));
        if (!port || PyList_SetItem(ports, i, port) != 0) Py_CLEAR(ports);
    }
    return ports;
}

static PyObject *function_statistic(Function *self, PyObject *arguments) {
    int statistic;
    if (!PyArg_ParseTuple(arguments, "i", &statistic)) return NULL;
    RETURN_CALL(int64_t, Py_None, false, tj_function_statistic(self->function, (tj_statistic)statistic),
                PyLong_FromLongLong(value));
}

static PyObject *function_listing(Function *self, PyObject *arguments) {
    int listing;
    if (!PyArg_ParseTuple(arguments, "i", &listing)) return NULL;
    RETURN_TEXT(Py_None, tj_function_listing(self->function, (tj_listing)listing));
}

static PyObject *function_summary(Function *self, PyObject *inputs) {
    RETURN_TEXT(inputs, tj_summary(self->function, tensors));
}

static PyObject *function_view(Function *self, PyObject *arguments) {
    const char *path;
    if (!PyArg_ParseTuple(arguments, "y", &path)) return NULL;
    RETURN_NONE(Py_None, tj_view(self->function, path));
}

/* For a method whose first argument is a list of strings. */
typedef struct Names {
    const char **at;
    int count;
} Names;

static PyObject *with_names(Function *self, PyObject *arguments,
                            PyObject *(*method)(Function *self, Names names, PyObject *other)) {
    PyObject *list, *other = Py_None;
    Names names = {0};
    if (!PyArg_ParseTuple(arguments, "O|O", &list, &other) ||
        (list != Py_None && !(names.at = strings_from(list, &names.count))))
        return NULL;
    PyObject *result = method(self, names, other);
    PyMem_Free((void *)names.at);
    return result;
}

static PyObject *inspect(Function *self, Names names, PyObject *inputs) {
    RETURN_CALL(tj_tensor *, inputs, false, tj_inspect(self->function, tensors, names.at, names.count),
                tensors_to_list(value));
}

static PyObject *function_inspect(Function *self, PyObject *arguments) {
    return with_names(self, arguments, inspect);
}

/* ---- Weights and metadata */

static PyObject *function_weights(Function *self, PyObject *unused) {
    (void)unused;
    tj_module *module = tj_function_module(self->function);
    RETURN_CALL(tj_tensor *, Py_None, false, tj_tuple(tj_parameters(module), tj_buffers(module)),
                tensors_to_list(value));
}

static PyObject *function_set_weights(Function *self, PyObject *arguments) {
    PyObject *weights;
    int shares, allow_missing;
    if (!PyArg_ParseTuple(arguments, "Opp", &weights, &shares, &allow_missing)) return NULL;
    RETURN_CALL(bool, weights, shares,
                tj_set_weights(tj_function_module(self->function), tensors, .allow_missing = allow_missing),
                value ? Py_NewRef(Py_None) : NULL);
}

static PyObject *function_load_weights(Function *self, PyObject *arguments) {
    const char *path;
    int allow_missing;
    if (!PyArg_ParseTuple(arguments, "yp", &path, &allow_missing)) return NULL;
    RETURN_NONE(Py_None,
                tj_load_weights(tj_function_module(self->function), path, .allow_missing = allow_missing));
}

static PyObject *function_metadata(Function *self, PyObject *unused) {
    (void)unused;
    const tj_module *module = tj_function_module(self->function);
    context_enter(self->context);
    PyObject *entries = PyList_New(0);
    const char *key;
    for (int i = 0; entries && (key = tj_metadata_key(module, i)); i++) {
        size_t size;
        const char *bytes = tj_metadata(module, key, &size);
        PyObject *entry = Py_BuildValue("Ny#", text_of(key), bytes, (Py_ssize_t)size);
        if (!entry || PyList_Append(entries, entry) != 0) Py_CLEAR(entries);
        Py_XDECREF(entry);
    }
    return context_leave(self->context, entries);
}

static PyObject *function_set_metadata(Function *self, PyObject *arguments) {
    const char *key, *bytes;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(arguments, "ss#", &key, &bytes, &size)) return NULL;
    RETURN_NONE(Py_None, tj_set_metadata(tj_function_module(self->function), key, bytes, (size_t)size));
}

static PyObject *function_bind(Function *self, PyObject *weights) {
    RETURN_CALL(tj_function *, weights, true, tj_bind(self->function, tensors),
                function_wrap(self->context, value));
}

/* ---- Functions from functions */

static PyObject *function_reload(Function *self, PyObject *inputs) {
    RETURN_FUNCTION(inputs, tj_reload(self->function, tensors));
}

static PyObject *function_method(Function *self, PyObject *arguments) {
    const char *name;
    if (!PyArg_ParseTuple(arguments, "s", &name)) return NULL;
    RETURN_FUNCTION(Py_None, tj_method(self->function, name));
}

static PyObject *function_cut(Function *self, PyObject *arguments) {
    const char *outputs, *inputs;
    int copy;
    if (!PyArg_ParseTuple(arguments, "zzp", &outputs, &inputs, &copy)) return NULL;
    RETURN_FUNCTION(Py_None, tj_cut(self->function, .outputs = outputs, .inputs = inputs, .copy = copy));
}

static PyObject *function_compile(Function *self, PyObject *arguments) {
    int device, exact, live_weights, general, repeatable;
    if (!PyArg_ParseTuple(arguments, "ipppp", &device, &exact, &live_weights, &general, &repeatable))
        return NULL;
    RETURN_FUNCTION(Py_None,
                    tj_compile(self->function, .device = (tj_device)device, .exact = exact,
                               .live_weights = live_weights, .general = general, .repeatable = repeatable));
}

static PyObject *function_quantize(Function *self, PyObject *arguments) {
    tj_dtype dtype;
    const char *keep;
    int activations;
    if (!PyArg_ParseTuple(arguments, "O&zp", parse_dtype, &dtype, &keep, &activations)) return NULL;
    RETURN_FUNCTION(Py_None,
                    tj_quantize(self->function, dtype, .keep_names = keep, .activations = activations));
}

static PyObject *function_autocast(Function *self, PyObject *arguments) {
    tj_dtype dtype;
    if (!PyArg_ParseTuple(arguments, "O&", parse_dtype, &dtype)) return NULL;
    RETURN_FUNCTION(Py_None, tj_autocast(self->function, dtype));
}

static PyObject *function_gradient(Function *self, PyObject *arguments) {
    int seeds, inputs, parameters;
    const char *of;
    if (!PyArg_ParseTuple(arguments, "pppz", &seeds, &inputs, &parameters, &of)) return NULL;
    RETURN_FUNCTION(Py_None, tj_gradient(self->function, .seeds = seeds, .skip_inputs = !inputs,
                                         .skip_parameters = !parameters, .of = of));
}

static PyObject *split_without(Function *self, Names names, Names unused) {
    RETURN_CALL(tj_split, Py_None, false,
                tj_split_gradient(self->function, .names = names.at, .name_count = names.count,
                                  .unused = unused.at, .unused_count = unused.count),
                value.forward ? Py_BuildValue("NN", function_wrap(self->context, value.forward),
                                              function_wrap(self->context, value.backward))
                              : NULL);
}

static PyObject *split_gradient(Function *self, Names names, PyObject *list) {
    Names unused = {0};
    if (list != Py_None && !(unused.at = strings_from(list, &unused.count))) return NULL;
    PyObject *pair = split_without(self, names, unused);
    PyMem_Free((void *)unused.at);
    return pair;
}

static PyObject *function_split_gradient(Function *self, PyObject *arguments) {
    return with_names(self, arguments, split_gradient);
}

/* The names are outputs and inputs in turn. */
static PyObject *carry(Function *self, Names names, PyObject *none) {
    _Static_assert(sizeof(tj_carried) == 2 * sizeof(char *), "a pair is two strings");
    RETURN_FUNCTION(none, tj_carry_with(self->function, (const tj_carried *)names.at, names.count / 2));
}

static PyObject *function_carry(Function *self, PyObject *arguments) {
    return with_names(self, arguments, carry);
}

static PyObject *function_decoder(Function *self, PyObject *arguments) {
    double temperature, top_p;
    long long top_k;
    if (!PyArg_ParseTuple(arguments, "dLd", &temperature, &top_k, &top_p)) return NULL;
    RETURN_FUNCTION(Py_None,
                    tj_decoder(self->function, .temperature = temperature, .top_k = top_k, .top_p = top_p));
}

/* ---- Files */

static PyObject *function_save(Function *self, PyObject *arguments) {
    const char *path;
    int opset;
    if (!PyArg_ParseTuple(arguments, "yi", &path, &opset)) return NULL;
    RETURN_NONE(Py_None,
                opset ? tj_export_onnx(self->function, path, .opset = opset) : tj_save(self->function, path));
}

static PyObject *function_compile_ahead(Function *self, PyObject *arguments) {
    const char *path, *target, *prefix;
    PyObject *inputs;
    if (!PyArg_ParseTuple(arguments, "yzzO", &path, &target, &prefix, &inputs)) return NULL;
    RETURN_NONE(inputs, tj_compile_ahead(self->function, path, .target = target, .prefix = prefix,
                                         .inputs = tensors));
}

static PyObject *function_run(Function *self, PyObject *const *arguments, Py_ssize_t count) {
    return call_function(self, NULL, arguments, count);
}

#define ROW(name, convention) {#name, (PyCFunction)(void (*)(void))function_##name, convention}

static PyMethodDef methods[] = {
    ROW(run, METH_FASTCALL),
    ROW(ports, METH_VARARGS),
    ROW(statistic, METH_VARARGS),
    ROW(listing, METH_VARARGS),
    ROW(summary, METH_O),
    ROW(view, METH_VARARGS),
    ROW(inspect, METH_VARARGS),
    ROW(weights, METH_NOARGS),
    ROW(set_weights, METH_VARARGS),
    ROW(load_weights, METH_VARARGS),
    ROW(metadata, METH_NOARGS),
    ROW(set_metadata, METH_VARARGS),
    ROW(bind, METH_O),
    ROW(reload, METH_O),
    ROW(method, METH_VARARGS),
    ROW(cut, METH_VARARGS),
    ROW(compile, METH_VARARGS),
    ROW(quantize, METH_VARARGS),
    ROW(autocast, METH_VARARGS),
    ROW(gradient, METH_VARARGS),
    ROW(split_gradient, METH_VARARGS),
    ROW(carry, METH_VARARGS),
    ROW(decoder, METH_VARARGS),
    ROW(save, METH_VARARGS),
    ROW(compile_ahead, METH_VARARGS),
    {0},
};

PyType_Spec function_spec = {
    "tracejit._native.Function", sizeof(Function), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    (PyType_Slot[]){SLOT(Py_tp_dealloc, function_dealloc), {Py_tp_methods, methods}, {0}}};
