/* Dead code elimination, by marking from the outputs and the checks. A value is dead until it is shown to be
 * needed, so a carried value that feeds only itself goes too. Mentioning a symbol uses the value that binds
 * it. */
#include "ir/control.h"
#include "ir/passes/passes.h"

typedef struct Liveness {
    Arena arena;
    bool *live;      /* by value id */
    Map live_nodes;  /* those with blocks */
    Map live_arrays; /* of the constants that stay */
    Map binders;     /* for each symbol: the value that binds it, or for `bind_size` its operand */
    ValueVec pending;
} Liveness;

static void mark(Liveness *liveness, Value *value) {
    if (liveness->live[value->id]) return;
    liveness->live[value->id] = true;
    VEC_PUSH(&liveness->arena, &liveness->pending, value);
}

static bool mark_binder(void *user, const char *name) {
    Liveness *liveness = user;
    Value *binder = map_get_string(&liveness->binders, name);
    if (binder) mark(liveness, binder);
    return true;
}

static void mark_operands(Liveness *liveness, const Node *node) {
    for (int i = 0; i < node->input_count; i++)
        mark(liveness, node->inputs[i]);
    node_each_symbol(node, mark_binder, liveness);
}

/* What decides whether, and how often, the node's blocks run. */
static void mark_control(Liveness *liveness, Node *node) {
    for (; node && !map_get_pointer(&liveness->live_nodes, node); node = node->parent->owner) {
        map_put_pointer(&liveness->arena, &liveness->live_nodes, node, node);
        mark(liveness, node->inputs[0]);
        if (node->op != OP_LOOP) continue;
        mark(liveness, node->inputs[1]);
        mark(liveness, node->blocks[0]->results.at[0]);
    }
}

/* A result of an `if` or `loop` stays or goes together with whatever carries it through the blocks. */
static void mark_slot(Liveness *liveness, Node *node, int slot) {
    mark_control(liveness, node);
    mark(liveness, node->results[slot]);
    for (int i = 0; i < node->block_count; i++)
        mark(liveness, node->blocks[i]->results.at[slot + (node->op == OP_LOOP)]);
    if (slot >= carried_count(node)) return;
    mark(liveness, node->inputs[slot + LOOP_FIXED_INPUTS]);
    mark(liveness, node->blocks[0]->parameters.at[slot + 1]);
}

static void mark_sources(Liveness *liveness, const Value *value) {
    for (int axis = 0; axis < value->type.rank; axis++)
        dim_each_symbol(value->type.dims[axis], mark_binder, liveness);
    if (value->node && value->node->block_count)
        mark_slot(liveness, value->node, value->index);
    else if (value->node)
        mark_operands(liveness, value->node);
    else if (value->block->owner && value->index > 0)
        mark_slot(liveness, value->block->owner, value->index - 1);
}

static void note_binders(Liveness *liveness, Value *const *values, int count) {
    for (int i = 0; i < count; i++) {
        for (int axis = 0; axis < values[i]->type.rank; axis++) {
            const char *name = dim_symbol_name(values[i]->type.dims[axis]);
            if (name && !map_get_string(&liveness->binders, name))
                map_put_string(&liveness->arena, &liveness->binders, name, values[i]);
        }
    }
}

static void find_binders_and_checks(Liveness *liveness, const Block *block) {
    note_binders(liveness, block->parameters.at, block->parameters.count);
    FOR_EACH_NODE (node, block) {
        for (int i = 0; i < node->block_count; i++)
            find_binders_and_checks(liveness, node->blocks[i]);
        if (node->block_count) note_binders(liveness, node->results, node->result_count);
        if (node->op == OP_BIND_SIZE)
            map_put_string(&liveness->arena, &liveness->binders, node->attrs->name, node->inputs[0]);
        if (!op_is(node->op, OP_CAN_FAIL)) continue;
        mark_operands(liveness, node);
        mark_control(liveness, block->owner);
    }
}

/* Keeps values[first + slot] for each live slot among the node's first `slots` results. */
static void keep_live_slots(const Liveness *liveness, const Node *node, int slots, Value **values, int first,
                            int *count) {
    *count = first;
    for (int slot = 0; slot < slots; slot++)
        if (liveness->live[node->results[slot]->id]) values[(*count)++] = values[first + slot];
}

static void renumber(Value **values, int count) {
    for (int i = 0; i < count; i++)
        values[i]->index = i;
}

static void drop_dead_slots(const Liveness *liveness, Node *node) {
    int slots = node->result_count, carried = carried_count(node);
    for (int i = 0; i < node->block_count; i++) {
        ValueVec *results = &node->blocks[i]->results;
        keep_live_slots(liveness, node, slots, results->at, node->op == OP_LOOP, &results->count);
    }
    if (node->op == OP_LOOP) {
        ValueVec *parameters = &node->blocks[0]->parameters;
        keep_live_slots(liveness, node, carried, node->inputs, LOOP_FIXED_INPUTS, &node->input_count);
        keep_live_slots(liveness, node, carried, parameters->at, 1, &parameters->count);
        renumber(parameters->at, parameters->count);
    }
    keep_live_slots(liveness, node, slots, node->results, 0, &node->result_count);
    renumber(node->results, node->result_count);
}

static bool is_needed(const Liveness *liveness, const Node *node) {
    if (node->block_count) return map_get_pointer(&liveness->live_nodes, node);
    for (int i = 0; i < node->result_count; i++)
        if (liveness->live[node->results[i]->id]) return true;
    return op_is(node->op, OP_CAN_FAIL);
}

static void sweep(Liveness *liveness, Block *block) {
    FOR_EACH_NODE (node, block) {
        if (!is_needed(liveness, node)) {
            node_remove(node);
            continue;
        }
        if (node->attrs->data)
            map_put_pointer(&liveness->arena, &liveness->live_arrays, node->attrs->data, node);
        if (node->block_count) drop_dead_slots(liveness, node);
        for (int i = 0; i < node->block_count; i++)
            sweep(liveness, node->blocks[i]);
    }
}

/* Otherwise each step of a folded chain over a weight would last as long as the graph. */
static void release_dead_arrays(const Liveness *liveness, Graph *graph) {
    int kept = 0;
    for (int i = 0; i < graph->arrays.count; i++) {
        Array *array = graph->arrays.at[i];
        if (map_get_pointer(&liveness->live_arrays, array))
            graph->arrays.at[kept++] = array;
        else
            array_release(array);
    }
    graph->arrays.count = kept;
}

bool eliminate_dead_code(Graph *graph, const PassOptions *options) {
    (void)options;
    Env *env = graph_env(graph);
    Liveness liveness = {.arena = {.env = env}};
    liveness.live = ARENA_NEW(&liveness.arena, bool, graph->value_count);
    if (!liveness.live) return false;
    find_binders_and_checks(&liveness, graph->body);
    for (int i = 0; i < graph->outputs.count; i++)
        mark(&liveness, graph->body->results.at[i]);
    while (liveness.pending.count)
        mark_sources(&liveness, liveness.pending.at[--liveness.pending.count]);
    if (!env_failed(env)) sweep(&liveness, graph->body);
    if (!env_failed(env)) release_dead_arrays(&liveness, graph);
    arena_free(&liveness.arena);
    return !env_failed(env);
}
