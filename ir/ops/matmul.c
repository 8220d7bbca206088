/* Matrix products: matmul and linear. */
#include "ir/ops/infer.h"

static bool infer_matmul(Inference *inference) {
    const Type *x = inference->inputs[0], *y = inference->inputs[1];
    if (!infer_one_dtype(inference, 0, DTYPE_NUMBER) ||
        !infer_rank(inference, "operand", x, 2, TJ_MAX_RANK) ||
        !infer_rank(inference, "operand", y, 2, TJ_MAX_RANK) ||
        !REQUIRE(inference, x->dims[x->rank - 1], EQUAL, y->dims[y->rank - 2],
                 "%s cannot be multiplied by %s", SHAPE_TEXT(x), SHAPE_TEXT(y)))
        return false;
    Type *result = &inference->results[0];
    *result = type_make(x->dtype, (Dims){x->dims, x->rank - 2});
    if (!infer_broadcast(inference, result, (Dims){y->dims, y->rank - 2})) return false;
    result->dims[result->rank++] = x->dims[x->rank - 2];
    result->dims[result->rank++] = y->dims[y->rank - 1];
    return true;
}

const OpRules matmul_rules = {infer_matmul};

static bool infer_linear(Inference *inference) {
    const Type *x = inference->inputs[0], *weight = inference->inputs[1];
    if (!infer_one_dtype(inference, 0, DTYPE_NUMBER) || !infer_rank(inference, "input", x, 1, TJ_MAX_RANK) ||
        !infer_rank(inference, "weight", weight, 2, 2))
        return false;
    inference->results[0] = *x;
    inference->results[0].dims[x->rank - 1] = weight->dims[0];
    return REQUIRE(inference, x->dims[x->rank - 1], EQUAL, weight->dims[1],
                   "input %s does not match weight %s", SHAPE_TEXT(x), SHAPE_TEXT(weight)) &&
           infer_vector(inference, "the bias", 2, weight->dims[0]);
}

const OpRules linear_rules = {infer_linear};
