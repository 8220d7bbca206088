/* Python's pickles, as data. The reader knows the few functions and classes that PyTorch writes for tensors
 * and containers, and builds what they would; it calls nothing. Any other class becomes a PICKLED_OBJECT that
 * holds its name and state. */
#pragma once

#include "ir/array.h"
#include "support/vec.h"

typedef enum PickledKind {
    PICKLED_NONE,
    PICKLED_BOOL,    /* integer */
    PICKLED_INT,     /* integer */
    PICKLED_FLOAT,   /* real */
    PICKLED_STRING,  /* text */
    PICKLED_TUPLE,   /* items */
    PICKLED_LIST,    /* items */
    PICKLED_DICT,    /* items: a key, its value, and so on */
    PICKLED_GLOBAL,  /* text: "torch.FloatStorage" */
    PICKLED_OBJECT,  /* text: its class; items: the arguments that it was made with; state, or NULL */
    PICKLED_STORAGE, /* text: its key; dtype; integer: its elements */
    PICKLED_TENSOR,  /* tensor */
} PickledKind;

typedef struct Pickled Pickled;

/* A strided view of a storage. Nothing here has been checked against the storage's bytes. */
typedef struct PickledTensor {
    const char *storage;
    tj_dtype dtype;
    int rank;
    int64_t offset, shape[TJ_MAX_RANK], strides[TJ_MAX_RANK];
} PickledTensor;

/* Values can be shared and can contain themselves, so whoever walks them limits the depth. */
struct Pickled {
    PickledKind kind;
    tj_dtype dtype;
    const char *text;
    union {
        int64_t integer;
        double real;
        const Pickled *state;
        PickledTensor *tensor;
    };
    VEC(Pickled *) items;
};

/* The text of an object whose items are int8 codes, their scales and zero points, and any axis of those. */
#define QUANTIZED_TENSOR "quantized tensor"

enum { MAX_PICKLE_DEPTH = 100 };

typedef struct Pickle {
    const Pickled *root;
    size_t size; /* the bytes that it took */
    VEC(const Pickled *) storages;
} Pickle;

/* Reads the first pickle in the bytes, of protocol 2 to 5. The result does not point into them. Fails once
 * the arena has grown past `budget` bytes, which a few instructions can otherwise multiply at will. */
bool pickle_read(Arena *arena, const uint8_t *bytes, size_t size, uint64_t budget, Pickle *pickle);
/* The value of a dict under a string key, else NULL. */
const Pickled *pickled_get(const Pickled *dict, const char *key);
