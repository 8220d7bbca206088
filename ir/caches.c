#include "ir/caches.h"

#include <string.h>

/* No weight has a dynamic extent, whatever its name. */
static bool is_length(const Graph *graph, int input) {
    const Value *value = graph->body->parameters.at[input];
    return graph->inputs.at[input].kind != PORT_ARGUMENT && rank_of(value) == 2 &&
           dim_is(dim_of(value, 1), 0) && !dim_is_const(dim_of(value, 0));
}

bool port_is_cache(const Graph *graph, const Port *port) {
    size_t stem = strlen(port->name);
    for (int i = 0; port->kind != PORT_ARGUMENT && i < graph->inputs.count; i++) {
        const char *name = graph->inputs.at[i].name;
        if (is_length(graph, i) && strncmp(name, port->name, stem) == 0 &&
            strcmp(name + stem, CACHE_LENGTH_SUFFIX) == 0)
            return true;
    }
    return false;
}

bool graph_has_cache(const Graph *graph) {
    for (int i = 0; i < graph->inputs.count; i++)
        if (is_length(graph, i)) return true;
    return false;
}
