/* Ops without inputs: constants, sizes and iota. */
#include "ir/ops/infer.h"

static bool infer_constant(Inference *inference) {
    if (!inference->attrs->data) return infer_fail(inference, "data is missing");
    inference->results[0] = type_of_array(inference->attrs->data);
    return true;
}

const OpRules constant_rules = {infer_constant};

static bool infer_sizes(Inference *inference) {
    int count = inference->attrs->values.count;
    bool vector = inference->attrs->keep_dims;
    inference->results[0] = vector ? type_make(TJ_INT64, DIMS(dim_const(count))) : type_scalar(TJ_INT64);
    return vector || infer_length(inference, "values", count, 1);
}

const OpRules sizes_rules = {infer_sizes};

static bool infer_iota(Inference *inference) {
    Dims shape = inference->attrs->shape;
    if (!infer_length(inference, "shape", shape.count, 1) || !infer_extents(inference, "shape", shape))
        return false;
    inference->results[0] = type_make(TJ_INT64, shape);
    return true;
}

const OpRules iota_rules = {infer_iota};
