/* The state of one import, as the importer's own files share it. Operators need only site.h. */
#pragma once

#include "ir/bindings.h"
#include "ir/model.h"
#include "serialize/import.h"
#include "serialize/onnx/import/site.h"
#include "serialize/onnx/tensor.h"

enum {
    NEWEST_OPSET = 27,
    MAX_SCOPE_DEPTH = 48,           /* subgraphs and function calls within each other */
    MAX_TRANSLATED_NODES = 1 << 20, /* with functions inlined and loops unrolled */
};

/* An initializer is decoded, and enters the graph, when it is first used. */
typedef struct Initializer {
    const char *name;
    const Onnx__TensorProto *dense;
    const Onnx__SparseTensorProto *sparse;
    Array *array;
    Value *value;
    bool frozen;   /* a buffer, though its dtype would make it a parameter */
    bool baked;    /* the graph's structure depends on its value, so it ends as a constant */
    bool is_state; /* each call updates it */
} Initializer;

/* What stands behind an input port. Both are NULL for the random state and for an argument without example.
 */
typedef struct PortSource {
    Initializer *initializer;
    Array *example;
} PortSource;

typedef struct Opsets {
    Onnx__OperatorSetIdProto *const *at;
    size_t count;
} Opsets;

/* The names of one graph or function body. */
typedef struct Scope {
    struct Scope *outer; /* NULL for the main graph and for a function, which see no other names */
    Map items;
    Opsets opsets;
    const Onnx__FunctionProto *function; /* the innermost one around, and the node that called it */
    Site *call;
    int depth;
} Scope;

struct Importer {
    Env *env;
    Arena arena;
    const ImportOptions *options;
    ImportReport report;
    const Onnx__ModelProto *proto;
    TensorSource tensors;
    Map functions, operators; /* by qualified name */

    Graph *graph;
    Builder builder;
    VEC(PortSource) sources; /* in step with the graph's inputs */
    Map initializers;        /* message -> Item */
    Map weight_names;
    Map updated;          /* the name of an output -> the Initializer whose next value it is */
    Map attribute_arrays; /* message -> Array */
    Map node_orders;      /* a list of nodes -> their indices in the order of translation */
    Map captures;         /* a subgraph -> the outer names that it reads */
    size_t translated_nodes;
    uint64_t computed_bytes; /* of the arrays in `evaluated` */
    uint64_t budget;         /* for those, the arena and the graph */

    Value *random_state;
    int64_t random_draws;

    Map argument_symbols; /* name -> itself */
    bool has_examples;    /* of every argument */
    Bindings example_sizes;
    Map bound_sizes;  /* symbol -> the scalar that binds it */
    Map availability; /* value -> Availability */
    Map evaluated;    /* value -> Array */
    Map assumptions;
};

/* ---- ports.c */
bool add_arguments(Importer *importer, Scope *scope);
Value *add_port(Importer *importer, PortKind kind, const char *name, const Type *type, PortSource source);
Value *initializer_value(Importer *importer, Initializer *initializer);
/* Turns baked weights into constants, and hands the others to the model. */
bool finish_weights(Importer *importer, Model *model);

/* ---- state.c */
/* After the main graph's initializers have been added: makes buffers of those that the metadata marks as
 * state. */
bool add_state_inputs(Importer *importer, const Scope *scope);
/* `value` is the output that updates `state`. */
bool add_state_output(Importer *importer, const Initializer *state, Value *value);

/* ---- scope.c */
bool scope_define(Importer *importer, Scope *scope, const char *name, Item *item);
/* NULL if nothing has the name, which for scope_item is an error. */
Item *scope_find(const Scope *scope, const char *name);
Item *scope_item(Importer *importer, const Scope *scope, const char *name);
/* Defines those whose names are still free: an initializer that is also an input is only its default. */
bool scope_add_initializers(Importer *importer, Scope *scope, const Onnx__GraphProto *graph);
bool translate_nodes(Importer *importer, Scope *scope, Onnx__NodeProto *const *nodes, size_t count);
/* How an error names node `index` of its graph. */
const char *node_place(Arena *arena, const Onnx__NodeProto *node, size_t index);

/* ---- order.c */
/* The indices of the nodes, with each after those that it reads from. `scope` has what is defined before any
 * of them. */
const size_t *node_order(Importer *importer, const Scope *scope, Onnx__NodeProto *const *nodes, size_t count);

/* ---- lookup.c */
typedef struct Operator {
    const char *name; /* outside the default domain, "domain.Name" */
    int since, most_inputs;
    Value *(*translate)(Site *s);
    int variant;
    const char *attributes; /* separated by spaces */
} Operator;

extern const Operator onnx_operators[];
extern const int onnx_operator_count;

/* What a node's domain and type stand for. At most one of `custom`, `function` and `row` is set. */
typedef struct Callee {
    const char *name;
    int64_t opset; /* zero if the domain is not imported */
    const Onnx__FunctionProto *function;
    const Operator *row;
    const struct CustomOp *custom;
} Callee;

bool index_callees(Importer *importer);
Callee find_callee(Importer *importer, const Onnx__NodeProto *node, Opsets opsets);
Opsets function_opsets(const Importer *importer, const Onnx__FunctionProto *function);
/* Fails with every operator that the model uses and the table lacks. */
bool check_operators(Importer *importer);
bool check_attribute_names(Site *s, const Operator *row);

/* ---- custom.c */
void translate_custom(Site *s, const struct CustomOp *op);
