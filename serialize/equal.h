/* Whether two graphs or models are the same, as a round trip through a file or a test of a pass wants to
 * know. Where they differ, `difference`, which may be NULL, gets one line that says where and how. */
#pragma once

#include "ir/model.h"

typedef enum Sameness {
    /* Nodes in order, operands, attributes, types, the kinds of ports and the names of state. */
    SAME_STRUCTURE,
    /* And all that a file keeps: origins, and the names of graphs, arguments and values. */
    SAME_LABELS,
} Sameness;

/* Both also return false, with an error in `env`, if memory runs out. */
bool graphs_equal(Env *env, const Graph *a, const Graph *b, Sameness sameness, Text *difference);
/* Graphs, weights with their bits and aliases, and with SAME_LABELS the properties; each in order. */
bool models_equal(Env *env, const Model *a, const Model *b, Sameness sameness, Text *difference);
