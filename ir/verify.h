/* The verifier. A graph that passes is safe to interpret, transform and compile, wherever it came from. */
#pragma once

#include "ir/graph.h"

/* Checks that values and symbols are bound once and before use, that each node has the types that its op
 * gives, that blocks fit their owners and nest at most MAX_BLOCK_DEPTH deep, and that ports are consistent.
 */
bool graph_verify(Env *env, const Graph *graph);
