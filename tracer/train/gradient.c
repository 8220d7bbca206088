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

static BoundGraph *differentiated(const BoundGraph *bound, const tj_gradient_options *options,
                                  TrainedSet *trained) {
    if (!bound || !trained_set_extend(trained, bound->module)) return NULL;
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

/* What a gradient function was made with. It is the function's source if the original is traced or imported
 * again. */
typedef struct Derived {
    Source source;
    Env *env;
    Source *original;
    tj_gradient_options options;
    TrainedSet trained;
    int seed_count; /* they follow the original's arguments */
} Derived;

static void destroy_derived(Shared *shared) {
    Derived *derived = (Derived *)shared;
    shared_release((Shared *)derived->original);
    trained_set_free(&derived->trained);
    env_free(derived->env, derived);
}

static BoundGraph *derive_again(Source *source, Request *request) {
    Derived *derived = (Derived *)source;
    if (request->options.argument_count >= derived->seed_count)
        request->options.argument_count -= derived->seed_count;
    BoundGraph *original = derived->original->make(derived->original, request);
    BoundGraph *bound = differentiated(original, &derived->options, &derived->trained);
    bound_graph_release(original);
    return bound;
}

static Derived *derived_new(tj_function *function, const tj_gradient_options *options) {
    Env *env = &function->context->env;
    Derived *derived = ENV_NEW(env, Derived, 1);
    if (!derived) return NULL;
    *derived = (Derived){{.make = derive_again}, env, function->source, .trained = {{.env = env}}};
    shared_init(&derived->source.shared, destroy_derived);
    shared_retain((Shared *)function->source);
    if (options_read(env, &derived->options, sizeof derived->options, options))
        derived->options.of = arena_string(&derived->trained.arena, derived->options.of);
    return derived;
}

tj_function *tj_gradient_with(tj_function *function, const tj_gradient_options *options) {
    const BoundGraph *original = function_bound_graph(function);
    Derived *derived = original ? derived_new(function, options) : NULL;
    if (!derived) return NULL;
    BoundGraph *bound = differentiated(original, &derived->options, &derived->trained);
    if (bound) derived->seed_count = bound->graph->inputs.count - original->graph->inputs.count;
    tj_compile_options compiling = function->options;
    compiling.live_weights = true;
    tj_function *gradient = function_new(function->module, function->asks_again ? &derived->source : NULL,
                                         function->method, &compiling);
    shared_release(&derived->source.shared);
    if (gradient) {
        gradient->asks_again = function->asks_again;
        gradient->is_gradient = true;
    }
    function_add_bound_graph(gradient, bound);
    return function_unless_failed(gradient);
}

tj_tensor *tj_apply_gradient_at(const char *place, tj_module *module, tj_forward forward, tj_tensor *input,
                                tj_tensor *seeds) {
    BoundGraph *tape =
        trace_bound_graph(module, &(TraceJob){place, .forward = forward, .unrolled = true}, input);
    if (!tape) return NULL;
    TrainedSet trained = {{.env = graph_env(tape->graph)}};
    BoundGraph *bound =
        differentiated(tape, TJ_OPTIONS(tj_gradient_options, .seeds = seeds != NULL), &trained);
    trained_set_free(&trained);
    bound_graph_release(tape);
    tj_function *gradient =
        function_of(bound, TJ_OPTIONS(tj_compile_options, .device = TJ_REFERENCE, .live_weights = true));
    if (!gradient) return context_locate(tj_module_context(module), place);
    gradient->runs_eagerly = true;
    tj_tensor *results = tj_call_at(place, gradient, seeds ? tj_tuple(input, seeds) : input);
    tj_function_free(gradient);
    return results;
}
