/* What decompositions and gradient rules share. */
#include "ir/ops/formula.h"

#include <math.h>

static const Dim origin[TJ_MAX_RANK];

Value *build_widened(Builder *b, Value *x) {
    return x ? build_cast(b, x, dtype_widened(dtype_of(x))) : NULL;
}

/* A slice, since unlike a reshape it keeps index arithmetic trivial. */
static Value *leading_part(Builder *b, Value *x, Dims shape) {
    if (dims_equal(dims_of(x), shape)) return x;
    return build(b, OP_SLICE, VALUES(x), &(Attrs){.starts = {origin, shape.count}, .shape = shape});
}

Value *build_as_type(Builder *b, Value *x, const Type *type) {
    return leading_part(b, build_cast(b, x, type->dtype), type_dims(type));
}

Value *build_fitted(Builder *b, Value *x, Dims shape) {
    Arena *arena = builder_arena(b);
    Dim lacking[TJ_MAX_RANK] = {{0}};
    for (int axis = 0; axis < shape.count; axis++)
        lacking[axis] = dim_max(arena, dim_sub(arena, shape.at[axis], dim_of(x, axis)), dim_const(0));
    return leading_part(b, build_padded(b, x, origin, lacking, NULL), shape);
}

bool give_results(Builder *b, const Node *node, Values values, Value **results) {
    for (int i = 0; i < values.count; i++)
        results[i] = build_as_type(b, values.at[i], type_of(node->results[i]));
    return builder_ok(b);
}

Value *wide_input(const Backward *backward, int index) {
    return build_widened(backward->b, node_input(backward->node, index));
}

Value *wide_result(const Backward *backward) {
    return build_widened(backward->b, backward->node->results[0]);
}

Value *wide_gradient(const Backward *backward) {
    return build_widened(backward->b, backward->result_gradients[0]);
}

bool give_gradients(const Backward *backward, Values gradients) {
    for (int i = 0; i < gradients.count && i < backward->node->input_count; i++)
        backward->input_gradients[i] = gradients.at[i];
    return builder_ok(backward->b);
}

AxisList axis_range(int first, int end, int skipped) {
    AxisList list = {0};
    for (int axis = first; axis < end; axis++)
        if (axis != skipped) list.at[list.count++] = axis;
    return list;
}

Type type_with_extent(const Value *x, int axis, Dim extent) {
    Type type = *type_of(x);
    type.dims[axis] = extent;
    return type;
}

Value *build_square(Builder *b, Value *x) {
    return build_mul(b, x, x);
}

Value *build_from(Builder *b, Op op, double number, Value *x) {
    return build_binary(b, op, build_like(b, x, number), x);
}

Value *build_is_nan(Builder *b, Value *x) {
    return build_binary(b, OP_NOT_EQUAL, x, x);
}

Value *build_signum(Builder *b, Value *x) {
    if (dtype_of(x) == TJ_BOOL) return x;
    Value *sign = build_unary(b, OP_SIGN, x);
    if (!dtype_is(dtype_of(x), DTYPE_FLOAT)) return sign;
    return build_masked(b, build_from(b, OP_LESS, 0, build_unary(b, OP_ABS, x)), sign);
}

Value *build_is_extreme(Builder *b, Value *x, Value *extreme) {
    Value *equal = build_binary(b, OP_EQUAL, x, extreme);
    return dtype_is(dtype_of(x), DTYPE_FLOAT) ? build_binary(b, OP_OR, equal, build_is_nan(b, x)) : equal;
}

Value *build_share(Builder *b, Value *won, Value *gradient, Value *winners) {
    Value *nothing = build_masked(b, build_with(b, OP_EQUAL, winners, 0), build_like(b, winners, NAN));
    return build_select(b, won, build_div(b, gradient, winners), nothing);
}

Value *build_masked(Builder *b, Value *mask, Value *x) {
    return build_select(b, mask, x, build_like(b, x, 0));
}

Value *build_add_present(Builder *b, Value *x, Value *y) {
    return x && y ? build_add(b, x, y) : x ? x : y;
}

Value *build_size_as(Builder *b, Dim size, tj_dtype dtype) {
    return dim_is_const(size) ? build_int(b, dtype, size.constant)
                              : build_cast(b, build_size(b, size), dtype);
}

Value *build_count(Builder *b, const Value *x, Ints axes) {
    Dim count = dim_const(1);
    for (int i = 0; i < axes.count; i++)
        count = dim_mul(builder_arena(b), count, dim_of(x, (int)axes.at[i]));
    return build_size_as(b, count, dtype_of(x));
}

Value *build_along_axis(Builder *b, Value *vector, int axis, int rank) {
    if (!vector) return NULL;
    Dim shape[TJ_MAX_RANK];
    for (int i = 0; i < rank; i++)
        shape[i] = i == axis ? dim_of(vector, 0) : dim_const(1);
    return build_reshape(b, vector, (Dims){shape, rank});
}

Value *build_padded(Builder *b, Value *x, const Dim *before, const Dim *after, Value *fill) {
    Attrs attrs = {.before = {before, rank_of(x)}, .after = {after, rank_of(x)}};
    Dims nothing = {origin, rank_of(x)};
    if (dims_equal(attrs.before, nothing) && dims_equal(attrs.after, nothing)) return x;
    return build(b, OP_PAD, VALUES(x, fill), &attrs);
}

Value *build_take_gradient(Builder *b, const Value *x, Value *indices, int axis, Value *gradient) {
    Value *flat = build_flatten(b, indices);
    Type taken = type_with_extent(x, axis, dim_of(flat, 0));
    Value *places = build_broadcast(b, build_along_axis(b, flat, axis, taken.rank), type_dims(&taken));
    Value *zeros = build_full(b, dtype_of(gradient), dims_of(x), 0);
    return build(b, OP_SCATTER, VALUES(zeros, places, build_reshape(b, gradient, type_dims(&taken))),
                 &(Attrs){.axis = axis, .mode = MODE_ADD});
}

Value *build_wide_matmul(Builder *b, Value *x, Value *y) {
    tj_dtype wide = dtype_widened(dtype_of(x));
    return build(b, OP_MATMUL, VALUES(x, y),
                 &(Attrs){.dtype = wide == dtype_of(x) ? TJ_DTYPE_DEFAULT : wide});
}

static Value *rows_of(Builder *b, Value *x) {
    if (!x) return NULL;
    Dim rows = dim_product(builder_arena(b), (Dims){dims_of(x).at, rank_of(x) - 1});
    return build_reshape(b, x, DIMS(rows, dim_of(x, -1)));
}

Value *build_outer_sum(Builder *b, Value *x, Value *y) {
    Value *columns = build_swap_axes(b, rows_of(b, x), 0, 1);
    return build_binary(b, OP_MATMUL, columns, rows_of(b, y));
}

Value *build_product_without(Builder *b, Value *x, Value *zero_count, Value *nonzero_product) {
    Value *is_zero = build_with(b, OP_EQUAL, x, 0);
    Value *no_other_zero = build_binary(b, OP_EQUAL, zero_count, build_cast(b, is_zero, dtype_of(x)));
    Value *divisor = build_select(b, is_zero, build_like(b, x, 1), x);
    return build_masked(b, no_other_zero, build_div(b, nonzero_product, divisor));
}
