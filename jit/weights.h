/* The weights of a graph: its constants that are too large for any pass to read. A program names them by
 * number, so it does not depend on their elements. */
#pragma once

#include "ir/graph.h"

typedef struct Weights {
    /* First the constants, in the order of their nodes, each retained. Then a place for each input, which for
     * a live weight holds its present array, borrowed. */
    VEC(Array *) arrays;
    int constant_count;
    Map numbers;
    VEC(struct Blob *) files; /* the mapped ones that its constants lie in, small constants too */
} Weights;

bool weights_collect(Arena *arena, const Graph *graph, Weights *weights);
/* NONE for any other array. */
int weight_number(const Weights *weights, const Array *array);
size_t weights_bytes(const Weights *weights);
/* Gives back the memory under all of `files`. Reading one constant maps its neighbours too, as much as 2 MB
 * of them, so those of a file come back after they have been packed and dropped. */
void weights_drop_pages(const Weights *weights);
void weights_release(Weights *weights);
