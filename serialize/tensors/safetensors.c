/* Reading and writing safetensors: the header's size in eight bytes, the header, then the arrays with no
 * gaps. */
#include "serialize/tensors/safetensors.h"

#include "serialize/format.h"
#include "serialize/reading/reading.h"
#include "support/integers.h"
#include "support/json.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    SIZE_BYTES = 8,
    MOST_HEADER_BYTES = 100000000, /* the format's own limit */
    USUAL_HEADER_BYTES = 1 << 19,
    DATA_ALIGNMENT = 64,
    WIDEST_ELEMENT = 8,
};

static const char metadata_key[] = "__metadata__";

static const char *const dtype_names[DTYPE_END] = {
    [TJ_FLOAT64] = "F64",
    [TJ_FLOAT32] = "F32",
    [TJ_FLOAT16] = "F16",
    [TJ_BFLOAT16] = "BF16",
    [TJ_COMPLEX64] = "C64",
    [TJ_INT64] = "I64",
    [TJ_INT32] = "I32",
    [TJ_INT16] = "I16",
    [TJ_INT8] = "I8",
    [TJ_UINT64] = "U64",
    [TJ_UINT32] = "U32",
    [TJ_UINT16] = "U16",
    [TJ_UINT8] = "U8",
    [TJ_BOOL] = "BOOL",
    [TJ_FLOAT8_E4M3FN] = "F8_E4M3",
    [TJ_FLOAT8_E4M3FNUZ] = "F8_E4M3FNUZ",
    [TJ_FLOAT8_E5M2] = "F8_E5M2",
    [TJ_FLOAT8_E5M2FNUZ] = "F8_E5M2FNUZ",
    [TJ_FLOAT8_E8M0] = "F8_E8M0",
};

/* ---- Reading */

typedef struct Entry {
    const char *name;
    tj_dtype dtype;
    int rank;
    int64_t shape[TJ_MAX_RANK];
    int64_t begin, end; /* in the data */
} Entry;

typedef VEC(Entry *) Entries;

static bool read_dtype(Env *env, const Json *name, tj_dtype *dtype) {
    if (!name) return env_fail(env, TJ_ERROR_FORMAT, "it has no \"dtype\"");
    for (*dtype = 0; (int)*dtype < DTYPE_END; ++*dtype)
        if (dtype_names[*dtype] && span_is(name->text, dtype_names[*dtype])) return true;
    return env_fail(env, TJ_ERROR_UNSUPPORTED, "dtype %s is not supported", span_label(name->text).text);
}

static bool read_entry(Env *env, const Json *json, Entry *entry) {
    if (!read_dtype(env, json_member(json, "dtype"), &entry->dtype)) return false;
    entry->rank = json_integers(json_member(json, "shape"), entry->shape, TJ_MAX_RANK);
    if (entry->rank < 0) return env_fail(env, TJ_ERROR_FORMAT, "\"shape\" is not a list of integers");
    if (entry->rank > TJ_MAX_RANK)
        return env_fail(env, TJ_ERROR_LIMIT, "a tensor has at most %d axes, not %d", TJ_MAX_RANK,
                        entry->rank);
    int64_t offsets[2];
    if (json_integers(json_member(json, "data_offsets"), offsets, 2) != 2 || offsets[0] < 0 ||
        offsets[0] > offsets[1])
        return env_fail(env, TJ_ERROR_FORMAT, "\"data_offsets\" is not a beginning and an end");
    entry->begin = offsets[0];
    entry->end = offsets[1];
    return check_data_size(env, entry->dtype, entry->rank, entry->shape,
                           (uint64_t)(entry->end - entry->begin));
}

static bool read_metadata(Arena *scratch, const Json *metadata, Model *model) {
    if (metadata->kind != JSON_OBJECT)
        return span_is(metadata->text, "null") ||
               env_fail(scratch->env, TJ_ERROR_FORMAT, "it is not an object");
    for (const Json *item = metadata->first; item; item = item->next) {
        const char *key = json_decode_string(scratch, item),
                   *value = json_decode_string(scratch, item->first);
        if (!key || !value || !model_set_property(model, key, value)) return false;
    }
    return true;
}

static bool read_header(Arena *scratch, const Json *header, Model *model, Entries *entries) {
    Env *env = scratch->env;
    if (header->kind != JSON_OBJECT) return env_fail(env, TJ_ERROR_FORMAT, "the header is not a JSON object");
    for (const Json *item = header->first; item; item = item->next) {
        const char *name = json_decode_string(scratch, item);
        Entry *entry = ARENA_NEW(scratch, Entry, 1);
        if (!name || !entry) return false;
        entry->name = name;
        bool fine = strcmp(name, metadata_key) == 0
                        ? read_metadata(scratch, item->first, model)
                        : read_entry(env, item->first, entry) && VEC_PUSH(scratch, entries, entry);
        if (!fine) return env_locate(env, "\"%s\"", name);
    }
    return true;
}

static int compare_places(const void *left, const void *right) {
    const Entry *a = *(Entry *const *)left, *b = *(Entry *const *)right;
    if (a->begin != b->begin) return a->begin < b->begin ? -1 : 1;
    return (a->end > b->end) - (a->end < b->end);
}

static bool check_coverage(Arena *scratch, const Entries *entries, size_t data_size) {
    Entry **sorted = arena_copy(scratch, entries->at, (size_t)entries->count, sizeof *sorted);
    if (!sorted) return false;
    qsort(sorted, (size_t)entries->count, sizeof *sorted, compare_places);
    int64_t covered = 0;
    for (int i = 0; i < entries->count; covered = sorted[i++]->end)
        if (sorted[i]->begin != covered)
            return env_fail(scratch->env, TJ_ERROR_FORMAT, "\"%s\": its data %s", sorted[i]->name,
                            sorted[i]->begin < covered ? "overlaps another tensor's" : "comes after a gap");
    return (uint64_t)covered == data_size ||
           env_fail(scratch->env, TJ_ERROR_FORMAT,
                    "the file is %s: it has %zu bytes of data, and its tensors take %" PRId64,
                    (uint64_t)covered > data_size ? "cut short" : "too long", data_size, covered);
}

static bool add_weight(Env *env, Model *model, const Entry *entry, Blob *blob, const uint8_t *data) {
    AUTO_RELEASE Array *array =
        array_in_blob(env, entry->dtype, entry->rank, entry->shape, blob, data + entry->begin);
    if (!array) return false;
    Type type = type_of_array(array);
    return (check_element_codes(env, array) || env_locate(env, "\"%s\"", entry->name)) &&
           model_add_weight(model, entry->name, PORT_PARAMETER, &type, array);
}

static uint64_t claimed_header_size(const Blob *blob) {
    return blob->size < SIZE_BYTES ? 0 : read_little_endian(blob->bytes, SIZE_BYTES);
}

/* A model with the file's metadata. The Env tells whether it is whole. */
static Model *read_start(Arena *scratch, const Blob *blob, Entries *entries) {
    Env *env = scratch->env;
    uint64_t header_size = claimed_header_size(blob);
    if (header_size > MOST_HEADER_BYTES)
        env_fail(env, TJ_ERROR_LIMIT, "the safetensors header claims %" PRIu64 " bytes; the limit is %d",
                 header_size, MOST_HEADER_BYTES);
    else if (SIZE_BYTES + header_size > blob->size)
        env_fail(env, TJ_ERROR_FORMAT, "the file is cut short within its safetensors header");
    if (env_failed(env)) return NULL;
    const Json *header =
        json_parse(scratch, (const char *)blob->bytes + SIZE_BYTES, header_size, &(size_t){0});
    Model *model = header ? model_new(env) : NULL;
    if (model) read_header(scratch, header, model, entries);
    return model;
}

Model *safetensors_read(Env *env, Blob *blob) {
    SCRATCH_ARENA(scratch, env);
    Entries entries = {0};
    Model *model = read_start(&scratch, blob, &entries);
    size_t data_start = SIZE_BYTES + claimed_header_size(blob);
    bool ok = !env_failed(env) && check_coverage(&scratch, &entries, blob->size - data_start);
    for (int i = 0; ok && i < entries.count; i++)
        ok = add_weight(env, model, entries.at[i], blob, blob->bytes + data_start);
    return finish_reading(env, model);
}

static Blob *open_header(Env *env, const char *path) {
    Blob *blob = blob_open_start(env, path, SIZE_BYTES + USUAL_HEADER_BYTES);
    uint64_t size = blob ? claimed_header_size(blob) : 0;
    if (size <= USUAL_HEADER_BYTES || size > MOST_HEADER_BYTES) return blob;
    blob_release(blob);
    return blob_open_start(env, path, SIZE_BYTES + size);
}

Model *safetensors_read_metadata(Env *env, const char *path, const char *wanted) {
    AUTO_RELEASE Blob *blob = open_header(env, path);
    if (!blob) return NULL;
    SCRATCH_ARENA(scratch, env);
    bool is_safetensors = format_of(blob) == FORMAT_SAFETENSORS || format_refuse(env, blob, wanted);
    Model *model = finish_reading(env, is_safetensors ? read_start(&scratch, blob, &(Entries){0}) : NULL);
    if (!model) env_locate(env, "%s", path);
    return model;
}

/* ---- Writing. The widest elements come first, which aligns every array without a gap. */

static void put_metadata(Text *header, const Model *model) {
    text_format(header, "\"%s\":{", metadata_key);
    for (int i = 0; i < model->properties.count; i++) {
        if (i) text_put(header, ",");
        json_put_string(header, model->properties.at[i].key);
        text_put(header, ":");
        json_put_string(header, model->properties.at[i].value);
    }
    text_put(header, "}");
}

static void put_entry(Text *header, const Weight *weight, uint64_t begin) {
    const Array *array = weight->data;
    json_put_string(header, weight->name);
    text_format(header, ":{\"dtype\":\"%s\",\"shape\":[", dtype_names[array->dtype]);
    for (int axis = 0; axis < array->rank; axis++)
        text_format(header, "%s%" PRId64, axis ? "," : "", array->shape[axis]);
    text_format(header, "],\"data_offsets\":[%" PRIu64 ",%" PRIu64 "]}", begin, begin + array_bytes(array));
}

static bool make_header(Text *header, const Model *model) {
    uint64_t next_of_width[WIDEST_ELEMENT + 1] = {0};
    for (int i = 0; i < model->weights.count; i++) {
        const Array *array = model->weights.at[i]->data;
        for (size_t width = 1; width < tj_dtype_size(array->dtype); width++)
            next_of_width[width] += array_bytes(array);
    }
    text_put(header, "{");
    if (model->properties.count) put_metadata(header, model);
    for (int i = 0; i < model->weights.count; i++) {
        const Weight *weight = model->weights.at[i];
        uint64_t *next = &next_of_width[tj_dtype_size(weight->data->dtype)];
        if (i || model->properties.count) text_put(header, ",");
        put_entry(header, weight, *next);
        *next += array_bytes(weight->data);
    }
    int64_t used = SIZE_BYTES + (int64_t)header->length + 1;
    text_format(header, "}%*s", (int)(round_up(used, DATA_ALIGNMENT) - used), "");
    if (header->length > MOST_HEADER_BYTES)
        env_fail(header->env, TJ_ERROR_LIMIT, "the header would pass the limit of %d bytes",
                 MOST_HEADER_BYTES);
    return !env_failed(header->env);
}

static bool check_writable(Env *env, const Model *model) {
    for (int i = 0; i < model->weights.count; i++) {
        const Weight *weight = model->weights.at[i];
        if (!weight->data)
            return env_fail(env, TJ_ERROR_ARGUMENT, "\"%s\" has a shape but no data", weight->name);
        if (!dtype_names[weight->type.dtype])
            return env_fail(env, TJ_ERROR_UNSUPPORTED, "\"%s\": safetensors cannot hold %s", weight->name,
                            tj_dtype_name(weight->type.dtype));
        if (strcmp(weight->name, metadata_key) == 0)
            return env_fail(env, TJ_ERROR_ARGUMENT, "safetensors keeps the name \"%s\" for itself",
                            metadata_key);
    }
    return true;
}

bool safetensors_write(Env *env, const Model *model, const char *path) {
    SCRATCH_TEXT(header, env);
    FileWriter file;
    if (!check_writable(env, model) || !make_header(&header, model)) {
        env_locate(env, "%s", path);
    } else if (file_begin(&file, env, path)) {
        file_write(&file, &(uint64_t){header.length}, SIZE_BYTES);
        file_write(&file, header.bytes, header.length);
        for (size_t width = WIDEST_ELEMENT; width > 0; width /= 2) {
            for (int i = 0; i < model->weights.count; i++) {
                const Array *array = model->weights.at[i]->data;
                if (tj_dtype_size(array->dtype) == width) file_write(&file, array->data, array_bytes(array));
            }
        }
        file_commit(&file);
    }
    return !env_failed(env);
}
