/* Running the graphs of eager code, each of which lasts for one call. They start on the interpreter. One that
 * is large, or that keeps coming back with the same shapes, is compiled and kept. */
#pragma once

#include "runtime/executable.h"

#include <tracejit/context.h>

/* Errors go to `env`. The graph is not kept. */
bool eager_run(tj_context *context, Env *env, const Graph *graph, const Call *call);
/* One that runs so. It takes the graph over, also on failure. */
Executable *eager_executable(tj_context *context, Env *env, Graph *graph);

void eager_cache_free(tj_context *context);
