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

static Program *autocast_program(const Program *program, const Autocast *rules) {
    Graph *graph = graph_clone(graph_env(program->graph), program->graph);
    tj_dtype *dtypes = graph ? ARENA_NEW(&graph->arena, tj_dtype, (size_t)graph->inputs.count) : NULL;
    for (int i = 0; dtypes && i < graph->inputs.count; i++)
        dtypes[i] =
            program->weights[i] ? program->weights[i]->type.dtype : dtype_of(graph->body->parameters.at[i]);
    if (dtypes && graph_autocast(graph, rules, dtypes)) return program_new(program->module, graph, program);
    graph_free(graph);
    return NULL;
}

/* The source of a function whose later graphs are to be cast too. */
typedef struct CastingSource {
    Source source;
    Env *env;
    Source *inner;
    Autocast rules;
} CastingSource;

static void destroy_casting_source(Shared *shared) {
    CastingSource *casting = (CastingSource *)shared;
    shared_release(&casting->inner->shared);
    env_free(casting->env, casting);
}

static Program *make_and_cast(Source *source, Request *request) {
    const CastingSource *casting = (const CastingSource *)source;
    Program *plain = casting->inner->make(casting->inner, request);
    Program *program = plain ? autocast_program(plain, &casting->rules) : NULL;
    program_release(plain);
    return program;
}

static Source *casting_source_new(Env *env, Source *inner, const Autocast *rules) {
    CastingSource *casting = ENV_NEW(env, CastingSource, 1);
    if (!casting) return NULL;
    *casting = (CastingSource){{.make = make_and_cast}, env, (Source *)shared_retain(&inner->shared), *rules};
    shared_init(&casting->source.shared, destroy_casting_source);
    return &casting->source;
}

tj_function *tj_autocast_with(tj_function *function, tj_dtype dtype, const tj_autocast_options *options) {
    tj_context *context = function_context(function);
    Autocast rules = autocast_defaults(dtype);
    if (!context_ok(context)) return NULL;
    if (!dtype_is_half(dtype))
        env_fail(&context->env, TJ_ERROR_ARGUMENT, "autocast needs float16 or bfloat16, not %s",
                 tj_dtype_name(dtype));
    if (!context_ok(context) || !autocast_read_rules(&context->env, dtype, options, &rules)) return NULL;
    Source *source = function->source ? casting_source_new(&context->env, function->source, &rules) : NULL;
    tj_function *cast = function_like(function, source, &function->options);
    shared_release((Shared *)source);
    for (const Variant *variant = function->first; cast && variant && context_ok(context);
         variant = variant->next)
        function_add_program(cast, autocast_program(variant->program, &rules));
    return function_unless_failed(cast);
}
