/* Seeing complex types, arrays and graphs as pairs of reals. */
#include "ir/complex.h"

#include "ir/rewrite.h"

Type type_as_pairs(const Type *type) {
    Type pairs = *type;
    if (!dtype_is(type->dtype, DTYPE_COMPLEX)) return pairs;
    pairs.dtype = dtype_of_parts(type->dtype);
    pairs.dims[pairs.rank++] = dim_const(2);
    return pairs;
}

Array array_borrowed_as_pairs(const Array *array) {
    Array pairs = {.dtype = dtype_of_parts(array->dtype), array->rank, .count = array->count, array->data};
    for (int axis = 0; axis < array->rank; axis++)
        pairs.shape[axis] = array->shape[axis];
    if (pairs.dtype == array->dtype) return pairs;
    pairs.shape[pairs.rank++] = 2;
    pairs.count *= 2;
    return pairs;
}

Array *array_as_pairs(Env *env, Array *array) {
    if (!dtype_is(array->dtype, DTYPE_COMPLEX)) return array_retain(array);
    Array view = array_borrowed_as_pairs(array);
    Array *pairs = array_wrap(env, view.dtype, view.rank, view.shape, array->data, &array->shared);
    if (pairs) pairs->read_only = array->read_only;
    return pairs;
}

static void retype(Value *const *values, int count) {
    for (int i = 0; i < count; i++)
        if (holds_complex(values[i])) values[i]->type = type_as_pairs(&values[i]->type);
}

static void pair_node(void *user, Builder *b, Node *node) {
    (void)user;
    if (node->op == OP_AS_REAL || node->op == OP_AS_COMPLEX) {
        value_replace(node->results[0], node->inputs[0]);
    } else if (node->op == OP_CONSTANT && holds_complex(node->results[0])) {
        AUTO_RELEASE Array *pairs = array_as_pairs(builder_env(b), node->attrs->data);
        value_replace(node->results[0], build_constant(b, pairs));
    }
    retype(node->results, node->result_count);
    for (int i = 0; i < node->block_count; i++)
        retype(node->blocks[i]->parameters.at, node->blocks[i]->parameters.count);
}

bool graph_complex_to_pairs(Graph *graph) {
    retype(graph->body->parameters.at, graph->body->parameters.count);
    return graph_rewrite(graph, pair_node, NULL);
}
