/* A compiler with a fault that no kernel has, and that only a whole program shows. */
#pragma once

#include "runtime/executable.h"

/* The memory plan gives a buffer's room away `lifetime` steps after its first use, though it may still be
 * read. */
Executable *compile_with_bad_plan(Env *env, const Graph *graph, int lifetime);
