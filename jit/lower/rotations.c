#include "jit/lower/rotations.h"

#include "ir/compose.h"
#include "ir/library/shapes.h"
#include "ir/rewrite.h"

enum { LEAST_PAIRS = 4 }; /* of a row, to fill a vector */

/* The pairs [..., 2] of which `value` is all the first parts, or all the second. Otherwise NULL. */
static Value *pairs_behind(const Value *value, int part) {
    const Node *squeeze = made_by(value, OP_RESHAPE);
    const Node *slice = squeeze ? made_by(squeeze->inputs[0], OP_SLICE) : NULL;
    int rank = rank_of(value);
    if (!slice || rank_of(slice->inputs[0]) != rank + 1) return NULL;
    Value *pairs = slice->inputs[0];
    for (int axis = 0; axis < rank; axis++)
        if (!dim_is(slice->attrs->starts.at[axis], 0) || ints_or(slice->attrs->strides, axis, 1) != 1 ||
            !dim_equal(dim_of(slice->results[0], axis), dim_of(pairs, axis)) ||
            !dim_equal(dim_of(value, axis), dim_of(pairs, axis)))
            return NULL;
    return dim_is(dim_of(pairs, rank), 2) && dim_is(slice->attrs->starts.at[rank], part) ? pairs : NULL;
}

/* The two products that `op` combines into `column`, under a last axis of extent 1. */
static bool read_products(const Value *column, Op op, const Node **products) {
    const Node *unsqueeze = made_by(column, OP_RESHAPE);
    const Node *sum = unsqueeze ? made_by(unsqueeze->inputs[0], op) : NULL;
    if (!sum || !dim_is(dim_of(column, -1), 1) ||
        !dims_equal(dims_of(sum->results[0]), (Dims){dims_of(column).at, rank_of(column) - 1}))
        return false;
    for (int i = 0; i < 2; i++)
        products[i] = made_by(sum->inputs[i], OP_MUL);
    return products[0] && products[1];
}

static bool multiplies(const Node *product, const Value *x, const Value *y) {
    return (product->inputs[0] == x && product->inputs[1] == y) ||
           (product->inputs[0] == y && product->inputs[1] == x);
}

/* Pairs that an op has computed, such as a spectrum, may lie in memory with their parts apart. */
static bool lies_in_rows(const Value *pairs) {
    return !pairs->node || made_by(pairs, OP_RESHAPE);
}

/* The table is interleaved with a stride too, so that pays only if its rows are used several times. */
static bool is_table_for(Builder *b, const Value *table, const Value *part) {
    Arena *arena = builder_arena(b);
    return rank_of(table) && rank_of(part) && dim_is_const(dim_of(part, -1)) &&
           dim_of(part, -1).constant >= LEAST_PAIRS && dim_equal(dim_of(table, -1), dim_of(part, -1)) &&
           !dim_equal(dim_product(arena, dims_of(table)), dim_product(arena, dims_of(part)));
}

static Value *as_rows(Builder *b, Value *pairs) {
    return build_merge_axes(b, pairs, rank_of(pairs) - 2, rank_of(pairs));
}

static Value *interleaved(Builder *b, Value *first, Value *second) {
    Value *column = build_unsqueeze(b, first, -1);
    return as_rows(b, build_concat(b, VALUES(column, build_unsqueeze(b, second, -1)), -1));
}

static Value *with_neighbours_swapped(Builder *b, Value *rows) {
    int axis = rank_of(rows) - 1;
    Dim zero = dim_const(0), one = dim_const(1), extent = dim_of(rows, axis);
    Dim rest = dim_offset(builder_arena(b), extent, -1);
    Value *next = build_pad_axis(b, build_narrow(b, rows, axis, one, rest), axis, zero, one, NULL);
    Value *last = build_pad_axis(b, build_narrow(b, rows, axis, zero, rest), axis, one, zero, NULL);
    Value *is_second = build_cast(b, build_with(b, OP_AND, build_iota(b, extent), 1), TJ_BOOL);
    return build_select(b, is_second, last, next);
}

static Value *rotated(Builder *b, Value *pairs, Value *c, Value *d) {
    Value *rows = as_rows(b, pairs);
    if (!rows) return NULL;
    Value *straight = build_mul(b, rows, interleaved(b, c, c)), *swapped = with_neighbours_swapped(b, rows);
    /* A back end would fuse a sum with one product, and ac - bd would then not cancel exactly. */
    return build_sub(b, straight, build_mul(b, swapped, interleaved(b, d, build_unary(b, OP_NEG, d))));
}

static void rotate(void *user, Builder *b, Node *node) {
    (void)user;
    if (node->op != OP_CONCAT || node->input_count != 2) return;
    Value *result = node->results[0];
    const Node *real[2], *imaginary[2];
    if (!holds_floats(result) || node->attrs->axis != rank_of(result) - 1 ||
        !read_products(node->inputs[0], OP_SUB, real) || !read_products(node->inputs[1], OP_ADD, imaginary))
        return;
    for (int side = 0; side < 2; side++) {
        Value *first = real[0]->inputs[side], *second = real[1]->inputs[side];
        Value *c = real[0]->inputs[!side], *d = real[1]->inputs[!side], *pairs = pairs_behind(first, 0);
        if (pairs && pairs == pairs_behind(second, 1) && lies_in_rows(pairs) &&
            dims_equal(dims_of(pairs), dims_of(result)) && dims_equal(dims_of(c), dims_of(d)) &&
            is_table_for(b, c, first) && multiplies(imaginary[side], first, d) &&
            multiplies(imaginary[!side], second, c)) {
            value_replace(result, build_reshape(b, rotated(b, pairs, c, d), dims_of(result)));
            return;
        }
    }
}

bool rotate_in_rows(Graph *graph, const PassOptions *options) {
    (void)options;
    return graph_rewrite(graph, rotate, NULL);
}
