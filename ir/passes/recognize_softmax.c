/* Recognises the ops that are built around a softmax: attention, and cross entropy. */
#include "ir/passes/match.h"

#include <math.h>

enum { MOST_SCALINGS = 3 /* of one operand */ };

/* Fusing a node that something else uses would compute it twice, and so would moving it into a loop. */
static const Node *private_source(Builder *b, const Value *value, Op op) {
    const Node *node = value && value->uses <= 1 ? fitting_source(b, value, op) : NULL;
    return node && node->parent == b->block ? node : NULL;
}

static Value *without_scalings(Builder *b, Value *value, double *factor) {
    for (int i = 0; i < MOST_SCALINGS && value->uses <= 1; i++) {
        Value *plain = unscaled(b, value, factor);
        if (!plain) break;
        value = plain;
    }
    return value;
}

/* The product of queries and keys, of which `scores` is a multiple. */
static const Node *product_behind(Builder *b, Value *scores, double *factor) {
    *factor = 1;
    const Node *product = private_source(b, without_scalings(b, scores, factor), OP_MATMUL);
    return product && !product->attrs->dtype ? product : NULL;
}

static Value *build_keys(Builder *b, Value *transposed, double *factor) {
    transposed = without_scalings(b, transposed, factor);
    const Node *transpose = made_by(transposed, OP_TRANSPOSE);
    if (!transpose) return build_swap_axes(b, transposed, -1, -2);
    Ints given = transpose->attrs->axes;
    int64_t axes[TJ_MAX_RANK];
    for (int i = 0; i < given.count; i++)
        axes[i] = given.at[i < given.count - 2 ? i : 2 * given.count - 3 - i];
    return build_transpose(b, without_scalings(b, transpose->inputs[0], factor), (Ints){axes, given.count});
}

/* p, if `weights` is select(p != p, 0, p) and nothing else uses p. PyTorch exports that for wholly masked
 * rows. */
static Value *before_nan_is_zeroed(Builder *b, const Value *weights) {
    const Node *select = private_source(b, weights, OP_SELECT);
    const Node *test = select ? private_source(b, select->inputs[0], OP_NOT_EQUAL) : NULL;
    Value *p = test ? select->inputs[2] : NULL;
    bool zeroes = p && test->inputs[0] == p && test->inputs[1] == p && value_is_number(select->inputs[1], 0);
    return zeroes && p->uses == 3 && type_equal(&p->type, &weights->type) ? p : NULL;
}

/* A softmax row is NaN wholly or not at all, and zeroed it gives the sum of 0 * v. Where a sound row gives
 * NaN, some value is not finite, and that sum is NaN too. */
static Value *build_zeroed_rows(Builder *b, Value *attention, Value *values) {
    Value *zeroed = build_reduce(b, OP_REDUCE_SUM, build_with(b, OP_MUL, values, 0), INTS(-2), true);
    return build_select(b, build_binary(b, OP_NOT_EQUAL, attention, attention), zeroed, attention);
}

/* The op broadcasts a mask to the scores, but not the scores to a mask. A decoder's mask may have a symbol of
 * its own for the number of keys, but with as many values as keys, that can be no other number. */
static bool mask_keeps_shape(const Value *product, const Value *masked, const Value *values) {
    Type expected = masked->type;
    if (dim_equal(dim_of(product, -1), dim_of(values, -2)))
        expected.dims[expected.rank - 1] = dim_of(product, -1);
    return type_equal(&product->type, &expected);
}

/* matmul(softmax(alpha * matmul(q, k') + mask), v), where the factor may be shared out over q, k and the
 * product. Masking by `select` is another function: it hides a NaN that adding a mask lets through. */
static void recognize_one_attention(void *user, Builder *b, Node *node) {
    (void)user;
    if (node->op != OP_MATMUL || node->attrs->dtype) return;
    const Value *unzeroed = before_nan_is_zeroed(b, node->inputs[0]);
    const Node *softmax =
        unzeroed ? made_by(unzeroed, OP_SOFTMAX) : private_source(b, node->inputs[0], OP_SOFTMAX);
    if (!softmax || softmax->parent != node->parent || softmax->attrs->axis != rank_of(node->inputs[0]) - 1)
        return;
    Value *scores = softmax->inputs[0], *mask = NULL;
    Attrs attrs = {.mode = softmax->attrs->mode};
    const Node *product = product_behind(b, scores, &attrs.alpha);
    const Node *sum = scores->uses <= 1 ? made_by(scores, OP_ADD) : NULL;
    for (int side = 0; !product && sum && side < 2; side++) {
        product = product_behind(b, sum->inputs[side], &attrs.alpha);
        mask = sum->inputs[1 - side];
    }
    if (!product || !mask_keeps_shape(product->results[0], scores, node->inputs[1])) return;
    Value *queries = without_scalings(b, product->inputs[0], &attrs.alpha);
    Value *keys = build_keys(b, product->inputs[1], &attrs.alpha);
    if (!isnormal(attrs.alpha)) return;
    Value *attention = build(b, OP_ATTENTION, VALUES(queries, keys, node->inputs[1], mask), &attrs);
    if (unzeroed) attention = build_zeroed_rows(b, attention, node->inputs[1]);
    if (attention && type_equal(&attention->type, &node->results[0]->type))
        replace_keeping_uses(node->results[0], attention);
}

/* select(any(x != -inf), softmax(x), 0), which is how core ATen spells a softmax whose masked rows are zero.
 */
static void recognize_one_safe_softmax(void *found, Builder *b, Node *node) {
    if (node->op != OP_SELECT || !value_is_number(node->inputs[2], 0)) return;
    const Node *softmax = private_source(b, node->inputs[1], OP_SOFTMAX);
    const Node *any = softmax ? made_by(node->inputs[0], OP_REDUCE_MAX) : NULL;
    const Node *test = any ? made_by(any->inputs[0], OP_NOT_EQUAL) : NULL;
    if (!test || test->inputs[0] != softmax->inputs[0] || !value_is_number(test->inputs[1], -INFINITY) ||
        !any->attrs->keep_dims || any->attrs->axes.count != 1 ||
        any->attrs->axes.at[0] != softmax->attrs->axis ||
        !dims_equal(dims_of(test->results[0]), dims_of(node->inputs[1])) ||
        !type_equal(&node->inputs[1]->type, &node->results[0]->type))
        return;
    Attrs attrs = {.axis = softmax->attrs->axis, .mode = MODE_SAFE};
    replace_keeping_uses(node->results[0], build(b, OP_SOFTMAX, node_inputs(softmax), &attrs));
    *(bool *)found = true;
}

bool recognize_attention(Graph *graph, const PassOptions *options) {
    if (options->exact) return true;
    bool found = false;
    graph_count_uses(graph);
    /* The test for masked rows reads the scores too, and has to be gone for them to count as private. */
    return graph_rewrite(graph, recognize_one_safe_softmax, &found) &&
           (!found || eliminate_dead_code(graph, options)) &&
           run_recognizer(graph, options, recognize_one_attention);
}

static void recognize_one_loss(void *user, Builder *b, Node *node) {
    (void)user;
    const Node *softmax = node->op == OP_NLL_LOSS ? private_source(b, node->inputs[0], OP_LOG_SOFTMAX) : NULL;
    if (!softmax || softmax->attrs->axis != 1) return;
    Values inputs = VALUES(softmax->inputs[0], node->inputs[1], node_input(node, 2));
    replace_keeping_uses(node->results[0], build(b, OP_CROSS_ENTROPY, inputs, node->attrs));
}

bool recognize_cross_entropy(Graph *graph, const PassOptions *options) {
    return run_recognizer(graph, options, recognize_one_loss);
}
