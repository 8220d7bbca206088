/* Ahead-of-time builds, as the layers above see them. */
#pragma once

#include "jit/jit.h"

typedef struct AotOptions {
    const char *target, *prefix; /* as in tj_aot_options */
    bool exact, verify;
    /* For each input port: the present value of state, or NULL for an argument. NULL if all are arguments. */
    Array *const *state;
} AotOptions;

/* Writes NAME.o, which is `path`, with NAME.h and NAME.weights. The graph's symbols stay open. */
bool aot_compile(Jit *jit, Env *env, const Graph *graph, const AotOptions *options, const char *path);
