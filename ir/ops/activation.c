/* Activation functions. */
#include "ir/ops/infer.h"

static bool infer_gelu(Inference *inference) {
    return infer_float_elementwise(inference) && infer_mode(inference, MODES("tanh"));
}

const OpRules relu_rules = {infer_number_elementwise};
const OpRules leaky_relu_rules = {infer_float_elementwise};
const OpRules elu_rules = {infer_float_elementwise};
const OpRules sigmoid_rules = {infer_float_elementwise};
const OpRules hard_sigmoid_rules = {infer_float_elementwise};
const OpRules hard_swish_rules = {infer_float_elementwise};
const OpRules silu_rules = {infer_float_elementwise};
const OpRules softplus_rules = {infer_float_elementwise};
const OpRules gelu_rules = {infer_gelu};
