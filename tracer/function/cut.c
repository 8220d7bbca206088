/* tj_cut: a function of the part of another that lies between named values. */
#include "ir/passes/extract.h"
#include "ir/rewrite.h"
#include "support/span.h"
#include "tracer/function/overload.h"
#include "tracer/function/value_names.h"

typedef struct Cut {
    tj_cut_options options;
    bool uses_labels; /* which another trace or import may give to other values */
    bool is_derived;
} Cut;

static const char *boundary_fault(const Graph *graph, const Value *value, bool is_input,
                                  BoundaryVec earlier) {
    if (value_block(value) != graph->body) return "it is inside a branch or a loop";
    if (is_input && !value->node && graph->inputs.at[value->index].kind != PORT_ARGUMENT)
        return "it is a weight";
    for (int i = 0; i < earlier.count; i++)
        if (earlier.at[i].value == value) return "the list has that value already";
    return NULL;
}

static BoundaryVec find_boundaries(Cut *cut, const Graph *graph, const ValueNames *names, bool are_inputs) {
    Arena *arena = names->arena;
    const char *list = are_inputs ? cut->options.inputs : cut->options.outputs;
    BoundaryVec found = {0};
    /* A name from a file may itself hold a comma or a space. */
    bool is_one = list && find_value(names, list);
    for (const char *rest = list, *name; (name = next_word(arena, &rest, is_one ? "" : ", "));) {
        Value *value = value_named(names, name);
        if (!value) break;
        bool is_marked = name[0] == '%';
        name += is_marked;
        bool is_label =
            !map_get_string(&names->by_role, name) || (is_marked && map_get_string(&names->by_label, name));
        const char *fault = is_label && cut->is_derived ? "this trace has no such output or module"
                                                        : boundary_fault(graph, value, are_inputs, found);
        if (fault) env_fail(arena->env, TJ_ERROR_ARGUMENT, "cannot cut at \"%.200s\": %s", name, fault);
        cut->uses_labels |= is_label;
        VEC_PUSH(arena, &found, (Boundary){name, value});
    }
    if (list && !found.count) env_fail(arena->env, TJ_ERROR_ARGUMENT, "a list of values to cut at is empty");
    return found;
}

/* The graph's own outputs: either those that are written to an input, or those that the caller gets. */
static BoundaryVec own_outputs(Arena *arena, const BoundGraph *bound, bool written) {
    const Graph *graph = bound->graph;
    BoundaryVec found = {0};
    for (int i = 0; i < graph->outputs.count; i++)
        if (graph->outputs.at[i].kind == PORT_ARGUMENT &&
            (bound_graph_written_input(bound, i) >= 0) == written)
            VEC_PUSH(arena, &found, (Boundary){graph->outputs.at[i].name, graph->body->results.at[i]});
    return found;
}

/* Those of the whole whose ports the part has. */
static BoundGraph *with_writes(BoundGraph *part, const BoundGraph *whole) {
    for (int i = 0; part && i < whole->writes.count; i++) {
        const char *input = whole->graph->inputs.at[whole->writes.at[i].input].name;
        const char *name = whole->graph->outputs.at[whole->writes.at[i].output].name;
        if (ports_find(&part->graph->outputs, true, name) >= 0 &&
            ports_find(&part->graph->inputs, true, input) >= 0)
            bound_graph_add_write(part, input, name);
    }
    return shared_keep_if(!env_failed(graph_env(whole->graph)), part);
}

/* A part would move the script on to its next phase with only some of that phase's state. */
static bool check_keeps_phase(const BoundGraph *bound) {
    Env *env = graph_env(bound->graph);
    for (int i = 0; i < bound->phases.count; i++) {
        const PhaseGuard *guard = &bound->phases.at[i];
        if (guard->accepted[0] != guard->next || guard->accepted[1] != guard->next)
            return env_fail(env, TJ_ERROR_UNSUPPORTED,
                            "cannot cut a function whose calls change what the script's attributes hold, as "
                            "from None to a tensor");
    }
    return true;
}

/* A Derive. */
static BoundGraph *cut_bound_graph(void *settings, BoundGraph *whole) {
    Cut *cut = settings;
    const Graph *graph = whole->graph;
    SCRATCH_ARENA(scratch, graph_env(graph));
    ValueNames names;
    if (!check_keeps_phase(whole) || !name_values(&names, &scratch, graph, &graph->outputs)) return NULL;
    BoundaryVec inputs = find_boundaries(cut, graph, &names, true);
    BoundaryVec outputs = cut->options.outputs ? find_boundaries(cut, graph, &names, false)
                                               : own_outputs(&scratch, whole, false);
    BoundaryVec writes = own_outputs(&scratch, whole, true);
    if (env_failed(scratch.env)) return NULL;
    Graph *part = graph_extract(graph, inputs, outputs, writes);
    BoundGraph without_writes = {
        .graph = whole->graph, .weights = whole->weights, .modes = whole->modes, .phases = whole->phases};
    return with_writes(bound_graph_new(whole->module, part, &without_writes), whole);
}

/* The arrays are shared until either side writes. */
static BoundGraph *on_own_module(const BoundGraph *bound) {
    Env *env = graph_env(bound->graph);
    const ModeGuard *broken = bound_graph_broken_mode(bound);
    if (broken) mode_guard_fail(env, broken);
    tj_module *module = module_new(tj_module_context(bound->module),
                                   TJ_OPTIONS(tj_module_options, .dtype = tj_module_dtype(bound->module)));
    for (int i = 0; module && i < bound->graph->inputs.count; i++) {
        tj_tensor *weight = bound->weights[i];
        if (!weight) continue;
        Array *array = tensor_is_available(weight) ? tensor_materialize(env, weight) : NULL;
        tj_tensor *copy = module_add_weight(module, bound->graph->inputs.at[i].name, weight->weight.kind,
                                            &weight->type, array);
        if (copy) copy->weight.frozen = weight->weight.frozen;
    }
    module_mark_loaded(module);
    BoundGraph *own = env_failed(env) ? NULL : bound_graph_new(module, graph_clone(env, bound->graph), NULL);
    module_release(module);
    return with_writes(own, bound);
}

static tj_function *cut_of_every_graph(const tj_function *function, const Cut *cut) {
    Derivation *derivation = derivation_new(function, cut_bound_graph, cut, sizeof *cut);
    Cut *kept = derivation ? derivation->settings : NULL;
    if (kept) {
        kept->options.outputs = arena_string(&derivation->source.arena, cut->options.outputs);
        kept->is_derived = true;
    }
    return function_derived(function, derivation, &function->options);
}

tj_function *tj_cut_with(tj_function *function, const tj_cut_options *options) {
    Cut cut = {0};
    if (!function_bound_graph(function) ||
        !options_read(&function->context->env, &cut.options, sizeof cut.options, options))
        return NULL;
    AUTO_RELEASE BoundGraph *part = cut_bound_graph(&cut, function->first->bound);
    if (!part) return NULL;
    if (cut.options.copy) return function_of(on_own_module(part), &function->options);
    if (cut.options.inputs || cut.uses_labels)
        return function_of(bound_graph_retain(part), &function->options);
    return cut_of_every_graph(function, &cut);
}
