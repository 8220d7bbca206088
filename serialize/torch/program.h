/* The programs that torch.export saves, as data: the JSON of schema 8, and the weights beside it. Names have
 * been resolved, and every value is defined before it is used. script/exported/ gives the ops their meaning.
 */
#pragma once

#include "serialize/torch/archive.h"

enum {
    EXPORT_SCHEMA_MAJOR = 8,
    MAX_PROGRAM_ITEMS = 1 << 24, /* of its JSON, where a node and its result take about 150 */
    MAX_PROGRAM_DEPTH = 200,     /* likewise, where a graph inside another takes 7 */
};

/* An extent or a stride. */
typedef struct ExportedSize {
    const char *formula; /* as sympy's srepr writes it; NULL for a constant */
    int64_t value;       /* the constant, or the formula's value for the example; -1 if that is not known */
} ExportedSize;

typedef enum ExportedKind { EXPORTED_TENSOR, EXPORTED_INT, EXPORTED_BOOL, EXPORTED_FLOAT } ExportedKind;

/* What PyTorch recorded of a tensor. */
typedef struct ExportedType {
    tj_dtype dtype;
    int rank;
    ExportedSize *sizes, *strides; /* the strides may be NULL */
    int64_t offset;
    bool is_frozen; /* it says that it requires no gradient */
} ExportedType;

typedef struct ExportedValue {
    const char *name;
    ExportedKind kind;
    int index;                /* among its graph's */
    const ExportedType *type; /* of a tensor, or NULL */
    bool is_read;             /* by a node, or as an output */
    ExportedSize size;        /* of an int */
} ExportedValue;

typedef enum ExportedArgumentKind {
    ARGUMENT_NONE,
    ARGUMENT_VALUE,   /* value */
    ARGUMENT_BOOL,    /* integer */
    ARGUMENT_INT,     /* integer; also a memory format or a layout, by the number that ATen has for it */
    ARGUMENT_FLOAT,   /* real */
    ARGUMENT_COMPLEX, /* items: the two parts */
    ARGUMENT_STRING,  /* text; also a device, or an op */
    ARGUMENT_DTYPE,   /* dtype */
    ARGUMENT_LIST,    /* items */
    ARGUMENT_GRAPH,   /* graph */
} ExportedArgumentKind;

typedef struct ExportedArguments {
    struct ExportedArgument *at;
    int count;
} ExportedArguments;

typedef struct ExportedArgument {
    ExportedArgumentKind kind;
    const char *keyword; /* NULL for one that goes by position */
    union {
        const ExportedValue *value;
        int64_t integer;
        double real;
        const char *text;
        tj_dtype dtype;
        ExportedArguments items;
        const struct ExportedGraph *graph;
    };
} ExportedArgument;

typedef struct ExportedNode {
    const char *target; /* "torch.ops.aten.add.Tensor" */
    ExportedArguments inputs, outputs;
    /* Where the model's code called it. Each may be NULL. */
    const char *place;               /* "model.py:12" */
    const char *layer, *layer_class; /* "encoder.0", "Linear" */
} ExportedNode;

typedef struct ExportedGraph {
    ExportedArguments inputs, outputs;
    VEC(ExportedNode) nodes;
    int value_count;
} ExportedGraph;

typedef enum ExportedRole { ROLE_USER, ROLE_PARAMETER, ROLE_BUFFER, ROLE_CONSTANT } ExportedRole;

/* An input or an output of the main graph. An output of another role than the user's is the next value of an
 * input. */
typedef struct ExportedPort {
    ExportedRole role;
    const char *name; /* a weight's path; the key of a user's output in its dict, or NULL */
    /* Of a user's input: the parameter of `forward` and the keys below it, joined by underscores; or NULL. */
    const char *path;
    Array *data;               /* of a weight; NULL in a bare program */
    const PickledTensor *view; /* where that lies in its storage, likewise */
    TorchArchive *holder;      /* which has that storage */
    bool is_transient;         /* a buffer that PyTorch leaves out of the state dict */
    bool is_repeated;          /* another input is this buffer already */
    int written;               /* of an output: the input that it is written to, or -1 */
} ExportedPort;

/* INT64_MIN and INT64_MAX stand for no bound. */
typedef struct ExportedRange {
    const char *symbol;
    int64_t least, most;
} ExportedRange;

typedef struct ExportedProgram {
    Arena arena;
    const ExportedGraph *graph;
    VEC(const ExportedGraph *) graphs; /* that one, and those inside it */
    ExportedPort *inputs, *outputs;    /* one for each of the graph's */
    VEC(ExportedRange) ranges;
    VEC(const char *) guards; /* Python expressions over the sizes of the inputs, which the graph relies on */
} ExportedProgram;

/* Both give a shared object. The second reads a bare program: the JSON alone, whose weights have no data. */
ExportedProgram *exported_program_read(TorchArchive *archive);
ExportedProgram *exported_program_parse(Env *env, const Blob *blob);
