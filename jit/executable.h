/* A compiled graph, on any target. */
#pragma once

#include "jit/target.h"

/* `target` is the first member of a struct of `target_size` bytes, which is copied. The graph is taken over.
 */
Executable *executable_new(Env *env, const Target *target, size_t target_size, Graph *graph,
                           const CompileOptions *options);
