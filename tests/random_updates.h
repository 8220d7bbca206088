/* Seeded graphs that are mostly writes of slices and scatters: into state, in branches and in loops, with old
 * versions that are read again, and with guards that fail halfway. All their arithmetic is exact. */
#pragma once

#include "tests/random_graph.h"

/* Runs each with its state updated in place, and fails the test, with the seed and the graph, if it differs
 * from the interpreter or if a failed call has changed the state. */
void check_random_updates(Env *env, const RandomTrials *trials);
