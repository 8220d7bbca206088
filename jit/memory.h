/* Memory planning: an offset in one arena for each planned buffer, reusing the room of those that have died.
 */
#pragma once

#include "jit/program.h"

enum { BUFFER_ALIGNMENT = 64, BUFFER_PAGE = 4096, BUFFER_STAGGER = 5 * BUFFER_ALIGNMENT };

/* Room to work in, so that planning for a new shape allocates nothing. */
typedef struct Planner {
    const Program *program;
    int count;
    Buffer **by_birth, **live;
    size_t *ends; /* by buffer id */
} Planner;

bool planner_init(Planner *planner, Arena *arena, const Program *program);

typedef struct MemoryPlan {
    size_t *offsets; /* by buffer id; those of scratch buffers are for the first thread */
    size_t scratch_stride, total;
} MemoryPlan;

/* `plan->offsets` has room for every buffer. */
bool plan_memory(Planner *planner, Env *env, const int64_t *sizes, int scratch_copies, MemoryPlan *plan);
/* Fails past the limit on elements. */
bool buffer_bytes(Env *env, const Buffer *buffer, const int64_t *sizes, size_t *bytes);
