/* Graph handles: making them, and running passes on them. */
#include "api/graph/graph.h"

#include "ir/rewrite.h"
#include "ir/verify.h"
#include "jit/jit.h"
#include "runtime/interpreter/interpreter.h"
#include "serialize/tjir/tjir.h"
#include "support/span.h"
#include "tracer/function/overload.h"

#include <string.h>

tj_graph *tj_graph_of_with(tj_function *function, const tj_graph_options *options) {
    const BoundGraph *bound = function_bound_graph(function);
    tj_graph_options chosen;
    Env *env = bound ? graph_env(bound->graph) : NULL;
    if (!env || !options_read(env, &chosen, sizeof chosen, options)) return NULL;
    Graph *graph =
        context_adopt(function->context, chosen.constant_weights ? overload_graph(function->first, env)
                                                                 : graph_clone(env, bound->graph));
    if (!graph || !arena_retain(&graph->arena, (BoundGraph *)bound)) return NULL;
    return ARENA_KEEP(&graph->arena, (tj_graph){function->context, graph, bound});
}

tj_function *tj_graph_function(tj_graph *graph) {
    if (!tj_graph_verify(graph)) return NULL;
    Env *env = context_env(graph->context);
    if (!graph->source)
        return env_fail_null(env, TJ_ERROR_UNSUPPORTED,
                             "a graph that is being exported or checked cannot be made a function");
    AUTO_RELEASE BoundGraph *bound =
        bound_graph_new(graph->source->module, graph_clone(env, graph->graph), graph->source);
    return function_from_bound_graph(bound);
}

tj_context *tj_graph_context(const tj_graph *graph) {
    return graph ? graph->context : NULL;
}

const char *tj_graph_text(tj_graph *graph) {
    if (!graph_handle_ok(graph)) return NULL;
    SCRATCH_TEXT(text, context_env(graph->context));
    graph_print_styled(&text, graph->graph, (TjirStyle){.elide_data = true});
    return context_string(graph->context, text_string(&text));
}

bool tj_graph_verify(tj_graph *graph) {
    return graph_handle_ok(graph) && graph_verify(context_env(graph->context), graph->graph);
}

/* ---- The user's passes */

bool tj_run_pass(tj_graph *graph, const tj_pass *pass) {
    if (!tj_graph_verify(graph)) return false;
    Env *env = context_env(graph->context);
    if (!pass || !pass->run) return env_fail(env, TJ_ERROR_ARGUMENT, "a pass has no function");
    Enclosure enclosure = enclosure_begin(graph->context);
    if (!pass->run(graph, pass->user)) env_fail(env, TJ_ERROR_ARGUMENT, "it failed without saying why");
    enclosure_end(enclosure, NULL);
    return tj_graph_verify(graph) || env_locate(env, "pass \"%s\"", pass->name ? pass->name : "");
}

bool run_user_passes(tj_context *context, Graph *graph, const tj_pass *passes, int count) {
    if (count < 0 || (count > 0 && !passes))
        return env_fail(context_env(context), TJ_ERROR_ARGUMENT, "the list of %d passes is missing", count);
    tj_graph lent = {.context = context, .graph = graph};
    for (int i = 0; i < count; i++)
        if (!tj_run_pass(&lent, &passes[i])) return false;
    return context_ok(context);
}

/* ---- The library's passes */

static const Pass *pass_at(int index) {
    static const Pass optimize = {"optimize", "all that the compiler runs before it chooses kernels",
                                  graph_optimize};
    const Passes lists[] = {passes_available(), {&optimize, 1}, jit_passes()};
    for (int i = 0; index >= 0 && i < COUNT_OF(lists); index -= lists[i++].count)
        if (index < lists[i].count) return &lists[i].at[index];
    return NULL;
}

const char *tj_pass_name(int index) {
    return pass_at(index) ? pass_at(index)->name : NULL;
}

const char *tj_pass_summary(int index) {
    return pass_at(index) ? pass_at(index)->summary : NULL;
}

static const Pass *pass_named(Env *env, const char *name) {
    Label known = {{0}};
    for (int i = 0; pass_at(i); i++) {
        if (strcmp(tj_pass_name(i), name) == 0) return pass_at(i);
        label_append(&known, "%s%s", i ? ", " : "", tj_pass_name(i));
    }
    return env_fail_null(env, TJ_ERROR_ARGUMENT, "there is no pass \"%.255s\"; there are %s", name,
                         known.text);
}

bool tj_run_passes_with(tj_graph *graph, const char *names, const tj_pass_options *options) {
    if (!tj_graph_verify(graph)) return false;
    Env *env = context_env(graph->context);
    tj_pass_options chosen;
    if (!options_read(env, &chosen, sizeof chosen, options)) return false;
    if (!names) return env_fail(env, TJ_ERROR_ARGUMENT, "the names of the passes are NULL");
    graph->uses_counted = false;
    SCRATCH_ARENA(scratch, env);
    for (const char *name; (name = next_word(&scratch, &names, ", "));) {
        const Pass *pass = pass_named(env, name);
        if (!pass || !pass_run(pass, graph->graph,
                               &(PassOptions){interpret_op, .exact = chosen.exact, .verify = true}))
            return false;
    }
    return !env_failed(env);
}
