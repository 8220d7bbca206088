/* Names, nodes, attributes and constants of an ONNX graph. */
#include "serialize/onnx/export/emitter.h"

#include "support/hash.h"
#include "support/utf8.h"

#include <string.h>
#include <tracejit/custom.h>

enum {
    /* A larger constant is an initializer, so that it is streamed and can be external. */
    MOST_INLINE_BYTES = 1024,
};

static bool failed(const Emitter *emitter) {
    return env_failed(emitter->arena.env);
}

/* ---- Names */

/* `string` with every byte that is not UTF-8 spelled as %XX. */
static char *valid_utf8(Arena *arena, const char *string) {
    SCRATCH_TEXT(text, arena->env);
    while (*string) {
        int size = utf8_character_size(string);
        if (size)
            text_append(&text, string, (size_t)size);
        else
            text_format(&text, "%%%02X", (unsigned char)*string);
        string += size ? size : 1;
    }
    return arena_string(arena, text_string(&text));
}

bool tensor_name_is_taken(const Emitter *emitter, const char *name) {
    return map_get_string(&emitter->names, name) != NULL;
}

const char *claim_tensor_name(Emitter *emitter, const char *wanted) {
    char *stem = wanted ? valid_utf8(&emitter->arena, wanted) : NULL, *name = stem;
    while (name && (!*name || tensor_name_is_taken(emitter, name)))
        name = arena_format(&emitter->arena, "%s_%d", stem, ++emitter->serial);
    return name && map_put_string(&emitter->arena, &emitter->names, name, name) ? name : NULL;
}

/* "/layer1.0/Conv", after the module that the source node came from. */
static const char *name_in_module(Emitter *emitter, const char *stem) {
    if (!stem) return NULL;
    const char *module = emitter->source ? emitter->source->origin.module : NULL;
    bool nested = module && *module;
    return claim_tensor_name(
        emitter, arena_format(&emitter->arena, "%s%s/%s", nested ? "/" : "", nested ? module : "", stem));
}

const char *tensor_of(Emitter *emitter, const Value *value) {
    if (!value) return NULL;
    const Array *constant = value_as_array(value);
    return constant ? constant_tensor(emitter, constant) : emitter->tensors[value->id];
}

const char *define_tensor(Emitter *emitter, const Value *value) {
    const char **tensor = &emitter->tensors[value->id];
    if (!*tensor && value->name) *tensor = claim_tensor_name(emitter, value->name);
    if (!*tensor) *tensor = name_in_module(emitter, value->node ? op_name(value->node->op) : "carried");
    for (int axis = 0; axis < value->type.rank; axis++) {
        const char *symbol = dim_symbol_name(value->type.dims[axis]);
        if (symbol) bind_symbol(emitter, symbol, *tensor, &value->type, axis);
    }
    return *tensor;
}

static Onnx__TensorShapeProto *shape_message(Arena *arena, const Type *type) {
    VEC(Onnx__TensorShapeProto__Dimension *) dims = {0};
    for (int axis = 0; axis < type->rank; axis++) {
        Dim dim = type->dims[axis];
        char *name = NULL;
        if (!dim_is_const(dim))
            name = dim_symbol_name(dim) ? valid_utf8(arena, dim_symbol_name(dim)) : dim_string(arena, dim);
        VEC_PUSH(arena, &dims,
                 WIRE_NEW(arena, Onnx__TensorShapeProto__Dimension, onnx__tensor_shape_proto__dimension,
                          .has_dim_value = dim_is_const(dim), .dim_value = dim.constant, .dim_param = name));
    }
    return WIRE_NEW(arena, Onnx__TensorShapeProto, onnx__tensor_shape_proto, WIRE_LIST(dim, dims));
}

void describe(Emitter *emitter, InfoVec *infos, const char *name, const Type *type) {
    Arena *arena = &emitter->arena;
    if (failed(emitter)) return;
    Onnx__TypeProto__Tensor *tensor =
        WIRE_NEW(arena, Onnx__TypeProto__Tensor, onnx__type_proto__tensor, .has_elem_type = true,
                 .elem_type = onnx_element_type(type->dtype), .shape = shape_message(arena, type));
    Onnx__TypeProto *wrapper = WIRE_NEW(arena, Onnx__TypeProto, onnx__type_proto, .tensor_type = tensor);
    VEC_PUSH(
        arena, infos,
        WIRE_NEW(arena, Onnx__ValueInfoProto, onnx__value_info_proto, .name = (char *)name, .type = wrapper));
}

/* ---- Nodes */

const char *new_tensor(Emitter *emitter, const char *stem, const Type *type) {
    const char *name = name_in_module(emitter, stem);
    describe(emitter, &emitter->scope->intermediates, name, type);
    return name;
}

void put_node(Emitter *emitter, const char *op_type, Names inputs, Names outputs) {
    Arena *arena = &emitter->arena;
    while (inputs.count && !inputs.at[inputs.count - 1])
        inputs.count--;
    VEC(char *) reads = {0}, writes = {0};
    for (int i = 0; i < inputs.count && !failed(emitter); i++)
        VEC_PUSH(arena, &reads, (char *)onnx_string(inputs.at[i]));
    for (int i = 0; i < outputs.count && !failed(emitter); i++)
        VEC_PUSH(arena, &writes, (char *)outputs.at[i]);
    if (failed(emitter)) return;
    emitter->last = WIRE_NEW(arena, Onnx__NodeProto, onnx__node_proto, WIRE_LIST(input, reads),
                             WIRE_LIST(output, writes), .name = writes.at[0], .op_type = (char *)op_type);
    VEC_PUSH(arena, &emitter->scope->nodes, emitter->last);
}

const char *compute(Emitter *emitter, const char *op_type, Names inputs, Type type) {
    const char *output = new_tensor(emitter, op_type, &type);
    put_node(emitter, op_type, inputs, NAMES(output));
    return output;
}

const char *cast_tensor(Emitter *emitter, const char *x, Type type) {
    const char *output = compute(emitter, "Cast", NAMES(x), type);
    with_int(emitter, "to", onnx_element_type(type.dtype));
    return output;
}

const char *declare_result(Emitter *emitter, const Value *result) {
    bool is_output = emitter->tensors[result->id] != NULL;
    const char *name = define_tensor(emitter, result);
    if (!is_output) describe(emitter, &emitter->scope->intermediates, name, type_of(result));
    return name;
}

void conclude(Emitter *emitter, const char *op_type, Names inputs) {
    const Node *node = emitter->source;
    const char **outputs = ARENA_NEW(&emitter->arena, const char *, (size_t)node->result_count);
    for (int i = 0; outputs && i < node->result_count; i++)
        outputs[i] = declare_result(emitter, node->results[i]);
    put_node(emitter, op_type, inputs, (Names){outputs, node->result_count});
}

Names input_tensors(Emitter *emitter, const Node *node) {
    const char **inputs = ARENA_NEW(&emitter->arena, const char *, (size_t)node->input_count);
    for (int i = 0; inputs && i < node->input_count; i++)
        inputs[i] = tensor_of(emitter, node->inputs[i]);
    return (Names){inputs, inputs ? node->input_count : 0};
}

void conclude_plainly(Emitter *emitter, const Node *node) {
    conclude(emitter, export_rule(node->op)->name, input_tensors(emitter, node));
}

Onnx__OperatorSetIdProto *import_opset(Emitter *emitter, const char *domain) {
    for (int i = 0; i < emitter->opsets.count; i++)
        if (strcmp(emitter->opsets.at[i]->domain, domain) == 0) return emitter->opsets.at[i];
    Onnx__OperatorSetIdProto *opset =
        WIRE_NEW(&emitter->arena, Onnx__OperatorSetIdProto, onnx__operator_set_id_proto,
                 .domain = (char *)domain, .has_version = true);
    return opset && VEC_PUSH(&emitter->arena, &emitter->opsets, opset) ? opset : NULL;
}

void add_attribute(Emitter *emitter, const char *name, Onnx__AttributeProto attribute) {
    Onnx__NodeProto *node = emitter->last;
    if (failed(emitter)) return;
    attribute.base = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(&onnx__attribute_proto__descriptor);
    attribute.name = (char *)name;
    attribute.has_type = true;
    if (!node->attribute)
        node->attribute = ARENA_NEW(&emitter->arena, Onnx__AttributeProto *, TJ_MAX_OP_ATTRIBUTES);
    if (node->attribute) node->attribute[node->n_attribute++] = ARENA_KEEP(&emitter->arena, attribute);
}

void with_int(Emitter *emitter, const char *name, int64_t value) {
    add_attribute(emitter, name, ATTRIBUTE(INT, .has_i = true, .i = value));
}

void with_float(Emitter *emitter, const char *name, double value) {
    add_attribute(emitter, name, ATTRIBUTE(FLOAT, .has_f = true, .f = (float)value));
}

void with_string(Emitter *emitter, const char *name, const char *value) {
    add_attribute(emitter, name, ATTRIBUTE(STRING, .has_s = true, .s = {strlen(value), (uint8_t *)value}));
}

void with_ints(Emitter *emitter, const char *name, Ints values) {
    size_t count = (size_t)values.count;
    int64_t *kept = arena_copy(&emitter->arena, values.at, count, sizeof *kept);
    if (count) add_attribute(emitter, name, ATTRIBUTE(INTS, .n_ints = count, .ints = kept));
}

/* ---- Constants */

const char *recall(const Emitter *emitter, const void *key, size_t size) {
    const char *tensor = NULL;
    for (const Scope *scope = emitter->scope; scope && !tensor; scope = scope->outer)
        tensor = map_get(&scope->made, key, size);
    return tensor;
}

const char *remember(Emitter *emitter, const void *key, size_t size, const char *tensor) {
    return map_put(&emitter->arena, &emitter->scope->made, key, size, (void *)tensor) ? tensor : NULL;
}

static Onnx__TensorProto *tensor_message(Arena *arena, const Array *array) {
    size_t size = onnx_raw_size(array->dtype, array->count), rank = (size_t)array->rank;
    uint8_t *raw = arena_copy(arena, array->data, size, 1);
    if (raw && size < array_bytes(array)) onnx_pack_bits(array, raw);
    return WIRE_NEW(arena, Onnx__TensorProto, onnx__tensor_proto, .has_data_type = true,
                    .data_type = onnx_element_type(array->dtype), .n_dims = rank,
                    .dims = arena_copy(arena, array->shape, rank, sizeof *array->shape), .has_raw_data = true,
                    .raw_data = {size, raw});
}

/* Initializers belong to the main graph, where every block sees them. */
static const char *large_constant(Emitter *emitter, const Array *array) {
    Scope *main_scope = emitter->scope;
    while (main_scope->outer)
        main_scope = main_scope->outer;
    const char *name = map_get_pointer(&main_scope->made, array);
    if (name) return name;
    name = name_in_module(emitter, "constant");
    map_put_pointer(&emitter->arena, &main_scope->made, array, (void *)name);
    VEC_PUSH(&emitter->arena, &emitter->initializers, (Initializer){name, array->dtype, array});
    return name;
}

const char *constant_tensor(Emitter *emitter, const Array *array) {
    if (array_bytes(array) > MOST_INLINE_BYTES) return large_constant(emitter, array);
    Digest key[] = {digest_bytes(array->data, array_bytes(array)),
                    digest_bytes(array->shape, (size_t)array->rank * sizeof *array->shape),
                    {array->dtype, 0}};
    const char *name = recall(emitter, key, sizeof key);
    if (name) return name;
    name = compute(emitter, "Constant", (Names){0}, type_of_array(array));
    add_attribute(emitter, "value", ATTRIBUTE(TENSOR, .t = tensor_message(&emitter->arena, array)));
    return remember(emitter, key, sizeof key, name);
}

/* The array lives in the arena, since a large one is not written until the end. */
static const char *tensor_from(Emitter *emitter, tj_dtype dtype, int rank, int64_t count,
                               const void *elements) {
    Array *array = ARENA_NEW(&emitter->arena, Array, 1);
    void *data = arena_copy(&emitter->arena, elements, (size_t)count, tj_dtype_size(dtype));
    if (failed(emitter) || !array_borrow(array, emitter->arena.env, dtype, rank, &count, data)) return NULL;
    return constant_tensor(emitter, array);
}

const char *scalar_tensor(Emitter *emitter, tj_dtype dtype, double number) {
    uint64_t element;
    element_from_double(dtype, &element, 0, number);
    return tensor_from(emitter, dtype, 0, 1, &element);
}

const char *ints_tensor(Emitter *emitter, Ints ints) {
    return tensor_from(emitter, TJ_INT64, 1, ints.count, ints.at);
}

/* ---- Graphs */

void emit_nodes(Emitter *emitter, const Block *block) {
    const Node *outer = emitter->source;
    for (const Node *node = block->first; node && !failed(emitter); node = node->next) {
        const Rule *rule = export_rule(node->op);
        emitter->source = node;
        (rule->emit ? rule->emit : conclude_plainly)(emitter, node);
        if (rule->attributes) rule->attributes(emitter, node);
    }
    emitter->source = outer;
}

void put_output(Emitter *emitter, const char *name, const char *tensor, const Type *type) {
    if (name != tensor) put_node(emitter, "Identity", NAMES(tensor), NAMES(name));
    describe(emitter, &emitter->scope->outputs, name, type);
}

Onnx__GraphProto *close_scope(Emitter *emitter, const char *name) {
    const Scope *scope = emitter->scope;
    emitter->scope = scope->outer;
    return WIRE_NEW(&emitter->arena, Onnx__GraphProto, onnx__graph_proto,
                    .name = valid_utf8(&emitter->arena, name), WIRE_LIST(node, scope->nodes),
                    WIRE_LIST(input, scope->inputs), WIRE_LIST(output, scope->outputs),
                    WIRE_LIST(value_info, scope->intermediates));
}
