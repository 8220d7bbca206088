/* Programs in the disk cache, so that a warm start runs no pass and no lowering. */
#pragma once

#include "jit/cache.h"
#include "jit/target.h"
#include "jit/weights.h"

/* Appends the graph, with each constant that is no weight. Returns false where more decides what it does, as
 * the callbacks of a custom op do. */
bool describe_graph(Text *key, const Graph *graph, const Weights *weights);
/* The same with all else that its programs depend on, but for their extents: the compiler's own source, and
 * the target. */
bool describe_compilation(Text *key, const Target *target, const Graph *graph, const Weights *weights);

/* NULL for a miss. */
const Program *program_cache_read(const DiskCache *cache, Arena *arena, Digest key);
void program_cache_write(const DiskCache *cache, const Env *env, Digest key, const Program *program);
