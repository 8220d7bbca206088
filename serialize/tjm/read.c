/* Reading .tjm. Checksums catch damage but prove nothing about the writer, so everything is also checked. */
#include "serialize/tjm/tjm.h"

#include "serialize/reading/reading.h"
#include "serialize/reading/wire.h"
#include "serialize/tjir/callee.h"
#include "serialize/tjir/literals.h"
#include "serialize/tjm/layout.h"
#include "serialize/tjm/tjm.pb-c.h"

#include <inttypes.h>
#include <string.h>

typedef struct Reader {
    Env *env;
    Arena scratch;
    Arena dimensions; /* apart from the manifest, to be held to the budget */
    uint64_t version, budget;
    const CustomOps *custom_ops;
    Model *model;
    VEC(Array *) arrays;
    /* For the graph that is being read: */
    Graph *graph;
    ValueVec values;
} Reader;

static Label shown(const char *name) {
    return span_label((Span){name, strlen(name)});
}

static bool fail_unknown(Reader *reader, const char *what, const char *name) {
    return env_fail(reader->env, TJ_ERROR_UNSUPPORTED, "tracejit %s has no %s `%s`; a later release may",
                    tj_version(), what, shown(name).text);
}

/* ---- The container */

static bool read_header(Env *env, const Blob *blob, TjmHeader *header) {
    if (blob->size < sizeof *header)
        return env_fail(env, TJ_ERROR_FORMAT, "the file is cut short within its .tjm header, at %zu bytes",
                        blob->size);
    memcpy(header, blob->bytes, sizeof *header);
    if (memcmp(header->magic, TJM_MAGIC, sizeof header->magic) != 0 ||
        header->checksum != tjm_header_checksum(header))
        return env_fail(env, TJ_ERROR_FORMAT, "the .tjm header is damaged");
    if (header->version < 1 || header->version > TJM_VERSION)
        return env_fail(env, TJ_ERROR_UNSUPPORTED,
                        "this is .tjm version %" PRIu64 ", and tracejit %s reads up to version %d",
                        header->version, tj_version(), TJM_VERSION);
    if (header->file_size != blob->size)
        return env_fail(
            env, TJ_ERROR_FORMAT, "the file is %s: it has %zu bytes and was written with %" PRIu64,
            blob->size < header->file_size ? "cut short" : "too long", blob->size, header->file_size);
    if (header->manifest_size > blob->size - sizeof *header ||
        header->manifest_checksum != hash_bytes(blob->bytes + sizeof *header, header->manifest_size))
        return env_fail(env, TJ_ERROR_FORMAT, "the manifest is damaged: its checksum is wrong");
    return true;
}

static bool skip_padding(Env *env, const Blob *blob, uint64_t *offset) {
    for (; *offset % TJM_ALIGNMENT != 0; ++*offset)
        if (*offset == blob->size || blob->bytes[*offset] != 0)
            return env_fail(env, TJ_ERROR_FORMAT, "the padding at byte %" PRIu64 " is damaged", *offset);
    return true;
}

static bool read_dtype(Reader *reader, const char *name, tj_dtype *dtype) {
    *dtype = tj_dtype_named(name);
    return *dtype != TJ_DTYPE_DEFAULT || fail_unknown(reader, "dtype", name);
}

static bool read_mode(Reader *reader, const char *spelling, Mode *mode) {
    *mode = mode_named(spelling);
    return *mode != MODE_NONE || fail_unknown(reader, "mode", spelling);
}

static Array *unpaired(Env *env, tj_dtype dtype, const Tjm__Array *entry, const uint8_t *pairs) {
    Array *array = array_new(env, dtype, (int)entry->n_shape, entry->shape);
    for (int64_t i = 0; array && i < array->count; i++)
        ((uint8_t *)array->data)[i] = pairs[i / 2] >> i % 2 * 4 & 0xf;
    return array;
}

static bool read_array(Reader *reader, const Tjm__Array *entry, Blob *blob, uint64_t data_start,
                       uint64_t *offset) {
    Env *env = reader->env;
    tj_dtype dtype;
    int64_t count;
    if (!read_dtype(reader, entry->dtype, &dtype) ||
        !shape_count(env, (int)entry->n_shape, entry->shape, &count))
        return false;
    bool has_pairs = tjm_pairs_elements(reader->version, dtype);
    uint64_t size = has_pairs ? (uint64_t)ceil_div(count, 2) : (uint64_t)count * tj_dtype_size(dtype);
    if (entry->offset != *offset - data_start || size > blob->size - *offset)
        return env_fail(env, TJ_ERROR_FORMAT, "its data is not where it belongs");
    const uint8_t *data = blob->bytes + *offset;
    if (hash_bytes(data, size) != entry->checksum)
        return env_fail(env, TJ_ERROR_FORMAT,
                        "the %" PRIu64 " bytes from byte %" PRIu64 " are damaged: their checksum is wrong",
                        size, *offset);
    if (has_pairs && count % 2 && data[size - 1] >> 4)
        return env_fail(env, TJ_ERROR_FORMAT, "bits follow its last element");
    *offset += size;
    Array *array = arena_adopt(&reader->scratch, has_pairs ? unpaired(env, dtype, entry, data)
                                                           : array_in_blob(env, dtype, (int)entry->n_shape,
                                                                           entry->shape, blob, data));
    return array && VEC_PUSH(&reader->scratch, &reader->arrays, array) && check_element_codes(env, array);
}

static bool locate_array(Env *env, const Tjm__Manifest *manifest, size_t place) {
    for (size_t i = 0; i < manifest->n_weights; i++)
        if (manifest->weights[i]->has_array && manifest->weights[i]->array == place)
            return env_locate(env, "weight \"%s\"", manifest->weights[i]->name);
    return env_locate(env, "array %zu", place);
}

static bool read_arrays(Reader *reader, const Tjm__Manifest *manifest, Blob *blob, uint64_t offset) {
    if (!skip_padding(reader->env, blob, &offset)) return false;
    uint64_t data_start = offset;
    for (size_t i = 0; i < manifest->n_arrays; i++) {
        if (!skip_padding(reader->env, blob, &offset)) return false;
        if (!read_array(reader, manifest->arrays[i], blob, data_start, &offset))
            return locate_array(reader->env, manifest, i);
    }
    return offset == blob->size || env_fail(reader->env, TJ_ERROR_FORMAT, "bytes follow the last array");
}

/* ---- The manifest */

static Array *array_at(Reader *reader, uint32_t place) {
    if (place < (uint32_t)reader->arrays.count) return reader->arrays.at[place];
    return env_fail_null(reader->env, TJ_ERROR_FORMAT, "there is no array %" PRIu32, place);
}

static Value *value_at(Reader *reader, uint32_t number) {
    if (number < (uint32_t)reader->values.count) return reader->values.at[number];
    return env_fail_null(reader->env, TJ_ERROR_FORMAT, "value %" PRIu32 " is used before it is defined",
                         number);
}

static bool read_dimensions(Reader *reader, Tjm__Dimension *const *messages, size_t count, Dim *dims) {
    for (size_t i = 0; i < count; i++) {
        const char *expression = messages[i]->expression;
        if (!expression == !messages[i]->has_constant)
            return env_fail(reader->env, TJ_ERROR_FORMAT, "a dimension must be a constant or an expression");
        dims[i] = dim_const(messages[i]->constant);
        if (!expression) continue;
        LiteralParser parser = {scanner_over(&reader->dimensions, expression, strlen(expression)),
                                reader->budget};
        if (!dim_parse(&parser, &dims[i]) ||
            (!scan_at_end(&parser.scanner) && !scan_expected(&parser.scanner, "an operator")))
            return env_locate(reader->env, "dimension `%s`", shown(expression).text);
    }
    return true;
}

static bool read_type(Reader *reader, const Tjm__Type *message, Type *type) {
    if (message->n_dimensions > TJ_MAX_RANK)
        return env_fail(reader->env, TJ_ERROR_LIMIT, "a tensor has at most %d axes", TJ_MAX_RANK);
    *type = (Type){.rank = (int)message->n_dimensions};
    return read_dtype(reader, message->dtype, &type->dtype) &&
           read_dimensions(reader, message->dimensions, message->n_dimensions, type->dims) &&
           check_type_extents(reader->env, type);
}

static bool read_kind(Reader *reader, const char *name, PortKind *kind) {
    for (*kind = PORT_ARGUMENT; *kind <= PORT_RANDOM; ++*kind)
        if (strcmp(name, port_kind_name(*kind)) == 0) return true;
    return fail_unknown(reader, "kind of state", name);
}

static bool read_callee(Reader *reader, const char *text, const CustomCallee **callee) {
    Scanner scanner = scanner_over(&reader->scratch, text, strlen(text));
    return (*callee = callee_parse(&scanner, reader->custom_ops)) &&
           (scan_at_end(&scanner) || scan_expected(&scanner, "the end"));
}

static bool read_attribute_value(Reader *reader, const Tjm__Attribute *message, AttrKind kind, void *field) {
    Dim *dims;
    switch (kind) {
    case ATTR_INT: *(int64_t *)field = message->integer; return message->has_integer;
    case ATTR_BOOL: *(bool *)field = message->integer != 0; return message->has_integer;
    case ATTR_REAL: *(double *)field = message->real; return message->has_real;
    case ATTR_DTYPE: return message->text && read_dtype(reader, message->text, field);
    case ATTR_MODE: return message->text && read_mode(reader, message->text, field);
    case ATTR_STRING: *(const char **)field = message->text; return message->text;
    case ATTR_INTS:
        *(Ints *)field = (Ints){message->integers, (int)message->n_integers};
        return message->n_integers;
    case ATTR_CALLEE: return message->text && read_callee(reader, message->text, field);
    case ATTR_ARRAY: return message->has_array && (*(Array **)field = array_at(reader, message->array));
    case ATTR_DIMS:
        dims = ARENA_NEW(&reader->scratch, Dim, message->n_dimensions);
        *(Dims *)field = (Dims){dims, (int)message->n_dimensions};
        return dims && message->n_dimensions &&
               read_dimensions(reader, message->dimensions, message->n_dimensions, dims);
    }
    return false;
}

static bool read_attrs(Reader *reader, const Tjm__Node *message, Attrs *attrs) {
    *attrs = no_attrs;
    for (size_t i = 0; i < message->n_attributes; i++) {
        const Tjm__Attribute *attribute = message->attributes[i];
        AttrKey key = attr_named(attribute->name);
        if (key == ATTR_KEY_COUNT) return fail_unknown(reader, "attribute", attribute->name);
        if (!read_attribute_value(reader, attribute, attr_table[key].kind, attr_field(attrs, key)))
            return env_fail(reader->env, TJ_ERROR_FORMAT, "attribute `%s` has no value of its kind",
                            attribute->name);
    }
    return true;
}

static bool define(Reader *reader, Value *value, const char *name) {
    return value && (!name || value_set_name(reader->graph, value, name)) &&
           VEC_PUSH(&reader->scratch, &reader->values, value);
}

static bool read_nodes(Reader *reader, const Tjm__Block *message, Block *block);

static Block *read_block(Reader *reader, const Tjm__Block *message, Block *outer) {
    Block *block = block_new(reader->graph, outer);
    if (!block) return NULL;
    for (size_t i = 0; i < message->n_parameters; i++) {
        Type type;
        if (!read_type(reader, message->parameters[i]->type, &type) ||
            !define(reader, block_add_parameter(reader->graph, block, &type), message->parameters[i]->name))
            return NULL;
    }
    if (!read_nodes(reader, message, block)) return NULL;
    for (size_t i = 0; i < message->n_results; i++)
        if (!block_add_result(reader->graph, block, value_at(reader, message->results[i]))) return NULL;
    return block;
}

static Node *make_node(Reader *reader, const Tjm__Node *message, Op op) {
    Attrs attrs;
    Value **inputs = ARENA_NEW(&reader->scratch, Value *, message->n_inputs);
    Type *types = ARENA_NEW(&reader->scratch, Type, message->n_results);
    if (!inputs || !types || !read_attrs(reader, message, &attrs)) return NULL;
    for (size_t i = 0; i < message->n_inputs; i++)
        if (!(inputs[i] = value_at(reader, message->inputs[i]))) return NULL;
    for (size_t i = 0; i < message->n_results; i++)
        if (!read_type(reader, message->results[i]->type, &types[i])) return NULL;
    return node_new(reader->graph, op, (Values){inputs, (int)message->n_inputs}, &attrs, types,
                    (int)message->n_results);
}

static bool read_node(Reader *reader, const Tjm__Node *message, Block *block) {
    Op op = op_named(message->op);
    if (op == OP_COUNT) return fail_unknown(reader, "op", message->op);
    Node *node = make_node(reader, message, op);
    if (!node) return env_locate(reader->env, "%s", message->op);
    if (message->n_blocks > (size_t)COUNT_OF(node->blocks))
        return env_fail(reader->env, TJ_ERROR_FORMAT, "%s: cannot have %zu blocks", message->op,
                        message->n_blocks);
    for (size_t i = 0; i < message->n_blocks; i++) {
        Block *inner = read_block(reader, message->blocks[i], block);
        if (!inner) return false;
        node_add_block(node, inner);
    }
    node->origin = (Origin){arena_string(&reader->graph->arena, message->place),
                            arena_string(&reader->graph->arena, message->module)};
    node_insert(block, NULL, node);
    for (int i = 0; i < node->result_count; i++)
        define(reader, node->results[i], message->results[i]->name);
    return !env_failed(reader->env);
}

static bool read_nodes(Reader *reader, const Tjm__Block *message, Block *block) {
    for (size_t i = 0; i < message->n_nodes; i++)
        if (!read_node(reader, message->nodes[i], block)) return false;
    return true;
}

static bool read_graph(Reader *reader, const Tjm__Graph *message) {
    const Tjm__Block *body = message->body;
    if (message->n_inputs != body->n_parameters || message->n_outputs != body->n_results)
        return env_fail(reader->env, TJ_ERROR_FORMAT, "its ports do not match its body");
    Graph *graph = reader->graph = graph_new(reader->env, message->name);
    reader->values.count = 0;
    if (!graph || !model_add_graph(reader->model, graph)) return false;
    PortKind kind;
    for (size_t i = 0; i < message->n_inputs; i++) {
        Type type;
        if (!read_kind(reader, message->inputs[i]->kind, &kind) ||
            !read_type(reader, body->parameters[i]->type, &type) ||
            !define(reader, graph_add_input(graph, kind, message->inputs[i]->name, &type), NULL))
            return false;
    }
    if (!read_nodes(reader, body, graph->body)) return false;
    for (size_t i = 0; i < message->n_outputs; i++)
        if (!read_kind(reader, message->outputs[i]->kind, &kind) ||
            !graph_add_output(graph, kind, message->outputs[i]->name, value_at(reader, body->results[i])))
            return false;
    return true;
}

static bool read_weight(Reader *reader, const Tjm__Weight *message) {
    PortKind kind;
    Type type;
    Array *data = message->has_array ? array_at(reader, message->array) : NULL;
    if (env_failed(reader->env) || !read_kind(reader, message->kind, &kind) ||
        !read_type(reader, message->type, &type))
        return false;
    if (kind == PORT_ARGUMENT) return env_fail(reader->env, TJ_ERROR_FORMAT, "an argument is no weight");
    Weight *weight = model_add_weight(reader->model, message->name, kind, &type, data);
    for (size_t i = 0; weight && i < message->n_aliases; i++)
        if (!model_add_alias(reader->model, weight, message->aliases[i])) return false;
    return weight;
}

static bool read_model(Reader *reader, const Tjm__Manifest *manifest) {
    reader->model = model_new(reader->env);
    if (!reader->model) return false;
    for (size_t i = 0; i < manifest->n_properties; i++)
        if (!model_set_property(reader->model, manifest->properties[i]->key, manifest->properties[i]->value))
            return false;
    for (size_t i = 0; i < manifest->n_weights; i++)
        if (!read_weight(reader, manifest->weights[i]))
            return env_locate(reader->env, "weight \"%s\"", manifest->weights[i]->name);
    for (size_t i = 0; i < manifest->n_graphs; i++)
        if (!read_graph(reader, manifest->graphs[i]))
            return env_locate(reader->env, "graph \"%s\"", manifest->graphs[i]->name);
    return model_verify(reader->env, reader->model);
}

Model *tjm_read(Env *env, Blob *blob, const CustomOps *custom_ops) {
    TjmHeader header = {0};
    if (!read_header(env, blob, &header)) return NULL;
    Reader reader = {env,
                     {.env = env},
                     {.env = env},
                     .version = header.version,
                     .budget = reading_budget(header.manifest_size),
                     .custom_ops = custom_ops};
    Bytes packed = {blob->bytes + sizeof header, header.manifest_size};
    const Tjm__Manifest *manifest = wire_unpack(&reader.scratch, &tjm__manifest__descriptor, packed, NULL);
    if (!manifest)
        env_locate(env, "the manifest");
    else if (read_arrays(&reader, manifest, blob, sizeof header + packed.size))
        read_model(&reader, manifest);
    arena_free(&reader.scratch);
    arena_free(&reader.dimensions);
    return finish_reading(env, reader.model);
}
