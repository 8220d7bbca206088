/* Batch, group, layer and RMS norm. */
#include "ir/ops/infer.h"

#include <inttypes.h>

static const char *const roles[] = {"the input", "the scale", "the bias", "the mean", "the variance"};

static bool infer_norm(Inference *inference) {
    tj_dtype dtype = inference->inputs[0]->dtype;
    if (!infer_dtype_in(inference, roles[0], dtype, DTYPE_FLOAT)) return false;
    if (!(inference->attrs->epsilon >= 0))
        return infer_fail(inference, "epsilon must not be negative, but is %g", inference->attrs->epsilon);
    for (int i = 1; i < inference->input_count; i++)
        if (inference->inputs[i]->dtype != dtype_widened(dtype) &&
            !infer_dtype_is(inference, roles[i], inference->inputs[i], dtype))
            return false;
    inference->results[0] = *inference->inputs[0];
    return true;
}

static bool infer_channel_norm(Inference *inference) {
    const Type *x = inference->inputs[0];
    if (!infer_norm(inference) || !infer_rank(inference, "input", x, 2, TJ_MAX_RANK)) return false;
    for (int i = 1; i < inference->input_count; i++)
        if (!infer_vector(inference, roles[i], i, x->dims[1])) return false;
    return true;
}

const OpRules batch_norm_rules = {infer_channel_norm};

static bool infer_batch_norm_training(Inference *inference) {
    if (!infer_channel_norm(inference)) return false;
    inference->results[1] = type_make(inference->inputs[1]->dtype, DIMS(inference->inputs[0]->dims[1]));
    inference->results[2] = inference->results[1];
    inference->result_count = 3;
    return true;
}

const OpRules batch_norm_training_rules = {infer_batch_norm_training};

static bool infer_group_norm(Inference *inference) {
    const Type *x = inference->inputs[0];
    int64_t groups = inference->attrs->groups;
    if (groups < 0) return infer_fail(inference, "groups must be positive, not %" PRId64, groups);
    /* The groups of the decomposition take an axis. */
    if (!infer_channel_norm(inference) || !infer_rank(inference, "input", x, 2, TJ_MAX_RANK - 1))
        return false;
    Dim rest = groups ? dim_mod(inference->arena, x->dims[1], dim_const(groups)) : dim_const(0);
    return REQUIRE(inference, rest, EQUAL, dim_const(0),
                   "the channels of %s do not divide into %" PRId64 " groups", SHAPE_TEXT(x), groups);
}

const OpRules group_norm_rules = {infer_group_norm};

static bool infer_layer_norm(Inference *inference) {
    if (!infer_norm(inference) || !infer_axis(inference)) return false;
    for (int i = 1; i < inference->input_count; i++)
        if (!infer_broadcasts_to(inference, roles[i], inference->inputs[i], type_dims(inference->inputs[0])))
            return false;
    return true;
}

const OpRules layer_norm_rules = {infer_layer_norm};
const OpRules rms_norm_rules = {infer_layer_norm};
