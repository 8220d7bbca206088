/* External data: tensors whose bytes lie in another file. The model names that file, and a model may come
 * from anywhere, so the name must not lead out of the model's folder. */
#include "serialize/onnx/tensor.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

void tensor_source_close(TensorSource *source) {
    for (int i = 0; i < source->files.count; i++)
        blob_release(source->files.at[i]);
    source->files.count = 0;
}

static const char *entry_named(const Onnx__TensorProto *tensor, const char *key) {
    for (size_t i = 0; i < tensor->n_external_data; i++)
        if (strcmp(onnx_string(tensor->external_data[i]->key), key) == 0)
            return onnx_string(tensor->external_data[i]->value);
    return NULL;
}

/* Leaves *number alone if there is no such entry. */
static bool read_number(Env *env, const Onnx__TensorProto *tensor, const char *key, uint64_t *number) {
    const char *text = entry_named(tensor, key);
    if (!text) return true;
    errno = 0;
    *number = strtoull(text, NULL, 10);
    bool digits = *text && text[strspn(text, "0123456789")] == '\0';
    return (digits && errno == 0) ||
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

static bool lies_beside(Arena *arena, const char *resolved_file, const char *model) {
    char resolved[PATH_MAX];
    const char *folder = folder_of(arena, model);
    if (!folder || !realpath(folder, resolved)) return false;
    size_t length = strcmp(resolved, "/") == 0 ? 0 : strlen(resolved);
    return strncmp(resolved_file, resolved, length) == 0 && resolved_file[length] == '/';
}

/* Download caches link the model and its data into one store, so the model's real folder counts too. */
static bool is_confined(TensorSource *source, const char *resolved_file) {
    char model[PATH_MAX];
    return lies_beside(source->arena, resolved_file, source->path) ||
           (realpath(source->path, model) && lies_beside(source->arena, resolved_file, model));
}

static Blob *refuse_location(Env *env, tj_status status, const char *location, const char *reason) {
    env_fail(env, status, "its external data \"%.200s\" %s", location, reason);
    return NULL;
}

static Blob *open_location(TensorSource *source, const char *location) {
    Arena *arena = source->arena;
    const char *outside = "lies outside the model's folder";
    if (!source->path)
        return refuse_location(arena->env, TJ_ERROR_UNSUPPORTED, location, "needs a model read from a file");
    if (location[0] == '/' || climbs(location))
        return refuse_location(arena->env, TJ_ERROR_FORMAT, location, outside);

    const char *folder = folder_of(arena, source->path);
    const char *path = folder ? arena_format(arena, "%s%s", folder, location) : NULL;
    char resolved[PATH_MAX];
    struct stat status;
    if (!path) return NULL;
    if (!realpath(path, resolved) || stat(resolved, &status) != 0)
        return refuse_location(arena->env, TJ_ERROR_IO, location, "cannot be found beside the model");
    if (!is_confined(source, resolved))
        return refuse_location(arena->env, TJ_ERROR_FORMAT, location, outside);
    if (!S_ISREG(status.st_mode))
        return refuse_location(arena->env, TJ_ERROR_IO, location, "is not a regular file");

    if (!VEC_RESERVE(arena, &source->files, source->files.count + 1)) return NULL;
    Blob *file = blob_open(arena->env, resolved);
    if (!file) return NULL;
    source->files.at[source->files.count++] = file;
    return map_put_string(arena, &source->files_by_location, location, file) ? file : NULL;
}

bool tensor_source_locate(TensorSource *source, const Onnx__TensorProto *tensor, uint64_t size, Blob **file,
                          Bytes *bytes) {
    Env *env = source->arena->env;
    const char *location = entry_named(tensor, "location");
    uint64_t offset = 0, length = size;
    if (!location || !*location) return env_fail(env, TJ_ERROR_FORMAT, "its external data has no location");
    if (!read_number(env, tensor, "offset", &offset) || !read_number(env, tensor, "length", &length))
        return false;
    *file = map_get_string(&source->files_by_location, location);
    if (!*file && !(*file = open_location(source, location))) return false;
    if (offset > (*file)->size || length > (*file)->size - offset)
        return env_fail(env, TJ_ERROR_FORMAT,
                        "its %" PRIu64 " bytes at offset %" PRIu64
                        " lie past the end of \"%.200s\" (%zu bytes)",
                        length, offset, location, (*file)->size);
    *bytes = (Bytes){(*file)->bytes + offset, (size_t)length};
    return true;
}
