/* take(widen(table), indices) is widen(take(table, indices)). A constant is otherwise widened whole before
 * the first call, and kept so, although a call reads only a few of its rows. */
#include "ir/passes/match.h"

enum { MOST_DEPTH = 8 };

static bool is_decoding(const Node *node) {
    return node->op == OP_CAST || node->op == OP_BITCAST || node->op == OP_MUL || node->op == OP_SUB ||
           node->op == OP_AND || node->op == OP_XOR;
}

/* Whether it is decoded from a constant of as many elements in fewer bytes each. */
static bool has_narrow_source(const Value *value, const Value *table, int depth) {
    const Node *node = value->node;
    if (!node || depth == MOST_DEPTH || !dims_equal(dims_of(value), dims_of(table))) return false;
    if (node->op == OP_CONSTANT) return tj_dtype_size(dtype_of(value)) < tj_dtype_size(dtype_of(table));
    if (!is_decoding(node)) return false;
    for (int i = 0; i < node->input_count; i++)
        if (!type_is_static(type_of(node->inputs[i]))) return false;
    for (int i = 0; i < node->input_count; i++)
        if (has_narrow_source(node->inputs[i], table, depth + 1)) return true;
    return false;
}

static Value *rows_of(Builder *b, Value *value, const Node *take, int depth) {
    const Value *table = take->inputs[0];
    const Node *node = value->node;
    if (rank_of(value) < rank_of(table)) return value;
    if (!dim_equal(dim_of(value, 0), dim_of(table, 0))) return build_squeeze(b, value, 0);
    if (!has_narrow_source(value, table, depth) || !is_decoding(node))
        return build(b, OP_TAKE, VALUES(value, take->inputs[1]), take->attrs);
    Value *inputs[2];
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = rows_of(b, node->inputs[i], take, depth + 1);
    return build(b, node->op, (Values){inputs, node->input_count}, node->attrs);
}

static void widen_rows(void *user, Builder *b, Node *node) {
    (void)user;
    if (node->op == OP_TAKE && node->attrs->axis == 0 &&
        has_narrow_source(node->inputs[0], node->inputs[0], 0))
        value_replace(node->results[0], rows_of(b, node->inputs[0], node, 0));
}

bool widen_looked_up_rows(Graph *graph, const PassOptions *options) {
    (void)options;
    return graph_rewrite(graph, widen_rows, NULL);
}
