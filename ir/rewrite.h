/* Changing and copying graphs, in time proportional to their size. */
#pragma once

#include "ir/build.h"

/* Later uses of `old` become uses of `replacement`, which has the same type. Inside
 * graph_rewrite that happens as the walk goes on; elsewhere, at graph_apply_replacements. */
void value_replace(Value *old, Value *replacement);
void graph_apply_replacements(Graph *graph);

/* Called for each node in order, after the nodes of its blocks, with a builder placed before it. A node whose
 * results have all been replaced is removed. New nodes are not visited. */
typedef void (*NodeRewriter)(void *user, Builder *b, Node *node);
/* Stops at the first error, and returns whether there was none. */
bool graph_rewrite(Graph *graph, NodeRewriter rewriter, void *user);

/* Copies nodes, within a graph or from another, remembering what each value became. A value that has not
 * been mapped stands for itself. Symbols that the copied nodes bind get new names where the target has
 * seen theirs. Start one with `Copier copier = {.arena = &scratch}`. */
typedef struct Copier {
    Arena *arena;
    Map values, symbols;
    Map outgrown; /* symbols that became 1 and were then broadcast, to the extent that they reached */
} Copier;

bool copier_map_value(Copier *copier, const Value *from, Value *to);
bool copier_map_symbol(Copier *copier, const char *name, Dim to);
Value *copier_value(const Copier *copier, const Value *value);
Type copier_type(Copier *copier, Builder *b, const Type *type);

/* These run the shape rules again, so types follow the mapped inputs and symbols. */
bool copy_node(Copier *copier, Builder *b, const Node *node);
bool copy_nodes(Copier *copier, Builder *b, const Block *block);
/* Builds the body of `callee` on `inputs`, one for each of its input ports, and gives its outputs. Extents
 * that the callee fixes or repeats are guarded. */
bool build_inlined(Builder *b, const Graph *callee, Values inputs, Value **outputs);

/* An exact copy, in `env`. It holds only what is still in use, so copying also compacts. */
Graph *graph_clone(Env *env, const Graph *graph);
/* A copy with the input symbols that `lookup` knows replaced, and every type worked out again. */
Graph *graph_specialize(Env *env, const Graph *graph, SymbolLookup lookup, void *user);
