/* Finds the data of an exported program's weights and constants in its archive. */
#include "serialize/torch/program_reader.h"

/* The parameters with the persistent buffers, or the rest. */
typedef struct Payloads {
    const char *folder; /* below data/ */
    Map entries;        /* of its JSON table, by name */
} Payloads;

static Payloads open_payloads(ProgramReader *reader, TorchArchive *archive, const char *folder) {
    Payloads payloads = {folder};
    const char *path =
        arena_format(reader->scratch, "data/%s/%s_%s_config.json", folder, archive->model, folder);
    const ZipEntry *entry = path ? torch_archive_entry(archive, path) : NULL;
    const uint8_t *bytes = entry ? torch_archive_bytes(archive, entry) : NULL;
    if (!bytes) return payloads;
    const Json *table = reader_parse(reader, (const char *)bytes, entry->size);
    for (const Json *key = first_of(need_member(reader, table, "config", JSON_OBJECT)); key; key = key->next)
        map_put_pointer(reader->scratch, &payloads.entries, need_string(reader, key), (void *)key->first);
    if (env_failed(reader->env)) env_locate(reader->env, "entry \"%.200s\"", path);
    return payloads;
}

static const PickledTensor *read_view(ProgramReader *reader, const Json *entry, const char *folder) {
    const Json *pickled = member_if_any(entry, "use_pickle");
    if (pickled && need_bool(reader, pickled))
        return env_fail_null(
            reader->env, TJ_ERROR_UNSUPPORTED,
            "it is a pickled Python object, such as a subclass of Tensor, which needs its code");
    const char *file = need_string(reader, need_member(reader, entry, "path_name", JSON_STRING));
    const Json *recorded = need_member(reader, entry, "tensor_meta", JSON_OBJECT);
    need_member(reader, recorded, "strides", JSON_LIST);
    const ExportedType *type = read_exported_type(reader, recorded);
    if (!type) return NULL;
    Arena *arena = &reader->program->arena;
    PickledTensor view = {arena_format(arena, "%s/%s", folder, file), type->dtype, type->rank, type->offset};
    bool fixed = view.offset >= 0;
    for (int axis = 0; axis < type->rank; axis++) {
        fixed &= !type->sizes[axis].formula && !type->strides[axis].formula;
        view.shape[axis] = type->sizes[axis].value;
        view.strides[axis] = type->strides[axis].value;
    }
    if (!fixed) return refuse_json(reader, recorded, "fixed sizes, strides and offset");
    return view.storage ? ARENA_KEEP(arena, view) : NULL;
}

static bool find_data(ProgramReader *reader, TorchArchive *archive, const Payloads *payloads,
                      ExportedPort *port) {
    const Json *entry = map_get_pointer(&payloads->entries, port->name);
    if (entry) port->view = read_view(reader, entry, payloads->folder);
    if (port->view) port->data = torch_archive_array(archive, port->view, false);
    return port->data;
}

bool read_exported_weights(ProgramReader *reader, TorchArchive *archive) {
    Payloads weights = open_payloads(reader, archive, "weights");
    Payloads constants = open_payloads(reader, archive, "constants");
    const ExportedProgram *program = reader->program;
    for (int i = 0; i < program->graph->inputs.count && !env_failed(reader->env); i++) {
        ExportedPort *port = &program->inputs[i];
        if (port->role == ROLE_USER || find_data(reader, archive, &weights, port) ||
            find_data(reader, archive, &constants, port))
            continue;
        env_fail(reader->env, TJ_ERROR_FORMAT, "the archive has no data for it");
        env_locate(reader->env, "weight \"%.200s\"", port->name);
    }
    return !env_failed(reader->env);
}
