/* Reductions and running totals. */
#include "serialize/onnx/import/operators/shared.h"

typedef struct Reduction {
    Value *x;
    Ints axes;
    bool keep_dims;
} Reduction;

static Reduction read_reduction(Site *s) {
    Reduction reduction = {.x = operand(s, 0), .keep_dims = attribute_int(s, "keepdims", 1)};
    int rank = rank_of(reduction.x);
    reduction.axes = normalized_axes(s->b, ints_from(s, 1, "axes"), rank);
    if (reduction.axes.count == 0 && !attribute_int(s, "noop_with_empty_axes", 0))
        reduction.axes = ints_counting(s->b, 0, rank);
    return reduction;
}

static Value *reduced(Site *s, const Reduction *reduction, Op op, Value *terms) {
    return build_reduce(s->b, op, terms, reduction->axes, reduction->keep_dims);
}

/* finish(sum(terms)), in the dtype of the input. */
static Value *finished_sum(Site *s, const Reduction *reduction, Op finish, Value *terms) {
    return build_cast(s->b, build_unary(s->b, finish, reduced(s, reduction, OP_REDUCE_SUM, terms)),
                      dtype_of(reduction->x));
}

Value *translate_reduce(Site *s) {
    Reduction reduction = read_reduction(s);
    return reduced(s, &reduction, (Op)s->variant, reduction.x);
}

Value *translate_reduce_mean(Site *s) {
    Reduction reduction = read_reduction(s);
    Value *x = reduction.x;
    Value *mean =
        reduced(s, &reduction, OP_REDUCE_MEAN, dtype_is(dtype_of(x), DTYPE_FLOAT) ? x : as_float(s, x));
    return build_cast(s->b, mean, dtype_of(x));
}

Value *translate_reduce_l1(Site *s) {
    Reduction reduction = read_reduction(s);
    return reduced(s, &reduction, OP_REDUCE_SUM, build_unary(s->b, OP_ABS, reduction.x));
}

Value *translate_reduce_sum_square(Site *s) {
    Reduction reduction = read_reduction(s);
    Value *x = build_widened(s->b, reduction.x);
    return build_cast(s->b, reduced(s, &reduction, OP_REDUCE_SUM, build_square(s->b, x)),
                      dtype_of(reduction.x));
}

Value *translate_reduce_l2(Site *s) {
    Reduction reduction = read_reduction(s);
    Value *x = as_float(s, reduction.x);
    return finished_sum(s, &reduction, OP_SQRT, build_square(s->b, x));
}

Value *translate_reduce_log_sum(Site *s) {
    Reduction reduction = read_reduction(s);
    return finished_sum(s, &reduction, OP_LOG, as_float(s, reduction.x));
}

Value *translate_reduce_log_sum_exp(Site *s) {
    Builder *b = s->b;
    Reduction reduction = read_reduction(s);
    Value *x = as_float(s, reduction.x);
    /* Subtracting the greatest term keeps exp finite, unless that term is itself infinite. */
    Value *peak = build_unary(b, OP_DETACH, build_reduce(b, OP_REDUCE_MAX, x, reduction.axes, true));
    Value *finite = build_with(b, OP_LESS, build_unary(b, OP_ABS, peak), INFINITY);
    peak = build_masked(b, finite, peak);
    Value *sum = reduced(s, &reduction, OP_REDUCE_SUM, build_unary(b, OP_EXP, build_sub(b, x, peak)));
    Value *logarithm = build_unary(b, OP_LOG, sum);
    return build_cast(b, build_add(b, logarithm, build_reshape(b, peak, dims_of(sum))),
                      dtype_of(reduction.x));
}

Value *translate_arg_extreme(Site *s) {
    Value *x = operand(s, 0);
    return build(s->b, (Op)s->variant, VALUES(x),
                 &(Attrs){.axis = attribute_axis(s, "axis", 0, rank_of(x)),
                          .keep_dims = attribute_int(s, "keepdims", 1),
                          .reverse = attribute_int(s, "select_last_index", 0)});
}

static void multiply_next(Builder *b, void *factors, Value *trip, Value *const *product, Value **results) {
    results[0] = results[1] = build_mul(b, product[0], build_take(b, factors, trip, 0));
}

static Value *running_product(Site *s, Value *x, int axis) {
    Value *factors = build_move_axis(s->b, build_widened(s->b, x), axis, 0);
    Value *ones = build_full(s->b, dtype_of(factors), dims_between(dims_of(factors), 1, rank_of(x)), 1);
    Node *loop = build_repeat(s->b, dim_of(x, axis), VALUES(ones), 2, multiply_next, factors);
    return loop ? build_cast(s->b, build_move_axis(s->b, loop->results[1], 0, axis), dtype_of(x)) : NULL;
}

Value *translate_cumulative(Site *s) {
    Builder *b = s->b;
    Value *x = operand(s, 0);
    int axis = normalized_axis(b, known_int(s, operand(s, 1), "the axis"), rank_of(x));
    bool multiplies = s->variant == OP_MUL, reverse = attribute_int(s, "reverse", 0);
    if (reverse) x = build_flip(b, x, axis);
    if (attribute_int(s, "exclusive", 0)) {
        Value *shifted = build_pad_axis(b, x, axis, dim_const(1), dim_const(0), build_like(b, x, multiplies));
        x = build_narrow(b, shifted, axis, dim_const(0), dim_of(x, axis));
    }
    x = multiplies ? running_product(s, x, axis) : build(b, OP_CUMSUM, VALUES(x), &(Attrs){.axis = axis});
    return reverse ? build_flip(b, x, axis) : x;
}
