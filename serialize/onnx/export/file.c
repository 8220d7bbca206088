/* Writing the file. Protobuf lets a message's fields come in any order and a repeated field go on later, so
 * the initializers follow the packed graph, straight from their arrays, a piece at a time. */
#include "serialize/onnx/export/emitter.h"

#include "support/file.h"
#include "support/integers.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MODEL_GRAPH_FIELD = 7,
    GRAPH_INITIALIZER_FIELD = 5,
    PIECE_ELEMENTS = 1 << 18,
    SMALLEST_EXTERNAL_BYTES = 1024, /* shape inference reads small tensors, and cannot if they are external */
    PAGE_SIZE = 4096,               /* runtimes map data that starts on one */
};

static uint64_t raw_size(const Initializer *initializer) {
    return onnx_raw_size(initializer->dtype, initializer->data->count);
}

static void write_data(FileWriter *file, const Initializer *initializer) {
    const Array *data = initializer->data;
    bool converts = initializer->dtype != data->dtype,
         packs = raw_size(initializer) < array_bytes(data) && !converts;
    void *buffer =
        converts || packs ? env_alloc(file->env, PIECE_ELEMENTS, tj_dtype_size(initializer->dtype)) : NULL;
    for (int64_t done = 0; done < data->count && !env_failed(file->env); done += PIECE_ELEMENTS) {
        Array piece = {.dtype = data->dtype, .count = min_int(PIECE_ELEMENTS, data->count - done)};
        piece.data = (char *)data->data + done * tj_dtype_size(data->dtype);
        for (int64_t i = 0; converts && i < piece.count; i++)
            element_from_double(initializer->dtype, buffer, i, array_double(&piece, i));
        if (packs) onnx_pack_bits(&piece, buffer);
        file_write(file, buffer ? buffer : piece.data, onnx_raw_size(initializer->dtype, piece.count));
        blob_drop_pages(data->owner, piece.data, array_bytes(&piece));
    }
    env_free(file->env, buffer);
}

/* These go to the external file, if there is one. */
static bool is_large(const Initializer *initializer) {
    return raw_size(initializer) >= SMALLEST_EXTERNAL_BYTES;
}

/* An initializer's bytes in the model, up to any data that is there too. */
static void put_head(Text *head, const Initializer *initializer, const char *location, uint64_t offset) {
    Onnx__TensorProto tensor = onnx_tensor_head(initializer->name, initializer->dtype, initializer->data);

    uint64_t size = raw_size(initializer);
    Label numbers[2] = {{""}, {""}};
    label_append(&numbers[0], "%" PRIu64, offset);
    label_append(&numbers[1], "%" PRIu64, size);
    ProtobufCMessage base = PROTOBUF_C_MESSAGE_INIT(&onnx__string_string_entry_proto__descriptor);
    Onnx__StringStringEntryProto *entries[] = {
        &(Onnx__StringStringEntryProto){base, "location", (char *)location},
        &(Onnx__StringStringEntryProto){base, "offset", numbers[0].text},
        &(Onnx__StringStringEntryProto){base, "length", numbers[1].text}};
    if (location) {
        tensor.has_data_location = true;
        tensor.data_location = ONNX_DATA_EXTERNAL;
        tensor.n_external_data = COUNT_OF(entries);
        tensor.external_data = entries;
    }
    uint64_t raw_field_size = location ? 0 : wire_header_size(ONNX_RAW_DATA_FIELD, size) + size;
    wire_put_header(head, GRAPH_INITIALIZER_FIELD,
                    protobuf_c_message_get_packed_size(&tensor.base) + raw_field_size);
    wire_put_message(head, &tensor);
    if (!location) wire_put_header(head, ONNX_RAW_DATA_FIELD, size);
}

/* ---- The model's own file. `location` names the external one, or is NULL. */

typedef struct Document {
    Emitter *emitter;
    const Onnx__ModelProto *model;
    const Onnx__GraphProto *graph;
} Document;

/* Gives their size. They are written only if there is a file. */
static uint64_t put_initializers(const Emitter *emitter, const char *location, FileWriter *file) {
    SCRATCH_TEXT(head, emitter->arena.env);
    uint64_t size = 0, offset = 0;
    for (int i = 0; i < emitter->initializers.count && !env_failed(head.env); i++) {
        const Initializer *initializer = &emitter->initializers.at[i];
        bool external = location && is_large(initializer);
        head.length = 0;
        put_head(&head, initializer, external ? location : NULL, offset);
        if (file && file_write(file, head.bytes, head.length) && !external) write_data(file, initializer);
        size += head.length + (external ? 0 : raw_size(initializer));
        if (external) offset += (uint64_t)round_up((int64_t)raw_size(initializer), PAGE_SIZE);
    }
    return size;
}

static uint64_t graph_size(const Document *document, const char *location) {
    return protobuf_c_message_get_packed_size(&document->graph->base) +
           put_initializers(document->emitter, location, NULL);
}

static bool fits_protobuf(const Document *document, const char *location) {
    return protobuf_c_message_get_packed_size(&document->model->base) +
               wire_header_size(MODEL_GRAPH_FIELD, INT32_MAX) + graph_size(document, location) <=
           INT32_MAX;
}

/* As file_begin, and then the whole file is put on the disk. */
static bool begin_model(FileWriter *file, const Document *document, const char *path, const char *location) {
    Env *env = document->emitter->arena.env;
    if (!fits_protobuf(document, location))
        env_fail(env, TJ_ERROR_LIMIT, "%s: even without its weights, the graph is past protobuf's 2 GiB",
                 path);
    if (env_failed(env) || !file_begin(file, env, path)) return false;
    SCRATCH_TEXT(start, env);
    wire_put_message(&start, document->model);
    wire_put_header(&start, MODEL_GRAPH_FIELD, graph_size(document, location));
    wire_put_message(&start, document->graph);
    file_write(file, start.bytes, start.length);
    put_initializers(document->emitter, location, file);
    file_sync(file);
    return true;
}

/* ---- With external data */

/* Likewise. */
static bool begin_data(FileWriter *file, const Emitter *emitter, const char *path) {
    Env *env = emitter->arena.env;
    if (env_failed(env) || !file_begin(file, env, path)) return false;
    for (int i = 0; i < emitter->initializers.count; i++)
        if (is_large(&emitter->initializers.at[i]) && file_pad(file, PAGE_SIZE))
            write_data(file, &emitter->initializers.at[i]);
    file_sync(file);
    return true;
}

static const char *file_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static bool exists(const char *path) {
    struct stat status;
    return lstat(path, &status) == 0;
}

/* Two files cannot be replaced at once, and the old model must never meet the new data. So it first gives way
 * to a new one that finds that data under a spare name. Gives that name, or NULL on failure. The name must be
 * free, since the old model may itself be one that a killed save left. */
static const char *put_interim_model(const Document *document, const char *path, const char *data_path,
                                     const FileWriter *data) {
    Emitter *emitter = document->emitter;
    const char *spare;
    int number = 0;
    do
        spare = arena_format(&emitter->arena, "%s.%d", data_path, ++number);
    while (spare && exists(spare));
    if (env_failed(emitter->arena.env)) return NULL;

    /* Not every file system has hard links. */
    FileWriter file;
    if (link(data->temporary_path, spare) != 0 && !(begin_data(&file, emitter, spare) && file_commit(&file)))
        return NULL;
    if (begin_model(&file, document, path, file_name(spare)) && file_commit(&file)) return spare;
    unlink(spare);
    return NULL;
}

static bool write_with_data(const Document *document, const char *path) {
    const char *data_path = arena_format(&document->emitter->arena, "%s.data", path), *spare = NULL;
    FileWriter model, data;
    if (!data_path || !begin_model(&model, document, path, file_name(data_path))) return false;
    if (begin_data(&data, document->emitter, data_path)) {
        if (exists(path) && exists(data_path)) spare = put_interim_model(document, path, data_path, &data);
        file_commit(&data);
    }
    if (!file_commit(&model)) return false;
    if (spare) unlink(spare);
    return true;
}

bool write_onnx_file(Emitter *emitter, const Onnx__ModelProto *model, const Onnx__GraphProto *graph,
                     bool external_data, const char *path) {
    Document document = {emitter, model, graph};
    if (env_failed(emitter->arena.env)) return false;
    if (external_data || !fits_protobuf(&document, NULL)) return write_with_data(&document, path);
    FileWriter file;
    return begin_model(&file, &document, path, NULL) && file_commit(&file);
}
