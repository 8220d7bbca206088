#include "ir/ops/matrices.h"

#include "ir/loops.h"

bool infer_matrices(Inference *inference, bool square) {
    const Type *x = inference->inputs[0];
    return infer_dtype_is(inference, "the matrix", x, TJ_FLOAT64) &&
           infer_rank(inference, "the matrix", x, 2, TJ_MAX_RANK) &&
           (!square || REQUIRE(inference, x->dims[x->rank - 2], EQUAL, x->dims[x->rank - 1],
                               "the matrices of %s must be square", SHAPE_TEXT(x)));
}

bool infer_system(Inference *inference) {
    const Type *x = inference->inputs[0], *sides = inference->inputs[inference->input_count - 1];
    const char *role = "the right-hand side";
    if (!infer_matrices(inference, true) || !infer_dtype_is(inference, role, sides, TJ_FLOAT64) ||
        !infer_rank(inference, role, sides, x->rank, x->rank))
        return false;
    Type wanted = *x;
    wanted.dims[x->rank - 1] = sides->dims[x->rank - 1];
    inference->results[0] = *sides;
    return infer_shape_is(inference, role, sides, type_dims(&wanted));
}

Type diagonal_type(const Inference *inference, tj_dtype dtype) {
    const Type *x = inference->inputs[0];
    Type type = type_make(dtype, (Dims){x->dims, x->rank - 1});
    type.dims[x->rank - 2] = dim_min(inference->arena, x->dims[x->rank - 2], x->dims[x->rank - 1]);
    return type;
}

Value *build_transposed(Builder *b, Value *x) {
    return build_swap_axes(b, x, -2, -1);
}

Value *build_symmetric_part(Builder *b, Value *x) {
    Value *other = build_transposed(b, x);
    return build_add(b, build_with(b, OP_MUL, x, 0.5), build_with(b, OP_MUL, other, 0.5));
}

Value *build_row_numbers(Builder *b, const Value *x) {
    return builder_ok(b) ? build_iota_along(b, dim_of(x, -2), 0, 2) : NULL;
}

Value *build_column_numbers(Builder *b, const Value *x) {
    return builder_ok(b) ? build_iota(b, dim_of(x, -1)) : NULL;
}

Value *build_row_is(Builder *b, Op comparison, const Value *x) {
    Value *rows = build_row_numbers(b, x);
    return build_binary(b, comparison, rows, build_column_numbers(b, x));
}

static void swap_places(Builder *b, void *pivots, Value *k, Value *const *carried, Value **results) {
    Value *order = carried[0], *places = build_column_numbers(b, order), *here = build_unsqueeze(b, k, 0);
    Value *there = build_take(b, pivots, here, -1);
    Value *fetched =
        build(b, OP_GATHER, VALUES(order, there), &(Attrs){.axis = rank_of(order) - 1, .no_wrap = true});
    Value *is_there = build_binary(b, OP_EQUAL, places, there);
    Value *moved = build_select(b, is_there, build_take(b, order, here, -1), order);
    results[0] = build_select(b, build_binary(b, OP_EQUAL, places, k), fetched, moved);
}

Value *build_pivot_order(Builder *b, Value *pivots, Dim rows) {
    if (!builder_ok(b)) return NULL;
    Type type = type_with_extent(pivots, rank_of(pivots) - 1, rows);
    Value *order = build_broadcast(b, build_iota(b, rows), type_dims(&type));
    if (dims_have_zero(dims_of(pivots))) return order;
    Value *from_zero = build_with(b, OP_SUB, build_cast(b, pivots, TJ_INT64), 1);
    Node *loop = build_repeat(b, dim_of(pivots, -1), VALUES(order), 1, swap_places, from_zero);
    return loop ? loop->results[0] : NULL;
}
