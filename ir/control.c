/* The types of `if` and `loop`, and building them. */
#include "ir/control.h"

#include "ir/build.h"

#include <string.h>

static bool is_scalar(const Value *value, tj_dtype dtype) {
    return value->type.dtype == dtype && value->type.rank == 0;
}

static bool alike(const Value *a, const Value *b) {
    return a->type.dtype == b->type.dtype && a->type.rank == b->type.rank;
}

static bool stands_alone_in(const Value *value, const char *name) {
    for (int axis = 0; axis < value->type.rank; axis++) {
        const char *symbol = dim_symbol_name(value->type.dims[axis]);
        if (symbol && strcmp(symbol, name) == 0) return true;
    }
    return false;
}

static bool any_has_extent(Value *const *values, int count, const char *name) {
    for (int i = 0; i < count; i++)
        if (stands_alone_in(values[i], name)) return true;
    return false;
}

/* A SymbolVisitor: whether the symbol is bound in `user`, a block, or in one around it. */
static bool is_bound_in(void *user, const char *name) {
    for (const Block *block = user; block; block = block->outer)
        if (any_has_extent(block->parameters.at, block->parameters.count, name)) return true;
    for (const Block *block = user; block; block = block->outer)
        for (const Node *node = block->first; node; node = node->next) {
            if (node->op == OP_BIND_SIZE && strcmp(node->attrs->name, name) == 0) return true;
            if (node->block_count && any_has_extent(node->results, node->result_count, name)) return true;
        }
    return false;
}

bool dim_is_local(Dim dim, const Block *block) {
    return !dim_each_symbol(dim, is_bound_in, block->outer);
}

bool has_local_extent(const Value *value, const Block *block) {
    for (int axis = 0; axis < rank_of(value); axis++)
        if (dim_is_local(dim_of(value, axis), block)) return true;
    return false;
}

static bool is_input_symbol(void *user, const char *name) {
    const Block *body = user;
    for (int i = 0; i < body->parameters.count; i++)
        for (int axis = 0; axis < rank_of(body->parameters.at[i]); axis++)
            if (dim_mentions(dim_of(body->parameters.at[i], axis), name)) return true;
    return false;
}

bool dim_follows_from_inputs(Dim dim, const Block *block) {
    while (block->outer)
        block = block->outer;
    return dim_each_symbol(dim, is_input_symbol, (void *)block);
}

bool check_if_operands(Env *env, const Value *condition, const Block *then_block, const Block *else_block) {
    if (!is_scalar(condition, TJ_BOOL))
        return env_fail(env, TJ_ERROR_ARGUMENT, "if: the condition is %s, not a bool scalar",
                        type_label(&condition->type).text);
    if (then_block->parameters.count || else_block->parameters.count)
        return env_fail(env, TJ_ERROR_ARGUMENT, "if: a branch takes no parameters");
    if (then_block->results.count != else_block->results.count)
        return env_fail(env, TJ_ERROR_ARGUMENT, "if: one branch gives %d results, the other %d",
                        then_block->results.count, else_block->results.count);
    for (int i = 0; i < then_block->results.count; i++) {
        const Value *a = then_block->results.at[i], *b = else_block->results.at[i];
        if (!alike(a, b))
            return env_fail(env, TJ_ERROR_ARGUMENT, "if: result %d is %s in one branch and %s in the other",
                            i, type_label(&a->type).text, type_label(&b->type).text);
    }
    return true;
}

static bool check_carried(Env *env, int index, const Value *initial, const Value *parameter,
                          const Value *next) {
    bool fits = alike(initial, parameter) && alike(next, parameter);
    for (int axis = 0; fits && axis < parameter->type.rank; axis++) {
        Dim dim = parameter->type.dims[axis];
        bool fixed = dim_equal(dim, initial->type.dims[axis]);
        fits = fixed ? dim_equal(dim, next->type.dims[axis]) : dim_symbol_name(dim) != NULL;
    }
    return fits || env_fail(env, TJ_ERROR_ARGUMENT,
                            "loop: carried value %d starts as %s and becomes %s, but is declared %s", index,
                            type_label(&initial->type).text, type_label(&next->type).text,
                            type_label(&parameter->type).text);
}

bool check_loop_operands(Env *env, Values inputs, const Block *body) {
    int carried = inputs.count - LOOP_FIXED_INPUTS;
    if (carried < 0 || !is_scalar(inputs.at[0], TJ_INT64) || !is_scalar(inputs.at[1], TJ_BOOL))
        return env_fail(env, TJ_ERROR_ARGUMENT,
                        "loop: the first inputs must be an int64 scalar and a bool scalar");
    if (body->parameters.count != carried + 1 || !is_scalar(body->parameters.at[0], TJ_INT64))
        return env_fail(env, TJ_ERROR_ARGUMENT,
                        "loop: the body must take an int64 scalar and %d carried values", carried);
    if (body->results.count < carried + 1 || !is_scalar(body->results.at[0], TJ_BOOL))
        return env_fail(env, TJ_ERROR_ARGUMENT,
                        "loop: the body must give a bool scalar and %d carried values", carried);
    for (int i = 0; i < carried; i++)
        if (!check_carried(env, i, inputs.at[i + LOOP_FIXED_INPUTS], body->parameters.at[i + 1],
                           body->results.at[i + 1]))
            return false;
    for (int i = carried + 1; i < body->results.count; i++) {
        const Type *type = &body->results.at[i]->type;
        if (type->rank == TJ_MAX_RANK)
            return env_fail(env, TJ_ERROR_LIMIT, "loop: stacking would pass the limit of %d axes",
                            TJ_MAX_RANK);
        if (has_local_extent(body->results.at[i], body))
            return env_fail(env, TJ_ERROR_UNSUPPORTED,
                            "loop: cannot stack %s, whose shape may change between trips",
                            type_label(type).text);
    }
    return true;
}

bool loop_iteration_count(Arena *arena, Values inputs, const Block *body, Dim *iterations) {
    double go, again;
    if (!value_as_number(inputs.at[1], &go) || !value_as_number(body->results.at[0], &again) || go == 0 ||
        again == 0 || value_as_dims(inputs.at[0], iterations, 1) != 1)
        return false;
    *iterations = dim_max(arena, *iterations, dim_const(0));
    return true;
}

static Node *insert_control(Builder *b, Op op, Values inputs, const Type *results, int count, Block *first,
                            Block *second) {
    Node *node = builder_ok(b) ? node_new(b->graph, op, inputs, NULL, results, count) : NULL;
    if (!node) return NULL;
    node->origin = b->origin;
    node_add_block(node, first);
    if (second) node_add_block(node, second);
    node_insert(b->block, b->before, node);
    return node;
}

Node *build_if(Builder *b, Value *condition, Block *then_block, Block *else_block) {
    if (!condition || !then_block || !else_block) build_fail(b, "if: an operand is missing");
    if (!builder_ok(b) || !check_if_operands(builder_env(b), condition, then_block, else_block)) return NULL;
    int count = then_block->results.count;
    Type *results = ARENA_NEW(builder_arena(b), Type, (size_t)count);
    for (int i = 0; results && i < count; i++) {
        results[i] = then_block->results.at[i]->type;
        for (int axis = 0; axis < results[i].rank; axis++)
            if (!dim_equal(results[i].dims[axis], dim_of(else_block->results.at[i], axis)))
                results[i].dims[axis] = graph_fresh_symbol(b->graph, "n");
    }
    return insert_control(b, OP_IF, VALUES(condition), results, count, then_block, else_block);
}

static Type stacked_type(const Type *item, Dim iterations) {
    Type type = {item->dtype, item->rank + 1, {iterations}};
    for (int axis = 0; axis < item->rank; axis++)
        type.dims[axis + 1] = item->dims[axis];
    return type;
}

static void type_loop_results(Builder *b, Values inputs, const Block *body, Type *results) {
    int carried = inputs.count - LOOP_FIXED_INPUTS, count = body->results.count - 1;
    for (int i = 0; i < carried; i++) {
        results[i] = body->parameters.at[i + 1]->type;
        for (int axis = 0; axis < results[i].rank; axis++)
            if (!dim_equal(results[i].dims[axis], dim_of(inputs.at[i + LOOP_FIXED_INPUTS], axis)))
                results[i].dims[axis] = graph_fresh_symbol(b->graph, "n");
    }
    Dim iterations = {0};
    if (count > carried && !loop_iteration_count(builder_arena(b), inputs, body, &iterations))
        iterations = graph_fresh_symbol(b->graph, "trips");
    for (int i = carried; i < count; i++)
        results[i] = stacked_type(&body->results.at[i + 1]->type, iterations);
}

Node *build_loop(Builder *b, Value *most_iterations, Value *go, Values carried, Block *body) {
    Values inputs = {.count = carried.count + LOOP_FIXED_INPUTS};
    Value **all = ARENA_NEW(builder_arena(b), Value *, (size_t)inputs.count);
    for (int i = 0; all && i < inputs.count; i++) {
        all[i] = i == 0 ? most_iterations : i == 1 ? go : carried.at[i - LOOP_FIXED_INPUTS];
        if (!all[i] || !body) build_fail(b, "loop: an operand is missing");
    }
    inputs.at = all;
    if (!builder_ok(b) || !check_loop_operands(builder_env(b), inputs, body)) return NULL;
    int count = body->results.count - 1;
    Type *results = ARENA_NEW(builder_arena(b), Type, (size_t)count);
    if (results) type_loop_results(b, inputs, body, results);
    return insert_control(b, OP_LOOP, inputs, results, count, body, NULL);
}

Value *loop_add_stacked(Graph *graph, Node *loop, Value *item) {
    Env *env = graph_env(graph);
    Block *body = loop->blocks[0];
    if (env_failed(env) || !block_add_result(graph, body, item) ||
        !check_loop_operands(env, node_inputs(loop), body))
        return NULL;
    int count = loop->result_count;
    Dim iterations;
    if (count > carried_count(loop))
        iterations = dim_of(loop->results[count - 1], 0);
    else if (!loop_iteration_count(&graph->arena, node_inputs(loop), body, &iterations))
        iterations = graph_fresh_symbol(graph, "trips");

    /* Only a new node makes new results, so the loop takes one over from a node that is never used. */
    Type type = stacked_type(&item->type, iterations);
    Node *maker = node_new(graph, OP_LOOP, NO_VALUES, NULL, &type, 1);
    Value **results = ARENA_NEW(&graph->arena, Value *, (size_t)count + 1);
    if (!maker || !results) return NULL;
    memcpy(results, loop->results, (size_t)count * sizeof *results);
    results[count] = maker->results[0];
    results[count]->node = loop;
    results[count]->index = loop->result_count++;
    loop->results = results;
    return results[count];
}

bool loop_widen_carried(Graph *graph, const Block *body, Type *types, int count) {
    bool widened = false;
    for (int i = 0; body && i < count && i + 1 < body->results.count; i++) {
        const Type *next = &body->results.at[i + 1]->type;
        for (int axis = 0; next->rank == types[i].rank && axis < next->rank; axis++) {
            Dim dim = types[i].dims[axis];
            if (dim_equal(next->dims[axis], dim) || dim_is_local(dim, body)) continue;
            types[i].dims[axis] = graph_fresh_symbol(graph, "n");
            widened = true;
        }
    }
    return widened && !env_failed(graph_env(graph));
}
