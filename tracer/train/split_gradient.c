/* tj_split_gradient: a gradient as a forward and a backward function. */
#include "ir/passes/split_gradient.h"
#include "ir/passes/autodiff.h"
#include "ir/passes/ignore_seeds.h"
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

typedef struct Seeds {
    ValueVec values;
    bool *is_ignored;
} Seeds;

static bool has_seed(const BoundGraph *bound, int output) {
    for (int i = 0; i < bound->writes.count; i++)
        if (bound->writes.at[i].output == output) return false;
    return bound->graph->outputs.at[output].kind == PORT_ARGUMENT &&
           is_differentiable_value(bound->graph->body->results.at[output]);
}

/* They follow the original inputs, in the order of their outputs. */
static Seeds find_seeds(Arena *scratch, const BoundGraph *bound, const Graph *joint,
                        const tj_split_options *options) {
    const ValueVec *inputs = &joint->body->parameters;
    Seeds seeds = {.is_ignored = ARENA_NEW(scratch, bool, (size_t)inputs->count)};
    for (int i = bound->graph->inputs.count; i < inputs->count; i++)
        VEC_PUSH(scratch, &seeds.values, inputs->at[i]);
    for (int i = 0; seeds.is_ignored && options->unused && i < options->unused_count; i++) {
        const char *name = options->unused[i] ? options->unused[i] : "";
        int output = ports_find(&bound->graph->outputs, true, name), seed = 0;
        for (int earlier = 0; earlier < output; earlier++)
            seed += has_seed(bound, earlier);
        if (output < 0)
            env_fail(scratch->env, TJ_ERROR_ARGUMENT, "there is no output \"%s\"", name);
        else if (has_seed(bound, output))
            seeds.is_ignored[seed] = true;
    }
    return seeds;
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
    Seeds seeds = orders ? find_seeds(&scratch, bound, graph, &chosen) : (Seeds){0};
    Graph *forward =
        orders && !env_failed(env) ? graph_split_gradient(graph, original, overwritten, orders) : NULL;
    if (forward && chosen.unused_count > 0 &&
        !graph_ignore_seeds(graph, values_of(&seeds.values), seeds.is_ignored)) {
        graph_free(forward);
        forward = NULL;
    }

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
