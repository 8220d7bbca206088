/* Softmax, its logarithm, and attention. */
#include "ir/ops/formula.h"
#include "ir/ops/infer.h"

#include <math.h>

static bool infer_softmax(Inference *inference) {
    return infer_float_elementwise(inference) && infer_axis(inference);
}

static Value *sum_along(Builder *b, Value *x, int64_t axis) {
    return build_reduce(b, OP_REDUCE_SUM, x, INTS(axis), true);
}

static bool decompose_softmax(Builder *b, const Node *node, Value **results) {
    int64_t axis = node->attrs->axis;
    Value *x = build_widened(b, node->inputs[0]);
    Value *shifted = build_sub(b, x, build_reduce(b, OP_REDUCE_MAX, x, INTS(axis), true));
    Value *powers = build_unary(b, OP_EXP, shifted), *total = sum_along(b, powers, axis);
    Value *y = node->op == OP_SOFTMAX ? build_mul(b, powers, build_from(b, OP_DIV, 1, total))
                                      : build_sub(b, shifted, build_unary(b, OP_LOG, total));
    return give_results(b, node, VALUES(y), results);
}

static Value *softmax_chain(Builder *b, Value *y, Value *g, int64_t axis) {
    return build_mul(b, y, build_sub(b, g, sum_along(b, build_mul(b, g, y), axis)));
}

static bool softmax_gradient(Backward *backward) {
    Value *y = wide_result(backward), *g = wide_gradient(backward);
    return give_gradients(backward, VALUES(softmax_chain(backward->b, y, g, backward->node->attrs->axis)));
}

const OpRules softmax_rules = {infer_softmax, decompose_softmax, softmax_gradient};

static bool log_softmax_gradient(Backward *backward) {
    Builder *b = backward->b;
    Value *g = wide_gradient(backward), *probabilities = build_unary(b, OP_EXP, wide_result(backward));
    Value *total = sum_along(b, g, backward->node->attrs->axis);
    return give_gradients(backward, VALUES(build_sub(b, g, build_mul(b, probabilities, total))));
}

const OpRules log_softmax_rules = {infer_softmax, decompose_softmax, log_softmax_gradient};

enum { QUERY, KEY, VALUE, MASK };

static bool infer_attention(Inference *inference) {
    const Type *query = inference->inputs[QUERY], *key = inference->inputs[KEY],
               *value = inference->inputs[VALUE];
    if (!infer_dtype_in(inference, "the query", query->dtype, DTYPE_FLOAT) ||
        !infer_dtype_is(inference, "the key", key, query->dtype) ||
        !infer_dtype_is(inference, "the value", value, query->dtype) ||
        !infer_rank(inference, "query", query, 2, TJ_MAX_RANK) ||
        !infer_rank(inference, "key", key, 2, TJ_MAX_RANK) ||
        !infer_rank(inference, "value", value, 2, TJ_MAX_RANK))
        return false;
    Dim keys = key->dims[key->rank - 2];
    Type *result = &inference->results[0];
    *result = type_make(query->dtype, (Dims){query->dims, query->rank - 2});
    if (!REQUIRE(inference, query->dims[query->rank - 1], EQUAL, key->dims[key->rank - 1],
                 "query %s does not match key %s", SHAPE_TEXT(query), SHAPE_TEXT(key)) ||
        !REQUIRE(inference, keys, EQUAL, value->dims[value->rank - 2], "key %s does not match value %s",
                 SHAPE_TEXT(key), SHAPE_TEXT(value)) ||
        !infer_broadcast(inference, result, (Dims){key->dims, key->rank - 2}) ||
        !infer_broadcast(inference, result, (Dims){value->dims, value->rank - 2}))
        return false;
    result->dims[result->rank++] = query->dims[query->rank - 2];
    Type scores = *result;
    scores.dims[scores.rank++] = keys;
    result->dims[result->rank++] = value->dims[value->rank - 1];
    const Type *mask = inference->input_count > MASK ? inference->inputs[MASK] : NULL;
    return !mask || ((mask->dtype == dtype_widened(query->dtype) ||
                      infer_dtype_is(inference, "the mask", mask, query->dtype)) &&
                     infer_broadcasts_to(inference, "mask", mask, type_dims(&scores)));
}

static Value *transposed(Builder *b, Value *x) {
    return build_swap_axes(b, x, -1, -2);
}

/* How much each query attends to each key, widened, since scores overflow half precision easily. */
static Value *attention_weights(Builder *b, const Node *node) {
    Value *query = node->inputs[QUERY], *key = node->inputs[KEY];
    Value *scores =
        build_with(b, OP_MUL, build_wide_matmul(b, query, transposed(b, key)), node->attrs->alpha);
    scores = build_add_present(b, scores, build_widened(b, node_input(node, MASK)));
    if (node->attrs->causal) {
        Value *rows = build_iota_along(b, dim_of(query, -2), 0, 2);
        Value *seen = build_binary(b, OP_LESS_EQUAL, build_iota(b, dim_of(key, -2)), rows);
        scores = build_select(b, seen, scores, build_like(b, scores, -INFINITY));
    }
    return build(b, OP_SOFTMAX, VALUES(scores), &(Attrs){.axis = rank_of(scores) - 1});
}

static bool decompose_attention(Builder *b, const Node *node, Value **results) {
    Value *weights = attention_weights(b, node);
    return give_results(b, node, VALUES(build_matmul(b, weights, build_widened(b, node->inputs[VALUE]))),
                        results);
}

static bool attention_gradient(Backward *backward) {
    Builder *b = backward->b;
    Value **gradients = backward->input_gradients;
    Value *weights = attention_weights(b, backward->node), *g = wide_gradient(backward);
    Value *for_weights =
        build_wide_matmul(b, backward->result_gradients[0], transposed(b, backward->node->inputs[VALUE]));
    Value *for_scores = softmax_chain(b, weights, for_weights, -1);
    Value *for_products = build_with(b, OP_MUL, for_scores, backward->node->attrs->alpha);
    if (backward->wanted[QUERY]) gradients[QUERY] = build_matmul(b, for_products, wide_input(backward, KEY));
    if (backward->wanted[KEY])
        gradients[KEY] = build_matmul(b, transposed(b, for_products), wide_input(backward, QUERY));
    if (backward->wanted[VALUE]) gradients[VALUE] = build_matmul(b, transposed(b, weights), g);
    if (backward->node->input_count > MASK) gradients[MASK] = for_scores;
    return builder_ok(b);
}

const OpRules attention_rules = {infer_attention, decompose_attention, attention_gradient};
