/* tj_trace: recording a model's C code, and doing it again for calls that the graph does not fit. */
#include "tracer/function/trace.h"

#include "tracer/function/overload.h"
#include "tracer/module/tree.h"
#include "tracer/record/recording.h"

static tj_tensor *run_job(tj_module *module, const TraceJob *job, tj_tensor *input) {
    if (job->wrapper) return input ? job->wrapper(job->user, input) : NULL;
    return run_callback(job->place, module, job->forward, input);
}

BoundGraph *trace_bound_graph(tj_module *module, const TraceJob *job, tj_tensor *example) {
    tj_context *context = tj_module_context(module);
    if (!recording_begin(module, job->name)) return NULL;
    context->recording->unrolls = job->unrolled;
    if (job->writes_inputs) recording_allow_input_writes(context);
    tj_tensor *inputs = recording_inputs_like(context, example, job->unrolled);
    if (!inputs) context_locate(context, job->place);
    tj_tensor *outputs = run_job(module, job, inputs);
    if (outputs && !context->callback_depth && !module_report_claims(module))
        context_locate(context, job->place);
    return recording_end(context, outputs);
}

/* The source of a function that is traced again. */
typedef struct Code {
    Source source;
    tj_context *context;
    TraceJob job;
    Autocast autocast; /* as it was for the first trace */
    /* The first example's names, without its data. */
    tj_port *inputs;
    int input_count;
} Code;

static tj_tensor *example_like(const Code *code, int index, Array *data) {
    tj_tensor *example = tensor_from_array(code->context, data);
    if (index >= code->input_count) return example;
    const tj_port *first = &code->inputs[index];
    for (int axis = 0; tj_rank(example) == first->rank && axis < first->rank; axis++)
        if (first->axis_names[axis])
            example = tj_dynamic_at(code->job.place, example, axis, first->axis_names[axis]);
    return tj_named(example, first->name);
}

static BoundGraph *trace_again(Source *source, Request *request) {
    const Code *code = (const Code *)source;
    tj_context *context = code->context;
    if (request->method)
        env_fail(&context->env, TJ_ERROR_ARGUMENT, "the function has no method \"%s\"", request->method);
    request->report.used_examples = true;
    Enclosure enclosure = enclosure_begin(context);
    Recording *outer = context->recording;
    context->recording = NULL;
    tj_tensor *example = tj_empty_tuple(context);
    for (int i = 0; i < request->options.argument_count; i++) {
        const ImportArgument *argument = &request->options.arguments[i];
        example = tj_tuple(example, argument->example ? example_like(code, i, argument->example)
                                                      : tensor_placeholder(context, argument->type));
    }
    context->recording = outer;
    autocast_enter(context, &code->autocast);
    BoundGraph *bound = trace_bound_graph(request->module, &code->job, example);
    enclosure_end(enclosure, NULL);
    return bound;
}

static tj_tensor *apply_code(Source *source, tj_module *module, const char *method, tj_tensor *input) {
    (void)method;
    const Code *code = (const Code *)source;
    autocast_enter(code->context, &code->autocast);
    tj_tensor *output = run_job(module, &code->job, input);
    tj_autocast_end(code->context);
    return output;
}

static Source *code_new(tj_context *context, const TraceJob *job, tj_tensor *example) {
    Code *code = arena_object_new(&context->env, sizeof *code);
    if (!code) return NULL;
    Arena *arena = &code->source.arena;
    code->source.make = trace_again;
    code->source.apply = apply_code;
    code->context = context;
    code->job = *job;
    code->autocast = autocast_in_force(context);
    code->job.place = arena_string(arena, job->place);
    code->job.name = arena_string(arena, job->name);
    code->inputs = ARENA_NEW(arena, tj_port, (size_t)tj_count(example));
    for (; code->inputs && code->input_count < tj_count(example); code->input_count++) {
        const tj_tensor *item = tj_item(example, code->input_count);
        tj_port *port = &code->inputs[code->input_count];
        *port = (tj_port){arena_string(arena, item->name), .rank = item->type.rank};
        for (int axis = 0; axis < port->rank; axis++)
            port->axis_names[axis] = arena_string(arena, item->axis_names[axis]);
    }
    return &code->source;
}

tj_function *trace_function(tj_module *module, const TraceJob *job, tj_tensor *example,
                            const tj_compile_options *options) {
    BoundGraph *bound = trace_bound_graph(module, job, example);
    if (!bound) return NULL;
    tj_context *context = tj_module_context(module);
    context_log(context, TJ_LOG_INFO, "traced \"%s\"", bound->graph->name);
    AUTO_RELEASE Source *source = job->retrace ? code_new(context, job, example) : NULL;
    tj_function *function = function_new(module, source, NULL, options);
    if (function) function->asks_again = job->retrace;
    function_add_bound_graph(function, bound);
    return function_unless_failed(function);
}

tj_function *tj_trace_at(const char *place, tj_module *module, tj_forward forward, tj_tensor *example,
                         const tj_trace_options *options) {
    tj_context *context = tj_module_context(module);
    tj_trace_options chosen;
    if (!context_ok(context)) return NULL;
    if (!options_read(&context->env, &chosen, sizeof chosen, options)) return context_locate(context, place);
    TraceJob job = {place, chosen.name, forward, .retrace = chosen.retrace,
                    .writes_inputs = chosen.writes_inputs};
    return trace_function(module, &job, example, NULL);
}
