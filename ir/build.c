/* Making nodes without blocks, constants, and guards on sizes. */
#include "ir/build.h"

#include "ir/complex.h"
#include "ir/control.h"
#include "ir/fold_sizes.h"

Builder builder_at_end(Graph *graph, Block *block) {
    return (Builder){.graph = graph, .block = block};
}

Builder builder_before(Graph *graph, Node *node) {
    return (Builder){.graph = graph, .block = node->parent, .before = node, .origin = node->origin};
}

Builder builder_nested(const Builder *b) {
    return (Builder){.graph = b->graph, .block = block_new(b->graph, b->block), .origin = b->origin};
}

/* A node that is checked but not yet in the graph. */
typedef struct Draft {
    Node node;
    Inference inference;
} Draft;

static bool draft_node(Builder *b, Op op, Values inputs, const Attrs *attrs, Draft *draft) {
    if (!builder_ok(b)) return false;
    while (inputs.count > op_table[op].least_inputs && !inputs.at[inputs.count - 1])
        inputs.count--;
    for (int i = 0; i < inputs.count; i++)
        if (!inputs.at[i]) return build_fail(b, "%s: input %d is missing", op_name(op), i);
    draft->node = (Node){.op = op,
                         .inputs = (Value **)inputs.at,
                         .input_count = inputs.count,
                         .attrs = attrs ? attrs : &no_attrs};
    draft->inference = (Inference){.arena = builder_arena(b)};
    return node_infer(&draft->node, &draft->inference);
}

static Node *insert_draft(Builder *b, const Draft *draft) {
    Node *node = node_new(b->graph, draft->node.op, node_inputs(&draft->node), draft->node.attrs,
                          draft->inference.results, draft->inference.result_count);
    if (!node) return NULL;
    node->origin = b->origin;
    node_insert(b->block, b->before, node);
    return node;
}

Node *build_node(Builder *b, Op op, Values inputs, const Attrs *attrs) {
    Draft draft;
    return draft_node(b, op, inputs, attrs, &draft) ? insert_draft(b, &draft) : NULL;
}

static bool involves_complex(Values inputs, const Attrs *attrs) {
    for (int i = 0; i < inputs.count; i++)
        if (inputs.at[i] && holds_complex(inputs.at[i])) return true;
    return attrs && dtype_is(attrs->dtype, DTYPE_COMPLEX);
}

Value *build(Builder *b, Op op, Values inputs, const Attrs *attrs) {
    if (!op_takes_complex(op) && involves_complex(inputs, attrs))
        return build_on_complex(b, op, inputs, attrs);
    Draft draft;
    if (!draft_node(b, op, inputs, attrs, &draft)) return NULL;
    if (draft.inference.result_count == 0) return build_fail(b, "%s has no result", op_name(op));
    Value *folded = fold_sizes(b, &draft.node, &draft.inference.results[0]);
    if (folded || !builder_ok(b)) return folded;
    Node *node = insert_draft(b, &draft);
    return node ? node->results[0] : NULL;
}

bool size_deserves_name(const Builder *b, Dim size) {
    enum { MOST_UNNAMED_ATOMS = 32 };
    return size.sum && size.sum->size > MOST_UNNAMED_ATOMS && !dim_follows_from_inputs(size, b->block);
}

Dim build_bind_size(Builder *b, Value *scalar) {
    Dim dim;
    if (value_as_dims(scalar, &dim, 1) == 1 && !size_deserves_name(b, dim)) return dim;
    if (rank_of(scalar) != 0) scalar = build(b, OP_RESHAPE, VALUES(scalar), NULL);
    if (dtype_of(scalar) != TJ_INT64) scalar = build(b, OP_CAST, VALUES(scalar), &(Attrs){.dtype = TJ_INT64});
    dim = graph_fresh_symbol(b->graph, "n");
    build_node(b, OP_BIND_SIZE, VALUES(scalar), &(Attrs){.name = dim_symbol_name(dim)});
    return dim;
}

bool build_guard_size(Builder *b, Dim left, Relation relation, Dim right, const char *message) {
    Truth truth = dim_decide(builder_arena(b), left, relation, right);
    if (truth == TRUTH_NEVER)
        return env_fail(builder_env(b), TJ_ERROR_GUARD, "%s (%s %s %s does not hold)", message,
                        dim_label(left).text, relation_name(relation), dim_label(right).text);
    if (truth == TRUTH_UNKNOWN)
        build_node(
            b, OP_GUARD_SIZE, NO_VALUES,
            &(Attrs){.values = DIMS(left, right), .mode = relation_mode(relation), .message = message});
    return builder_ok(b);
}

bool build_guard_shape(Builder *b, const Value *value, Dims shape, const char *message) {
    bool fits = rank_of(value) == shape.count;
    for (int axis = 0; fits && axis < shape.count; axis++)
        fits =
            dim_decide(builder_arena(b), dim_of(value, axis), RELATION_EQUAL, shape.at[axis]) != TRUTH_NEVER;
    if (!fits) return build_fail(b, "%s", message);
    for (int axis = 0; axis < shape.count; axis++)
        build_guard_size(b, dim_of(value, axis), RELATION_EQUAL, shape.at[axis], message);
    return builder_ok(b);
}

Value *build_constant(Builder *b, Array *array) {
    return array ? build(b, OP_CONSTANT, NO_VALUES, &(Attrs){.data = array})
                 : build_fail(b, "a constant has no data");
}

Value *build_scalar(Builder *b, tj_dtype dtype, double number) {
    AUTO_RELEASE Array *array = array_new(builder_env(b), dtype, 0, NULL);
    if (array) element_from_double(dtype, array->data, 0, number);
    return build_constant(b, array);
}

Value *build_int(Builder *b, tj_dtype dtype, int64_t number) {
    AUTO_RELEASE Array *array = array_new(builder_env(b), dtype, 0, NULL);
    if (array) element_from_int(dtype, array->data, 0, number);
    return build_constant(b, array);
}

Value *build_size(Builder *b, Dim dim) {
    return build_known(b, &(Type){.dtype = TJ_INT64}, &dim);
}

Value *build_sizes(Builder *b, Dims dims) {
    return build_known(b, &(Type){TJ_INT64, 1, {dim_const(dims.count)}}, dims.at);
}

Array *value_as_array(const Value *value) {
    const Node *node = made_by(value, OP_CONSTANT);
    return node ? node->attrs->data : NULL;
}

bool value_as_number(const Value *value, double *number) {
    for (int steps = 0; steps < 8 && (made_by(value, OP_RESHAPE) || made_by(value, OP_BROADCAST)); steps++)
        value = value->node->inputs[0];
    const Array *array = value_as_array(value);
    if (!array || array->count != 1 || !dtype_is(array->dtype, DTYPE_COMPUTABLE)) return false;
    *number = array_double(array, 0);
    return true;
}
