#include "jit/cpu/block_activations.h"

#include "jit/cpu/element_sources.h"

#include <string.h>

enum { LEAST_BLOCK = 16 };

typedef struct Parts {
    Element code, scale; /* without values if the element is no such product */
} Parts;

static Parts take_apart(const BlockActivations *a, const Dim *index) {
    Element element = {a->value};
    memcpy(element.index, index, (size_t)rank_of(a->value) * sizeof *index);
    element = element_beneath_views(a->l, element);
    for (int side = 0; side < 2 && made_by(element.value, OP_MUL); side++) {
        Element number = element_source(a->l, &element, side);
        const Node *cast = made_by(number.value, OP_CAST);
        if (cast && dtype_of(cast->inputs[0]) == TJ_INT8)
            return (Parts){element_source(a->l, &number, 0), element_source(a->l, &element, 1 - side)};
    }
    return (Parts){0};
}

/* The operand's shape, with blocks for its depth. */
static Type shape_in_blocks(const BlockActivations *a) {
    Type type = type_make(TJ_FLOAT32, lowered_shape(a->l, a->value));
    type.dims[type.rank - 1] = dim_const(type.dims[type.rank - 1].constant / a->block);
    return type;
}

/* Turns the index of a block into that of its elements, along a new axis of the nest. */
static void span_block(const BlockActivations *a, Kernel *k, Nest *nest, Dim *index) {
    Dim *depth = &index[rank_of(a->value) - 1];
    *depth = dim_add(k->arena, dim_scale(k->arena, *depth, a->block),
                     nest_add(k, nest, AXIS_LOOP, dim_const(a->block)));
}

static bool has_whole_blocks(BlockActivations *a) {
    Kernel *k = kernel_new(a->l->arena);
    if (!k || dim_of(a->value, -1).constant % a->block) return false;
    Type blocks = shape_in_blocks(a);
    Dim index[TJ_MAX_RANK];
    for (int axis = 0; axis < blocks.rank; axis++)
        index[axis] = nest_add(k, &k->nest, AXIS_LOOP, blocks.dims[axis]);
    Nest within = {0};
    span_block(a, k, &within, index);
    Parts parts = take_apart(a, index);
    a->codes.value = parts.code.value;
    return parts.code.value && !element_varies_along(a->l, k, &parts.scale, nest_set(&within));
}

bool block_activations_find(Lowering *l, const Value *value, int64_t longest, BlockActivations *activations) {
    if (dtype_of(value) != TJ_FLOAT32 || !dim_is_const(dim_of(value, -1))) return false;
    for (*activations = (BlockActivations){l, value, longest}; activations->block >= LEAST_BLOCK;
         activations->block /= 2)
        if (has_whole_blocks(activations)) return true;
    return false;
}

bool block_activations_prepare(BlockActivations *a, Fused *owner) {
    Lowering *l = a->l;
    a->codes = operand_laid_out(l, owner, a->codes.value, order_row_major(rank_of(a->codes.value)), NULL);
    Type blocks = shape_in_blocks(a);
    Order order = order_row_major(blocks.rank);
    a->scales = storage_new(l, TJ_FLOAT32, type_dims(&blocks), order, NULL);
    a->sums = storage_new(l, TJ_FLOAT32, type_dims(&blocks), order, NULL);
    Fused *fused = add_feeder(l, owner, "sum blocks");
    if (!fused) return false;
    Kernel *k = fused->k;
    Dim index[TJ_MAX_RANK];
    Site site = fused_span(fused, type_dims(&blocks), order, index);
    Dim address = storage_address(l->arena, &a->sums, (Dims){index, blocks.rank}),
        block = index[blocks.rank - 1];
    Nest within = {0};
    span_block(a, k, &within, index);
    Expr *sum =
        expr_reduce(k, OP_ADD, &within, expr_cast(k, block_activations_code(a, fused, index), TJ_INT32));
    kernel_store(k, a->sums.buffer, address, expr_cast(k, sum, TJ_FLOAT32), NULL);
    index[blocks.rank - 1] = dim_scale(l->arena, block, a->block);
    Element scale = take_apart(a, index).scale;
    kernel_store(k, a->scales.buffer, address, lower_read(l, site, scale.value, scale.index), NULL);
    return !env_failed(l->env);
}

Expr *block_activations_code(const BlockActivations *a, Fused *reader, const Dim *index) {
    return operand_read(a->l, reader, &a->codes, take_apart(a, index).code.index, NULL);
}

Expr *block_activations_read(const BlockActivations *a, Kernel *k, const Storage *table, const Dim *index) {
    int rank = rank_of(a->value);
    Dim place[TJ_MAX_RANK];
    memcpy(place, index, (size_t)rank * sizeof *index);
    place[rank - 1] = dim_div(k->arena, place[rank - 1], dim_const(a->block));
    return expr_load(k, table->buffer, storage_address(k->arena, table, (Dims){place, rank}), NULL);
}
