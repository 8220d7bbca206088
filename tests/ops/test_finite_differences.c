/* Every gradient, and the gradient of every gradient, against central differences in float64. */
#include "tests/ops/cases.h"

#include "ir/passes/autodiff.h"
#include "ir/rewrite.h"
#include "ir/verify.h"
#include "runtime/interpreter/interpreter.h"

#include <math.h>

#define STEP 1e-6

/* The point at which a graph is differentiated. It owns the arrays. */
typedef struct Probe {
    Env *env;
    Arena arena;
    TestRandom random;
    const char *name;
    ArrayVec inputs;
} Probe;

static Array *random_like(Probe *probe, const Array *like, double low, double high) {
    return random_array(probe->env, &probe->random, like->dtype, (Ints){like->shape, like->rank}, low, high);
}

static void add_multiple(Array *x, const Array *direction, double by) {
    for (int64_t i = 0; i < x->count; i++)
        ((double *)x->data)[i] += by * array_double(direction, i);
}

static double dot(const Array *x, const Array *y) {
    double sum = 0;
    for (int64_t i = 0; i < x->count; i++)
        sum += array_double(x, i) * array_double(y, i);
    return sum;
}

static Array **run(Probe *probe, const Graph *graph) {
    Array **outputs = ARENA_NEW(&probe->arena, Array *, (size_t)graph->outputs.count);
    assert_ok(probe->env, interpret_graph(probe->env, graph, &(Call){probe->inputs.at, outputs}, NULL));
    return outputs;
}

static void release_all(Array **arrays, int count) {
    for (int i = 0; i < count; i++)
        array_release(arrays[i]);
}

/* The seeds follow the graph's own inputs in probe->inputs. */
static double weighted_outputs(Probe *probe, const Graph *graph) {
    Array **outputs = run(probe, graph);
    double sum = 0;
    for (int i = 0, seed = graph->inputs.count; i < graph->outputs.count; i++)
        if (outputs[i]->dtype == TJ_FLOAT64) sum += dot(outputs[i], probe->inputs.at[seed++]);
    release_all(outputs, graph->outputs.count);
    return sum;
}

/* Along one random direction, in which a wrong element shows with all but certainty. */
static bool check_input(Probe *probe, const Graph *graph, int input, const Array *gradient) {
    Array *x = probe->inputs.at[input], *direction = random_like(probe, x, -1, 1);
    add_multiple(x, direction, STEP);
    double above = weighted_outputs(probe, graph);
    add_multiple(x, direction, -2 * STEP);
    double slope = (above - weighted_outputs(probe, graph)) / (2 * STEP), claimed = dot(gradient, direction);
    add_multiple(x, direction, STEP);
    array_release(direction);
    if (fabs(slope - claimed) <= 1e-6 * fmax(1, fabs(slope))) return true;
    print_error("%s: input %d of %d has slope %.9g, but its gradient says %.9g\n", probe->name, input,
                graph->inputs.count, slope, claimed);
    return false;
}

/* Differentiates the graph in place, and adds its seeds to the probe. Returns the number of wrong gradients.
 */
static int check_derivative(Probe *probe, Graph *graph) {
    Graph *original = graph_clone(probe->env, graph);
    assert_ok(probe->env,
              original && graph_differentiate(graph, NULL, true) && graph_verify(probe->env, graph));
    Array **outputs = run(probe, original);
    for (int i = 0; i < original->outputs.count; i++)
        if (outputs[i]->dtype == TJ_FLOAT64)
            VEC_PUSH(&probe->arena, &probe->inputs, random_like(probe, outputs[i], -1, 1));
    release_all(outputs, original->outputs.count);

    outputs = run(probe, graph);
    int wrong = 0;
    for (int i = 0, gradient = original->outputs.count; i < original->inputs.count; i++)
        if (port_is_differentiable(original, i))
            wrong += !check_input(probe, original, i, outputs[gradient++]);
    release_all(outputs, graph->outputs.count);
    graph_free(original);
    return wrong;
}

static int check_case(Env *env, const OpCase *op_case) {
    Probe probe = {env, {.env = env}, {1}, op_case->name};
    for (int i = 0; i < op_case->inputs.count; i++) {
        Array *input = array_copy(env, op_case->inputs.at[i]);
        VEC_PUSH(&probe.arena, &probe.inputs, input);
        if (input->dtype != TJ_FLOAT64) continue;
        /* The cases sit on ties and kinks on purpose. Differences must not. */
        Array *nudge = random_like(&probe, input, 0.002, 0.01);
        add_multiple(input, nudge, 1);
        array_release(nudge);
    }
    Graph *graph = op_case_graph(env, op_case, true, false);
    assert_ok(env, graph);
    int wrong = check_derivative(&probe, graph);
    wrong += check_derivative(&probe, graph);
    graph_free(graph);
    release_all(probe.inputs.at, probe.inputs.count);
    arena_free(&probe.arena);
    return wrong;
}

static bool has_float(Value *const *values, int count) {
    for (int i = 0; i < count; i++)
        if (dtype_is(dtype_of(values[i]), DTYPE_DIFFERENTIABLE)) return true;
    return false;
}

/* The ops that make floats from floats. */
static void note_float_ops(const Block *block, bool *seen) {
    FOR_EACH_NODE (node, block) {
        seen[node->op] |= (node->block_count || has_float(node->inputs, node->input_count)) &&
                          has_float(node->results, node->result_count);
        for (int i = 0; i < node->block_count; i++)
            note_float_ops(node->blocks[i], seen);
    }
}

static bool can_be_differenced(const OpCase *op_case) {
    for (int i = 0; i < op_case->gradients.count; i++)
        if (op_case->gradients.at[i]->dtype != TJ_FLOAT64) return false;
    bool seen[OP_COUNT] = {0};
    note_float_ops(op_case->graph->body, seen);
    return op_case->dtype == TJ_FLOAT64 && op_case->gradients.count && !seen[OP_DETACH] &&
           !seen[OP_STRAIGHT_THROUGH];
}

static void every_differentiable_op_has_the_right_gradient(void **state) {
    OpCases cases = op_cases_load(*state);
    bool differentiable[OP_COUNT] = {0}, checked[OP_COUNT] = {[OP_DETACH] = true,
                                                              [OP_STRAIGHT_THROUGH] = true,
                                                              [OP_CUSTOM] = true,
                                                              [OP_LDL] = true,
                                                              [OP_LDL_SOLVE] = true};
    int wrong = 0;
    for (int i = 0; i < cases.all.count; i++) {
        const OpCase *op_case = &cases.all.at[i];
        note_float_ops(op_case->graph->body, differentiable);
        if (!can_be_differenced(op_case)) continue;
        note_float_ops(op_case->graph->body, checked);
        wrong += check_case(*state, op_case);
    }
    op_cases_free(&cases);
    for (Op op = 0; op < OP_COUNT; op++)
        if (!checked[op] && (differentiable[op] || op_table[op].rules->gradient))
            fail_msg("%s has no float64 case in cases.txt", op_name(op));
    assert_int_equal(wrong, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {ENV_TEST(every_differentiable_op_has_the_right_gradient)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
