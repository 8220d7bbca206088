/* The weights of a graph: its constants that are too large for any pass to read. A program names them by
 * number, so it does not depend on their elements. */
#pragma once

#include "ir/graph.h"

typedef struct Weights {
    VEC(Array *) arrays; /* in the order of their nodes; each is retained */
    Map numbers;
} Weights;

bool weights_collect(Arena *arena, const Graph *graph, Weights *weights);
/* NONE for any other array. */
int weight_number(const Weights *weights, const Array *array);
void weights_release(Weights *weights);
