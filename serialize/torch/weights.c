/* Reads the tensors of a PyTorch file as named weights. */
#include "serialize/torch/program.h"

#include <string.h>

typedef struct Collector {
    TorchArchive *archive;
    Model *model;
    Map weights_by_array, visited;
} Collector;

static bool add_weight(Collector *collector, const char *name, Array *array) {
    Model *model = collector->model;
    if (!array) return env_locate(model->arena.env, "\"%.200s\"", name);
    Weight *weight = map_get_pointer(&collector->weights_by_array, array);
    if (weight) return model_add_alias(model, weight, name);
    Type type = type_of_array(array);
    weight = model_add_weight(model, name, PORT_PARAMETER, &type, array);
    return weight && map_put_pointer(&collector->archive->arena, &collector->weights_by_array, array, weight);
}

static bool collect(Collector *collector, const Pickled *value, const char *name, int depth) {
    Arena *arena = &collector->archive->arena;
    if (value->kind == PICKLED_TENSOR)
        return add_weight(collector, name, torch_archive_array(collector->archive, value->tensor, false));
    if (value->kind == PICKLED_OBJECT && !strcmp(value->text, QUANTIZED_TENSOR))
        return env_fail(arena->env, TJ_ERROR_UNSUPPORTED,
                        "\"%.200s\" is a quantized tensor, which is not supported as a weight", name);
    if (value->kind == PICKLED_OBJECT && collector->archive->has_code) value = value->state;
    if (!value || value->kind != PICKLED_DICT || map_get_pointer(&collector->visited, value)) return true;
    if (depth == MAX_PICKLE_DEPTH)
        return env_fail(arena->env, TJ_ERROR_LIMIT, "the weights nest more than %d deep", MAX_PICKLE_DEPTH);
    if (!map_put_pointer(arena, &collector->visited, value, (void *)value)) return false;
    for (int i = 0; i < value->items.count; i += 2) {
        const Pickled *key = value->items.at[i];
        if (key->kind != PICKLED_STRING) continue;
        const char *path = arena_format(arena, "%.1000s%s%.1000s", name, *name ? "." : "", key->text);
        if (!path || !collect(collector, value->items.at[i + 1], path, depth + 1)) return false;
    }
    return true;
}

static const Pickled *state_dict_of(const Pickled *data) {
    static const char *const keys[] = {"state_dict", "model_state_dict", "model"};
    for (int i = 0; i < COUNT_OF(keys); i++) {
        const Pickled *inner = pickled_get(data, keys[i]);
        if (inner && (inner->kind == PICKLED_DICT || inner->kind == PICKLED_OBJECT)) return inner;
    }
    return data;
}

static void collect_pickled(Collector *collector) {
    const Pickled *data = state_dict_of(collector->archive->data);
    if (data->kind == PICKLED_OBJECT && !collector->archive->has_code)
        torch_archive_refuse_as_program(collector->archive);
    else if (data->kind != PICKLED_TENSOR)
        collect(collector, data, "", 0);
}

static void collect_exported(Collector *collector) {
    AUTO_RELEASE ExportedProgram *program = exported_program_read(collector->archive);
    for (int i = 0; program && i < program->graph->inputs.count; i++) {
        const ExportedPort *port = &program->inputs[i];
        if ((port->role == ROLE_PARAMETER || port->role == ROLE_BUFFER) && !port->is_repeated)
            add_weight(collector, port->name, port->data);
    }
}

Model *torch_weights_read(Env *env, Blob *blob) {
    Collector collector = {.archive = torch_archive_open(env, blob)};
    if (collector.archive && (collector.model = model_new(env))) {
        if (collector.archive->program)
            collect_exported(&collector);
        else
            collect_pickled(&collector);
        if (!collector.model->weights.count)
            env_fail(env, TJ_ERROR_FORMAT, "this file holds no dict of tensors");
    }
    shared_release((Shared *)collector.archive);
    return shared_keep_if(!env_failed(env), collector.model);
}
