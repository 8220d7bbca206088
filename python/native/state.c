/* State objects. */
#include "native.h"

typedef struct State {
    PyObject_HEAD Function *function;
    tj_state *state;
    bool is_running; /* read and written under the GIL */
} State;

static PyObject *state_wrap(Function *function, tj_state *state, const tj_error *error) {
    if (!state) return raise_error(error);
    State *self = (State *)PyType_GenericAlloc(state_type, 0);
    if (!self) {
        tj_state_free(state);
        return NULL;
    }
    self->function = (Function *)Py_NewRef((PyObject *)function);
    self->state = state;
    return (PyObject *)self;
}

static bool is_idle(const State *self) {
    return !self->is_running ||
           raise_status(TJ_ERROR_ARGUMENT, "the state object is in a call on another thread");
}

static PyObject *state_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    (void)type, (void)keywords;
    Function *function;
    unsigned long long seed;
    long long capacity;
    if (!PyArg_ParseTuple(arguments, "O!KL", function_type, &function, &seed, &capacity)) return NULL;
    tj_error error;
    tj_state *state = tj_state_new(function->function, .error = &error, .seed = seed, .capacity = capacity);
    return state_wrap(function, state, &error);
}

static void state_dealloc(State *self) {
    tj_state_free(self->state);
    Py_DECREF(self->function);
    free_instance(self);
}

static PyObject *state_run(State *self, PyObject *const *arguments, Py_ssize_t count) {
    if (!is_idle(self)) return NULL;
    self->is_running = true;
    PyObject *outputs = call_function(self->function, self->state, arguments, count);
    self->is_running = false;
    return outputs;
}

static PyObject *state_copy(State *self, PyObject *unused) {
    (void)unused;
    tj_error error;
    return is_idle(self) ? state_wrap(self->function, tj_state_copy(self->state, &error), &error) : NULL;
}

static PyObject *state_reset(State *self, PyObject *unused) {
    (void)unused;
    if (!is_idle(self)) return NULL;
    tj_state_reset(self->state);
    Py_RETURN_NONE;
}

static PyObject *state_seed(State *self, PyObject *arguments) {
    unsigned long long seed;
    if (!PyArg_ParseTuple(arguments, "K", &seed) || !is_idle(self)) return NULL;
    tj_state_seed(self->state, seed);
    Py_RETURN_NONE;
}

static PyObject *state_length(State *self, PyObject *unused) {
    (void)unused;
    return is_idle(self) ? PyLong_FromLongLong(tj_state_length(self->state)) : NULL;
}

PyType_Spec state_spec = {
    "tracejit._native.State", sizeof(State), 0, Py_TPFLAGS_DEFAULT,
    (PyType_Slot[]){
        SLOT(Py_tp_new, state_new),
        SLOT(Py_tp_dealloc, state_dealloc),
        {Py_tp_methods, (PyMethodDef[]){{"run", (PyCFunction)(void (*)(void))state_run, METH_FASTCALL},
                                        {"copy", (PyCFunction)state_copy, METH_NOARGS},
                                        {"reset", (PyCFunction)state_reset, METH_NOARGS},
                                        {"seed", (PyCFunction)state_seed, METH_VARARGS},
                                        {"length", (PyCFunction)state_length, METH_NOARGS},
                                        {0}}},
        {0}}};
