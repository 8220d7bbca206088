/* Building ONNX messages. A tensor is its name; NULL stands for an input that is left out. After an error,
 * names are NULL and calls do nothing, so a rule checks nothing and the Env is looked at once, at the end. */
#pragma once

#include "serialize/onnx/export.h"
#include "serialize/onnx/export/rules.h"
#include "serialize/onnx/schema.h"

#define NAMES(...) \
    ((Names){(const char *const[]){__VA_ARGS__}, COUNT_OF(((const char *const[]){__VA_ARGS__}))})

/* Before it, a zero in the shape of a Reshape always copies the extent of the input. */
enum { FIRST_OPSET_WITH_ALLOWZERO = 14 };

typedef VEC(const char *) NameVec;
typedef VEC(Onnx__ValueInfoProto *) InfoVec;

/* A graph or a subgraph in the making. */
typedef struct Scope {
    struct Scope *outer;
    VEC(Onnx__NodeProto *) nodes;
    InfoVec inputs, outputs, intermediates;
    Map made;    /* the constants and sizes that it has, by content */
    Map symbols; /* those that it binds: where each one's value comes from */
    /* An int64 zero that exists only if the guards so far hold; NULL if there are none. */
    const char *verdict;
} Scope;

/* Data that stays out of the messages, and is streamed into the file. */
typedef struct Initializer {
    const char *name;
    tj_dtype dtype; /* may differ from the array's, if both are floats */
    const Array *data;
} Initializer;

typedef struct Emitter {
    Arena arena;
    int opset;
    Scope *scope;
    const Node *source;    /* the node that is being emitted, if any */
    Onnx__NodeProto *last; /* the latest ONNX node, which with_int and its kin add to */
    const char **tensors;  /* for each value, by id; set early for a value that names an output */
    Map names;             /* those that are taken */
    int serial;
    VEC(Initializer) initializers;
    VEC(Onnx__OperatorSetIdProto *) opsets;
} Emitter;

/* ---- Names */

/* `wanted` as valid UTF-8 and, if it is taken, with a number. */
const char *claim_tensor_name(Emitter *emitter, const char *wanted);
bool tensor_name_is_taken(const Emitter *emitter, const char *name);
/* The tensor of a value that has been emitted, or of a constant. NULL for NULL. */
const char *tensor_of(Emitter *emitter, const Value *value);
Names input_tensors(Emitter *emitter, const Node *node);
/* Gives a value its tensor, unless it has one, and binds the symbols that stand alone in its type. */
const char *define_tensor(Emitter *emitter, const Value *value);
void describe(Emitter *emitter, InfoVec *infos, const char *name, const Type *type);

/* ---- Nodes */

/* A new intermediate tensor, for put_node to make. */
const char *new_tensor(Emitter *emitter, const char *stem, const Type *type);
/* The same for a result of the source. */
const char *declare_result(Emitter *emitter, const Value *result);
void put_node(Emitter *emitter, const char *op_type, Names inputs, Names outputs);
/* A node with one new output. */
const char *compute(Emitter *emitter, const char *op_type, Names inputs, Type type);
const char *cast_tensor(Emitter *emitter, const char *x, Type type);
/* The node that gives the results of emitter->source. */
void conclude(Emitter *emitter, const char *op_type, Names inputs);
/* That, with the rule's operator on the source's inputs. */
void conclude_plainly(Emitter *emitter, const Node *node);
void axis_attribute(Emitter *emitter, const Node *node);
/* The domain's entry among the model's opsets; a new one has version zero. */
Onnx__OperatorSetIdProto *import_opset(Emitter *emitter, const char *domain);

#define ATTRIBUTE(TYPE, ...) ((Onnx__AttributeProto){.type = ONNX_ATTRIBUTE_##TYPE, __VA_ARGS__})
void add_attribute(Emitter *emitter, const char *name, Onnx__AttributeProto attribute);
void with_int(Emitter *emitter, const char *name, int64_t value);
void with_float(Emitter *emitter, const char *name, double value);
void with_string(Emitter *emitter, const char *name, const char *value);
/* An empty list is left out. */
void with_ints(Emitter *emitter, const char *name, Ints values);

/* ---- Constants and sizes */

const char *constant_tensor(Emitter *emitter, const Array *array);
const char *scalar_tensor(Emitter *emitter, tj_dtype dtype, double number);
const char *ints_tensor(Emitter *emitter, Ints ints);
/* An int64 vector, computed from the shapes of inputs where it is symbolic. */
const char *dims_tensor(Emitter *emitter, Dims dims);
const char *dim_scalar(Emitter *emitter, Dim dim);
/* The symbol is this axis of the tensor, or with no `type` the scalar itself. One in scope stays as it is. */
void bind_symbol(Emitter *emitter, const char *symbol, const char *tensor, const Type *type, int axis);
/* `x` reshaped to a type whose extents are not zero. */
const char *reshaped(Emitter *emitter, const char *x, Type type);
/* Looks in the current scope and those around it; `remember` adds to the current one, and returns `tensor`.
 */
const char *recall(const Emitter *emitter, const void *key, size_t size);
const char *remember(Emitter *emitter, const void *key, size_t size, const char *tensor);

/* ---- Graphs */

void emit_nodes(Emitter *emitter, const Block *block);
/* Declares an output of the current scope, copying the tensor first unless a node here made it for that. */
void put_output(Emitter *emitter, const char *name, const char *tensor, const Type *type);
/* Packs up the current scope and returns to the one around it. */
Onnx__GraphProto *close_scope(Emitter *emitter, const char *name);

/* ---- Guards */

extern const Type verdict_type;

/* Joins a verdict to that of the current scope. */
void add_verdict(Emitter *emitter, const char *verdict);
bool node_has_guards(const Node *node);
bool block_has_guards(const Block *block);
/* `tensor`, made to depend on the current scope's verdict. */
const char *after_guards(Emitter *emitter, const char *tensor, const Type *type);

/* `model` has its graph apart, and neither has the initializers. */
bool write_onnx_file(Emitter *emitter, const Onnx__ModelProto *model, const Onnx__GraphProto *graph,
                     bool external_data, const char *path);
