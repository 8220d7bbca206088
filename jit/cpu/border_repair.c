/* Near its border a transposed convolution lacks some terms, and the templates multiply the weight by a zero
 * of the halo in their place. That makes NaN of a weight that is not finite. So if there is such a weight, a
 * kernel of its own sums the border term by term. */
#include "jit/cpu/convolution.h"

#include <math.h>

/* One int32, not zero if some weight is infinite or NaN. */
static Buffer *find_hazard(const Convolution *c, Fused *owner) {
    Lowering *l = c->l;
    Buffer *hazard = lower_new_buffer(l, TJ_INT32, dim_const(1));
    Fused *fused = add_packer(l, owner, c->weight, hazard);
    if (!fused) return NULL;
    Kernel *k = fused->k;
    Nest nest = {0};
    Dims shape = c->contraction->weight;
    Dim index[TJ_MAX_RANK];
    index_unflatten(l->arena, nest_add(k, &nest, AXIS_LOOP, dim_product(l->arena, shape)), shape, index);
    Expr *weight = lower_read(l, (Site){.fused = fused, .open = nest_set(&nest)}, c->weight, index);
    Expr *is_finite = expr_with(k, OP_LESS, expr_unary(k, OP_ABS, weight), INFINITY);
    kernel_store(k, hazard, dim_const(0),
                 expr_reduce(k, OP_MAX, &nest, expr_cast(k, when_not(k, is_finite), TJ_INT32)), NULL);
    return hazard;
}

static Expr *is_hazardous(Kernel *k, Buffer *hazard) {
    return expr_with(k, OP_NOT_EQUAL, expr_load(k, hazard, dim_const(0), NULL), 0);
}

/* Whether some tap of the result's element at `index` lies outside the input. */
static Expr *is_at_border(const Convolution *c, Kernel *k, const Dim *index) {
    Arena *arena = k->arena;
    Expr *is_inner = NULL;
    for (int i = 0; i < c->spatial; i++) {
        const WindowAxis *a = &c->contraction->axes[i];
        Dim place = dim_offset(arena, index[i + 2], a->before);
        Dim last = dim_scale(arena, dim_offset(arena, c->contraction->features.at[i + 2], -1), a->stride);
        is_inner = when_both(k, is_inner, when_holds(k, dim_sub(arena, last, place)));
        is_inner = when_both(k, is_inner,
                             when_holds(k, dim_offset(arena, place, (1 - c->axes[i].window) * a->dilation)));
    }
    return when_not(k, is_inner);
}

/* Constant weights are dropped once they are packed, so a copy is made when a call first needs one. */
static Operand spare_weights(const Convolution *c, Fused *owner) {
    Lowering *l = c->l;
    if (!lowered(l, c->weight)->constant || lowered(l, c->input)->constant) return (Operand){c->weight};
    Operand spare = operand_copied(l, owner, c->weight, order_row_major(c->spatial + 2), NULL);
    if (spare.copy.buffer) spare.copy.buffer->on_demand = true;
    return spare;
}

static void sum_borders(const Convolution *c, Fused *owner, const Operand *input, Buffer *hazard,
                        const Storage *sums) {
    Lowering *l = c->l;
    Operand weights = spare_weights(c, owner);
    Fused *fused = add_feeder(l, owner, "border repair");
    if (!fused || env_failed(l->env)) return;
    Kernel *k = fused->k;
    Dims shape = c->contraction->shape;
    Dim index[TJ_MAX_RANK];
    /* Threads would cost every call more than they save the rare one. */
    add_tasks(k, &k->nest, DIMS(dim_const(1)), index);
    fused_span(fused, shape, order_channels_last(shape.count), index);
    k->scheduled = true;
    kernel_gate(k, is_hazardous(k, hazard), weights.copy.buffer);
    kernel_gate(k, is_at_border(c, k, index), NULL);
    Term term = contraction_term(c->contraction, k, index);
    Expr *product = expr_binary(k, OP_MUL, operand_read(l, fused, input, term.left, term.inside),
                                operand_read(l, fused, &weights, term.right, term.inside));
    product = expr_select(k, term.inside, product, expr_bits(k, dtype_of(c->input), 0));
    kernel_store(k, sums->buffer, storage_address(l->arena, sums, (Dims){index, shape.count}),
                 expr_reduce(k, OP_ADD, &term.nest, product), NULL);
}

Expr *with_repaired_borders(const Convolution *c, const Access *access, const Operand *input, Expr *sum) {
    Lowering *l = c->l;
    Dims shape = c->contraction->shape;
    if (!c->transposed || !dtype_is(dtype_of(c->input), DTYPE_FLOAT) ||
        !halo_has_width(&c->halo, shape.count))
        return sum;
    Fused *owner = access->site.fused;
    Kernel *k = owner->k;
    Buffer *hazard = find_hazard(c, owner);
    Storage sums = storage_new(l, dtype_of(c->input), shape, order_channels_last(shape.count), NULL);
    if (env_failed(l->env)) return NULL;
    sum_borders(c, owner, input, hazard, &sums);
    Expr *is_repaired = when_both(k, is_hazardous(k, hazard), is_at_border(c, k, access->index));
    Dim address = storage_address(l->arena, &sums, (Dims){access->index, shape.count});
    return expr_select(k, is_repaired, expr_load(k, sums.buffer, address, is_repaired), sum);
}
