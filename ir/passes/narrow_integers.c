/* Gives the operands of integer products the narrowest dtypes that a kernel multiplies. */
#include "ir/passes/integer_products.h"
#include "ir/passes/match.h"

enum { LEAST_DEPTH = 3, LEAST_GROUP_FILTERS = 17 /* more than the widest vector has lanes */ };

static int left_depth_axis(const Node *node) {
    return node->op == OP_CONV ? 1 : rank_of(node->inputs[0]) - 1;
}

bool suits_integer_product(const Node *node) {
    if (node->op != OP_MATMUL && node->op != OP_LINEAR && node->op != OP_CONV) return false;
    const Value *right = node->inputs[1];
    Dim depth = dim_of(right, node->op == OP_MATMUL ? -2 : 1), filters = dim_of(right, 0);
    if (!dim_is_const(depth) || depth.constant < LEAST_DEPTH ||
        (node->op == OP_CONV && !type_is_static(&right->type)))
        return false;
    int64_t groups = node->op == OP_CONV ? node->attrs->groups : 1;
    return groups <= 1 || (depth.constant % 2 == 0 && filters.constant / groups >= LEAST_GROUP_FILTERS);
}

static Value *narrowed(Builder *b, Value *x, tj_dtype dtype, int depth_axis) {
    if (dim_of(x, depth_axis).constant % 2) {
        Dim before[TJ_MAX_RANK] = {0}, after[TJ_MAX_RANK] = {0};
        after[depth_axis] = dim_const(1);
        x = build(b, OP_PAD, VALUES(x),
                  &(Attrs){.before = {before, rank_of(x)}, .after = {after, rank_of(x)}});
    }
    /* The product then reads a tensor that is narrow already where it lies. */
    const Node *widening = made_by(x, OP_CAST);
    if (widening && dtype_of(widening->inputs[0]) == dtype) return x;
    return build_cast(b, build_cast(b, x, dtype), TJ_INT32);
}

static void narrow_product(void *options, Builder *b, Node *node) {
    if (!suits_integer_product(node) || node->op == OP_LINEAR || dtype_of(node->inputs[0]) != TJ_INT32)
        return;
    Value *left = node->inputs[0], *right = node->inputs[1];
    WholeRange right_range = whole_range(options, right);
    if (!dim_is_const(dim_of(left, left_depth_axis(node))) ||
        !range_fits(whole_range(options, left), TJ_INT16) || !range_fits(right_range, TJ_INT16))
        return;
    left = narrowed(b, left, TJ_INT16, left_depth_axis(node));
    right = narrowed(b, right, range_fits(right_range, TJ_INT8) ? TJ_INT8 : TJ_INT16,
                     node->op == OP_CONV ? 1 : rank_of(right) - 2);
    Value *product = build(b, node->op, VALUES(left, right, node_input(node, 2)), node->attrs);
    if (product) value_replace(node->results[0], product);
}

bool narrow_integer_products(Graph *graph, const PassOptions *options) {
    return graph_rewrite(graph, narrow_product, (void *)options);
}
