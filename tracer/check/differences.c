/* The stage that holds each custom op's gradient against central differences of its kernel. Every other stage
 * has the op's own rule on both of its sides, so none would notice a wrong one.
 *
 * With random seeds s, the rule claims a gradient g of sum(s * y). Moving an input by a small d must then
 * move that sum by sum(g * d). */
#include "ir/custom.h"
#include "ir/passes/autodiff.h"
#include "runtime/philox.h"
#include "tracer/check/rerun.h"
#include "tracer/check/stages.h"

#include <math.h>

enum { DIRECTIONS = 3, ROUNDINGS = 8 };

/* Of the typical size of that sum. Elements that cross a kink are off by their whole term. */
#define ALLOWED_SHARE 0.05

/* One node, on the arrays that it had in a run. */
typedef struct Probe {
    Check *check;
    const Node *node;
    Array *operands[TJ_MAX_OP_INPUTS + TJ_MAX_OP_OUTPUTS]; /* the inputs, then a seed for each float result */
    uint64_t draws;
} Probe;

static bool is_float(const Array *array) {
    return dtype_is(array->dtype, DTYPE_FLOAT);
}

/* Each element is that of `around`, or else zero, with `size` added or taken away. Equal draws give equal
 * signs. */
static Array *scattered(const Probe *probe, const Array *like, const Array *around, double size) {
    tj_context *context = probe->check->context;
    Array **kept = scoped_arrays(context, 1);
    if (!kept || !(*kept = array_new(context_env(context), like->dtype, like->rank, like->shape)))
        return NULL;
    for (int64_t i = 0; i < like->count; i++) {
        double change = philox(probe->check->options.seed, probe->draws, (uint64_t)i) & 1 ? size : -size;
        element_from_double(like->dtype, (*kept)->data, i, (around ? array_double(around, i) : 0) + change);
    }
    return *kept;
}

/* The node alone. Its outputs are the results, then the gradient of each float input. */
static const Specimen *apply_rule(Probe *probe, Array *const *values) {
    const Node *node = probe->node;
    Graph *graph = graph_new(context_env(probe->check->context), node_op_name(node));
    if (!graph) return NULL;
    Value *inputs[TJ_MAX_OP_INPUTS];
    for (int i = 0; i < node->input_count; i++) {
        Type type = type_of_array(probe->operands[i] = values[node->inputs[i]->id]);
        inputs[i] = graph_add_input(graph, PORT_ARGUMENT, arena_format(&graph->arena, "input_%d", i), &type);
    }
    Builder b = {graph, graph->body, .origin = node->origin};
    const Node *alone = build_node(&b, OP_CUSTOM, (Values){inputs, node->input_count}, node->attrs);
    for (int i = 0, next = node->input_count; alone && i < node->result_count; i++, probe->draws++) {
        const Array *result = values[node->results[i]->id];
        graph_add_output(graph, PORT_ARGUMENT, arena_format(&graph->arena, "output_%d", i),
                         alone->results[i]);
        if (is_float(result)) probe->operands[next++] = scattered(probe, result, NULL, 1);
    }
    if (builder_ok(&b)) graph_differentiate(graph, NULL, true);
    Specimen *specimen = specimen_new(probe->check->context, graph, probe->operands);
    return specimen_run(specimen, NULL) ? specimen : NULL;
}

typedef struct Sum {
    double total, squares;
} Sum;

static void add_term(Sum *sum, double term) {
    *sum = (Sum){sum->total + term, sum->squares + term * term};
}

/* Adds sum(s * y), times `sign`, for the node with one input replaced. The squares are those of its
 * roundings. */
static bool add_response(const Probe *probe, int index, Array *moved, double sign, Sum *sum) {
    const Node *node = probe->node;
    Probe changed = *probe;
    changed.operands[index] = moved;
    Array **results = scoped_arrays(probe->check->context, node->result_count);
    Env *env = context_env(probe->check->context);
    if (!results) return false;
    if (!interpret_op(env, OP_CUSTOM, node->attrs, changed.operands, node->input_count, results))
        return env_locate(env, "with input %d moved by `difference_step`", index) || node_locate(env, node);
    for (int i = 0, next = node->input_count; i < node->result_count; i++) {
        const Array *result = results[i], *seed = is_float(result) ? probe->operands[next++] : NULL;
        for (int64_t j = 0; seed && j < result->count; j++) {
            double term = sign * array_double(seed, j) * array_double(result, j);
            sum->total += term;
            sum->squares += pow(term * unit_roundoff(result->dtype), 2);
        }
    }
    return true;
}

static bool check_direction(Probe *probe, int index, const Array *gradient) {
    const Array *input = probe->operands[index];
    double step = probe->check->options.difference_step;
    Array *above = scattered(probe, input, input, step), *below = scattered(probe, input, input, -step);
    Sum measured = {0}, claimed = {0};
    probe->draws++;
    if (!above || !below || !add_response(probe, index, above, 1, &measured) ||
        !add_response(probe, index, below, -1, &measured))
        return false;
    for (int64_t i = 0; i < input->count; i++)
        add_term(&claimed, array_double(gradient, i) * (array_double(above, i) - array_double(below, i)));
    double allowed = ALLOWED_SHARE * sqrt(claimed.squares) + ROUNDINGS * sqrt(measured.squares);
    if (fabs(measured.total - claimed.total) <= allowed) return true;
    check_mismatch(probe->check, "differences", "the gradient differs from the kernel's slope", probe->node,
                   "along a random direction of input %d the kernel gives %.6g, and the rule %.6g", index,
                   measured.total / (2 * step), claimed.total / (2 * step));
    return false;
}

static void check_node(Check *check, const Node *node, Array *const *values) {
    Probe probe = {check, node};
    tj_scope scope = tj_scope_begin(check->context);
    const Specimen *rule = apply_rule(&probe, values);
    for (int i = 0, next = node->result_count; rule && i < node->input_count; i++) {
        const Array *gradient = is_float(probe.operands[i]) ? rule->outputs[next++] : NULL;
        for (int direction = 0; gradient && direction < DIRECTIONS && check_goes_on(check); direction++)
            check_direction(&probe, i, gradient);
    }
    tj_scope_end(scope, NULL);
}

typedef struct Watch {
    Array **latest; /* by value id */
    Check *check;
} Watch;

/* A node's last result comes when its inputs and its other results are all of the same trip. */
static bool watch_nodes(void *user, Env *env, const Value *value, Array *array) {
    const Watch *watch = user;
    const Node *node = made_by(value, OP_CUSTOM);
    bool first_trip = !watch->latest[value->id];
    keep_value(watch->latest, env, value, array);
    if (node && first_trip && value->index == node->result_count - 1 &&
        node->attrs->callee->op->options.gradient && check_goes_on(watch->check))
        check_node(watch->check, node, watch->latest);
    return !env_failed(env);
}

bool check_differences(Check *check, const Specimen *specimen) {
    Watch watch = {scoped_arrays(check->context, specimen->graph->value_count), check};
    Array **outputs = scoped_arrays(check->context, specimen->output_count);
    if (watch.latest && outputs)
        interpret_graph(context_env(check->context), specimen->graph, &(Call){specimen->inputs, outputs},
                        &(Observer){watch_nodes, &watch});
    return check_goes_on(check);
}
