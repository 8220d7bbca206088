/* Counting elements and operations. */
#include "check/inspect/cost.h"

#include <math.h>

bool bind_example(Bindings *extents, const Graph *graph, tj_tensor *example) {
    for (int i = 0; i < tj_count(example) && graph_argument(graph, i); i++)
        bindings_take(extents, type_of(graph_argument(graph, i)), tensor_type(tj_item(example, i)));
    return !env_failed(extents->arena->env);
}

static bool bound_or_one(void *extents, const char *name, Dim *value) {
    if (!bindings_lookup(extents, name, value)) *value = dim_const(1);
    return true;
}

static double extent(Bindings *extents, const Value *value, int axis) {
    Env overflow = {0};
    int64_t number;
    return dim_evaluate(&overflow, dim_of(value, axis), bound_or_one, extents, &number)
               ? fmax((double)number, 0)
               : 0;
}

static double elements_from(Bindings *extents, const Value *value, int first_axis) {
    double count = 1;
    for (int axis = first_axis; axis < rank_of(value); axis++)
        count *= extent(extents, value, axis);
    return count;
}

double element_count(Bindings *extents, const Value *value) {
    return elements_from(extents, value, 0);
}

static double attention_flops(Bindings *extents, const Node *node) {
    double width = extent(extents, node->results[0], -1), pairs = extent(extents, node->inputs[1], -2);
    for (int axis = 0; axis < rank_of(node->results[0]) - 1; axis++)
        pairs *= extent(extents, node->results[0], axis);
    return 2 * pairs * (extent(extents, node->inputs[0], -1) + width);
}

double node_flops(Bindings *extents, const Node *node) {
    Op op = node->op;
    if (node->input_count == 0 || node->result_count == 0 || op_is(op, OP_MOVEMENT | OP_HAS_BLOCKS) ||
        op == OP_TAKE || op == OP_GATHER || op == OP_DETACH || !holds_floats(node->results[0]))
        return 0;
    Value *const *inputs = node->inputs;
    double read = element_count(extents, inputs[0]), given = element_count(extents, node->results[0]);
    switch (op) {
    case OP_MATMUL:
    case OP_LINEAR: return 2 * given * extent(extents, inputs[0], -1);
    case OP_CONV: return 2 * given * elements_from(extents, inputs[1], 1);
    case OP_CONV_TRANSPOSE: return 2 * read * elements_from(extents, inputs[1], 1);
    case OP_CONV_WEIGHT_GRADIENT:
        return 2 * element_count(extents, inputs[1]) * elements_from(extents, node->results[0], 1);
    case OP_ATTENTION: return attention_flops(extents, node);
    case OP_LSTM: return 8 * given * (extent(extents, inputs[0], -1) + extent(extents, inputs[1], -1));
    default: return fmax(read, given);
    }
}

Label magnitude_label(double number) {
    static const char *const suffixes[] = {"", " k", " M", " G", " T", " P"};
    int step = 0;
    for (; number >= 999.5 && step < COUNT_OF(suffixes) - 1; step++)
        number /= 1000;
    Label label = {{0}};
    label_append(&label, "%.3g%s", number, suffixes[step]);
    return label;
}
