/* The extension module tracejit._native: the public C API for the package's Python code. It uses only
 * Python's stable ABI. A function that returns NULL or false has set an exception. */
#pragma once

#define PY_SSIZE_T_CLEAN
#ifndef Py_LIMITED_API
#define Py_LIMITED_API 0x030B0000
#endif
#include <Python.h>

#include "exchange.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tracejit.h>

/* Python's tables of slots hold functions as `void *`, which POSIX allows and ISO C does not. */
#define SLOT(id, function) {id, __extension__(void *)(function)}
#define METHOD(name, function) {name, (PyCFunction)(void (*)(void))(function), METH_VARARGS | METH_KEYWORDS}
#define KEYWORDS(...) ((char *[]){__VA_ARGS__, NULL})

/* Runs a statement that touches no Python object while other threads run Python. */
#define WITHOUT_GIL(statement)                       \
    do {                                             \
        PyThreadState *paused = PyEval_SaveThread(); \
        statement;                                   \
        PyEval_RestoreThread(paused);                \
    } while (0)

/* ---- module.c */

extern PyTypeObject *array_type, *context_type, *function_type, *state_type;

/* Both raise the class of tracejit.errors for the status, and return NULL. */
PyObject *raise_error(const tj_error *error);
PyObject *raise_status(tj_status status, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Names from a file need not be UTF-8. None for NULL. */
PyObject *text_of(const char *text);
void free_instance(void *object);

/* ---- context.c */

typedef struct Context {
    PyObject_HEAD tj_context *context;
    int gpu, threads;
    /* Calls share it, and all else has it alone. Nobody waits for it while holding the GIL. */
    pthread_rwlock_t lock;
    tj_scope scope;
    tj_function **abandoned; /* dropped by Python while the context was in use */
    size_t abandoned_count;
} Context;

extern PyType_Spec context_spec;

/* Between these the thread has the context to itself. The second frees the tensors that were made, and
 * returns `result`, or raises the context's error if it has one. */
void context_enter(Context *self);
PyObject *context_leave(Context *self, PyObject *result);
/* Frees the function now, or when the context is next entered. */
void context_abandon(Context *self, tj_function *function);

/* ---- recycler.c */

extern const tj_allocator recycler;
/* Frees the blocks that it keeps. */
void recycler_empty(void);

/* ---- dtypes.c */

/* Zero bits, or TJ_DTYPE_DEFAULT, if there is no such type. */
DLDataType dlpack_type_of(tj_dtype dtype);
tj_dtype dtype_of_dlpack(DLDataType type);
/* The same for the buffer protocol, with NULL. */
const char *buffer_format_of(tj_dtype dtype);
tj_dtype dtype_of_buffer(const char *format, Py_ssize_t item_size);
/* A converter for PyArg_Parse, from a name. */
int parse_dtype(PyObject *name, void *dtype);

/* ---- loan.c */

/* The dense elements of a Python object, for as long as the loan lasts. */
typedef struct Loan {
    PyObject *holder; /* the object, or a DLPack capsule */
    Py_buffer buffer;
    void *copy;                       /* of elements that were not dense */
    uintptr_t copied_from, copied_to; /* the range of addresses that those lie in */
    bool is_read_only;
    int gpu;
} Loan;

/* The type's table, or NULL without an exception. */
const Exchange *exchange_of(PyTypeObject *type);
/* Takes a buffer, anything with DLPack, or a pair of either and the name of the dtype that its bits have. The
 * loan starts as zeros, and is ended also after a failure. */
bool loan_begin(Loan *loan, PyObject *object, tj_array *array);
void loan_end(Loan *loan);

/* ---- array.c */

extern PyType_Spec array_spec;

size_t array_bytes(const tj_array *array);
/* Takes an output of tj_run over. `wrap` is a type with an Exchange, or is called on an Array. */
PyObject *array_wrap(tj_array *array, int gpu, PyObject *wrap);

/* ---- tensors.c: for a thread that has entered the context */

/* A tuple from a list of (name, array), or of (name, dtype, extents, axis names) for placeholders. NULL for
 * None. With `shares`, dense elements are not copied, so their objects must outlast all use of them. */
bool tensors_from(Context *context, PyObject *list, bool shares, tj_tensor **tensors);
/* A list of (name, dtype, shape, bytearray). */
PyObject *tensors_to_list(tj_tensor *tensors);
/* For PyMem_Free. The strings are the list's. */
const char **strings_from(PyObject *list, int *count);

/* ---- samples.c */

extern PyMethodDef sample_functions[];

/* ---- interrupt.c */

/* Finds which thread runs Python's signal handlers. */
bool interrupt_init(void);
/* What Ctrl-C sets from now on, or NULL on a thread that it does not stop. */
const tj_cancel *interrupt_watch(void);

/* ---- function.c, state.c and call.c */

typedef struct Function {
    PyObject_HEAD Context *context;
    tj_function *function;
} Function;

extern PyType_Spec function_spec, state_spec;

/* For a thread that has entered the context. NULL, without an exception, for NULL. */
PyObject *function_wrap(Context *context, tj_function *function);
/* (inputs, wrap, seed=None): a list of the outputs. `state` may be NULL. */
PyObject *call_function(Function *function, tj_state *state, PyObject *const *arguments, Py_ssize_t count);
