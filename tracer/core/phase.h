/* A script's calls may change its attributes. Their tensors and varying numbers are kept in buffers. A phase
 * is the rest, which a graph builds in: that one attribute is None, or that another is a list of three. Only
 * the script looks inside one. NULL is the phase in which a module starts. */
#pragma once

#include <tracejit/module.h>

typedef struct Phase Phase;

/* A graph runs in either of two phases, which may be the same, and leaves the module in `next`. */
typedef struct PhaseGuard {
    tj_module *module;
    const Phase *accepted[2], *next;
} PhaseGuard;

static inline bool phase_is_accepted(const PhaseGuard *guard, const Phase *phase) {
    return phase == guard->accepted[0] || phase == guard->accepted[1];
}

/* What a state object has of its own in place of a module's. */
typedef struct OwnPhase {
    tj_module *module;
    const Phase *phase;
    const Phase *first; /* which it took from the module */
} OwnPhase;
