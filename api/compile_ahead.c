/* The public way to ahead-of-time builds. */
#include "ir/bindings.h"
#include "ir/rewrite.h"
#include "tracer/core/backends.h"
#include "tracer/function/overload.h"

#include <tracejit/aot.h>

static bool fix_axes_of(const Type *type, const tj_tensor *example, Bindings *fixed) {
    for (int axis = 0; axis < type->rank; axis++) {
        const char *name = dim_symbol_name(type->dims[axis]);
        if (name && !example->axis_names[axis] && !bindings_lookup(fixed, name, &(Dim){0}) &&
            !bindings_set(fixed, name, example->type.dims[axis].constant))
            return false;
    }
    return true;
}

/* Once the symbols are fixed, an extent is open where the example's is, and the same where neither is. */
static bool check_example(const Type *type, const tj_tensor *example, Bindings *fixed) {
    Type settled = type_substitute(fixed->arena, type, bindings_lookup, fixed);
    for (int axis = 0; axis < type->rank; axis++) {
        Dim extent = settled.dims[axis];
        if (dim_is_const(extent) &&
            (example->axis_names[axis] || !dim_equal(extent, example->type.dims[axis])))
            return env_fail(fixed->arena->env, TJ_ERROR_ARGUMENT, "axis %d must be %lld", axis,
                            (long long)extent.constant);
    }
    return true;
}

typedef bool (*ExampleVisitor)(const Type *type, const tj_tensor *example, Bindings *fixed);

static bool each_example(const tj_function *function, tj_tensor *examples, ExampleVisitor visit,
                         Bindings *fixed) {
    const Graph *graph = function->first->bound->graph;
    Env *env = fixed->arena->env;
    for (int i = 0; i < tj_count(examples); i++) {
        const Value *input = graph_argument(graph, i);
        const Type *type = &input->type;
        tj_tensor *example = tj_item(examples, i);
        if (!tensor_check(function->context, example)) return false;
        if (example->type.dtype != type->dtype || example->type.rank != type->rank ||
            !type_is_static(&example->type))
            env_fail(env, TJ_ERROR_ARGUMENT, "it is %s, but must be %s", type_label(&example->type).text,
                     type_label(type).text);
        if (env_failed(env) || !visit(type, example, fixed))
            return env_locate(env, "the example for input \"%s\"", graph->inputs.at[input->index].name);
    }
    return true;
}

static bool read_fixed_axes(const tj_function *function, tj_tensor *examples, Bindings *fixed) {
    if (!examples) return true;
    if (tj_count(examples) != function->first->input_count)
        return env_fail(fixed->arena->env, TJ_ERROR_ARGUMENT,
                        "the number of example inputs is %d, but must be %d", tj_count(examples),
                        function->first->input_count);
    return each_example(function, examples, fix_axes_of, fixed) &&
           each_example(function, examples, check_example, fixed);
}

static bool check_weights_are_current(Env *env, const BoundGraph *bound) {
    if (bound_graph_broken_mode(bound)) return mode_guard_fail(env, bound_graph_broken_mode(bound));
    if (!check_state_is_settled(env, bound)) return false;
    for (int i = 0; i < bound->graph->inputs.count; i++) {
        if (!bound->weights[i]) continue;
        if (!check_weight_type(env, bound, i)) return false;
        if (!tensor_materialize(env, bound->weights[i]))
            return env_locate(env, "\"%s\"", bound->graph->inputs.at[i].name);
    }
    return true;
}

static Array **present_state(const Overload *overload, Arena *arena) {
    Array **state = ARENA_NEW(arena, Array *, (size_t)overload->input_slot_count);
    for (int i = 0; state && i < overload->input_slot_count; i++)
        if (overload->input_slots[i].state) state[i] = overload->input_slots[i].state->array;
    return state;
}

bool tj_compile_ahead_with(tj_function *function, const char *path, const tj_aot_options *options) {
    tj_context *context = function_context(function);
    const BoundGraph *bound = function_bound_graph(function);
    if (!bound) return false;
    Env *env = &context->env;
    tj_aot_options known;
    if (!check_path(env, path) || !options_read(env, &known, sizeof known, options)) return false;

    const Overload *overload = function->first;
    SCRATCH_ARENA(scratch, env);
    Bindings fixed = {.arena = &scratch};
    bool ready = read_fixed_axes(function, known.inputs, &fixed) && check_weights_are_current(env, bound);
    AUTO_RELEASE Graph *open = ready ? overload_graph(overload, env) : NULL;
    AUTO_RELEASE Graph *graph = open ? graph_specialize(env, open, bindings_lookup, &fixed) : NULL;
    AotOptions chosen = {known.target, known.prefix, function->options.exact, function->options.verify,
                         present_state(overload, &scratch)};
    return !env_failed(env) && compile_ahead(context, graph, &chosen, path);
}
