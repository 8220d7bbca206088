/* The module's set-up, and its errors. */
#include "native.h"

#include <stdarg.h>

PyTypeObject *array_type, *context_type, *function_type, *state_type;

PyObject *text_of(const char *text) {
    return text ? PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace") : Py_NewRef(Py_None);
}

PyObject *raise_error(const tj_error *error) {
    PyObject *errors = PyImport_ImportModule("tracejit.errors");
    PyObject *exception =
        errors ? PyObject_CallMethod(errors, "from_status", "iN", (int)error->status, text_of(error->message))
               : NULL;
    if (exception) PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    Py_XDECREF(exception);
    Py_XDECREF(errors);
    return NULL;
}

PyObject *raise_status(tj_status status, const char *format, ...) {
    tj_error error = {status};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error.message, sizeof error.message, format, arguments);
    va_end(arguments);
    return raise_error(&error);
}

void free_instance(void *object) {
    PyTypeObject *type = Py_TYPE((PyObject *)object);
    PyObject_Free(object);
    Py_DECREF(type);
}

static bool add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **type) {
    *type = (PyTypeObject *)PyType_FromSpec(spec);
    return *type && PyModule_AddType(module, *type) == 0;
}

PyMODINIT_FUNC PyInit__native(void); // NOLINT(bugprone-reserved-identifier): Python chooses the name

PyMODINIT_FUNC PyInit__native(void) { // NOLINT(bugprone-reserved-identifier)
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "tracejit._native", .m_size = -1,
                                     .m_methods = sample_functions};
    PyObject *module = PyModule_Create(&definition);
    if (module && add_type(module, &array_spec, &array_type) &&
        add_type(module, &context_spec, &context_type) && add_type(module, &function_spec, &function_type) &&
        add_type(module, &state_spec, &state_type) &&
        PyModule_AddStringConstant(module, "version", tj_version()) == 0 && interrupt_init())
        return module;
    Py_XDECREF(module);
    return NULL;
}
