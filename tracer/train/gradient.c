/* Functions that give gradients, of other functions and of eager code. */
#include "ir/passes/autodiff.h"
#include "ir/rewrite.h"
#include "tracer/function/overload.h"
#include "tracer/function/trace.h"
#include "tracer/train/trained_set.h"

#include <tracejit/train.h>

static void set_kind_of_writes(const BoundGraph *bound, Graph *graph, PortKind kind) {
    for (int i = 0; i < bound->writes.count; i++)
        graph->outputs.at[bound->writes.at[i].output].kind = kind;
}

/* What a gradient function was made with. */
typedef struct Differentiation {
    tj_gradient_options options;
    TrainedSet trained;
} Differentiation;

static BoundGraph *differentiated(void *settings, BoundGraph *bound) {
    const tj_gradient_options *options = &((Differentiation *)settings)->options;
    TrainedSet *trained = &((Differentiation *)settings)->trained;
    if (!trained_set_extend(trained, bound->module)) return NULL;
    Graph *graph = graph_clone(graph_env(bound->graph), bound->graph);
    if (!graph) return NULL;
    bool *wanted = ARENA_NEW(&graph->arena, bool, (size_t)graph->inputs.count);
    for (int i = 0; wanted && i < graph->inputs.count; i++) {
        tj_tensor *weight = bound->weights[i];
        bool asked =
            weight ? !options->skip_parameters && trained_set_has(trained, weight) : !options->skip_inputs;
        wanted[i] = asked && port_is_differentiable(graph, i);
    }
    /* What is written to an input is no output to differentiate, any more than new state is. */
    set_kind_of_writes(bound, graph, PORT_BUFFER);
    bool done = wanted && graph_differentiate_output(graph, options->of, wanted, options->seeds);
    set_kind_of_writes(bound, graph, PORT_ARGUMENT);
    if (done) return bound_graph_new(bound->module, graph, bound);
    graph_free(graph);
    return NULL;
}

tj_function *tj_gradient_with(tj_function *function, const tj_gradient_options *options) {
    const BoundGraph *original = function_bound_graph(function);
    if (!original) return NULL;
    AUTO_RELEASE Derivation *derivation =
        derivation_new(function, differentiated, &(Differentiation){0}, sizeof(Differentiation));
    if (!derivation || !derivation->settings) return NULL;
    Differentiation *how = derivation->settings;
    how->trained.arena = &derivation->source.arena;
    if (!options_read(&function->context->env, &how->options, sizeof how->options, options)) return NULL;
    how->options.of = arena_string(how->trained.arena, how->options.of);
    BoundGraph *bound = differentiated(how, function->first->bound);
    if (bound) derivation->added_inputs = bound->graph->inputs.count - original->graph->inputs.count;
    tj_compile_options compiling = function->options;
    compiling.live_weights = true;
    tj_function *gradient = function_new(function->module, function->asks_again ? &derivation->source : NULL,
                                         function->method, &compiling);
    if (gradient) {
        gradient->asks_again = function->asks_again;
        gradient->is_gradient = true;
    }
    function_add_bound_graph(gradient, bound);
    return function_unless_failed(gradient);
}

tj_tensor *tj_apply_gradient_at(const char *place, tj_module *module, tj_forward forward, tj_tensor *input,
                                tj_tensor *seeds) {
    AUTO_RELEASE BoundGraph *tape =
        trace_bound_graph(module, &(TraceJob){place, .forward = forward, .unrolled = true}, input);
    if (!tape) return NULL;
    BoundGraph *bound =
        differentiated(&(Differentiation){{.seeds = seeds != NULL}, {&tape->graph->arena}}, tape);
    tj_function *gradient =
        function_of(bound, TJ_OPTIONS(tj_compile_options, .device = TJ_REFERENCE, .live_weights = true));
    if (!gradient) return context_locate(tj_module_context(module), place);
    gradient->runs_eagerly = true;
    tj_tensor *results = tj_call_at(place, gradient, seeds ? tj_tuple(input, seeds) : input);
    tj_function_free(gradient);
    return results;
}
