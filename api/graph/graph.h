/* The public graph handle, as the rest of the library sees it. Errors go to the context's Env. */
#pragma once

#include "ir/passes/passes.h"
#include "tracer/record/bound_graph.h"

#include <tracejit/graph.h>

struct tj_graph {
    tj_context *context;
    Graph *graph;             /* its arena holds the handle */
    const BoundGraph *source; /* whose weights it is bound to; NULL if the graph is only lent to a pass */
    bool uses_counted;
    Map successors; /* of erased nodes, for a walk that stands on one */
};

/* Runs each of the user's passes once on a graph whose Env is the context's, verifying after each. */
bool run_user_passes(tj_context *context, Graph *graph, const tj_pass *passes, int count);

/* The public handles of nodes and values are the IR's own objects. */
static inline Node *node_behind(const tj_node *node) {
    return (Node *)node;
}

static inline Value *value_behind(const tj_value *value) {
    return (Value *)value;
}

static inline bool graph_handle_ok(const tj_graph *graph) {
    return graph && context_ok(graph->context);
}
