/* The verifier: one walk that keeps track of which values and symbols are in scope. */
#include "ir/verify.h"

#include "ir/control.h"

typedef enum Life { UNSEEN, IN_SCOPE, ENDED } Life;

typedef struct Verifier {
    Env *env;
    Arena arena;
    const Graph *graph;
    const Value **owners; /* of each id */
    Life *lives;          /* by id */
    Map symbols;          /* to a Life */
    VEC(Life *) in_scope; /* in the order of binding */
} Verifier;

#define reject(v, ...) env_fail((v)->env, TJ_ERROR_FORMAT, __VA_ARGS__)

static bool begin_life(Verifier *v, Life *life) {
    *life = IN_SCOPE;
    return VEC_PUSH(&v->arena, &v->in_scope, life);
}

static bool is_new_symbol(const Verifier *v, Dim dim) {
    const char *name = dim_symbol_name(dim);
    return name && !map_get_string(&v->symbols, name);
}

static bool bind_symbol(Verifier *v, const char *name) {
    if (map_get_string(&v->symbols, name)) return reject(v, "the size `%s` is bound twice", name);
    Life *life = ARENA_NEW(&v->arena, Life, 1);
    return life && map_put_string(&v->arena, &v->symbols, name, life) && begin_life(v, life);
}

static bool use_symbol(void *user, const char *name) {
    const Life *life = map_get_string(&((Verifier *)user)->symbols, name);
    return (life && *life == IN_SCOPE) || reject((Verifier *)user, "the size `%s` is not bound here", name);
}

static bool use_values(Verifier *v, Value *const *values, int count) {
    for (int i = 0; i < count; i++) {
        const Value *value = values[i];
        bool known =
            value && value->id >= 0 && value->id < v->graph->value_count && v->owners[value->id] == value;
        if (!known || v->lives[value->id] != IN_SCOPE) return reject(v, "operand %d is not defined here", i);
    }
    return true;
}

static bool define_value(Verifier *v, const Value *value) {
    if (value->id < 0 || value->id >= v->graph->value_count || v->owners[value->id])
        return reject(v, "a value is defined twice");
    const Type *type = &value->type;
    if (!dtype_is(type->dtype, DTYPE_ANY)) return reject(v, "a value has no dtype");
    for (int axis = 0; axis < type->rank && axis < TJ_MAX_RANK; axis++)
        if (!dim_each_symbol(type->dims[axis], use_symbol, v)) return false;
    v->owners[value->id] = value;
    return check_type_extents(v->env, type) && begin_life(v, &v->lives[value->id]);
}

/* A loop's parameter, or a result of `if` or `loop`: an extent is either the one that is `expected`, where
 * there is one, or a new symbol. */
static bool check_extent(Verifier *v, const Value *value, int axis, const Dim *expected) {
    Dim dim = value->type.dims[axis];
    if (is_new_symbol(v, dim)) return bind_symbol(v, dim_symbol_name(dim));
    return (expected && dim_equal(dim, *expected)) ||
           reject(v, "axis %d of %s does not follow from the operands, and is not a new symbol", axis,
                  type_label(&value->type).text);
}

static bool check_kind(Verifier *v, const Value *result, tj_dtype dtype, int rank) {
    return (result->type.dtype == dtype && result->type.rank == rank) ||
           reject(v, "result %d is %s, but must have dtype %s and rank %d", result->index,
                  type_label(&result->type).text, dtype_short_name(dtype), rank);
}

/* A value that is sometimes `first` and sometimes `second`. */
static bool check_merged(Verifier *v, const Value *value, const Value *first, const Value *second) {
    if (!check_kind(v, value, first->type.dtype, first->type.rank)) return false;
    for (int axis = 0; axis < value->type.rank; axis++) {
        const Dim *dim = &first->type.dims[axis];
        if (!check_extent(v, value, axis, dim_equal(*dim, dim_of(second, axis)) ? dim : NULL)) return false;
    }
    return true;
}

static bool verify_nodes(Verifier *v, const Block *block, int depth);

static bool verify_block(Verifier *v, const Node *owner, const Block *block, int depth) {
    if (depth > MAX_BLOCK_DEPTH)
        return env_fail(v->env, TJ_ERROR_LIMIT, "control flow nests more than %d deep", MAX_BLOCK_DEPTH);
    if (block->owner != owner || block->outer != owner->parent) return reject(v, "a block is linked wrongly");
    int mark = v->in_scope.count;
    for (int i = 0; i < block->parameters.count; i++) {
        const Value *parameter = block->parameters.at[i];
        bool carried = i > 0 && i + 1 < owner->input_count;
        if (carried && !check_merged(v, parameter, owner->inputs[i + 1], owner->inputs[i + 1])) return false;
        if (!define_value(v, parameter)) return false;
    }
    if (!verify_nodes(v, block, depth)) return false;
    while (v->in_scope.count > mark)
        *v->in_scope.at[--v->in_scope.count] = ENDED;
    return true;
}

static bool check_if(Verifier *v, const Node *node) {
    const Block *then_block = node->blocks[0], *else_block = node->blocks[1];
    if (node->input_count != 1) return reject(v, "if: takes one input");
    if (!check_if_operands(v->env, node->inputs[0], then_block, else_block)) return false;
    if (node->result_count != then_block->results.count)
        return reject(v, "if: has other results than its branches");
    for (int i = 0; i < node->result_count; i++)
        if (!check_merged(v, node->results[i], then_block->results.at[i], else_block->results.at[i]))
            return false;
    return true;
}

static bool check_loop(Verifier *v, const Node *node) {
    const Block *body = node->blocks[0];
    if (!check_loop_operands(v->env, node_inputs(node), body)) return false;
    if (node->result_count != body->results.count - 1)
        return reject(v, "loop: has other results than its body");
    int carried = carried_count(node);
    for (int i = 0; i < carried; i++)
        if (!check_merged(v, node->results[i], node->inputs[i + LOOP_FIXED_INPUTS],
                          body->parameters.at[i + 1]))
            return false;
    Dim iterations;
    bool counted = loop_iteration_count(&v->arena, node_inputs(node), body, &iterations);
    for (int i = carried; i < node->result_count; i++) {
        const Value *result = node->results[i];
        const Type *item = &body->results.at[i + 1]->type;
        if (!check_kind(v, result, item->dtype, item->rank + 1)) return false;
        bool as_before = i > carried && dim_equal(dim_of(result, 0), dim_of(node->results[i - 1], 0));
        if (!as_before && !check_extent(v, result, 0, counted ? &iterations : NULL)) return false;
        if (!dims_equal((Dims){result->type.dims + 1, item->rank}, type_dims(item)))
            return reject(v, "loop: %s is not a stack of %s", type_label(&result->type).text,
                          type_label(item).text);
    }
    return true;
}

static bool check_plain_node(Verifier *v, const Node *node) {
    Inference inference = {.arena = &v->arena};
    if (!node_infer(node, &inference)) return false;
    if (inference.result_count != node->result_count)
        return reject(v, "%s: has %d results, not %d", node_op_name(node), inference.result_count,
                      node->result_count);
    for (int i = 0; i < node->result_count; i++)
        if (!type_equal(&inference.results[i], &node->results[i]->type))
            return reject(v, "%s: gives %s, not %s", node_op_name(node),
                          type_label(&inference.results[i]).text, type_label(&node->results[i]->type).text);
    return node_each_symbol(node, use_symbol, v) &&
           (node->op != OP_BIND_SIZE || bind_symbol(v, node->attrs->name));
}

static bool verify_node(Verifier *v, const Node *node, int depth) {
    if ((unsigned)node->op >= OP_COUNT) return reject(v, "a node has no op");
    if (!use_values(v, node->inputs, node->input_count)) return env_locate(v->env, "%s", op_name(node->op));
    int blocks = node->op == OP_IF ? 2 : node->op == OP_LOOP;
    if (node->block_count != blocks) return reject(v, "%s: must have %d blocks", op_name(node->op), blocks);
    if (blocks && !attrs_equal(node->attrs, &no_attrs))
        return reject(v, "%s: takes no attributes", op_name(node->op));
    for (int i = 0; i < blocks; i++)
        if (!verify_block(v, node, node->blocks[i], depth + 1)) return false;
    if (!(node->op == OP_IF ? check_if : node->op == OP_LOOP ? check_loop : check_plain_node)(v, node))
        return false;
    for (int i = 0; i < node->result_count; i++) {
        if (node->results[i]->node != node || node->results[i]->index != i)
            return reject(v, "a result is linked wrongly");
        if (!define_value(v, node->results[i])) return false;
    }
    return true;
}

static bool verify_nodes(Verifier *v, const Block *block, int depth) {
    int place = 0;
    for (const Node *node = block->first; node; node = node->next, place++) {
        if (node->parent != block) return reject(v, "a node is linked wrongly");
        if (verify_node(v, node, depth)) continue;
        return node->origin.place ? node_locate(v->env, node) : env_locate(v->env, "node %d", place);
    }
    return use_values(v, block->results.at, block->results.count) ||
           env_locate(v->env, "the results of a block");
}

static bool verify_inputs(Verifier *v, Map *state) {
    const Graph *graph = v->graph;
    for (int i = 0; i < graph->inputs.count; i++) {
        const Type *type = &graph->body->parameters.at[i]->type;
        for (int axis = 0; axis < type->rank; axis++)
            if (is_new_symbol(v, type->dims[axis]) && !bind_symbol(v, dim_symbol_name(type->dims[axis])))
                return false;
    }
    for (int i = 0; i < graph->inputs.count; i++) {
        const Port *port = &graph->inputs.at[i];
        Value *input = graph->body->parameters.at[i];
        if ((unsigned)port->kind > PORT_RANDOM || input->index != i)
            return reject(v, "input %d is linked wrongly", i);
        if (!define_value(v, input)) return env_locate(v->env, "input \"%s\"", port->name);
        if (port->kind == PORT_ARGUMENT) continue;
        if (map_get_string(state, port->name)) return reject(v, "the state \"%s\" enters twice", port->name);
        if (port->kind == PORT_RANDOM && !type_equal(&input->type, &(Type){TJ_UINT64, 1, {dim_const(2)}}))
            return reject(v, "the random state is %s, not u64[2]", type_label(&input->type).text);
        if (!map_put_string(&v->arena, state, port->name, input)) return false;
    }
    return true;
}

static bool verify_outputs(Verifier *v, Map *state) {
    const Graph *graph = v->graph;
    for (int i = 0; i < graph->outputs.count; i++) {
        const Port *port = &graph->outputs.at[i];
        if (port->kind == PORT_ARGUMENT) continue;
        const Value *input = map_get_string(state, port->name), *output = graph->body->results.at[i];
        if (!input || graph->inputs.at[input->index].kind != port->kind)
            return reject(v, "the state \"%s\" leaves without entering, or leaves twice", port->name);
        /* A script may give a buffer another type. No file holds such a graph: see model_verify. */
        if (port->kind != PORT_BUFFER && !type_equal(&input->type, &output->type))
            return reject(v, "the state \"%s\" enters as %s and leaves as %s", port->name,
                          type_label(&input->type).text, type_label(&output->type).text);
        if (!map_put_string(&v->arena, state, port->name, NULL)) return false;
    }
    return true;
}

bool graph_verify(Env *env, const Graph *graph) {
    Verifier v = {.env = env, .arena = {.env = env}, .graph = graph};
    v.owners = ARENA_NEW(&v.arena, const Value *, (size_t)graph->value_count);
    v.lives = ARENA_NEW(&v.arena, Life, (size_t)graph->value_count);
    if (graph->inputs.count != graph->body->parameters.count ||
        graph->outputs.count != graph->body->results.count)
        reject(&v, "the ports do not match the body");
    Map state = {0};
    bool sound = !env_failed(env) && verify_inputs(&v, &state) && verify_nodes(&v, graph->body, 0) &&
                 verify_outputs(&v, &state);
    arena_free(&v.arena);
    return sound;
}
