#include "ir/library/products.h"

#include "ir/library/checks.h"
#include "ir/library/shapes.h"
#include "ir/ops/matrices.h"

#include <math.h>

static bool is_one(const Value *factor) {
    double number;
    return value_as_number(factor, &number) && number == 1;
}

static Value *scaled_term(Builder *b, Value *term, Value *factor) {
    if (is_one(factor)) return term;
    Value *scaled =
        build_cast(b, build_mul(b, build_cast(b, term, dtype_of(factor)), factor), dtype_of(term));
    double number;
    if (value_as_number(factor, &number) && number != 0) return scaled;
    return build_masked(b, build_with(b, OP_NOT_EQUAL, factor, 0), scaled);
}

/* The gradient of a float16 matmul is taken in float16, after alpha has scaled it. So only an alpha that
 * cannot take it out of range leaves the operands narrow. */
static Value *wide_product(Builder *b, Value *x, Value *y, const Value *alpha) {
    double number;
    bool is_mild = value_as_number(alpha, &number) && fabs(number) <= 1 && fabs(number) >= 0x1p-6;
    if (is_mild || dtype_of(x) != TJ_FLOAT16 || dtype_of(y) != TJ_FLOAT16) return build_wide_matmul(b, x, y);
    return build_matmul(b, build_widened(b, x), build_widened(b, y));
}

/* Half precision is rounded once, since a term may overflow where the result does not. */
Value *build_added_product(Builder *b, Value *x, Value *y, Value *addend, Value *alpha, Value *beta) {
    if (!builder_ok(b)) return NULL;
    if (!addend && is_one(alpha)) return build_matmul(b, x, y);
    if (addend && dtype_of(addend) != dtype_of(x))
        return build_fail(b, "the addend is %s, but the matrices are %s", tj_dtype_name(dtype_of(addend)),
                          tj_dtype_name(dtype_of(x)));
    Value *sum = scaled_term(b, wide_product(b, x, y, alpha), alpha);
    if (addend)
        sum = build_add(b, sum,
                        build_broadcast(b, scaled_term(b, build_widened(b, addend), beta), dims_of(sum)));
    return build_cast(b, sum, dtype_of(x));
}

Value *build_bilinear(Builder *b, Value *x, Value *y, Value *weight, Value *bias) {
    int rank = rank_of(x);
    if (!require_rank(b, "the first input", x, 1, TJ_MAX_RANK) ||
        !require_rank(b, "the second input", y, rank, rank) || !require_rank(b, "the weight", weight, 3, 3) ||
        (bias && !require_rank(b, "the bias", bias, 1, 1)))
        return NULL;
    for (int axis = 0; axis < rank - 1; axis++)
        expect_size(b, dim_of(x, axis), RELATION_EQUAL, dim_of(y, axis),
                    "the inputs must have one batch shape");
    expect_size(b, dim_of(x, -1), RELATION_EQUAL, dim_of(weight, 1), "the first input must match the weight");
    expect_size(b, dim_of(y, -1), RELATION_EQUAL, dim_of(weight, 2),
                "the second input must match the weight");
    if (bias)
        expect_size(b, dim_of(bias, 0), RELATION_EQUAL, dim_of(weight, 0), "the bias must match the weight");
    Values wide = VALUES(build_widened(b, x), build_widened(b, weight), build_widened(b, y));
    Value *product = build_einsum(b, "...i,oij,...j->...o", wide, (EinsumOptions){0});
    return build_cast(b, build_add_present(b, product, build_widened(b, bias)), dtype_of(x));
}

/* The diagonals, as vectors. */
static Value *pivots_of(Builder *b, const Node *lu) {
    Value *factors = lu->results[0];
    return build_reduce(b, OP_REDUCE_SUM, build_masked(b, build_row_is(b, OP_EQUAL, factors), factors),
                        INTS(-1), false);
}

static Value *product_of_pivots(Builder *b, Value *x) {
    Node *lu = build_node(b, OP_LU, VALUES(x), NULL);
    if (!lu) return NULL;
    Value *pivots = pivots_of(b, lu);
    Value *rows = build_with(b, OP_SUB, build_cast(b, lu->results[1], TJ_INT64), 1);
    Value *stayed = build_binary(b, OP_EQUAL, rows, build_column_numbers(b, rows));
    pivots = build_select(b, stayed, pivots, build_unary(b, OP_NEG, pivots));
    return build_reduce(b, OP_REDUCE_PROD, pivots, INTS(-1), false);
}

/* As in PyTorch, the gradient is zero where the determinant is, unless the matrix has one element. */
Value *build_determinant(Builder *b, Value *x) {
    if (!require_rank(b, "the input", x, 2, TJ_MAX_RANK) ||
        !expect_size(b, dim_of(x, -2), RELATION_EQUAL, dim_of(x, -1), "the matrices must be square"))
        return NULL;
    Value *wide = build_cast(b, x, TJ_FLOAT64),
          *value = product_of_pivots(b, build_unary(b, OP_DETACH, wide));
    Value *is_regular = build_trailing_axes(b, build_with(b, OP_NOT_EQUAL, value, 0), rank_of(x));
    Value *carrier = product_of_pivots(b, build_masked(b, is_regular, wide));
    Value *element = build_reduce(b, OP_REDUCE_SUM, wide, INTS(-2, -1), false);
    carrier = build_select(b, build_size_comparison(b, dim_of(x, -1), RELATION_EQUAL, dim_const(1)), element,
                           carrier);
    return build_cast(b, build_binary(b, OP_STRAIGHT_THROUGH, value, carrier), dtype_of(x));
}

/* What gives each pivot of x that is zero a small value instead. */
static Value *lift_of_zero_pivots(Builder *b, Value *x) {
    Node *lu = build_node(b, OP_LU, VALUES(x), NULL);
    if (!lu) return NULL;
    Value *order = build_unsqueeze(b, build_pivot_order(b, lu->results[1], dim_of(x, -2)), -2);
    Value *is_pivot = build_binary(b, OP_EQUAL, build_row_numbers(b, x), order);
    Value *is_zero = build_unsqueeze(b, build_with(b, OP_EQUAL, pivots_of(b, lu), 0), -2);
    Value *size = build_reduce(b, OP_REDUCE_SUM, build_unary(b, OP_ABS, x), INTS(-2, -1), true);
    return build_masked(b, build_binary(b, OP_AND, is_pivot, is_zero), build_with(b, OP_MUL, size, 0x1p-30));
}

/* The gradient is the mean of those at two regular matrices on either side. That is exact for one pivot of
 * zero, in which the cofactors are linear, and otherwise off by the square of the lift. */
Value *build_smooth_determinant(Builder *b, Value *x) {
    Value *value = build_determinant(b, build_unary(b, OP_DETACH, x));
    if (!value) return NULL;
    Value *wide = build_cast(b, x, TJ_FLOAT64),
          *lift = lift_of_zero_pivots(b, build_unary(b, OP_DETACH, wide));
    Value *above = build_determinant(b, build_add(b, wide, lift));
    Value *sum = build_add(b, above, build_determinant(b, build_sub(b, wide, lift)));
    return build_binary(b, OP_STRAIGHT_THROUGH, value,
                        build_cast(b, build_with(b, OP_MUL, sum, 0.5), dtype_of(x)));
}
