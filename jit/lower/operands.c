/* Operands of contraction templates, and the kernels that prepare them. */
#include "jit/lower/operands.h"

#include "support/integers.h"

enum { MOST_PROBED_VIEWS = 16 };

Fused *add_feeder(Lowering *l, Fused *owner, const char *role) {
    Fused *feeder = fused_new(l, owner->anchor, owner->block, role);
    if (!feeder || !VEC_PUSH(l->arena, &owner->feeders, feeder)) return NULL;
    feeder->kind = FUSED_FEEDER;
    return feeder;
}

static const Value *beneath_views(const Value *value) {
    while (value->node && is_view(value->node) && type_is_static(&value->type) && value->node->op != OP_SLICE)
        value = value->node->inputs[0];
    return value;
}

Fused *add_packer(Lowering *l, Fused *owner, const Value *value, const Buffer *packed) {
    if (!packed) return NULL;
    const Node *loop = NULL;
    /* A size that is not constant may be bound or guarded inside the loop. */
    const Block *home = dim_is_const(packed->count) ? value_block(beneath_views(value)) : owner->block;
    for (const Block *block = owner->block; block != home && block->owner && block->owner->op == OP_LOOP;
         block = block->outer)
        loop = block->owner;
    Fused *packer = loop ? fused_new(l, loop, loop->parent, "pack") : add_feeder(l, owner, "pack");
    if (!packer) return NULL;
    packer->constant = lowered(l, value)->constant;
    packer->kind = FUSED_PACKER;
    if (loop) fused_place(l, packer);
    return packer;
}

void clear_halo(Lowering *l, Fused *owner, const Storage *storage, Dims shape, Order order,
                const Halo *halo) {
    Arena *arena = l->arena;
    for (int axis = 0; storage->buffer && axis < shape.count; axis++) {
        int64_t before = halo->before[axis], width = before + halo->after[axis];
        Fused *fused = width ? add_feeder(l, owner, "clear") : NULL;
        if (!fused) continue;
        Dim padded[TJ_MAX_RANK], index[TJ_MAX_RANK];
        for (int i = 0; i < shape.count; i++)
            padded[i] = i == axis ? dim_const(width)
                                  : dim_offset(arena, shape.at[i], halo->before[i] + halo->after[i]);
        fused_span(fused, (Dims){padded, shape.count}, order, index);
        /* Steps from `before` on jump over the tensor itself. */
        Dim past = dim_min(arena, dim_max(arena, dim_offset(arena, index[axis], 1 - before), dim_const(0)),
                           dim_const(1));
        index[axis] = dim_add(arena, index[axis], dim_mul(arena, past, shape.at[axis]));
        Dim address =
            dim_sub(arena, storage_address(arena, storage, (Dims){index, shape.count}), storage->offset);
        kernel_store(fused->k, storage->buffer, address, expr_bits(fused->k, storage->buffer->dtype, 0),
                     NULL);
    }
}

bool is_contiguous_axis(Lowering *l, const Value *value, int axis) {
    Fused *probe = fused_new(l, NULL, NULL, NULL);
    if (!probe) return false;
    Dim index[TJ_MAX_RANK], source[TJ_MAX_RANK];
    fused_span(probe, lowered_shape(l, value), order_row_major(value->type.rank), index);
    const Axis *counted = counted_axis(probe->k, index[axis]);
    for (int views = 0; value->node && is_view(value->node); views++, value = value->node->inputs[0]) {
        if (views == MOST_PROBED_VIEWS) return false;
        view_source(l, value->node, index, source);
        for (int i = 0; i < rank_of(value->node->inputs[0]); i++)
            index[i] = source[i];
    }
    Storage storage = storage_dense(l->arena, NULL, lowered_shape(l, value), lowered(l, value)->order, NULL);
    Dim address =
        dim_recombine(l->arena, storage_address(l->arena, &storage, (Dims){index, value->type.rank}));
    return !counted || index_is_contiguous(probe->k, address, counted);
}

bool halo_has_width(const Halo *halo, int rank) {
    for (int axis = 0; halo && axis < rank; axis++)
        if (halo->before[axis] || halo->after[axis]) return true;
    return false;
}

/* Asks whatever computes the value to leave room around it, which saves a copy. */
static bool ask_for_halo(Lowering *l, const Value *value, Order order, const Halo *halo) {
    Lowered *info = lowered(l, value);
    const Node *node = value->node;
    if (!node || node->input_count == 0 || node_is_step(node) || is_view(node) || info->constant ||
        !order_equal(info->order, order, lowered_shape(l, value)))
        return false;
    if (!info->halo) info->halo = ARENA_NEW(l->arena, Halo, 1);
    for (int axis = 0; info->halo && axis < value->type.rank; axis++) {
        info->halo->before[axis] = max_int(info->halo->before[axis], halo->before[axis]);
        info->halo->after[axis] = max_int(info->halo->after[axis], halo->after[axis]);
    }
    return true;
}

Operand operand_copied(Lowering *l, Fused *owner, const Value *value, Order order, const Halo *halo) {
    Dims shape = lowered_shape(l, value);
    Operand operand = {value, storage_new(l, value->type.dtype, shape, order, halo)};
    Fused *packer = add_packer(l, owner, value, operand.copy.buffer);
    if (!packer) return operand;
    Dim index[TJ_MAX_RANK];
    Site site = fused_span(packer, shape, order, index);
    kernel_store(packer->k, operand.copy.buffer,
                 storage_address(l->arena, &operand.copy, (Dims){index, shape.count}),
                 lower_read(l, site, value, index), NULL);
    if (halo) clear_halo(l, packer, &operand.copy, shape, order, halo);
    return operand;
}

Operand operand_laid_out(Lowering *l, Fused *owner, const Value *value, Order order, const Halo *halo) {
    Dims shape = lowered_shape(l, value);
    int innermost = shape.count - 1;
    while (innermost > 0 && dim_is(shape.at[order.axes[innermost]], 1))
        innermost--;
    if (!halo_has_width(halo, shape.count)) halo = NULL;
    if (halo ? ask_for_halo(l, value, order, halo) : is_contiguous_axis(l, value, order.axes[innermost]))
        return (Operand){value};
    return operand_copied(l, owner, value, order, halo);
}

Expr *operand_read(Lowering *l, Fused *reader, const Operand *operand, const Dim *index, Expr *when) {
    if (!operand->copy.buffer)
        return lower_read(l, (Site){.fused = reader, .when = when, .reuse = REUSE_HOT_LOOP}, operand->value,
                          index);
    return expr_load(reader->k, operand->copy.buffer,
                     storage_address(l->arena, &operand->copy, (Dims){index, operand->value->type.rank}),
                     when);
}

Transform *begin_tiling(Lowering *l, const Access *access) {
    Fused *fused = access->site.fused;
    fused->tiling = ARENA_NEW(l->arena, Transform, 1);
    if (!fused->tiling) return NULL;
    fused->tiling->k = fused->k;
    fused->k->nest.count = 0;
    fused->k->scheduled = true;
    return fused->tiling;
}

void end_tiling(const Access *access, Dims index, Expr *guard) {
    Transform *tiling = access->site.fused->tiling;
    tiling->guard = guard;
    for (int axis = 0; axis < index.count; axis++) {
        const Axis *defined = counted_axis(tiling->k, access->index[axis]);
        if (!defined) continue;
        transform_define(tiling, defined, index.at[axis]);
        if (guard && (index_depends(tiling->k, index.at[axis]) & guard->depends))
            tiling->guarded |= axis_bit(defined);
    }
}
