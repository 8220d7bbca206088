/* Attention in its usual spellings, cut into blocks that are small enough for a test. */
#pragma once

#include "tests/graphs.h"

typedef struct Spelling {
    const char *batch, *length; /* the operands are [batch, 2, length, 4] */
    /* Makes %w, the weights, from %s, the scores. It may read %ahead, by how much each key is past each
     * query, and %bias, a float for each key. */
    const char *weights;
    int derivatives;
} Spelling;

extern const char masked_by_infinity[], masked_by_lowest[], biased_and_capped[], dropped_out[];

/* With an output for each gradient. */
Graph *spelled_graph(Env *env, Spelling spelling);
/* Decomposes the graph, and cuts it into blocks of so many elements. */
void cut_into_blocks(Graph *graph, int64_t elements, bool exact);
