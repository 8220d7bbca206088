/* What the interpreter and the back ends have in common: something that runs one graph. An executable can be
 * called from many threads at once, each with an Env of its own. */
#pragma once

#include "ir/graph.h"

/* Is handed the values that a call stores on its way to the outputs, as they are made. It may retain an
 * array. It stops the call by recording an error and returning false. */
typedef struct ValueTap {
    bool (*take)(void *user, Env *env, Array *array);
    void *user;
} ValueTap;

typedef struct Call {
    /* One for each input port. They are read during the call and not kept. */
    Array *const *inputs;
    /* One for each output port. Where NULL, the call stores a new array that shares memory with nothing.
     * Otherwise the call writes into the given array, and fails if its dtype or shape is wrong. The array for
     * a state output may be that state's input, which is then updated in place; no others may overlap. */
    Array **outputs;
    /* If set, and true at some point, the call stops with TJ_ERROR_CANCELLED. */
    const atomic_bool *cancel;
    /* For a GPU: the CUstream that orders the call, and where new outputs go. If all its arrays are on the
     * GPU, a call may return before its kernels have run. */
    void *stream;
    bool results_on_gpu;
    const ValueTap *tap; /* usually NULL; with one, a call is slow and allocates */
    bool waits;          /* a GPU is done with it when it returns, wherever its arrays are */
} Call;

typedef struct ExecutableStats {
    int kernels;           /* distinct ones in use */
    int kernels_compiled;  /* of those, the ones that no cache had */
    int uncompiled_ops;    /* nodes that the interpreter runs */
    int64_t launches;      /* of kernels, by all calls so far */
    int variants;          /* programs that are ready to run */
    size_t prepared_bytes; /* of packed weights, and whatever else is computed from constants */
} ExecutableStats;

typedef struct Executable Executable;

struct Executable {
    /* After a failure, the outputs that were NULL still are. */
    bool (*run)(Executable *executable, Env *env, const Call *call);
    ExecutableStats (*stats)(Executable *executable);
    void (*destroy)(Executable *executable);
    /* NULL unless it packs the weights that are inputs. Otherwise it has to be given an array for each of
     * those, by input, before the first call and after any change. It keeps no reference to them, and no call
     * may be running. */
    void (*set_weights)(Executable *executable, Array *const *inputs);
};
