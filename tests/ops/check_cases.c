/* Running the op cases on a back end, and comparing with PyTorch's results. */
#include "ir/bindings.h"
#include "ir/passes/autodiff.h"
#include "ir/rewrite.h"
#include "ir/verify.h"
#include "support/integers.h"
#include "tests/ops/cases.h"
#include "tests/results.h"

#include <math.h>

Graph *op_case_graph(Env *env, const OpCase *op_case, bool symbolic, bool gradients) {
    Arena scratch = {.env = env};
    Bindings bindings = {.arena = &scratch};
    Graph *graph = NULL;
    if (bindings_from_inputs(&bindings, op_case->graph, op_case->inputs.at))
        graph = symbolic ? graph_clone(env, op_case->graph)
                         : graph_specialize(env, op_case->graph, bindings_lookup, &bindings);
    arena_free(&scratch);
    if (graph && (!gradients || graph_differentiate(graph, NULL, true)) && graph_verify(env, graph))
        return graph;
    graph_free(graph);
    return NULL;
}

static bool agrees(const OpCase *op_case, int output, const Array *expected, const Array *actual) {
    bool gradient = output >= op_case->results.count;
    double allowed = rounding_allowance(expected->dtype, gradient);
    if (dtype_is(op_case->dtype, DTYPE_FLOAT))
        allowed = fmax(allowed, rounding_allowance(op_case->dtype, gradient));
    Label complaint;
    if (result_agrees(expected, actual, allowed, &complaint)) return true;
    print_error("%s: %s %d: %s\n", op_case->name, gradient ? "gradient" : "result",
                output - (gradient ? op_case->results.count : 0), complaint.text);
    return false;
}

/* Cases side by side in one graph. */
typedef struct Batch {
    Arena arena;
    Graph *graph;
    ArrayVec inputs, expected;
} Batch;

static void append(Arena *arena, ArrayVec *list, const ArrayVec *more) {
    for (int i = 0; i < more->count; i++)
        VEC_PUSH(arena, list, more->at[i]);
}

typedef struct Renaming {
    Copier *copier;
    Graph *graph;
} Renaming;

static bool rename_symbol(void *user, const char *name) {
    Renaming *renaming = user;
    return map_get_string(&renaming->copier->symbols, name) ||
           copier_map_symbol(renaming->copier, name, graph_fresh_symbol(renaming->graph, "s"));
}

static void add_graph(Batch *batch, const Graph *part) {
    Graph *graph = batch->graph;
    Builder b = builder_at_end(graph, graph->body);
    Copier copier = {.arena = &batch->arena};
    for (int i = 0; i < part->inputs.count; i++) {
        const Value *input = part->body->parameters.at[i];
        for (int axis = 0; axis < rank_of(input); axis++)
            dim_each_symbol(dim_of(input, axis), rename_symbol, &(Renaming){&copier, graph});
        Type type = copier_type(&copier, &b, &input->type);
        copier_map_value(&copier, input, graph_add_input(graph, PORT_ARGUMENT, NULL, &type));
    }
    copy_nodes(&copier, &b, part->body);
    for (int i = 0; i < part->outputs.count; i++)
        graph_add_output(graph, PORT_ARGUMENT, NULL, copier_value(&copier, part->body->results.at[i]));
}

static void add_case(Batch *batch, const CaseRun *run, const OpCase *op_case) {
    Env *env = batch->arena.env;
    bool gradients = run->gradients && op_case->gradients.count;
    Graph *part = op_case_graph(env, op_case, run->symbolic, gradients);
    if (part) add_graph(batch, part);
    graph_free(part);
    append(&batch->arena, &batch->inputs, &op_case->inputs);
    append(&batch->arena, &batch->expected, &op_case->results);
    if (gradients) append(&batch->arena, &batch->inputs, &op_case->seeds);
    if (gradients) append(&batch->arena, &batch->expected, &op_case->gradients);
}

/* Returns how many outputs are wrong. */
static int compare_outputs(const Batch *batch, const CaseRun *run, const OpCase *const *cases, int count,
                           Array **outputs) {
    int wrong = 0;
    for (int i = 0, place = 0; i < count; i++) {
        int output_count = cases[i]->results.count + (run->gradients ? cases[i]->gradients.count : 0);
        for (int output = 0; output < output_count; output++, place++) {
            wrong += !agrees(cases[i], output, batch->expected.at[place], outputs[place]);
            array_release(outputs[place]);
        }
    }
    return wrong;
}

/* Zeros, with every dynamic extent doubled. A graph need not take them. */
static void run_on_other_extents(Batch *batch, Executable *executable) {
    Env *env = batch->arena.env;
    Array **inputs = ARENA_NEW(&batch->arena, Array *, (size_t)batch->inputs.count);
    Array **outputs = ARENA_NEW(&batch->arena, Array *, (size_t)batch->expected.count);
    Bindings bindings = {.arena = &batch->arena};
    for (int i = 0; i < batch->inputs.count; i++) {
        const Array *input = batch->inputs.at[i];
        int64_t shape[TJ_MAX_RANK];
        for (int axis = 0; axis < input->rank; axis++) {
            Dim dim = dim_of(batch->graph->body->parameters.at[i], axis), known;
            const char *name = dim_symbol_name(dim);
            if (name && !bindings_lookup(&bindings, name, &known))
                bindings_set(&bindings, name, 2 * input->shape[axis]);
            assert_ok(env, bindings_evaluate(&bindings, dim, &shape[axis]));
        }
        inputs[i] = array_zeros(env, input->dtype, input->rank, shape);
    }
    executable->run(executable, env, &(Call){inputs, outputs});
    env_clear(env);
    for (int i = 0; i < batch->inputs.count; i++)
        array_release(inputs[i]);
    for (int i = 0; i < batch->expected.count; i++)
        array_release(outputs[i]);
}

/* Returns the number of failures. After an error the cases run singly, to name the one at fault. */
static int run_batch(Env *env, const CaseRun *run, const OpCase *const *cases, int count) {
    Batch batch = {{.env = env}, graph_new(env, "cases")};
    for (int i = 0; i < count; i++)
        add_case(&batch, run, cases[i]);
    Array **outputs = ARENA_NEW(&batch.arena, Array *, (size_t)batch.expected.count);
    Executable *executable = env_failed(env) ? NULL : run->compile(run->user, env, batch.graph);
    if (executable && run->symbolic) run_on_other_extents(&batch, executable);
    int failures = 0;
    if (executable && executable->run(executable, env, &(Call){batch.inputs.at, outputs})) {
        failures = compare_outputs(&batch, run, cases, count, outputs);
        bool has_elements = false;
        for (int i = 0; i < batch.expected.count; i++)
            has_elements |= batch.expected.at[i]->count > 0;
        if (run->compiles_all && has_elements && executable->stats(executable).launches == 0)
            env_fail(env, TJ_ERROR_UNSUPPORTED, "no kernel was launched");
    }
    if (executable) executable->destroy(executable);
    graph_free(batch.graph);
    arena_free(&batch.arena);
    if (executable && !env_failed(env)) return failures;

    print_error("%s%s: %s\n", cases[0]->name, count > 1 ? ", or a case after it" : "", env->error.message);
    env_clear(env);
    for (int i = 0; count > 1 && i < count; i++)
        failures += run_batch(env, run, &cases[i], 1);
    return failures + 1;
}

void check_op_cases(Env *env, const CaseRun *run) {
    OpCases cases = op_cases_load(env);
    VEC(const OpCase *) chosen = {0};
    for (int i = 0; i < cases.all.count; i++)
        if (!run->wants || run->wants(&cases.all.at[i])) VEC_PUSH(&cases.arena, &chosen, &cases.all.at[i]);
    int failures = 0, size = run->batch ? run->batch : 1;
    for (int first = 0; first < chosen.count; first += size)
        failures += run_batch(env, run, chosen.at + first, (int)min_int(size, chosen.count - first));
    op_cases_free(&cases);
    assert_int_not_equal(chosen.count, 0);
    assert_int_equal(failures, 0);
}
