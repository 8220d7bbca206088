/* Comparisons, and ops on bits. None has a gradient. */
#include "ir/ops/formula.h"
#include "ir/ops/infer.h"

static bool infer_comparison(Inference *inference) {
    if (!infer_elementwise(inference, DTYPE_COMPUTABLE)) return false;
    inference->results[0].dtype = TJ_BOOL;
    return true;
}

const OpRules equal_rules = {infer_comparison};
const OpRules not_equal_rules = {infer_comparison};
const OpRules less_rules = {infer_comparison};
const OpRules less_equal_rules = {infer_comparison};

static bool infer_sign_bit(Inference *inference) {
    if (!infer_float_elementwise(inference)) return false;
    inference->results[0].dtype = TJ_BOOL;
    return true;
}

static bool decompose_sign_bit(Builder *b, const Node *node, Value **results) {
    int width = dtype_bits(dtype_of(node->inputs[0]));
    tj_dtype integer = width == 64 ? TJ_INT64 : width == 32 ? TJ_INT32 : TJ_INT16;
    Value *bits = build(b, OP_BITCAST, VALUES(node->inputs[0]), &(Attrs){.dtype = integer});
    return give_results(b, node, VALUES(build_with(b, OP_LESS, bits, 0)), results);
}

const OpRules sign_bit_rules = {infer_sign_bit, decompose_sign_bit};

static bool infer_bitwise(Inference *inference) {
    return infer_elementwise(inference, DTYPE_INTEGER | DTYPE_BOOL);
}

const OpRules not_rules = {infer_bitwise};
const OpRules and_rules = {infer_bitwise};
const OpRules or_rules = {infer_bitwise};
const OpRules xor_rules = {infer_bitwise};

static bool infer_shift(Inference *inference) {
    return infer_elementwise(inference, DTYPE_INTEGER);
}

const OpRules shift_left_rules = {infer_shift};
const OpRules shift_right_rules = {infer_shift};
