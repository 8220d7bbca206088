/* f(take(table, indices)) is take(f(table), indices) for any f that treats each row alike and alone. With a
 * small vocabulary, such as characters or phonemes, the layers after an embedding then run on each of its
 * rows once; and on constant weights, only before the first call. */
#include "ir/passes/match.h"

enum { LEAST_LOOKUPS_A_ROW = 2 };

static const Node *lookup_behind(Builder *b, const Value *value) {
    const Node *take = made_by(value, OP_TAKE);
    if (!take || take->parent != b->block || take->attrs->axis != 0) return NULL;
    const Value *table = take->inputs[0];
    if (rank_of(table) != 2 || !type_is_static(&table->type)) return NULL;
    int64_t rows = dim_of(table, 0).constant;
    return rows > 0 && type_static_count(&take->inputs[1]->type) / LEAST_LOOKUPS_A_ROW >= rows ? take : NULL;
}

/* Where the rows of a new table are to be looked up. */
typedef struct Lookup {
    Value *indices;
    bool no_wrap;
} Lookup;

static bool is_alike_for_all_rows(const Value *operand) {
    for (int axis = 0; axis < rank_of(operand) - 1; axis++)
        if (!dim_is(dim_of(operand, axis), 1)) return false;
    return true;
}

static Value *map_table(Builder *b, const Node *node, Lookup *lookup) {
    const Node *takes[3];
    for (int i = 0; i < node->input_count; i++) {
        takes[i] = lookup_behind(b, node->inputs[i]);
        if (!takes[i] && !is_alike_for_all_rows(node->inputs[i])) return NULL;
        if (!takes[i]) continue;
        if (!lookup->indices) lookup->indices = takes[i]->inputs[1];
        lookup->no_wrap |= takes[i]->attrs->no_wrap;
        if (takes[i]->inputs[1] != lookup->indices || rank_of(node->inputs[i]) != rank_of(node->results[0]))
            return NULL;
        for (int j = 0; j < i; j++)
            if (takes[j] && !dim_equal(dim_of(takes[j]->inputs[0], 0), dim_of(takes[i]->inputs[0], 0)))
                return NULL;
    }
    if (!lookup->indices) return NULL;
    Value *inputs[COUNT_OF(takes)];
    for (int i = 0; i < node->input_count; i++) {
        Value *input = node->inputs[i];
        inputs[i] = takes[i] ? takes[i]->inputs[0] : rank_of(input) > 1 ? build_flatten(b, input) : input;
    }
    return build(b, node->op, (Values){inputs, node->input_count}, node->attrs);
}

static Value *multiply_table(Builder *b, const Node *node, Lookup *lookup) {
    const Node *take = lookup_behind(b, node->inputs[0]);
    if (!take || rank_of(node->inputs[1]) != 2) return NULL;
    *lookup = (Lookup){take->inputs[1], take->attrs->no_wrap};
    return build(b, OP_MATMUL, VALUES(take->inputs[0], node->inputs[1]), node->attrs);
}

/* A loop over a sequence of looked-up rows can look each step's up itself. */
static Value *select_indices(Builder *b, const Node *node, Lookup *lookup) {
    const Node *take = made_by(node->inputs[0], OP_TAKE);
    if (!take || take->attrs->axis != 0 || node->attrs->axis != 0 || rank_of(take->inputs[1]) == 0 ||
        take->parent == b->block)
        return NULL;
    Value *indices = build(b, OP_TAKE, VALUES(take->inputs[1], node->inputs[1]), node->attrs);
    *lookup = (Lookup){indices, take->attrs->no_wrap};
    return take->inputs[0];
}

static void postpone_lookup(void *user, Builder *b, Node *node) {
    (void)user;
    Value *(*make_table)(Builder *, const Node *, Lookup *) = op_is(node->op, OP_ELEMENTWISE) ? map_table
                                                              : node->op == OP_MATMUL         ? multiply_table
                                                              : node->op == OP_TAKE           ? select_indices
                                                                                              : NULL;
    /* Integer arithmetic could fail on a row that is never looked up. */
    if (!make_table || !holds_floats(node->results[0])) return;
    Lookup lookup = {0};
    Value *table = make_table(b, node, &lookup);
    if (!table) return;
    Attrs attrs = {.no_wrap = lookup.no_wrap};
    value_replace(node->results[0], build(b, OP_TAKE, VALUES(table, lookup.indices), &attrs));
}

bool postpone_lookups(Graph *graph, const PassOptions *options) {
    (void)options;
    return graph_rewrite(graph, postpone_lookup, NULL);
}
