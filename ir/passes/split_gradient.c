/* The backward graph repeats no product or reduction of the forward one. It does repeat elementwise ops where
 * that reads no more than their saved result would take, since they then fuse into their readers. */
#include "ir/passes/split_gradient.h"

#include "ir/compose.h"
#include "ir/passes/pairwise.h"
#include "ir/rewrite.h"

#include <math.h>

enum { MOST_REPEATED_NODES = 48 /* for one value */ };

/* What is known of a value, as bits. */
enum {
    AFTER_SEEDS = 1, /* it depends on one */
    FORWARD = 2,     /* the forward graph computes it anyway */
    NEEDED = 4,      /* a node of the backward graph reads it */
    GIVEN = 8,       /* the backward graph is given it: saved, or as an input that is still intact */
    REPEATED = 16,   /* the backward graph computes it again */
};

typedef struct Saved {
    Value *value;       /* NULL if it only carries a symbol */
    const char *symbol; /* that one */
    const char *name;
    Type type; /* of the port */
} Saved;

typedef struct Splitting {
    Arena *arena;
    Graph *graph;
    OriginalPorts original;
    const int64_t *orders;
    uint8_t *facts;   /* by value id */
    Map symbols;      /* bound so far */
    Map late_symbols; /* bound by a seed, or after one */
    Map late_nodes;   /* those that depend on a seed */
    VEC(Saved) saved;
} Splitting;

static bool has(const Splitting *s, const Value *value, int facts) {
    return s->facts[value->id] & facts;
}

/* The values of the graph's body that a node reads, also inside its blocks. */
static Values operands_of(Splitting *s, const Node *node) {
    if (!node->block_count) return node_inputs(node);
    ValueVec read = {0}, outer = {0};
    for (const Node *inner = node; inner != node->next; inner = node_next_within(inner, s->graph->body)) {
        for (int i = 0; i < inner->input_count; i++)
            VEC_PUSH(s->arena, &read, inner->inputs[i]);
        for (int i = 0; i < inner->block_count; i++)
            for (int j = 0; j < inner->blocks[i]->results.count; j++)
                VEC_PUSH(s->arena, &read, inner->blocks[i]->results.at[j]);
    }
    for (int i = 0; i < read.count; i++)
        if (value_block(read.at[i]) == s->graph->body) VEC_PUSH(s->arena, &outer, read.at[i]);
    return values_of(&outer);
}

static void note_operands(Splitting *s, const Node *node, int fact) {
    Values operands = operands_of(s, node);
    for (int i = 0; i < operands.count; i++)
        s->facts[operands.at[i]->id] |= (uint8_t)fact;
}

static void note_results(Splitting *s, const Node *node, int fact) {
    for (int i = 0; i < node->result_count; i++)
        s->facts[node->results[i]->id] |= (uint8_t)fact;
}

static bool any_result_has(const Splitting *s, const Node *node, int facts) {
    for (int i = 0; i < node->result_count; i++)
        if (has(s, node->results[i], facts)) return true;
    return false;
}

/* ---- Which graph each node belongs to */

/* A symbol of the forward graph travels as the first extent of a saved tensor without elements. */
static void note_binding(Splitting *s, const char *symbol, bool is_late) {
    if (!symbol || map_get_string(&s->symbols, symbol)) return;
    map_put_string(s->arena, &s->symbols, symbol, s);
    if (is_late)
        map_put_string(s->arena, &s->late_symbols, symbol, s);
    else
        VEC_PUSH(s->arena, &s->saved, (Saved){.symbol = symbol});
}

static void note_bindings(Splitting *s, const Value *value, bool is_late) {
    for (int axis = 0; axis < value->type.rank; axis++)
        note_binding(s, dim_symbol_name(value->type.dims[axis]), is_late);
}

static bool is_early_symbol(void *user, const char *name) {
    return !map_get_string(&((Splitting *)user)->late_symbols, name);
}

static bool mentions_late_symbol(Splitting *s, const Node *node) {
    for (const Node *inner = node; inner != node->next; inner = node_next_within(inner, s->graph->body))
        if (!node_each_symbol(inner, is_early_symbol, s)) return true;
    return false;
}

static void find_what_follows_seeds(Splitting *s) {
    const ValueVec *inputs = &s->graph->body->parameters;
    for (int i = 0; i < inputs->count; i++) {
        bool is_seed = i >= s->original.inputs;
        if (is_seed) s->facts[inputs->at[i]->id] |= AFTER_SEEDS;
        note_bindings(s, inputs->at[i], is_seed);
    }
    FOR_EACH_NODE (node, s->graph->body) {
        Values operands = operands_of(s, node);
        bool is_late = mentions_late_symbol(s, node);
        for (int i = 0; i < operands.count; i++)
            is_late |= has(s, operands.at[i], AFTER_SEEDS);
        if (is_late) note_results(s, node, AFTER_SEEDS);
        if (is_late) map_put_pointer(s->arena, &s->late_nodes, node, s);
        for (int i = 0; node->block_count && i < node->result_count; i++)
            note_bindings(s, node->results[i], is_late);
        if (node->op == OP_BIND_SIZE) note_binding(s, node->attrs->name, is_late);
    }
}

/* Checks run as early as they can, and so does whatever may bind a symbol. */
static bool is_forward_node(const Splitting *s, const Node *node) {
    return !map_get_pointer(&s->late_nodes, node) &&
           (op_is(node->op, OP_CAN_FAIL | OP_HAS_BLOCKS) || any_result_has(s, node, FORWARD));
}

static void find_what_crosses(Splitting *s) {
    const ValueVec *results = &s->graph->body->results;
    for (int i = 0; i < results->count; i++)
        s->facts[results->at[i]->id] |= i < s->original.outputs ? FORWARD : NEEDED;
    FOR_EACH_NODE_REVERSE (node, s->graph->body) {
        bool is_forward = is_forward_node(s, node);
        if (is_forward) note_results(s, node, FORWARD);
        note_operands(s, node, is_forward ? FORWARD : NEEDED);
    }
}

/* ---- Saving or repeating */

static double bytes_of(const Value *value) {
    return long_count(value) * (double)tj_dtype_size(value->type.dtype);
}

static bool is_cheap(const Node *node) {
    if (!node || node->op == OP_PHILOX || node->op == OP_SLICE_UPDATE) return false;
    return op_is(node->op, OP_ELEMENTWISE | OP_MOVEMENT) || node->op == OP_CONSTANT || node->op == OP_IOTA ||
           node->op == OP_SIZES;
}

/* What computing a value again would take. */
typedef struct Repetition {
    Value *visited[MOST_REPEATED_NODES];
    int count;
    double read_bytes, newly_saved_bytes;
} Repetition;

static bool is_source(const Splitting *s, const Value *value) {
    return has(s, value, GIVEN) || !is_cheap(value->node);
}

static bool explore(const Splitting *s, Repetition *repetition, Value *value) {
    for (int i = 0; i < repetition->count; i++)
        if (repetition->visited[i] == value) return true;
    if (repetition->count == MOST_REPEATED_NODES) return false;
    repetition->visited[repetition->count++] = value;
    if (is_source(s, value)) {
        repetition->read_bytes += bytes_of(value);
        if (!has(s, value, GIVEN)) repetition->newly_saved_bytes += bytes_of(value);
        return true;
    }
    for (int i = 0; i < value->node->input_count; i++)
        if (!explore(s, repetition, value->node->inputs[i])) return false;
    return true;
}

static void save(Splitting *s, Value *value) {
    if (has(s, value, GIVEN)) return;
    s->facts[value->id] |= GIVEN;
    VEC_PUSH(s->arena, &s->saved, (Saved){value});
}

static bool shows_all_of_its_operand(const Value *value) {
    return is_cheap(value->node) && op_is(value->node->op, OP_MOVEMENT) && value->node->input_count == 1 &&
           bytes_of(value->node->inputs[0]) <= bytes_of(value);
}

static void obtain(Splitting *s, Value *value) {
    while (!has(s, value, GIVEN | REPEATED) && shows_all_of_its_operand(value)) {
        s->facts[value->id] |= REPEATED;
        value = value->node->inputs[0];
    }
    if (has(s, value, GIVEN | REPEATED)) return;
    /* A mask is smaller than the floats that it was made from, but those are read beside it anyway. */
    double bytes = bytes_of(value), worth_reading = 1.5 * fmax(bytes, long_count(value) * sizeof(float));
    Repetition repetition = {0};
    if (!explore(s, &repetition, value) || repetition.read_bytes > worth_reading ||
        repetition.newly_saved_bytes > bytes / 2) {
        save(s, value);
        return;
    }
    for (int i = 0; i < repetition.count; i++) {
        if (is_source(s, repetition.visited[i]))
            save(s, repetition.visited[i]);
        else
            s->facts[repetition.visited[i]->id] |= REPEATED;
    }
}

/* In running order, so that a value can be computed from earlier ones that are saved in any case. */
static void choose_what_to_save(Splitting *s, const bool *is_overwritten) {
    for (int i = 0; i < s->original.inputs; i++) {
        Value *input = s->graph->body->parameters.at[i];
        if (!is_overwritten[i])
            s->facts[input->id] |= GIVEN;
        else if (has(s, input, NEEDED))
            save(s, input);
    }
    FOR_EACH_NODE (node, s->graph->body)
        for (int i = 0; is_forward_node(s, node) && i < node->result_count; i++)
            if (has(s, node->results[i], NEEDED)) obtain(s, node->results[i]);
}

static bool is_backward_node(const Splitting *s, const Node *node) {
    return !is_forward_node(s, node) ||
           (any_result_has(s, node, REPEATED) && !any_result_has(s, node, GIVEN));
}

/* ---- The two graphs */

static Ints order_of(const Splitting *s, const Value *value) {
    return (Ints){s->orders + (size_t)value->id * TJ_MAX_RANK, value->type.rank};
}

static void add_saved_outputs(Splitting *s) {
    Graph *graph = s->graph;
    Builder b = builder_at_end(graph, graph->body);
    for (int i = 0, number = 0; i < s->saved.count && builder_ok(&b); i++) {
        Saved *saved = &s->saved.at[i];
        do
            saved->name = arena_format(s->arena, "saved.%d", number++);
        while (saved->name && (ports_find(&graph->inputs, true, saved->name) >= 0 ||
                               ports_find(&graph->outputs, true, saved->name) >= 0));
        Value *output =
            saved->value
                ? build_transpose(&b, saved->value, order_of(s, saved->value))
                : build_full(&b, TJ_BOOL, DIMS(dim_symbol(&graph->arena, saved->symbol), dim_const(0)), 0);
        saved->type = *type_of(output);
        if (builder_ok(&b)) graph_add_output(graph, PORT_ARGUMENT, saved->name, output);
    }
}

/* `end` is the first node that was added for the saved outputs. */
static Graph *forward_graph(Splitting *s, const Node *end, int gradient_count) {
    Graph *forward = graph_clone(graph_env(s->graph), s->graph);
    if (!forward) return NULL;
    const Node *node = s->graph->body->first;
    FOR_EACH_NODE (copy, forward->body) {
        if (node == end) break;
        if (!is_forward_node(s, node)) node_remove(copy);
        node = node->next;
    }
    for (int i = gradient_count - 1; i >= 0; i--)
        graph_remove_output(forward, s->original.outputs + i);
    while (forward->inputs.count > s->original.inputs)
        graph_remove_input(forward, forward->inputs.count - 1);
    return forward;
}

static void take_saved_inputs(Splitting *s) {
    Graph *graph = s->graph;
    Builder b = {.graph = graph, .block = graph->body, .before = graph->body->first};
    for (int i = 0; i < s->saved.count && builder_ok(&b); i++) {
        const Saved *saved = &s->saved.at[i];
        Value *input = graph_add_input(graph, PORT_ARGUMENT, saved->name, &saved->type);
        if (!saved->value) continue;
        Ints order = order_of(s, saved->value);
        int64_t inverse[TJ_MAX_RANK];
        for (int axis = 0; axis < order.count; axis++)
            inverse[order.at[axis]] = axis;
        Value *restored = build_transpose(&b, input, (Ints){inverse, order.count});
        if (restored) value_replace(saved->value, restored);
    }
    graph_apply_replacements(graph);
}

static bool become_backward_graph(Splitting *s, const Node *end) {
    Graph *graph = s->graph;
    bool is_added = false;
    FOR_EACH_NODE (node, graph->body) {
        is_added |= node == end;
        if (is_added || !is_backward_node(s, node)) node_remove(node);
    }
    for (int i = 0; i < s->saved.count; i++)
        graph_remove_output(graph, graph->outputs.count - 1);
    for (int i = s->original.outputs - 1; i >= 0; i--)
        graph_remove_output(graph, i);
    int earlier_inputs = graph->inputs.count;
    take_saved_inputs(s);
    if (env_failed(graph_env(graph))) return false;
    graph_count_uses(graph);
    for (int i = earlier_inputs - 1; i >= 0; i--) {
        const Value *input = graph->body->parameters.at[i];
        bool may_bind_symbols = i >= s->original.inputs && !type_is_static(&input->type);
        if (!input->uses && !may_bind_symbols) graph_remove_input(graph, i);
    }
    return true;
}

Graph *graph_split_gradient(Graph *joint, OriginalPorts original, const bool *is_overwritten,
                            const int64_t *orders) {
    Env *env = graph_env(joint);
    SCRATCH_ARENA(scratch, env);
    Splitting s = {&scratch, joint, original, orders, ARENA_NEW(&scratch, uint8_t, joint->value_count)};
    if (!s.facts) return NULL;
    find_what_follows_seeds(&s);
    find_what_crosses(&s);
    choose_what_to_save(&s, is_overwritten);
    int gradient_count = joint->outputs.count - original.outputs;
    const Node *last = joint->body->last;
    if (!env_failed(env)) add_saved_outputs(&s);
    const Node *end = last ? last->next : joint->body->first;
    Graph *forward = env_failed(env) ? NULL : forward_graph(&s, end, gradient_count);
    if (forward && become_backward_graph(&s, end)) return forward;
    graph_free(forward);
    return NULL;
}
