/* tj_trace: recording a model's C code, and doing it again for calls that the graph does not fit. */
#include "tracer/tree.h"
#include "tracer/variant.h"

Program *trace_program(const char *place, tj_module *module, tj_forward forward, tj_tensor *example,
                       const char *name, bool unrolled) {
    tj_context *context = tj_module_context(module);
    if (!recording_begin(module, name)) return NULL;
    context->recording->unrolls = unrolled;
    tj_tensor *inputs = recording_inputs_like(context, example, unrolled);
    if (!inputs) context_locate(context, place);
    tj_tensor *outputs = run_callback(place, module, forward, inputs);
    if (outputs && !context->callback_depth && !module_report_claims(module)) context_locate(context, place);
    return recording_end(context, outputs);
}

/* The source of a function that is traced again. */
typedef struct Code {
    Source source;
    tj_context *context;
    Arena arena;
    const char *place, *name;
    tj_forward forward;
    Autocast autocast; /* as it was for the first trace */
    /* The first example's names, without its data. */
    tj_port *inputs;
    int input_count;
} Code;

static void destroy_code(Shared *shared) {
    Code *code = (Code *)shared;
    arena_free(&code->arena);
    env_free(&code->context->env, code);
}

static tj_tensor *example_like(const Code *code, int index, const ImportArgument *argument) {
    tj_tensor *example = argument->example ? tensor_from_array(code->context, argument->example)
                                           : tensor_placeholder(code->context, argument->type);
    if (index >= code->input_count) return example;
    const tj_port *first = &code->inputs[index];
    for (int axis = 0; tj_rank(example) == first->rank && axis < first->rank; axis++)
        if (first->axis_names[axis])
            example = tj_dynamic_at(code->place, example, axis, first->axis_names[axis]);
    return tj_named(example, first->name);
}

static Program *trace_again(Source *source, Request *request) {
    const Code *code = (const Code *)source;
    tj_context *context = code->context;
    if (request->method)
        env_fail(&context->env, TJ_ERROR_ARGUMENT, "the function has no method \"%s\"", request->method);
    request->report.used_examples = true;
    Enclosure enclosure = enclosure_begin(context);
    Recording *outer = context->recording;
    context->recording = NULL;
    tj_tensor *example = tj_empty_tuple(context);
    for (int i = 0; i < request->options.argument_count; i++)
        example = tj_tuple(example, example_like(code, i, &request->options.arguments[i]));
    context->recording = outer;
    autocast_enter(context, &code->autocast);
    Program *program = trace_program(code->place, request->module, code->forward, example, code->name, false);
    enclosure_end(enclosure, NULL);
    return program;
}

static tj_tensor *apply_code(Source *source, tj_module *module, const char *method, tj_tensor *input) {
    (void)method;
    const Code *code = (const Code *)source;
    autocast_enter(code->context, &code->autocast);
    tj_tensor *output = run_callback(code->place, module, code->forward, input);
    tj_autocast_end(code->context);
    return output;
}

static const char *copy_or_null(Arena *arena, const char *string) {
    return string ? arena_string(arena, string) : NULL;
}

static Source *code_new(const char *place, tj_context *context, tj_forward forward, tj_tensor *example,
                        const char *name) {
    Code *code = ENV_NEW(&context->env, Code, 1);
    if (!code) return NULL;
    *code = (Code){
        {.make = trace_again, .apply = apply_code}, context, {.env = &context->env}, .forward = forward};
    shared_init(&code->source.shared, destroy_code);
    code->autocast = autocast_in_force(context);
    code->place = copy_or_null(&code->arena, place);
    code->name = copy_or_null(&code->arena, name);
    code->inputs = ARENA_NEW(&code->arena, tj_port, (size_t)tj_count(example));
    for (; code->inputs && code->input_count < tj_count(example); code->input_count++) {
        const tj_tensor *item = tj_item(example, code->input_count);
        tj_port *port = &code->inputs[code->input_count];
        *port = (tj_port){copy_or_null(&code->arena, item->name), .rank = item->type.rank};
        for (int axis = 0; axis < port->rank; axis++)
            port->axis_names[axis] = copy_or_null(&code->arena, item->axis_names[axis]);
    }
    return &code->source;
}

tj_function *tj_trace_at(const char *place, tj_module *module, tj_forward forward, tj_tensor *example,
                         const tj_trace_options *options) {
    tj_context *context = tj_module_context(module);
    tj_trace_options chosen;
    if (!context_ok(context)) return NULL;
    if (!options_read(&context->env, &chosen, sizeof chosen, options)) return context_locate(context, place);
    Program *program = trace_program(place, module, forward, example, chosen.name, false);
    if (!program) return NULL;
    context_log(context, TJ_LOG_INFO, "traced \"%s\"", program->graph->name);
    Source *source = chosen.retrace ? code_new(place, context, forward, example, chosen.name) : NULL;
    tj_function *function = function_new(module, source, NULL, NULL);
    shared_release((Shared *)source);
    if (function) function->asks_again = chosen.retrace;
    function_add_program(function, program);
    return function_unless_failed(function);
}
