/* Holding a call's state against a graph's ports, where that state may have any type. It allocates nothing.
 */
#include "tracer/function/overload.h"

#include <string.h>

typedef struct Extents {
    const Overload *overload;
    const CallArrays *frame;
} Extents;

/* A SymbolLookup. The first input that has the symbol, be it state or the caller's, gives its extent. */
static bool look_up_extent(void *user, const char *symbol, Dim *extent) {
    const Extents *extents = user;
    const Graph *graph = extents->overload->bound->graph;
    for (int i = 0, slot = 0; i < graph->inputs.count; i++) {
        if (extents->overload->frozen[i]) continue;
        const Array *array = extents->frame->inputs[slot++];
        const Type *type = type_of(graph->body->parameters.at[i]);
        for (int axis = 0; axis < type->rank && axis < array->rank; axis++) {
            const char *name = dim_symbol_name(type->dims[axis]);
            if (!name || strcmp(name, symbol) != 0) continue;
            *extent = dim_const(array->shape[axis]);
            return true;
        }
    }
    return false;
}

static bool has_extent(void *extents, const char *symbol) {
    Dim extent;
    return look_up_extent(extents, symbol, &extent);
}

/* False too if data decides an extent. */
static bool has_type(Env *env, Extents *extents, const Array *array, const Type *type) {
    bool fits = array->dtype == type->dtype && array->rank == type->rank;
    for (int axis = 0; fits && axis < type->rank; axis++) {
        Dim dim = type->dims[axis];
        int64_t extent = dim.constant;
        fits = (dim_is_const(dim) || (dim_each_symbol(dim, has_extent, extents) &&
                                      dim_evaluate(env, dim, look_up_extent, extents, &extent))) &&
               extent == array->shape[axis];
    }
    return fits;
}

/* The caller's inputs agree among themselves, but one of them may share a symbol with earlier state. */
static bool inputs_agree(Env *env, Extents *extents) {
    const Overload *overload = extents->overload;
    const Graph *graph = overload->bound->graph;
    for (int i = 0, slot = 0; i < graph->inputs.count; i++) {
        if (overload->frozen[i]) continue;
        const PortBinding *binding = &overload->input_slots[slot];
        const Array *array = extents->frame->inputs[slot++];
        if ((binding->varying || (!binding->state && !binding->carry)) &&
            !has_type(env, extents, array, type_of(graph->body->parameters.at[i])))
            return false;
    }
    return true;
}

bool fit_varying_state(Env *env, const Overload *overload, CallArrays *frame) {
    Extents extents = {overload, frame};
    if (!inputs_agree(env, &extents))
        return env_fail(env, TJ_ERROR_GUARD,
                        "the graph was made for other shapes of the inputs and the state");
    for (int i = 0; i < overload->output_slot_count; i++) {
        const Type *type = overload->output_slots[i].varying;
        if (type && frame->outputs[i] && !has_type(env, &extents, frame->outputs[i], type))
            frame->outputs[i] = NULL;
    }
    return !env_failed(env);
}
