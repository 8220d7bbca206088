/* The back ends, by device. */
#pragma once

#include "jit/aot/aot.h"
#include "support/snapshot.h"

#include <tracejit/function.h>

bool check_device(Env *env, tj_device device);
bool check_tf32(Env *env, tj_tf32 tf32);

/* A weight that kernels read on each call has a copy on the GPU, until it is replaced. If they update that
 * copy, it comes back when the host next reads the weight. */
bool tensor_send_to_gpu(Env *env, tj_tensor *tensor);
Array *tensor_fetch_from_gpu(Env *env, tj_tensor *tensor);

/* A copy of a host array on the context's GPU, and one of such a copy on the host. */
Array *array_to_gpu(tj_context *context, Env *env, const Array *array);
Array *array_from_gpu(Env *env, const Array *array);

/* These use only `env`, and may be called from any thread. The first takes the graph over. */
Executable *compile_graph(tj_context *context, Env *env, Graph *graph, const tj_compile_options *options,
                          bool packs_live_weights);
/* Appends what the back end makes of the graph. */
bool list_compiled(tj_context *context, const Graph *graph, const tj_compile_options *options,
                   tj_listing listing, Text *text);
/* Writes the files of an ahead-of-time build. Errors go to the context. */
bool compile_ahead(tj_context *context, const Graph *graph, const AotOptions *options, const char *path);
/* Gives the executable's kernels, as a list in `arena`. */
bool profile_compiled(Executable *executable, const tj_compile_options *options, Arena *arena,
                      tj_kernel_profile **first);

/* The context's threads. Errors go to the context. */
Copiers context_copiers(tj_context *context);

void release_compilers(tj_context *context);
