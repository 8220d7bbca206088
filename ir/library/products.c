#include "ir/library/products.h"

#include "ir/library/checks.h"
#include "ir/library/shapes.h"
#include "ir/loops.h"
#include "ir/ops/formula.h"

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

/* One step of Gaussian elimination with partial pivoting, on [matrices, n, n] and their [matrices, 1, 1]
 * products. */
static void eliminate_column(Builder *b, void *user, Value *k, Value *const *carried, Value **results) {
    (void)user;
    Value *matrix = carried[0], *rows = build_iota_along(b, dim_of(matrix, 1), 1, 3),
          *place = build_unsqueeze(b, k, 0);
    Value *sizes = build_unary(b, OP_ABS, build_take(b, matrix, place, 2));
    sizes = build_select(b, build_binary(b, OP_LESS, rows, k), build_like(b, sizes, -1), sizes);
    Value *best = build(b, OP_ARGMAX, VALUES(sizes), &(Attrs){.axis = 1, .keep_dims = true});
    Value *order = build_select(b, build_binary(b, OP_EQUAL, rows, best), k, rows);
    order = build_select(b, build_binary(b, OP_EQUAL, rows, k), best, order);
    matrix =
        build(b, OP_GATHER, VALUES(matrix, build_broadcast(b, order, dims_of(matrix))), &(Attrs){.axis = 1});

    Value *row = build_take(b, matrix, place, 1), *pivot = build_take(b, row, place, 2);
    Value *divisor = build_select(b, build_with(b, OP_EQUAL, pivot, 0), build_like(b, pivot, 1), pivot);
    Value *lowered =
        build_sub(b, matrix, build_mul(b, build_div(b, build_take(b, matrix, place, 2), divisor), row));
    results[0] = build_select(b, build_binary(b, OP_LESS, k, rows), lowered, matrix);
    results[1] =
        build_mul(b, carried[1],
                  build_select(b, build_binary(b, OP_EQUAL, best, k), pivot, build_unary(b, OP_NEG, pivot)));
}

Value *build_determinant(Builder *b, Value *x) {
    if (!require_rank(b, "the input", x, 2, TJ_MAX_RANK) ||
        !require_size(b, dim_of(x, -2), RELATION_EQUAL, dim_of(x, -1), "the matrices must be square"))
        return NULL;
    Dims batch = dims_between(dims_of(x), 0, rank_of(x) - 2);
    if (dim_is(dim_of(x, -1), 0)) return build_full(b, dtype_of(x), batch, 1);
    Value *matrices = build_merge_axes(b, build_widened(b, x), 0, rank_of(x) - 2);
    Value *ones = build_full(b, dtype_of(matrices), DIMS(dim_of(matrices, 0), dim_const(1), dim_const(1)), 1);
    Node *loop = build_repeat(b, dim_of(x, -1), VALUES(matrices, ones), 2, eliminate_column, NULL);
    if (!loop) return NULL;
    return build_cast(b, build_reshape(b, loop->results[1], batch), dtype_of(x));
}
