/* Attention whose keys and values are repeated for a group of heads. With the group as an axis of its own,
 * they broadcast instead, and are packed or read once for the whole group. */
#include "ir/passes/match.h"

enum { QUERY, KEY, VALUE, MASK };
enum { HEADS = -3, GROUPS = -4 /* once the heads are split */ };

/* [..., groups, 1, keys, features], if `x` is that with each group repeated for its heads; or NULL. */
static Value *before_repeating(Builder *b, const Value *x) {
    const Node *merge = fitting_source(b, x, OP_RESHAPE);
    const Node *repeat = merge ? fitting_source(b, merge->inputs[0], OP_BROADCAST) : NULL;
    int rank = rank_of(x);
    if (!repeat || rank < 3 || rank_of(repeat->inputs[0]) != rank + 1) return NULL;
    Type unrepeated = repeat->results[0]->type;
    unrepeated.dims[rank + 1 + HEADS] = dim_const(1);
    bool merges_heads = dims_equal((Dims){x->type.dims, rank - 3}, (Dims){unrepeated.dims, rank - 3}) &&
                        dims_equal((Dims){x->type.dims + rank - 2, 2}, (Dims){unrepeated.dims + rank - 1, 2});
    return merges_heads && type_equal(&unrepeated, &repeat->inputs[0]->type) ? repeat->inputs[0] : NULL;
}

static Value *split_heads(Builder *b, Value *x, Dim groups) {
    if (!x || rank_of(x) < 3) return x;
    int axis = rank_of(x) + HEADS;
    if (dim_is(dim_of(x, axis), 1)) return build_unsqueeze(b, x, axis);
    Dim shape[TJ_MAX_RANK];
    for (int i = 0; i < rank_of(x); i++)
        shape[i + (i > axis)] = dim_of(x, i);
    shape[axis] = groups;
    shape[axis + 1] = dim_div(builder_arena(b), dim_of(x, axis), groups);
    return build_reshape(b, x, (Dims){shape, rank_of(x) + 1});
}

static void group_one_attention(void *user, Builder *b, Node *node) {
    (void)user;
    if (node->op != OP_ATTENTION || rank_of(node->results[0]) == TJ_MAX_RANK || !node_always_fits(b, node))
        return;
    /* A gradient reads the keys too, and may share the scores. */
    if (node->inputs[KEY]->uses > 1) return;
    Value *key = before_repeating(b, node->inputs[KEY]), *value = before_repeating(b, node->inputs[VALUE]);
    Dim heads = dim_of(node->inputs[KEY], HEADS), groups = dim_of(key, GROUPS);
    if (!key || !value || !dim_is_const(heads) || heads.constant < 2 || !dim_is_const(groups) ||
        !dim_equal(groups, dim_of(value, GROUPS)) || !dim_equal(heads, dim_of(node->inputs[QUERY], HEADS)))
        return;
    Value *query = split_heads(b, node->inputs[QUERY], groups),
          *mask = split_heads(b, node_input(node, MASK), groups);
    Value *grouped = build(b, OP_ATTENTION, VALUES(query, key, value, mask), node->attrs);
    replace_keeping_uses(node->results[0], build_reshape(b, grouped, dims_of(node->results[0])));
}

bool group_heads(Graph *graph, const PassOptions *options) {
    return run_recognizer(graph, options, group_one_attention);
}
