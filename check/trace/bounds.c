/* Carrying bounds from op to op, through decompositions, branches and loops. */
#include "check/trace/bounds.h"

typedef struct Tracked {
    bool wanted;
    Bound bound;
    Bound next;   /* worked out, for when the interpreter defines the value */
    Text stacked; /* of a loop's stacked result: the bounds of each iteration */
} Tracked;

typedef struct Tracker {
    const BoundedRun *how;
    const Graph *graph;
    const Bound *inputs; /* may be NULL */
    Tracked *values;     /* by id */
} Tracker;

static bool track(Env *env, const Graph *graph, const Call *call, const BoundedRun *how, const Bound *inputs,
                  Bound *outputs);

static void set_bound(Bound *to, Bound from) {
    array_retain(from.size);
    array_release(to->size);
    *to = from;
}

/* Under a tolerance, the error of a contraction goes by its terms alone, so most of a network needs no
 * bounds.
 */
static void find_wanted(Tracker *tracker, const Block *block, const bool *results) {
    Tracked *values = tracker->values;
    bool rounding = tracker->how->tolerance == ROUNDING_ONLY;
    for (int i = 0; i < block->results.count; i++)
        values[block->results.at[i]->id].wanted |= !results || results[i];
    FOR_EACH_NODE_REVERSE (node, block) {
        bool wanted = false;
        for (int i = 0; i < node->result_count; i++) {
            int id = node->results[i]->id;
            values[id].wanted |= rounding || (tracker->how->wanted && tracker->how->wanted[id]);
            wanted |= values[id].wanted;
        }
        for (int i = 0; i < node->block_count; i++)
            find_wanted(tracker, node->blocks[i], NULL);
        for (int i = 0; wanted && !op_sums_products(node->op) && i < node->input_count; i++)
            values[node->inputs[i]->id].wanted = true;
    }
}

static void bound_by_parts(Env *env, const RunOp *run, const Bound *operands, const BoundedRun *how,
                           Bound *bounds) {
    AUTO_RELEASE Graph *parts =
        decomposition_graph(env, run->op, run->attrs, run->operands, run->operand_count);
    Array *results[MAX_OP_RESULTS] = {0};
    if (parts) track(env, parts, &(Call){run->operands, results}, how, operands, bounds);
    for (int i = 0; i < run->result_count; i++)
        array_release(results[i]);
}

static bool see_op(void *user, Env *env, const Node *node, const Attrs *attrs, Array *const *operands,
                   Array *const *results) {
    Tracker *tracker = user;
    bool wanted = false, has_floats = false, wanted_results[MAX_OP_RESULTS];
    for (int i = 0; i < node->result_count; i++) {
        wanted_results[i] = tracker->values[node->results[i]->id].wanted;
        wanted |= wanted_results[i];
        has_floats |= dtype_is(results[i]->dtype, DTYPE_FLOAT) && results[i]->count > 0;
    }
    bool by_parts = op_is_bounded_by_parts(node->op);
    if (!wanted || node->input_count == 0 || (by_parts && !has_floats)) return true;
    Bound *given = ENV_NEW(env, Bound, node->input_count), found[MAX_OP_RESULTS] = {{0}};
    if (!given) return false;
    for (int i = 0; i < node->input_count; i++)
        given[i] = tracker->values[node->inputs[i]->id].bound;
    RunOp run = {node->op, attrs, operands, results, node->input_count, node->result_count};
    BoundedRun parts = {tracker->how->tolerance, .wanted_outputs = wanted_results};
    if (by_parts) bound_by_parts(env, &run, given, &parts, found);
    for (int i = 0; i < node->result_count; i++) {
        if (!by_parts) found[i] = op_bound(env, &run, given, i, tracker->how->tolerance);
        set_bound(&tracker->values[node->results[i]->id].next, found[i]);
        array_release(found[i].size);
    }
    env_free(env, given);
    return !env_failed(env);
}

static void stack_bound(Tracked *result, Bound bound, const Array *array) {
    static const double exact = 0;
    if (bound.size && array->count) text_append(&result->stacked, bound.size->data, array_bytes(bound.size));
    for (int64_t i = 0; !bound.size && i < array->count; i++)
        text_append(&result->stacked, (const char *)&exact, sizeof exact);
    result->next.products = bound.products;
    if (bound.roundings > result->next.roundings) result->next.roundings = bound.roundings;
}

static bool see_block_end(void *user, Env *env, const Block *block, Array *const *held) {
    Tracked *values = ((Tracker *)user)->values;
    const Node *owner = block->owner;
    bool loop = owner->op == OP_LOOP;
    for (int i = 0; i < owner->result_count; i++) {
        int id = block->results.at[i + loop]->id;
        Tracked *result = &values[owner->results[i]->id];
        bool stacked = loop && i >= owner->input_count - 2;
        if (stacked && result->wanted && dtype_is(held[id]->dtype, DTYPE_FLOAT | DTYPE_COMPLEX))
            stack_bound(result, values[id].bound, held[id]);
        if (!stacked) set_bound(&result->next, values[id].bound);
        if (!stacked && loop) set_bound(&values[block->parameters.at[1 + i]->id].next, values[id].bound);
    }
    return !env_failed(env);
}

static void begin_loop(Tracker *tracker, const Block *body) {
    for (int i = 1; i < body->parameters.count; i++)
        set_bound(&tracker->values[body->parameters.at[i]->id].next,
                  tracker->values[body->owner->inputs[1 + i]->id].bound);
}

static bool see_value(void *user, Env *env, const Value *value, Array *array) {
    Tracker *tracker = user;
    Tracked *tracked = &tracker->values[value->id];
    bool is_input = !value->node && value->block == tracker->graph->body;
    if (is_input && tracker->inputs) set_bound(&tracked->next, tracker->inputs[value->index]);
    if (!value->node && !is_input && value->index == 0 && array_int(array, 0) == 0)
        begin_loop(tracker, value->block);
    if (tracked->stacked.length) {
        tracked->next.size =
            array_from(env, TJ_FLOAT64, array->rank, array->shape, text_string(&tracked->stacked));
        text_free(&tracked->stacked);
        tracked->stacked = (Text){.env = env};
    }
    set_bound(&tracked->bound, tracked->next);
    set_bound(&tracked->next, (Bound){0});
    if (env_failed(env)) return false;
    return !tracker->how->see || tracker->how->see(tracker->how->user, env, value, array, &tracked->bound);
}

static void forget_value(void *user, const Value *value) {
    set_bound(&((Tracker *)user)->values[value->id].bound, (Bound){0});
}

static bool track(Env *env, const Graph *graph, const Call *call, const BoundedRun *how, const Bound *inputs,
                  Bound *outputs) {
    Tracker tracker = {how, graph, inputs, ENV_NEW(env, Tracked, graph->value_count)};
    if (!tracker.values) return false;
    for (int id = 0; id < graph->value_count; id++)
        tracker.values[id].stacked.env = env;
    find_wanted(&tracker, graph->body, how->wanted_outputs);
    bool ran = interpret_graph(env, graph, call,
                               &(Observer){see_value, &tracker, see_op, see_block_end, forget_value});
    for (int i = 0; ran && i < graph->outputs.count; i++)
        set_bound(&outputs[i], tracker.values[graph->body->results.at[i]->id].bound);
    for (int id = 0; id < graph->value_count; id++) {
        array_release(tracker.values[id].bound.size);
        array_release(tracker.values[id].next.size);
        text_free(&tracker.values[id].stacked);
    }
    env_free(env, tracker.values);
    return ran;
}

bool interpret_with_bounds(Env *env, const Graph *graph, const Call *call, const BoundedRun *how,
                           Array **output_bounds) {
    Bound *outputs = ENV_NEW(env, Bound, graph->outputs.count);
    bool ran = outputs && track(env, graph, call, how, NULL, outputs);
    for (int i = 0; ran && i < graph->outputs.count; i++)
        output_bounds[i] = outputs[i].size;
    env_free(env, outputs);
    return ran;
}
