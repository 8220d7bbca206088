/* Finds the data of an exported program's weights and constants in its archive. */
#include "serialize/torch/program_reader.h"

/* The parameters with the persistent buffers, or the rest. */
typedef struct Payloads {
    const char *folder;    /* below data/ */
    TorchArchive *pickled; /* the file from torch.save that holds them, as before PyTorch 2.9; or NULL */
    Map entries;           /* by name: the Json that describes each, or else its PickledTensor */
} Payloads;

/* PyTorch stores the file. Inflated first, it would multiply what its pickle may grow into. */
static void open_pickled(ProgramReader *reader, TorchArchive *archive, const ZipEntry *entry,
                         Payloads *payloads) {
    if (entry->size / 2 > archive->blob->size)
        env_fail(reader->env, TJ_ERROR_LIMIT, "it inflates to over twice the file's size");
    const uint8_t *bytes = env_failed(reader->env) ? NULL : torch_archive_bytes(archive, entry);
    AUTO_RELEASE Blob *blob = bytes ? blob_copy(reader->env, bytes, entry->size) : NULL;
    if (blob) payloads->pickled = arena_adopt(&reader->program->arena, torch_archive_open(reader->env, blob));
    const Pickled *dict = payloads->pickled ? payloads->pickled->data : NULL;
    for (int i = 0; dict && dict->kind == PICKLED_DICT && i + 1 < dict->items.count; i += 2) {
        const Pickled *key = dict->items.at[i], *value = dict->items.at[i + 1];
        if (key->kind == PICKLED_STRING && value->kind == PICKLED_TENSOR)
            map_put_string(reader->scratch, &payloads->entries, key->text, value->tensor);
    }
    if (env_failed(reader->env)) env_locate(reader->env, "entry \"%.200s\"", entry->name);
}

static const ZipEntry *find_entry(ProgramReader *reader, const TorchArchive *archive, const char *path) {
    return env_failed(reader->env) ? NULL : torch_archive_entry(archive, path);
}

/* `flat_name` is the entry that PyTorch 2.7 wrote. */
static Payloads open_payloads(ProgramReader *reader, TorchArchive *archive, const char *folder,
                              const char *flat_name) {
    Payloads payloads = {folder};
    const char *model = archive->model;
    const ZipEntry *pickled = find_entry(
        reader, archive, model ? arena_format(reader->scratch, "data/%s/%s.pt", folder, model) : flat_name);
    if (pickled && pickled->size) open_pickled(reader, archive, pickled, &payloads);
    if (pickled || !model) return payloads;
    const char *path = arena_format(reader->scratch, "data/%s/%s_%s_config.json", folder, model, folder);
    const ZipEntry *entry = find_entry(reader, archive, path);
    const uint8_t *bytes = entry ? torch_archive_bytes(archive, entry) : NULL;
    if (!bytes) return payloads;
    const Json *table = reader_parse(reader, (const char *)bytes, entry->size);
    for (const Json *key = first_of(need_member(reader, table, "config", JSON_OBJECT)); key; key = key->next)
        if (need_string(reader, key))
            map_put_string(reader->scratch, &payloads.entries, need_string(reader, key), (void *)key->first);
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
    const void *entry = map_get_string(&payloads->entries, port->name);
    if (!entry) return false;
    port->view = payloads->pickled ? entry : read_view(reader, entry, payloads->folder);
    port->holder = payloads->pickled ? payloads->pickled : archive;
    if (port->view) port->data = torch_archive_array(port->holder, port->view, false);
    return port->data;
}

/* Where the code reaches a buffer through a plain object, such as a cache of keys and values, PyTorch lists
 * it once more as a constant. */
static void find_buffers_among_constants(ProgramReader *reader) {
    const ExportedProgram *program = reader->program;
    Map buffers = {0};
    for (int i = 0; i < program->graph->inputs.count; i++)
        if (program->inputs[i].role == ROLE_BUFFER && program->inputs[i].data->count)
            map_put_pointer(reader->scratch, &buffers, program->inputs[i].data, &program->inputs[i]);
    for (int i = 0; i < program->graph->inputs.count; i++) {
        ExportedPort *port = &program->inputs[i];
        const ExportedPort *buffer =
            port->role == ROLE_CONSTANT ? map_get_pointer(&buffers, port->data) : NULL;
        if (!buffer) continue;
        *port = *buffer;
        port->is_repeated = true;
    }
}

bool read_exported_weights(ProgramReader *reader, TorchArchive *archive) {
    Payloads weights = open_payloads(reader, archive, "weights", "serialized_state_dict.pt");
    Payloads constants = open_payloads(reader, archive, "constants", "serialized_constants.pt");
    const ExportedProgram *program = reader->program;
    for (int i = 0; i < program->graph->inputs.count && !env_failed(reader->env); i++) {
        ExportedPort *port = &program->inputs[i];
        if (port->role == ROLE_USER || find_data(reader, archive, &weights, port) ||
            find_data(reader, archive, &constants, port))
            continue;
        env_fail(reader->env, TJ_ERROR_FORMAT, "the archive has no plain tensor for it");
        env_locate(reader->env, "weight \"%.200s\"", port->name);
    }
    if (!env_failed(reader->env)) find_buffers_among_constants(reader);
    return !env_failed(reader->env);
}
