/* Making functions, and asking about them. */
#include "ir/rewrite.h"
#include "runtime/interpreter/interpreter.h"
#include "serialize/equal.h"
#include "serialize/tjir/tjir.h"
#include "tracer/core/backends.h"
#include "tracer/function/overload.h"

static void destroy_function(Handle *handle) {
    tj_function *function = (tj_function *)handle;
    for (Overload *overload = function->first, *next; overload; overload = next) {
        next = overload->next;
        overload_free(overload);
    }
    shared_release((Shared *)function->source);
    module_release(function->module);
    arena_free(&function->arena);
    env_free(&function->context->env, function);
}

void tj_function_free(tj_function *function) {
    if (function) handle_free(&function->handle);
}

tj_function *function_unless_failed(tj_function *function) {
    if (!function || context_ok(function->context)) return function;
    tj_function_free(function);
    return NULL;
}

tj_function *function_new(tj_module *module, Source *source, const char *method,
                          const tj_compile_options *options) {
    tj_context *context = tj_module_context(module);
    tj_function *function = context_ok(context) ? ENV_NEW(&context->env, tj_function, 1) : NULL;
    if (!function) return NULL;
    handle_add(context, &function->handle, destroy_function);
    function->context = context;
    function->module = module_retain(module);
    function->arena.env = &context->env;
    function->source = (Source *)shared_retain((Shared *)source);
    if (method) function->method = arena_string(&function->arena, method);
    if (options) function->options = *options;
    if (!function->options.device) function->options.device = context->options.device;
    if (function->options.vectors)
        function->options.vectors = arena_string(&function->arena, options->vectors);
    return function_unless_failed(function);
}

Overload *function_add_bound_graph(tj_function *function, BoundGraph *bound) {
    Overload *overload = function && bound ? overload_new(function, bound) : NULL;
    bound_graph_release(bound);
    if (!overload) return NULL;
    atomic_store_explicit(function->last ? &function->last->next : &function->first, overload,
                          memory_order_release);
    function->overload_count++;
    return function->last = overload;
}

static bool is_same_bound_graph(Env *env, const BoundGraph *a, const BoundGraph *b) {
    bool same = !a->phases.count && !b->phases.count && a->modes.count == b->modes.count &&
                a->graph->inputs.count == b->graph->inputs.count &&
                a->graph->value_count == b->graph->value_count;
    for (int i = 0; same && i < a->modes.count; i++)
        same = a->modes.at[i].module == b->modes.at[i].module &&
               a->modes.at[i].training == b->modes.at[i].training;
    for (int i = 0; same && i < a->graph->inputs.count; i++)
        same = a->weights[i] == b->weights[i];
    return same && graphs_equal(env, a->graph, b->graph, SAME_LABELS, NULL);
}

/* A guard that the code itself demands fails for every graph of it. Keeping one more for each such call would
 * let bad inputs fill the function. */
static Overload *find_same_overload(tj_function *function, const BoundGraph *bound) {
    for (Overload *overload = function->first; bound && overload; overload = overload->next)
        if (is_same_bound_graph(&function->context->env, overload->bound, bound)) return overload;
    return NULL;
}

Overload *function_ask(tj_function *function, const ImportArgument *arguments, int count, bool may_wait) {
    Env *env = &function->context->env;
    if (function->overload_count == MAX_OVERLOADS)
        env_fail(env, TJ_ERROR_LIMIT, "the function has been traced or imported %d times, and no graph fits",
                 MAX_OVERLOADS);
    if (env_failed(env)) return NULL;
    Request request = {
        function->module, function->method, {arguments, count, interpret_op, &function->context->custom_ops}};
    BoundGraph *bound = function->source->make(function->source, &request);
    /* Calls read this without the lock, so it is written only while the function is being made. */
    if (may_wait) function->asks_again = request.report.used_examples || request.report.needs_examples;
    Overload *same = find_same_overload(function, bound);
    if (same) {
        bound_graph_release(bound);
        return same;
    }
    if (bound)
        context_log(function->context, TJ_LOG_INFO, "made graph %d of \"%s\"", function->overload_count + 1,
                    bound->graph->name);
    if (!bound && request.report.needs_examples && may_wait && env->error.status != TJ_ERROR_MEMORY) {
        tj_error reason = env->error;
        env_clear(env);
        function->wants = arena_string(&function->arena, reason.message);
    } else if (!bound) {
        env_fail(env, TJ_ERROR_INTERNAL, "a function's source gave no graph");
    }
    return function_add_bound_graph(function, bound);
}

/* A tensor with data is only an example, unless it says which of its axes are open. */
static ImportArgument argument_like(Arena *arena, tj_tensor *example) {
    ImportArgument argument = {example->name, NULL, tj_has_data(example) ? tensor_array(example) : NULL};
    Type type = example->type;
    for (int axis = 0; axis < type.rank; axis++)
        if (example->axis_names[axis]) type.dims[axis] = dim_symbol(arena, example->axis_names[axis]);
    if (!argument.example || !type_is_static(&type)) argument.type = ARENA_KEEP(arena, type);
    return argument;
}

tj_function *function_from_source(tj_module *module, Source *source, const char *method,
                                  tj_tensor *examples) {
    tj_function *function = source ? function_new(module, source, method, NULL) : NULL;
    if (!function) return NULL;
    SCRATCH_ARENA(scratch, &function->context->env);
    int count = tj_count(examples);
    ImportArgument *arguments = ARENA_NEW(&scratch, ImportArgument, (size_t)count);
    for (int i = 0; i < count && tensor_check(function->context, tj_item(examples, i)); i++)
        arguments[i] = argument_like(&scratch, tj_item(examples, i));
    function_ask(function, arguments, count, true);
    return function_unless_failed(function);
}

tj_function *function_of(BoundGraph *bound, const tj_compile_options *options) {
    tj_function *function = bound ? function_new(bound->module, NULL, NULL, options) : NULL;
    function_add_bound_graph(function, bound);
    return function_unless_failed(function);
}

tj_function *function_from_bound_graph(BoundGraph *bound) {
    return function_of(bound_graph_retain(bound), NULL);
}

tj_function *function_like(const tj_function *function, Source *source, const tj_compile_options *options) {
    tj_function *like = function_new(function->module, source, function->method, options);
    if (!like) return NULL;
    like->asks_again = function->asks_again;
    like->is_gradient = function->is_gradient;
    Carries carries = function->carries;
    if (carries.count)
        carries.at = arena_copy(&like->arena, carries.at, (size_t)carries.count, sizeof(Carry));
    if (carries.at) like->carries = carries;
    if (function->wants) like->wants = arena_string(&like->arena, function->wants);
    return like;
}

static BoundGraph *derive_again(Source *source, Request *request) {
    const Derivation *derivation = (const Derivation *)source;
    if (request->options.argument_count >= derivation->added_inputs)
        request->options.argument_count -= derivation->added_inputs;
    AUTO_RELEASE BoundGraph *original = derivation->original->make(derivation->original, request);
    return original ? derivation->derive(derivation->settings, original) : NULL;
}

Derivation *derivation_new(const tj_function *original, Derive derive, const void *settings, size_t size) {
    Derivation *derivation = arena_object_new(&original->context->env, sizeof *derivation);
    if (!derivation) return NULL;
    derivation->source.make = derive_again;
    derivation->original = arena_retain(&derivation->source.arena, original->source);
    derivation->derive = derive;
    derivation->settings = arena_copy(&derivation->source.arena, settings, size, 1);
    return derivation;
}

tj_function *function_derived(const tj_function *original, Derivation *derivation,
                              const tj_compile_options *options) {
    tj_function *derived =
        derivation && check_carries_nothing(original)
            ? function_like(original, original->source ? &derivation->source : NULL, options)
            : NULL;
    for (Overload *overload = original->first; derived && overload && context_ok(original->context);
         overload = overload->next)
        function_add_bound_graph(derived, derivation->derive(derivation->settings, overload->bound));
    shared_release((Shared *)derivation);
    return function_unless_failed(derived);
}

tj_function *tj_compile_with(tj_function *function, const tj_compile_options *options) {
    tj_context *context = function_context(function);
    tj_compile_options chosen;
    if (!context_ok(context) || !options_read(&context->env, &chosen, sizeof chosen, options) ||
        !check_device(&context->env, chosen.device) || !check_tf32(&context->env, chosen.tf32))
        return NULL;
    chosen.live_weights |= function->is_gradient;
    if (chosen.return_writes && !function->carries.count) return function_returning_writes(function, &chosen);
    tj_function *compiled = function_like(function, function->source, &chosen);
    if (!compiled) return NULL;
    for (Overload *overload = function->first; overload; overload = overload->next)
        function_add_bound_graph(compiled, bound_graph_retain(overload->bound));
    return function_unless_failed(compiled);
}

tj_function *tj_method(tj_function *function, const char *name) {
    tj_context *context = function_context(function);
    if (!context_ok(context)) return NULL;
    if (function->source && name) return function_from_source(function->module, function->source, name, NULL);
    return env_fail_null(&context->env, TJ_ERROR_ARGUMENT, "the function has no method \"%s\"",
                         name ? name : "");
}

tj_function *tj_reload(tj_function *function, tj_tensor *inputs) {
    tj_context *context = function_context(function);
    if (!context_ok(context)) return NULL;
    if (function->source)
        return function_from_source(function->module, function->source, function->method, inputs);
    return env_fail_null(&context->env, TJ_ERROR_ARGUMENT,
                         "the function was not loaded, so it cannot be loaded again");
}

/* ---- Asking */

tj_context *function_context(const tj_function *function) {
    return function ? function->context : NULL;
}

tj_module *tj_function_module(const tj_function *function) {
    return function ? function->module : NULL;
}

static const Overload *first_overload(const tj_function *function) {
    return function ? atomic_load_explicit(&((tj_function *)function)->first, memory_order_acquire) : NULL;
}

static const BoundGraph *first_bound_graph(tj_function *function) {
    if (!context_ok(function_context(function))) return NULL;
    if (first_overload(function)) return first_overload(function)->bound;
    return env_fail_null(&function->context->env, TJ_ERROR_ARGUMENT, "%s", function->wants);
}

const BoundGraph *function_bound_graph(tj_function *function) {
    return function && check_carries_nothing(function) ? first_bound_graph(function) : NULL;
}

int tj_function_input_count(const tj_function *function) {
    return first_overload(function) ? first_overload(function)->input_count : -1;
}

int tj_function_output_count(const tj_function *function) {
    return first_overload(function) ? first_overload(function)->output_count : -1;
}

const tj_port *tj_function_input(const tj_function *function, int index) {
    return index >= 0 && index < tj_function_input_count(function) ? &first_overload(function)->inputs[index]
                                                                   : NULL;
}

const tj_port *tj_function_output(const tj_function *function, int index) {
    return index >= 0 && index < tj_function_output_count(function)
               ? &first_overload(function)->outputs[index]
               : NULL;
}

static int64_t statistic_of(Executable *executable, tj_statistic statistic) {
    ExecutableStats stats = executable ? executable->stats(executable) : (ExecutableStats){0};
    switch (statistic) {
    case TJ_STATISTIC_GRAPHS: break;
    case TJ_STATISTIC_KERNELS: return stats.kernels;
    case TJ_STATISTIC_KERNELS_COMPILED: return stats.kernels_compiled;
    case TJ_STATISTIC_UNCOMPILED_OPS: return stats.uncompiled_ops;
    case TJ_STATISTIC_LAUNCHES: return stats.launches;
    }
    return 0;
}

int64_t tj_function_statistic(tj_function *function, tj_statistic statistic) {
    int64_t total = 0;
    for (const Overload *overload = first_overload(function); overload; overload = overload->next)
        total += (statistic == TJ_STATISTIC_GRAPHS) + statistic_of(overload->executable, statistic) +
                 statistic_of(overload->unpacked, statistic);
    return total;
}

const char *tj_function_listing(tj_function *function, tj_listing listing) {
    const BoundGraph *bound = first_bound_graph(function);
    if (!bound) return NULL;
    tj_context *context = function->context;
    SCRATCH_TEXT(text, &context->env);
    if (listing == TJ_LISTING_GRAPH) {
        graph_print(&text, bound->graph);
    } else {
        Graph *graph = overload_graph(first_overload(function), &context->env);
        if (graph) list_compiled(context, graph, &function->options, listing, &text);
        graph_free(graph);
    }
    return context_string(context, text_string(&text));
}

const tj_kernel_profile *tj_function_profile(tj_function *function) {
    Arena *arena = context_arena(function_context(function));
    if (!arena) return NULL;
    if (!function->options.profile)
        env_fail(arena->env, TJ_ERROR_ARGUMENT, "the function was not compiled with `profile`");
    const tj_kernel_profile *first = NULL, **end = &first;
    for (const Overload *overload = first_overload(function); overload && !env_failed(arena->env);
         overload = overload->next) {
        Executable *executables[] = {overload->executable, overload->unpacked};
        for (int i = 0; i < COUNT_OF(executables) && executables[i]; i++) {
            tj_kernel_profile *kernels = NULL;
            profile_compiled(executables[i], &function->options, arena, &kernels);
            for (*end = kernels; *end;)
                end = &((tj_kernel_profile *)*end)->next;
        }
    }
    return env_failed(arena->env) ? NULL : first;
}
