#include "ir/passes/narrowing.h"

/* What the nodes that are narrowed ask of a value. */
typedef struct Demand {
    int axis; /* of the first that asked */
    int uses; /* that ask for that axis */
    bool is_narrowed;
    Value *part;
} Demand;

typedef struct Narrower {
    Builder *b;
    Arena *arena;
    Dim start, count;
    Map demands; /* by value */
} Narrower;

static bool reduces_other_axes(const Node *node, int axis) {
    for (int i = 0; i < node->attrs->axes.count; i++)
        if (node->attrs->axes.at[i] == axis) return false;
    return node->attrs->keep_dims && node->attrs->axes.count > 0;
}

static bool keeps_axes_up_to(const Node *reshape, int axis) {
    const Value *x = reshape->inputs[0];
    return axis < rank_of(x) &&
           dims_equal((Dims){x->type.dims, axis + 1}, (Dims){reshape->results[0]->type.dims, axis + 1});
}

/* Whether each place along the axis depends only on the same place of the operands that have the axis. */
static bool works_line_by_line(const Node *node, int axis) {
    int rank = rank_of(node->results[0]);
    switch (node->op) {
    case OP_MATMUL:
    case OP_LINEAR: return axis < rank - 1;
    case OP_LAYER_NORM:
    case OP_RMS_NORM: return axis < node->attrs->axis;
    case OP_SOFTMAX:
    case OP_LOG_SOFTMAX: return axis != node->attrs->axis;
    case OP_RESHAPE: return keeps_axes_up_to(node, axis);
    case OP_REDUCE_MAX:
    case OP_REDUCE_SUM:
    case OP_REDUCE_MEAN: return reduces_other_axes(node, axis);
    default: return op_is(node->op, OP_ELEMENTWISE);
    }
}

/* The axis of an operand that the result's axis runs along, or -1. */
static int operand_axis(const Node *node, int operand, int axis) {
    if (node->op == OP_RESHAPE) return axis;
    int rank = rank_of(node->results[0]), own = axis - rank + rank_of(node->inputs[operand]);
    bool is_weight = operand > 0 && (node->op == OP_LINEAR || (node->op == OP_MATMUL && axis == rank - 2));
    return is_weight || own < 0 || dim_is(dim_of(node->inputs[operand], own), 1) ? -1 : own;
}

/* Extents that are only required to be equal would no longer be compared. */
static bool operands_agree(const Node *node, int axis) {
    for (int i = 0; i < node->input_count; i++) {
        int own = operand_axis(node, i, axis);
        if (own >= 0 && !dim_equal(dim_of(node->inputs[i], own), dim_of(node->results[0], axis)))
            return false;
    }
    return true;
}

static void ask(Narrower *n, const Value *x, int axis) {
    Demand *demand = map_get_pointer(&n->demands, x);
    if (demand)
        demand->uses += demand->axis == axis;
    else if ((demand = ARENA_KEEP(n->arena, (Demand){axis, 1})))
        map_put_pointer(n->arena, &n->demands, x, demand);
}

static Demand *demand_of(Narrower *n, const Node *node) {
    return node->result_count == 1 ? map_get_pointer(&n->demands, node->results[0]) : NULL;
}

/* Every reader of the node has been asked by now. */
static void pass_demand_on(Narrower *n, const Node *node) {
    Demand *demand = demand_of(n, node);
    if (!demand || demand->uses < node->results[0]->uses ||
        dim_is(dim_of(node->results[0], demand->axis), 1) || !works_line_by_line(node, demand->axis) ||
        !operands_agree(node, demand->axis))
        return;
    demand->is_narrowed = true;
    for (int i = 0; i < node->input_count; i++) {
        int own = operand_axis(node, i, demand->axis);
        if (own >= 0) ask(n, node->inputs[i], own);
    }
}

static Value *part_of(Narrower *n, Value *x, int axis) {
    const Demand *demand = map_get_pointer(&n->demands, x);
    return demand && demand->is_narrowed ? demand->part : build_narrow(n->b, x, axis, n->start, n->count);
}

static Value *on_narrowed_operands(Narrower *n, const Node *node, int axis) {
    Value **inputs = ARENA_NEW(n->arena, Value *, (size_t)node->input_count);
    for (int i = 0; inputs && i < node->input_count; i++) {
        int own = operand_axis(node, i, axis);
        inputs[i] = own < 0 ? node->inputs[i] : part_of(n, node->inputs[i], own);
    }
    Builder at = *n->b;
    at.origin = node->origin;
    if (!inputs) return NULL;
    if (node->op != OP_RESHAPE) return build(&at, node->op, (Values){inputs, node->input_count}, node->attrs);
    Type type = node->results[0]->type;
    type.dims[axis] = n->count;
    return build_reshape(&at, inputs[0], type_dims(&type));
}

Value *build_narrowed_early(Builder *b, Value *x, int axis, Dim start, Dim count) {
    if (!builder_ok(b)) return NULL;
    SCRATCH_ARENA(scratch, builder_env(b));
    Narrower n = {b, &scratch, start, count};
    ask(&n, x, axis);
    const Node *last = x->node && x->node->parent == b->block ? x->node : NULL;
    for (const Node *node = last; node; node = node->previous)
        pass_demand_on(&n, node);
    for (const Node *node = last ? b->block->first : NULL; node && builder_ok(b);
         node = node == last ? NULL : node->next) {
        Demand *demand = demand_of(&n, node);
        if (demand && demand->is_narrowed) demand->part = on_narrowed_operands(&n, node, demand->axis);
    }
    return builder_ok(b) ? part_of(&n, x, axis) : NULL;
}
