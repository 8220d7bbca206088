/* One program of a function: its signature, which of its weights are compiled in, and keeping that up to
 * date. */
#include "tracer/function/overload.h"

#include "ir/rewrite.h"
#include "tracer/core/backends.h"

static tj_port *describe_ports(Arena *arena, const PortVec *ports, const ValueVec *values, int *count) {
    tj_port *described = ARENA_NEW(arena, tj_port, (size_t)ports_count(ports, PORT_ARGUMENT));
    for (int i = 0; described && i < ports->count; i++) {
        if (ports->at[i].kind != PORT_ARGUMENT) continue;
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

static tj_tensor *port_state(const Program *program, int input) {
    if (program->graph->inputs.at[input].kind != PORT_RANDOM) return program->weights[input];
    return tj_module_context(program->module)->random;
}

/* A weight is compiled in unless the graph writes it or the function wants it live. */
static bool assign_slots(const tj_function *function, Variant *variant) {
    const Program *program = variant->program;
    const Graph *graph = program->graph;
    Map input_named = {0};
    for (int i = 0; i < graph->inputs.count; i++) {
        variant->frozen[i] = program->weights[i] && !function->options.live_weights;
        if (graph->inputs.at[i].kind != PORT_ARGUMENT &&
            !map_put_string(&variant->arena, &input_named, graph->inputs.at[i].name,
                            graph->body->parameters.at[i]))
            return false;
    }
    for (int i = 0; i < graph->outputs.count; i++) {
        Port port = graph->outputs.at[i];
        if (port.kind == PORT_ARGUMENT) continue;
        const Value *input = map_get_string(&input_named, port.name);
        if (!input)
            return env_fail(variant->arena.env, TJ_ERROR_ARGUMENT,
                            "the graph updates \"%s\" without reading it", port.name);
        variant->frozen[input->index] = false;
        variant->output_slots[i].state = port_state(program, input->index);
        variant->writes_state = true;
    }
    variant->output_slot_count = graph->outputs.count;
    for (int i = 0; i < graph->inputs.count; i++)
        if (!variant->frozen[i])
            variant->input_slots[variant->input_slot_count++].state = port_state(program, i);
    return true;
}

/* The caller does not see the outputs that are written to its inputs. */
static void assign_writes(Variant *variant) {
    const Program *program = variant->program;
    const Graph *graph = program->graph;
    variant->output_count = 0;
    for (int i = 0, next = 0; i < graph->outputs.count; i++) {
        if (graph->outputs.at[i].kind != PORT_ARGUMENT) continue;
        int input = program_written_input(program, i);
        tj_port described = variant->outputs[next++];
        if (input < 0) {
            variant->outputs[variant->output_count++] = described;
            continue;
        }
        tj_port *port = &variant->inputs[argument_number(graph, input)];
        port->written = true;
        variant->output_slots[i].written = port;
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

Variant *variant_new(tj_function *function, Program *program) {
    Env *env = &function->context->env;
    Variant *variant = ENV_NEW(env, Variant, 1);
    if (!variant) return NULL;
    const Graph *graph = program->graph;
    Arena *arena = &variant->arena;
    arena->env = env;
    variant->program = program_retain(program);
    variant->inputs = describe_ports(arena, &graph->inputs, &graph->body->parameters, &variant->input_count);
    variant->outputs = describe_ports(arena, &graph->outputs, &graph->body->results, &variant->output_count);
    variant->input_slots = ARENA_NEW(arena, Slot, (size_t)graph->inputs.count);
    variant->output_slots = ARENA_NEW(arena, Slot, (size_t)graph->outputs.count);
    variant->frozen = ARENA_NEW(arena, bool, (size_t)graph->inputs.count);
    variant->frozen_versions = ARENA_NEW(arena, uint64_t, (size_t)graph->inputs.count);
    variant->guards_values = guards_values(graph->body);
    if (!env_failed(env)) assign_writes(variant);
    if (!env_failed(env) && assign_slots(function, variant)) return variant;
    variant_free(variant);
    return NULL;
}

void variant_free(Variant *variant) {
    Env *env = variant->arena.env;
    if (variant->executable) variant->executable->destroy(variant->executable);
    for (int i = 0; i < variant->output_slot_count; i++)
        array_release(variant->output_slots[i].spare);
    for (Frame *frame = variant->frames, *next; frame; frame = next) {
        next = frame->next;
        for (int i = 0; i < variant->input_count; i++)
            array_release(frame->written[i]);
        env_free(env, frame);
    }
    program_release(variant->program);
    arena_free(&variant->arena);
    env_free(env, variant);
}

Graph *variant_graph(const Variant *variant, Env *env) {
    const Program *program = variant->program;
    Graph *graph = graph_clone(env, program->graph);
    if (!graph) return NULL;
    Builder b = {.graph = graph, .block = graph->body, .before = graph->body->first};
    for (int i = 0; i < graph->inputs.count && !env_failed(env); i++) {
        if (!variant->frozen[i] || !tensor_is_available(program->weights[i])) continue;
        Value *port = graph->body->parameters.at[i];
        Value *constant = build_constant(&b, tensor_materialize(env, program->weights[i]));
        if (!constant) break;
        constant->name = port->name;
        value_replace(port, constant);
    }
    graph_apply_replacements(graph);
    for (int i = graph->inputs.count - 1; i >= 0 && !env_failed(env); i--)
        if (variant->frozen[i] && program->weights[i]->array) graph_remove_input(graph, i);
    if (!env_failed(env)) return graph;
    graph_free(graph);
    return NULL;
}

bool variant_updates_in_place(const tj_function *function, const Variant *variant) {
    /* A guard on a value may fail late, and the call then goes on to another variant. */
    return function->updates_in_place && !variant->guards_values;
}

/* State that is written aside, so that a failed call leaves it alone, stays on the host. */
static bool choose_gpu_slots(const tj_function *function, Variant *variant, Env *env) {
    Arena scratch = {.env = env};
    Map on_host = {0};
    map_put_pointer(&scratch, &on_host, function->context->random, variant);
    for (int i = 0; i < variant->output_slot_count; i++) {
        Slot *slot = &variant->output_slots[i];
        if (slot->state && !variant_updates_in_place(function, variant))
            map_put_pointer(&scratch, &on_host, slot->state, variant);
        slot->on_gpu = slot->state && !map_get_pointer(&on_host, slot->state);
    }
    for (Slot *slot = variant->input_slots; slot < variant->input_slots + variant->input_slot_count; slot++)
        slot->on_gpu = slot->state && !map_get_pointer(&on_host, slot->state);
    arena_free(&scratch);
    return !env_failed(env);
}

/* Sets *changed to a weight that is compiled in and has changed since. */
static bool check_weights(const Variant *variant, Env *env, const char **changed) {
    const Program *program = variant->program;
    for (int i = 0, next_slot = 0; i < program->graph->inputs.count; i++) {
        tj_tensor *weight = program->weights[i];
        bool on_gpu = !variant->frozen[i] && variant->input_slots[next_slot++].on_gpu;
        const char *name = program->graph->inputs.at[i].name;
        if (!weight) continue;
        if (!check_weight_type(env, program, i)) return false;
        if (on_gpu ? !tensor_send_to_gpu(env, weight) : !tensor_materialize(env, weight))
            return env_locate(env, "\"%s\"", name);
        if (variant->frozen[i] && variant->frozen_versions[i] != weight->version) *changed = name;
    }
    return true;
}

static bool compile(tj_function *function, Variant *variant, Env *env) {
    const Program *program = variant->program;
    Graph *graph = variant_graph(variant, env);
    if (!graph) return false;
    variant->executable = compile_graph(function->context, env, graph, &function->options);
    graph_free(graph);
    for (int i = 0; i < program->graph->inputs.count; i++)
        if (variant->frozen[i]) variant->frozen_versions[i] = program->weights[i]->version;
    if (variant->executable)
        context_log(function->context, TJ_LOG_INFO, "compiled \"%s\"", program->graph->name);
    return variant->executable != NULL;
}

static bool bring_up_to_date(tj_function *function, Variant *variant, Env *env) {
    const char *changed = NULL;
    if (!variant->executable && function->options.device == TJ_CUDA &&
        !choose_gpu_slots(function, variant, env))
        return false;
    if (!check_weights(variant, env, &changed)) return false;
    if (variant->executable && changed) {
        context_log(function->context, TJ_LOG_WARNING,
                    "compiling \"%s\" again, since \"%s\" has changed; the option live_weights avoids that",
                    variant->program->graph->name, changed);
        variant->executable->destroy(variant->executable);
        variant->executable = NULL;
    }
    return variant->executable || compile(function, variant, env);
}

bool variant_refresh(tj_function *function, Variant *variant, Env *env) {
    tj_context *context = function->context;
    pthread_mutex_lock(&context->lock);
    uint64_t version = atomic_load(&context->version);
    bool modes_hold = !program_broken_mode(variant->program);
    bool ok = !modes_hold || bring_up_to_date(function, variant, env);
    if (ok) {
        atomic_store_explicit(&variant->modes_hold, modes_hold, memory_order_release);
        atomic_store_explicit(&variant->checked_version, version, memory_order_release);
    }
    pthread_mutex_unlock(&context->lock);
    return ok;
}
