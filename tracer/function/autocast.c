/* Functions with the rules of autocast applied to their graphs, and calls under an autocast scope. */
#include "ir/rewrite.h"
#include "tracer/function/overload.h"

#include <tracejit/ops.h>

tj_tensor *autocast_arguments(tj_function *function, tj_tensor *input) {
    if (!autocast_is_on(function->context)) return input;
    tj_tensor *arguments = tj_empty_tuple(function->context);
    for (int i = 0; i < tj_count(input); i++) {
        tj_tensor *item = tj_item(input, i);
        const tj_port *port = tj_function_input(function, i);
        tj_dtype wanted = port ? port->dtype : TJ_FLOAT32;
        bool casts =
            dtype_is_half(tj_dtype_of(item)) && autocast_changes(wanted) && wanted != tj_dtype_of(item);
        arguments = tj_tuple(arguments, casts ? tj_cast_at(NULL, item, wanted) : item);
    }
    return arguments;
}

static BoundGraph *autocast_bound_graph(void *rules, BoundGraph *bound) {
    Graph *graph = graph_clone(graph_env(bound->graph), bound->graph);
    tj_dtype *dtypes = graph ? ARENA_NEW(&graph->arena, tj_dtype, (size_t)graph->inputs.count) : NULL;
    for (int i = 0; dtypes && i < graph->inputs.count; i++)
        dtypes[i] =
            bound->weights[i] ? bound->weights[i]->type.dtype : dtype_of(graph->body->parameters.at[i]);
    if (dtypes && graph_autocast(graph, rules, dtypes)) return bound_graph_new(bound->module, graph, bound);
    graph_free(graph);
    return NULL;
}

tj_function *tj_autocast_with(tj_function *function, tj_dtype dtype, const tj_autocast_options *options) {
    tj_context *context = function_context(function);
    Autocast rules = autocast_defaults(dtype);
    if (!context_ok(context)) return NULL;
    if (!dtype_is_half(dtype))
        env_fail(&context->env, TJ_ERROR_ARGUMENT, "autocast needs float16 or bfloat16, not %s",
                 tj_dtype_name(dtype));
    if (!context_ok(context) || !autocast_read_rules(&context->env, dtype, options, &rules)) return NULL;
    return function_derived(function, derivation_new(function, autocast_bound_graph, &rules, sizeof rules),
                            &function->options);
}
