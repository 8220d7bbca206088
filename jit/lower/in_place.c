/* Finding the values that can be updated in place. A walk backwards through the graph knows which values are
 * still needed, and so which slice updates and scatters are the last use of their operand. A branch or a loop
 * that leads from a value to its result through such updates counts as one itself.
 *
 * All this is only a plan. The operand is asked to turn up where the result is to be, and destinations.c
 * grants that once it knows every kernel that reads the operand; otherwise the operand is copied. */
#include "ir/control.h"
#include "jit/lower/lowering.h"

typedef struct Liveness {
    Lowering *l;
    bool *live;      /* by value id */
    ValueVec marked; /* in the order of their marking, so that a branch can be taken back */
} Liveness;

static bool is_rearrangement(const Node *node) {
    return node && (node->op == OP_RESHAPE || node->op == OP_TRANSPOSE);
}

static bool is_update(const Node *node) {
    return node && (node->op == OP_SLICE_UPDATE || node->op == OP_SCATTER);
}

const Value *beneath_rearrangements(const Value *value) {
    while (is_rearrangement(value->node))
        value = value->node->inputs[0];
    return value;
}

static void mark(Liveness *liveness, Value *value) {
    if (liveness->live[value->id]) return;
    liveness->live[value->id] = true;
    VEC_PUSH(liveness->l->arena, &liveness->marked, value);
}

/* A loop needs what comes from outside it again in its next iteration. */
static bool dies_at(const Liveness *liveness, const Value *value, const Node *node) {
    for (; is_rearrangement(value->node); value = value->node->inputs[0])
        if (liveness->live[value->id]) return false;
    for (const Block *block = node->parent; block != value_block(value); block = block->outer)
        if (block->owner->op == OP_LOOP) return false;
    return !liveness->live[value->id];
}

bool has_own_memory(const Lowering *l, const Value *value) {
    value = beneath_rearrangements(value);
    if (value->node) return !is_view(value->node) && !lowered(l, value)->constant;
    return value->block->owner || l->graph->inputs.at[value->index].kind != PORT_ARGUMENT;
}

static void plan_reuse(Lowering *l, const Value *result, const Value *operand) {
    lowered(l, result)->reuses = operand;
    lowered(l, beneath_rearrangements(operand))->is_reused = true;
}

/* Follows the plans back from a value of `block`, for as long as they stay in it. NULL if there is none. */
static const Value *start_of_updates(const Lowering *l, const Value *value, const Block *block) {
    const Value *start = NULL;
    for (;;) {
        while (value_block(value) == block && is_rearrangement(value->node))
            value = value->node->inputs[0];
        if (value_block(value) != block || !lowered(l, value)->reuses) return start ? value : NULL;
        start = value = lowered(l, value)->reuses;
    }
}

/* ---- Slice updates and scatters */

static bool is_same_slice(const Node *slice, const Node *update) {
    for (int axis = 0; axis < rank_of(slice->inputs[0]); axis++)
        if (ints_or(slice->attrs->strides, axis, 1) != ints_or(update->attrs->strides, axis, 1)) return false;
    return slice->inputs[0] == update->inputs[0] && dims_equal(slice->attrs->starts, update->attrs->starts) &&
           dims_equal(slice->attrs->shape, dims_of(update->inputs[1]));
}

const Node *find_first_inner_update(const Node *update) {
    const Node *first = NULL, *node = beneath_rearrangements(update->inputs[1])->node;
    for (; is_update(node) && node->parent == update->parent;
         node = beneath_rearrangements(node->inputs[0])->node)
        first = node;
    return node && node->op == OP_SLICE && node->parent == update->parent && is_same_slice(node, update)
               ? first
               : NULL;
}

/* Computing the whole result inside its readers then costs no more than the slice twice. */
static bool covers_half(const Node *update) {
    int64_t whole = type_static_count(type_of(update->inputs[0])),
            part = type_static_count(type_of(update->inputs[1]));
    return whole >= 0 && part >= 0 && 2 * part >= whole;
}

static void plan_update(Liveness *liveness, const Node *node) {
    Lowering *l = liveness->l;
    const Value *x = node->inputs[0], *result = node->results[0];
    Lowered *info = lowered(l, result);
    info->writes_slice = info->is_inner_update || node->op == OP_SCATTER;
    if (info->constant) return;
    bool dies = dies_at(liveness, x, node);
    if (node->op == OP_SLICE_UPDATE) info->first_inner_update = find_first_inner_update(node);
    if (info->first_inner_update)
        for (const Value *inner = beneath_rearrangements(node->inputs[1]); is_update(inner->node);
             inner = beneath_rearrangements(inner->node->inputs[0]))
            lowered(l, inner)->is_inner_update = true;
    bool pays = (info->is_reused || (dies && has_own_memory(l, x))) && !covers_half(node);
    info->writes_slice |= info->first_inner_update || pays;
    if (info->writes_slice && dies) plan_reuse(l, result, x);
}

/* ---- Control flow */

static void plan_block(Liveness *liveness, const Block *block);

static bool keeps_shape(const Node *node, int result) {
    for (int branch = 0; branch < 2; branch++)
        if (!dims_equal(dims_of(node->results[result]), dims_of(node->blocks[branch]->results.at[result])))
            return false;
    return true;
}

/* Each branch starts from what is needed after both. */
static void plan_if(Liveness *liveness, const Node *node) {
    Lowering *l = liveness->l;
    ValueVec needed = {0};
    int before = liveness->marked.count;
    for (int branch = 0; branch < 2; branch++) {
        plan_block(liveness, node->blocks[branch]);
        while (liveness->marked.count > before) {
            Value *value = liveness->marked.at[--liveness->marked.count];
            liveness->live[value->id] = false;
            VEC_PUSH(l->arena, &needed, value);
        }
    }
    for (int i = 0; i < node->result_count; i++)
        for (int branch = 0; branch < 2 && keeps_shape(node, i); branch++) {
            const Block *block = node->blocks[branch];
            const Value *start = start_of_updates(l, block->results.at[i], block);
            if (!start || value_block(start) == block || !dies_at(liveness, start, node)) continue;
            plan_reuse(l, node->results[i], start);
            break;
        }
    for (int i = 0; i < needed.count; i++)
        mark(liveness, needed.at[i]);
}

static void plan_loop(Liveness *liveness, const Node *node) {
    Lowering *l = liveness->l;
    const Block *body = node->blocks[0];
    plan_block(liveness, body);
    for (int i = 0; i < carried_count(node); i++) {
        const Value *parameter = body->parameters.at[i + 1], *next = body->results.at[i + 1],
                    *initial = node->inputs[i + LOOP_FIXED_INPUTS];
        Dims shape = dims_of(parameter);
        if (start_of_updates(l, next, body) != parameter || !dims_equal(shape, dims_of(next)) ||
            !dims_equal(shape, dims_of(initial)) || !dims_equal(shape, dims_of(node->results[i])))
            continue;
        lowered(l, parameter)->is_resident = true;
        if (dies_at(liveness, initial, node)) plan_reuse(l, node->results[i], initial);
    }
}

static void plan_block(Liveness *liveness, const Block *block) {
    Lowering *l = liveness->l;
    for (int i = 0; i < block->results.count; i++)
        mark(liveness, block->results.at[i]);
    for (const Node *node = block->last; node && !env_failed(l->env); node = node->previous) {
        if (is_update(node)) plan_update(liveness, node);
        if (node->op == OP_IF) plan_if(liveness, node);
        if (node->op == OP_LOOP) plan_loop(liveness, node);
        for (int i = 0; i < node->input_count; i++) {
            mark(liveness, node->inputs[i]);
            if (node_is_step(node) && !node->block_count)
                VEC_PUSH(l->arena, &lowered(l, beneath_rearrangements(node->inputs[i]))->reading_steps, node);
        }
    }
}

static bool has_loop(const Node *node) {
    for (int i = 0; node->op == OP_IF && i < node->block_count; i++)
        FOR_EACH_NODE (inner, node->blocks[i])
            if (has_loop(inner)) return true;
    return node->op == OP_LOOP;
}

/* The undo log of such state has no size that could be planned. */
static bool may_be_updated_in_a_loop(const Lowering *l, const Value *state) {
    while (state) {
        const Value *base = beneath_rearrangements(state);
        if (base->node && has_loop(base->node)) return true;
        state = lowered(l, base)->reuses;
    }
    return false;
}

bool lower_plan_updates(Lowering *l) {
    const Graph *graph = l->graph;
    Liveness liveness = {l, ARENA_NEW(l->arena, bool, (size_t)graph->value_count)};
    if (!liveness.live) return false;
    plan_block(&liveness, graph->body);
    for (int i = 0; i < graph->outputs.count && !env_failed(l->env); i++) {
        if (graph->outputs.at[i].kind == PORT_ARGUMENT) continue;
        const Value *next = graph->body->results.at[i], *start = start_of_updates(l, next, graph->body);
        if (l->target->has_fixed_workspace && may_be_updated_in_a_loop(l, next)) continue;
        if (start && !start->node && type_static_count(type_of(start)) != 0 &&
            dims_equal(dims_of(start), dims_of(next)) &&
            start->index == ports_find(&graph->inputs, false, graph->outputs.at[i].name))
            lowered(l, start)->is_resident = true;
    }
    return !env_failed(l->env);
}
