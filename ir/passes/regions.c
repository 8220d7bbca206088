#include "ir/passes/regions.h"

#include "ir/compose.h"

/* Beyond these, computing a region again in each stage may cost more than the memory is worth. */
enum { MOST_MEMBERS = 400, MOST_PRODUCTS = 12 };

/* ---- How a loop runs through an op */

static int broadcast_axis(const Value *operand, const Value *result, int axis) {
    int own = axis - (rank_of(result) - rank_of(operand));
    return own < 0 || dim_is(dim_of(operand, own), 1) ? AXIS_UNUSED : own;
}

static int reshaped_axis(Arena *arena, const Value *operand, const Value *result, int axis) {
    Dim outside = dim_product(arena, (Dims){result->type.dims, axis});
    for (int own = 0; own < rank_of(operand); own++)
        if (dim_equal(dim_of(operand, own), dim_of(result, axis)) &&
            dim_equal(dim_product(arena, (Dims){operand->type.dims, own}), outside))
            return own;
    return AXIS_UNCUT;
}

static int reduced_axis(const Node *node, int loop) {
    const Attrs *attrs = node->attrs;
    int rank = rank_of(node->results[0]);
    if (loop >= rank) return node->op == OP_REDUCE_SUM ? (int)attrs->axes.at[loop - rank] : AXIS_UNCUT;
    if (attrs->keep_dims) return ints_contain(attrs->axes, loop) ? AXIS_UNCUT : loop;
    for (int i = 0; i < attrs->axes.count; i++)
        loop += attrs->axes.at[i] <= loop;
    return loop;
}

static int matmul_axis(const Node *node, int loop, int operand) {
    const Value *result = node->results[0];
    int rank = rank_of(result), own = rank_of(node->inputs[operand]);
    if (loop < rank - 2) return broadcast_axis(node->inputs[operand], result, loop);
    if (loop == rank) return own - 1 - operand;
    return loop == rank - 2 + operand ? own - 2 + operand : AXIS_UNUSED;
}

static int attention_axis(const Node *node, int loop, int operand) {
    enum { KEY = 1, VALUE = 2 };
    int queries = rank_of(node->results[0]) - 2;
    if (loop > queries || (loop == queries && node->attrs->causal)) return AXIS_UNCUT;
    if (loop == queries && (operand == KEY || operand == VALUE)) return AXIS_UNUSED;
    return broadcast_axis(node->inputs[operand], node->results[0], loop);
}

static int take_axis(const Node *node, int loop, int operand) {
    int first = (int)node->attrs->axis, count = rank_of(node->inputs[1]);
    if (loop >= first && loop < first + count) return operand == 1 ? loop - first : AXIS_UNUSED;
    if (operand == 1) return AXIS_UNUSED;
    return loop < first ? loop : loop - count + 1;
}

int operand_axis(Arena *arena, const Node *node, int loop, int operand) {
    const Value *input = node->inputs[operand], *result = node->results[0];
    const Attrs *attrs = node->attrs;
    if (op_is(node->op, OP_ELEMENTWISE)) return broadcast_axis(input, result, loop);
    if (op_is(node->op, OP_REDUCTION)) return reduced_axis(node, loop);
    switch (node->op) {
    case OP_BROADCAST: return broadcast_axis(input, result, loop);
    case OP_RESHAPE: return reshaped_axis(arena, input, result, loop);
    case OP_TRANSPOSE: return (int)attrs->axes.at[loop];
    case OP_SLICE: return ints_or(attrs->strides, loop, 1) == 1 ? loop : AXIS_UNCUT;
    case OP_CONCAT:
    case OP_SOFTMAX:
    case OP_LOG_SOFTMAX: return loop == attrs->axis ? AXIS_UNCUT : loop;
    case OP_TAKE: return take_axis(node, loop, operand);
    case OP_MATMUL: return matmul_axis(node, loop, operand);
    case OP_ATTENTION: return attention_axis(node, loop, operand);
    default: return AXIS_UNCUT;
    }
}

bool can_cut(Arena *arena, const Node *node, int loop) {
    for (int i = 0; i < node->input_count; i++)
        if (operand_axis(arena, node, loop, i) == AXIS_UNCUT) return false;
    return node->input_count > 0;
}

static int count_loops(const Node *node) {
    return rank_of(node->results[0]) +
           (op_is(node->op, OP_REDUCTION) ? node->attrs->axes.count : node->op == OP_MATMUL);
}

/* ---- Finding regions */

static ValueFacts *facts_of(const Regions *regions, const Value *value) {
    return &regions->facts[value->id];
}

bool is_recomputed(const Regions *regions, const Value *value) {
    Role role = value->id < regions->value_count ? facts_of(regions, value)->role : ROLE_NONE;
    return role == ROLE_PAIRWISE || role == ROLE_STATISTIC;
}

/* The facts of an operand that the node's own loop would compute, or NULL. */
static ValueFacts *inner_operand(const Regions *regions, const Node *node, int operand) {
    const Value *input = node->inputs[operand];
    return is_recomputed(regions, input) && input->node->parent == node->parent ? facts_of(regions, input)
                                                                                : NULL;
}

static ValueFacts *leader_of(const Regions *regions, ValueFacts *facts) {
    while (facts != &regions->facts[facts->joined]) {
        facts->joined = regions->facts[facts->joined].joined;
        facts = &regions->facts[facts->joined];
    }
    return facts;
}

/* A layer's weight is no set of positions, and its product is worth keeping for the gradient. */
static bool starts_region(const Regions *regions, const Node *node) {
    /* What is computed again anyway is cut on until it fits the cache. */
    bool is_block =
        map_get_pointer(regions->cut_bodies, node->parent) && type_is_static(&node->results[0]->type);
    int64_t least = regions->block_elements * (is_block ? 1 : LEAST_BLOCKS);
    return is_pairwise_product(node, least) &&
           facts_of(regions, node->inputs[0])->provenance != FROM_WEIGHTS &&
           facts_of(regions, node->inputs[1])->provenance != FROM_WEIGHTS;
}

static Role role_through(const Node *node, const Value *input, const ValueFacts *from) {
    bool is_pairwise = from->role == ROLE_PAIRWISE;
    if (node->op == OP_MATMUL || node->op == OP_ATTENTION) return is_pairwise ? ROLE_CONTRACTED : ROLE_NONE;
    double count = long_count(node->results[0]);
    if (!op_is(node->op, OP_REDUCTION) && 2 * count > from->pairs) return ROLE_PAIRWISE;
    return is_pairwise || count == long_count(input) ? ROLE_STATISTIC : ROLE_NONE;
}

static bool has_loop_to_cut(Arena *arena, const Node *node) {
    for (int loop = 0; loop < count_loops(node); loop++)
        if (can_cut(arena, node, loop)) return true;
    return false;
}

static bool keeps_bits(Op op) {
    static const Op ops[] = {OP_DETACH, OP_CAST, OP_NEG,    OP_ABS,        OP_MIN,        OP_MAX,
                             OP_SELECT, OP_TAKE, OP_GATHER, OP_REDUCE_MIN, OP_REDUCE_MAX, OP_SCATTER};
    for (int i = 0; i < COUNT_OF(ops); i++)
        if (op == ops[i]) return true;
    return op_is(op, OP_MOVEMENT);
}

static void find_choice(const Regions *regions, const Node *node) {
    const Value *result = node->results[0];
    if (!keeps_bits(node->op) || !holds_floats(result)) return;
    bool picks = op_is(node->op, OP_REDUCTION) || node->op == OP_GATHER || node->op == OP_TAKE;
    Choice choice = picks ? CHOICE_PICKED : CHOICE_NONE;
    for (int i = 0; i < node->input_count; i++) {
        const Value *input = node->inputs[i];
        if (is_recomputed(regions, input) && !is_recomputed(regions, result)) choice = CHOICE_STORED;
        if (facts_of(regions, input)->choice > choice) choice = facts_of(regions, input)->choice;
    }
    facts_of(regions, result)->choice = choice;
}

bool compares_with_choice(const Regions *regions, const Node *node, Choice least) {
    bool compares =
        node->op == OP_EQUAL || node->op == OP_NOT_EQUAL || node->op == OP_LESS || node->op == OP_LESS_EQUAL;
    for (int i = 0; compares && i < node->input_count; i++) {
        const Value *input = node->inputs[i], *other = node->inputs[1 - i];
        if (input->id < regions->value_count && facts_of(regions, input)->choice >= least && other != input &&
            !made_by(other, OP_CONSTANT))
            return true;
    }
    return false;
}

static void find_role(const Regions *regions, const Node *node) {
    ValueFacts *facts = facts_of(regions, node->results[0]);
    /* As no member, it reads what is stored: a statistic becomes an exit, and a pairwise value stays whole.
     */
    if (compares_with_choice(regions, node, CHOICE_STORED)) return;
    if (starts_region(regions, node)) {
        facts->role = ROLE_PAIRWISE;
        facts->pairs = long_count(node->results[0]);
    }
    for (int i = 0; i < node->input_count && !facts->role; i++) {
        const ValueFacts *from = inner_operand(regions, node, i);
        if (!from || !has_loop_to_cut(regions->arena, node)) continue;
        facts->role = role_through(node, node->inputs[i], from);
        facts->pairs = from->pairs;
    }
    for (int i = 0; i < node->input_count && facts->role; i++) {
        ValueFacts *from = inner_operand(regions, node, i);
        if (!from) continue;
        from->member_uses++;
        leader_of(regions, from)->joined = leader_of(regions, facts)->joined;
    }
}

static void find_provenance(const Regions *regions, const Node *node) {
    Provenance provenance = FROM_NUMBERS;
    if (node->op == OP_CONSTANT && node->attrs->data->count > 1) provenance = FROM_WEIGHTS;
    if (node->block_count) provenance = FROM_ARGUMENTS;
    for (int i = 0; i < node->input_count; i++)
        if (facts_of(regions, node->inputs[i])->provenance > provenance)
            provenance = facts_of(regions, node->inputs[i])->provenance;
    for (int i = 0; i < node->result_count; i++)
        facts_of(regions, node->results[i])->provenance = provenance;
}

static Role role_of(const Regions *regions, const Node *node) {
    return node->result_count == 1 ? facts_of(regions, node->results[0])->role : ROLE_NONE;
}

/* What only goes on from a statistic, and never returns, is better done once for all blocks. */
static void drop_if_leaving(const Regions *regions, const Node *node) {
    if (role_of(regions, node) != ROLE_STATISTIC || facts_of(regions, node->results[0])->member_uses) return;
    for (int i = 0; i < node->input_count; i++)
        if (facts_of(regions, node->inputs[i])->role == ROLE_PAIRWISE) return;
    facts_of(regions, node->results[0])->role = ROLE_NONE;
    for (int i = 0; i < node->input_count; i++)
        if (inner_operand(regions, node, i)) inner_operand(regions, node, i)->member_uses--;
}

static void add_to_region(Regions *regions, Node *node) {
    ValueFacts *facts = facts_of(regions, node->results[0]), *leader = leader_of(regions, facts);
    if (!leader->region) {
        leader->region = ARENA_NEW(regions->arena, Region, 1);
        VEC_PUSH(regions->arena, &regions->found, leader->region);
    }
    facts->region = leader->region;
    if (facts->region) VEC_PUSH(regions->arena, &facts->region->members, node);
}

static void search_block(Regions *regions, const Graph *graph, const Block *block) {
    for (int i = 0; i < block->parameters.count; i++) {
        PortKind kind = block->owner ? PORT_ARGUMENT : graph->inputs.at[i].kind;
        facts_of(regions, block->parameters.at[i])->provenance =
            kind == PORT_PARAMETER ? FROM_WEIGHTS : FROM_ARGUMENTS;
    }
    for (const Node *node = block->first; node; node = node->next) {
        for (int i = 0; i < node->block_count; i++)
            search_block(regions, graph, node->blocks[i]);
        find_provenance(regions, node);
        if (node->result_count != 1 || node->block_count) continue;
        find_role(regions, node);
        find_choice(regions, node);
    }
    for (const Node *node = block->last; node; node = node->previous)
        drop_if_leaving(regions, node);
    for (Node *node = block->first; node; node = node->next)
        if (role_of(regions, node)) add_to_region(regions, node);
}

static bool is_exit(const Regions *regions, const Node *member) {
    return member->results[0]->uses > facts_of(regions, member->results[0])->member_uses;
}

static bool is_worth_cutting(const Regions *regions, const Region *region) {
    int products = 0;
    for (int i = 0; i < region->members.count; i++) {
        const Node *member = region->members.at[i];
        if (role_of(regions, member) != ROLE_PAIRWISE) continue;
        if (is_exit(regions, member)) return false;
        products += member->op == OP_MATMUL;
    }
    return products <= MOST_PRODUCTS && region->members.count <= MOST_MEMBERS;
}

bool find_regions(Regions *regions, Graph *graph) {
    regions->value_count = graph->value_count;
    regions->facts = ARENA_NEW(regions->arena, ValueFacts, (size_t)graph->value_count + 1);
    if (!regions->facts) return false;
    for (int id = 0; id < graph->value_count; id++)
        regions->facts[id].joined = id;
    graph_count_uses(graph);
    search_block(regions, graph, graph->body);
    if (env_failed(graph_env(graph))) return false;
    int kept = 0;
    for (int i = 0; i < regions->found.count; i++)
        if (is_worth_cutting(regions, regions->found.at[i])) regions->found.at[kept++] = regions->found.at[i];
    regions->found.count = kept;
    return true;
}

/* ---- Following an axis */

enum { NO_LOOP = -1 };

static int loop_along(Arena *arena, const Node *node, int operand, int axis) {
    for (int loop = 0; loop < count_loops(node); loop++)
        if (operand_axis(arena, node, loop, operand) == axis) return loop;
    return NO_LOOP;
}

/* Passes what is known across one use, in either direction. */
static void spread_loop(const Regions *regions, const Node *node, int operand) {
    ValueFacts *facts = facts_of(regions, node->results[0]), *from = inner_operand(regions, node, operand);
    if (!from || (facts->loop == NO_LOOP) == (from->loop == NO_LOOP)) return;
    if (facts->loop == NO_LOOP) {
        facts->loop = loop_along(regions->arena, node, operand, from->loop);
        return;
    }
    int axis = operand_axis(regions->arena, node, facts->loop, operand);
    if (axis >= 0) from->loop = axis;
}

static bool loop_fits(const Regions *regions, const Node *node) {
    const Value *value = node->results[0];
    int loop = facts_of(regions, value)->loop;
    if (loop == NO_LOOP || !can_cut(regions->arena, node, loop)) return false;
    /* The blocks of all members cover the same range. */
    if (node->op == OP_SLICE && !dim_equal(dim_of(value, loop), dim_of(node->inputs[0], loop))) return false;
    for (int i = 0; i < node->input_count; i++) {
        const ValueFacts *from = inner_operand(regions, node, i);
        if (from && from->loop != operand_axis(regions->arena, node, loop, i)) return false;
    }
    return true;
}

bool assign_loops(const Regions *regions, const Region *region, int axis) {
    const NodeVec *members = &region->members;
    for (int i = 0; i < members->count; i++)
        facts_of(regions, members->at[i]->results[0])->loop = i ? NO_LOOP : axis;
    for (int known = 1, before = 0; known > before && known < members->count;) {
        before = known;
        known = 0;
        for (int i = 0; i < members->count; i++)
            for (int operand = 0; operand < members->at[i]->input_count; operand++)
                spread_loop(regions, members->at[i], operand);
        for (int i = 0; i < members->count; i++)
            known += facts_of(regions, members->at[i]->results[0])->loop != NO_LOOP;
    }
    for (int i = 0; i < members->count; i++)
        if (!loop_fits(regions, members->at[i])) return false;
    return true;
}

/* ---- Stages */

typedef struct Planner {
    const Regions *regions;
    StageVec stages;
    Stage open;
    int early_followers; /* those before the last exit so far */
    Map waiting;         /* the values that need the open stage */
} Planner;

static void close_stage(Planner *p) {
    p->open.followers.count = p->early_followers;
    if (p->open.exits.count) VEC_PUSH(p->regions->arena, &p->stages, p->open);
    *p = (Planner){p->regions, p->stages};
}

static bool is_member(const Regions *regions, const Region *region, const Node *node) {
    const Value *value = node->result_count == 1 ? node->results[0] : NULL;
    return value && value->id < regions->value_count && facts_of(regions, value)->region == region &&
           facts_of(regions, value)->role;
}

static bool has_to_wait(const Planner *p, const Node *node, bool member) {
    for (int i = 0; i < node->input_count; i++)
        if (map_get_pointer(&p->waiting, node->inputs[i]) && !(member && inner_operand(p->regions, node, i)))
            return true;
    return false;
}

static void keep_waiting(Planner *p, NodeVec *list, Node *node) {
    VEC_PUSH(p->regions->arena, list, node);
    for (int i = 0; i < node->result_count; i++)
        map_put_pointer(p->regions->arena, &p->waiting, node->results[i], node);
}

StageVec plan_stages(const Regions *regions, const Region *region) {
    Planner p = {regions};
    int left = region->members.count;
    for (Node *node = region->members.at[0]->parent->first; node && left; node = node->next) {
        bool member = is_member(regions, region, node), waits = has_to_wait(&p, node, member);
        /* A block may read anything, and a node without a result may bind a symbol, so neither is moved. */
        if (node->block_count || (waits && (member || node->result_count == 0)))
            close_stage(&p);
        else if (waits)
            keep_waiting(&p, &p.open.followers, node);
        left -= member;
        if (!member || !is_exit(regions, node)) continue;
        keep_waiting(&p, &p.open.exits, node);
        p.early_followers = p.open.followers.count;
    }
    close_stage(&p);
    return p.stages;
}
