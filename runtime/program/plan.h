/* Memory planning: an offset in one arena for each planned buffer, reusing the room of those that have died.
 */
#pragma once

#include "runtime/program/stepper.h"

enum { BUFFER_ALIGNMENT = 64 };

/* The arena holds the planned buffers, and then the scratch of each thread. */
typedef struct MemoryPlan {
    size_t *offsets; /* in step with the program's table `planned`; for scratch, the first thread's */
    size_t planned_bytes, scratch_bytes;
} MemoryPlan;

/* Room to work in, so that planning allocates nothing: the program's `most_live` of these. */
typedef struct LiveBuffer {
    size_t start, end;
    int last_use;
} LiveBuffer;

/* For the sizes that the inputs' shapes give. The caller provides `plan->offsets`. */
bool plan_memory(Stepper *s, LiveBuffer *live, MemoryPlan *plan);

static inline size_t plan_arena_bytes(const MemoryPlan *plan, int threads) {
    return plan->planned_bytes + plan->scratch_bytes * (size_t)threads;
}

/* Points each planned and scratch buffer into the arena. */
void plan_apply(Stepper *s, const MemoryPlan *plan, char *arena);
