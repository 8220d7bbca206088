/* Shrinking a test case that shows a fault. Each step edits a copy, and is kept only if the copy is valid,
 * runs, and still shows the fault. The steps are: drop the end of the graph, drop outputs, fix the symbolic
 * extents, and turn earlier nodes into inputs that hold the interpreter's values. Blocks stay whole. */
#include "check/trace/testcase.h"

#include "ir/bindings.h"
#include "ir/passes/passes.h"
#include "ir/rewrite.h"
#include "ir/verify.h"

/* Each trial may compile the graph. */
enum { MOST_TRIALS = 120 };

typedef struct Search {
    tj_context *context;
    TestCase *best;
    FaultTest shows_fault;
    void *user;
    int trials;
} Search;

static int body_length(const Graph *graph) {
    int length = 0;
    for (const Node *node = graph->body->first; node; node = node->next)
        length++;
    return length;
}

static Graph *copy_of(const TestCase *test) {
    return context_ok(test->context) ? graph_clone(context_env(test->context), test->graph) : NULL;
}

/* An input with symbolic extents stays, since it may be what binds them. */
static void drop_unused_inputs(Graph *graph, Array **inputs) {
    graph_count_uses(graph);
    for (int i = graph->inputs.count - 1; i >= 0; i--) {
        const Value *input = graph->body->parameters.at[i];
        if (input->uses || !type_is_static(&input->type)) continue;
        for (int later = i + 1; later < graph->inputs.count; later++)
            inputs[later - 1] = inputs[later];
        graph_remove_input(graph, i);
    }
}

/* Takes the graph over. */
static TestCase *tidied_testcase(tj_context *context, Graph *graph, Array *const *given) {
    Array **inputs = graph ? arena_copy(&graph->arena, given, graph->inputs.count, sizeof(Array *)) : NULL;
    if (!inputs || !graph_verify(context_env(context), graph) || !eliminate_dead_code(graph, NULL)) {
        graph_free(graph);
        return NULL;
    }
    drop_unused_inputs(graph, inputs);
    TestCase *test = testcase_new(context, graph, inputs);
    return testcase_run(test, NULL) ? test : NULL;
}

/* Takes the graph over. */
static bool try_graph(Search *search, Graph *graph, Array *const *inputs) {
    tj_scope scope = tj_scope_begin(search->context);
    Env *env = context_env(search->context);
    bool failed_before = env_failed(env);
    TestCase *test = tidied_testcase(search->context, graph, inputs);
    if (!failed_before && env->error.status != TJ_ERROR_MEMORY) env_clear(env);
    search->trials++;
    bool kept = test && search->shows_fault(search->user, test);
    if (kept)
        search->best = test;
    else
        tj_scope_end(scope, NULL);
    return kept;
}

static void add_output_for(Graph *graph, Value *value) {
    graph_add_output(graph, PORT_ARGUMENT, arena_format(&graph->arena, "value_%d", graph->outputs.count),
                     value);
}

/* The first `length` nodes. The outputs are the values that the rest of the graph would have used. */
static Graph *prefix_of(const TestCase *test, int length) {
    Graph *graph = copy_of(test);
    int *uses = graph ? ARENA_NEW(&graph->arena, int, graph->value_count) : NULL;
    if (!uses) return graph;
    graph_count_uses(graph);
    int place = 0;
    FOR_EACH_NODE (node, graph->body) {
        for (int i = 0; i < node->result_count; i++)
            uses[node->results[i]->id] = node->results[i]->uses;
        if (place++ >= length) node_remove(node);
    }
    graph->outputs.count = graph->body->results.count = 0;
    graph_count_uses(graph);
    FOR_EACH_NODE_REVERSE (node, graph->body) {
        for (int i = 0; node->op != OP_CONSTANT && i < node->result_count; i++)
            if (node->results[i]->uses < uses[node->results[i]->id]) add_output_for(graph, node->results[i]);
    }
    return graph;
}

static void drop_the_end(Search *search) {
    TestCase *whole = search->best;
    for (int sound = 0, faulty = body_length(whole->graph); faulty - sound > 1;) {
        int middle = sound + (faulty - sound) / 2;
        *(try_graph(search, prefix_of(whole, middle), whole->inputs) ? &faulty : &sound) = middle;
    }
}

static bool try_outputs(Search *search, int first, int count) {
    Graph *graph = copy_of(search->best);
    for (int i = search->best->output_count - 1; graph && i >= 0; i--)
        if (i < first || i >= first + count) graph_remove_output(graph, i);
    return try_graph(search, graph, search->best->inputs);
}

static void drop_outputs(Search *search) {
    for (int count; (count = search->best->output_count) > 1;)
        if (!try_outputs(search, 0, count / 2) && !try_outputs(search, count / 2, count - count / 2)) return;
}

static void fix_extents(Search *search) {
    TestCase *best = search->best;
    SCRATCH_ARENA(scratch, context_env(search->context));
    Bindings bindings = {.arena = &scratch};
    if (context_ok(search->context) && bindings_from_inputs(&bindings, best->graph, best->inputs) &&
        bindings.values.count) {
        Graph *graph = graph_specialize(scratch.env, best->graph, bindings_lookup, &bindings);
        if (graph) try_graph(search, graph, best->inputs);
        /* A branch that is not taken may not fit these extents. */
        if (!graph && scratch.env->error.status != TJ_ERROR_MEMORY) env_clear(scratch.env);
    }
}

static void turn_into_input(const Search *search, Graph *graph, Value *value, Array *array, Array **inputs) {
    const char *name = arena_format(&graph->arena, "cut_%d_%d", search->trials, graph->inputs.count);
    Value *input = graph_add_input(graph, PORT_ARGUMENT, name, &value->type);
    if (input) inputs[input->index] = array_retain(array);
    value_replace(value, input);
}

/* Turns the results of the nodes in [first, end) into inputs. Constants stay, as passes treat them specially.
 */
static bool try_cutting(Search *search, int first, int end) {
    TestCase *best = search->best;
    tj_scope scope = tj_scope_begin(search->context);
    Array **values = scoped_arrays(search->context, best->graph->value_count);
    Array **outputs = scoped_arrays(search->context, best->output_count);
    Array **inputs = scoped_arrays(search->context, best->graph->value_count);
    Graph *graph = inputs && interpret_graph(context_env(search->context), best->graph,
                                             &(Call){best->inputs, outputs}, &(Observer){keep_value, values})
                       ? copy_of(best)
                       : NULL;
    if (!graph) return false;
    for (int i = 0; i < best->input_count; i++)
        inputs[i] = array_retain(best->inputs[i]);
    int place = 0, cuts = 0;
    const Node *original = best->graph->body->first;
    FOR_EACH_NODE (node, graph->body) {
        bool cut = place >= first && place < end && node->op != OP_CONSTANT;
        for (int i = 0; cut && i < node->result_count; i++)
            turn_into_input(search, graph, node->results[i], values[original->results[i]->id], inputs);
        if (cut) node_remove(node);
        cuts += cut;
        place++;
        original = original->next;
    }
    graph_apply_replacements(graph);
    if (cuts && try_graph(search, graph, inputs)) return true;
    if (!cuts) graph_free(graph);
    tj_scope_end(scope, NULL);
    return false;
}

static void cut_the_start(Search *search) {
    int length = body_length(search->best->graph);
    for (int kept = 1; kept < length && !try_cutting(search, 0, length - kept);)
        kept *= 2;
    for (int place = body_length(search->best->graph) - 2; place >= 0 && search->trials < MOST_TRIALS;
         place--) {
        length = body_length(search->best->graph);
        /* What a cut removes lies at or before its place. */
        if (try_cutting(search, place, place + 1)) place -= length - 1 - body_length(search->best->graph);
    }
}

TestCase *testcase_shrink(TestCase *test, FaultTest shows_fault, void *user) {
    Search search = {test->context, test, shows_fault, user};
    drop_the_end(&search);
    drop_outputs(&search);
    fix_extents(&search);
    cut_the_start(&search);
    return search.best;
}

static bool any_will_do(void *user, TestCase *test) {
    (void)user, (void)test;
    return true;
}

/* `known` may be NULL. */
static bool try_part(Search *search, const Value *result, Array *const *known) {
    TestCase *whole = search->best;
    Array **inputs = scoped_arrays(search->context, whole->graph->value_count);
    Graph *graph = inputs ? copy_of(whole) : NULL;
    if (!graph) return false;
    for (int i = 0; i < whole->input_count; i++)
        inputs[i] = array_retain(whole->inputs[i]);
    Node *node = graph->body->first;
    for (const Node *original = whole->graph->body->first; original != result->node;
         original = original->next, node = node->next)
        for (int i = 0; known && i < node->result_count; i++)
            if (known[original->results[i]->id])
                turn_into_input(search, graph, node->results[i], known[original->results[i]->id], inputs);
    while (node->next)
        node_remove(node->next);
    graph->outputs.count = graph->body->results.count = 0;
    add_output_for(graph, node->results[result->index]);
    graph_apply_replacements(graph);
    return try_graph(search, graph, inputs);
}

TestCase *testcase_part(TestCase *test, const Value *result, Array *const *known) {
    Search search = {test->context, test, any_will_do};
    /* A value cannot be an input if one of its extents is found only while the graph runs. */
    if (!try_part(&search, result, known) && !try_part(&search, result, NULL)) return NULL;
    fix_extents(&search);
    return search.best;
}
