/* Pairwise values have an element for each pair of two sets of positions, as the scores and masks of
 * attention do. They grow with the square of what they are made from, so a large one is computed again where
 * it is needed, and never stored whole. */
#pragma once

#include "ir/graph.h"

enum {
    LEAST_BLOCKS = 4,      /* a value is large if it fills more blocks than this */
    LEAST_BLOCK_LINES = 64 /* rows or columns in a block; with fewer, its products are slow */
};

/* Sizes for a long input: a dynamic extent may be anything, so each symbol is taken to be some thousands. */
double long_size(Dim dim);
double long_count(const Value *value);

/* Whether the node is a matmul whose result is much larger than its operands, and has over `least` elements.
 */
bool is_pairwise_product(const Node *node, int64_t least);

/* Whether a gradient is to compute such a product again. Up to a usual length, keeping it is faster, and
 * takes no more memory than the rest of a transformer's layer. */
bool is_worth_recomputing(const Node *product);

/* By id, whether each value is large and is made from much smaller ones element by element, as a mask is from
 * positions. With `only_cheap`, no lookup or costly function may be on the way. NULL on failure. */
bool *find_generated_values(Arena *arena, const Graph *graph, int64_t block_elements, bool only_cheap);
