/* What a graph costs, for people: sizes and floating-point operations at the extents of an example. */
#pragma once

#include "ir/bindings.h"
#include "tracer/core/tracer.h"

/* Gives the graph's input symbols the extents of `example`, which may be NULL. */
bool bind_example(Bindings *extents, const Graph *graph, tj_tensor *example);

/* In both, a symbol that has no value counts as one. */
double element_count(Bindings *extents, const Value *value);
/* A multiply-add is two, a move is none, and any other op is one for each element that it reads or gives. The
 * nodes of an `if` or `loop` count for themselves. */
double node_flops(Bindings *extents, const Node *node);

/* "3.63 G" */
Label magnitude_label(double number);
