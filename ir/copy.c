/* Copying nodes and graphs: exactly, or through the builder so that types follow new inputs. */
#include "ir/control.h"
#include "ir/rewrite.h"

bool copier_map_value(Copier *copier, const Value *from, Value *to) {
    return to && map_put_pointer(copier->arena, &copier->values, from, to);
}

bool copier_map_symbol(Copier *copier, const char *name, Dim to) {
    Dim *kept = ARENA_KEEP(copier->arena, to);
    return kept && map_put_string(copier->arena, &copier->symbols, name, kept);
}

/* Maps the value, and also each symbol that stands alone in its type and is not mapped yet. */
static bool copier_bind(Copier *copier, const Value *parameter, Value *argument) {
    for (int axis = 0; argument && axis < parameter->type.rank; axis++) {
        const char *name = dim_symbol_name(parameter->type.dims[axis]);
        if (name && !map_get_string(&copier->symbols, name) &&
            !copier_map_symbol(copier, name, dim_of(argument, axis)))
            return false;
    }
    return copier_map_value(copier, parameter, argument);
}

Value *copier_value(const Copier *copier, const Value *value) {
    Value *mapped = map_get_pointer(&copier->values, value);
    return mapped ? mapped : (Value *)value;
}

static bool look_up_symbol(void *user, const char *name, Dim *value) {
    const Dim *mapped = map_get_string(&((Copier *)user)->symbols, name);
    if (mapped) *value = *mapped;
    return mapped != NULL;
}

Type copier_type(Copier *copier, Builder *b, const Type *type) {
    return type_substitute(builder_arena(b), type, look_up_symbol, copier);
}

static Values mapped_values(Copier *copier, Value *const *values, int count) {
    Value **mapped = ARENA_NEW(copier->arena, Value *, (size_t)count);
    for (int i = 0; mapped && i < count; i++)
        mapped[i] = copier_value(copier, values[i]);
    return (Values){mapped, mapped ? count : 0};
}

static Origin copy_origin(Graph *graph, Origin origin) {
    return (Origin){arena_string(&graph->arena, origin.place), arena_string(&graph->arena, origin.module)};
}

static bool map_result(Copier *copier, Graph *graph, const Value *from, Value *to) {
    if (to && !to->name) to->name = arena_string(&graph->arena, from->name);
    return copier_map_value(copier, from, to);
}

static bool copy_block_results(Copier *copier, Graph *graph, const Block *from, Block *to) {
    for (int i = 0; i < from->results.count; i++)
        if (!block_add_result(graph, to, copier_value(copier, from->results.at[i]))) return false;
    return true;
}

static bool copy_body(Copier *copier, Builder *inner, const Block *block) {
    return copy_nodes(copier, inner, block) && copy_block_results(copier, inner->graph, block, inner->block);
}

/* Whether this extent of a result of `if` or `loop` is a symbol that the node binds. */
static bool is_bound_by(Arena *arena, const Node *node, int result, int axis) {
    Dim dim = dim_of(node->results[result], axis), iterations;
    if (!dim_symbol_name(dim)) return false;
    if (node->op == OP_IF)
        return !dim_equal(dim, dim_of(node->blocks[0]->results.at[result], axis)) ||
               !dim_equal(dim, dim_of(node->blocks[1]->results.at[result], axis));
    if (result + LOOP_FIXED_INPUTS < node->input_count)
        return !dim_equal(dim, dim_of(node->inputs[result + LOOP_FIXED_INPUTS], axis));
    if (axis > 0) return !dim_equal(dim, dim_of(node->blocks[0]->results.at[result + 1], axis - 1));
    return !loop_iteration_count(arena, node_inputs(node), node->blocks[0], &iterations) ||
           !dim_equal(dim, iterations);
}

static bool map_control_results(Copier *copier, Builder *b, const Node *node, const Node *copy) {
    for (int i = 0; copy && i < node->result_count; i++) {
        for (int axis = 0; axis < rank_of(node->results[i]); axis++)
            if (is_bound_by(copier->arena, node, i, axis) &&
                !copier_map_symbol(copier, dim_symbol_name(dim_of(node->results[i], axis)),
                                   dim_of(copy->results[i], axis)))
                return false;
        if (!map_result(copier, b->graph, node->results[i], copy->results[i])) return false;
    }
    return copy != NULL;
}

static bool copy_if(Copier *copier, Builder *b, const Node *node, Value *condition) {
    /* A branch that the new shapes rule out may well not fit them, so it is not built. */
    double known;
    if (value_as_number(condition, &known)) {
        const Block *taken = node->blocks[known == 0];
        if (!copy_nodes(copier, b, taken)) return false;
        Values results = mapped_values(copier, taken->results.at, taken->results.count);
        return builder_ok(b) &&
               map_control_results(copier, b, node, &(Node){.results = (Value **)results.at});
    }
    Builder then_builder = builder_nested(b), else_builder = builder_nested(b);
    return builder_ok(b) && copy_body(copier, &then_builder, node->blocks[0]) &&
           copy_body(copier, &else_builder, node->blocks[1]) &&
           map_control_results(copier, b, node,
                               build_if(b, condition, then_builder.block, else_builder.block));
}

static bool copy_loop_parameters(Copier *copier, Builder *inner, const Node *node, Values inputs) {
    const Block *body = node->blocks[0];
    for (int i = 0; i < body->parameters.count; i++) {
        const Value *parameter = body->parameters.at[i];
        Type type = i == 0 ? parameter->type : inputs.at[i + 1]->type;
        for (int axis = 0; i > 0 && axis < type.rank; axis++) {
            Dim dim = parameter->type.dims[axis];
            if (dim_equal(dim, dim_of(node->inputs[i + 1], axis))) continue;
            type.dims[axis] = graph_fresh_symbol(inner->graph, "n");
            if (!copier_map_symbol(copier, dim_symbol_name(dim), type.dims[axis])) return false;
        }
        if (!map_result(copier, inner->graph, parameter,
                        block_add_parameter(inner->graph, inner->block, &type)))
            return false;
    }
    return true;
}

/* New shapes can leave a carried extent equal to its parameter's in value but no longer in spelling. */
static void respell_carried(Builder *inner, int carried) {
    for (int i = 1; i <= carried; i++) {
        Value **next = &inner->block->results.at[i];
        Type type = (*next)->type;
        for (int axis = 0; axis < type.rank; axis++) {
            Dim declared = dim_of(inner->block->parameters.at[i], axis);
            if (dim_equal(declared, type.dims[axis]) || dim_is_local(declared, inner->block)) continue;
            build_guard_size(inner, type.dims[axis], RELATION_EQUAL, declared,
                             "a loop changes a fixed extent");
            type.dims[axis] = declared;
        }
        if (type_equal(&type, &(*next)->type)) continue;
        *next = build(inner, OP_RESHAPE, VALUES(*next), &(Attrs){.shape = type_dims(&type)});
        if (!*next) return;
    }
}

static bool copy_loop(Copier *copier, Builder *b, const Node *node, Values inputs) {
    Builder inner = builder_nested(b);
    if (!builder_ok(b) || !copy_loop_parameters(copier, &inner, node, inputs) ||
        !copy_body(copier, &inner, node->blocks[0]))
        return false;
    Values carried = {inputs.at + LOOP_FIXED_INPUTS, inputs.count - LOOP_FIXED_INPUTS};
    respell_carried(&inner, carried.count);
    return map_control_results(copier, b, node,
                               build_loop(b, inputs.at[0], inputs.at[1], carried, inner.block));
}

/* A dynamic extent does not broadcast, but the constant 1 that it becomes does. A result may then be larger
 * than the symbol by which the graph knows its extent. */
static void note_outgrown(Copier *copier, const Value *old, const Value *copy) {
    for (int axis = 0; copy && axis < old->type.rank; axis++) {
        const char *name = dim_symbol_name(old->type.dims[axis]);
        Dim mapped, reached = dim_of(copy, axis);
        if (name && look_up_symbol(copier, name, &mapped) && dim_is(mapped, 1) && !dim_is(reached, 1))
            map_put_string(copier->arena, &copier->outgrown, name, ARENA_KEEP(copier->arena, reached));
    }
}

typedef struct Rebuilding {
    Copier *copier;
    Builder *b;
} Rebuilding;

/* An attribute that names an outgrown symbol could mean either size. */
static bool look_up_for_attribute(void *user, const char *name, Dim *value) {
    const Rebuilding *r = user;
    const Dim *reached = map_get_string(&r->copier->outgrown, name);
    if (reached)
        build_node(r->b, OP_GUARD_SIZE, NO_VALUES,
                   &(Attrs){.values = DIMS(*reached, dim_const(1)),
                            .mode = relation_mode(RELATION_EQUAL),
                            .message = "an open axis whose size is read cannot be broadcast"});
    return look_up_symbol(r->copier, name, value);
}

static bool copy_plain_node(Copier *copier, Builder *b, const Node *node, Values inputs) {
    Attrs attrs;
    if (!attrs_substitute(copier->arena, node->attrs, look_up_for_attribute, &(Rebuilding){copier, b},
                          &attrs))
        return false;
    if (node->op == OP_BIND_SIZE) {
        Dim dim = build_bind_size(b, inputs.at[0]);
        return build_guard_size(b, dim_const(0), RELATION_AT_MOST, dim, "a size is negative") &&
               copier_map_symbol(copier, attrs.name, dim);
    }
    if (node->op == OP_GUARD_SIZE) {
        Relation relation = mode_relation(attrs.mode);
        Truth truth = dim_decide(copier->arena, attrs.values.at[0], relation, attrs.values.at[1]);
        if (truth == TRUTH_ALWAYS) return true;
        /* It explains the shapes better than the first op that they break would. A run may not reach an inner
         * block. */
        if (truth == TRUTH_NEVER && !b->block->outer)
            return build_guard_size(b, attrs.values.at[0], relation, attrs.values.at[1],
                                    attrs.message ? attrs.message : "a guard does not hold");
    }
    if (node->result_count == 1) {
        Value *result = build(b, node->op, inputs, &attrs);
        note_outgrown(copier, node->results[0], result);
        return map_result(copier, b->graph, node->results[0], result);
    }
    Node *copy = build_node(b, node->op, inputs, &attrs);
    for (int i = 0; copy && i < node->result_count; i++)
        if (!map_result(copier, b->graph, node->results[i], copy->results[i])) return false;
    return copy != NULL;
}

bool copy_node(Copier *copier, Builder *b, const Node *node) {
    Builder at = *b;
    if (node->origin.place || node->origin.module) at.origin = copy_origin(b->graph, node->origin);
    Values inputs = mapped_values(copier, node->inputs, node->input_count);
    if (!builder_ok(b) || inputs.count != node->input_count) return false;
    if (node->op == OP_IF) return copy_if(copier, &at, node, inputs.at[0]);
    if (node->op == OP_LOOP) return copy_loop(copier, &at, node, inputs);
    return copy_plain_node(copier, &at, node, inputs) || node_locate(builder_env(b), node);
}

bool copy_nodes(Copier *copier, Builder *b, const Block *block) {
    /* The copies may be appended to this very block. */
    const Node *last = block->last;
    for (const Node *node = block->first; node; node = node == last ? NULL : node->next)
        if (!copy_node(copier, b, node)) return false;
    return builder_ok(b);
}

static bool guard_argument(Copier *copier, Builder *b, const Port *port, const Value *parameter,
                           Value *argument) {
    Type wanted = copier_type(copier, b, &parameter->type);
    const char *message = arena_format(copier->arena, "input \"%s\" is %s, but must be %s", port->name,
                                       type_label(&argument->type).text, type_label(&wanted).text);
    if (!message) return false;
    if (wanted.dtype != argument->type.dtype) return build_fail(b, "%s", message);
    if (!build_guard_shape(b, argument, type_dims(&wanted), message)) return false;
    if (type_equal(&wanted, &argument->type)) return builder_ok(b);
    return copier_map_value(copier, parameter,
                            build(b, OP_RESHAPE, VALUES(argument), &(Attrs){.shape = type_dims(&wanted)}));
}

bool build_inlined(Builder *b, const Graph *callee, Values inputs, Value **outputs) {
    const ValueVec *parameters = &callee->body->parameters;
    if (inputs.count != parameters->count)
        return build_fail(b, "\"%s\" takes %d inputs, not %d", callee->name, parameters->count, inputs.count);
    SCRATCH_ARENA(scratch, builder_env(b));
    Copier copier = {.arena = &scratch};
    bool fine = builder_ok(b);
    for (int i = 0; fine && i < inputs.count; i++)
        fine = inputs.at[i] ? copier_bind(&copier, parameters->at[i], inputs.at[i])
                            : build_fail(b, "input %d of \"%s\" is missing", i, callee->name) != NULL;
    for (int i = 0; fine && i < inputs.count; i++)
        fine = guard_argument(&copier, b, &callee->inputs.at[i], parameters->at[i], inputs.at[i]);
    fine = fine && copy_nodes(&copier, b, callee->body);
    for (int i = 0; i < callee->outputs.count; i++)
        outputs[i] = fine ? copier_value(&copier, callee->body->results.at[i]) : NULL;
    return fine;
}

static bool clone_nodes(Copier *copier, Graph *graph, const Block *from, Block *to);

static bool clone_block(Copier *copier, Graph *graph, const Block *from, Node *owner, Block *outer) {
    Block *to = block_new(graph, outer);
    if (!to) return false;
    node_add_block(owner, to);
    for (int i = 0; i < from->parameters.count; i++) {
        const Value *parameter = from->parameters.at[i];
        if (!map_result(copier, graph, parameter, block_add_parameter(graph, to, &parameter->type)))
            return false;
    }
    return clone_nodes(copier, graph, from, to) && copy_block_results(copier, graph, from, to);
}

static bool clone_node(Copier *copier, Graph *graph, const Node *node, Block *to) {
    Type one,
        *types = node->result_count > 1 ? ARENA_NEW(copier->arena, Type, (size_t)node->result_count) : &one;
    Values inputs = mapped_values(copier, node->inputs, node->input_count);
    if (!types || inputs.count != node->input_count) return false;
    for (int i = 0; i < node->result_count; i++)
        types[i] = node->results[i]->type;
    Node *copy = node_new(graph, node->op, inputs, node->attrs, types, node->result_count);
    if (!copy) return false;
    copy->origin = copy_origin(graph, node->origin);
    copy->note = arena_string(&graph->arena, node->note);
    node_insert(to, NULL, copy);
    for (int i = 0; i < node->block_count; i++)
        if (!clone_block(copier, graph, node->blocks[i], copy, to)) return false;
    for (int i = 0; i < node->result_count; i++)
        if (!map_result(copier, graph, node->results[i], copy->results[i])) return false;
    return true;
}

static bool clone_nodes(Copier *copier, Graph *graph, const Block *from, Block *to) {
    for (const Node *node = from->first; node; node = node->next)
        if (!clone_node(copier, graph, node, to)) return false;
    return true;
}

typedef struct Specialization {
    Copier *copier;
    SymbolLookup lookup;
    void *user;
} Specialization;

static bool specialize_symbol(void *user, const char *name) {
    Specialization *given = user;
    Dim value;
    return !given->lookup(given->user, name, &value) || copier_map_symbol(given->copier, name, value);
}

/* Exactly if there is no lookup. */
static Graph *copy_graph(Env *env, const Graph *graph, SymbolLookup lookup, void *user) {
    Graph *copy = graph_new(env, graph->name);
    if (!copy) return NULL;
    SCRATCH_ARENA(scratch, env);
    Copier copier = {.arena = &scratch};
    Builder b = builder_at_end(copy, copy->body);
    for (int i = 0; i < graph->inputs.count && builder_ok(&b); i++) {
        const Value *input = graph->body->parameters.at[i];
        for (int axis = 0; lookup && axis < input->type.rank; axis++)
            dim_each_symbol(input->type.dims[axis], specialize_symbol,
                            &(Specialization){&copier, lookup, user});
        Type type = lookup ? copier_type(&copier, &b, &input->type) : input->type;
        map_result(&copier, copy, input,
                   graph_add_input(copy, graph->inputs.at[i].kind, graph->inputs.at[i].name, &type));
    }
    bool fine = builder_ok(&b) && (lookup ? copy_nodes(&copier, &b, graph->body)
                                          : clone_nodes(&copier, copy, graph->body, copy->body));
    for (int i = 0; fine && i < graph->outputs.count; i++)
        fine = graph_add_output(copy, graph->outputs.at[i].kind, graph->outputs.at[i].name,
                                copier_value(&copier, graph->body->results.at[i]));
    return shared_keep_if(fine && !env_failed(env), copy);
}

Graph *graph_clone(Env *env, const Graph *graph) {
    return copy_graph(env, graph, NULL, NULL);
}

Graph *graph_specialize(Env *env, const Graph *graph, SymbolLookup lookup, void *user) {
    return copy_graph(env, graph, lookup, user);
}
