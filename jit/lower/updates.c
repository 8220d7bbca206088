/* Slice updates and scatters as kernels that write only what changes. The operand is asked to turn up where
 * the result is to be, which costs nothing if it is not needed afterwards. */
#include "jit/lower/lowering.h"

#include "support/integers.h"

#include <math.h>

enum { LEAST_STRIP_BYTES = 128 /* the two cache lines that a processor fetches together */ };

static void deliver_operand(Lowering *l, const Node *node, const Storage *to, const Node *first_write) {
    const Overwrite *until = arena_copy(l->arena, &(Overwrite){first_write}, 1, sizeof *until);
    const Lowered *info = lowered(l, node->results[0]);
    lower_deliver(l, node->inputs[0],
                  (Delivery){.to = *to,
                             .anchor = first_write,
                             .block = node->parent,
                             .early = info->reuses || info->is_inner_update,
                             .until = until});
}

/* ---- Slices */

static Storage storage_of_slice(Lowering *l, const Node *node, const Storage *whole) {
    Storage slice = *whole;
    for (int axis = 0; axis < rank_of(node->results[0]); axis++) {
        Dim start = lower_dim_at(l, node->attrs->starts, axis);
        slice.offset = dim_add(l->arena, slice.offset, dim_mul(l->arena, start, whole->strides[axis]));
        slice.strides[axis] =
            dim_scale(l->arena, whole->strides[axis], ints_or(node->attrs->strides, axis, 1));
    }
    return slice;
}

/* An inner update may write back a slice of its own, which has been updated earlier still. */
static const Node *first_write_of(const Lowering *l, const Node *update) {
    while (lowered(l, update->results[0])->first_inner_update)
        update = lowered(l, update->results[0])->first_inner_update;
    return update;
}

static void lower_slice_update(Lowering *l, const Node *node, const Storage *to) {
    const Value *update = node->inputs[1];
    const Node *first_inner = lowered(l, node->results[0])->first_inner_update;
    Delivery slice = {.to = storage_of_slice(l, node, to), .anchor = node, .block = node->parent};
    deliver_operand(l, node, to, first_write_of(l, node));
    if (first_inner) {
        /* The slice is updated where it lies, so nothing is left to write back. */
        lowered(l, beneath_rearrangements(first_inner->inputs[0]))->written_back_to =
            arena_copy(l->arena, &slice.to, 1, sizeof slice.to);
        slice.early = true;
        slice.until = lowered(l, node->results[0])->stored_until;
        lower_deliver(l, update, slice);
        return;
    }
    Access access;
    if (!lower_open_kernel(l, update, &slice, op_name(node->op), &access)) return;
    access.site.fused->runs_last = true;
    VEC_PUSH(l->arena, &access.site.fused->nodes, node);
    access.pending->resolved = lower_read(l, access.site, update, access.index);
}

/* ---- Scatters */

/* Zero if the axis is too short to cut. One that divides it spares the kernel a mask. */
static int64_t choose_strip(Dim extent, int64_t least) {
    enum { VECTOR_ELEMENTS = 8 };
    if (typical_size(extent) < 2.0 * (double)least) return 0;
    for (int64_t strip = least; !extent.sum && 2 * strip <= extent.constant && strip <= 2 * least; strip++)
        if (extent.constant % strip == 0 && (strip % VECTOR_ELEMENTS == 0 || least < VECTOR_ELEMENTS))
            return strip;
    return least;
}

/* Updates to one element must come in order, but columns are independent. So the ordered axis goes as far in
 * as leaves a strip of whole cache lines inside it, and threads share the strips. */
static Site span_strips(Lowering *l, Fused *fused, const Node *node, Dim *index) {
    Kernel *k = fused->k;
    Dims shape = lowered_shape(l, node->inputs[1]);
    Order order = lowered(l, node->results[0])->order;
    int along = (int)node->attrs->axis, inner = shape.count;
    int64_t wanted = LEAST_STRIP_BYTES / (int64_t)tj_dtype_size(dtype_of(node->results[0])), strip = 0;
    while (wanted > 1 && order.axes[inner - 1] != along) {
        Dim extent = shape.at[order.axes[--inner]];
        strip = choose_strip(extent, wanted);
        wanted = ceil_div(wanted, (int64_t)fmin(typical_size(extent), (double)wanted));
    }
    for (int i = 0; i < inner; i++)
        if (order.axes[i] != along)
            index[order.axes[i]] = nest_add(k, &k->nest, AXIS_LOOP, shape.at[order.axes[i]]);
    Dim first = dim_const(0);
    if (strip) {
        Dim strips = dim_ceil_div(l->arena, shape.at[order.axes[inner]], dim_const(strip));
        first = dim_scale(l->arena, nest_add(k, &k->nest, AXIS_LOOP, strips), strip);
    }
    index[along] = nest_add(k, &k->nest, AXIS_LOOP, shape.at[along]);
    Axis *ordered = counted_axis(k, index[along]);
    if (ordered) ordered->ordered = true;
    for (int i = inner; i < shape.count; i++) {
        bool is_cut = strip && i == inner;
        Dim step = nest_add(k, &k->nest, AXIS_LOOP, is_cut ? dim_const(strip) : shape.at[order.axes[i]]);
        index[order.axes[i]] = is_cut ? dim_add(l->arena, first, step) : step;
    }
    fused->elements = dim_product(l->arena, shape);
    Expr *inside = strip ? when_within(k, index[order.axes[inner]], shape.at[order.axes[inner]]) : NULL;
    return (Site){.fused = fused, .when = inside, .open = nest_set(&k->nest)};
}

/* Where the update at `index` goes. An index out of range gives the start of the axis. */
static Dim scattered_address(Lowering *l, const Node *node, Site site, const Storage *to, const Dim *index,
                             Expr **valid) {
    Dims shape = lowered_shape(l, node->inputs[0]);
    int axis = (int)node->attrs->axis;
    Dim target[TJ_MAX_RANK];
    for (int i = 0; i < shape.count; i++)
        target[i] = index[i];
    Expr *given = lower_read(l, site, node->inputs[1], index);
    target[axis] = lower_checked_index(&site, node, given, shape.at[axis], valid);
    return storage_address(l->arena, to, (Dims){target, shape.count});
}

static void save_scattered(Lowering *l, const Node *node, Fused *writer, const Storage *to) {
    Dim index[TJ_MAX_RANK];
    Dims shape = lowered_shape(l, node->inputs[1]);
    Site site = undo_open_saver(l, writer, shape, index);
    Expr *valid = NULL;
    if (site.fused)
        undo_save(l, writer, to->buffer, shape, index, scattered_address(l, node, site, to, index, &valid));
}

static void lower_scatter(Lowering *l, const Node *node, const Storage *to) {
    static const Op combiners[] = {
        [MODE_ADD] = OP_ADD, [MODE_MUL] = OP_MUL, [MODE_MIN] = OP_MIN, [MODE_MAX] = OP_MAX};
    deliver_operand(l, node, to, node);
    Fused *fused = fused_new(l, node, node->parent, op_name(node->op));
    if (!fused) return;
    Kernel *k = fused->k;
    k->updated = to->buffer;
    fused->runs_last = true;
    fused->constant = lowered(l, node->results[0])->constant;
    VEC_PUSH(l->arena, &fused->nodes, node);
    Dim index[TJ_MAX_RANK];
    Site site = span_strips(l, fused, node, index);
    if (l->target->plan_scatter) l->target->plan_scatter(l, node, k, index);
    Expr *valid = NULL, *value = lower_read(l, site, node->inputs[2], index);
    Dim address = scattered_address(l, node, site, to, index, &valid);
    Expr *writes = when_both(k, site.when, valid);
    if (node->attrs->mode) {
        tj_dtype dtype = to->buffer->dtype, wide = dtype_widened(dtype);
        Expr *there = expr_cast(k, expr_load(k, to->buffer, address, writes), wide);
        value = expr_cast(k, expr_binary(k, combiners[node->attrs->mode], there, expr_cast(k, value, wide)),
                          dtype);
    }
    Check in_range = index_check(l, node, lowered(l, node->inputs[0])->shape[node->attrs->axis]);
    kernel_store(k, to->buffer, address, expr_check(k, site.when, valid, value, in_range), writes);
    if (to->buffer->undo_log) save_scattered(l, node, fused, to);
    fused_place(l, fused);
}

void lower_update(Lowering *l, const Node *node, const Storage *to) {
    if (node->op == OP_SCATTER)
        lower_scatter(l, node, to);
    else
        lower_slice_update(l, node, to);
}
