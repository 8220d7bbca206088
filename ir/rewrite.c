/* Rewriting in place. A replaced value keeps a pointer to its replacement, and users catch up as a walk
 * reaches them, so no use lists are needed. */
#include "ir/rewrite.h"

void value_replace(Value *old, Value *replacement) {
    if (!replacement || replacement == old) return;
    old->replacement = replacement;
    if (!replacement->name) replacement->name = old->name;
}

static Value *latest(Value *value) {
    Value *last = value;
    while (last->replacement)
        last = last->replacement;
    while (value->replacement) {
        Value *next = value->replacement;
        value->replacement = last;
        value = next;
    }
    return last;
}

static void catch_up(Value **values, int count) {
    for (int i = 0; i < count; i++)
        values[i] = latest(values[i]);
}

static bool is_wholly_replaced(const Node *node) {
    for (int i = 0; i < node->result_count; i++)
        if (!node->results[i]->replacement) return false;
    return node->result_count > 0;
}

static bool rewrite_block(Graph *graph, Block *block, NodeRewriter rewriter, void *user) {
    FOR_EACH_NODE (node, block) {
        if (!node->parent) continue;
        catch_up(node->inputs, node->input_count);
        for (int i = 0; i < node->block_count; i++)
            if (!rewrite_block(graph, node->blocks[i], rewriter, user)) return false;
        if (rewriter && !is_wholly_replaced(node)) {
            Builder b = builder_before(graph, node);
            rewriter(user, &b, node);
            if (!builder_ok(&b)) return node_locate(graph_env(graph), node);
        }
        if (is_wholly_replaced(node)) node_remove(node);
    }
    catch_up(block->results.at, block->results.count);
    return true;
}

bool graph_rewrite(Graph *graph, NodeRewriter rewriter, void *user) {
    return !env_failed(graph_env(graph)) && rewrite_block(graph, graph->body, rewriter, user);
}

void graph_apply_replacements(Graph *graph) {
    rewrite_block(graph, graph->body, NULL, NULL);
}
