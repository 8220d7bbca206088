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
    Map constants;             /* from a checksum and a shape to the place of such an array */
    uint64_t data_size;
    uint32_t *numbers; /* for the values of the graph that is being written, by id */
    uint32_t value_count;
} Writer;

#define NEW(writer, Message, descriptor) WIRE_NEW(&(writer)->arena, Message, descriptor)
#define NEW_LIST(writer, message, field, count) WIRE_NEW_LIST(&(writer)->arena, message, field, count)

static uint32_t add_array(Writer *writer, const Array *array, uint64_t checksum) {
    Tjm__Array *entry = NEW(writer, Tjm__Array, tjm__array);
    if (!entry) return 0;
    entry->dtype = (char *)dtype_short_name(array->dtype);
    entry->n_shape = (size_t)array->rank;
    entry->shape = (int64_t *)array->shape;
    entry->offset = tjm_aligned(writer->data_size);
    entry->checksum = checksum;
    writer->data_size = entry->offset + array_bytes(array);
    VEC_PUSH(&writer->arena, &writer->entries, entry);
    VEC_PUSH(&writer->arena, &writer->arrays, array);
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
    uint32_t place = add_array(writer, array, checksum);
    if (!env_failed(writer->arena.env))
        map_put(&writer->arena, &writer->constants, key, sizeof key,
                arena_copy(&writer->arena, &place, 1, sizeof place));
    return place;
}

static Tjm__Dimension *dimension_message(Writer *writer, Dim dim) {
    Tjm__Dimension *message = NEW(writer, Tjm__Dimension, tjm__dimension);
    if (!message) return NULL;
    message->has_constant = dim_is_const(dim);
    message->constant = dim.constant;
    if (!dim_is_const(dim)) message->expression = dim_string(&writer->arena, dim);
    return message;
}

static Tjm__Type *type_message(Writer *writer, const Type *type) {
    Tjm__Type *message = NEW(writer, Tjm__Type, tjm__type);
    if (!message || !NEW_LIST(writer, message, dimensions, type->rank)) return NULL;
    message->dtype = (char *)dtype_short_name(type->dtype);
    for (int axis = 0; axis < type->rank; axis++)
        message->dimensions[axis] = dimension_message(writer, type->dims[axis]);
    return message;
}

static Tjm__Value *define_value(Writer *writer, const Value *value, const char *name) {
    writer->numbers[value->id] = writer->value_count++;
    Tjm__Value *message = NEW(writer, Tjm__Value, tjm__value);
    if (!message) return NULL;
    message->type = type_message(writer, &value->type);
    message->name = (char *)name;
    return message;
}

static char *callee_text(Arena *arena, const CustomCallee *callee) {
    SCRATCH_TEXT(text, arena->env);
    callee_print(&text, callee);
    return arena_string(arena, text_string(&text));
}

static Tjm__Attribute *attribute_message(Writer *writer, AttrKey key, const void *field) {
    Tjm__Attribute *message = NEW(writer, Tjm__Attribute, tjm__attribute);
    if (!message) return NULL;
    AttrKind kind = attr_table[key].kind;
    const Ints *ints = field;
    const Dims *dims = field;
    message->name = (char *)attr_table[key].name;
    message->has_integer = kind == ATTR_INT || kind == ATTR_BOOL;
    message->has_real = kind == ATTR_REAL;
    message->has_array = kind == ATTR_ARRAY;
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
        message->n_integers = (size_t)ints->count;
        message->integers = (int64_t *)ints->at;
        break;
    case ATTR_DIMS:
        if (!NEW_LIST(writer, message, dimensions, dims->count)) return NULL;
        for (int i = 0; i < dims->count; i++)
            message->dimensions[i] = dimension_message(writer, dims->at[i]);
        break;
    }
    return message;
}

static Tjm__Block *block_message(Writer *writer, const Block *block);

static Tjm__Node *node_message(Writer *writer, const Node *node) {
    int attribute_count = 0;
    for (AttrKey key = 0; key < ATTR_KEY_COUNT; key++)
        attribute_count += attr_present(node->attrs, key);
    Tjm__Node *message = NEW(writer, Tjm__Node, tjm__node);
    if (!message || !NEW_LIST(writer, message, inputs, node->input_count) ||
        !NEW_LIST(writer, message, attributes, attribute_count) ||
        !NEW_LIST(writer, message, blocks, node->block_count) ||
        !NEW_LIST(writer, message, results, node->result_count))
        return NULL;
    message->op = (char *)op_name(node->op);
    message->place = (char *)node->origin.place;
    message->module = (char *)node->origin.module;
    for (int i = 0; i < node->input_count; i++)
        message->inputs[i] = writer->numbers[node->inputs[i]->id];
    Tjm__Attribute **attribute = message->attributes;
    for (AttrKey key = 0; key < ATTR_KEY_COUNT; key++)
        if (attr_present(node->attrs, key))
            *attribute++ = attribute_message(writer, key, attr_field(node->attrs, key));
    for (int i = 0; i < node->block_count; i++)
        message->blocks[i] = block_message(writer, node->blocks[i]);
    for (int i = 0; i < node->result_count; i++)
        message->results[i] = define_value(writer, node->results[i], node->results[i]->name);
    return message;
}

static Tjm__Block *block_message(Writer *writer, const Block *block) {
    int node_count = 0;
    for (const Node *node = block->first; node; node = node->next)
        node_count++;
    Tjm__Block *message = NEW(writer, Tjm__Block, tjm__block);
    if (!message || !NEW_LIST(writer, message, parameters, block->parameters.count) ||
        !NEW_LIST(writer, message, nodes, node_count) ||
        !NEW_LIST(writer, message, results, block->results.count))
        return NULL;
    for (int i = 0; i < block->parameters.count; i++) {
        const Value *parameter = block->parameters.at[i];
        bool named_by_port = !block->owner;
        message->parameters[i] = define_value(writer, parameter, named_by_port ? NULL : parameter->name);
    }
    Tjm__Node **next = message->nodes;
    for (const Node *node = block->first; node; node = node->next)
        *next++ = node_message(writer, node);
    for (int i = 0; i < block->results.count; i++)
        message->results[i] = writer->numbers[block->results.at[i]->id];
    return message;
}

static Tjm__Port *port_message(Writer *writer, Port port) {
    Tjm__Port *message = NEW(writer, Tjm__Port, tjm__port);
    if (!message) return NULL;
    message->kind = (char *)port_kind_name(port.kind);
    message->name = (char *)port.name;
    return message;
}

static Tjm__Graph *graph_message(Writer *writer, const Graph *graph) {
    writer->numbers = ARENA_NEW(&writer->arena, uint32_t, (size_t)graph->value_count);
    writer->value_count = 0;
    Tjm__Graph *message = NEW(writer, Tjm__Graph, tjm__graph);
    if (!writer->numbers || !message || !NEW_LIST(writer, message, inputs, graph->inputs.count) ||
        !NEW_LIST(writer, message, outputs, graph->outputs.count))
        return NULL;
    message->name = (char *)graph->name;
    for (int i = 0; i < graph->inputs.count; i++)
        message->inputs[i] = port_message(writer, graph->inputs.at[i]);
    for (int i = 0; i < graph->outputs.count; i++)
        message->outputs[i] = port_message(writer, graph->outputs.at[i]);
    message->body = block_message(writer, graph->body);
    return message;
}

static Tjm__Weight *weight_message(Writer *writer, const Weight *weight) {
    Tjm__Weight *message = NEW(writer, Tjm__Weight, tjm__weight);
    if (!message) return NULL;
    const Array *data = weight->data;
    message->name = (char *)weight->name;
    message->kind = (char *)port_kind_name(weight->kind);
    message->type = type_message(writer, &weight->type);
    message->has_array = data != NULL;
    if (data) message->array = add_array(writer, data, hash_bytes(data->data, array_bytes(data)));
    message->n_aliases = (size_t)weight->aliases.count;
    message->aliases = (char **)weight->aliases.at;
    return message;
}

static Tjm__Property *property_message(Writer *writer, Property property) {
    Tjm__Property *message = NEW(writer, Tjm__Property, tjm__property);
    if (!message) return NULL;
    message->key = (char *)property.key;
    message->value = (char *)property.value;
    return message;
}

static bool pack_manifest(Writer *writer, const Model *model, Text *packed) {
    Tjm__Manifest manifest = TJM__MANIFEST__INIT;
    if (!NEW_LIST(writer, &manifest, properties, model->properties.count) ||
        !NEW_LIST(writer, &manifest, graphs, model->graphs.count) ||
        !NEW_LIST(writer, &manifest, weights, model->weights.count))
        return false;
    for (int i = 0; i < model->properties.count; i++)
        manifest.properties[i] = property_message(writer, model->properties.at[i]);
    for (int i = 0; i < model->graphs.count; i++)
        manifest.graphs[i] = graph_message(writer, model->graphs.at[i]);
    for (int i = 0; i < model->weights.count; i++)
        manifest.weights[i] = weight_message(writer, model->weights.at[i]);
    manifest.n_arrays = (size_t)writer->entries.count;
    manifest.arrays = writer->entries.at;
    if (!env_failed(packed->env)) wire_put_message(packed, &manifest);
    return !env_failed(packed->env);
}

static void write_parts(FileWriter *file, const Writer *writer, const Text *manifest) {
    uint64_t data_start = tjm_aligned(sizeof(TjmHeader) + manifest->length);
    TjmHeader header = {.version = TJM_VERSION,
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
        file_write(file, writer->arrays.at[i]->data, array_bytes(writer->arrays.at[i]));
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
