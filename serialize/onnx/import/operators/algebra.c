/* Matrix products and determinants. */
#include "ir/library/products.h"
#include "serialize/onnx/import/site.h"

Value *translate_mat_mul(Site *s) {
    Value *x = operand(s, 0);
    return broadcast_matmul(s, x, operand(s, 1));
}

/* A fraction of an integer is taken in float64. */
static Value *factor_for(Builder *b, const Value *x, double factor) {
    bool fits = holds_floats(x) || factor == floor(factor);
    return build_scalar(b, fits ? dtype_widened(dtype_of(x)) : TJ_FLOAT64, factor);
}

Value *translate_gemm(Site *s) {
    Builder *b = s->b;
    Value *x = operand(s, 0), *weight = operand(s, 1), *addend = optional_operand(s, 2);
    double alpha = attribute_real(s, "alpha", 1), beta = attribute_real(s, "beta", 1);
    bool transposed = attribute_int(s, "transB", 0);
    if (!require_rank(b, "A", x, 2, 2) || !require_rank(b, "B", weight, 2, 2)) return NULL;
    if (attribute_int(s, "transA", 0)) x = build_swap_axes(b, x, 0, 1);
    if (beta == 0) addend = NULL;

    bool is_bias = !addend || (beta == 1 && dims_equal(dims_of(addend), DIMS(dim_of(weight, 0))));
    if (transposed && alpha == 1 && is_bias && holds_floats(x))
        return build(b, OP_LINEAR, VALUES(x, weight, addend), NULL);
    if (transposed) weight = build_swap_axes(b, weight, 0, 1);
    if (addend) {
        Value *operands[] = {addend, build_full(b, dtype_of(x), DIMS(dim_of(x, 0), dim_of(weight, 1)), 0)};
        align_operands(s, operands, 2, 0);
        addend = operands[0];
    }
    Value *of_product = factor_for(b, x, alpha);
    return build_added_product(b, x, weight, addend, of_product, factor_for(b, x, beta));
}

static bool stretches(void *site, Dim extent, Dim other) {
    return !assume_equal(site, extent, other, true) && assume_equal(site, extent, dim_const(1), false);
}

/* The import checks its memory between formulas, and each operand may take dozens of nodes. */
Value *translate_einsum(Site *s) {
    enum { MOST_OPERANDS = 1024 };
    int count;
    Value **operands = operands_from(s, 0, &count);
    if (!require_attribute(s, "equation")) return NULL;
    if (count > MOST_OPERANDS)
        return env_fail_null(builder_env(s->b), TJ_ERROR_LIMIT, "it has over %d operands", MOST_OPERANDS);
    return build_einsum(s->b, attribute_string(s, "equation", ""), (Values){operands, count},
                        (EinsumOptions){stretches, s});
}

Value *translate_det(Site *s) {
    return build_smooth_determinant(s->b, operand(s, 0));
}
