/* Making, running and writing test cases. */
#include "check/trace/testcase.h"

#include "ir/rewrite.h"
#include "serialize/tensors/npy.h"
#include "serialize/tjir/tjir.h"
#include "tracer/function/overload.h"

typedef struct ArrayList {
    Shared shared;
    Env *env;
    int count;
    Array *at[];
} ArrayList;

static void destroy_list(Shared *shared) {
    ArrayList *list = (ArrayList *)shared;
    for (int i = 0; i < list->count; i++)
        array_release(list->at[i]);
    env_free(list->env, list);
}

Array **scoped_arrays(tj_context *context, int count) {
    Env *env = context_env(context);
    ArrayList *list =
        context_ok(context) ? env_alloc(env, 1, sizeof *list + (size_t)count * sizeof(Array *)) : NULL;
    if (!list) return NULL;
    shared_init(&list->shared, destroy_list);
    list->env = env;
    list->count = count;
    return context_adopt(context, &list->shared) ? list->at : NULL;
}

bool keep_value(void *arrays, Env *env, const Value *value, Array *array) {
    (void)env;
    Array **kept = (Array **)arrays + value->id;
    array_release(*kept);
    *kept = array_retain(array);
    return true;
}

/* Messages and tj_inspect need a name for each output. */
static void name_as_argument(Graph *graph, int index) {
    Port *port = &graph->outputs.at[index];
    const char *name = *port->name ? port->name : arena_format(&graph->arena, "output_%d", index);
    *port = (Port){PORT_ARGUMENT, name ? name : ""};
}

TestCase *testcase_new(tj_context *context, Graph *graph, Array *const *inputs) {
    if (!context_adopt(context, graph) || !inputs) return NULL;
    Array **arrays = scoped_arrays(context, graph->inputs.count + 2 * graph->outputs.count);
    TestCase *test = arrays ? ARENA_NEW(&graph->arena, TestCase, 1) : NULL;
    if (!test) return NULL;
    *test = (TestCase){.context = context,
                       graph,
                       arrays,
                       arrays + graph->inputs.count,
                       graph->inputs.count,
                       graph->outputs.count,
                       arrays + graph->inputs.count + graph->outputs.count};
    for (int i = 0; i < graph->inputs.count; i++) {
        graph->inputs.at[i].kind = PORT_ARGUMENT;
        arrays[i] = array_retain(inputs[i]);
    }
    for (int i = 0; i < graph->outputs.count; i++)
        name_as_argument(graph, i);
    return test;
}

bool testcase_run(TestCase *test, const Observer *observer) {
    return test && interpret_graph(context_env(test->context), test->graph,
                                   &(Call){test->inputs, test->outputs}, observer);
}

TestCase *testcase_of_call(tj_function *function, tj_tensor *input, bool constant_weights) {
    const BoundGraph *bound = function_bound_graph(function);
    if (!bound) return NULL;
    tj_context *context = function->context;
    Env *env = context_env(context);
    const Overload *overload = function->first;
    if (bound_graph_broken_mode(bound)) mode_guard_fail(env, bound_graph_broken_mode(bound));
    if (tj_count(input) != overload->input_count)
        env_fail(env, TJ_ERROR_ARGUMENT, "the function takes %d inputs, not %d", overload->input_count,
                 tj_count(input));
    Array **inputs = scoped_arrays(context, bound->graph->inputs.count);
    for (int i = 0, count = 0, argument = 0; inputs && i < bound->graph->inputs.count; i++) {
        const Port *port = &bound->graph->inputs.at[i];
        tj_tensor *source = port->kind == PORT_RANDOM ? context->random : bound->weights[i];
        Array *array = tensor_array(source ? source : tj_item(input, argument++));
        if (!array) {
            env_locate(env, "\"%s\"", port->name);
            return NULL;
        }
        if (!constant_weights || !overload->frozen[i]) inputs[count++] = array_retain(array);
    }
    if (!inputs) return NULL;
    return testcase_new(
        context, constant_weights ? overload_graph(overload, env) : graph_clone(env, bound->graph), inputs);
}

bool testcase_write(const TestCase *test, const char *folder) {
    Env *env = context_env(test->context);
    AUTO_RELEASE Model *model = file_make_folders(env, folder) ? model_new(env) : NULL;
    Graph *graph = model ? graph_clone(env, test->graph) : NULL;
    const char *path =
        graph && model_add_graph(model, graph) ? arena_format(&model->arena, "%s/graph.tjir", folder) : NULL;
    bool ok = path && tjir_write(env, model, path);
    for (int i = 0; ok && i < test->input_count; i++) {
        path = arena_format(&model->arena, "%s/input_%d.npy", folder, i);
        ok = path && npy_write(env, test->inputs[i], path);
    }
    return ok;
}
