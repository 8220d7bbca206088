/* A buffer while its program is being made. runtime/program/format.h says what its kind and its fields mean.
 */
#pragma once

#include "ir/graph.h"
#include "runtime/program/format.h"

typedef struct StoredValue {
    Dims shape;
    const Dim *strides;
    Dim offset;
    const struct StoredValue *next;
} StoredValue;

typedef struct Buffer {
    int id;
    BufferKind kind;
    tj_dtype dtype;
    Dim count;
    int port;    /* of an input or output */
    Array *data; /* of a constant; it lives as long as the graph */
    bool accumulates, on_demand;
    bool is_overwritten;      /* it holds one value after another, each an update of the last */
    struct UndoLog *undo_log; /* of state that is updated in place */
    struct Buffer *twin;
    int first_use, last_use;
    const StoredValue *values;
} Buffer;

typedef VEC(Buffer *) BufferVec;
