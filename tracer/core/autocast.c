/* Autocast scopes, and functions with the rules applied to their graphs. */
#include "tracer/core/autocast.h"

#include "ir/rewrite.h"
#include "support/integers.h"
#include "tracer/function/overload.h"

#include <tracejit/ops.h>

/* ---- Scopes */

static const Autocast *innermost(const tj_context *context) {
    int depth = (int)min_int(context->autocast.depth, MAX_AUTOCAST_DEPTH);
    return depth ? &context->autocast.rules[depth - 1] : NULL;
}

Autocast autocast_in_force(const tj_context *context) {
    return innermost(context) ? *innermost(context) : autocast_defaults(TJ_FLOAT32);
}

bool autocast_is_on(const tj_context *context) {
    return tj_autocast_dtype(context) != TJ_FLOAT32;
}

/* One that is too deep is still counted, so that ends keep matching begins. */
void autocast_enter(tj_context *context, const Autocast *rules) {
    if (context->autocast.depth < MAX_AUTOCAST_DEPTH)
        context->autocast.rules[context->autocast.depth] = *rules;
    else
        env_fail(&context->env, TJ_ERROR_LIMIT, "autocast scopes nest more than %d deep", MAX_AUTOCAST_DEPTH);
    context->autocast.depth++;
}

static bool read_rules(Env *env, tj_dtype dtype, const tj_autocast_options *given, Autocast *rules) {
    tj_autocast_options options;
    if (!autocast_changes(dtype))
        return env_fail(env, TJ_ERROR_ARGUMENT, "autocast needs float16, bfloat16 or float32, not %s",
                        tj_dtype_name(dtype));
    rules->dtype = dtype;
    return (options_read(env, &options, sizeof options, given) &&
            autocast_move_ops(env, rules, options.low, PRECISION_LOW) &&
            autocast_move_ops(env, rules, options.full, PRECISION_FULL) &&
            autocast_move_ops(env, rules, options.widest, PRECISION_WIDEST)) ||
           env_locate(env, "autocast");
}

bool tj_autocast_begin_with(tj_context *context, tj_dtype dtype, const tj_autocast_options *options) {
    if (!context) return false;
    Autocast rules = autocast_in_force(context);
    if (context_ok(context)) read_rules(&context->env, dtype, options, &rules);
    autocast_enter(context, &rules);
    return context_ok(context);
}

void tj_autocast_end(tj_context *context) {
    if (!context) return;
    if (context->autocast.depth > context->autocast.floor)
        context->autocast.depth--;
    else
        env_fail(&context->env, TJ_ERROR_ARGUMENT, "tj_autocast_end: this code has begun no scope");
}

tj_dtype tj_autocast_dtype(const tj_context *context) {
    return context && innermost(context) ? innermost(context)->dtype : TJ_FLOAT32;
}

/* ---- Operands */

tj_dtype autocast_widened(const tj_context *context, tj_dtype dtype) {
    return autocast_is_on(context) ? dtype_widened(dtype) : dtype;
}

Value *promoted_value(tj_context *context, tj_operand operand, tj_dtype dtype) {
    bool is_wide_scalar = operand.kind != TJ_OPERAND_TENSOR ||
                          type_equal(tensor_type(operand.tensor), &(Type){.dtype = TJ_FLOAT32});
    return operand_value(context, operand, is_wide_scalar ? autocast_widened(context, dtype) : dtype);
}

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

/* ---- Functions */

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
    if (!context_ok(context) || !read_rules(&context->env, dtype, options, &rules)) return NULL;
    Source *source = function->source ? casting_source_new(&context->env, function->source, &rules) : NULL;
    tj_function *cast = function_like(function, source, &function->options);
    shared_release((Shared *)source);
    for (const Variant *variant = function->first; cast && variant && context_ok(context);
         variant = variant->next)
        function_add_program(cast, autocast_program(variant->program, &rules));
    return function_unless_failed(cast);
}
