/* Cuts off what flows from some seeds of a backward graph, as if their outputs had been detached. */
#pragma once

#include "ir/graph.h"

/* `is_ignored` has an item for each seed. The ports stay as they are, and dead nodes are left. */
bool graph_ignore_seeds(Graph *backward, Values seeds, const bool *is_ignored);
