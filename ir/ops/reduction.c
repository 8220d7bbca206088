/* Reductions and running sums. */
#include "ir/ops/infer.h"

static bool infer_reduction(Inference *inference, unsigned classes) {
    if (!infer_one_dtype(inference, 0, classes) || !infer_rising_axes(inference)) return false;
    infer_reduced(inference, inference->attrs->axes);
    return true;
}

static bool infer_total(Inference *inference) {
    return infer_reduction(inference, DTYPE_NUMBER);
}

const OpRules reduce_sum_rules = {infer_total};
const OpRules reduce_prod_rules = {infer_total};

static bool infer_extreme(Inference *inference) {
    return infer_reduction(inference, DTYPE_COMPUTABLE);
}

const OpRules reduce_max_rules = {infer_extreme};
const OpRules reduce_min_rules = {infer_extreme};

static bool infer_mean(Inference *inference) {
    return infer_reduction(inference, DTYPE_FLOAT);
}

const OpRules reduce_mean_rules = {infer_mean};

static bool infer_cumsum(Inference *inference) {
    return infer_number_elementwise(inference) && infer_axis(inference);
}

const OpRules cumsum_rules = {infer_cumsum};
