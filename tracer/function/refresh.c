/* An overload's executable: compiling it with the weights, and keeping it up to date as they change. */
#include "ir/rewrite.h"
#include "jit/lower/lower.h"
#include "tracer/core/backends.h"
#include "tracer/core/eager.h"
#include "tracer/function/overload.h"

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
