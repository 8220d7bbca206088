/* Opens PyTorch's files, and turns the tensors in them into arrays. */
#include "serialize/torch/archive.h"

#include "serialize/reading/reading.h"
#include "support/integers.h"
#include "support/span.h"

#include <string.h>

/* A view may repeat its storage's elements, but a small file must not claim endless memory. */
#define MAX_REPEATED_ELEMENTS ((int64_t)1 << 28)

typedef struct Storage {
    Blob *blob;
    const uint8_t *bytes;
    uint64_t size;
} Storage;

static Env *archive_env(const TorchArchive *archive) {
    return archive->arena.env;
}

const ZipEntry *torch_archive_entry(const TorchArchive *archive, const char *path) {
    SCRATCH_TEXT(name, archive_env(archive));
    text_format(&name, "%s%s", archive->folder, path);
    return zip_entry(&archive->zip, text_string(&name));
}

static bool extract(TorchArchive *archive, const ZipEntry *entry, Storage *storage) {
    storage->size = entry->size;
    storage->blob = zip_extract(archive_env(archive), archive->blob, entry, &storage->bytes);
    return arena_adopt(&archive->arena, storage->blob);
}

const uint8_t *torch_archive_bytes(TorchArchive *archive, const ZipEntry *entry) {
    Storage storage;
    return extract(archive, entry, &storage) ? storage.bytes : NULL;
}

/* ---- Tensors */

static const Storage *find_storage(TorchArchive *archive, const char *path) {
    Storage *storage = map_get_string(&archive->storages, path);
    if (storage) return storage;
    const ZipEntry *entry = torch_archive_entry(archive, path);
    if (!entry)
        return env_fail_null(archive_env(archive), TJ_ERROR_FORMAT, "the storage \"%.200s\" is missing",
                             path);
    storage = ARENA_NEW(&archive->arena, Storage, 1);
    bool found = storage && extract(archive, entry, storage) &&
                 map_put_string(&archive->arena, &archive->storages, path, storage);
    return found ? storage : NULL;
}

static bool fits_storage(const PickledTensor *tensor, int64_t elements) {
    int64_t last = tensor->offset, reach;
    for (int axis = 0; axis < tensor->rank; axis++)
        if (!checked_mul(tensor->shape[axis] - 1, tensor->strides[axis], &reach) ||
            !checked_add(last, reach, &last))
            return false;
    return last < elements;
}

static Array *view_storage(Env *env, const PickledTensor *tensor, const Storage *storage) {
    int64_t count, size = (int64_t)tj_dtype_size(tensor->dtype), elements = (int64_t)storage->size / size;
    if (!shape_count(env, tensor->rank, tensor->shape, &count)) return NULL;
    if (!count) return array_new(env, tensor->dtype, tensor->rank, tensor->shape);
    Label shape = shape_label(tensor->rank, tensor->shape);
    if (!fits_storage(tensor, elements))
        return env_fail_null(env, TJ_ERROR_FORMAT,
                             "a tensor of shape %s reaches past its storage of %lld elements", shape.text,
                             (long long)elements);
    if (count > max_int(elements, MAX_REPEATED_ELEMENTS))
        return env_fail_null(env, TJ_ERROR_LIMIT,
                             "an expanded tensor of shape %s has more than %lld elements", shape.text,
                             (long long)MAX_REPEATED_ELEMENTS);
    const uint8_t *first = storage->bytes + tensor->offset * size;
    if (!strides_are_dense(tensor->rank, tensor->shape, tensor->strides) || tensor->dtype == TJ_BOOL)
        return array_gather(env, tensor->dtype, tensor->rank, tensor->shape, first, tensor->strides);
    return array_in_blob(env, tensor->dtype, tensor->rank, tensor->shape, storage->blob, first);
}

Array *torch_archive_array(TorchArchive *archive, const PickledTensor *tensor, bool constant) {
    const char *path =
        arena_format(&archive->arena, "%s/%s", constant ? "constants" : "data", tensor->storage);
    const Storage *storage = path ? find_storage(archive, path) : NULL;
    if (!storage) return NULL;
    int64_t key[4 + 2 * TJ_MAX_RANK] = {(int64_t)(intptr_t)storage, tensor->dtype, tensor->rank,
                                        tensor->offset};
    memcpy(key + 4, tensor->shape, sizeof tensor->shape);
    memcpy(key + 4 + TJ_MAX_RANK, tensor->strides, sizeof tensor->strides);
    Array *array = map_get(&archive->arrays, key, sizeof key);
    if (array) return array;
    array = arena_adopt(&archive->arena, view_storage(archive_env(archive), tensor, storage));
    return array && map_put(&archive->arena, &archive->arrays, key, sizeof key, array) ? array : NULL;
}

/* ---- Zip archives */

static const Pickled *read_pickle_entry(TorchArchive *archive, const ZipEntry *entry) {
    const uint8_t *bytes = torch_archive_bytes(archive, entry);
    Pickle pickle;
    if (!bytes) return NULL;
    if (pickle_read(&archive->arena, bytes, entry->size, reading_budget(archive->blob->size), &pickle))
        return pickle.root;
    env_locate(archive_env(archive), "entry \"%.200s\"", entry->name);
    return NULL;
}

/* An archive may hold several programs. torch.export.save writes one, and names it "model". */
static bool find_program(TorchArchive *archive) {
    for (int i = 0; i < archive->zip.entries.count; i++) {
        const ZipEntry *entry = &archive->zip.entries.at[i];
        const char *below = after_prefix(entry->name, archive->folder);
        const char *file = below ? after_prefix(below, "models/") : NULL,
                   *ending = file ? strrchr(file, '.') : NULL;
        if (!ending || strcmp(ending, ".json") != 0 || (archive->program && strcmp(file, "model.json") != 0))
            continue;
        archive->program = entry;
        archive->model = arena_substring(&archive->arena, file, (size_t)(ending - file));
    }
    return archive->model ||
           env_fail(archive_env(archive), TJ_ERROR_UNSUPPORTED,
                    "this .pt2 archive has no program under models/; one that AOTInductor made "
                    "holds only machine code, so save the program with torch.export.save");
}

static bool check_byte_order(TorchArchive *archive) {
    const ZipEntry *entry = torch_archive_entry(archive, "byteorder");
    const uint8_t *order = entry ? torch_archive_bytes(archive, entry) : NULL;
    if (order && entry->size >= 3 && memcmp(order, "big", 3) == 0)
        env_fail(archive_env(archive), TJ_ERROR_UNSUPPORTED,
                 "the archive was written on a big-endian machine");
    return !env_failed(archive_env(archive));
}

static bool open_zip(TorchArchive *archive) {
    Env *env = archive_env(archive);
    if (!zip_read_directory(&archive->arena, archive->blob, &archive->zip)) return false;
    const char *first = archive->zip.entries.count ? archive->zip.entries.at[0].name : "",
               *slash = strchr(first, '/');
    if (!(archive->folder = arena_substring(&archive->arena, first, slash ? slash - first + 1 : 0)))
        return false;
    if (torch_archive_entry(archive, "archive_format"))
        return check_byte_order(archive) && find_program(archive);
    archive->program = zip_entry(&archive->zip, "serialized_exported_program.json");
    if (archive->program) {
        archive->folder = "";
        return true;
    }
    if (torch_archive_entry(archive, "model.json"))
        return env_fail(env, TJ_ERROR_UNSUPPORTED,
                        "this TorchScript archive is older than PyTorch 1.6; write it anew with "
                        "torch.jit.load(path).save(path)");
    const ZipEntry *data = torch_archive_entry(archive, "data.pkl");
    const ZipEntry *constants = torch_archive_entry(archive, "constants.pkl");
    if (!data) return env_fail(env, TJ_ERROR_FORMAT, "this zip archive is not PyTorch's: it has no data.pkl");
    archive->has_code = constants != NULL;
    return check_byte_order(archive) && (archive->data = read_pickle_entry(archive, data)) &&
           (!constants || (archive->constants = read_pickle_entry(archive, constants)));
}

/* ---- Files from before the zip format: five pickles, then each storage after its number of elements. */

/* Whether the bytes start as torch.save's files did before PyTorch 1.6. */
static bool is_legacy_file(const Blob *blob) {
    static const char magic[] = "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
    return blob->size >= sizeof magic && memcmp(blob->bytes, magic, sizeof magic - 1) == 0;
}

static bool add_legacy_storage(TorchArchive *archive, const Pickled *declared, size_t *offset) {
    const Blob *blob = archive->blob;
    int64_t size;
    if (!declared || !checked_mul(declared->integer, (int64_t)tj_dtype_size(declared->dtype), &size) ||
        (uint64_t)size + sizeof(int64_t) > blob->size - *offset)
        return env_fail(archive_env(archive), TJ_ERROR_FORMAT,
                        "the storage at byte %zu is cut short or unknown", *offset);
    Storage storage = {archive->blob, blob->bytes + *offset + sizeof(int64_t), size};
    *offset += sizeof(int64_t) + size;
    const char *path = arena_format(&archive->arena, "data/%s", declared->text);
    Storage *kept = ARENA_KEEP(&archive->arena, storage);
    return path && kept && map_put_string(&archive->arena, &archive->storages, path, kept);
}

static bool open_legacy(TorchArchive *archive) {
    enum { MAGIC, VERSION, SYSTEM, DATA, STORAGE_KEYS, PICKLE_COUNT };
    Pickle pickles[PICKLE_COUNT];
    size_t offset = 0;
    for (int i = 0; i < PICKLE_COUNT; offset += pickles[i++].size)
        if (!pickle_read(&archive->arena, archive->blob->bytes + offset, archive->blob->size - offset,
                         reading_budget(archive->blob->size), &pickles[i]))
            return env_locate(archive_env(archive), "the pickle at byte %zu", offset);
    archive->folder = "";
    archive->data = pickles[DATA].root;
    Map declared = {0};
    for (int i = 0; i < pickles[DATA].storages.count; i++) {
        const Pickled *storage = pickles[DATA].storages.at[i];
        if (!map_put_string(&archive->arena, &declared, storage->text, (void *)storage)) return false;
    }
    const Pickled *keys = pickles[STORAGE_KEYS].root;
    for (int i = 0; i < keys->items.count; i++) {
        const char *key = keys->items.at[i]->text;
        if (!add_legacy_storage(archive, key ? map_get_string(&declared, key) : NULL, &offset)) return false;
    }
    return true;
}

TorchArchive *torch_archive_open(Env *env, Blob *blob) {
    TorchArchive *archive = arena_object_new(env, sizeof *archive);
    if (!archive) return NULL;
    archive->blob = arena_retain(&archive->arena, blob);
    return shared_keep_if(archive->blob && (is_legacy_file(blob) ? open_legacy(archive) : open_zip(archive)),
                          archive);
}

bool torch_archive_refuse_as_program(const TorchArchive *archive) {
    const Pickled *inner = pickled_get(archive->data, "model");
    const Pickled *data = inner && inner->kind == PICKLED_OBJECT ? inner : archive->data;
    if (data->kind == PICKLED_OBJECT)
        return env_fail(
            archive_env(archive), TJ_ERROR_UNSUPPORTED,
            "this is a pickled Python object (%.100s), which needs its Python code; convert it with "
            "torch.jit.trace(model, example).save(path), or save model.state_dict() for its weights",
            data->text);
    return env_fail(
        archive_env(archive), TJ_ERROR_UNSUPPORTED,
        "this file from torch.save has weights but no program; give it as the weights of a model, or "
        "save the model with torch.jit.trace(model, example).save(path)");
}
