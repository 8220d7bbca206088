/* Elementwise functions of one operand. */
#include "ir/ops/infer.h"

static bool infer_detach(Inference *inference) {
    return infer_elementwise(inference, DTYPE_ANY);
}

const OpRules detach_rules = {infer_detach};
const OpRules neg_rules = {infer_number_elementwise};
const OpRules abs_rules = {infer_number_elementwise};
const OpRules sign_rules = {infer_number_elementwise};
const OpRules floor_rules = {infer_float_elementwise};
const OpRules ceil_rules = {infer_float_elementwise};
const OpRules trunc_rules = {infer_float_elementwise};
const OpRules round_rules = {infer_float_elementwise};
const OpRules sqrt_rules = {infer_float_elementwise};
const OpRules rsqrt_rules = {infer_float_elementwise};
const OpRules exp_rules = {infer_float_elementwise};
const OpRules expm1_rules = {infer_float_elementwise};
const OpRules log_rules = {infer_float_elementwise};
const OpRules log1p_rules = {infer_float_elementwise};
const OpRules erf_rules = {infer_float_elementwise};
const OpRules sin_rules = {infer_float_elementwise};
const OpRules cos_rules = {infer_float_elementwise};
const OpRules tan_rules = {infer_float_elementwise};
const OpRules asin_rules = {infer_float_elementwise};
const OpRules acos_rules = {infer_float_elementwise};
const OpRules atan_rules = {infer_float_elementwise};
const OpRules sinh_rules = {infer_float_elementwise};
const OpRules cosh_rules = {infer_float_elementwise};
const OpRules tanh_rules = {infer_float_elementwise};
const OpRules asinh_rules = {infer_float_elementwise};
const OpRules acosh_rules = {infer_float_elementwise};
const OpRules atanh_rules = {infer_float_elementwise};
