/* Elementwise arithmetic of several operands. */
#include "ir/ops/infer.h"

static bool infer_extreme(Inference *inference) {
    return infer_elementwise(inference, DTYPE_COMPUTABLE);
}

static bool infer_select(Inference *inference) {
    const Type *const *inputs = inference->inputs;
    Type *result = &inference->results[0];
    *result = *inputs[1];
    return infer_dtype_is(inference, "the condition", inputs[0], TJ_BOOL) &&
           infer_one_dtype(inference, 1, DTYPE_ANY) &&
           infer_broadcast(inference, result, type_dims(inputs[2])) &&
           infer_broadcast(inference, result, type_dims(inputs[0]));
}

const OpRules add_rules = {infer_number_elementwise};
const OpRules sub_rules = {infer_number_elementwise};
const OpRules mul_rules = {infer_number_elementwise};
const OpRules div_rules = {infer_number_elementwise};
const OpRules rem_rules = {infer_number_elementwise};
const OpRules pow_rules = {infer_number_elementwise};
const OpRules floor_div_rules = {infer_number_elementwise};
const OpRules mod_rules = {infer_number_elementwise};
const OpRules clamp_rules = {infer_number_elementwise};
const OpRules atan2_rules = {infer_float_elementwise};
const OpRules min_rules = {infer_extreme};
const OpRules max_rules = {infer_extreme};
const OpRules select_rules = {infer_select};
