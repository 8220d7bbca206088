/* One bound graph of a function: its signature, which of its weights are compiled in, and keeping that up to
 * date. */
#include "tracer/function/overload.h"

#include "ir/rewrite.h"
#include "jit/lower/lower.h"
#include "tracer/core/backends.h"
#include "tracer/core/eager.h"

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

static bool port_varies(const BoundGraph *bound, int input) {
    return bound->weights[input] && bound->weights[input]->weight.varies;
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

Graph *overload_graph(const Overload *overload, Env *env) {
    const BoundGraph *bound = overload->bound;
    Graph *graph = graph_clone(env, bound->graph);
    if (!graph) return NULL;
    mark_caches_as_state(graph, overload->carries);
    Builder b = {.graph = graph, .block = graph->body, .before = graph->body->first};
    for (int i = 0; i < graph->inputs.count && !env_failed(env); i++) {
        if (!overload->frozen[i] || !tensor_is_available(bound->weights[i])) continue;
        Value *port = graph->body->parameters.at[i];
        Value *constant = build_constant(&b, tensor_materialize(env, bound->weights[i]));
        if (!constant) break;
        constant->name = port->name;
        value_replace(port, constant);
    }
    graph_apply_replacements(graph);
    for (int i = graph->inputs.count - 1; i >= 0 && !env_failed(env); i--)
        if (overload->frozen[i] && bound->weights[i]->array) graph_remove_input(graph, i);
    if (!env_failed(env)) return graph;
    graph_free(graph);
    return NULL;
}

bool overload_updates_in_place(const tj_function *function, const Overload *overload,
                               const PortBinding *slot) {
    if (slot->reshapes) return false;
    /* A guard on a value may fail late, and the call then goes on to another overload. */
    return slot->is_written_in_part || (function->updates_in_place && !overload->guards_values);
}

/* State that is written aside, so that a failed call leaves it alone, stays on the host. */
static bool choose_gpu_slots(const tj_function *function, Overload *overload, Env *env) {
    Arena scratch = {.env = env};
    Map on_host = {0};
    map_put_pointer(&scratch, &on_host, function->context->random, overload);
    for (int i = 0; i < overload->output_slot_count; i++) {
        PortBinding *slot = &overload->output_slots[i];
        if (slot->state && !overload_updates_in_place(function, overload, slot))
            map_put_pointer(&scratch, &on_host, slot->state, overload);
        slot->on_gpu = slot->state && !map_get_pointer(&on_host, slot->state);
    }
    for (PortBinding *slot = overload->input_slots; slot < overload->input_slots + overload->input_slot_count;
         slot++)
        slot->on_gpu = slot->state && !map_get_pointer(&on_host, slot->state);
    arena_free(&scratch);
    return !env_failed(env);
}

/* Sets *changed to a weight that is compiled in and has changed since. */
static bool check_weights(const Overload *overload, Env *env, const char **changed) {
    const BoundGraph *bound = overload->bound;
    for (int i = 0, next_slot = 0; i < bound->graph->inputs.count; i++) {
        tj_tensor *weight = bound->weights[i];
        const PortBinding *slot = overload->frozen[i] ? NULL : &overload->input_slots[next_slot++];
        bool on_gpu = slot && slot->on_gpu;
        const char *name = bound->graph->inputs.at[i].name;
        if (!weight) continue;
        if (!(slot && slot->varying) && !check_weight_type(env, bound, i)) return false;
        if (on_gpu ? !tensor_send_to_gpu(env, weight) : !tensor_materialize(env, weight))
            return env_locate(env, "\"%s\"", name);
        if (overload->frozen[i] && overload->seen_versions[i] != weight->version) *changed = name;
    }
    return true;
}

/* The weights of a gradient or a training step change between any two calls, so packing them ahead gains
 * nothing. */
static bool packs_live_weights(const tj_function *function) {
    return function->options.live_weights && !function->is_gradient && !function->updates_in_place;
}

static bool has_stale_packing(const Overload *overload) {
    const BoundGraph *bound = overload->bound;
    for (int i = 0; i < bound->graph->inputs.count; i++)
        if (overload->packed[i] && overload->seen_versions[i] != bound->weights[i]->version) return true;
    return false;
}

static bool hand_over_live_weights(Overload *overload, Env *env) {
    const BoundGraph *bound = overload->bound;
    Array **arrays = ENV_NEW(env, Array *, (size_t)bound->graph->inputs.count);
    if (!arrays) return false;
    for (int i = 0; i < bound->graph->inputs.count; i++) {
        if (!overload->packed[i]) continue;
        arrays[i] = bound->weights[i]->array;
        overload->seen_versions[i] = bound->weights[i]->version;
    }
    overload->executable->set_weights(overload->executable, arrays);
    env_free(env, (void *)arrays);
    return true;
}

/* An executable can update only state in place. */
static void treat_written_inputs_as_state(const Overload *overload, Graph *graph) {
    for (int i = 0; i < overload->output_slot_count; i++) {
        const PortBinding *slot = &overload->output_slots[i];
        if (!slot->written || !slot->is_written_in_part) continue;
        Port *input = &graph->inputs.at[ports_find(&graph->inputs, true, slot->written->name)];
        input->kind = PORT_BUFFER;
        graph->outputs.at[i] = *input;
    }
}

/* An executable's state keeps its type, and what it only reads of that is a weight, which it may pack. */
static void treat_varying_state_as_arguments(const Overload *overload, Graph *graph) {
    for (int i = 0; i < overload->input_slot_count; i++) {
        if (!overload->input_slots[i].varying) continue;
        int output = ports_find(&graph->outputs, false, graph->inputs.at[i].name);
        if (output >= 0 && !overload->output_slots[output].reshapes) continue;
        graph->inputs.at[i].kind = PORT_ARGUMENT;
        if (output >= 0) graph->outputs.at[output].kind = PORT_ARGUMENT;
    }
}

static Executable *new_executable(tj_function *function, const Overload *overload, Env *env, bool packs) {
    Graph *graph = overload_graph(overload, env);
    if (!graph) return NULL;
    treat_written_inputs_as_state(overload, graph);
    treat_varying_state_as_arguments(overload, graph);
    return function->runs_eagerly ? eager_executable(function->context, env, graph)
                                  : compile_graph(function->context, env, graph, &function->options, packs);
}

Executable *overload_unpacked(tj_function *function, Overload *overload, Env *env) {
    if (overload->unpacked) return overload->unpacked;
    pthread_mutex_lock(&function->context->lock);
    if (!overload->unpacked) overload->unpacked = new_executable(function, overload, env, false);
    pthread_mutex_unlock(&function->context->lock);
    return overload->unpacked;
}

static bool compile(tj_function *function, Overload *overload, Env *env) {
    const BoundGraph *bound = overload->bound;
    overload->executable = new_executable(function, overload, env, packs_live_weights(function));
    if (!overload->executable) return false;
    for (int i = 0; i < bound->graph->inputs.count; i++) {
        overload->packed[i] =
            overload->executable->set_weights && !port_varies(bound, i) && is_live_weight(bound->graph, i);
        /* A packed weight starts out of date. */
        if (bound->weights[i]) overload->seen_versions[i] = bound->weights[i]->version - overload->packed[i];
    }
    context_log(function->context, TJ_LOG_INFO, "compiled \"%s\"", bound->graph->name);
    return true;
}

static bool bring_up_to_date(tj_function *function, Overload *overload, Env *env) {
    const char *changed = NULL;
    if (!overload->executable && function->options.device == TJ_CUDA &&
        !choose_gpu_slots(function, overload, env))
        return false;
    if (!check_weights(overload, env, &changed)) return false;
    if (overload->executable && changed) {
        context_log(function->context, TJ_LOG_WARNING,
                    "compiling \"%s\" again, since \"%s\" has changed; the option live_weights avoids that",
                    overload->bound->graph->name, changed);
        overload->executable->destroy(overload->executable);
        overload->executable = NULL;
    }
    if (!overload->executable && !compile(function, overload, env)) return false;
    return !has_stale_packing(overload) || hand_over_live_weights(overload, env);
}

bool overload_refresh(tj_function *function, Overload *overload, Env *env) {
    tj_context *context = function->context;
    pthread_mutex_lock(&context->lock);
    uint64_t version = atomic_load(&context->version);
    bool modes_hold = !bound_graph_broken_mode(overload->bound);
    bool ok = !modes_hold || bring_up_to_date(function, overload, env);
    if (ok) {
        atomic_store_explicit(&overload->modes_hold, modes_hold, memory_order_release);
        atomic_store_explicit(&overload->checked_version, version, memory_order_release);
    }
    pthread_mutex_unlock(&context->lock);
    return ok;
}
