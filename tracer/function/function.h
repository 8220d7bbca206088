/* Functions as the rest of the library sees them. A function is a list of bound graphs, of which a call takes
 * the first that fits, and perhaps a source that makes another when none does. Errors go to the context's
 * Env. */
#pragma once

#include "serialize/import.h"
#include "support/file.h"
#include "tracer/record/bound_graph.h"

#include <tracejit/function.h>

/* What a source is asked for. */
typedef struct Request {
    tj_module *module;
    const char *method; /* NULL for the main one */
    ImportOptions options;
    ImportReport report; /* for the source to fill in */
} Request;

/* The first member of a shared object, from arena_object_new, that holds the rest. */
typedef struct Source {
    Arena arena;
    /* Unless it sets `used_examples`, the function never asks again. */
    BoundGraph *(*make)(struct Source *source, Request *request);
    /* If set, tj_call in recorded code uses it to evaluate straight into that recording. */
    tj_tensor *(*apply)(struct Source *source, tj_module *module, const char *method, tj_tensor *input);
} Source;

/* Both take a reference of their own to what they are given. The source is asked at once, with `examples` (as
 * tj_load_options.inputs; may be NULL), and again at the first call if it `needs_examples`. */
tj_function *function_from_source(tj_module *module, Source *source, const char *method, tj_tensor *examples);
tj_function *function_from_bound_graph(BoundGraph *bound);

/* The first bound graph, borrowed. Fails if the source still needs examples, or the function carries. */
const BoundGraph *function_bound_graph(tj_function *function);
tj_context *function_context(const tj_function *function);
/* Under autocast, the items of `input` in the dtypes that the function takes. */
tj_tensor *autocast_arguments(tj_function *function, tj_tensor *input);
