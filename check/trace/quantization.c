/* What quantizing does to a model's outputs. The graph is compiled once with its weights as inputs, and is
 * run with each in turn rounded. */
#include "ir/complex.h"
#include "ir/compose.h"
#include "ir/rewrite.h"
#include "runtime/interpreter/interpreter.h"
#include "tracer/core/backends.h"
#include "tracer/function/overload.h"
#include "tracer/function/quantize.h"

#include <math.h>
#include <stdlib.h>

typedef struct Experiment {
    Env *env;
    Arena *scratch;
    const BoundGraph *bound;
    Executable *executable;
    int output_count;
    Array **inputs, **rounded; /* by port */
    Array **expected;
    tj_context *context;
    Quantization request;
} Experiment;

/* The weight with the values that it has after rounding; NULL if it cannot be rounded. */
static Array *rounded_copy(Env *env, const Array *weight, WeightFormat format) {
    RoundedWeight rounded = round_weight(env, weight, format);
    Graph *graph = rounded.codes ? graph_new(env, "restore") : NULL;
    Array *restored = NULL;
    if (graph) {
        Builder b = builder_at_end(graph, graph->body);
        Type type = type_of_array(weight);
        Value *scales = rounded.scales ? build_constant(&b, rounded.scales) : NULL;
        Value *wide = build_restored(&b, build_constant(&b, rounded.codes), scales, format, type_dims(&type));
        Value *result = build_cast(&b, wide, weight->dtype);
        if (result && graph_add_output(graph, PORT_ARGUMENT, "weight", result))
            interpret_graph(env, graph, &(Call){NULL, &restored}, NULL);
    }
    graph_free(graph);
    rounded_weight_release(rounded);
    return restored;
}

/* What is not finite in both counts for nothing, and in one alone for everything. */
static double relative_error(const Array *expected, const Array *actual) {
    if (!dtype_is(expected->dtype, DTYPE_FLOAT | DTYPE_COMPLEX)) return 0;
    if (!array_has_shape(actual, expected->dtype, expected->rank, expected->shape)) return INFINITY;
    const Array wanted = array_borrowed_as_pairs(expected), found = array_borrowed_as_pairs(actual);
    double change = 0, size = 0;
    for (int64_t i = 0; i < wanted.count; i++) {
        double x = array_double(&wanted, i), y = array_double(&found, i);
        if (isfinite(x) != isfinite(y)) return INFINITY;
        if (!isfinite(x)) continue;
        change += (x - y) * (x - y);
        size += x * x;
    }
    return change == 0 ? 0 : sqrt(change / size);
}

static Array **run_model(const Experiment *e) {
    Array **outputs = ARENA_NEW(e->scratch, Array *, (size_t)e->output_count);
    return outputs && e->executable->run(e->executable, e->env, &(Call){e->inputs, outputs}) ? outputs : NULL;
}

static double measure(const Experiment *e) {
    Array **outputs = run_model(e);
    double worst = 0;
    for (int i = 0; outputs && i < e->output_count; i++) {
        worst = fmax(worst, relative_error(e->expected[i], outputs[i]));
        array_release(outputs[i]);
    }
    return worst;
}

static bool gather_inputs(Experiment *e, tj_tensor *input) {
    tj_context *context = e->context;
    const Graph *graph = e->bound->graph;
    int arguments = ports_count(&graph->inputs, PORT_ARGUMENT);
    if (tj_count(input) != arguments)
        return env_fail(e->env, TJ_ERROR_ARGUMENT, "the function takes %d inputs, not %d", arguments,
                        tj_count(input));
    for (int i = 0, next = 0; i < graph->inputs.count && !env_failed(e->env); i++) {
        PortKind kind = graph->inputs.at[i].kind;
        if (kind != PORT_ARGUMENT)
            e->inputs[i] =
                tensor_materialize(e->env, kind == PORT_RANDOM ? context->random : e->bound->weights[i]);
        else if (tensor_check(context, tj_item(input, next)))
            e->inputs[i] = tensor_array(tj_item(input, next++));
    }
    return !env_failed(e->env);
}

/* Without its new state, so that every run starts from the same. The formats may be NULL. */
static bool compile_model(Experiment *e, const WeightFormat *with_rounded_activations) {
    Graph *graph = graph_clone(e->env, e->bound->graph);
    if (!graph) return false;
    if (with_rounded_activations) round_activations(graph, with_rounded_activations, graph->inputs.count);
    if (e->executable) e->executable->destroy(e->executable);
    for (int i = graph->outputs.count - 1; i >= 0; i--)
        if (graph->outputs.at[i].kind != PORT_ARGUMENT) graph_remove_output(graph, i);
    e->output_count = graph->outputs.count;
    e->executable =
        compile_graph(e->context, e->env, graph,
                      TJ_OPTIONS(tj_compile_options, .device = TJ_CPU, .repeatable = true), false);
    return e->executable;
}

static int by_falling_error(const void *a, const void *b) {
    double first = ((const tj_weight_error *)a)->error, second = ((const tj_weight_error *)b)->error;
    return (first < second) - (first > second);
}

static void fill_report(Experiment *e, WeightFormat *formats, Arena *arena, tj_quantization_report *report) {
    const PortVec *ports = &e->bound->graph->inputs;
    tj_weight_error *errors = ARENA_NEW(arena, tj_weight_error, (size_t)ports->count);
    for (int i = 0; i < ports->count && !env_failed(e->env); i++) {
        Array *original = e->inputs[i];
        e->rounded[i] = formats[i].dtype ? rounded_copy(e->env, original, formats[i]) : NULL;
        if (!e->rounded[i]) {
            formats[i] = (WeightFormat){0};
            continue;
        }
        e->inputs[i] = e->rounded[i];
        errors[report->weight_count++] =
            (tj_weight_error){arena_string(arena, ports->at[i].name), formats[i].dtype, measure(e)};
        e->inputs[i] = original;
    }
    if (env_failed(e->env) || (e->request.rounds_activations && !compile_model(e, formats))) return;
    for (int i = 0; i < ports->count; i++)
        if (e->rounded[i]) e->inputs[i] = e->rounded[i];
    report->error = measure(e);
    qsort(errors, (size_t)report->weight_count, sizeof *errors, by_falling_error);
    report->weights = errors;
}

const tj_quantization_report *tj_check_quantization_with(tj_function *function, tj_tensor *input,
                                                         tj_dtype dtype, const tj_convert_options *options) {
    const BoundGraph *bound = function_bound_graph(function);
    if (!bound) return NULL;
    tj_context *context = function->context;
    SCRATCH_ARENA(scratch, &context->env);
    size_t ports = (size_t)bound->graph->inputs.count;
    Experiment e = {&context->env,
                    &scratch,
                    bound,
                    .inputs = ARENA_NEW(&scratch, Array *, ports),
                    .rounded = ARENA_NEW(&scratch, Array *, ports),
                    .context = context};
    WeightFormat *formats = read_quantization(&scratch, function, dtype, options, &e.request)
                                ? choose_weight_formats(&scratch, bound, &e.request)
                                : NULL;
    if (formats && gather_inputs(&e, input) && compile_model(&e, NULL)) e.expected = run_model(&e);
    Arena *arena = e.expected ? context_arena(context) : NULL;
    tj_quantization_report *report = arena ? ARENA_NEW(arena, tj_quantization_report, 1) : NULL;
    if (report) fill_report(&e, formats, arena, report);
    for (size_t i = 0; e.rounded && i < ports; i++)
        array_release(e.rounded[i]);
    for (int i = 0; e.expected && i < e.output_count; i++)
        array_release(e.expected[i]);
    if (e.executable) e.executable->destroy(e.executable);
    if (context_ok(context)) return report;
    env_locate(&context->env, "tj_check_quantization");
    return NULL;
}
