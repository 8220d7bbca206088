/* Reductions and running totals. */
#include "ir/library/reductions.h"
#include "serialize/onnx/import/operators/shared.h"

typedef struct Reduction {
    Value *x;
    ReducedAxes over;
} Reduction;

static Reduction read_reduction(Site *s) {
    Reduction reduction = {.x = operand(s, 0), .over.keep_dims = attribute_int(s, "keepdims", 1)};
    int rank = rank_of(reduction.x);
    reduction.over.axes = normalized_axes(s->b, ints_from(s, 1, "axes"), rank);
    if (reduction.over.axes.count == 0 && !attribute_int(s, "noop_with_empty_axes", 0))
        reduction.over.axes = ints_counting(s->b, 0, rank);
    return reduction;
}

static Value *reduced(Site *s, const Reduction *reduction, Op op, Value *terms) {
    return build_reduce(s->b, op, terms, reduction->over.axes, reduction->over.keep_dims);
}

Value *translate_reduce(Site *s) {
    Reduction reduction = read_reduction(s);
    return reduced(s, &reduction, (Op)s->variant, reduction.x);
}

Value *translate_reduce_mean(Site *s) {
    Reduction reduction = read_reduction(s);
    Value *x = reduction.x;
    Value *mean = reduced(s, &reduction, OP_REDUCE_MEAN,
                          dtype_is(dtype_of(x), DTYPE_FLOAT) ? x : build_as_float(s->b, x));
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
    Value *norm = build_vector_norm(s->b, build_as_float(s->b, reduction.x), reduction.over, 2);
    return build_cast(s->b, norm, dtype_of(reduction.x));
}

Value *translate_reduce_log_sum(Site *s) {
    Reduction reduction = read_reduction(s);
    Value *sum = reduced(s, &reduction, OP_REDUCE_SUM, build_as_float(s->b, reduction.x));
    return build_cast(s->b, build_unary(s->b, OP_LOG, sum), dtype_of(reduction.x));
}

Value *translate_reduce_log_sum_exp(Site *s) {
    Reduction reduction = read_reduction(s);
    return build_cast(s->b, build_log_sum_exp(s->b, build_as_float(s->b, reduction.x), reduction.over),
                      dtype_of(reduction.x));
}

Value *translate_arg_extreme(Site *s) {
    Value *x = operand(s, 0);
    return build(s->b, (Op)s->variant, VALUES(x),
                 &(Attrs){.axis = attribute_axis(s, "axis", 0, rank_of(x)),
                          .keep_dims = attribute_int(s, "keepdims", 1),
                          .reverse = attribute_int(s, "select_last_index", 0)});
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
    x = build(b, multiplies ? OP_CUMPROD : OP_CUMSUM, VALUES(x), &(Attrs){.axis = axis});
    return reverse ? build_flip(b, x, axis) : x;
}
