/* Softmax, its logarithm, and attention. */
#include "ir/ops/infer.h"

static bool infer_softmax(Inference *inference) {
    return infer_float_elementwise(inference) && infer_axis(inference);
}

const OpRules softmax_rules = {infer_softmax};
const OpRules log_softmax_rules = {infer_softmax};

static bool infer_attention(Inference *inference) {
    const Type *query = inference->inputs[0], *key = inference->inputs[1], *value = inference->inputs[2];
    if (!infer_one_dtype(inference, 0, DTYPE_FLOAT) ||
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
    return inference->input_count < 4 ||
           infer_broadcasts_to(inference, "mask", inference->inputs[3], type_dims(&scores));
}

const OpRules attention_rules = {infer_attention};
