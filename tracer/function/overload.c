/* One bound graph of a function: its signature, and where each port of its executable gets its array. */
#include "tracer/function/overload.h"

#include <string.h>

static tj_port *describe_ports(Overload *overload, const PortVec *ports, const ValueVec *values,
                               const Carry *(*carry_of)(Carries, int), int *count) {
    Arena *arena = &overload->arena;
    tj_port *described = ARENA_NEW(arena, tj_port, (size_t)ports_count(ports, PORT_ARGUMENT));
    for (int i = 0; described && i < ports->count; i++) {
        if (ports->at[i].kind != PORT_ARGUMENT || carry_of(overload->carries, i)) continue;
        const Type *type = &values->at[i]->type;
        tj_port *port = &described[(*count)++];
        *port = (tj_port){ports->at[i].name, type->dtype, type->rank};
        for (int axis = 0; axis < type->rank; axis++) {
            Dim dim = type->dims[axis];
            port->shape[axis] = dim_is_const(dim) ? dim.constant : -1;
            if (!dim_is_const(dim))
                port->axis_names[axis] =
                    dim_symbol_name(dim) ? dim_symbol_name(dim) : arena_string(arena, dim_label(dim).text);
        }
    }
    return described;
}

bool port_accepts(const tj_port *port, tj_dtype dtype, int rank, const int64_t *shape) {
    if (port->dtype != dtype || port->rank != rank) return false;
    for (int axis = 0; axis < rank; axis++)
        if (port->shape[axis] != shape[axis] && port->shape[axis] != -1 && shape[axis] != -1) return false;
    return true;
}

/* Whether the earlier axes that have the name of this one have its extent too. */
static bool agrees_with_earlier_axes(const tj_port *ports, const tj_array *inputs, int input, int axis) {
    const char *name = ports[input].axis_names[axis];
    int64_t extent = inputs[input].shape[axis];
    for (int i = 0; name && extent != -1 && i <= input; i++)
        for (int other = 0; other < (i < input ? inputs[i].rank : axis); other++) {
            const char *other_name = ports[i].axis_names[other];
            bool differs = inputs[i].shape[other] != extent && inputs[i].shape[other] != -1;
            if (differs && other_name && !strcmp(name, other_name)) return false;
        }
    return true;
}

bool overload_accepts(const Overload *overload, const tj_array *inputs, int count) {
    if (count != overload->input_count) return false;
    for (int i = 0; i < count; i++) {
        if (!port_accepts(&overload->inputs[i], inputs[i].dtype, inputs[i].rank, inputs[i].shape))
            return false;
        for (int axis = 0; axis < inputs[i].rank; axis++)
            if (!agrees_with_earlier_axes(overload->inputs, inputs, i, axis)) return false;
    }
    return true;
}

static tj_tensor *port_state(const BoundGraph *bound, int input) {
    if (bound->graph->inputs.at[input].kind != PORT_RANDOM) return bound->weights[input];
    return tj_module_context(bound->module)->random;
}

static bool may_be_written_in_part(const Value *value) {
    while (made_by(value, OP_RESHAPE) || made_by(value, OP_TRANSPOSE))
        value = value->node->inputs[0];
    return made_by(value, OP_SLICE_UPDATE) || made_by(value, OP_SCATTER) ||
           (value->node && value->node->block_count);
}

/* A weight is compiled in unless the graph writes it, it varies, or the function wants it live. */
static bool assign_slots(const tj_function *function, Overload *overload) {
    const BoundGraph *bound = overload->bound;
    const Graph *graph = bound->graph;
    Map input_named = {0};
    for (int i = 0; i < graph->inputs.count; i++) {
        overload->frozen[i] = bound->weights[i] && !port_varies(bound, i) && !function->options.live_weights;
        overload->has_varying_state |= port_varies(bound, i);
        if (graph->inputs.at[i].kind != PORT_ARGUMENT &&
            !map_put_string(&overload->arena, &input_named, graph->inputs.at[i].name,
                            graph->body->parameters.at[i]))
            return false;
    }
    for (int i = 0; i < graph->outputs.count; i++) {
        Port port = graph->outputs.at[i];
        overload->output_slots[i].carry = carry_of_output(overload->carries, i);
        if (port.kind == PORT_ARGUMENT) continue;
        const Value *input = map_get_string(&input_named, port.name);
        if (!input)
            return env_fail(overload->arena.env, TJ_ERROR_ARGUMENT,
                            "the graph updates \"%s\" without reading it", port.name);
        overload->frozen[input->index] = false;
        overload->output_slots[i].state = port_state(bound, input->index);
        if (port_varies(bound, input->index))
            overload->output_slots[i].varying = type_of(graph->body->results.at[i]);
        overload->output_slots[i].reshapes = bound_graph_reshapes(bound, input->index);
        overload->output_slots[i].is_written_in_part =
            port.kind != PORT_RANDOM && may_be_written_in_part(graph->body->results.at[i]);
        overload->writes_state = true;
    }
    overload->output_slot_count = graph->outputs.count;
    for (int i = 0; i < graph->inputs.count; i++) {
        if (overload->frozen[i]) continue;
        const Carry *carry = carry_of_input(overload->carries, i);
        overload->input_slots[overload->input_slot_count++] =
            (PortBinding){port_state(bound, i), .carry = carry, .is_length = carry && carry->length == i,
                          .varying = port_varies(bound, i) ? type_of(graph->body->parameters.at[i]) : NULL};
    }
    for (int i = 0; i < bound->phases.count; i++)
        overload->writes_state |= !phase_is_accepted(&bound->phases.at[i], bound->phases.at[i].next);
    return true;
}

/* The caller does not see the outputs that are written to its inputs. */
static void assign_writes(Overload *overload) {
    const BoundGraph *bound = overload->bound;
    const Graph *graph = bound->graph;
    overload->output_count = 0;
    for (int i = 0, next = 0; i < graph->outputs.count; i++) {
        if (graph->outputs.at[i].kind != PORT_ARGUMENT || carry_of_output(overload->carries, i)) continue;
        int input = bound_graph_written_input(bound, i);
        tj_port described = overload->outputs[next++];
        if (input < 0) {
            overload->outputs[overload->output_count++] = described;
            continue;
        }
        tj_port *port = &overload->inputs[argument_number(graph, input)];
        port->written = true;
        overload->output_slots[i].written = port;
        overload->output_slots[i].is_written_in_part =
            may_be_written_in_part(graph->body->results.at[i]) &&
            type_equal(type_of(graph->body->results.at[i]), type_of(graph->body->parameters.at[input])) &&
            ports_find(&graph->inputs, false, port->name) < 0;
    }
}

static bool guards_values(const Block *block) {
    FOR_EACH_NODE (node, block) {
        if (node->op == OP_GUARD && !node->attrs->mode) return true;
        for (int i = 0; i < node->block_count; i++)
            if (guards_values(node->blocks[i])) return true;
    }
    return false;
}

Overload *overload_new(tj_function *function, BoundGraph *bound) {
    Env *env = &function->context->env;
    Overload *overload = ENV_NEW(env, Overload, 1);
    if (!overload) return NULL;
    const Graph *graph = bound->graph;
    Arena *arena = &overload->arena;
    arena->env = env;
    overload->bound = bound_graph_retain(bound);
    overload->carries = function->carries;
    overload->inputs = describe_ports(overload, &graph->inputs, &graph->body->parameters, carry_of_input,
                                      &overload->input_count);
    overload->outputs = describe_ports(overload, &graph->outputs, &graph->body->results, carry_of_output,
                                       &overload->output_count);
    overload->input_slots = ARENA_NEW(arena, PortBinding, (size_t)graph->inputs.count);
    overload->output_slots = ARENA_NEW(arena, PortBinding, (size_t)graph->outputs.count);
    overload->frozen = ARENA_NEW(arena, bool, (size_t)graph->inputs.count);
    overload->packed = ARENA_NEW(arena, bool, (size_t)graph->inputs.count);
    overload->seen_versions = ARENA_NEW(arena, uint64_t, (size_t)graph->inputs.count);
    overload->guards_values = guards_values(graph->body);
    if (!env_failed(env)) assign_writes(overload);
    if (!env_failed(env) && assign_slots(function, overload)) return overload;
    overload_free(overload);
    return NULL;
}

void overload_free(Overload *overload) {
    Env *env = overload->arena.env;
    Executable *unpacked = overload->unpacked;
    if (overload->executable) overload->executable->destroy(overload->executable);
    if (unpacked) unpacked->destroy(unpacked);
    for (int i = 0; i < overload->output_slot_count; i++)
        array_release(overload->output_slots[i].spare);
    for (CallArrays *frame = (CallArrays *)overload->frames, *next; frame; frame = next) {
        next = (CallArrays *)frame->pooled.next;
        for (int i = 0; i < overload->input_count; i++)
            array_release(frame->written[i]);
        env_free(env, frame);
    }
    bound_graph_release(overload->bound);
    arena_free(&overload->arena);
    env_free(env, overload);
}

bool overload_updates_in_place(const tj_function *function, const Overload *overload,
                               const PortBinding *slot) {
    if (slot->reshapes) return false;
    /* A guard on a value may fail late, and the call then goes on to another overload. */
    return slot->is_written_in_part || (function->updates_in_place && !overload->guards_values);
}
