/* Splits a graph that gives results and their gradients into a forward and a backward graph, for a caller
 * who learns the seeds only after it has had the results. */
#pragma once

#include "ir/graph.h"

/* The ports that differentiation added come after these many. */
typedef struct OriginalPorts {
    int inputs, outputs;
} OriginalPorts;

/* Makes `joint` the backward graph, and returns the forward one, or NULL on failure.
 *
 * The forward graph has the original ports, and then outputs `saved.N`. The backward graph takes those, the
 * seeds and the original inputs that it reads, all under the same names, and gives the gradients.
 *
 * `is_overwritten` marks each original input that holds something else after the forward call. `orders` has
 * TJ_MAX_RANK items for each value id: the order of its axes in memory, in which it is saved. */
Graph *graph_split_gradient(Graph *joint, OriginalPorts original, const bool *is_overwritten,
                            const int64_t *orders);
