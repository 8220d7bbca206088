/* The places of extreme values, and sorting. */
#include "ir/ops/infer.h"

static bool infer_arg_extreme(Inference *inference) {
    if (!infer_one_dtype(inference, 0, DTYPE_COMPUTABLE) || !infer_axis(inference)) return false;
    const Type *x = inference->inputs[0];
    int axis = (int)inference->attrs->axis;
    infer_reduced(inference, INTS(axis));
    inference->results[0].dtype = TJ_INT64;
    return REQUIRE(inference, dim_const(1), AT_MOST, x->dims[axis], "axis %d of %s must not be empty", axis,
                   SHAPE_TEXT(x));
}

const OpRules argmax_rules = {infer_arg_extreme};
const OpRules argmin_rules = {infer_arg_extreme};

static bool infer_argsort(Inference *inference) {
    inference->results[0] = type_make(TJ_INT64, type_dims(inference->inputs[0]));
    return infer_one_dtype(inference, 0, DTYPE_COMPUTABLE) && infer_axis(inference);
}

const OpRules argsort_rules = {infer_argsort};
