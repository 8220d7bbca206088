/* tj_bind: inputs that become weights. */
#include "ir/rewrite.h"
#include "tracer/function/overload.h"

static bool is_written(const BoundGraph *bound, int input) {
    for (int i = 0; i < bound->writes.count; i++)
        if (bound->writes.at[i].input == input) return true;
    return false;
}

static bool bind_port(const BoundGraph *original, Graph *graph, tj_module *module, tj_tensor *weight) {
    Env *env = graph_env(graph);
    const char *name = tj_name(weight);
    if (!name) return env_fail(env, TJ_ERROR_ARGUMENT, "each tensor needs the name of its input");
    int input = ports_find(&graph->inputs, true, name);
    if (input < 0) return env_fail(env, TJ_ERROR_ARGUMENT, "the function has no input \"%s\" left", name);
    if (is_written(original, input))
        return env_fail(env, TJ_ERROR_ARGUMENT, "the function writes to input \"%s\"", name);
    if (ports_find(&graph->inputs, false, name) >= 0)
        return env_fail(env, TJ_ERROR_ARGUMENT, "the function has a weight named \"%s\" too", name);
    Array *array = tensor_check(tj_module_context(module), weight) ? tensor_array(weight) : NULL;
    if (!array) return false;
    const Type *wanted = &graph->body->parameters.at[input]->type, given = type_of_array(array);
    if (!type_equal(wanted, &given))
        return env_fail(env, TJ_ERROR_ARGUMENT, "input \"%s\" is %s, but the weight is %s", name,
                        type_label(wanted).text, type_label(&given).text);
    graph->inputs.at[input].kind = PORT_PARAMETER;
    return module_add_weight(module, name, PORT_PARAMETER, &given, array) != NULL;
}

tj_function *tj_bind(tj_function *function, tj_tensor *weights) {
    const BoundGraph *original = function_bound_graph(function);
    if (!original) return NULL;
    tj_context *context = function->context;
    if (!weights) env_fail(&context->env, TJ_ERROR_ARGUMENT, "the weights are NULL");
    Graph *graph = weights ? graph_clone(&context->env, original->graph) : NULL;
    tj_module *module = graph ? module_new(context, NULL) : NULL;
    for (int i = 0; module && i < tj_count(weights) && context_ok(context); i++)
        bind_port(original, graph, module, tj_item(weights, i));
    tj_function *bound = NULL;
    if (context_ok(context)) {
        module_mark_loaded(module);
        bound = function_of(bound_graph_new(module, graph, original), &function->options);
    } else {
        graph_free(graph);
    }
    module_release(module);
    return bound ? bound : context_locate(context, "tj_bind");
}
