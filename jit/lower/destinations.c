/* Destination passing: which of the places that a value is wanted at it is computed straight into.
 *
 * An update in place is the case where that place is overwritten later. By the time the backward walk reaches
 * the value, each kernel that reads it is known, with all that has been fused into it. The value goes there
 * only if all of them are over before the first write. That one test is what makes updating in place safe. */
#include "jit/lower/lowering.h"

void lower_deliver(Lowering *l, const Value *value, Delivery delivery) {
    delivery.next = lowered(l, value)->deliveries;
    Delivery *kept = delivery.to.buffer ? arena_copy(l->arena, &delivery, 1, sizeof delivery) : NULL;
    if (!kept) return;
    lowered(l, value)->deliveries = kept;
    if (kept->early && kept->until && has_own_memory(l, value))
        lowered(l, beneath_rearrangements(value))->overwritten_by = kept->until;
}

Buffer *lower_deliver_dense(Lowering *l, const Value *value, const Node *anchor, const Block *block) {
    Storage to = storage_new_row_major(l, value);
    lower_deliver(l, value, (Delivery){.to = to, .anchor = anchor, .block = block, .early = true});
    return to.buffer;
}

/* ---- Whether readers are over in time */

/* Whether what runs at `anchor`, or if that is NULL at the end of `block`, still finds the value. The kernels
 * that stand at a branch or a loop run before it; those at an update include the write. */
static bool runs_before(const Lowering *l, const Node *anchor, const Block *block,
                        const Overwrite *overwrite) {
    if (!overwrite) return true;
    const Node *writer = overwrite->node, *outer = anchor;
    const Block *inner = NULL;
    for (const Block *at = block; at != writer->parent; at = at->outer) {
        if (!at->owner) return false;
        inner = at;
        outer = at->owner;
    }
    if (outer != writer) return outer && lower_position(l, outer) < lower_position(l, writer);
    if (!inner) return writer->block_count > 0;
    const Delivery *branch = overwrite->branches[inner == writer->blocks[1]];
    return branch && runs_before(l, anchor, block, branch->until);
}

static bool is_read_only_before(const Lowering *l, const Value *value, const Overwrite *overwrite) {
    const Lowered *info = lowered(l, value);
    for (const Access *access = info->accesses; access; access = access->next)
        if (!runs_before(l, access->site.fused->anchor, access->site.fused->block, overwrite)) return false;
    for (int i = 0; i < info->reading_steps.count; i++)
        if (!runs_before(l, info->reading_steps.at[i], info->reading_steps.at[i]->parent, overwrite))
            return false;
    return true;
}

bool would_read_too_late(const Lowering *l, const Node *node, const Access *access) {
    enum { MOST_PROBED_VIEWS = 8 };
    /* Storing one of these would cost more than storing its operand. */
    if (node->op == OP_BROADCAST || node->op == OP_UNFOLD) return false;
    for (int i = 0; i < node->input_count; i++) {
        const Value *source = node->inputs[i];
        for (int views = 0; views < MOST_PROBED_VIEWS; views++) {
            const Overwrite *overwrite = lowered(l, source)->overwritten_by;
            if (overwrite && overwrite->node->parent == node->parent &&
                lower_position(l, node) < lower_position(l, overwrite->node) &&
                !runs_before(l, access->site.fused->anchor, access->site.fused->block, overwrite))
                return true;
            if (!source->node || !is_view(source->node)) break;
            source = source->node->inputs[0];
        }
    }
    return false;
}

/* ---- Copies */

static void copy_to(Lowering *l, const Value *value, const Delivery *delivery) {
    if (!delivery->stands_for) {
        Access access;
        if (lower_open_kernel(l, value, delivery, "copy", &access))
            access.pending->resolved = lower_read(l, access.site, value, access.index);
        return;
    }
    for (int branch = 0; branch < 2; branch++) {
        if (!delivery->stands_for->branches[branch]) continue;
        Delivery inner = *delivery->stands_for->branches[branch];
        inner.to = delivery->to;
        copy_to(l, value, &inner);
    }
}

/* The strides that say the same of a shape that differs only by axes of extent one. */
static bool restride(Dims shape, const Storage *to, Dims other, Storage *from) {
    for (int i = 0, j = 0;; i++, j++) {
        while (i < shape.count && dim_is(shape.at[i], 1))
            i++;
        for (; j < other.count && dim_is(other.at[j], 1); j++)
            from->strides[j] = dim_const(0);
        if (i == shape.count || j == other.count) return i == shape.count && j == other.count;
        if (!dim_equal(shape.at[i], other.at[j])) return false;
        from->strides[j] = to->strides[i];
    }
}

/* The same place as seen by the operand of a transpose or reshape, where strides can say it. */
static bool pull_back(Lowering *l, const Node *node, const Storage *to, Storage *from) {
    const Value *input = node->inputs[0];
    Dims shape = lowered_shape(l, node->results[0]);
    *from = *to;
    if (node->op == OP_TRANSPOSE)
        for (int i = 0; i < shape.count; i++)
            from->strides[node->attrs->axes.at[i]] = to->strides[i];
    if (node->op != OP_RESHAPE) return node->op == OP_TRANSPOSE;
    /* Otherwise a guard compares the sizes, and it would come after the operand had been written. */
    if (!dim_equal(dim_product(l->arena, shape), dim_product(l->arena, lowered_shape(l, input))))
        return false;
    if (!storage_is_row_major(l, to, node->results[0]))
        return restride(shape, to, lowered_shape(l, input), from);
    *from = storage_row_major(l, to->buffer, input);
    from->offset = to->offset;
    return true;
}

/* ---- Taking a place */

static bool is_innermost_in_place(Lowering *l, const Value *value, const Storage *storage) {
    for (int i = value->type.rank - 1; i >= 0; i--) {
        int axis = lowered(l, value)->order.axes[i];
        if (!dim_is(lowered(l, value)->shape[axis], 1)) return dim_is(storage->strides[axis], 1);
    }
    return true;
}

/* A dynamic buffer gets its memory when it is first written, so its size must be known by then. */
static bool is_open_to(Lowering *l, const Value *value, const Delivery *delivery) {
    const Buffer *buffer = delivery->to.buffer;
    if (!value->node || !value->node->input_count || lowered(l, value)->constant) return false;
    return delivery->early && delivery->block == value->node->parent &&
           (buffer->kind != BUFFER_DYNAMIC ||
            (!buffer->twin && dim_equal(buffer->count, dim_product(l->arena, lowered_shape(l, value)))));
}

static bool suits(Lowering *l, const Value *value, const Storage *to) {
    const Lowered *info = lowered(l, value);
    const Node *node = value->node;
    /* Only updates and copies save what they overwrite. */
    if (to->buffer->undo_log && !info->writes_slice && !node->block_count) return false;
    /* Steps may be given the results of others as whole buffers. */
    if (node_is_step(node))
        return storage_is_row_major(l, to, value) && (node->op == OP_CUSTOM || dim_is(to->offset, 0));
    return !info->halo && (!info->accesses || info->reuses || is_innermost_in_place(l, value, to));
}

/* Takes the delivery that asks for the value where it lies already off the list. */
static const Delivery *take_fulfilled(Lowering *l, const Value *value, const Storage *storage) {
    const Block *home = value_block(value);
    for (Delivery **link = &lowered(l, value)->deliveries; *link; link = &(*link)->next) {
        const Delivery *delivery = *link;
        if (delivery->block != home || !storage_equal(l, &delivery->to, storage, value)) continue;
        *link = delivery->next;
        return delivery;
    }
    return NULL;
}

void lower_copy_deliveries(Lowering *l, const Value *value) {
    const Delivery *delivery = lowered(l, value)->deliveries;
    lowered(l, value)->deliveries = NULL;
    for (; delivery; delivery = delivery->next)
        copy_to(l, value, delivery);
}

void lower_pass_deliveries_on(Lowering *l, const Node *view) {
    const Value *value = view->results[0];
    Lowered *info = lowered(l, value);
    if (info->written_back_to) take_fulfilled(l, value, info->written_back_to);
    for (const Delivery *delivery = info->deliveries; delivery; delivery = delivery->next) {
        Delivery upstream = *delivery;
        if (is_open_to(l, value, delivery) && pull_back(l, view, &delivery->to, &upstream.to))
            lower_deliver(l, view->inputs[0], upstream);
        else
            copy_to(l, value, delivery);
    }
    info->deliveries = NULL;
}

const Delivery *lower_take_destination(Lowering *l, const Value *value) {
    Lowered *info = lowered(l, value);
    const Delivery *chosen = NULL;
    for (const Delivery *delivery = info->deliveries; delivery; delivery = delivery->next) {
        if (!chosen && is_open_to(l, value, delivery) && suits(l, value, &delivery->to))
            chosen = delivery;
        else
            copy_to(l, value, delivery);
    }
    info->deliveries = NULL;
    if (!chosen || !chosen->until) return chosen;
    if (is_read_only_before(l, value, chosen->until)) {
        chosen->to.buffer->is_overwritten = true;
        return chosen;
    }
    copy_to(l, value, chosen);
    return NULL;
}

/* Readers that come too late are given a copy, which is made first thing in the block. */
void lower_settle_resident(Lowering *l, const Value *parameter) {
    Lowered *info = lowered(l, parameter);
    const Storage *home = info->storage;
    const Delivery *stays = take_fulfilled(l, parameter, home);
    lower_copy_deliveries(l, parameter);
    home->buffer->is_overwritten = true;
    if (stays && is_read_only_before(l, parameter, stays->until)) return;
    Storage copy = storage_new_row_major(l, parameter);
    Fused *fused = fused_new(l, NULL, parameter->block, "copy");
    if (!fused || !copy.buffer) return;
    Dim index[TJ_MAX_RANK];
    Dims at = {index, parameter->type.rank};
    fused_span(fused, lowered_shape(l, parameter), info->order, index);
    kernel_store(fused->k, copy.buffer, storage_address(l->arena, &copy, at),
                 expr_load(fused->k, home->buffer, storage_address(l->arena, home, at), NULL), NULL);
    fused_place_at(l, fused, &parameter->block->parameters);
    info->storage = arena_copy(l->arena, &copy, 1, sizeof copy);
}

/* The branches have asked for the value at the place of the result. If it is there from the start, they need
 * do nothing about it, so their deliveries become one to the `if`. */
void lower_join_deliveries(Lowering *l, const Node *node, const Value *value, const Storage *result) {
    Overwrite *overwrite = arena_copy(l->arena, &(Overwrite){node}, 1, sizeof *overwrite);
    const Storage *to = NULL;
    for (Delivery **link = &lowered(l, value)->deliveries; overwrite && *link;) {
        const Delivery *inner = *link;
        int branch = inner->block == node->blocks[1];
        bool joins = inner->block == node->blocks[branch] && !overwrite->branches[branch] &&
                     inner->to.buffer == result->buffer && dim_equal(inner->to.offset, result->offset) &&
                     (!to || storage_equal(l, to, &inner->to, value));
        if (joins) {
            overwrite->branches[branch] = inner;
            to = &inner->to;
            *link = inner->next;
        } else {
            link = &(*link)->next;
        }
    }
    if (to)
        lower_deliver(l, value,
                      (Delivery){.to = *to,
                                 .anchor = node,
                                 .block = node->parent,
                                 .early = true,
                                 .until = overwrite,
                                 .stands_for = overwrite});
}
