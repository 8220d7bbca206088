/* ONNX's `metadata_props`, and the extra files of PyTorch's archives. */
#include "api/file_metadata.h"

#include "serialize/metadata.h"
#include "serialize/onnx/state.h"
#include "serialize/reading/reading.h"
#include "serialize/reading/wire.h"
#include "tracer/module/metadata.h"

enum { METADATA_PROPS_FIELD = 14, KEY_FIELD = 1, VALUE_FIELD = 2 };

static bool load_onnx_entry(tj_module *module, Bytes entry) {
    Span parts[VALUE_FIELD + 1] = {[KEY_FIELD] = {""}, [VALUE_FIELD] = {""}};
    for (WireField field; wire_take_field(&entry, &field);)
        if (field.type == WIRE_BYTES && field.number <= VALUE_FIELD)
            parts[field.number] = (Span){(const char *)field.content.at, field.content.size};
    SCRATCH_ARENA(scratch, context_env(tj_module_context(module)));
    const char *key = arena_substring(&scratch, parts[KEY_FIELD].at, parts[KEY_FIELD].length);
    if (!key || after_prefix(key, ONNX_STATE_KEY)) return key;
    const char *binary = after_prefix(key, ONNX_BINARY_METADATA_KEY);
    return module_import_metadata(module, binary ? binary : key, parts[VALUE_FIELD], binary);
}

/* The importer has checked the message. This walks only its outermost fields, and skips the graph as one. */
bool load_onnx_metadata(tj_module *module, const Blob *blob) {
    Bytes rest = {blob->bytes, blob->size};
    for (WireField field; wire_take_field(&rest, &field);)
        if (field.number == METADATA_PROPS_FIELD && field.type == WIRE_BYTES &&
            !load_onnx_entry(module, field.content))
            return false;
    return true;
}

bool load_extra_files(tj_module *module, const TorchArchive *archive) {
    Env *env = archive->arena.env;
    const char *folder = archive->program && !archive->model ? "extra_files/" : "extra/";
    uint64_t room = reading_budget(archive->blob->size);
    for (int i = 0; i < archive->zip.entries.count; i++) {
        const ZipEntry *entry = &archive->zip.entries.at[i];
        const char *path = after_prefix(entry->name, archive->folder),
                   *name = path ? after_prefix(path, folder) : NULL;
        if (!name || !*name) continue;
        if (entry->size > room) return refuse_expansion(env, "the extra files");
        room -= entry->size;
        const uint8_t *bytes;
        AUTO_RELEASE Blob *holder = zip_extract(env, archive->blob, entry, &bytes);
        if (!holder || !module_import_metadata(module, name, (Span){(const char *)bytes, entry->size}, false))
            return false;
    }
    return true;
}
