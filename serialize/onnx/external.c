/* External data: tensors whose bytes lie in another file. The model names that file, and a model may come
 * from anywhere, so the name must not lead out of the model's folder. A link in that folder is followed: the
 * model did not put it there, and download caches keep each of their files behind one. */
#include "serialize/onnx/external.h"

#include "serialize/onnx/tensor.h"
#include "support/span.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

static const char *entry_named(const Onnx__TensorProto *tensor, const char *key) {
    for (size_t i = 0; i < tensor->n_external_data; i++)
        if (strcmp(onnx_string(tensor->external_data[i]->key), key) == 0)
            return onnx_string(tensor->external_data[i]->value);
    return NULL;
}

/* Leaves *number alone if there is no such entry. */
static bool read_number(Env *env, const Onnx__TensorProto *tensor, const char *key, uint64_t *number) {
    const char *text = entry_named(tensor, key);
    return !text || span_to_unsigned((Span){text, strlen(text)}, 10, number) ||
           env_fail(env, TJ_ERROR_FORMAT, "the %s of its external data, \"%.40s\", is no byte count", key,
                    text);
}

static bool climbs(const char *location) {
    for (const char *part = location; *part; part += strspn(part, "/")) {
        size_t length = strcspn(part, "/");
        if (length == 2 && strncmp(part, "..", 2) == 0) return true;
        part += length;
    }
    return false;
}

/* With its final slash. */
static const char *folder_of(Arena *arena, const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? arena_substring(arena, path, (size_t)(slash + 1 - path)) : "./";
}

static Blob *refuse_location(Env *env, tj_status status, const char *location, const char *reason) {
    return env_fail_null(env, status, "its external data \"%.200s\" %s", location, reason);
}

static Blob *open_location(ExternalFiles *files, const Blob *model, const char *location) {
    Arena *arena = files->arena;
    if (location[0] == '/' || climbs(location))
        return refuse_location(arena->env, TJ_ERROR_FORMAT, location, "lies outside the model's folder");
    const char *folder = folder_of(arena, files->model_path);
    const char *path = folder ? arena_format(arena, "%s%s", folder, location) : NULL;
    struct stat status;
    if (!path) return NULL;
    if (stat(path, &status) != 0)
        return refuse_location(arena->env, TJ_ERROR_IO, location, "cannot be found beside the model");
    if (!S_ISREG(status.st_mode))
        return refuse_location(arena->env, TJ_ERROR_IO, location, "is not a regular file");

    /* A file has endless spellings, such as ././data, and each would otherwise cost a copy. */
    uint64_t identity[] = {status.st_dev, status.st_ino, (uint64_t)status.st_size, (uint64_t)status.st_mtime};
    Blob *file = map_get(&files->by_identity, identity, sizeof identity);
    if (!file) {
        file = arena_adopt(arena, blob_open_with(arena->env, path, model->access));
        if (!file || !map_put(arena, &files->by_identity, identity, sizeof identity, file)) return NULL;
    }
    return map_put_string(arena, &files->by_location, location, file) ? file : NULL;
}

bool tensor_source_locate(TensorSource *source, const Onnx__TensorProto *tensor, uint64_t size, Blob **file,
                          Bytes *bytes) {
    Env *env = source->arena->env;
    const char *location = entry_named(tensor, "location");
    uint64_t offset = 0, length = size;
    if (!location || !*location) return env_fail(env, TJ_ERROR_FORMAT, "its external data has no location");
    if (!read_number(env, tensor, "offset", &offset) || !read_number(env, tensor, "length", &length))
        return false;
    if (!source->external)
        return refuse_location(env, TJ_ERROR_UNSUPPORTED, location, "needs a model read from a file");
    *file = map_get_string(&source->external->by_location, location);
    if (!*file) *file = open_location(source->external, source->blob, location);
    if (!*file) return false;
    if (offset > (*file)->size || length > (*file)->size - offset)
        return env_fail(env, TJ_ERROR_FORMAT,
                        "its %" PRIu64 " bytes at offset %" PRIu64
                        " lie past the end of \"%.200s\" (%zu bytes)",
                        length, offset, location, (*file)->size);
    *bytes = (Bytes){(*file)->bytes + offset, (size_t)length};
    return true;
}
