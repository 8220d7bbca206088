/* Caches: state with spare room, of which a call writes only that room. So a call that fails has nothing to
 * take back. How much is in use is told by a second state input, named for the first, whose shape is [length,
 * 0]. */
#pragma once

#include "ir/graph.h"

#define CACHE_LENGTH_SUFFIX ".length"

/* For a port of either direction. */
bool port_is_cache(const Graph *graph, const Port *port);
bool graph_has_cache(const Graph *graph);
