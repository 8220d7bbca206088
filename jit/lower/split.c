/* Long reductions in two kernels. Where a tensor's outermost axis is summed away, as in a norm over the
 * pixels of a channels-last image, one kernel could give threads only thin columns of it. Summing slabs first
 * reads memory in order, and each thread gets the part that it has just written. The slabs do not depend on
 * the number of threads, so neither does the result. */
#include "jit/lower/operands.h"

enum { LEAST_SLABS = 4, MOST_SLABS = 32, LEAST_SLAB_TERMS = 16 };

static int64_t count_slabs(int64_t extent, double other_terms) {
    for (int64_t slabs = MOST_SLABS; slabs >= LEAST_SLABS; slabs--)
        if (extent % slabs == 0 && (double)extent / (double)slabs * other_terms >= LEAST_SLAB_TERMS)
            return slabs;
    return extent >= LEAST_SLABS && other_terms >= LEAST_SLAB_TERMS ? extent : 0;
}

Split choose_split(const Lowering *l, const Node *node) {
    const Value *x = node->inputs[0];
    const Lowered *info = lowered(l, x);
    tj_dtype dtype = x->type.dtype;
    /* A wide sum reads its terms as they were before their cast. */
    tj_dtype read = dtype == TJ_FLOAT64 && made_by(x, OP_CAST) ? dtype_of(x->node->inputs[0]) : dtype;
    double bytes = (double)type_static_count(&x->type) * (double)tj_dtype_size(read);
    if (!l->target->least_split_bytes || bytes < (double)l->target->least_split_bytes || l->target->exact ||
        info->constant || dtype_widened(dtype) != dtype)
        return (Split){0};
    Split split = {0};
    double outside = 1, inside = 1, terms = 1;
    for (int i = 0; i < x->type.rank; i++) {
        int axis = info->order.axes[i];
        int64_t extent = info->shape[axis].constant;
        bool kept = !ints_contain(node->attrs->axes, axis);
        if (kept && split.slabs)
            inside *= (double)extent;
        else if (kept)
            outside *= (double)extent;
        else if (split.slabs || extent < LEAST_SLABS)
            terms *= (double)extent;
        else
            split = (Split){axis, extent};
    }
    /* Otherwise there is enough to share out already, in rows that lie in order. */
    if (!split.slabs || outside >= (inside > 1 ? LEAST_SLABS : 2)) return (Split){0};
    split.slabs = count_slabs(split.slabs, terms);
    return split;
}

Expr *lower_split_reduction(Lowering *l, const Node *node, const Access *access, const Dim *source) {
    const Value *x = node->inputs[0];
    Split split = lowered(l, node->results[0])->split;
    Dims shape = lowered_shape(l, x);
    Order order = lowered(l, x)->order;
    Dim extents[TJ_MAX_RANK], index[TJ_MAX_RANK], from[TJ_MAX_RANK];
    for (int axis = 0; axis < shape.count; axis++)
        extents[axis] = axis == split.axis                      ? dim_const(split.slabs)
                        : ints_contain(node->attrs->axes, axis) ? dim_const(1)
                                                                : shape.at[axis];
    Storage partials = storage_new(l, x->type.dtype, (Dims){extents, shape.count}, order, NULL);
    Fused *feeder = add_feeder(l, access->site.fused, "slabs");
    if (!feeder) return NULL;
    Site site = fused_span(feeder, (Dims){extents, shape.count}, order, index);
    Nest slab = {0}, slabs = {0};
    for (int i = 0; i < shape.count; i++) {
        int axis = order.axes[i];
        Dim thickness = dim_div(l->arena, shape.at[axis], extents[axis]);
        from[axis] = dim_add(l->arena, dim_mul(l->arena, index[axis], thickness),
                             nest_add(feeder->k, &slab, AXIS_LOOP, thickness));
    }
    site.open |= nest_set(&slab);
    feeder->reductions++;
    Op op = reduction_op(node);
    kernel_store(feeder->k, partials.buffer, storage_address(l->arena, &partials, (Dims){index, shape.count}),
                 expr_reduce(feeder->k, op, &slab, lower_read(l, site, x, from)), NULL);

    Kernel *k = access->site.fused->k;
    for (int axis = 0; axis < shape.count; axis++)
        index[axis] = ints_contain(node->attrs->axes, axis) ? nest_add(k, &slabs, AXIS_LOOP, extents[axis])
                                                            : source[axis];
    return expr_reduce(k, op, &slabs,
                       expr_load(k, partials.buffer,
                                 storage_address(l->arena, &partials, (Dims){index, shape.count}), NULL));
}
