/* The names by which a user asks for a value inside a graph: an output's, a module's, or its label in the
 * graph's text. Where they clash, that is their order, but a leading `%` puts the label first. */
#pragma once

#include "ir/graph.h"

typedef struct ValueNames {
    Arena *arena;
    const char **labels; /* by value id */
    ValueVec in_order;   /* the results of nodes, as they are computed */
    Map by_label;
    Map by_role; /* of outputs and modules, which mean the same in every trace of a model */
} ValueNames;

/* `outputs` has the kinds of the graph's outputs, and so tells which are state. */
bool name_values(ValueNames *names, Arena *arena, const Graph *graph, const PortVec *outputs);
/* NULL if there is none, which for the second is an error. */
Value *find_value(const ValueNames *names, const char *name);
Value *value_named(const ValueNames *names, const char *name);
