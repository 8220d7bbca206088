/* Making nodes. A builder checks each node with its op's shape rule, and folds arithmetic on sizes as it
 * goes. Once its Env holds an error, every function here returns NULL or false, so calls nest freely. */
#pragma once

#include "ir/graph.h"

typedef struct Builder {
    Graph *graph;
    Block *block;
    Node *before;  /* NULL to append */
    Origin origin; /* given to new nodes; its strings must live as long as the graph */
} Builder;

Builder builder_at_end(Graph *graph, Block *block);
/* New nodes take the origin of `node`. */
Builder builder_before(Graph *graph, Node *node);
/* A builder for a new block of an `if` or `loop` that `b` is about to build. */
Builder builder_nested(const Builder *b);

static inline Arena *builder_arena(const Builder *b) {
    return &b->graph->arena;
}

static inline Env *builder_env(const Builder *b) {
    return graph_env(b->graph);
}

static inline bool builder_ok(const Builder *b) {
    return !env_failed(builder_env(b));
}

/* Records TJ_ERROR_ARGUMENT and returns NULL. */
#define build_fail(b, ...) env_fail_null(builder_env(b), TJ_ERROR_ARGUMENT, __VA_ARGS__)

/* Attributes are copied, and may be NULL. Optional inputs at the end may be NULL. An error names the op; the
 * caller adds the place. */
Node *build_node(Builder *b, Op op, Values inputs, const Attrs *attrs);
/* The first result. Small integer and bool results whose inputs are known as dimensions (value_as_dims)
 * come back as `sizes` or `constant` nodes, so shape arithmetic stays symbolic. */
Value *build(Builder *b, Op op, Values inputs, const Attrs *attrs);

/* ---- Control flow. The blocks come from builder_nested and have their results. Both functions work out the
 * result types, as ops.def describes. */
Node *build_if(Builder *b, Value *condition, Block *then_block, Block *else_block);
/* Fails if a carried value does not fit its parameter. To find which extents change, build the body with the
 * initial types, call loop_widen_carried, and build it again in a new block if that returns true. */
Node *build_loop(Builder *b, Value *most_iterations, Value *go, Values carried, Block *body);
/* Gives a fresh symbol to each extent of types[0..count) that `body` changes. Returns whether any did. */
bool loop_widen_carried(Graph *graph, const Block *body, Type *types, int count);

/* The value of an integer scalar as a dimension: as it is if that is known, else a new symbol that a
 * `bind_size` node binds, failing at run time if the value is negative. A size that deserves a name gets a
 * symbol too. */
Dim build_bind_size(Builder *b, Value *scalar);
/* Whether it is a long formula that depends on data. No example can settle its minima and maxima, so slices
 * of slices would double it each time. */
bool size_deserves_name(const Builder *b, Dim size);
/* Adds a `guard_size` unless the relation always holds; fails at once if it never does. */
bool build_guard_size(Builder *b, Dim left, Relation relation, Dim right, const char *message);
/* The same for each extent of `value`. Fails with `message` if it cannot have that shape. */
bool build_guard_shape(Builder *b, const Value *value, Dims shape, const char *message);

/* ---- Constants and sizes */
Value *build_constant(Builder *b, Array *array); /* retains it */
Value *build_scalar(Builder *b, tj_dtype dtype, double number);
Value *build_int(Builder *b, tj_dtype dtype, int64_t number);
Value *build_size(Builder *b, Dim dim);
Value *build_sizes(Builder *b, Dims dims);

enum { MAX_KNOWN_DIMS = 64 };

/* The data of a `constant`, else NULL. */
Array *value_as_array(const Value *value);
/* Whether every element is one known number: a constant with one element, perhaps reshaped or broadcast. */
bool value_as_number(const Value *value, double *number);
/* The elements of an integer or bool value as dimensions, if they are known and at most `capacity`. Returns
 * their number, else -1. */
int value_as_dims(const Value *value, Dim *dims, int capacity);
