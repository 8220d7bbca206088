/* Matrix products and determinants. */
#include "serialize/onnx/import/operators/shared.h"

Value *translate_mat_mul(Site *s) {
    Value *x = operand(s, 0);
    return broadcast_matmul(s, x, operand(s, 1));
}

static Value *scaled(Site *s, Value *x, double factor) {
    if (factor == 1) return x;
    bool fits = dtype_is(dtype_of(x), DTYPE_FLOAT) || factor == floor(factor);
    return build_cast(s->b, build_with(s->b, OP_MUL, fits ? build_widened(s->b, x) : as_float(s, x), factor),
                      dtype_of(x));
}

Value *translate_gemm(Site *s) {
    Builder *b = s->b;
    Value *x = operand(s, 0), *weight = operand(s, 1), *addend = optional_operand(s, 2);
    double alpha = attribute_real(s, "alpha", 1), beta = attribute_real(s, "beta", 1);
    bool transposed = attribute_int(s, "transB", 0);
    if (!require_rank(b, "A", x, 2, 2) || !require_rank(b, "B", weight, 2, 2)) return NULL;
    if (attribute_int(s, "transA", 0)) x = build_swap_axes(b, x, 0, 1);
    if (beta == 0) addend = NULL;

    /* Half precision is widened and rounded once, since a term may overflow where the result does not. */
    tj_dtype dtype = dtype_of(x);
    bool is_bias = !addend || (dims_equal(dims_of(addend), DIMS(dim_of(weight, 0))) &&
                               (beta == 1 || dtype_widened(dtype) == dtype));
    if (transposed && alpha == 1 && is_bias && dtype_is(dtype, DTYPE_FLOAT))
        return build(b, OP_LINEAR, VALUES(x, weight, addend ? scaled(s, addend, beta) : NULL), NULL);
    if (transposed) weight = build_swap_axes(b, weight, 0, 1);
    if (alpha == 1 && !addend) return build_matmul(b, x, weight);
    Value *y = scaled(s, build_wide_matmul(b, x, weight), alpha);
    if (addend)
        y = build_reshape(b, broadcast_binary(s, OP_ADD, y, scaled(s, build_widened(b, addend), beta)),
                          dims_of(y));
    return build_cast(b, y, dtype);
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

Value *translate_det(Site *s) {
    Builder *b = s->b;
    Value *x = operand(s, 0);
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
