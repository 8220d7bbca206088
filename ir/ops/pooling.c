/* Pooling over sliding windows. */
#include "ir/ops/infer.h"

static bool infer_pool(Inference *inference, unsigned classes) {
    const Type *x = inference->inputs[0];
    int count = x->rank - 2;
    /* The windows of the decomposition take an axis each. */
    if (!infer_one_dtype(inference, 0, classes) ||
        !infer_rank(inference, "input", x, 3, TJ_MAX_RANK / 2 + 1) || !infer_window(inference, count) ||
        !infer_window_steps(inference, count, 2 * count))
        return false;
    Type *result = &inference->results[0];
    *result = *x;
    for (int i = 0; i < count; i++)
        if (!infer_window_count(inference, i, count, x->dims[2 + i],
                                dim_const(inference->attrs->window.at[i]), &result->dims[2 + i]))
            return false;
    return true;
}

static bool infer_max_pool(Inference *inference) {
    return infer_pool(inference, DTYPE_NUMBER);
}

const OpRules max_pool_rules = {infer_max_pool};

static bool infer_avg_pool(Inference *inference) {
    return infer_pool(inference, DTYPE_FLOAT);
}

const OpRules avg_pool_rules = {infer_avg_pool};
