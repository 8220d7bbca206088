/* Functions that write to their inputs. The graph gives each such input's new value as one more output, which
 * a call takes off the outputs and writes back. */
#include "ir/rewrite.h"
#include "tracer/core/strides.h"
#include "tracer/function/overload.h"

/* ---- Bound graphs */

bool bound_graph_add_write(BoundGraph *bound, const char *input, const char *output) {
    Graph *graph = bound->graph;
    int from = ports_find(&graph->outputs, true, output), to = ports_find(&graph->inputs, true, input);
    if (from < 0 || to < 0)
        return env_fail(graph_env(graph), TJ_ERROR_ARGUMENT,
                        "the graph has no output \"%s\" to write to its input \"%s\"", output, input);
    for (int i = 0; i < bound->writes.count; i++)
        if (bound->writes.at[i].input == to || bound->writes.at[i].output == from)
            return env_fail(graph_env(graph), TJ_ERROR_ARGUMENT, "input \"%s\" is written to twice", input);
    return VEC_PUSH(&graph->arena, &bound->writes, (InputWrite){to, from});
}

int bound_graph_written_input(const BoundGraph *bound, int output) {
    for (int i = 0; i < bound->writes.count; i++)
        if (bound->writes.at[i].output == output) return bound->writes.at[i].input;
    return -1;
}

int argument_number(const Graph *graph, int input) {
    int number = 0;
    for (int i = 0; i < input; i++)
        number += graph->inputs.at[i].kind == PORT_ARGUMENT;
    return number;
}

/* ---- Giving the writes as outputs */

/* A Derive. */
static BoundGraph *returning_writes(void *settings, BoundGraph *bound) {
    (void)settings;
    if (!bound->writes.count) return bound_graph_retain(bound);
    BoundGraph *plain =
        bound_graph_new(bound->module, graph_clone(graph_env(bound->graph), bound->graph), bound);
    if (plain) plain->writes.count = 0;
    return plain;
}

tj_function *function_returning_writes(const tj_function *function, const tj_compile_options *options) {
    return function_derived(function, derivation_new(function, returning_writes, NULL, 0), options);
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

static const char *obstacle_to_write(Arena *arena, const Overload *overload, tj_tensor *input, int index) {
    tj_tensor *written = tj_item(input, index);
    for (int i = 0; i < tj_count(input); i++)
        if (i != index && share_elements(arena, written, tj_item(input, i)))
            return "shares memory with another input";
    for (int i = 0; i < overload->bound->graph->inputs.count; i++)
        if (overload->bound->weights[i] == tensor_root(written)) return "is one of its own weights";
    /* That write could fail, when the state has already changed. */
    if (overload->writes_state &&
        (!is_whole(written) || written->type.dtype != overload->inputs[index].dtype))
        return "must then be a whole tensor of its dtype, since the function also updates state";
    return NULL;
}

bool check_written_tensors(Arena *arena, const Overload *overload, tj_tensor *input) {
    for (int i = 0; i < overload->input_count; i++) {
        const char *obstacle =
            overload->inputs[i].written ? obstacle_to_write(arena, overload, input, i) : NULL;
        if (obstacle)
            return env_fail(arena->env, TJ_ERROR_ARGUMENT,
                            "the function writes to input \"%s\", which %s: clone it",
                            overload->inputs[i].name, obstacle);
    }
    return true;
}

void write_back(tj_tensor *tensor, Array *array) {
    if (is_whole(tensor) && tensor->type.dtype == array->dtype) {
        array_release(tensor_exchange(tensor_root(tensor), array));
        return;
    }
    OpScope scope;
    Builder *b = op_scope_begin(&scope, tensor->context, NULL, "writing to an input");
    if (b) {
        tensor_write(tensor->context, tensor, build_constant(b, array));
        op_scope_end(&scope, NULL);
    }
    array_release(array);
}
