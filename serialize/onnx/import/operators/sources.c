/* Operators that make a tensor from attributes, shapes or a few numbers. */
#include "ir/library/ranges.h"
#include "serialize/onnx/import/operators/shared.h"

#include "ir/library/indexing.h"

Value *translate_constant(Site *s) {
    if (!site_require(s, s->node->n_attribute == 1, "it must have exactly one attribute")) return NULL;
    const char *name = onnx_string(s->node->attribute[0]->name);
    return require_attribute(s, name) ? build_constant(s->b, attribute_array(s, name)) : NULL;
}

Value *translate_constant_of_shape(Site *s) {
    Dims shape = extents_in(s, operand(s, 0), "the shape");
    Array *value = attribute_array(s, "value");
    Value *fill =
        value ? build_as_scalar(s->b, build_constant(s->b, value)) : build_scalar(s->b, TJ_FLOAT32, 0);
    return build_broadcast(s->b, fill, shape);
}

static int clamped_axis(int64_t axis, int rank) {
    return (int)min_int(max_int(axis < 0 ? axis + rank : axis, 0), rank);
}

Value *translate_shape(Site *s) {
    Dims dims = dims_of(operand(s, 0));
    int start = clamped_axis(attribute_int(s, "start", 0), dims.count);
    int end = clamped_axis(attribute_int(s, "end", dims.count), dims.count);
    return build_sizes(s->b, dims_between(dims, start, end));
}

Value *translate_size(Site *s) {
    return build_size(s->b, dim_product(s->arena, dims_of(operand(s, 0))));
}

Value *translate_eye_like(Site *s) {
    Builder *b = s->b;
    Value *x = operand(s, 0);
    if (!require_rank(b, "the input", x, 2, 2)) return NULL;
    Value *diagonals = build_diagonal_numbers(s->b, dim_of(x, -2), dim_of(x, -1));
    Value *chosen = build_binary(b, OP_EQUAL, diagonals, build_int(b, TJ_INT64, attribute_int(s, "k", 0)));
    return build_cast(b, chosen, attribute_dtype(s, "dtype", dtype_of(x)));
}

/* The scalar as an int64, if it is sure to be whole. A float range over a size then keeps a symbolic length.
 */
static Value *as_whole_number(Site *s, Value *x) {
    double number;
    Dim size;
    if (dtype_is(dtype_of(x), DTYPE_INTEGER)) return build_cast(s->b, x, TJ_INT64);
    if (value_as_number(x, &number) && fabs(number) < 1 << 24 && number == floor(number))
        return build_int(s->b, TJ_INT64, (int64_t)number);
    if (made_by(x, OP_RESHAPE)) x = x->node->inputs[0];
    bool is_size = made_by(x, OP_CAST) && dtype_bits(dtype_of(x)) >= 32 &&
                   value_as_dims(x->node->inputs[0], &size, 1) == 1;
    return is_size ? build_size(s->b, size) : NULL;
}

static Value *count_whole_steps(Site *s, Value *start, Value *limit, Value *delta) {
    Builder *b = s->b;
    Value *span = build_sub(b, limit, start), *step = build_unary(b, OP_ABS, delta);
    span = build_select(b, build_with(b, OP_LESS, delta, 0), build_unary(b, OP_NEG, span), span);
    return build_binary(b, OP_FLOOR_DIV, build_with(b, OP_SUB, build_add(b, span, step), 1), step);
}

static Value *count_steps(Site *s, Value *const *bounds) {
    Builder *b = s->b;
    Value *whole[3], *real[3];
    for (int i = 0; i < 3; i++)
        whole[i] = as_whole_number(s, bounds[i]);
    if (whole[0] && whole[1] && whole[2]) return count_whole_steps(s, whole[0], whole[1], whole[2]);
    for (int i = 0; i < 3; i++)
        real[i] = build_cast(b, bounds[i], TJ_FLOAT64);
    return build_cast(b, build_unary(b, OP_CEIL, build_div(b, build_sub(b, real[1], real[0]), real[2])),
                      TJ_INT64);
}

Value *translate_range(Site *s) {
    Builder *b = s->b;
    Value *bounds[3];
    for (int i = 0; i < 3; i++)
        bounds[i] = build_as_scalar(b, operand(s, i));
    Value *start = bounds[0], *delta = bounds[2];
    double number;
    if (value_as_number(delta, &number) && !site_require(s, number != 0, "the step is zero")) return NULL;
    Dim count = extent_in(s, build_with(b, OP_MAX, count_steps(s, bounds), 0), "the length of the range");

    tj_dtype dtype = dtype_of(start);
    tj_dtype wide = dtype_widened(dtype) == dtype ? dtype : attribute_dtype(s, "stash_type", TJ_FLOAT32);
    start = build_cast(b, start, wide);
    return build_range(b, start, build_cast(b, delta, wide), count, dtype);
}
