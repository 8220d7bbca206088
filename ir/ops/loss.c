/* The classification losses. */
#include "ir/ops/infer.h"

static bool infer_class_loss(Inference *inference) {
    const Type *x = inference->inputs[0], *target = inference->inputs[1];
    if (!infer_dtype_in(inference, "the input", x->dtype, DTYPE_FLOAT) ||
        !infer_rank(inference, "input", x, 2, TJ_MAX_RANK) || !infer_mode(inference, MODES("sum", "mean")) ||
        !infer_dtype_is(inference, "the target", target, TJ_INT64))
        return false;
    infer_reduced(inference, INTS(1));
    if (!infer_shape_is(inference, "the target", target, type_dims(&inference->results[0])) ||
        !REQUIRE(inference, dim_const(1), AT_MOST, x->dims[1], "input %s has no classes", SHAPE_TEXT(x)))
        return false;
    if (inference->attrs->mode) inference->results[0] = type_scalar(x->dtype);
    return inference->input_count < 3 ||
           (infer_dtype_is(inference, "the class weight", inference->inputs[2], x->dtype) &&
            infer_vector(inference, "the class weight", 2, x->dims[1]));
}

const OpRules nll_loss_rules = {infer_class_loss};
const OpRules cross_entropy_rules = {infer_class_loss};
