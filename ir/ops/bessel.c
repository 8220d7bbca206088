/* The modified Bessel functions of the first kind. The others have no gradient, and are formulas in script.
 */
#include "ir/ops/fits.h"
#include "ir/ops/infer.h"

#include <float.h>

enum { FAR = 8, POWER_TERMS = 22 /* which are enough up to there */ };

static bool infer_bessel_i(Inference *inference) {
    if (inference->attrs->count != 0 && inference->attrs->count != 1)
        return infer_fail(inference, "the order must be 0 or 1");
    return infer_mode(inference, MODES(MODE_SCALED)) && infer_float_elementwise(inference);
}

static Value *power_series(Builder *b, Value *x, int order) {
    Value *half = build_with(b, OP_MUL, x, 0.5), *square = build_square(b, half), *sum = build_like(b, x, 1);
    for (int k = POWER_TERMS; k > 0; k--)
        sum = build_with(b, OP_ADD, build_mul(b, sum, build_with(b, OP_MUL, square, 1.0 / (k * (k + order)))),
                         1);
    /* PyTorch's I1 of -0.0 is 0.0. */
    return order ? build_with(b, OP_ADD, build_mul(b, half, sum), 0) : sum;
}

static bool decompose_bessel_i(Builder *b, const Node *node, Value **results) {
    int order = (int)node->attrs->count;
    Value *x = precise_input(b, node, 0), *size = build_unary(b, OP_ABS, x),
          *near = power_series(b, x, order);
    Value *far = build_fit(b, order ? "i1_far" : "i0_far", build_from(b, OP_DIV, 1, size));
    far = build_div(b, far, build_unary(b, OP_SQRT, size));
    if (order) far = build_mul(b, far, build_unary(b, OP_SIGN, x));
    if (node->attrs->mode) {
        near = build_div(b, near, build_unary(b, OP_EXP, size));
    } else {
        Value *root = build_unary(b, OP_EXP, build_with(b, OP_MUL, size, 0.5));
        far = build_mul(b, build_mul(b, far, root), root);
    }
    return give_results(b, node, VALUES(build_select(b, build_with(b, OP_LESS, size, FAR), near, far)),
                        results);
}

/* I0' = I1 and I1' = I0 - I1 / x, which is a half at zero. */
static bool bessel_i_gradient(Backward *backward) {
    Builder *b = backward->b;
    const Attrs *attrs = backward->node->attrs;
    Value *x = precise_input(b, backward->node, 0), *own = build(b, OP_BESSEL_I, VALUES(x), attrs);
    Value *slope = build(b, OP_BESSEL_I, VALUES(x), &(Attrs){.count = 1 - attrs->count, .mode = attrs->mode});
    if (attrs->count) {
        Value *is_tiny = build_with(b, OP_LESS, build_unary(b, OP_ABS, x), DBL_EPSILON);
        Value *ratio = build_div(b, own, build_except(b, x, is_tiny, 1));
        slope = build_sub(b, slope, build_except(b, ratio, is_tiny, 0.5));
    }
    if (attrs->mode) slope = build_sub(b, slope, build_mul(b, own, build_signum(b, x)));
    return give_slope(backward, slope);
}

const OpRules bessel_i_rules = {infer_bessel_i, decompose_bessel_i, bessel_i_gradient};
