/* Functions that write to their inputs. The graph gives each such input's new value as one more output, which
 * a call takes off the outputs and writes back. */
#include "ir/rewrite.h"
#include "tracer/core/strides.h"
#include "tracer/function/overload.h"

/* ---- Programs */

bool program_add_write(Program *program, const char *input, const char *output) {
    Graph *graph = program->graph;
    int from = ports_find(&graph->outputs, true, output), to = ports_find(&graph->inputs, true, input);
    if (from < 0 || to < 0)
        return env_fail(graph_env(graph), TJ_ERROR_ARGUMENT,
                        "the graph has no output \"%s\" to write to its input \"%s\"", output, input);
    for (int i = 0; i < program->writes.count; i++)
        if (program->writes.at[i].input == to || program->writes.at[i].output == from)
            return env_fail(graph_env(graph), TJ_ERROR_ARGUMENT, "input \"%s\" is written to twice", input);
    return VEC_PUSH(&graph->arena, &program->writes, (InputWrite){to, from});
}

int program_written_input(const Program *program, int output) {
    for (int i = 0; i < program->writes.count; i++)
        if (program->writes.at[i].output == output) return program->writes.at[i].input;
    return -1;
}

int argument_number(const Graph *graph, int input) {
    int number = 0;
    for (int i = 0; i < input; i++)
        number += graph->inputs.at[i].kind == PORT_ARGUMENT;
    return number;
}

/* ---- Giving the writes as outputs */

/* A new reference. */
static Program *returning_writes(Program *program) {
    if (!program || !program->writes.count) return program_retain(program);
    Program *plain =
        program_new(program->module, graph_clone(graph_env(program->graph), program->graph), program);
    if (plain) plain->writes.count = 0;
    return plain;
}

typedef struct ReturningSource {
    Source source;
    Env *env;
    Source *inner;
} ReturningSource;

static void destroy_returning_source(Shared *shared) {
    ReturningSource *returning = (ReturningSource *)shared;
    shared_release(&returning->inner->shared);
    env_free(returning->env, returning);
}

static Program *make_returning(Source *source, Request *request) {
    Source *inner = ((ReturningSource *)source)->inner;
    Program *writing = inner->make(inner, request), *program = returning_writes(writing);
    program_release(writing);
    return program;
}

static Source *returning_source_new(Env *env, Source *inner) {
    ReturningSource *returning = ENV_NEW(env, ReturningSource, 1);
    if (!returning) return NULL;
    *returning = (ReturningSource){{.make = make_returning}, env, (Source *)shared_retain(&inner->shared)};
    shared_init(&returning->source.shared, destroy_returning_source);
    return &returning->source;
}

tj_function *function_returning_writes(const tj_function *function, const tj_compile_options *options) {
    Source *source =
        function->source ? returning_source_new(&function->context->env, function->source) : NULL;
    tj_function *returning = function_like(function, source, options);
    shared_release((Shared *)source);
    for (Variant *variant = function->first; returning && variant; variant = variant->next)
        function_add_program(returning, returning_writes(variant->program));
    return function_unless_failed(returning);
}

/* ---- tj_call's tensors */

static bool is_whole(const tj_tensor *tensor) {
    while (tensor->kind == TENSOR_VIEW && (tensor->op == OP_IDENTITY || tensor->op == OP_DETACH))
        tensor = tensor->base;
    return tensor->kind != TENSOR_VIEW;
}

static bool share_elements(Arena *arena, tj_tensor *a, tj_tensor *b) {
    if (tensor_root(a) != tensor_root(b)) return false;
    Layout first = tensor_layout(arena, a), second = tensor_layout(arena, b);
    return first.knowledge == LAYOUT_UNKNOWN || second.knowledge == LAYOUT_UNKNOWN ||
           layouts_overlap(a->context, &first, &second) != OVERLAP_NONE;
}

static const char *obstacle_to_write(Arena *arena, const Variant *variant, tj_tensor *input, int index) {
    tj_tensor *written = tj_item(input, index);
    for (int i = 0; i < tj_count(input); i++)
        if (i != index && share_elements(arena, written, tj_item(input, i)))
            return "shares memory with another input";
    for (int i = 0; i < variant->program->graph->inputs.count; i++)
        if (variant->program->weights[i] == tensor_root(written)) return "is one of its own weights";
    /* That write could fail, when the state has already changed. */
    if (variant->writes_state && (!is_whole(written) || written->type.dtype != variant->inputs[index].dtype))
        return "must then be a whole tensor of its dtype, since the function also updates state";
    return NULL;
}

bool check_written_tensors(Arena *arena, const Variant *variant, tj_tensor *input) {
    for (int i = 0; i < variant->input_count; i++) {
        const char *obstacle =
            variant->inputs[i].written ? obstacle_to_write(arena, variant, input, i) : NULL;
        if (obstacle)
            return env_fail(arena->env, TJ_ERROR_ARGUMENT,
                            "the function writes to input \"%s\", which %s: clone it",
                            variant->inputs[i].name, obstacle);
    }
    return true;
}

void write_back(tj_tensor *tensor, Array *array) {
    if (is_whole(tensor) && tensor->type.dtype == array->dtype) {
        array_release(tensor_exchange(tensor_root(tensor), array));
        return;
    }
    Step step;
    Builder *b = step_begin(&step, tensor->context, NULL, "writing to an input");
    if (b) {
        tensor_write(tensor->context, tensor, build_constant(b, array));
        step_end(&step, NULL);
    }
    array_release(array);
}
