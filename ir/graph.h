/* The graph: pure, typed SSA. A block is a list of nodes in running order; a node may use any value made
 * before it, in its own block or an enclosing one. Everything lives in the graph's arena.
 *
 * A symbol is bound where it first stands alone as an extent of a graph input, a block parameter or a result
 * of `if` or `loop`, or by `bind_size`. It is in scope where a value made there would be. */
#pragma once

#include "ir/op.h"
#include "support/map.h"
#include "support/vec.h"

enum { MAX_BLOCK_DEPTH = 64 };

typedef struct Block Block;
typedef struct Graph Graph;
typedef struct Node Node;

typedef struct Value {
    Type type;
    int id;           /* below graph->value_count, for side tables */
    Node *node;       /* NULL for a block's parameter */
    Block *block;     /* of a parameter */
    int index;        /* among the node's results or the block's parameters */
    const char *name; /* what the source called it, or NULL; need not be unique */
    int uses;         /* as of the last graph_count_uses */
    struct Value *replacement;
} Value;

typedef struct Values {
    Value *const *at;
    int count;
} Values;

#define VALUES(...) ((Values){(Value *const[]){__VA_ARGS__}, COUNT_OF(((Value *const[]){__VA_ARGS__}))})
#define NO_VALUES ((Values){NULL, 0})

typedef VEC(Value *) ValueVec;

/* Where a node came from. Either string may be NULL. */
typedef struct Origin {
    const char *place;  /* `models/mnist.c:14`, or `node 212 "/head/Det"` */
    const char *module; /* `layer1.0.conv1` */
} Origin;

struct Node {
    Op op;
    int input_count, result_count, block_count;
    Value **inputs, **results;
    Block *blocks[2];
    const Attrs *attrs; /* never NULL */
    Origin origin;
    const char *note; /* what an analysis found, printed as a comment; no part of the graph's meaning */
    Block *parent;
    Node *previous, *next;
};

struct Block {
    Node *owner; /* NULL for the graph's body, and until the owner is built */
    Block *outer;
    Node *first, *last;
    ValueVec parameters, results;
};

/* What a graph's inputs and outputs stand for. State enters as an input, and a change to it leaves as an
 * output of the same kind and name. */
typedef enum PortKind {
    PORT_ARGUMENT,  /* the caller's own input or output */
    PORT_PARAMETER, /* a weight that can be trained */
    PORT_BUFFER,    /* other named state: running statistics, frozen weights, an optimizer's moments */
    PORT_RANDOM,    /* uint64[2]: the Philox key and the next counter */
} PortKind;

typedef struct Port {
    PortKind kind;
    const char *name;
} Port;

typedef VEC(Port) PortVec;

struct Graph {
    Arena arena; /* arena.env takes the errors of whatever changes the graph */
    const char *name;
    Block *body;
    PortVec inputs, outputs; /* in step with body->parameters and body->results */
    int value_count;
    Map symbols; /* every name that has been handed out or seen */
    int fresh_symbol_count;
    VEC(Array *) arrays;
};

/* The node may be removed while it is being visited. */
#define FOR_EACH_NODE(node, block)                                                            \
    for (Node *node = (block)->first, *node##_next; node && (node##_next = node->next, true); \
         node = node##_next)
#define FOR_EACH_NODE_REVERSE(node, block)                                                       \
    for (Node *node = (block)->last, *node##_next; node && (node##_next = node->previous, true); \
         node = node##_next)

/* The nodes of a block and of all the blocks in it, in the order of the text. */
#define FOR_EACH_NODE_WITHIN(node, block) \
    for (Node *node = (block)->first; node; node = node_next_within(node, block))
/* The next in that order, or NULL at the end of `top`. The second passes over the node's own blocks. */
Node *node_next_within(const Node *node, const Block *top);
Node *node_after_within(const Node *node, const Block *top);
/* A block encloses itself. */
bool block_encloses(const Block *outer, const Block *block);
static inline Block *value_block(const Value *value) {
    return value->node ? value->node->parent : value->block;
}

/* `env` must outlive the graph. It is a shared object, of which graph_free releases one reference. */
Graph *graph_new(Env *env, const char *name);
void graph_free(Graph *graph);

/* From now on its errors go to `env`, which has the same allocator. */
static inline void graph_move_to(Graph *graph, Env *env) {
    graph->arena.env = env;
}

static inline Env *graph_env(const Graph *graph) {
    return graph->arena.env;
}

/* Types and names are copied. Inputs can be added at any time. */
Value *graph_add_input(Graph *graph, PortKind kind, const char *name, const Type *type);
bool graph_add_output(Graph *graph, PortKind kind, const char *name, Value *value);
void graph_remove_input(Graph *graph, int index);
void graph_remove_output(Graph *graph, int index);
/* The place of the port with this name, among the arguments or else among the state; -1 if there is none. */
int ports_find(const PortVec *ports, bool argument, const char *name);
/* The place of the port that is the argument with this number, else -1. */
int ports_argument(const PortVec *ports, int number);
/* The input that is the argument with this number, else NULL. */
Value *graph_argument(const Graph *graph, int number);
int ports_count(const PortVec *ports, PortKind kind);

/* A symbol that the graph has not seen, named `stem` and a number. */
Dim graph_fresh_symbol(Graph *graph, const char *stem);
bool value_set_name(Graph *graph, Value *value, const char *name);

Block *block_new(Graph *graph, Block *outer);
Value *block_add_parameter(Graph *graph, Block *block, const Type *type);
bool block_add_result(Graph *graph, Block *block, Value *value);

/* A node with exactly these result types, in no block yet. Nothing is checked: this is for readers and
 * copiers, which verify afterwards. Everything else makes nodes with build.h. */
Node *node_new(Graph *graph, Op op, Values inputs, const Attrs *attrs, const Type *results, int result_count);
void node_add_block(Node *node, Block *block);
/* At the end of the block if `before` is NULL. */
void node_insert(Block *block, Node *before, Node *node);
void node_remove(Node *node);

static inline Values node_inputs(const Node *node) {
    return (Values){node->inputs, node->input_count};
}

static inline Values node_results(const Node *node) {
    return (Values){node->results, node->result_count};
}

static inline Values values_of(const ValueVec *values) {
    return (Values){values->at, values->count};
}

static inline const char *node_op_name(const Node *node) {
    return op_shown_name(node->op, node->attrs);
}

/* NULL for an optional input that is absent. */
static inline Value *node_input(const Node *node, int index) {
    return index < node->input_count ? node->inputs[index] : NULL;
}

/* The node that makes `value` if it is an `op`, else NULL. Accepts NULL. */
static inline Node *made_by(const Value *value, Op op) {
    return value && value->node && value->node->op == op ? value->node : NULL;
}

/* Calls `visit` for the symbols in the node's attributes and result types, not for those in its blocks. */
bool node_each_symbol(const Node *node, SymbolVisitor visit, void *user);
bool node_mentions_symbols(const Node *node);
/* Puts the node's origin before the Env's message. Always returns false. */
bool node_locate(Env *env, const Node *node);
/* Runs the node's shape rule again. The caller sets `arena`, and may set `on_requirement` and `user`. */
bool node_infer(const Node *node, Inference *inference);

/* Sets `uses` of every value: once for each input of a node and each result of a block. */
void graph_count_uses(Graph *graph);
int graph_count_nodes(const Graph *graph);

/* After a failure values are NULL. These read such a value as a float32 scalar, and an axis out of range as
 * extent 1, so code that builds graphs checks once, at its end. A negative axis counts from the last. */
const Type *type_of(const Value *value);
Dim dim_of(const Value *value, int axis);

static inline Dims dims_of(const Value *value) {
    return type_dims(type_of(value));
}

static inline int rank_of(const Value *value) {
    return type_of(value)->rank;
}

static inline tj_dtype dtype_of(const Value *value) {
    return type_of(value)->dtype;
}

static inline bool is_differentiable_value(const Value *value) {
    return dtype_is(dtype_of(value), DTYPE_DIFFERENTIABLE);
}

static inline bool holds_floats(const Value *value) {
    return dtype_is(dtype_of(value), DTYPE_FLOAT);
}
