/* Gradients are linear in the seeds, so what follows from ignored seeds alone adds nothing to them. */
#include "ir/passes/ignore_seeds.h"

#include "ir/compose.h"
#include "ir/control.h"
#include "ir/rewrite.h"

/* The seeds that a value follows from, as bits. */
enum { FROM_USED = 1, FROM_IGNORED = 2 };

static int sources_of_operands(const Graph *graph, const uint8_t *sources, const Node *node) {
    int all = 0;
    for (const Node *inner = node; inner != node->next; inner = node_next_within(inner, graph->body)) {
        for (int i = 0; i < inner->input_count; i++)
            all |= sources[inner->inputs[i]->id];
        for (int i = 0; i < inner->block_count; i++)
            for (int j = 0; j < inner->blocks[i]->results.count; j++)
                all |= sources[inner->blocks[i]->results.at[j]->id];
    }
    return all;
}

/* Such a node has to stay. Its readers are replaced instead. */
static bool may_bind_symbol(const Graph *graph, const Value *result) {
    for (int axis = 0; result->node->block_count && axis < result->type.rank; axis++)
        if (!dim_follows_from_inputs(result->type.dims[axis], graph->body)) return true;
    return false;
}

static void replace_by_zeros(Graph *graph, Value *value, Node *before) {
    Builder b = {.graph = graph, .block = graph->body, .before = before};
    value_replace(value, build_full(&b, dtype_of(value), dims_of(value), 0));
}

bool graph_ignore_seeds(Graph *backward, Values seeds, const bool *is_ignored) {
    SCRATCH_ARENA(scratch, graph_env(backward));
    uint8_t *sources = ARENA_NEW(&scratch, uint8_t, backward->value_count);
    if (!sources) return false;
    ValueVec silent = {0};
    for (int i = 0; i < seeds.count; i++) {
        sources[seeds.at[i]->id] = is_ignored[i] ? FROM_IGNORED : FROM_USED;
        if (is_ignored[i] && seeds.at[i]->uses) VEC_PUSH(&scratch, &silent, seeds.at[i]);
    }
    FOR_EACH_NODE (node, backward->body) {
        int all = sources_of_operands(backward, sources, node);
        for (int i = 0; i < node->result_count; i++) {
            Value *result = node->results[i];
            if (!is_differentiable_value(result)) continue;
            sources[result->id] = (uint8_t)all;
            if (all == FROM_IGNORED && !may_bind_symbol(backward, result))
                VEC_PUSH(&scratch, &silent, result);
        }
    }
    for (int i = 0; i < silent.count; i++)
        replace_by_zeros(backward, silent.at[i],
                         silent.at[i]->node ? silent.at[i]->node : backward->body->first);
    graph_apply_replacements(backward);
    return !env_failed(graph_env(backward));
}
