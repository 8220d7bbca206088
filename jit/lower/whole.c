/* The ops that write their whole result in several kernels: concat, and the composite ops that a target
 * keeps. */
#include "jit/lower/lowering.h"

static bool is_kept(const Node *node) {
    return op_table[node->op].rules->decompose != NULL;
}

bool is_written_whole(const Node *node) {
    return is_kept(node) || node->op == OP_CONCAT;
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

void lower_whole(Lowering *l, const Node *node, const Storage *to) {
    if (node->op == OP_CONCAT)
        lower_concat(l, node, to);
    else
        l->target->lower_kept(l->target, l, node, to);
}
