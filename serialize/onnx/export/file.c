/* Writing the file. Protobuf lets a message's fields come in any order and a repeated field go on later, so
 * the initializers follow the packed graph, straight from their arrays, a piece at a time. */
#include "serialize/onnx/export/emitter.h"

#include "support/file.h"
#include "support/integers.h"

#include <inttypes.h>
#include <string.h>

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

/* Where each initializer's data goes. */
typedef struct Layout {
    const char *location; /* the external file's name, or NULL */
    Text *heads;          /* for each: its bytes in the model, up to any data that is there too */
    uint64_t size;        /* of those and that data */
} Layout;

static bool is_external(const Layout *layout, const Initializer *initializer) {
    return layout->location && raw_size(initializer) >= SMALLEST_EXTERNAL_BYTES;
}

static void put_head(Text *head, const Initializer *initializer, const char *location, uint64_t offset) {
    Onnx__TensorProto tensor = ONNX__TENSOR_PROTO__INIT;
    tensor.name = (char *)initializer->name;
    tensor.has_data_type = true;
    tensor.data_type = onnx_element_type(initializer->dtype);
    tensor.n_dims = (size_t)initializer->data->rank;
    tensor.dims = (int64_t *)initializer->data->shape;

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

static void lay_out(const Emitter *emitter, Layout *layout) {
    uint64_t offset = 0;
    layout->size = 0;
    for (int i = 0; i < emitter->initializers.count; i++) {
        const Initializer *initializer = &emitter->initializers.at[i];
        bool external = is_external(layout, initializer);
        layout->heads[i].length = 0;
        put_head(&layout->heads[i], initializer, external ? layout->location : NULL, offset);
        layout->size += layout->heads[i].length + (external ? 0 : raw_size(initializer));
        if (external) offset += (uint64_t)round_up((int64_t)raw_size(initializer), PAGE_SIZE);
    }
}

/* Both files are on the disk before either takes the place of an old one. */
static void write_files(const Emitter *emitter, const Layout *layout, const Text *start, const char *path,
                        const char *data_path) {
    Env *env = emitter->arena.env;
    FileWriter model, data;
    if (!file_begin(&model, env, path)) return;
    bool has_data = layout->location && file_begin(&data, env, data_path);
    file_write(&model, start->bytes, start->length);
    for (int i = 0; i < emitter->initializers.count && !env_failed(env); i++) {
        const Initializer *initializer = &emitter->initializers.at[i];
        bool external = is_external(layout, initializer);
        file_write(&model, layout->heads[i].bytes, layout->heads[i].length);
        if (external) file_pad(&data, PAGE_SIZE);
        write_data(external ? &data : &model, initializer);
    }
    if (has_data) {
        file_sync(&model);
        file_commit(&data);
    }
    file_commit(&model);
}

bool write_onnx_file(Emitter *emitter, const Onnx__ModelProto *model, const Onnx__GraphProto *graph,
                     bool external_data, const char *path) {
    Env *env = emitter->arena.env;
    const char *data_path = arena_format(&emitter->arena, "%s.data", path);
    Layout layout = {.heads = ARENA_NEW(&emitter->arena, Text, (size_t)emitter->initializers.count)};
    if (env_failed(env)) return false;
    for (int i = 0; i < emitter->initializers.count; i++)
        layout.heads[i].env = env;

    uint64_t graph_size = protobuf_c_message_get_packed_size(&graph->base);
    uint64_t room = INT32_MAX - protobuf_c_message_get_packed_size(&model->base) -
                    wire_header_size(MODEL_GRAPH_FIELD, INT32_MAX);
    lay_out(emitter, &layout);
    if (external_data || graph_size + layout.size > room) {
        const char *slash = strrchr(data_path, '/');
        layout.location = slash ? slash + 1 : data_path;
        lay_out(emitter, &layout);
    }
    if (graph_size + layout.size > room)
        env_fail(env, TJ_ERROR_LIMIT, "%s: even without its weights, the graph is past protobuf's 2 GiB",
                 path);

    Text start = {.env = env};
    wire_put_message(&start, model);
    wire_put_header(&start, MODEL_GRAPH_FIELD, graph_size + layout.size);
    if (!env_failed(env)) wire_put_message(&start, graph);
    if (!env_failed(env)) write_files(emitter, &layout, &start, path, data_path);
    text_free(&start);
    for (int i = 0; i < emitter->initializers.count; i++)
        text_free(&layout.heads[i]);
    return !env_failed(env);
}
