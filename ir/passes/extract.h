/* The part of a graph that lies between some of its values. */
#pragma once

#include "ir/graph.h"

/* A value of the graph's body, and the name of the port that it becomes. */
typedef struct Boundary {
    const char *name;
    Value *value;
} Boundary;

typedef VEC(Boundary) BoundaryVec;

/* A new graph that computes `outputs`. Its arguments are `inputs` and then those of the graph's own that it
 * needs; without `inputs`, all of them. It keeps the checks on the way, and each state output, and each of
 * `updates`, that takes no parameter or argument which it lacks. */
Graph *graph_extract(const Graph *graph, BoundaryVec inputs, BoundaryVec outputs, BoundaryVec updates);
