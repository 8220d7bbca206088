/* The graph's data structure: making, linking and walking its parts. */
#include "ir/graph.h"

#include <stdio.h>
#include <string.h>

static void destroy_graph(Shared *shared) {
    const Graph *graph = (Graph *)shared;
    for (int i = 0; i < graph->arrays.count; i++)
        array_release(graph->arrays.at[i]);
    arena_object_destroy(shared);
}

Graph *graph_new(Env *env, const char *name) {
    Graph *graph = arena_object_new(env, sizeof *graph);
    if (!graph) return NULL;
    graph->arena.shared.destroy = destroy_graph;
    graph->name = arena_string(&graph->arena, name ? name : "forward");
    graph->body = block_new(graph, NULL);
    return shared_keep_if(graph->name && graph->body, graph);
}

void graph_free(Graph *graph) {
    shared_release((Shared *)graph);
}

static bool note_symbol(void *user, const char *name) {
    Graph *graph = user;
    return map_get_string(&graph->symbols, name) ||
           map_put_string(&graph->arena, &graph->symbols, name, graph);
}

Dim graph_fresh_symbol(Graph *graph, const char *stem) {
    char name[64];
    do
        (void)snprintf(name, sizeof name, "%.40s%d", stem, graph->fresh_symbol_count++);
    while (map_get_string(&graph->symbols, name));
    note_symbol(graph, name);
    return dim_symbol(&graph->arena, name);
}

static Value *new_value(Graph *graph, const Type *type, int index) {
    Value *value = ARENA_NEW(&graph->arena, Value, 1);
    if (!value) return NULL;
    value->type = type_substitute(&graph->arena, type, NULL, NULL);
    value->id = graph->value_count++;
    value->index = index;
    for (int i = 0; i < type->rank; i++)
        dim_each_symbol(type->dims[i], note_symbol, graph);
    return env_failed(graph_env(graph)) ? NULL : value;
}

bool value_set_name(Graph *graph, Value *value, const char *name) {
    if (!value) return false;
    value->name = arena_string(&graph->arena, name);
    return value->name || !name;
}

Block *block_new(Graph *graph, Block *outer) {
    int depth = 0;
    for (const Block *block = outer; block; block = block->outer)
        depth++;
    if (depth > MAX_BLOCK_DEPTH)
        return env_fail_null(graph_env(graph), TJ_ERROR_LIMIT, "control flow nests more than %d deep",
                             MAX_BLOCK_DEPTH);
    return ARENA_KEEP(&graph->arena, (Block){.outer = outer});
}

Value *block_add_parameter(Graph *graph, Block *block, const Type *type) {
    Value *value = block ? new_value(graph, type, block->parameters.count) : NULL;
    if (!value || !VEC_PUSH(&graph->arena, &block->parameters, value)) return NULL;
    value->block = block;
    return value;
}

bool block_add_result(Graph *graph, Block *block, Value *value) {
    if (!block || !value) return env_fail(graph_env(graph), TJ_ERROR_ARGUMENT, "a result is missing");
    return VEC_PUSH(&graph->arena, &block->results, value);
}

/* Leaves room for the port, so that it and its value are added together or not at all. */
static bool prepare_port(Graph *graph, PortVec *ports, Port *port) {
    port->name = arena_string(&graph->arena, port->name ? port->name : "");
    return port->name && VEC_RESERVE(&graph->arena, ports, ports->count + 1);
}

Value *graph_add_input(Graph *graph, PortKind kind, const char *name, const Type *type) {
    Port port = {kind, name};
    Value *value =
        prepare_port(graph, &graph->inputs, &port) ? block_add_parameter(graph, graph->body, type) : NULL;
    if (!value) return NULL;
    graph->inputs.at[graph->inputs.count++] = port;
    value->name = port.name[0] ? port.name : NULL;
    return value;
}

bool graph_add_output(Graph *graph, PortKind kind, const char *name, Value *value) {
    Port port = {kind, name};
    if (!prepare_port(graph, &graph->outputs, &port) || !block_add_result(graph, graph->body, value))
        return false;
    graph->outputs.at[graph->outputs.count++] = port;
    return true;
}

static void remove_port(PortVec *ports, ValueVec *values, int index) {
    size_t later = (size_t)(ports->count - index - 1);
    memmove(&ports->at[index], &ports->at[index + 1], later * sizeof *ports->at);
    memmove(&values->at[index], &values->at[index + 1], later * sizeof *values->at);
    ports->count--;
    values->count--;
}

void graph_remove_input(Graph *graph, int index) {
    remove_port(&graph->inputs, &graph->body->parameters, index);
    for (int i = index; i < graph->inputs.count; i++)
        graph->body->parameters.at[i]->index = i;
}

void graph_remove_output(Graph *graph, int index) {
    remove_port(&graph->outputs, &graph->body->results, index);
}

int ports_find(const PortVec *ports, bool argument, const char *name) {
    for (int i = 0; i < ports->count; i++)
        if ((ports->at[i].kind == PORT_ARGUMENT) == argument && strcmp(ports->at[i].name, name) == 0)
            return i;
    return -1;
}

int ports_argument(const PortVec *ports, int number) {
    for (int i = 0; i < ports->count; i++)
        if (ports->at[i].kind == PORT_ARGUMENT && number-- == 0) return i;
    return -1;
}

Value *graph_argument(const Graph *graph, int number) {
    int place = ports_argument(&graph->inputs, number);
    return place < 0 ? NULL : graph->body->parameters.at[place];
}

int ports_count(const PortVec *ports, PortKind kind) {
    int count = 0;
    for (int i = 0; i < ports->count; i++)
        count += ports->at[i].kind == kind;
    return count;
}

static const Attrs *keep_attrs(Graph *graph, Op op, const Attrs *attrs) {
    if (!attrs || attrs_equal(attrs, &no_attrs)) return &no_attrs;
    Attrs *copy = ARENA_NEW(&graph->arena, Attrs, 1);
    if (!copy || !attrs_substitute(&graph->arena, attrs, NULL, NULL, copy)) return NULL;
    if (op == OP_BIND_SIZE && attrs->name && !note_symbol(graph, attrs->name)) return NULL;
    if (attrs->data && !VEC_PUSH(&graph->arena, &graph->arrays, attrs->data)) return NULL;
    array_retain(attrs->data);
    return copy;
}

Node *node_new(Graph *graph, Op op, Values inputs, const Attrs *attrs, const Type *results,
               int result_count) {
    Node *node = ARENA_KEEP(&graph->arena,
                            (Node){.op = op, .input_count = inputs.count, .result_count = result_count});
    if (!node) return NULL;
    node->inputs = arena_copy(&graph->arena, inputs.at, (size_t)inputs.count, sizeof(Value *));
    node->results = ARENA_NEW(&graph->arena, Value *, (size_t)result_count);
    node->attrs = keep_attrs(graph, op, attrs);
    if (!node->inputs || !node->results || !node->attrs) return NULL;
    for (int i = 0; i < result_count; i++) {
        node->results[i] = new_value(graph, &results[i], i);
        if (!node->results[i]) return NULL;
        node->results[i]->node = node;
    }
    return node;
}

void node_add_block(Node *node, Block *block) {
    node->blocks[node->block_count++] = block;
    block->owner = node;
}

void node_insert(Block *block, Node *before, Node *node) {
    node->parent = block;
    node->next = before;
    node->previous = before ? before->previous : block->last;
    *(node->previous ? &node->previous->next : &block->first) = node;
    *(before ? &before->previous : &block->last) = node;
    for (int i = 0; i < node->block_count; i++)
        node->blocks[i]->outer = block;
}

void node_remove(Node *node) {
    if (!node->parent) return;
    *(node->previous ? &node->previous->next : &node->parent->first) = node->next;
    *(node->next ? &node->next->previous : &node->parent->last) = node->previous;
    node->parent = NULL;
}

static Node *first_inside(const Node *owner, int first_block) {
    for (int i = first_block; i < owner->block_count; i++)
        if (owner->blocks[i]->first) return owner->blocks[i]->first;
    return NULL;
}

Node *node_after_within(const Node *node, const Block *top) {
    for (; node && node->parent; node = node->parent->owner) {
        if (node->next || node->parent == top) return node->next;
        const Node *owner = node->parent->owner;
        if (owner->blocks[0] == node->parent && first_inside(owner, 1)) return first_inside(owner, 1);
    }
    return NULL;
}

Node *node_next_within(const Node *node, const Block *top) {
    return first_inside(node, 0) ? first_inside(node, 0) : node_after_within(node, top);
}

bool block_encloses(const Block *outer, const Block *block) {
    while (block && block != outer)
        block = block->outer;
    return block != NULL;
}

static bool dims_each_symbol(Dims dims, SymbolVisitor visit, void *user) {
    for (int i = 0; i < dims.count; i++)
        if (!dim_each_symbol(dims.at[i], visit, user)) return false;
    return true;
}

bool node_each_symbol(const Node *node, SymbolVisitor visit, void *user) {
    for (AttrKey key = 0; node->attrs != &no_attrs && key < ATTR_KEY_COUNT; key++)
        if (attr_table[key].kind == ATTR_DIMS &&
            !dims_each_symbol(*(Dims *)attr_field(node->attrs, key), visit, user))
            return false;
    for (int i = 0; i < node->result_count; i++)
        if (!dims_each_symbol(dims_of(node->results[i]), visit, user)) return false;
    return true;
}

static bool stop_at_symbol(void *user, const char *name) {
    (void)user, (void)name;
    return false;
}

bool node_mentions_symbols(const Node *node) {
    return !node_each_symbol(node, stop_at_symbol, NULL);
}

bool node_locate(Env *env, const Node *node) {
    if (node->origin.module && node->origin.module[0]) env_locate(env, "in \"%s\"", node->origin.module);
    return node->origin.place && env_locate(env, "%s", node->origin.place);
}

bool node_infer(const Node *node, Inference *inference) {
    const Type *few[8], **types = few;
    if (node->input_count > COUNT_OF(few))
        types = ARENA_NEW(inference->arena, const Type *, (size_t)node->input_count);
    if (!types) return false;
    for (int i = 0; i < node->input_count; i++)
        types[i] = &node->inputs[i]->type;
    inference->op = node->op;
    inference->inputs = types;
    inference->input_count = node->input_count;
    inference->attrs = node->attrs;
    bool fine = op_infer(inference);
    inference->inputs = NULL;
    return fine;
}

/* A value is made before it is used, so one walk can both reset and count. */
static void count_uses(Block *block) {
    for (int i = 0; i < block->parameters.count; i++)
        block->parameters.at[i]->uses = 0;
    for (Node *node = block->first; node; node = node->next) {
        for (int i = 0; i < node->input_count; i++)
            node->inputs[i]->uses++;
        for (int i = 0; i < node->block_count; i++)
            count_uses(node->blocks[i]);
        for (int i = 0; i < node->result_count; i++)
            node->results[i]->uses = 0;
    }
    for (int i = 0; i < block->results.count; i++)
        block->results.at[i]->uses++;
}

void graph_count_uses(Graph *graph) {
    count_uses(graph->body);
}

int graph_count_nodes(const Graph *graph) {
    int count = 0;
    FOR_EACH_NODE_WITHIN (node, graph->body)
        count++;
    return count;
}

const Type *type_of(const Value *value) {
    static const Type placeholder = {.dtype = TJ_FLOAT32};
    return value ? &value->type : &placeholder;
}

Dim dim_of(const Value *value, int axis) {
    int rank = rank_of(value);
    if (axis < 0) axis += rank;
    return axis >= 0 && axis < rank ? value->type.dims[axis] : dim_const(1);
}
