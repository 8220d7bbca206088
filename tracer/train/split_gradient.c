/* tj_split_gradient: a gradient as a forward and a backward function. */
#include "ir/passes/split_gradient.h"
#include "ir/passes/autodiff.h"
#include "ir/passes/passes.h"
#include "ir/rewrite.h"
#include "ir/verify.h"
#include "jit/lower/lower.h"
#include "runtime/interpreter/interpreter.h"
#include "tracer/function/overload.h"

#include <tracejit/train.h>

static const bool *wanted_inputs(Arena *scratch, const BoundGraph *bound, const tj_split_options *options) {
    const Graph *graph = bound->graph;
    bool *wanted = ARENA_NEW(scratch, bool, (size_t)graph->inputs.count);
    for (int i = 0; wanted && !options->names && i < graph->inputs.count; i++)
        wanted[i] =
            port_is_differentiable(graph, i) && !(bound->weights[i] && bound->weights[i]->weight.frozen);
    for (int i = 0; wanted && options->names && i < options->name_count; i++) {
        const char *name = options->names[i] ? options->names[i] : "";
        int input = ports_find(&graph->inputs, true, name);
        if (input < 0) input = ports_find(&graph->inputs, false, name);
        if (input < 0)
            return env_fail_null(scratch->env, TJ_ERROR_ARGUMENT, "there is no input or weight \"%s\"", name);
        wanted[input] = true;
    }
    return wanted;
}

static const bool *overwritten_inputs(Arena *scratch, const BoundGraph *bound) {
    const Graph *graph = bound->graph;
    bool *overwritten = ARENA_NEW(scratch, bool, (size_t)graph->inputs.count);
    for (int i = 0; overwritten && i < graph->inputs.count; i++) {
        Port port = graph->inputs.at[i];
        overwritten[i] = port.kind == PORT_RANDOM ||
                         (port.kind != PORT_ARGUMENT && ports_find(&graph->outputs, false, port.name) >= 0);
    }
    for (int i = 0; overwritten && i < bound->writes.count; i++)
        overwritten[bound->writes.at[i].input] = true;
    return overwritten;
}

/* Whole attention never stores its scores, so its gradient computes them again. */
static bool stays_whole(void *user, const Node *node) {
    (void)user;
    return node->op == OP_ATTENTION || op_is(node->op, OP_ALGORITHM);
}

static bool has_gradient_rule(void *user, const Node *node) {
    return stays_whole(user, node) || op_table[node->op].rules->gradient;
}

/* What is written to an input is no output to differentiate. */
static void set_kind_of_writes(const BoundGraph *bound, Graph *graph, PortKind kind) {
    for (int i = 0; i < bound->writes.count; i++)
        graph->outputs.at[bound->writes.at[i].output].kind = kind;
}

/* Of primitives, so that a gradient shares the values inside a composite op, such as a norm's statistics. */
static bool make_joint(const BoundGraph *bound, Graph *graph, const bool *wanted) {
    PassOptions options = {interpret_op, MOST_FOLDED_ELEMENTS};
    set_kind_of_writes(bound, graph, PORT_BUFFER);
    bool done = graph_decompose(graph, has_gradient_rule, NULL) && graph_differentiate(graph, wanted, true);
    set_kind_of_writes(bound, graph, PORT_ARGUMENT);
    return done && eliminate_dead_code(graph, &options) && graph_decompose(graph, stays_whole, NULL) &&
           fold_constants(graph, &options) && simplify(graph, &options) &&
           eliminate_common_subexpressions(graph, &options) && eliminate_dead_code(graph, &options);
}

/* Takes the graph over. */
static tj_function *function_for(const tj_function *original, const BoundGraph *like, Graph *graph) {
    if (!graph || !graph_verify(graph_env(graph), graph)) {
        graph_free(graph);
        return NULL;
    }
    tj_compile_options options = original->options;
    options.live_weights = true;
    return function_of(bound_graph_new(like->module, graph, like), &options);
}

tj_split tj_split_gradient_with(tj_function *function, const tj_split_options *options) {
    const BoundGraph *bound = function_bound_graph(function);
    tj_split_options chosen;
    if (!bound || !options_read(&function->context->env, &chosen, sizeof chosen, options))
        return (tj_split){0};
    Env *env = &function->context->env;
    SCRATCH_ARENA(scratch, env);
    const bool *wanted = wanted_inputs(&scratch, bound, &chosen),
               *overwritten = overwritten_inputs(&scratch, bound);
    Graph *graph = env_failed(env) ? NULL : graph_clone(env, bound->graph);
    const int64_t *orders =
        graph && make_joint(bound, graph, wanted) ? lower_memory_orders(graph, &scratch) : NULL;
    OriginalPorts original = {bound->graph->inputs.count, bound->graph->outputs.count};
    Graph *forward = orders ? graph_split_gradient(graph, original, overwritten, orders) : NULL;

    BoundGraph without_writes = *bound;
    without_writes.writes.count = 0;
    tj_split split = {function_for(function, bound, forward)};
    if (split.forward)
        split.backward = function_for(function, &without_writes, graph);
    else
        graph_free(graph);
    if (split.backward) return split;
    tj_function_free(split.forward);
    context_locate(function->context, "tj_split_gradient");
    return (tj_split){0};
}
