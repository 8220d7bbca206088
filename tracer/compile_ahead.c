/* The public way to ahead-of-time builds. */
#include "ir/bindings.h"
#include "ir/rewrite.h"
#include "tracer/compile.h"
#include "tracer/variant.h"

#include <tracejit/aot.h>

static bool has_open_axis(const Variant *variant, const char *name) {
    const ValueVec *inputs = &variant->program->graph->body->parameters;
    for (int i = 0; i < inputs->count; i++)
        for (int axis = 0; axis < inputs->at[i]->type.rank; axis++)
            if (dim_mentions(inputs->at[i]->type.dims[axis], name)) return true;
    return false;
}

static bool read_fixed_axes(const Variant *variant, const tj_aot_options *options, Bindings *bindings) {
    Env *env = bindings->arena->env;
    if (options->fixed_count < 0 || (options->fixed_count > 0 && !options->fixed))
        return env_fail(env, TJ_ERROR_ARGUMENT, "`fixed` is not a list of %d axes", options->fixed_count);
    for (int i = 0; i < options->fixed_count; i++) {
        tj_fixed_axis axis = options->fixed[i];
        if (!axis.name || !has_open_axis(variant, axis.name))
            return env_fail(env, TJ_ERROR_ARGUMENT, "no input has an open axis \"%s\"",
                            axis.name ? axis.name : "");
        if (bindings_lookup(bindings, axis.name, &(Dim){0}))
            return env_fail(env, TJ_ERROR_ARGUMENT, "axis \"%s\" is fixed twice", axis.name);
        if (axis.extent < 0 || axis.extent > MAX_ELEMENTS)
            return env_fail(env, TJ_ERROR_ARGUMENT, "axis \"%s\" cannot have the extent %lld", axis.name,
                            (long long)axis.extent);
        if (!bindings_set(bindings, axis.name, axis.extent)) return false;
    }
    return true;
}

static bool check_weights_are_current(Env *env, const Program *program) {
    if (program_broken_mode(program)) return mode_guard_fail(env, program_broken_mode(program));
    for (int i = 0; i < program->graph->inputs.count; i++) {
        if (!program->weights[i]) continue;
        if (!check_weight_type(env, program, i)) return false;
        if (!tensor_materialize(env, program->weights[i]))
            return env_locate(env, "\"%s\"", program->graph->inputs.at[i].name);
    }
    return true;
}

static Array **present_state(const Variant *variant, Arena *arena) {
    Array **state = ARENA_NEW(arena, Array *, (size_t)variant->input_slot_count);
    for (int i = 0; state && i < variant->input_slot_count; i++)
        if (variant->input_slots[i].state) state[i] = variant->input_slots[i].state->array;
    return state;
}

bool tj_compile_ahead_with(tj_function *function, const char *path, const tj_aot_options *options) {
    tj_context *context = function_context(function);
    const Program *program = function_program(function);
    if (!program) return false;
    Env *env = &context->env;
    tj_aot_options known;
    if (!check_path(env, path) || !options_read(env, &known, sizeof known, options)) return false;

    const Variant *variant = function->first;
    Arena scratch = {.env = env};
    Bindings fixed = {.arena = &scratch};
    bool ready = read_fixed_axes(variant, &known, &fixed) && check_weights_are_current(env, program);
    Graph *open = ready ? variant_graph(variant, env) : NULL;
    Graph *graph = open ? graph_specialize(env, open, bindings_lookup, &fixed) : NULL;
    AotOptions chosen = {known.target, known.prefix, function->options.exact, function->options.verify,
                         present_state(variant, &scratch)};
    bool written = !env_failed(env) && compile_ahead(context, graph, &chosen, path);
    graph_free(graph);
    graph_free(open);
    arena_free(&scratch);
    return written;
}
