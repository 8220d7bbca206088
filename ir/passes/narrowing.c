#include "ir/passes/narrowing.h"

enum { MOST_DEPTH = 64 };

typedef struct Part {
    Dim start, count;
} Part;

static Value *narrowed(Builder *b, Value *x, int axis, Part part, int depth);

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
    default: return op_is(node->op, OP_ELEMENTWISE);
    }
}

/* The axis of an operand that the result's axis runs along, or -1. */
static int operand_axis(const Node *node, int operand, int axis) {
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

static Value *on_narrowed_operands(Builder *b, const Node *node, int axis, Part part, int depth) {
    Value **inputs = ARENA_NEW(builder_arena(b), Value *, (size_t)node->input_count);
    for (int i = 0; inputs && i < node->input_count; i++) {
        int own = operand_axis(node, i, axis);
        inputs[i] = own < 0 ? node->inputs[i] : narrowed(b, node->inputs[i], own, part, depth + 1);
    }
    Builder at = *b;
    at.origin = node->origin;
    return inputs ? build(&at, node->op, (Values){inputs, node->input_count}, node->attrs) : NULL;
}

static Value *narrowed(Builder *b, Value *x, int axis, Part part, int depth) {
    const Node *node = x->node;
    bool is_own = node && node->parent == b->block && node->result_count == 1 && x->uses <= 1;
    if (is_own && depth < MOST_DEPTH && !dim_is(dim_of(x, axis), 1) && works_line_by_line(node, axis) &&
        operands_agree(node, axis))
        return on_narrowed_operands(b, node, axis, part, depth);
    return build_narrow(b, x, axis, part.start, part.count);
}

Value *build_narrowed_early(Builder *b, Value *x, int axis, Dim start, Dim count) {
    return builder_ok(b) ? narrowed(b, x, axis, (Part){start, count}, 0) : NULL;
}
