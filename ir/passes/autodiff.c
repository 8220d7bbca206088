/* Reverse-mode differentiation of straight-line code, and of whole graphs. */
#include "ir/passes/autodiff.h"

#include "ir/control.h"
#include "ir/passes/match.h"
#include "ir/passes/sweep.h"

#include <string.h>

bool tape_append(Arena *scratch, Tape *tape, Node *first, const Node *end) {
    for (Node *node = first; node && node != end; node = node->next)
        if (!VEC_PUSH(scratch, tape, node)) return false;
    return true;
}

Value *gradient_of(const Sweep *sweep, const Value *value) {
    const Flow *flow = map_get_pointer(&sweep->flows, value);
    return flow ? flow->gradient : NULL;
}

/* The one place where broadcasting is undone. A gradient always has its value's whole shape, if only as a
 * broadcast, so every use of an element counts in the sum. */
static Value *summed_down(Builder *b, Value *gradient, const Type *type) {
    Type kept = *type;
    for (int back = 1; back <= kept.rank; back++)
        if (!dim_is(kept.dims[kept.rank - back], 1)) kept.dims[kept.rank - back] = dim_of(gradient, -back);
    return build_as_type(b, build_sum_to(b, gradient, type_dims(&kept)), type);
}

bool is_small_part(const Value *part, const Value *whole) {
    enum { SMALL_SHARE = 8 };
    for (int axis = 0; axis < rank_of(whole); axis++) {
        Dim extent = dim_of(part, axis), all = dim_of(whole, axis);
        if (dim_is_const(extent) && (!dim_is_const(all) || extent.constant <= all.constant / SMALL_SHARE))
            return true;
    }
    return false;
}

/* The node that writes the gradient of a small slice, or of a gather, into zeros; or else NULL. */
static const Node *sparse_writer(const Value *gradient) {
    const Node *node = gradient ? gradient->node : NULL;
    bool is_sparse = node && ((node->op == OP_SLICE_UPDATE && is_small_part(node->inputs[1], gradient)) ||
                              (node->op == OP_SCATTER && node->attrs->mode == MODE_ADD));
    return is_sparse && value_is_number(node->inputs[0], 0) ? node : NULL;
}

Value *build_accumulated(Builder *b, Value *sum, Value *gradient) {
    const Node *writer = sum ? sparse_writer(gradient) : NULL;
    if (!writer && gradient && sparse_writer(sum)) return build_accumulated(b, gradient, sum);
    if (!writer) return build_add_present(b, sum, gradient);
    if (writer->op == OP_SCATTER)
        return build(b, OP_SCATTER, VALUES(sum, writer->inputs[1], writer->inputs[2]), writer->attrs);
    Attrs slice = *writer->attrs;
    slice.shape = dims_of(writer->inputs[1]);
    Value *part = build_add(b, build(b, OP_SLICE, VALUES(sum), &slice), writer->inputs[1]);
    return build(b, OP_SLICE_UPDATE, VALUES(sum, part), writer->attrs);
}

void add_gradient(Sweep *sweep, const Value *value, Value *gradient) {
    if (!gradient || !is_active(sweep, value)) return;
    Flow *flow = map_get_pointer(&sweep->flows, value);
    flow->gradient =
        build_accumulated(sweep->b, flow->gradient, summed_down(sweep->b, gradient, &value->type));
}

/* The gradient rule of a composite op that has none. The forward nodes that this leaves unused are dead code.
 */
static bool differentiate_decomposition(const Sweep *sweep, Backward *backward) {
    Builder *b = backward->b;
    const Node *node = backward->node;
    Node *mark = b->before ? b->before->previous : b->block->last;
    Value *results[MAX_OP_RESULTS];
    if (!op_table[node->op].rules->decompose(b, node, results)) return false;

    ValueVec outputs = {0}, seeds = {0};
    for (int i = 0; i < node->result_count; i++)
        if (backward->result_gradients[i] && VEC_PUSH(sweep->scratch, &outputs, results[i]))
            VEC_PUSH(sweep->scratch, &seeds, backward->result_gradients[i]);
    Tape tape = {0};
    if (!tape_append(sweep->scratch, &tape, mark ? mark->next : b->block->first, b->before) ||
        !sweep_tape(b, sweep->scratch, &tape, values_of(&outputs), values_of(&seeds), node_inputs(node),
                    backward->input_gradients))
        return false;
    /* A value that is given twice has had its whole gradient the first time. */
    for (int i = 0; i < node->input_count; i++)
        for (int j = 0; j < i; j++)
            if (node->inputs[i] == node->inputs[j]) backward->input_gradients[i] = NULL;
    return true;
}

static bool is_wanted_extent(const Backward *backward, Dim extent) {
    for (int i = 0; i < backward->node->input_count; i++)
        for (int axis = 0; backward->wanted[i] && axis < rank_of(backward->node->inputs[i]); axis++)
            if (!dim_is_const(extent) && dim_equal(extent, dim_of(backward->node->inputs[i], axis)))
                return true;
    return false;
}

/* A gradient rule takes dynamic extents to be equal, and so has no sum over one that is later fixed to 1 and
 * broadcast. Only the other side may be. */
static bool guard_against_broadcast(void *user, Dim left, Relation relation, Dim right, const char *message) {
    const Backward *backward = user;
    Arena *arena = builder_arena(backward->b);
    Dim sides[] = {left, right};
    for (int i = 0; relation == RELATION_EQUAL && i < 2; i++)
        if (is_wanted_extent(backward, sides[i]))
            build_guard_size(backward->b,
                             dim_mul(arena, dim_sub(arena, left, right), dim_offset(arena, sides[1 - i], -1)),
                             RELATION_EQUAL, dim_const(0), message);
    return builder_ok(backward->b);
}

static bool differentiate_op(Sweep *sweep, const Node *node) {
    const OpRules *rules = op_table[node->op].rules;
    Value *result_gradients[MAX_OP_RESULTS];
    bool *wanted = ARENA_NEW(sweep->scratch, bool, (size_t)node->input_count);
    Value **gradients = ARENA_NEW(sweep->scratch, Value *, (size_t)node->input_count);
    if (!wanted || !gradients) return false;
    for (int i = 0; i < node->result_count; i++)
        result_gradients[i] = gradient_of(sweep, node->results[i]);
    bool any_wanted = false;
    for (int i = 0; i < node->input_count; i++)
        any_wanted |= wanted[i] = is_active(sweep, node->inputs[i]);
    if (!any_wanted || (!rules->gradient && !rules->decompose)) return true;

    Backward backward = {sweep->b, node, result_gradients, wanted, gradients};
    if (!node_infer(node, &(Inference){.arena = builder_arena(sweep->b),
                                       .on_requirement = guard_against_broadcast,
                                       .user = &backward}))
        return false;
    if (!(rules->gradient ? rules->gradient(&backward) : differentiate_decomposition(sweep, &backward)))
        return false;
    for (int i = 0; i < node->input_count; i++)
        add_gradient(sweep, node->inputs[i], gradients[i]);
    return builder_ok(sweep->b);
}

static bool differentiate_node(Sweep *sweep, Node *node) {
    bool reached = false;
    for (int i = 0; i < node->result_count; i++)
        reached |= gradient_of(sweep, node->results[i]) != NULL;
    if (!reached) return true;
    sweep->b->origin = node->origin;
    if (node->op == OP_IF     ? differentiate_if(sweep, node)
        : node->op == OP_LOOP ? differentiate_loop(sweep, node)
                              : differentiate_op(sweep, node))
        return true;
    env_locate(builder_env(sweep->b), "the gradient of %s", node_op_name(node));
    return node_locate(builder_env(sweep->b), node);
}

bool sweep_tape(Builder *b, Arena *scratch, const Tape *tape, Values outputs, Values seeds, Values inputs,
                Value **gradients) {
    Builder own = *b;
    Sweep sweep = {&own, scratch};
    if (!builder_ok(b) || !find_activity(&sweep, tape, outputs, inputs)) return false;
    for (int i = 0; i < outputs.count; i++) {
        Value *output = outputs.at[i], *seed = seeds.count ? seeds.at[i] : NULL;
        if (is_active(&sweep, output))
            add_gradient(&sweep, output, seed ? seed : build_full(b, dtype_of(output), dims_of(output), 1));
    }
    for (int i = tape->count - 1; i >= 0; i--)
        if (!differentiate_node(&sweep, tape->at[i])) return false;
    for (int i = 0; i < inputs.count; i++)
        gradients[i] = gradient_of(&sweep, inputs.at[i]);
    return builder_ok(b);
}

/* Every node whose results are in scope before `end` in `block`. */
static bool record_scope(Arena *scratch, Tape *tape, const Block *block, const Node *end) {
    return (!block->outer || record_scope(scratch, tape, block->outer, block->owner)) &&
           tape_append(scratch, tape, block->first, end);
}

static bool check_seed(Builder *b, int index, const Value *output, const Value *seed) {
    const char *message =
        arena_format(builder_arena(b), "the gradient of output %d is %s, but must be %s", index,
                     type_label(type_of(seed)).text, type_label(type_of(output)).text);
    if (!message) return false;
    if (dtype_of(seed) != dtype_of(output)) return build_fail(b, "%s", message);
    return build_guard_shape(b, seed, dims_of(output), message);
}

static bool check_request(Builder *b, Values outputs, Values seeds, Values inputs) {
    if (seeds.count && seeds.count != outputs.count)
        return build_fail(b, "there are %d output gradients for %d outputs", seeds.count, outputs.count);
    for (int i = 0; i < outputs.count; i++) {
        if (!outputs.at[i]) return build_fail(b, "output %d of the gradient is missing", i);
        if (seeds.count && seeds.at[i] && !check_seed(b, i, outputs.at[i], seeds.at[i])) return false;
    }
    for (int i = 0; i < inputs.count; i++)
        if (!inputs.at[i]) return build_fail(b, "input %d of the gradient is missing", i);
    return builder_ok(b);
}

bool build_gradients(Builder *b, Values outputs, Values seeds, Values inputs, Value **gradients) {
    for (int i = 0; i < inputs.count; i++)
        gradients[i] = NULL;
    SCRATCH_ARENA(scratch, builder_env(b));
    Tape tape = {0};
    return check_request(b, outputs, seeds, inputs) && record_scope(&scratch, &tape, b->block, b->before) &&
           sweep_tape(b, &scratch, &tape, outputs, seeds, inputs, gradients);
}

/* ---- Whole graphs */

bool port_is_differentiable(const Graph *graph, int input) {
    PortKind kind = graph->inputs.at[input].kind;
    return (kind == PORT_ARGUMENT || kind == PORT_PARAMETER) &&
           is_differentiable_value(graph->body->parameters.at[input]);
}

static Map argument_names(Arena *scratch, const PortVec *ports) {
    Map names = {0};
    for (int i = 0; i < ports->count; i++)
        if (ports->at[i].kind == PORT_ARGUMENT) map_put_string(scratch, &names, ports->at[i].name, scratch);
    return names;
}

static const char *take_name(Arena *scratch, Map *taken, const char *stem, const char *ending) {
    const char *name = arena_format(scratch, "%s.%s", stem, ending);
    for (int number = 2; name && map_get_string(taken, name); number++)
        name = arena_format(scratch, "%s.%s%d", stem, ending, number);
    return name && map_put_string(scratch, taken, name, scratch) ? name : NULL;
}

/* An extent that only the run finds out is left open in the input, and guarded. */
static Value *add_seed_input(Graph *graph, Arena *scratch, Map *input_names, int output) {
    Type type = *type_of(graph->body->results.at[output]);
    for (int axis = 0; axis < type.rank; axis++)
        if (!dim_follows_from_inputs(type.dims[axis], graph->body))
            type.dims[axis] = graph_fresh_symbol(graph, "n");
    const char *name = take_name(scratch, input_names, graph->outputs.at[output].name, "seed");
    return name ? graph_add_input(graph, PORT_ARGUMENT, name, &type) : NULL;
}

static bool add_gradient_ports(Builder *b, Arena *scratch, const char *only_output, const bool *wanted,
                               bool seed_inputs) {
    Graph *graph = b->graph;
    Map input_names = argument_names(scratch, &graph->inputs);
    Map output_names = argument_names(scratch, &graph->outputs);
    ValueVec inputs = {0}, outputs = {0}, seeds = {0};
    for (int i = 0; i < graph->inputs.count; i++) {
        Value *input = graph->body->parameters.at[i];
        if (wanted ? !wanted[i] : !port_is_differentiable(graph, i)) continue;
        if (!is_differentiable_value(input))
            return build_fail(b, "input \"%s\" is %s, which has no gradient", graph->inputs.at[i].name,
                              type_label(type_of(input)).text);
        VEC_PUSH(scratch, &inputs, input);
    }
    for (int i = 0; i < graph->outputs.count; i++) {
        Value *output = graph->body->results.at[i];
        if (graph->outputs.at[i].kind != PORT_ARGUMENT || !is_differentiable_value(output)) continue;
        if (only_output && strcmp(only_output, graph->outputs.at[i].name) != 0) continue;
        VEC_PUSH(scratch, &outputs, output);
        if (seed_inputs) VEC_PUSH(scratch, &seeds, add_seed_input(graph, scratch, &input_names, i));
    }
    if (only_output && outputs.count == 0)
        return build_fail(b, "there is no float output \"%s\" to differentiate", only_output);
    Value **gradients = ARENA_NEW(scratch, Value *, (size_t)inputs.count);
    if (!builder_ok(b) ||
        !build_gradients(b, values_of(&outputs), values_of(&seeds), values_of(&inputs), gradients))
        return false;
    for (int i = 0; i < inputs.count && builder_ok(b); i++)
        graph_add_output(
            graph, PORT_ARGUMENT,
            take_name(scratch, &output_names, graph->inputs.at[inputs.at[i]->index].name, "grad"),
            gradients[i] ? gradients[i] : build_zeros_like(b, inputs.at[i]));
    return builder_ok(b);
}

bool graph_differentiate_output(Graph *graph, const char *output, const bool *wanted, bool seed_inputs) {
    SCRATCH_ARENA(scratch, graph_env(graph));
    Builder b = builder_at_end(graph, graph->body);
    return add_gradient_ports(&b, &scratch, output, wanted, seed_inputs);
}

bool graph_differentiate(Graph *graph, const bool *wanted, bool seed_inputs) {
    return graph_differentiate_output(graph, NULL, wanted, seed_inputs);
}
