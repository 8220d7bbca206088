#include "tracer/function/carry.h"

#include "ir/caches.h"
#include "ir/ops/formula.h"
#include "ir/passes/passes.h"
#include "ir/rewrite.h"
#include "tracer/function/overload.h"

#include <string.h>
#include <tracejit/state.h>

Dim carry_growth(const Graph *graph, const Carry *carry) {
    return dim_of(graph->body->results.at[carry->output]->node->inputs[1], carry->axis);
}

const Carry *carry_of_input(Carries carries, int input) {
    for (int i = 0; i < carries.count; i++)
        if (carries.at[i].input == input || carries.at[i].length == input) return &carries.at[i];
    return NULL;
}

const Carry *carry_of_output(Carries carries, int output) {
    for (int i = 0; i < carries.count; i++)
        if (carries.at[i].output == output) return &carries.at[i];
    return NULL;
}

void mark_caches_as_state(Graph *graph, Carries carries) {
    for (int i = 0; i < carries.count; i++) {
        const Carry *carry = &carries.at[i];
        if (!carry_grows(carry)) continue;
        graph->inputs.at[carry->input].kind = graph->inputs.at[carry->length].kind = PORT_BUFFER;
        graph->outputs.at[carry->output] = graph->inputs.at[carry->input];
    }
}

/* ---- Finding the ports */

static bool find_ports(const BoundGraph *bound, const Graph *graph, tj_carried pair, Carries earlier,
                       Carry *carry) {
    Env *env = graph_env(graph);
    if (!pair.input || !pair.output) return env_fail(env, TJ_ERROR_ARGUMENT, "the name of a port is NULL");
    *carry = (Carry){ports_find(&graph->inputs, true, pair.input),
                     ports_find(&graph->outputs, true, pair.output), .length = -1};
    if (carry->input < 0) return env_fail(env, TJ_ERROR_ARGUMENT, "there is no input \"%s\"", pair.input);
    if (carry->output < 0) return env_fail(env, TJ_ERROR_ARGUMENT, "there is no output \"%s\"", pair.output);
    if (carry_of_input(earlier, carry->input) || carry_of_output(earlier, carry->output))
        return env_fail(env, TJ_ERROR_ARGUMENT, "\"%s\" or \"%s\" is carried twice", pair.output, pair.input);
    if (bound->writes.count)
        return env_fail(env, TJ_ERROR_UNSUPPORTED,
                        "the function writes to its inputs: compile it with return_writes first");
    const Type *to = type_of(graph->body->parameters.at[carry->input]),
               *from = type_of(graph->body->results.at[carry->output]);
    bool fits = to->dtype == from->dtype && to->rank == from->rank;
    for (int axis = 0; fits && axis < to->rank; axis++)
        fits = !dim_is_const(to->dims[axis]) || !dim_is_const(from->dims[axis]) ||
               dim_equal(to->dims[axis], from->dims[axis]);
    return fits ||
           env_fail(env, TJ_ERROR_ARGUMENT, "output \"%s\" is %s, which input \"%s\", %s, cannot take",
                    pair.output, type_label(from).text, pair.input, type_label(to).text);
}

/* ---- Giving a cache spare room */

typedef struct Rewriting {
    Graph *graph;
    Carries carries;
} Rewriting;

static bool is_bound_by_caller(void *user, const char *name) {
    const Rewriting *r = user;
    for (int i = 0; i < r->graph->inputs.count; i++) {
        const Value *input = r->graph->body->parameters.at[i];
        for (int axis = 0; axis < rank_of(input); axis++) {
            const char *own = dim_symbol_name(dim_of(input, axis));
            if (own && strcmp(own, name) == 0 && !carry_of_input(r->carries, i)) return true;
        }
    }
    return false;
}

/* The concat that joins more to the end of the input, if the room for that can be told before a call. */
static Node *find_growth(Rewriting *r, const Carry *carry) {
    const Value *cache = r->graph->body->parameters.at[carry->input];
    Node *concat = made_by(r->graph->body->results.at[carry->output], OP_CONCAT);
    if (!concat || concat->input_count < 2 || concat->inputs[0] != cache) return NULL;
    int axis = (int)concat->attrs->axis;
    if (!dim_symbol_name(dim_of(cache, axis))) return NULL;
    for (int i = 1; i < concat->input_count; i++)
        if (!dim_each_symbol(dim_of(concat->inputs[i], axis), is_bound_by_caller, r)) return NULL;
    return concat;
}

/* Renames the cache's port until neither its name nor its length's is a weight's, and gives the second. */
static const char *name_as_state(Graph *graph, Port *port) {
    for (const char *name = port->name; name; name = arena_format(&graph->arena, "%s_", name)) {
        const char *length = arena_format(&graph->arena, "%s" CACHE_LENGTH_SUFFIX, name);
        port->name = name;
        if (!length ||
            (ports_find(&graph->inputs, false, name) < 0 && ports_find(&graph->inputs, false, length) < 0))
            return length;
    }
    return NULL;
}

/* Puts a new input in the place of the cache's, and returns it. The length's input comes last. */
static Value *replace_input(Graph *graph, Carry *carry) {
    Value *old = graph->body->parameters.at[carry->input];
    Port *port = &graph->inputs.at[carry->input];
    const char *length_name = name_as_state(graph, port);
    if (!length_name) return NULL;
    Type roomy = type_with_extent(old, carry->axis, graph_fresh_symbol(graph, "capacity"));
    Value *cache = graph_add_input(graph, PORT_ARGUMENT, port->name, &roomy);
    if (!cache) return NULL;
    graph->body->parameters.at[cache->index] = old;
    graph_remove_input(graph, cache->index);
    graph->body->parameters.at[carry->input] = cache;
    cache->index = carry->input;
    Type length = type_make(TJ_UINT8, DIMS(dim_of(old, carry->axis), dim_const(0)));
    if (!graph_add_input(graph, PORT_ARGUMENT, length_name, &length)) return NULL;
    carry->length = graph->inputs.count - 1;
    return cache;
}

/* Returns the cache with the new part in it. */
static Value *grow_in_place(Graph *graph, Carry *carry, Node *concat) {
    int axis = carry->axis = (int)concat->attrs->axis;
    Value *old = concat->inputs[0], *joined = concat->results[0], *cache = replace_input(graph, carry);
    Builder top = {graph, graph->body, graph->body->first}, b = builder_before(graph, concat);
    if (!cache) return NULL;
    value_replace(old, build_narrow(&top, cache, axis, dim_const(0), dim_of(old, axis)));

    Value *added = build_concat(&b, (Values){concat->inputs + 1, concat->input_count - 1}, axis);
    Type fitting = type_with_extent(old, axis, dim_of(added, axis));
    build_guard_shape(&b, added, type_dims(&fitting), "what is added to a cache does not fit it");
    Dim starts[TJ_MAX_RANK] = {{0}};
    starts[axis] = dim_of(old, axis);
    Value *updated = build(&b, OP_SLICE_UPDATE, VALUES(cache, build_as_type(&b, added, &fitting)),
                           &(Attrs){.starts = {starts, rank_of(old)}});
    Value *used = build_narrow(&b, updated, axis, dim_const(0), dim_of(joined, axis));
    value_replace(joined, build_as_type(&b, used, type_of(joined)));
    return updated;
}

static bool give_caches_room(Graph *graph, Carry *carries, int count) {
    /* A file may spell a plain concat with reshapes around it. */
    PassOptions options = {.exact = true};
    if (!simplify(graph, &options)) return false;
    Rewriting r = {graph, {carries, count}};
    for (Carry *carry = carries; carry < carries + count; carry++) {
        Node *concat = find_growth(&r, carry);
        if (!concat) continue;
        Value *updated = grow_in_place(graph, carry, concat);
        if (env_failed(graph_env(graph))) return false;
        graph->body->results.at[carry->output] = updated;
    }
    graph_apply_replacements(graph);
    return eliminate_dead_code(graph, &options);
}

/* ---- The function */

bool check_carries_nothing(const tj_function *function) {
    return !function->carries.count ||
           env_fail(
               &function->context->env, TJ_ERROR_ARGUMENT,
               "the function carries outputs to inputs, so it can only be compiled, and run with a state "
               "object; use the one that it was made from");
}

tj_function *function_carrying(tj_function *like, Graph *graph, const tj_carried *pairs, int count) {
    const BoundGraph *original = function_bound_graph(like);
    tj_function *function = graph ? function_new(like->module, NULL, NULL, &like->options) : NULL;
    Carry *carries = function ? ARENA_NEW(&function->arena, Carry, (size_t)count) : NULL;
    bool ok = carries != NULL;
    for (int i = 0; ok && i < count; i++)
        ok = find_ports(original, graph, pairs[i], (Carries){carries, i}, &carries[i]);
    if (ok && give_caches_room(graph, carries, count)) {
        function->carries = (Carries){carries, count};
        function_add_bound_graph(function, bound_graph_new(like->module, graph, original));
    } else {
        graph_free(graph);
    }
    return function_unless_failed(function);
}

tj_function *tj_carry_with(tj_function *function, const tj_carried *pairs, int count) {
    const BoundGraph *bound = function_bound_graph(function);
    if (!bound) return NULL;
    Env *env = &function->context->env;
    if (count < 1 || !pairs) env_fail(env, TJ_ERROR_ARGUMENT, "there must be a pair of ports");
    Graph *graph = env_failed(env) ? NULL : graph_clone(env, bound->graph);
    tj_function *carrying = function_carrying(function, graph, pairs, count);
    return carrying ? carrying : context_locate(function->context, "tj_carry");
}
