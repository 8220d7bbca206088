/* Scaled dot-product attention. */
#include "ir/ops/formula.h"
#include "ir/ops/infer.h"
#include "ir/ops/softmax.h"

#include <math.h>

enum { QUERY, KEY, VALUE, MASK };
enum { FEW_QUERIES = 8 };

static bool infer_attention(Inference *inference) {
    const Type *query = inference->inputs[QUERY], *key = inference->inputs[KEY],
               *value = inference->inputs[VALUE];
    if (!infer_mode(inference, MODES(MODE_SAFE)) ||
        !infer_dtype_in(inference, "the query", query->dtype, DTYPE_FLOAT) ||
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

double attention_key_scale(tj_dtype dtype, double scale) {
    /* Products of float16 numbers are far from overflowing their float32 sums. */
    if (dtype == TJ_FLOAT16 || !(fabs(scale) > 0x1p-60 && fabs(scale) < 1)) return 1;
    return ldexp(1, ilogb(scale));
}

Value *build_attention_scores(Builder *b, Value *query, Value *key, double scale) {
    double early = attention_key_scale(dtype_of(key), scale);
    /* A pass over many keys would take as long as their product with a few queries. */
    Dim queries = dim_of(query, -2);
    bool few_queries = dim_is_const(queries) && queries.constant < FEW_QUERIES;
    if (early != 1 && few_queries) query = build_with(b, OP_MUL, query, early);
    if (early != 1 && !few_queries) key = build_with(b, OP_MUL, key, early);
    return build_with(b, OP_MUL, build_wide_matmul(b, query, transposed(b, key)), scale / early);
}

Value *build_causal_pattern(Builder *b, Dim queries, Dim keys, Dim lead) {
    Value *last = build_iota_along(b, queries, 0, 2);
    if (!dim_is(lead, 0)) last = build_add(b, last, build_size(b, lead));
    return build_binary(b, OP_LESS_EQUAL, build_iota(b, keys), last);
}

Value *build_masked_scores(Builder *b, Value *scores, Value *mask, bool causal) {
    scores = build_add_present(b, scores, build_widened(b, mask));
    if (!causal) return scores;
    Value *seen = build_causal_pattern(b, dim_of(scores, -2), dim_of(scores, -1), dim_const(0));
    return build_select(b, seen, scores, build_like(b, scores, -INFINITY));
}

/* How much each query attends to each key. */
static Value *attention_weights(Builder *b, const Node *node) {
    const Attrs *attrs = node->attrs;
    Value *scores = build_attention_scores(b, node->inputs[QUERY], node->inputs[KEY], attrs->alpha);
    scores = build_masked_scores(b, scores, node_input(node, MASK), attrs->causal);
    return build(b, OP_SOFTMAX, VALUES(scores), &(Attrs){.axis = rank_of(scores) - 1, .mode = attrs->mode});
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
    Value *for_scores = build_softmax_gradient(b, weights, for_weights, -1);
    Value *for_products = build_with(b, OP_MUL, for_scores, backward->node->attrs->alpha);
    if (backward->wanted[QUERY]) gradients[QUERY] = build_matmul(b, for_products, wide_input(backward, KEY));
    if (backward->wanted[KEY])
        gradients[KEY] = build_matmul(b, transposed(b, for_products), wide_input(backward, QUERY));
    if (backward->wanted[VALUE]) gradients[VALUE] = build_matmul(b, transposed(b, weights), g);
    if (backward->node->input_count > MASK) gradients[MASK] = for_scores;
    return builder_ok(b);
}

const OpRules attention_rules = {infer_attention, decompose_attention, attention_gradient};
