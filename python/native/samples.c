/* Samples of memory, by which the back end of torch.compile notices writes that PyTorch did not see. The
 * caller vouches for the addresses. */
#include "native.h"

enum { PIECES = 8, PIECE_BYTES = 64, SAMPLE_BYTES = PIECES * PIECE_BYTES };

typedef struct Span {
    uint64_t address, size;
} Span;

/* A small span is taken whole. The pieces of another are evenly spaced, from its first byte to its last. */
static void take_sample(const char *spans, Py_ssize_t index, char sample[SAMPLE_BYTES]) {
    Span span;
    memcpy(&span, spans + (size_t)index * sizeof span, sizeof span);
    const char *start = (const char *)(uintptr_t)span.address; // NOLINT(performance-no-int-to-ptr)
    if (span.size < SAMPLE_BYTES) {
        memset(sample, 0, SAMPLE_BYTES);
        if (span.size) memcpy(sample, start, span.size);
        return;
    }
    for (size_t i = 0; i < PIECES; i++)
        memcpy(sample + i * PIECE_BYTES, start + (span.size - PIECE_BYTES) * i / (PIECES - 1), PIECE_BYTES);
}

static PyObject *take_samples(PyObject *module, PyObject *arguments) {
    (void)module;
    const char *spans;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(arguments, "y#", &spans, &size)) return NULL;
    Py_ssize_t count = size / (Py_ssize_t)sizeof(Span);
    PyObject *samples = PyBytes_FromStringAndSize(NULL, count * SAMPLE_BYTES);
    for (Py_ssize_t i = 0; samples && i < count; i++)
        take_sample(spans, i, PyBytes_AsString(samples) + i * SAMPLE_BYTES);
    return samples;
}

static PyObject *changed_samples(PyObject *module, PyObject *arguments) {
    (void)module;
    const char *spans, *samples;
    Py_ssize_t size, samples_size;
    if (!PyArg_ParseTuple(arguments, "y#y#", &spans, &size, &samples, &samples_size)) return NULL;
    Py_ssize_t count = size / (Py_ssize_t)sizeof(Span);
    if (samples_size != count * SAMPLE_BYTES)
        return PyErr_Format(PyExc_ValueError, "the samples are not those of the spans");
    PyObject *changed = PyList_New(0);
    for (Py_ssize_t i = 0; changed && i < count; i++) {
        char now[SAMPLE_BYTES];
        take_sample(spans, i, now);
        if (memcmp(now, samples + i * SAMPLE_BYTES, SAMPLE_BYTES) == 0) continue;
        PyObject *place = PyLong_FromSsize_t(i);
        if (!place || PyList_Append(changed, place) != 0) Py_CLEAR(changed);
        Py_XDECREF(place);
    }
    return changed;
}

PyMethodDef sample_functions[] = {
    {"take_samples", take_samples, METH_VARARGS},
    {"changed_samples", changed_samples, METH_VARARGS},
    {0},
};
