/* One call of a function, from the caller's side. run.c chooses its overload, and invocation.c runs that. */
#pragma once

#include "tracer/function/state.h"

typedef struct Invocation {
    tj_function *function;
    Env *env;
    const tj_array *inputs;
    int input_count;
    tj_array *outputs; /* NULL to run only for the guards */
    int output_count;
    const atomic_bool *cancel;
    void *stream;
    tj_state *state; /* NULL to work on the module's and the context's */
    /* If set, `outputs` is made here, for whichever overload runs. */
    Results *results;
    Arena *arena;
    bool only_counts; /* it sets `output_count`, for the overload whose guards hold */
} Invocation;

static inline bool is_for_gpu(const Invocation *run) {
    return run->function->options.device == TJ_CUDA;
}

static inline bool writes_shared_state(const Invocation *run, const Overload *overload) {
    return overload->writes_state && !run->state;
}

/* `view` is zeroed, or left from an earlier call, whose checks of the dtype and the shape then stand. */
bool borrow_callers_array(Env *env, const tj_array *given, bool for_gpu, Array *view);
/* Fails as a guard if one of the overload's assumptions does not hold. */
bool invocation_execute(const Invocation *run, Overload *overload);
