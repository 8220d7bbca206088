/* Elementwise functions of one operand. */
#include "ir/ops/formula.h"
#include "ir/ops/infer.h"

#include <math.h>

static bool infer_detach(Inference *inference) {
    return infer_elementwise(inference, DTYPE_ANY);
}

const OpRules detach_rules = {infer_detach};

static bool decompose_straight_through(Builder *b, const Node *node, Value **results) {
    return give_results(b, node, VALUES(build_broadcast(b, node->inputs[0], dims_of(node->results[0]))),
                        results);
}

static bool straight_through_gradient(Backward *backward) {
    const char *refusal = backward->node->attrs->message;
    if (refusal && backward->wanted[1])
        return env_fail(builder_env(backward->b), TJ_ERROR_UNSUPPORTED, "%s", refusal);
    return give_gradients(backward, VALUES(NULL, backward->result_gradients[0]));
}

const OpRules straight_through_rules = {infer_float_elementwise, decompose_straight_through,
                                        straight_through_gradient};

/* ---- Steps, whose slope is zero wherever it exists */

const OpRules floor_rules = {infer_float_elementwise};
const OpRules ceil_rules = {infer_float_elementwise};
const OpRules trunc_rules = {infer_float_elementwise};
const OpRules round_rules = {infer_float_elementwise};

static bool decompose_sign(Builder *b, const Node *node, Value **results) {
    Value *x = node->inputs[0];
    Value *otherwise = build_select(b, build_with(b, OP_LESS, x, 0), build_like(b, x, -1), x);
    Value *sign = build_select(b, build_from(b, OP_LESS, 0, x), build_like(b, x, 1), otherwise);
    return give_results(b, node, VALUES(sign), results);
}

static bool sign_gradient(Backward *backward) {
    return give_gradients(backward, NO_VALUES);
}

const OpRules sign_rules = {infer_number_elementwise, decompose_sign, sign_gradient};

/* ---- The others */

static bool decompose_rsqrt(Builder *b, const Node *node, Value **results) {
    Value *root = build_unary(b, OP_SQRT, build_widened(b, node->inputs[0]));
    return give_results(b, node, VALUES(build_from(b, OP_DIV, 1, root)), results);
}

/* 1 - x * x, in the form that is accurate near 1. */
static Value *one_less_square(Builder *b, Value *x) {
    return build_mul(b, build_from(b, OP_SUB, 1, x), build_with(b, OP_ADD, x, 1));
}

static Value *one_plus_square(Builder *b, Value *x) {
    return build_with(b, OP_ADD, build_square(b, x), 1);
}

static Value *negated(Builder *b, Value *x) {
    return build_unary(b, OP_NEG, x);
}

static Value *root(Builder *b, Value *x) {
    return build_unary(b, OP_SQRT, x);
}

/* Near a half the odds are near one, and only their distance from it has all its digits. */
static bool decompose_logit(Builder *b, const Node *node, Value **results) {
    Value *x = build_widened(b, node->inputs[0]), *rest = build_from(b, OP_SUB, 1, x);
    Value *low = build_unary(b, OP_LOG, build_div(b, x, rest));
    Value *high = build_unary(b, OP_LOG1P, build_div(b, build_with(b, OP_SUB, build_add(b, x, x), 1), rest));
    return give_results(b, node, VALUES(build_select(b, build_with(b, OP_LESS, x, 0.25), low, high)),
                        results);
}

/* Outside [0, 1] there is no function, so there is no slope either. */
static Value *logit_chain(Builder *b, Value *x, Value *g) {
    Value *spread = build_mul(b, x, build_from(b, OP_SUB, 1, x));
    return build_select(b, build_with(b, OP_LESS, spread, 0), build_like(b, g, NAN), build_div(b, g, spread));
}

static Value *erf_chain(Builder *b, Value *x, Value *g) {
    return build_mul(b, build_with(b, OP_MUL, g, M_2_SQRTPI),
                     build_unary(b, OP_EXP, negated(b, build_square(b, x))));
}

/* x * x - 1. Unlike the negative of one_less_square it is +0.0 at 1, where the slope of acosh is +inf. */
static Value *square_less_one(Builder *b, Value *x) {
    Value *size = build_unary(b, OP_ABS, x);
    return build_mul(b, build_with(b, OP_SUB, size, 1), build_with(b, OP_ADD, size, 1));
}

/* g * dy/dx, where y = op(x). */
static Value *chain(Builder *b, Op op, Value *x, Value *y, Value *g) {
    switch (op) {
    case OP_NEG: return negated(b, g);
    case OP_ABS: return build_mul(b, g, build_signum(b, x));
    case OP_SQRT: return build_div(b, g, build_with(b, OP_MUL, y, 2));
    case OP_RSQRT: return build_mul(b, build_with(b, OP_MUL, g, -0.5), build_mul(b, y, build_square(b, y)));
    case OP_EXP: return build_mul(b, g, y);
    case OP_EXPM1: return build_mul(b, g, build_with(b, OP_ADD, y, 1));
    case OP_LOG: return build_div(b, g, x);
    case OP_LOG1P: return build_div(b, g, build_with(b, OP_ADD, x, 1));
    case OP_LOG2: return build_div(b, build_with(b, OP_MUL, g, M_LOG2E), x);
    case OP_LOG10: return build_div(b, build_with(b, OP_MUL, g, M_LOG10E), x);
    case OP_LOGIT: return logit_chain(b, x, g);
    case OP_ERF: return erf_chain(b, x, g);
    case OP_ERFC: return negated(b, erf_chain(b, x, g));
    case OP_SIN: return build_mul(b, g, build_unary(b, OP_COS, x));
    case OP_COS: return negated(b, build_mul(b, g, build_unary(b, OP_SIN, x)));
    case OP_TAN: return build_mul(b, g, one_plus_square(b, y));
    case OP_ASIN: return build_div(b, g, root(b, one_less_square(b, x)));
    case OP_ACOS: return negated(b, build_div(b, g, root(b, one_less_square(b, x))));
    case OP_ATAN: return build_div(b, g, one_plus_square(b, x));
    case OP_SINH: return build_mul(b, g, build_unary(b, OP_COSH, x));
    case OP_COSH: return build_mul(b, g, build_unary(b, OP_SINH, x));
    case OP_TANH: return build_mul(b, g, build_from(b, OP_SUB, 1, build_square(b, y)));
    case OP_ASINH: return build_div(b, g, root(b, one_plus_square(b, x)));
    case OP_ACOSH: return build_div(b, g, root(b, square_less_one(b, x)));
    case OP_ATANH: return build_div(b, g, one_less_square(b, x));
    default: return build_fail(b, "%s has no slope", op_name(op));
    }
}

static bool unary_gradient(Backward *backward) {
    Value *x = wide_input(backward, 0), *y = wide_result(backward), *g = wide_gradient(backward);
    /* The cube of a half-precision result has three times its rounding. */
    if (backward->node->op == OP_RSQRT && y != backward->node->results[0])
        y = build_unary(backward->b, OP_RSQRT, x);
    return give_gradients(backward, VALUES(chain(backward->b, backward->node->op, x, y, g)));
}

const OpRules neg_rules = {infer_number_elementwise, NULL, unary_gradient};
const OpRules abs_rules = {infer_number_elementwise, NULL, unary_gradient};
const OpRules rsqrt_rules = {infer_float_elementwise, decompose_rsqrt, unary_gradient};
const OpRules sqrt_rules = {infer_float_elementwise, NULL, unary_gradient};
const OpRules exp_rules = {infer_float_elementwise, NULL, unary_gradient};
const OpRules expm1_rules = {infer_float_elementwise, NULL, unary_gradient};
const OpRules log_rules = {infer_float_elementwise, NULL, unary_gradient};
const OpRules log1p_rules = {infer_float_elementwise, NULL, unary_gradient};
const OpRules erf_rules = {infer_float_elementwise, NULL, unary_gradient};
const OpRules sin_rules = {infer_float_elementwise, NULL, unary_gradient};
const OpRules cos_rules = {infer_float_elementwise, NULL, unary_gradient};
const OpRules tan_rules = {infer_float_elementwise, NULL, unary_gradient};
const OpRules asin_rules = {infer_float_elementwise, NULL, unary_gradient};
const OpRules acos_rules = {infer_float_elementwise, NULL, unary_gradient};
const OpRules atan_rules = {infer_float_elementwise, NULL, unary_gradient};
const OpRules sinh_rules = {infer_float_elementwise, NULL, unary_gradient};
const OpRules cosh_rules = {infer_float_elementwise, NULL, unary_gradient};
const OpRules tanh_rules = {infer_float_elementwise, NULL, unary_gradient};
const OpRules asinh_rules = {infer_float_elementwise, NULL, unary_gradient};
const OpRules acosh_rules = {infer_float_elementwise, NULL, unary_gradient};
const OpRules atanh_rules = {infer_float_elementwise, NULL, unary_gradient};
const OpRules log2_rules = {infer_float_elementwise, NULL, unary_gradient};
const OpRules log10_rules = {infer_float_elementwise, NULL, unary_gradient};
const OpRules erfc_rules = {infer_float_elementwise, NULL, unary_gradient};
const OpRules logit_rules = {infer_float_elementwise, decompose_logit, unary_gradient};
