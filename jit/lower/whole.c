/* The ops that write their whole result, in several kernels or in a set order: concat, cumsum, and
 * the composite ops that a target keeps. */
#include "jit/lower/lowering.h"

static bool is_kept(const Node *node) {
    return op_table[node->op].rules->decompose != NULL;
}

bool is_written_whole(const Node *node) {
    return is_kept(node) || node->op == OP_CONCAT || node->op == OP_CUMSUM;
}

/* A part may be written before the concat's guards have run, so no guard may bear on where the parts lie.
 * Those on the inputs' shapes, outside all control flow, are checked before anything runs. */
static bool places_are_settled(const Lowering *l, const Node *node) {
    for (int i = 0; i < node->input_count; i++) {
        Dims shape = lowered_shape(l, node->inputs[i]);
        for (int axis = 0; axis < shape.count; axis++)
            if (node->parent->owner ? !dim_is_const(shape.at[axis])
                                    : !program_knows_early(l->program, shape.at[axis]))
                return false;
    }
    return true;
}

/* Each part is asked to turn up in its place, so most are computed there and never copied. */
static void lower_concat(Lowering *l, const Node *node, const Storage *to) {
    int axis = (int)node->attrs->axis;
    Delivery part = {.to = *to,
                     .anchor = node,
                     .block = node->parent,
                     .early = places_are_settled(l, node),
                     .until = lowered(l, node->results[0])->stored_until};
    for (int i = 0; i < node->input_count; i++) {
        lower_deliver(l, node->inputs[i], part);
        Dim extent = lowered(l, node->inputs[i])->shape[axis];
        part.to.offset = dim_add(l->arena, part.to.offset, dim_mul(l->arena, extent, to->strides[axis]));
    }
}

/* A kernel over the elements of `domain` that updates `to`, going along the node's axis in order. */
static Site open_ordered(Lowering *l, const Node *node, const Value *domain, const Storage *to, Dim *index) {
    Fused *fused = fused_new(l, node, node->parent, op_name(node->op));
    if (!fused) return (Site){0};
    Site site = fused_span(fused, lowered_shape(l, domain), lowered(l, node->results[0])->order, index);
    Axis *along = counted_axis(fused->k, index[node->attrs->axis]);
    if (along) along->ordered = true;
    fused->k->updated = to->buffer;
    fused->constant = lowered(l, node->results[0])->constant;
    VEC_PUSH(l->arena, &fused->nodes, node);
    return site;
}

/* The sum so far of each line is kept beside the result, in float64 for floats: in the result it would be
 * rounded at every step, and drift. */
static void lower_cumsum(Lowering *l, const Node *node, const Storage *to) {
    const Value *x = node->inputs[0];
    int rank = rank_of(x), axis = (int)node->attrs->axis;
    tj_dtype carried = dtype_is(dtype_of(x), DTYPE_FLOAT) ? TJ_FLOAT64 : dtype_of(x);
    Dim lines[TJ_MAX_RANK], index[TJ_MAX_RANK], line[TJ_MAX_RANK];
    for (int i = 0; i < rank; i++)
        lines[i] = i == axis ? dim_const(1) : lowered(l, x)->shape[i];
    Storage sums = storage_new(l, carried, (Dims){lines, rank}, lowered(l, node->results[0])->order, NULL);
    Site site = open_ordered(l, node, x, &sums, index);
    if (!site.fused || !sums.buffer) return;
    Kernel *k = site.fused->k;
    for (int i = 0; i < rank; i++)
        line[i] = i == axis ? dim_const(0) : index[i];
    Dim address = storage_address(l->arena, &sums, (Dims){line, rank});
    Expr *so_far = expr_load(k, sums.buffer, address, when_holds(k, dim_offset(l->arena, index[axis], -1)));
    Expr *sum = expr_binary(k, OP_ADD, so_far, expr_cast(k, lower_read(l, site, x, index), carried));
    kernel_store(k, to->buffer, storage_address(l->arena, to, (Dims){index, rank}),
                 expr_cast(k, sum, dtype_of(x)), NULL);
    kernel_store(k, sums.buffer, address, sum, NULL);
    fused_place(l, site.fused);
}

void lower_whole(Lowering *l, const Node *node, const Storage *to) {
    switch (node->op) {
    case OP_CONCAT: lower_concat(l, node, to); break;
    case OP_CUMSUM: lower_cumsum(l, node, to); break;
    default: l->target->lower_kept(l->target, l, node, to);
    }
}
