/* Shorthand for building nodes. */
#include "ir/compose.h"

#include "ir/complex.h"

bool normalize_axis(Env *env, int64_t *axis, int rank) {
    if (*axis < -rank || *axis >= rank)
        return env_fail(env, TJ_ERROR_ARGUMENT, "axis %lld is out of range for rank %d", (long long)*axis,
                        rank);
    if (*axis < 0) *axis += rank;
    return true;
}

static bool check_axis(Builder *b, int64_t *axis, int rank) {
    return builder_ok(b) && normalize_axis(builder_env(b), axis, rank);
}

static bool check_rank(Builder *b, int rank) {
    return rank <= TJ_MAX_RANK ||
           env_fail(builder_env(b), TJ_ERROR_LIMIT, "rank %d is past the limit of %d", rank, TJ_MAX_RANK);
}

static Value *unchanged(const Builder *b, Value *x) {
    return builder_ok(b) ? x : NULL;
}

Value *build_unary(Builder *b, Op op, Value *x) {
    return build(b, op, VALUES(x), NULL);
}

Value *build_binary(Builder *b, Op op, Value *x, Value *y) {
    return build(b, op, VALUES(x, y), NULL);
}

Value *build_add(Builder *b, Value *x, Value *y) {
    return build_binary(b, OP_ADD, x, y);
}

Value *build_sub(Builder *b, Value *x, Value *y) {
    return build_binary(b, OP_SUB, x, y);
}

Value *build_mul(Builder *b, Value *x, Value *y) {
    return build_binary(b, OP_MUL, x, y);
}

Value *build_div(Builder *b, Value *x, Value *y) {
    return build_binary(b, OP_DIV, x, y);
}

Value *build_select(Builder *b, Value *condition, Value *if_true, Value *if_false) {
    return build(b, OP_SELECT, VALUES(condition, if_true, if_false), NULL);
}

Value *build_cast(Builder *b, Value *x, tj_dtype dtype) {
    if (x && dtype_of(x) == dtype) return unchanged(b, x);
    if (dtype_is(dtype_of(x), DTYPE_STORAGE))
        return build_cast(b, build(b, OP_RECODE, VALUES(x), &(Attrs){.dtype = TJ_FLOAT32}), dtype);
    if (dtype_is(dtype, DTYPE_STORAGE))
        return build(b, OP_RECODE, VALUES(build_cast(b, x, TJ_FLOAT32)),
                     &(Attrs){.dtype = dtype, .mode = MODE_SATURATE});
    return build(b, OP_CAST, VALUES(x), &(Attrs){.dtype = dtype});
}

Value *build_like(Builder *b, const Value *x, double number) {
    return build_scalar(b, dtype_of(x), number);
}

Value *build_with(Builder *b, Op op, Value *x, double number) {
    return build_binary(b, op, x, build_like(b, x, number));
}

Value *build_full(Builder *b, tj_dtype dtype, Dims shape, double number) {
    return build_broadcast(b, build_scalar(b, dtype, number), shape);
}

Value *build_zeros_like(Builder *b, const Value *x) {
    return build_full(b, dtype_of(x), dims_of(x), 0);
}

Value *build_iota(Builder *b, Dim count) {
    return build(b, OP_IOTA, NO_VALUES, &(Attrs){.shape = DIMS(count)});
}

Value *build_iota_along(Builder *b, Dim count, int64_t axis, int rank) {
    if (!check_rank(b, rank) || !check_axis(b, &axis, rank)) return NULL;
    Dim shape[TJ_MAX_RANK];
    for (int i = 0; i < rank; i++)
        shape[i] = i == axis ? count : dim_const(1);
    return build_reshape(b, build_iota(b, count), (Dims){shape, rank});
}

static Value *build_shaped(Builder *b, Op op, Value *x, Dims shape) {
    if (x && dims_equal(dims_of(x), shape)) return unchanged(b, x);
    return build(b, op, VALUES(x), &(Attrs){.shape = shape});
}

Value *build_reshape(Builder *b, Value *x, Dims shape) {
    return build_shaped(b, OP_RESHAPE, x, shape);
}

Value *build_broadcast(Builder *b, Value *x, Dims shape) {
    return build_shaped(b, OP_BROADCAST, x, shape);
}

Value *build_flatten(Builder *b, Value *x) {
    return build_reshape(b, x, DIMS(dim_product(builder_arena(b), dims_of(x))));
}

Value *build_unsqueeze(Builder *b, Value *x, int64_t axis) {
    int rank = rank_of(x) + 1;
    if (!check_rank(b, rank) || !check_axis(b, &axis, rank)) return NULL;
    Dim shape[TJ_MAX_RANK];
    for (int i = 0; i < rank; i++)
        shape[i] = i == axis ? dim_const(1) : dim_of(x, i - (i > axis));
    return build_reshape(b, x, (Dims){shape, rank});
}

Value *build_squeeze(Builder *b, Value *x, int64_t axis) {
    int rank = rank_of(x) - 1;
    if (!check_axis(b, &axis, rank + 1)) return NULL;
    if (dim_decide(builder_arena(b), dim_of(x, (int)axis), RELATION_EQUAL, dim_const(1)) == TRUTH_NEVER)
        return build_fail(b, "cannot squeeze axis %d of %s", (int)axis, type_label(type_of(x)).text);
    Dim shape[TJ_MAX_RANK];
    for (int i = 0; i < rank; i++)
        shape[i] = dim_of(x, i + (i >= axis));
    return build_reshape(b, x, (Dims){shape, rank});
}

Value *build_transpose(Builder *b, Value *x, Ints axes) {
    if (axes.count != rank_of(x))
        return build_fail(b, "transpose: %d axes for rank %d", axes.count, rank_of(x));
    int64_t order[TJ_MAX_RANK];
    bool moves = !x;
    for (int i = 0; i < axes.count; i++) {
        order[i] = axes.at[i];
        if (!check_axis(b, &order[i], axes.count)) return NULL;
        moves = moves || order[i] != i;
    }
    return moves ? build(b, OP_TRANSPOSE, VALUES(x), &(Attrs){.axes = {order, axes.count}}) : unchanged(b, x);
}

Value *build_swap_axes(Builder *b, Value *x, int64_t first, int64_t second) {
    int rank = rank_of(x);
    if (!check_axis(b, &first, rank) || !check_axis(b, &second, rank)) return NULL;
    int64_t order[TJ_MAX_RANK];
    for (int i = 0; i < rank; i++)
        order[i] = i == first ? second : i == second ? first : i;
    return build_transpose(b, x, (Ints){order, rank});
}

Value *build_move_axis(Builder *b, Value *x, int64_t from, int64_t to) {
    int rank = rank_of(x);
    if (!check_axis(b, &from, rank) || !check_axis(b, &to, rank)) return NULL;
    int64_t order[TJ_MAX_RANK];
    for (int i = 0; i < rank; i++) {
        int among_others = i - (i > to);
        order[i] = i == to ? from : among_others + (among_others >= from);
    }
    return build_transpose(b, x, (Ints){order, rank});
}

Value *build_slice_axis(Builder *b, Value *x, int64_t axis, Dim start, Dim count, int64_t stride) {
    int rank = rank_of(x);
    if (!check_axis(b, &axis, rank)) return NULL;
    if (stride == 1 && dim_is(start, 0) && dim_equal(count, dim_of(x, (int)axis))) return x;
    Dim starts[TJ_MAX_RANK], shape[TJ_MAX_RANK];
    int64_t strides[TJ_MAX_RANK];
    for (int i = 0; i < rank; i++) {
        starts[i] = i == axis ? start : dim_const(0);
        shape[i] = i == axis ? count : dim_of(x, i);
        strides[i] = i == axis ? stride : 1;
    }
    Attrs attrs = {
        .starts = {starts, rank}, .shape = {shape, rank}, .strides = {strides, stride == 1 ? 0 : rank}};
    return build(b, OP_SLICE, VALUES(x), &attrs);
}

Value *build_narrow(Builder *b, Value *x, int64_t axis, Dim start, Dim count) {
    return build_slice_axis(b, x, axis, start, count, 1);
}

Value *build_index(Builder *b, Value *x, int64_t axis, Dim index) {
    return build_squeeze(b, build_narrow(b, x, axis, index, dim_const(1)), axis);
}

Value *build_flip(Builder *b, Value *x, int64_t axis) {
    if (!check_axis(b, &axis, rank_of(x))) return NULL;
    Dim extent = dim_of(x, (int)axis);
    if (dim_is(extent, 0) || dim_is(extent, 1)) return x;
    return build_slice_axis(b, x, axis, dim_offset(builder_arena(b), extent, -1), extent, -1);
}

Value *build_concat(Builder *b, Values parts, int64_t axis) {
    if (parts.count == 0) return build_fail(b, "concat: there is nothing to join");
    if (!check_axis(b, &axis, rank_of(parts.at[0]))) return NULL;
    return parts.count == 1 ? parts.at[0] : build(b, OP_CONCAT, parts, &(Attrs){.axis = axis});
}

Value *build_tile(Builder *b, Value *x, int axis, Dim copies) {
    if (dim_is(copies, 1)) return x;
    Type result = *type_of(x);
    result.dims[axis] = dim_mul(builder_arena(b), copies, result.dims[axis]);
    x = build_unsqueeze(b, x, axis);
    Type spread = *type_of(x);
    spread.dims[axis] = copies;
    return build_reshape(b, build_broadcast(b, x, type_dims(&spread)), type_dims(&result));
}

Value *build_take(Builder *b, Value *x, Value *indices, int64_t axis) {
    if (!check_axis(b, &axis, rank_of(x))) return NULL;
    if (!dtype_is(dtype_of(indices), DTYPE_INTEGER))
        return build_fail(b, "take: the indices are %s, not integers", type_label(type_of(indices)).text);
    return build(b, OP_TAKE, VALUES(x, build_cast(b, indices, TJ_INT64)), &(Attrs){.axis = axis});
}

Value *build_reduce(Builder *b, Op op, Value *x, Ints axes, bool keep_dims) {
    bool reduced[TJ_MAX_RANK] = {0};
    for (int i = 0; i < axes.count; i++) {
        int64_t axis = axes.at[i];
        if (!check_axis(b, &axis, rank_of(x))) return NULL;
        if (reduced[axis]) return build_fail(b, "%s: axis %d is given twice", op_name(op), (int)axis);
        reduced[axis] = true;
    }
    int64_t rising[TJ_MAX_RANK];
    int count = 0;
    for (int axis = 0; axis < rank_of(x); axis++)
        if (reduced[axis]) rising[count++] = axis;
    if (x && count == 0) return unchanged(b, x);
    return build(b, op, VALUES(x), &(Attrs){.axes = {rising, count}, .keep_dims = keep_dims});
}

Value *build_reduce_all(Builder *b, Op op, Value *x) {
    int64_t axes[TJ_MAX_RANK];
    for (int i = 0; i < rank_of(x); i++)
        axes[i] = i;
    return build_reduce(b, op, x, (Ints){axes, rank_of(x)}, false);
}

Value *build_sum_to(Builder *b, Value *x, Dims shape) {
    int extra = rank_of(x) - shape.count, count = 0;
    if (extra < 0) return build_broadcast(b, x, shape);
    int64_t axes[TJ_MAX_RANK];
    for (int axis = 0; axis < rank_of(x); axis++)
        if ((axis < extra || dim_is(shape.at[axis - extra], 1)) && !dim_is(dim_of(x, axis), 1))
            axes[count++] = axis;
    return build_reshape(b, build_reduce(b, OP_REDUCE_SUM, x, (Ints){axes, count}, true), shape);
}

Value *build_matmul(Builder *b, Value *x, Value *y) {
    bool row = rank_of(x) == 1, column = rank_of(y) == 1;
    if (row) x = build_unsqueeze(b, x, 0);
    if (column) y = build_unsqueeze(b, y, 1);
    Value *product = build_binary(b, OP_MATMUL, x, y);
    if (row) product = build_squeeze(b, product, -2);
    return column ? build_squeeze(b, product, -1) : product;
}

Value *build_size_comparison(Builder *b, Dim left, Relation relation, Dim right) {
    static const Op ops[] = {
        [RELATION_EQUAL] = OP_EQUAL, [RELATION_NOT_EQUAL] = OP_NOT_EQUAL, [RELATION_AT_MOST] = OP_LESS_EQUAL};
    Value *first = build_size(b, left);
    return build_binary(b, ops[relation], first, build_size(b, right));
}

static Value *comparable(Builder *b, Value *x) {
    static const tj_dtype of_size[] = {[1] = TJ_UINT8, [2] = TJ_UINT16, [4] = TJ_UINT32, [8] = TJ_UINT64};
    x = build_as_pairs(b, x);
    if (!dtype_is(dtype_of(x), DTYPE_FLOAT | DTYPE_STORAGE)) return x;
    return build(b, OP_BITCAST, VALUES(x), &(Attrs){.dtype = of_size[tj_dtype_size(dtype_of(x))]});
}

bool build_guard_value(Builder *b, Value *x, Value *expected, const char *message) {
    expected = comparable(b, expected);
    Value *same = build_binary(b, OP_EQUAL, comparable(b, x), expected);
    return build_node(b, OP_GUARD, VALUES(same), &(Attrs){.message = message});
}

Value *build_true_places(Builder *b, Value *mask) {
    Dim count = build_bind_size(b, build_reduce_all(b, OP_REDUCE_SUM, build_cast(b, mask, TJ_INT64)));
    return build(b, OP_TRUE_INDICES, VALUES(mask), &(Attrs){.shape = {&count, 1}});
}
