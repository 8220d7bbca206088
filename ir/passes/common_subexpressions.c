/* Common subexpression elimination, by value numbering in one walk. The graph is pure, so two nodes with the
 * same op, attributes and inputs are interchangeable wherever the first is in scope. */
#include "ir/passes/passes.h"
#include "ir/rewrite.h"
#include "support/hash.h"

/* Large constants are hashed by their first bytes only, so many may collide. Comparing each with just the
 * latest few keeps the pass linear. */
enum { MOST_CANDIDATES = 16 };

typedef struct Candidate {
    Node *node;
    struct Candidate *older;
} Candidate;

typedef struct Numbering {
    const PassOptions *options;
    Arena *arena;
    Map candidates; /* by hash */
} Numbering;

static const Value *ordered_input(const Node *node, int index) {
    bool swapped = op_is(node->op, OP_COMMUTATIVE) && node->inputs[0]->id > node->inputs[1]->id;
    return node->inputs[swapped ? 1 - index : index];
}

/* Such a constant is known by where its elements lie. */
static bool is_unreadable(const Numbering *numbering, const Node *node) {
    return node->op == OP_CONSTANT && !pass_may_read(numbering->options, node->results[0]);
}

static uint64_t hash_node(const Numbering *numbering, const Node *node) {
    if (is_unreadable(numbering, node)) return hash_combine(0, (uintptr_t)node->attrs->data->data);
    uint64_t hash = hash_combine(attrs_hash(node->attrs), node->op);
    for (int i = 0; i < node->input_count; i++)
        hash = hash_combine(hash, (uint64_t)ordered_input(node, i)->id);
    return hash;
}

static bool nodes_agree(const Numbering *numbering, const Node *a, const Node *b) {
    if (a->op != b->op || a->input_count != b->input_count) return false;
    if (is_unreadable(numbering, a) && a->attrs->data->data != b->attrs->data->data) return false;
    for (int i = 0; i < a->input_count; i++)
        if (ordered_input(a, i) != ordered_input(b, i)) return false;
    /* Swapped operands can spell the result's extents differently. */
    return (a->result_count == 0 || type_equal(&a->results[0]->type, &b->results[0]->type)) &&
           attrs_equal(a->attrs, b->attrs);
}

static void number_node(void *user, Builder *b, Node *node) {
    (void)b;
    Numbering *numbering = user;
    if (node->block_count) return;
    uint64_t hash = hash_node(numbering, node);
    Candidate *latest = map_get(&numbering->candidates, &hash, sizeof hash), *candidate = latest;
    for (int tried = 0; candidate && tried < MOST_CANDIDATES; tried++, candidate = candidate->older) {
        if (!nodes_agree(numbering, candidate->node, node)) continue;
        if (!block_encloses(candidate->node->parent, node->parent)) {
            /* Its block has ended, so it can serve no later node either. */
            candidate->node = node;
            return;
        }
        for (int i = 0; i < node->result_count; i++)
            value_replace(node->results[i], candidate->node->results[i]);
        node_remove(node);
        return;
    }
    candidate = ARENA_KEEP(numbering->arena, (Candidate){node, latest});
    if (candidate) map_put(numbering->arena, &numbering->candidates, &hash, sizeof hash, candidate);
}

bool eliminate_common_subexpressions(Graph *graph, const PassOptions *options) {
    SCRATCH_ARENA(scratch, graph_env(graph));
    return graph_rewrite(graph, number_node, &(Numbering){options, &scratch});
}
