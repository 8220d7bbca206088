/* Ctrl-C during a call. Python's handler only notes the signal for later, so a handler of ours goes before it
 * and cancels the main thread's call. signal.signal() removes ours, as a notebook does for each cell, so each
 * call looks whether it is still there. */
#include "native.h"

#include <dlfcn.h>
#include <signal.h>

static unsigned long main_thread;
static tj_cancel interrupted;
static void (*volatile pythons_handler)(int);

static void on_interrupt(int number) {
    pythons_handler(number);
    tj_request_cancel(&interrupted);
}

/* Another library's handler may call ours in turn, so only Python's own is wrapped. */
static bool is_pythons(void (*handler)(int)) {
    Dl_info own, python;
    return handler == pythons_handler ||
           (dladdr(__extension__(void *) handler, &own) &&
            dladdr(__extension__(void *) PyErr_CheckSignals, &python) && own.dli_fbase == python.dli_fbase);
}

static void install_handler(void) {
    struct sigaction action;
    if (sigaction(SIGINT, NULL, &action) != 0 || action.sa_flags & SA_SIGINFO ||
        action.sa_handler == SIG_DFL || action.sa_handler == on_interrupt || !is_pythons(action.sa_handler))
        return;
    pythons_handler = action.sa_handler;
    action.sa_handler = on_interrupt;
    sigaction(SIGINT, &action, NULL);
}

const tj_cancel *interrupt_watch(void) {
    if (PyThread_get_thread_ident() != main_thread) return NULL;
    install_handler();
    interrupted = (tj_cancel){0};
    return &interrupted;
}

bool interrupt_init(void) {
    PyObject *threading = PyImport_ImportModule("threading");
    PyObject *thread = threading ? PyObject_CallMethod(threading, "main_thread", NULL) : NULL;
    PyObject *ident = thread ? PyObject_GetAttrString(thread, "ident") : NULL;
    if (ident) main_thread = PyLong_AsUnsignedLong(ident);
    Py_XDECREF(ident);
    Py_XDECREF(thread);
    Py_XDECREF(threading);
    return !PyErr_Occurred();
}
