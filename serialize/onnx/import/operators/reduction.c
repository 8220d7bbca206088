/* Reductions and running totals. */
#include "ir/library/reductions.h"
#include "serialize/onnx/import/operators/shared.h"

static ReducedAxes read_axes(Site *s) {
    int rank = rank_of(operand(s, 0));
    bool keep_dims = attribute_int(s, "keepdims", 1);
    Ints axes = normalized_axes(s->b, ints_from(s, 1, "axes"), rank);
    if (axes.count == 0 && !attribute_int(s, "noop_with_empty_axes", 0)) axes = ints_counting(s->b, 0, rank);
    return (ReducedAxes){axes, keep_dims};
}

static Value *reduced(Site *s, Op op, Value *terms) {
    ReducedAxes over = read_axes(s);
    return build_reduce(s->b, op, terms, over.axes, over.keep_dims);
}

Value *translate_reduce(Site *s) {
    return reduced(s, (Op)s->variant, operand(s, 0));
}

Value *translate_reduce_mean(Site *s) {
    Value *x = operand(s, 0), *terms = holds_floats(x) ? x : build_as_float(s->b, x);
    return build_cast(s->b, reduced(s, OP_REDUCE_MEAN, terms), dtype_of(x));
}

Value *translate_reduce_l1(Site *s) {
    return reduced(s, OP_REDUCE_SUM, build_unary(s->b, OP_ABS, operand(s, 0)));
}

Value *translate_reduce_sum_square(Site *s) {
    Value *x = operand(s, 0), *squares = build_square(s->b, build_widened(s->b, x));
    return build_cast(s->b, reduced(s, OP_REDUCE_SUM, squares), dtype_of(x));
}

Value *translate_reduce_l2(Site *s) {
    Value *x = operand(s, 0), *terms = build_as_float(s->b, x);
    return build_cast(s->b, build_vector_norm(s->b, terms, read_axes(s), 2), dtype_of(x));
}

Value *translate_reduce_log_sum(Site *s) {
    Value *x = operand(s, 0), *sum = reduced(s, OP_REDUCE_SUM, build_as_float(s->b, x));
    return build_cast(s->b, build_unary(s->b, OP_LOG, sum), dtype_of(x));
}

Value *translate_reduce_log_sum_exp(Site *s) {
    Value *x = operand(s, 0), *terms = build_as_float(s->b, x);
    return build_cast(s->b, build_log_sum_exp(s->b, terms, read_axes(s)), dtype_of(x));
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
