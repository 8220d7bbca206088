/* Lowering composite ops to primitives, by the decompositions in the op table. */
#include "ir/passes/passes.h"
#include "ir/rewrite.h"

typedef struct Decomposer {
    bool (*keep)(void *user, const Node *node);
    void *user;
    bool changed;
} Decomposer;

static void decompose_node(void *user, Builder *b, Node *node) {
    Decomposer *decomposer = user;
    const OpRules *rules = op_table[node->op].rules;
    if (!rules->decompose || (decomposer->keep && decomposer->keep(decomposer->user, node))) return;
    Value *results[MAX_OP_RESULTS];
    if (!rules->decompose(b, node, results)) {
        env_locate(builder_env(b), "decomposing %s", op_name(node->op));
        return;
    }
    for (int i = 0; i < node->result_count; i++)
        value_replace(node->results[i], results[i]);
    decomposer->changed = true;
}

/* A decomposition may use other composite ops, but never its own, so this takes a few rounds at most. */
bool graph_decompose(Graph *graph, bool (*keep)(void *user, const Node *node), void *user) {
    Decomposer decomposer = {keep, user};
    do {
        decomposer.changed = false;
        if (!graph_rewrite(graph, decompose_node, &decomposer)) return false;
    } while (decomposer.changed);
    return true;
}
