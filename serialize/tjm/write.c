/* Writing .tjm: the model becomes a manifest in an arena, and its arrays are streamed after it. When memory
 * runs out, messages are left half made and the Env is looked at before any is packed. */
#include "serialize/tjm/tjm.h"

#include "serialize/reading/reading.h"
#include "serialize/reading/wire.h"
#include "serialize/tjir/callee.h"
#include "serialize/tjm/layout.h"
#include "serialize/tjm/tjm.pb-c.h"

#include <string.h>

typedef struct Writer {
    Arena arena;
    VEC(const Array *) arrays;
    VEC(Tjm__Array *) entries; /* in step with the arrays */
    VEC(Bytes) contents;       /* each array as the file has it */
    Map constants;             /* from a checksum and a shape to the place of such an array */
    uint64_t data_size;
    bool has_pairs;
    uint32_t *numbers; /* for the values of the graph that is being written, by id */
    uint32_t value_count;
} Writer;

typedef VEC(Tjm__Dimension *) DimensionVec;
typedef VEC(Tjm__Port *) PortMessages;
typedef VEC(uint32_t) NumberVec;

static Bytes content_of(Writer *writer, const Array *array) {
    if (!array->count || !tjm_pairs_elements(TJM_VERSION, array->dtype))
        return (Bytes){array->data, array_bytes(array)};
    size_t size = (size_t)ceil_div(array->count, 2);
    uint8_t *pairs = ARENA_NEW(&writer->arena, uint8_t, size);
    for (int64_t i = 0; pairs && i < array->count; i++)
        pairs[i / 2] |= (uint8_t)((((const uint8_t *)array->data)[i] & 0xf) << i % 2 * 4);
    writer->has_pairs = true;
    return (Bytes){pairs, pairs ? size : 0};
}

static uint32_t add_array(Writer *writer, const Array *array) {
    Arena *arena = &writer->arena;
    Bytes content = content_of(writer, array);
    uint64_t offset = tjm_aligned(writer->data_size), checksum = hash_bytes(content.at, content.size);
    writer->data_size = offset + content.size;
    VEC_PUSH(arena, &writer->contents, content);
    Tjm__Array *entry =
        WIRE_NEW(arena, Tjm__Array, tjm__array, .dtype = (char *)dtype_short_name(array->dtype),
                 .n_shape = (size_t)array->rank, .shape = (int64_t *)array->shape, .offset = offset,
                 .checksum = checksum);
    VEC_PUSH(arena, &writer->entries, entry);
    VEC_PUSH(arena, &writer->arrays, array);
    return (uint32_t)writer->arrays.count - 1;
}

/* Equal constants are stored once, whether or not they share memory, so that equal models give equal bytes.
 */
static uint32_t add_constant(Writer *writer, const Array *array) {
    uint64_t checksum = hash_bytes(array->data, array_bytes(array));
    uint64_t key[] = {checksum, array->dtype,
                      hash_bytes(array->shape, (size_t)array->rank * sizeof(int64_t))};
    const uint32_t *known = map_get(&writer->constants, key, sizeof key);
    if (known && array_identical(writer->arrays.at[*known], array)) return *known;
    uint32_t place = add_array(writer, array);
    if (!env_failed(writer->arena.env))
        map_put(&writer->arena, &writer->constants, key, sizeof key, ARENA_KEEP(&writer->arena, place));
    return place;
}

static DimensionVec dimension_messages(Arena *arena, Dims dims) {
    DimensionVec messages = {0};
    for (int i = 0; i < dims.count; i++) {
        Dim dim = dims.at[i];
        VEC_PUSH(arena, &messages,
                 WIRE_NEW(arena, Tjm__Dimension, tjm__dimension, .has_constant = dim_is_const(dim),
                          .constant = dim.constant,
                          .expression = dim_is_const(dim) ? NULL : dim_string(arena, dim)));
    }
    return messages;
}

static Tjm__Type *type_message(Arena *arena, const Type *type) {
    DimensionVec dimensions = dimension_messages(arena, type_dims(type));
    return WIRE_NEW(arena, Tjm__Type, tjm__type, .dtype = (char *)dtype_short_name(type->dtype),
                    WIRE_LIST(dimensions, dimensions));
}

static Tjm__Value *define_value(Writer *writer, const Value *value, const char *name) {
    writer->numbers[value->id] = writer->value_count++;
    return WIRE_NEW(&writer->arena, Tjm__Value, tjm__value,
                    .type = type_message(&writer->arena, &value->type), .name = (char *)name);
}

static NumberVec numbers_of(Writer *writer, Value *const *values, int count) {
    NumberVec numbers = {0};
    for (int i = 0; i < count; i++)
        VEC_PUSH(&writer->arena, &numbers, writer->numbers[values[i]->id]);
    return numbers;
}

static char *callee_text(Arena *arena, const CustomCallee *callee) {
    SCRATCH_TEXT(text, arena->env);
    callee_print(&text, callee);
    return arena_string(arena, text_string(&text));
}

static Tjm__Attribute *attribute_message(Writer *writer, AttrKey key, const void *field) {
    AttrKind kind = attr_table[key].kind;
    Ints ints = kind == ATTR_INTS ? *(const Ints *)field : (Ints){0};
    DimensionVec dims =
        dimension_messages(&writer->arena, kind == ATTR_DIMS ? *(const Dims *)field : (Dims){0});
    Tjm__Attribute *message =
        WIRE_NEW(&writer->arena, Tjm__Attribute, tjm__attribute, .name = (char *)attr_table[key].name,
                 .has_integer = kind == ATTR_INT || kind == ATTR_BOOL, .has_real = kind == ATTR_REAL,
                 .has_array = kind == ATTR_ARRAY, .n_integers = (size_t)ints.count,
                 .integers = (int64_t *)ints.at, WIRE_LIST(dimensions, dims));
    if (!message) return NULL;
    switch (kind) {
    case ATTR_INT: message->integer = *(const int64_t *)field; break;
    case ATTR_BOOL: message->integer = *(const bool *)field; break;
    case ATTR_REAL: message->real = *(const double *)field; break;
    case ATTR_DTYPE: message->text = (char *)dtype_short_name(*(const tj_dtype *)field); break;
    case ATTR_MODE: message->text = (char *)mode_spelling(*(const Mode *)field); break;
    case ATTR_STRING: message->text = *(char *const *)field; break;
    case ATTR_CALLEE: message->text = callee_text(&writer->arena, *(const CustomCallee *const *)field); break;
    case ATTR_ARRAY: message->array = add_constant(writer, *(Array *const *)field); break;
    case ATTR_INTS:
    case ATTR_DIMS: break;
    }
    return message;
}

static Tjm__Block *block_message(Writer *writer, const Block *block);

static Tjm__Node *node_message(Writer *writer, const Node *node) {
    Arena *arena = &writer->arena;
    NumberVec inputs = numbers_of(writer, node->inputs, node->input_count);
    VEC(Tjm__Attribute *) attributes = {0};
    VEC(Tjm__Block *) blocks = {0};
    VEC(Tjm__Value *) results = {0};
    for (AttrKey key = 0; key < ATTR_KEY_COUNT; key++)
        if (attr_present(node->attrs, key))
            VEC_PUSH(arena, &attributes, attribute_message(writer, key, attr_field(node->attrs, key)));
    for (int i = 0; i < node->block_count; i++)
        VEC_PUSH(arena, &blocks, block_message(writer, node->blocks[i]));
    for (int i = 0; i < node->result_count; i++)
        VEC_PUSH(arena, &results, define_value(writer, node->results[i], node->results[i]->name));
    return WIRE_NEW(arena, Tjm__Node, tjm__node, .op = (char *)op_name(node->op), WIRE_LIST(inputs, inputs),
                    WIRE_LIST(attributes, attributes), WIRE_LIST(blocks, blocks), WIRE_LIST(results, results),
                    .place = (char *)node->origin.place, .module = (char *)node->origin.module);
}

static Tjm__Block *block_message(Writer *writer, const Block *block) {
    Arena *arena = &writer->arena;
    VEC(Tjm__Value *) parameters = {0};
    VEC(Tjm__Node *) nodes = {0};
    for (int i = 0; i < block->parameters.count; i++) {
        const Value *parameter = block->parameters.at[i];
        bool named_by_port = !block->owner;
        VEC_PUSH(arena, &parameters, define_value(writer, parameter, named_by_port ? NULL : parameter->name));
    }
    FOR_EACH_NODE (node, block)
        VEC_PUSH(arena, &nodes, node_message(writer, node));
    NumberVec results = numbers_of(writer, block->results.at, block->results.count);
    return WIRE_NEW(arena, Tjm__Block, tjm__block, WIRE_LIST(parameters, parameters), WIRE_LIST(nodes, nodes),
                    WIRE_LIST(results, results));
}

static PortMessages port_messages(Arena *arena, const PortVec *ports) {
    PortMessages messages = {0};
    for (int i = 0; i < ports->count; i++)
        VEC_PUSH(arena, &messages,
                 WIRE_NEW(arena, Tjm__Port, tjm__port, .kind = (char *)port_kind_name(ports->at[i].kind),
                          .name = (char *)ports->at[i].name));
    return messages;
}

static Tjm__Graph *graph_message(Writer *writer, const Graph *graph) {
    Arena *arena = &writer->arena;
    writer->numbers = ARENA_NEW(arena, uint32_t, (size_t)graph->value_count);
    writer->value_count = 0;
    if (!writer->numbers) return NULL;
    PortMessages inputs = port_messages(arena, &graph->inputs),
                 outputs = port_messages(arena, &graph->outputs);
    return WIRE_NEW(arena, Tjm__Graph, tjm__graph, .name = (char *)graph->name, WIRE_LIST(inputs, inputs),
                    WIRE_LIST(outputs, outputs), .body = block_message(writer, graph->body));
}

static Tjm__Weight *weight_message(Writer *writer, const Weight *weight) {
    const Array *data = weight->data;
    uint32_t place = data ? add_array(writer, data) : 0;
    return WIRE_NEW(&writer->arena, Tjm__Weight, tjm__weight, .name = (char *)weight->name,
                    .kind = (char *)port_kind_name(weight->kind),
                    .type = type_message(&writer->arena, &weight->type), .has_array = data != NULL,
                    .array = place, .n_aliases = (size_t)weight->aliases.count,
                    .aliases = (char **)weight->aliases.at);
}

static bool pack_manifest(Writer *writer, const Model *model, Text *packed) {
    Arena *arena = &writer->arena;
    VEC(Tjm__Property *) properties = {0};
    VEC(Tjm__Graph *) graphs = {0};
    VEC(Tjm__Weight *) weights = {0};
    for (int i = 0; i < model->properties.count; i++)
        VEC_PUSH(arena, &properties,
                 WIRE_NEW(arena, Tjm__Property, tjm__property, .key = (char *)model->properties.at[i].key,
                          .value = (char *)model->properties.at[i].value));
    for (int i = 0; i < model->graphs.count; i++)
        VEC_PUSH(arena, &graphs, graph_message(writer, model->graphs.at[i]));
    for (int i = 0; i < model->weights.count; i++)
        VEC_PUSH(arena, &weights, weight_message(writer, model->weights.at[i]));
    Tjm__Manifest *manifest =
        WIRE_NEW(arena, Tjm__Manifest, tjm__manifest, WIRE_LIST(properties, properties),
                 WIRE_LIST(graphs, graphs), WIRE_LIST(weights, weights), WIRE_LIST(arrays, writer->entries));
    if (!env_failed(packed->env)) wire_put_message(packed, manifest);
    return !env_failed(packed->env);
}

static void write_parts(FileWriter *file, const Writer *writer, const Text *manifest) {
    uint64_t data_start = tjm_aligned(sizeof(TjmHeader) + manifest->length);
    TjmHeader header = {.version = writer->has_pairs ? TJM_VERSION : 1,
                        .file_size = data_start + writer->data_size,
                        .manifest_size = manifest->length,
                        .manifest_checksum = hash_bytes(text_string(manifest), manifest->length)};
    memcpy(header.magic, TJM_MAGIC, sizeof header.magic);
    header.checksum = tjm_header_checksum(&header);
    file_write(file, &header, sizeof header);
    file_write(file, manifest->bytes, manifest->length);
    file_pad(file, TJM_ALIGNMENT);
    for (int i = 0; i < writer->arrays.count; i++) {
        file_pad(file, TJM_ALIGNMENT);
        file_write(file, writer->contents.at[i].at, writer->contents.at[i].size);
    }
}

bool tjm_write(Env *env, const Model *model, const char *path) {
    Writer writer = {.arena = {.env = env}};
    SCRATCH_TEXT(manifest, env);
    FileWriter file;
    if (model_verify(env, model) && pack_manifest(&writer, model, &manifest) &&
        file_begin(&file, env, path)) {
        write_parts(&file, &writer, &manifest);
        file_commit(&file);
    }
    arena_free(&writer.arena);
    return !env_failed(env);
}
