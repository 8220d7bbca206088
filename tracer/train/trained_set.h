/* The parameters that a trainer or a gradient function was made with. Both may be traced again long after,
 * and tj_set_frozen must not reach them then. */
#pragma once

#include "tracer/module/module.h"

typedef struct TrainedSet {
    Arena *arena;         /* retains the weights, so that no address is used again */
    Map modules, weights; /* by path and by address: whether each was frozen when it was first seen */
} TrainedSet;

/* Notes which of the module's weights are frozen now, except for those that it has seen before. A weight that
 * a later trace has made counts as if it had been made with the first. */
bool trained_set_extend(TrainedSet *set, tj_module *module);
/* False for a buffer. A weight of another module is noted when it is first asked about. */
bool trained_set_has(TrainedSet *set, tj_tensor *weight);
