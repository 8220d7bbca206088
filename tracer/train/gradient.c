/* Functions that give gradients, of other functions and of eager code. */
#include "ir/passes/autodiff.h"
#include "ir/rewrite.h"
#include "tracer/trace.h"
#include "tracer/variant.h"

#include <tracejit/train.h>

static Program *differentiated(const Program *program, const tj_gradient_options *options) {
    Graph *graph = program ? graph_clone(graph_env(program->graph), program->graph) : NULL;
    if (!graph) return NULL;
    bool *wanted = ARENA_NEW(&graph->arena, bool, (size_t)graph->inputs.count);
    for (int i = 0; wanted && i < graph->inputs.count; i++) {
        const tj_tensor *weight = program->weights[i];
        bool asked = weight ? !options->skip_parameters && weight_port_kind(weight) == PORT_PARAMETER
                            : !options->skip_inputs;
        wanted[i] = asked && port_is_differentiable(graph, i);
    }
    if (wanted && graph_differentiate(graph, wanted, options->seeds))
        return program_new(program->module, graph, program);
    graph_free(graph);
    return NULL;
}

/* The source of a function whose original is traced or imported again. */
typedef struct Derived {
    Source source;
    Env *env;
    Source *original;
    tj_gradient_options options;
    int seed_count; /* they follow the original's arguments */
} Derived;

static void destroy_derived(Shared *shared) {
    Derived *derived = (Derived *)shared;
    shared_release(&derived->original->shared);
    env_free(derived->env, derived);
}

static Program *derive_again(Source *source, Request *request) {
    const Derived *derived = (const Derived *)source;
    if (request->options.argument_count >= derived->seed_count)
        request->options.argument_count -= derived->seed_count;
    Program *original = derived->original->make(derived->original, request);
    Program *program = differentiated(original, &derived->options);
    program_release(original);
    return program;
}

static Source *derived_new(tj_function *function, const tj_gradient_options *options, int seed_count) {
    Derived *derived = ENV_NEW(&function->context->env, Derived, 1);
    if (!derived) return NULL;
    *derived =
        (Derived){{.make = derive_again}, &function->context->env, function->source, *options, seed_count};
    shared_init(&derived->source.shared, destroy_derived);
    shared_retain(&function->source->shared);
    return &derived->source;
}

tj_function *tj_gradient_with(tj_function *function, const tj_gradient_options *options) {
    const Program *original = function_program(function);
    tj_gradient_options chosen;
    if (!original || !options_read(&function->context->env, &chosen, sizeof chosen, options)) return NULL;
    Program *program = differentiated(original, &chosen);
    if (!program) return NULL;
    int seed_count = program->graph->inputs.count - original->graph->inputs.count;
    Source *source = function->asks_again ? derived_new(function, &chosen, seed_count) : NULL;
    tj_compile_options compiling = function->options;
    compiling.live_weights = true;
    tj_function *gradient = function_new(function->module, source, function->method, &compiling);
    shared_release((Shared *)source);
    if (gradient) {
        gradient->asks_again = function->asks_again;
        gradient->is_gradient = true;
    }
    function_add_program(gradient, program);
    return function_unless_failed(gradient);
}

tj_tensor *tj_apply_gradient_at(const char *place, tj_module *module, tj_forward forward, tj_tensor *input,
                                tj_tensor *seeds) {
    Program *tape = trace_program(module, &(TraceJob){place, .forward = forward, .unrolled = true}, input);
    if (!tape) return NULL;
    Program *program = differentiated(tape, TJ_OPTIONS(tj_gradient_options, .seeds = seeds != NULL));
    program_release(tape);
    tj_function *gradient =
        function_of(program, TJ_OPTIONS(tj_compile_options, .device = TJ_REFERENCE, .live_weights = true));
    if (!gradient) return context_locate(tj_module_context(module), place);
    tj_tensor *results = tj_call_at(place, gradient, seeds ? tj_tuple(input, seeds) : input);
    tj_function_free(gradient);
    return results;
}
