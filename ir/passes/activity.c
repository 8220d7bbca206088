/* Finding the values that a gradient flows through, so that none is built for the rest. That saves work, and
 * keeps a zero gradient from meeting an infinite slope. */
#include "ir/control.h"
#include "ir/passes/sweep.h"

typedef struct Marker {
    Sweep *sweep;
    bool changed;
} Marker;

static Flow *flow_of(const Sweep *sweep, const Value *value) {
    return map_get_pointer(&sweep->flows, value);
}

bool is_active(const Sweep *sweep, const Value *value) {
    const Flow *flow = flow_of(sweep, value);
    return flow && flow->useful;
}

static bool is_differentiable(const Node *node) {
    const OpRules *rules = op_table[node->op].rules;
    return rules->gradient || rules->decompose;
}

/* ---- Forwards: what depends on an input */

static void mark_varied(Marker *marker, const Value *value) {
    Sweep *sweep = marker->sweep;
    if (!is_differentiable_value(value) || flow_of(sweep, value)) return;
    Flow *flow = ARENA_NEW(sweep->scratch, Flow, 1);
    marker->changed |= flow && map_put_pointer(sweep->scratch, &sweep->flows, value, flow);
}

static void pass_varied(Marker *marker, const Value *from, const Value *to) {
    if (flow_of(marker->sweep, from)) mark_varied(marker, to);
}

static void spread_varied(Marker *marker, const Node *node) {
    int carried = carried_count(node);
    for (int k = 0; k < node->block_count; k++) {
        const Block *block = node->blocks[k];
        Value *const *results = block->results.at + (node->op == OP_LOOP);
        for (int i = 0; i < carried; i++)
            pass_varied(marker, node->inputs[LOOP_FIXED_INPUTS + i], block->parameters.at[1 + i]);
        FOR_EACH_NODE (inner, block)
            spread_varied(marker, inner);
        for (int i = 0; i < carried; i++)
            pass_varied(marker, results[i], block->parameters.at[1 + i]);
        for (int i = 0; i < node->result_count; i++)
            pass_varied(marker, i < carried ? block->parameters.at[1 + i] : results[i], node->results[i]);
    }
    for (int i = 0; is_differentiable(node) && i < node->input_count; i++)
        for (int j = 0; j < node->result_count; j++)
            pass_varied(marker, node->inputs[i], node->results[j]);
}

/* ---- Backwards: which of those an output depends on */

static void mark_useful(Marker *marker, const Value *value) {
    Flow *flow = flow_of(marker->sweep, value);
    if (flow && !flow->useful) flow->useful = marker->changed = true;
}

static void pass_useful(Marker *marker, const Value *from, const Value *to) {
    if (is_active(marker->sweep, from)) mark_useful(marker, to);
}

static void spread_useful(Marker *marker, const Node *node) {
    int carried = carried_count(node);
    for (int k = 0; k < node->block_count; k++) {
        const Block *block = node->blocks[k];
        Value *const *results = block->results.at + (node->op == OP_LOOP);
        for (int i = 0; i < node->result_count; i++)
            pass_useful(marker, node->results[i], i < carried ? block->parameters.at[1 + i] : results[i]);
        for (int i = 0; i < carried; i++)
            pass_useful(marker, block->parameters.at[1 + i], results[i]);
        FOR_EACH_NODE_REVERSE (inner, block)
            spread_useful(marker, inner);
        for (int i = 0; i < carried; i++)
            pass_useful(marker, block->parameters.at[1 + i], node->inputs[LOOP_FIXED_INPUTS + i]);
    }
    for (int j = 0; is_differentiable(node) && j < node->result_count; j++)
        for (int i = 0; i < node->input_count; i++)
            pass_useful(marker, node->results[j], node->inputs[i]);
}

/* Marks travel around loops, so each direction repeats until nothing changes. Repeating the whole tape,
 * rather than each loop on its own, keeps the cost of nested loops from multiplying. */
bool find_activity(Sweep *sweep, const Tape *tape, Values outputs, Values inputs) {
    Marker marker = {sweep};
    for (int i = 0; i < inputs.count; i++)
        mark_varied(&marker, inputs.at[i]);
    while (marker.changed) {
        marker.changed = false;
        for (int i = 0; i < tape->count; i++)
            spread_varied(&marker, tape->at[i]);
    }
    for (int i = 0; i < outputs.count; i++)
        mark_useful(&marker, outputs.at[i]);
    while (marker.changed) {
        marker.changed = false;
        for (int i = tape->count - 1; i >= 0; i--)
            spread_useful(&marker, tape->at[i]);
    }
    return builder_ok(sweep->b);
}
