/* Softmax and its logarithm. */
#include "ir/ops/softmax.h"

#include "ir/ops/formula.h"
#include "ir/ops/infer.h"

#include <float.h>

static bool infer_softmax(Inference *inference) {
    return infer_float_elementwise(inference) && infer_axis(inference) &&
           infer_mode(inference, MODES(MODE_SAFE));
}

static Value *sum_along(Builder *b, Value *x, int64_t axis) {
    return build_reduce(b, OP_REDUCE_SUM, x, INTS(axis), true);
}

static bool decompose_softmax(Builder *b, const Node *node, Value **results) {
    int64_t axis = node->attrs->axis;
    Value *x = build_widened(b, node->inputs[0]);
    Value *highest = build_reduce(b, OP_REDUCE_MAX, x, INTS(axis), true);
    /* The two bounds touch only a line of minus infinities. Any other line has a total of 1 or more. */
    bool safe = node->attrs->mode == MODE_SAFE;
    if (safe) highest = build_with(b, OP_MAX, highest, dtype_of(x) == TJ_FLOAT64 ? -DBL_MAX : -FLT_MAX);
    Value *shifted = build_sub(b, x, highest);
    Value *powers = build_unary(b, OP_EXP, shifted), *total = sum_along(b, powers, axis);
    if (safe) total = build_with(b, OP_MAX, total, FLT_MIN);
    Value *y = node->op == OP_SOFTMAX ? build_mul(b, powers, build_from(b, OP_DIV, 1, total))
                                      : build_sub(b, shifted, build_unary(b, OP_LOG, total));
    return give_results(b, node, VALUES(y), results);
}

Value *build_softmax_gradient(Builder *b, Value *y, Value *g, int64_t axis) {
    return build_mul(b, y, build_sub(b, g, sum_along(b, build_mul(b, g, y), axis)));
}

static bool softmax_gradient(Backward *backward) {
    Value *y = wide_result(backward), *g = wide_gradient(backward);
    return give_gradients(backward,
                          VALUES(build_softmax_gradient(backward->b, y, g, backward->node->attrs->axis)));
}

const OpRules softmax_rules = {infer_softmax, decompose_softmax, softmax_gradient};

static bool log_softmax_gradient(Backward *backward) {
    Builder *b = backward->b;
    Value *g = wide_gradient(backward), *probabilities = build_unary(b, OP_EXP, wide_result(backward));
    Value *total = sum_along(b, g, backward->node->attrs->axis);
    return give_gradients(backward, VALUES(build_sub(b, g, build_mul(b, probabilities, total))));
}

const OpRules log_softmax_rules = {infer_softmax, decompose_softmax, log_softmax_gradient};
