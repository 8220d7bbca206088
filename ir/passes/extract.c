/* Extracting a part of a graph: all of it is copied onto the new inputs, and what the part does not need is
 * then taken out. Dead code elimination alone would keep every check, and with them the rest. */
#include "ir/passes/extract.h"

#include "ir/passes/passes.h"
#include "ir/rewrite.h"

/* What a value is computed from. */
enum { FROM_NEW_INPUT = 1, FROM_OTHER_ARGUMENT = 2, FROM_OTHER_PARAMETER = 4 };

typedef struct Extraction {
    Arena *arena;
    Graph *part;
    Copier copier;
    Map binders;  /* for each symbol: the value that binds it, or for `bind_size` its operand */
    Map checks;   /* the nodes that stay though nothing reads them */
    bool *needed; /* by value id */
    int *sources; /* likewise */
    ValueVec operands,
        size_operands; /* of one node: the values that it reads, and those that bind its symbols */
} Extraction;

/* ---- Copying */

/* An input's dynamic extent has to be a plain symbol. */
static Value *add_new_input(Extraction *e, const Graph *graph, Boundary input) {
    Type type = input.value->type;
    for (int axis = 0; axis < type.rank; axis++) {
        if (dim_is_const(type.dims[axis]) || dim_symbol_name(type.dims[axis])) continue;
        const char *name;
        do
            name = dim_symbol_name(type.dims[axis] = graph_fresh_symbol(e->part, "cut"));
        while (name && map_get_string(&graph->symbols, name));
    }
    return graph_add_input(e->part, PORT_ARGUMENT, input.name, &type);
}

/* What follows a new input may still take its extents from the original ones. The guard stays where those do.
 */
static void guard_renamed_extents(Extraction *e, Builder *b, Boundary input, const Value *port) {
    Type original = copier_type(&e->copier, b, &input.value->type);
    for (int axis = 0; axis < rank_of(port); axis++) {
        Dim given = dim_of(port, axis), expected = original.dims[axis];
        if (dim_equal(given, expected)) continue;
        const char *message = arena_format(
            builder_arena(b), "axis %d of \"%s\" does not fit the other inputs", axis, input.name);
        build_node(b, OP_GUARD_SIZE, NO_VALUES,
                   &(Attrs){.values = DIMS(given, expected),
                            .mode = relation_mode(RELATION_EQUAL),
                            .message = message});
    }
}

static bool copy_onto_inputs(Extraction *e, const Graph *graph, BoundaryVec inputs) {
    Map given = {0};
    for (int i = 0; i < inputs.count; i++)
        map_put_pointer(e->arena, &given, inputs.at[i].value, add_new_input(e, graph, inputs.at[i]));
    for (int i = 0; i < graph->inputs.count; i++) {
        Value *old = graph->body->parameters.at[i], *copy = map_get_pointer(&given, old);
        if (!copy)
            copy = graph_add_input(e->part, graph->inputs.at[i].kind, graph->inputs.at[i].name, &old->type);
        if (!copier_map_value(&e->copier, old, copy)) return false;
    }
    Builder b = builder_at_end(e->part, e->part->body);
    FOR_EACH_NODE (node, graph->body) {
        if (!copy_node(&e->copier, &b, node)) return false;
        for (int i = 0; i < node->result_count; i++)
            copier_map_value(&e->copier, node->results[i], map_get_pointer(&given, node->results[i]));
    }
    for (int i = 0; i < inputs.count && builder_ok(&b); i++)
        guard_renamed_extents(e, &b, inputs.at[i], e->part->body->parameters.at[i]);
    return builder_ok(&b);
}

/* ---- What a node reads */

static void note_binders(Extraction *e, Values values) {
    for (int i = 0; i < values.count; i++)
        for (int axis = 0; axis < rank_of(values.at[i]); axis++) {
            const char *name = dim_symbol_name(dim_of(values.at[i], axis));
            if (name && !map_get_string(&e->binders, name))
                map_put_string(e->arena, &e->binders, name, values.at[i]);
        }
}

static void find_binders(Extraction *e) {
    note_binders(e, values_of(&e->part->body->parameters));
    FOR_EACH_NODE (node, e->part->body) {
        if (node->block_count) note_binders(e, node_results(node));
        if (node->op == OP_BIND_SIZE)
            map_put_string(e->arena, &e->binders, node->attrs->name, node->inputs[0]);
    }
}

static bool add_binder(void *user, const char *name) {
    Extraction *e = user;
    Value *binder = map_get_string(&e->binders, name);
    return !binder || VEC_PUSH(e->arena, &e->size_operands, binder);
}

static void add_operands(Extraction *e, const Node *node) {
    for (int i = 0; i < node->input_count; i++)
        VEC_PUSH(e->arena, &e->operands, node->inputs[i]);
    node_each_symbol(node, add_binder, e);
    for (int i = 0; i < node->block_count; i++) {
        FOR_EACH_NODE (inner, node->blocks[i])
            add_operands(e, inner);
        for (int k = 0; k < node->blocks[i]->results.count; k++)
            VEC_PUSH(e->arena, &e->operands, node->blocks[i]->results.at[k]);
    }
}

/* With those of its blocks. */
static void find_operands(Extraction *e, const Node *node) {
    e->operands.count = e->size_operands.count = 0;
    add_operands(e, node);
}

/* ---- What stays */

static bool is_needed(const Extraction *e, const Node *node) {
    for (int i = 0; i < node->result_count; i++)
        if (e->needed[node->results[i]->id]) return true;
    return node->op == OP_BIND_SIZE ? e->needed[node->inputs[0]->id]
                                    : map_get_pointer(&e->checks, node) != NULL;
}

static void mark_as_needed(Extraction *e, ValueVec values) {
    for (int i = 0; i < values.count; i++)
        e->needed[values.at[i]->id] = true;
}

static void mark_operands_as_needed(Extraction *e) {
    FOR_EACH_NODE_REVERSE (node, e->part->body) {
        if (!is_needed(e, node)) continue;
        find_operands(e, node);
        mark_as_needed(e, e->operands);
        mark_as_needed(e, e->size_operands);
    }
}

static int sources_of(const Extraction *e, ValueVec values) {
    int sources = 0;
    for (int i = 0; i < values.count; i++)
        sources |= e->sources[values.at[i]->id];
    return sources;
}

static bool can_fail(const Node *node) {
    for (int i = 0; i < node->block_count; i++)
        FOR_EACH_NODE_WITHIN (inner, node->blocks[i])
            if (op_is(inner->op, OP_CAN_FAIL)) return true;
    return op_is(node->op, OP_CAN_FAIL);
}

static int sources_of_input(const Extraction *e, int index, int new_inputs) {
    PortKind kind = e->part->inputs.at[index].kind;
    if (index < new_inputs) return FROM_NEW_INPUT;
    if (e->needed[e->part->body->parameters.at[index]->id] || kind == PORT_BUFFER) return 0;
    return kind == PORT_ARGUMENT ? FROM_OTHER_ARGUMENT : FROM_OTHER_PARAMETER;
}

/* A check that only the arguments which are left out decide belongs to what came before the part, and one
 * that takes other parameters to what follows it. But an assumption of the trace may have chosen the part. */
static bool bears_on_part(const Node *node, int sources) {
    if (!can_fail(node) || ((sources & FROM_OTHER_ARGUMENT) && !(sources & FROM_NEW_INPUT))) return false;
    return !(sources & FROM_OTHER_PARAMETER) || (node->op == OP_GUARD && !node->attrs->mode);
}

static void find_sources_and_checks(Extraction *e, int new_inputs) {
    for (int i = 0; i < e->part->inputs.count; i++)
        e->sources[e->part->body->parameters.at[i]->id] = sources_of_input(e, i, new_inputs);
    FOR_EACH_NODE (node, e->part->body) {
        find_operands(e, node);
        /* What came before a new input may well share an extent with it, such as the batch. */
        int sources = sources_of(e, e->operands) | (sources_of(e, e->size_operands) & ~FROM_NEW_INPUT);
        for (int i = 0; i < node->result_count; i++)
            e->sources[node->results[i]->id] = sources;
        if (bears_on_part(node, sources)) map_put_pointer(e->arena, &e->checks, node, node);
    }
}

static void add_output(Extraction *e, PortKind kind, Boundary output) {
    Value *value = copier_value(&e->copier, output.value);
    e->needed[value->id] = true;
    graph_add_output(e->part, kind, output.name, value);
}

static void add_update(Extraction *e, PortKind kind, Boundary update) {
    if (e->sources[copier_value(&e->copier, update.value)->id] & ~FROM_NEW_INPUT) return;
    add_output(e, kind, update);
    int port = kind == PORT_ARGUMENT ? -1 : ports_find(&e->part->inputs, false, update.name);
    if (port >= 0) e->needed[e->part->body->parameters.at[port]->id] = true;
}

static bool trim(Extraction *e, const Graph *graph, int new_inputs, BoundaryVec outputs,
                 BoundaryVec updates) {
    Graph *part = e->part;
    e->needed = ARENA_NEW(e->arena, bool, part->value_count);
    e->sources = ARENA_NEW(e->arena, int, part->value_count);
    if (!e->needed || !e->sources) return false;
    find_binders(e);
    for (int i = 0; i < part->inputs.count; i++)
        e->needed[part->body->parameters.at[i]->id] =
            new_inputs ? i < new_inputs : part->inputs.at[i].kind == PORT_ARGUMENT;
    for (int i = 0; i < outputs.count; i++)
        add_output(e, PORT_ARGUMENT, outputs.at[i]);
    mark_operands_as_needed(e);
    find_sources_and_checks(e, new_inputs);
    for (int i = 0; i < updates.count; i++)
        add_update(e, PORT_ARGUMENT, updates.at[i]);
    for (int i = 0; i < graph->outputs.count; i++) {
        Port port = graph->outputs.at[i];
        if (port.kind != PORT_ARGUMENT)
            add_update(e, port.kind, (Boundary){port.name, graph->body->results.at[i]});
    }
    mark_operands_as_needed(e);
    if (env_failed(e->arena->env)) return false;
    FOR_EACH_NODE (node, part->body)
        if (!is_needed(e, node)) node_remove(node);
    for (int i = part->inputs.count - 1; i >= 0; i--)
        if (!e->needed[part->body->parameters.at[i]->id]) graph_remove_input(part, i);
    return eliminate_dead_code(part, &(PassOptions){0});
}

Graph *graph_extract(const Graph *graph, BoundaryVec inputs, BoundaryVec outputs, BoundaryVec updates) {
    SCRATCH_ARENA(scratch, graph_env(graph));
    Extraction e = {&scratch, graph_new(scratch.env, graph->name), {.arena = &scratch}};
    bool done =
        e.part && copy_onto_inputs(&e, graph, inputs) && trim(&e, graph, inputs.count, outputs, updates);
    return shared_keep_if(done, e.part);
}
