/* Graphs together with their weights. */
#include "ir/model.h"

#include "ir/verify.h"

#include <string.h>

Model *model_new(Env *env) {
    return arena_object_new(env, sizeof(Model));
}

void model_free(Model *model) {
    shared_release((Shared *)model);
}

bool model_add_graph(Model *model, Graph *graph) {
    return graph && arena_adopt(&model->arena, graph) && VEC_PUSH(&model->arena, &model->graphs, graph);
}

static const char *claim_name(Model *model, const char *name, Weight *weight) {
    if (model_weight(model, name))
        return env_fail_null(model->arena.env, TJ_ERROR_ARGUMENT, "two weights are named \"%s\"", name);
    const char *copy = arena_string(&model->arena, name);
    return copy && map_put_string(&model->arena, &model->weights_by_name, name, weight) ? copy : NULL;
}

Weight *model_add_weight(Model *model, const char *name, PortKind kind, const Type *type, Array *data) {
    Weight *weight = ARENA_NEW(&model->arena, Weight, 1);
    if (!weight) return NULL;
    *weight =
        (Weight){claim_name(model, name, weight), kind, type_substitute(&model->arena, type, NULL, NULL)};
    if (!weight->name || !VEC_PUSH(&model->arena, &model->weights, weight)) return NULL;
    return !data || weight_set_data(model, weight, data) ? weight : NULL;
}

bool model_add_alias(Model *model, Weight *weight, const char *alias) {
    const char *copy = claim_name(model, alias, weight);
    return copy && VEC_PUSH(&model->arena, &weight->aliases, copy);
}

bool weight_set_data(Model *model, Weight *weight, Array *data) {
    Type given = type_of_array(data);
    if (!type_equal(&given, &weight->type))
        return env_fail(model->arena.env, TJ_ERROR_ARGUMENT, "weight \"%s\" is %s, but must be %s",
                        weight->name, type_label(&given).text, type_label(&weight->type).text);
    weight->data = arena_retain(&model->arena, data);
    return weight->data != NULL;
}

static Property *find_property(const Model *model, const char *key) {
    const int *place = map_get_string(&model->property_places, key);
    return place ? &model->properties.at[*place] : NULL;
}

bool model_set_property(Model *model, const char *key, const char *value) {
    Property *old = find_property(model, key);
    Property fresh = {old ? old->key : arena_string(&model->arena, key), arena_string(&model->arena, value)};
    if (!fresh.key || !fresh.value) return false;
    if (old) {
        *old = fresh;
        return true;
    }
    int *place = ARENA_KEEP(&model->arena, model->properties.count);
    return place && VEC_PUSH(&model->arena, &model->properties, fresh) &&
           map_put_string(&model->arena, &model->property_places, key, place);
}

const char *model_property(const Model *model, const char *key) {
    const Property *property = find_property(model, key);
    return property ? property->value : NULL;
}

Graph *model_graph(const Model *model, const char *name) {
    for (int i = 0; i < model->graphs.count; i++)
        if (strcmp(model->graphs.at[i]->name, name) == 0) return model->graphs.at[i];
    return NULL;
}

Weight *model_weight(const Model *model, const char *name_or_alias) {
    return map_get_string(&model->weights_by_name, name_or_alias);
}

static bool verify_state(Env *env, const Model *model, const Graph *graph) {
    for (int i = 0; i < graph->inputs.count; i++) {
        const Port *port = &graph->inputs.at[i];
        if (port->kind != PORT_PARAMETER && port->kind != PORT_BUFFER) continue;
        const Weight *weight = model_weight(model, port->name);
        const Type *type = &graph->body->parameters.at[i]->type;
        if (!weight) return env_fail(env, TJ_ERROR_FORMAT, "there is no weight \"%s\"", port->name);
        if (!type_equal(type, &weight->type))
            return env_fail(env, TJ_ERROR_FORMAT, "weight \"%s\" is %s, but is read as %s", port->name,
                            type_label(&weight->type).text, type_label(type).text);
    }
    for (int i = 0; i < graph->outputs.count; i++) {
        const Port *port = &graph->outputs.at[i];
        const Weight *weight = port->kind == PORT_BUFFER ? model_weight(model, port->name) : NULL;
        const Type *type = &graph->body->results.at[i]->type;
        if (weight && !type_equal(type, &weight->type))
            return env_fail(env, TJ_ERROR_FORMAT, "the state \"%s\" enters as %s and leaves as %s",
                            port->name, type_label(&weight->type).text, type_label(type).text);
    }
    return true;
}

bool model_verify(Env *env, const Model *model) {
    for (int i = 0; i < model->graphs.count; i++) {
        const Graph *graph = model->graphs.at[i];
        if (!graph_verify(env, graph) || !verify_state(env, model, graph))
            return env_locate(env, "graph \"%s\"", graph->name);
    }
    return true;
}
