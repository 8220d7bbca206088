/* Recording a model's C code, for tj_trace and for what builds on it. */
#pragma once

#include "tracer/function/function.h"

typedef struct TraceJob {
    const char *place, *name; /* either may be NULL */
    tj_forward forward;
    /* If set, it is recorded instead, and runs the model's code itself. `user` must outlive the function. */
    tj_tensor *(*wrapper)(void *user, tj_tensor *input);
    void *user;
    bool unrolled; /* shapes are the example's, and branches and loops go as they do on it */
    bool retrace, writes_inputs;
} TraceJob;

BoundGraph *trace_bound_graph(tj_module *module, const TraceJob *job, tj_tensor *example);
/* `options` are of this release, or NULL. */
tj_function *trace_function(tj_module *module, const TraceJob *job, tj_tensor *example,
                            const tj_compile_options *options);
