/* The scaled complement of erf, and the inverses of erf and of the normal distribution. */
#include "ir/ops/fits.h"
#include "ir/ops/infer.h"

#include <math.h>

/* The node's result before it is rounded. */
static Value *precise_result(const Backward *backward) {
    const Node *node = backward->node;
    if (dtype_of(node->results[0]) == TJ_FLOAT64) return node->results[0];
    return build_unary(backward->b, node->op, precise_input(backward->b, node, 0));
}

static bool decompose_erfcx(Builder *b, const Node *node, Value **results) {
    Value *x = precise_input(b, node, 0);
    Value *inverse = build_from(b, OP_DIV, 1, build_with(b, OP_ADD, build_unary(b, OP_ABS, x), 4));
    Value *y = build_mul(b, inverse, build_fit(b, "erfcx", inverse));
    Value *reflected = build_sub(b, build_with(b, OP_MUL, build_unary(b, OP_EXP, build_square(b, x)), 2), y);
    return give_results(b, node, VALUES(build_select(b, build_with(b, OP_LESS, x, 0), reflected, y)),
                        results);
}

/* 2 x y - 2 / sqrt(pi). Far out that cancels, so there it is -2 k y, where k is the tail of Laplace's
 * continued fraction y = 1 / (sqrt(pi) (x + k)). */
static bool erfcx_gradient(Backward *backward) {
    enum { FAR = 3, TERMS = 36 };
    Builder *b = backward->b;
    Value *x = precise_input(b, backward->node, 0),
          *twice = build_with(b, OP_MUL, precise_result(backward), 2);
    Value *near = build_with(b, OP_SUB, build_mul(b, x, twice), M_2_SQRTPI),
          *is_far = build_from(b, OP_LESS, FAR, x);
    Value *far_x = build_select(b, is_far, x, build_like(b, x, FAR)), *k = build_like(b, x, 0);
    for (int n = TERMS; n > 0; n--)
        k = build_from(b, OP_DIV, n / 2.0, build_add(b, far_x, k));
    Value *far = build_unary(b, OP_NEG, build_mul(b, k, twice));
    return give_slope(backward, build_select(b, is_far, far, near));
}

const OpRules erfcx_rules = {infer_float_elementwise, decompose_erfcx, erfcx_gradient};

/* `rest` is 1 - |x|, which the caller may know better than x tells. */
static Value *inverse_erf(Builder *b, Value *x, Value *rest) {
    Value *w =
        build_unary(b, OP_NEG, build_unary(b, OP_LOG, build_mul(b, rest, build_from(b, OP_SUB, 2, rest))));
    Value *near = build_mul(b, x, build_fit(b, "erfinv_near", w));
    Value *far = build_fit(b, "erfinv_far", build_unary(b, OP_LOG, w));
    far = build_mul(b, far, build_unary(b, OP_SQRT, w));
    far = build_except(b, far, build_with(b, OP_EQUAL, rest, 0), INFINITY);
    far = build_mul(b, far, build_unary(b, OP_SIGN, x));
    return build_select(b, build_with(b, OP_LESS, w, 6), near, far);
}

/* 1 - |x| for erfinv, and the same of 2 p - 1 for ndtri. */
static Value *distance_from_end(Builder *b, const Node *node) {
    Value *x = precise_input(b, node, 0);
    if (node->op == OP_ERFINV) return build_from(b, OP_SUB, 1, build_unary(b, OP_ABS, x));
    return build_with(b, OP_MUL, build_binary(b, OP_MIN, x, build_from(b, OP_SUB, 1, x)), 2);
}

static bool decompose_erfinv(Builder *b, const Node *node, Value **results) {
    Value *x = precise_input(b, node, 0);
    return give_results(b, node, VALUES(inverse_erf(b, x, distance_from_end(b, node))), results);
}

static bool decompose_ndtri(Builder *b, const Node *node, Value **results) {
    Value *x = build_with(b, OP_SUB, build_with(b, OP_MUL, precise_input(b, node, 0), 2), 1);
    Value *y = inverse_erf(b, x, distance_from_end(b, node));
    return give_results(b, node, VALUES(build_with(b, OP_MUL, y, M_SQRT2)), results);
}

/* The slope of erfinv is sqrt(pi) exp(y^2) / 2, which would magnify the error of y. That power is also
 * erfcx(|y|) / (1 - |x|). */
static bool inverse_gradient(Backward *backward) {
    Builder *b = backward->b;
    bool is_normal = backward->node->op == OP_NDTRI;
    Value *size =
        build_with(b, OP_MUL, build_unary(b, OP_ABS, precise_result(backward)), is_normal ? M_SQRT1_2 : 1);
    Value *rest = distance_from_end(b, backward->node),
          *power = build_div(b, build_unary(b, OP_ERFCX, size), rest);
    power = build_except(b, power, build_with(b, OP_EQUAL, rest, 0), INFINITY);
    return give_slope(backward, build_with(b, OP_MUL, power, is_normal ? sqrt(2 * M_PI) : 1 / M_2_SQRTPI));
}

const OpRules erfinv_rules = {infer_float_elementwise, decompose_erfinv, inverse_gradient};
const OpRules ndtri_rules = {infer_float_elementwise, decompose_ndtri, inverse_gradient};
