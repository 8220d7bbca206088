/* The stage that holds each custom op's gradient against central differences of its kernel. Every other stage
 * has the op's own rule on both of its sides, so none would notice a wrong one.
 *
 * With random seeds s, the rule claims a gradient g of sum(s * y). Moving an input by a small d must then
 * move that sum by sum(g * d). */
#include "check/trace/op_bounds.h"
#include "check/trace/stages.h"
#include "ir/custom.h"
#include "ir/passes/autodiff.h"
#include "runtime/philox.h"

#include <math.h>

enum { DIRECTIONS = 4, ROUNDINGS = 4 };

/* Of the typical size of that sum. Elements that cross a kink are off by their whole term. */
#define ALLOWED_SHARE 0.05
/* With more rounding error than this share of it, agreeing shows nothing. */
#define MOST_NOISE_SHARE 0.25

/* One node, on the arrays that it had in a run. */
typedef struct Probe {
    Check *check;
    const Node *node;
    Array *operands[TJ_MAX_OP_INPUTS + TJ_MAX_OP_OUTPUTS]; /* the inputs, then a seed for each float result */
    uint64_t draws;
} Probe;

/* A central difference moves each element by `relative` times its size, and by `absolute`. */
typedef struct Stride {
    double relative, absolute;
} Stride;

/* No one step suits every function: a large one meets curvature, kinks and the ends of a domain, and a small
 * one is lost in rounding. A right rule agrees at some step, and a wrong one at none. */
static const Stride usual_strides[] = {{1e-3, 0}, {0, 1e-3}, {1e-5, 0},  {0, 1e-5}, {1e-7, 0},
                                       {2e-2, 0}, {0, 2e-2}, {0.125, 0}, {0, 0.25}};

/* Each finite element is that of `around`, or else zero, moved up or down. Equal draws give equal signs. */
static Array *scattered(const Probe *probe, const Array *like, const Array *around, Stride stride,
                        double sign) {
    tj_context *context = probe->check->context;
    Array *moved =
        context_ok(context)
            ? context_adopt(context, array_new(context_env(context), like->dtype, like->rank, like->shape))
            : NULL;
    if (!moved) return NULL;
    for (int64_t i = 0; i < like->count; i++) {
        double x = around ? array_double(around, i) : 0;
        uint64_t draw = philox(probe->check->options.seed, probe->draws, (uint64_t)i);
        /* Changes of one size would cancel exactly in a sum of equal terms. */
        double size =
            isfinite(x) ? (stride.relative * fabs(x) + stride.absolute) * (1 - (double)(draw >> 11) * 0x1p-54)
                        : 0;
        element_from_double(like->dtype, moved->data, i, x + (draw & 1 ? sign : -sign) * size);
    }
    return moved;
}

/* The node alone. Its outputs are the results, then the gradient of each float input. */
static const TestCase *apply_rule(Probe *probe, Array *const *values) {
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
        if (array_is_float(result))
            probe->operands[next++] = scattered(probe, result, NULL, (Stride){0, 1}, 1);
    }
    if (builder_ok(&b)) graph_differentiate(graph, NULL, true);
    TestCase *test = testcase_new(probe->check->context, graph, probe->operands);
    return testcase_run(test, NULL) ? test : NULL;
}

typedef struct Sum {
    double total, squares;
} Sum;

static void add_term(Sum *sum, double term) {
    *sum = (Sum){sum->total + term, sum->squares + term * term};
}

static bool run_moved(const Probe *probe, int index, Array *moved, Array **results) {
    Probe changed = *probe;
    changed.operands[index] = moved;
    return moved && results &&
           interpret_op(context_env(probe->check->context), OP_CUSTOM, probe->node->attrs, changed.operands,
                        probe->node->input_count, results);
}

/* The change of sum(s * y). The squares are those of its roundings. An element that is the same NaN or
 * infinity on both sides, as under a mask, has not changed. */
static Sum response(const Probe *probe, Array *const *above, Array *const *below) {
    Sum sum = {0};
    for (int i = 0, next = probe->node->input_count; i < probe->node->result_count; i++) {
        const Array *seed = array_is_float(above[i]) ? probe->operands[next++] : NULL;
        for (int64_t j = 0; seed && j < seed->count; j++) {
            double high = array_double(above[i], j), low = array_double(below[i], j),
                   s = array_double(seed, j);
            if (!isfinite(high) && element_distance(above[i], below[i], j) == 0) continue;
            sum.total += s * (high - low);
            sum.squares += pow(s * unit_roundoff(seed->dtype), 2) * (high * high + low * low);
        }
    }
    return sum;
}

/* From the least to the most telling. */
typedef enum Evidence { NO_EVIDENCE, BOTH_FLAT, DISAGREES, AGREES } Evidence;

typedef struct Slopes {
    Evidence evidence;
    double measured, claimed; /* changes of the sum */
} Slopes;

static Evidence weigh(Sum measured, Sum claimed) {
    double noise = ROUNDINGS * sqrt(measured.squares), size = sqrt(claimed.squares);
    if (!isfinite(measured.total) || !isfinite(noise)) return NO_EVIDENCE;
    if (!isfinite(size) || fabs(measured.total - claimed.total) > ALLOWED_SHARE * size + noise)
        return DISAGREES;
    if (size == 0) return BOTH_FLAT;
    return noise < MOST_NOISE_SHARE * size ? AGREES : NO_EVIDENCE;
}

/* A kernel may refuse a moved input, which says nothing about its gradient. */
static Slopes try_direction(Probe *probe, int index, const Array *gradient, Stride stride) {
    tj_context *context = probe->check->context;
    const Array *input = probe->operands[index];
    tj_scope scope = tj_scope_begin(context);
    Array *above = scattered(probe, input, input, stride, 1),
          *below = scattered(probe, input, input, stride, -1);
    Array **high = scoped_arrays(context, probe->node->result_count),
          **low = scoped_arrays(context, probe->node->result_count);
    Slopes slopes = {NO_EVIDENCE};
    probe->draws++;
    if (run_moved(probe, index, above, high) && run_moved(probe, index, below, low)) {
        Sum measured = response(probe, high, low), claimed = {0};
        bool moved = false;
        for (int64_t i = 0; i < input->count; i++) {
            if (element_distance(above, below, i) == 0) continue;
            moved = true;
            add_term(&claimed, array_double(gradient, i) * (array_double(above, i) - array_double(below, i)));
        }
        if (moved) slopes = (Slopes){weigh(measured, claimed), measured.total, claimed.total};
    } else if (context_env(context)->error.status != TJ_ERROR_MEMORY) {
        env_clear(context_env(context));
    }
    tj_scope_end(scope, NULL);
    return slopes;
}

/* One direction may agree by chance, so all must. */
static Slopes try_stride(Probe *probe, int index, const Array *gradient, Stride stride) {
    Slopes weakest = {AGREES};
    for (int direction = 0; direction < DIRECTIONS && context_ok(probe->check->context); direction++) {
        Slopes slopes = try_direction(probe, index, gradient, stride);
        if (slopes.evidence == DISAGREES) return slopes;
        if (slopes.evidence < weakest.evidence) weakest = slopes;
    }
    return weakest;
}

static void check_input(Probe *probe, int index, const Array *gradient) {
    Check *check = probe->check;
    Stride given = {0, check->options.difference_step};
    const Stride *strides = given.absolute > 0 ? &given : usual_strides;
    int count = given.absolute > 0 ? 1 : COUNT_OF(usual_strides);
    Slopes best = {NO_EVIDENCE};
    for (int i = 0; i < count && best.evidence != AGREES; i++) {
        Slopes slopes = try_stride(probe, index, gradient, strides[i]);
        if (slopes.evidence > best.evidence) best = slopes;
    }
    if (best.evidence == DISAGREES)
        check_mismatch(check, "differences", "the gradient differs from the kernel's slope", probe->node,
                       "a small step of input %d moves the results by %.6g, and by the rule it would be %.6g",
                       index, best.measured, best.claimed);
    if (best.evidence == NO_EVIDENCE)
        check_mismatch(check, "inconclusive", "the check proves nothing", probe->node,
                       "no step of input %d gives a slope to hold the gradient against", index);
}

static void check_node(Check *check, const Node *node, Array *const *values) {
    Probe probe = {check, node};
    tj_scope scope = tj_scope_begin(check->context);
    const TestCase *rule = apply_rule(&probe, values);
    for (int i = 0, next = node->result_count; rule && i < node->input_count; i++) {
        const Array *gradient = array_is_float(probe.operands[i]) ? rule->outputs[next++] : NULL;
        if (gradient && gradient->count && check_goes_on(check)) check_input(&probe, i, gradient);
    }
    tj_scope_end(scope, NULL);
}

typedef struct Watch {
    Array **latest; /* by value id */
    Check *check;
} Watch;

/* A node's last result comes when its inputs and its other results are all of the same iteration. */
static bool watch_nodes(void *user, Env *env, const Value *value, Array *array) {
    const Watch *watch = user;
    const Node *node = made_by(value, OP_CUSTOM);
    bool first_iteration = !watch->latest[value->id];
    keep_value(watch->latest, env, value, array);
    if (node && first_iteration && value->index == node->result_count - 1 &&
        node->attrs->callee->op->options.gradient && check_goes_on(watch->check))
        check_node(watch->check, node, watch->latest);
    return !env_failed(env);
}

static bool has_custom_gradient(const Block *block) {
    FOR_EACH_NODE_WITHIN (node, block)
        if (node->op == OP_CUSTOM && node->attrs->callee->op->options.gradient) return true;
    return false;
}

bool check_differences(Check *check, const TestCase *test) {
    if (!has_custom_gradient(test->graph->body)) return true;
    Watch watch = {scoped_arrays(check->context, test->graph->value_count), check};
    Array **outputs = scoped_arrays(check->context, test->output_count);
    if (watch.latest && outputs)
        interpret_graph(context_env(check->context), test->graph, &(Call){test->inputs, outputs},
                        &(Observer){watch_nodes, &watch});
    return check_goes_on(check);
}
