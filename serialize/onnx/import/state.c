/* Buffers that each call updates, as serialize/onnx/state.h says that a file holds them. */
#include "serialize/onnx/state.h"

#include "serialize/onnx/import/importer.h"

#include <string.h>

/* A tool may have cut either port out of the file, and a caller may give the input. What is left is then a
 * plain input or output. */
bool add_state_inputs(Importer *importer, const Scope *scope) {
    const Onnx__ModelProto *proto = importer->proto;
    Map outputs = {0};
    for (size_t i = 0; proto->n_metadata_props && i < proto->graph->n_output; i++)
        map_put_string(&importer->arena, &outputs, onnx_string(proto->graph->output[i]->name), importer);
    for (size_t i = 0; i < proto->n_metadata_props && !env_failed(importer->env); i++) {
        const char *key = onnx_string(proto->metadata_props[i]->key);
        const char *output = onnx_string(proto->metadata_props[i]->value);
        if (strncmp(key, ONNX_STATE_KEY, strlen(ONNX_STATE_KEY)) != 0) continue;
        const Item *item = map_get_string(&scope->items, key + strlen(ONNX_STATE_KEY));
        Initializer *state = item ? item->initializer : NULL;
        if (!state || !map_get_string(&outputs, output)) continue;
        if (state->is_state || map_get_string(&importer->updated, output))
            return env_fail(importer->env, TJ_ERROR_FORMAT,
                            "the metadata \"%.200s\" pairs a port a second time", key);
        state->is_state = state->frozen = true;
        if (initializer_value(importer, state))
            map_put_string(&importer->arena, &importer->updated, output, state);
    }
    return !env_failed(importer->env);
}

bool add_state_output(Importer *importer, const Initializer *state, Value *value) {
    if (state->baked)
        return env_fail(importer->env, TJ_ERROR_UNSUPPORTED,
                        "the structure of the graph depends on \"%.200s\", which each call updates",
                        state->name);
    if (dtype_of(value) != dtype_of(state->value) || rank_of(value) != rank_of(state->value))
        return env_fail(importer->env, TJ_ERROR_FORMAT,
                        "the state \"%.200s\" is %s, and its next value is %s", state->name,
                        type_label(type_of(state->value)).text, type_label(type_of(value)).text);
    Builder *b = &importer->builder;
    Dims shape = dims_of(state->value);
    if (!build_guard_shape(b, value, shape, "the next value of the state has another shape")) return false;
    Value *next = build_reshape(b, value, shape);
    return next && graph_add_output(importer->graph, PORT_BUFFER, state->name, next);
}
