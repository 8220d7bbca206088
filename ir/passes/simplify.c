/* Algebraic simplification: one walk that applies the rules of simplify.h to each node, and to what they
 * make. */
#include "ir/passes/simplify.h"

#include "ir/passes/passes.h"
#include "ir/rewrite.h"

enum { MOST_STEPS = 8 /* for one node */ };

static bool rule_is_for(const Rule *rule, const Node *node, const PassOptions *options) {
    return (rule->op == node->op || op_is(node->op, rule->flags)) &&
           !(rule->changes_rounding && options->exact);
}

static Value *apply_first_rule(Builder *b, const Node *node, const PassOptions *options) {
    const Rule *const tables[] = {arithmetic_rules, movement_rules, padding_rules};
    if (node->result_count != 1 || node->input_count == 0 || node->block_count) return NULL;
    bool fits = node_always_fits(b, node);
    for (int i = 0; i < COUNT_OF(tables); i++) {
        for (const Rule *rule = tables[i]; rule->apply; rule++) {
            if (!rule_is_for(rule, node, options) || !(fits || rule->keeps_checks)) continue;
            Value *simpler = rule->apply(b, node);
            if (simpler) return simpler;
        }
    }
    return NULL;
}

static void simplify_node(void *options, Builder *b, Node *node) {
    int first_new_id = b->graph->value_count;
    Value *simplest = apply_first_rule(b, node, options);
    for (int step = 1; simplest && simplest->id >= first_new_id && step < MOST_STEPS; step++) {
        Value *simpler = apply_first_rule(b, simplest->node, options);
        if (!simpler) break;
        simplest = simpler;
    }
    if (!simplest) return;
    simplest = build_broadcast(b, simplest, dims_of(node->results[0]));
    /* Rules ask whether a value has other readers. */
    if (simplest && simplest->id >= first_new_id) simplest->uses = node->results[0]->uses;
    value_replace(node->results[0], simplest);
}

bool simplify(Graph *graph, const PassOptions *options) {
    graph_count_uses(graph);
    return graph_rewrite(graph, simplify_node, (void *)options);
}
