/* The values of symbols during a run. */
#include "ir/bindings.h"

bool bindings_set(Bindings *bindings, const char *name, int64_t value) {
    int64_t *slot = map_get_string(&bindings->values, name);
    if (!slot) {
        slot = ARENA_NEW(bindings->arena, int64_t, 1);
        if (!slot || !map_put_string(bindings->arena, &bindings->values, name, slot)) return false;
    }
    *slot = value;
    return true;
}

bool bindings_lookup(void *bindings, const char *name, Dim *value) {
    const int64_t *slot = map_get_string(&((Bindings *)bindings)->values, name);
    if (slot) *value = dim_const(*slot);
    return slot != NULL;
}

static bool has_value(void *bindings, const char *name) {
    return map_get_string(&((Bindings *)bindings)->values, name);
}

bool bindings_cover(Bindings *bindings, Dim dim) {
    return dim_each_symbol(dim, has_value, bindings);
}

bool bindings_take(Bindings *bindings, const Type *declared, const Type *given) {
    for (int axis = 0; axis < declared->rank && axis < given->rank; axis++) {
        const char *name = dim_symbol_name(declared->dims[axis]);
        bool binds = name && dim_is_const(given->dims[axis]) && !has_value(bindings, name);
        if (binds && !bindings_set(bindings, name, given->dims[axis].constant)) return false;
    }
    return true;
}

bool bindings_evaluate(Bindings *bindings, Dim dim, int64_t *value) {
    return dim_evaluate(bindings->arena->env, dim, bindings_lookup, bindings, value);
}

static bool fail_input(Env *env, const Graph *graph, int index, const Array *array, const char *detail) {
    const Port *port = &graph->inputs.at[index];
    return env_fail(env, TJ_ERROR_ARGUMENT, "%s \"%s\" is %s, but must be %s%s",
                    port->kind == PORT_ARGUMENT ? "input" : "weight", port->name,
                    array ? array_label(array).text : "missing",
                    type_label(&graph->body->parameters.at[index]->type).text, detail);
}

bool bindings_from_inputs(Bindings *bindings, const Graph *graph, Array *const *inputs) {
    Env *env = bindings->arena->env;
    for (int i = 0; i < graph->inputs.count; i++) {
        const Type *type = &graph->body->parameters.at[i]->type;
        if (!inputs[i] || inputs[i]->dtype != type->dtype || inputs[i]->rank != type->rank)
            return fail_input(env, graph, i, inputs[i], "");
        Type given = type_of_array(inputs[i]);
        if (!bindings_take(bindings, type, &given)) return false;
    }
    for (int i = 0; i < graph->inputs.count; i++) {
        const Type *type = &graph->body->parameters.at[i]->type;
        for (int axis = 0; axis < type->rank; axis++) {
            int64_t extent;
            if (!bindings_evaluate(bindings, type->dims[axis], &extent)) return false;
            if (extent == inputs[i]->shape[axis]) continue;
            Label detail = {0};
            if (!dim_is_const(type->dims[axis]))
                label_append(&detail, ", where %s is %lld", dim_label(type->dims[axis]).text,
                             (long long)extent);
            return fail_input(env, graph, i, inputs[i], detail.text);
        }
    }
    return true;
}
