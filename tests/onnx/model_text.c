/* Parses the text of model_text.h into ONNX's messages. A mistake in the text fails the test. */
#include "tests/onnx/model_text.h"

#include "runtime/interpreter/interpreter.h"
#include "serialize/onnx/schema.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_ITEMS = 64 };

typedef struct Parser {
    Arena arena;
    const char *rest;
    Onnx__ModelProto *model;
} Parser;

static void *new_message(Parser *p, const ProtobufCMessageDescriptor *descriptor) {
    void *message = arena_alloc(&p->arena, 1, descriptor->sizeof_message);
    protobuf_c_message_init(descriptor, message);
    return message;
}

#define NEW(p, name) new_message(p, &onnx__##name##__descriptor)

/* Room doubles, so a list is full when its length is a power of two. */
static void *room_for_one_more(Parser *p, void *items, size_t count, size_t item_size) {
    if (count & (count - 1)) return items;
    void *room = arena_alloc(&p->arena, count ? 2 * count : 1, item_size);
    return count ? memcpy(room, items, count * item_size) : room;
}

#define APPEND(p, message, field, item)                                                          \
    ((message)->field =                                                                          \
         room_for_one_more(p, (message)->field, (message)->n_##field, sizeof *(message)->field), \
     (message)->field[(message)->n_##field++] = (item))

static char *next_word(Parser *p) {
    p->rest += strspn(p->rest, " \n");
    size_t length = strcspn(p->rest, " \n");
    p->rest += length;
    return arena_substring(&p->arena, p->rest - length, length);
}

static bool skip_word(Parser *p, const char *word) {
    const char *before = p->rest;
    if (strcmp(next_word(p), word) == 0) return true;
    p->rest = before;
    return false;
}

static char *unless_empty(char *list) {
    return *list ? list : NULL;
}

static Onnx__TypeProto *parse_type(Parser *p, char *word) {
    Onnx__TypeProto *type = NEW(p, type_proto);
    Onnx__TypeProto__Tensor *tensor = type->tensor_type = NEW(p, type_proto__tensor);
    tensor->has_elem_type = true;
    tensor->elem_type = onnx_element_type(tj_dtype_named(strsep(&word, "[")));
    if (!word) return type;
    tensor->shape = NEW(p, tensor_shape_proto);
    for (char *list = unless_empty(strsep(&word, "]")), *item; (item = strsep(&list, ","));) {
        Onnx__TensorShapeProto__Dimension *dimension = NEW(p, tensor_shape_proto__dimension);
        char *end;
        dimension->dim_value = strtoll(item, &end, 10);
        dimension->has_dim_value = !*end;
        if (*end) dimension->dim_param = item;
        APPEND(p, tensor->shape, dim, dimension);
    }
    return type;
}

static Onnx__ValueInfoProto *parse_port(Parser *p) {
    Onnx__ValueInfoProto *port = NEW(p, value_info_proto);
    port->name = next_word(p);
    if (p->rest[strspn(p->rest, " ")] != ';') port->type = parse_type(p, next_word(p));
    return port;
}

static void add_entry(Parser *p, Onnx__TensorProto *tensor, char *key) {
    Onnx__StringStringEntryProto *entry = NEW(p, string_string_entry_proto);
    entry->key = key;
    entry->value = next_word(p);
    APPEND(p, tensor, external_data, entry);
}

static Onnx__TensorProto *parse_tensor(Parser *p, bool external) {
    Onnx__TensorProto *tensor = NEW(p, tensor_proto);
    tensor->name = next_word(p);
    const Onnx__TypeProto__Tensor *type = parse_type(p, next_word(p))->tensor_type;
    tensor->has_data_type = true;
    tensor->data_type = type->elem_type;
    for (size_t axis = 0; axis < type->shape->n_dim; axis++)
        APPEND(p, tensor, dims, type->shape->dim[axis]->dim_value);
    if (external) {
        tensor->has_data_location = true;
        tensor->data_location = ONNX_DATA_EXTERNAL;
        add_entry(p, tensor, "location");
        add_entry(p, tensor, "offset");
        return tensor;
    }
    tj_dtype dtype;
    assert_true(onnx_dtype(p->arena.env, type->elem_type, &dtype));
    char *list = next_word(p);
    tensor->has_raw_data = true;
    tensor->raw_data.data = arena_alloc(&p->arena, strlen(list), sizeof(double));
    for (int64_t count = 0; list; count++, tensor->raw_data.len += tj_dtype_size(dtype))
        element_from_double(dtype, tensor->raw_data.data, count, strtod(strsep(&list, ","), NULL));
    return tensor;
}

static Onnx__GraphProto *parse_graph(Parser *p);

static void parse_numbers(Parser *p, Onnx__AttributeProto *attribute, char *text) {
    bool real = strchr(text, '.'), is_list = *text == '[';
    for (char *list = text + is_list, *item; (item = strsep(&list, ","));)
        if (is_list && real)
            APPEND(p, attribute, floats, strtof(item, NULL));
        else if (is_list)
            APPEND(p, attribute, ints, strtoll(item, NULL, 10));
    attribute->f = strtof(text, NULL);
    attribute->i = strtoll(text, NULL, 10);
    attribute->has_f = real && !is_list;
    attribute->has_i = !real && !is_list;
    attribute->type = is_list ? (real ? ONNX_ATTRIBUTE_FLOATS : ONNX_ATTRIBUTE_INTS)
                      : real  ? ONNX_ATTRIBUTE_FLOAT
                              : ONNX_ATTRIBUTE_INT;
}

static Onnx__AttributeProto *parse_attribute(Parser *p) {
    Onnx__AttributeProto *attribute = NEW(p, attribute_proto);
    char *value = next_word(p);
    attribute->name = strsep(&value, "=");
    attribute->has_type = true;
    assert_non_null(value);
    if (*value == '@') {
        attribute->ref_attr_name = value + 1;
    } else if (*value == '{') {
        attribute->type = ONNX_ATTRIBUTE_GRAPH;
        attribute->g = parse_graph(p);
    } else if (value[0] == '[' && value[1] == '\'') {
        attribute->type = ONNX_ATTRIBUTE_STRINGS;
        for (char *list = value + 1, *item; (item = strsep(&list, ","));)
            APPEND(p, attribute, strings,
                   ((ProtobufCBinaryData){strcspn(item + 1, "'"), (uint8_t *)item + 1}));
    } else if (*value == '\'') {
        attribute->type = ONNX_ATTRIBUTE_STRING;
        attribute->has_s = true;
        attribute->s = (ProtobufCBinaryData){strlen(value) - 2, (uint8_t *)value + 1};
    } else {
        parse_numbers(p, attribute, value);
    }
    return attribute;
}

static void import_domain(Parser *p, char *domain, int version) {
    for (size_t i = 0; i < p->model->n_opset_import; i++)
        if (strcmp(p->model->opset_import[i]->domain, domain) == 0) return;
    Onnx__OperatorSetIdProto *opset = NEW(p, operator_set_id_proto);
    opset->domain = domain;
    opset->has_version = true;
    opset->version = version;
    APPEND(p, p->model, opset_import, opset);
}

/* Up to its outputs. */
static Onnx__NodeProto *parse_call(Parser *p) {
    Onnx__NodeProto *node = NEW(p, node_proto);
    char *dot = strrchr(node->op_type = next_word(p), '.');
    if (dot) {
        *dot = '\0';
        import_domain(p, node->domain = node->op_type, 1);
        node->op_type = dot + 1;
    }
    if (!skip_word(p, "->")) {
        for (char *list = next_word(p); list;)
            APPEND(p, node, input, strsep(&list, ","));
        assert_true(skip_word(p, "->"));
    }
    for (char *list = next_word(p); list;)
        APPEND(p, node, output, strsep(&list, ","));
    return node;
}

static Onnx__FunctionProto *parse_function(Parser *p) {
    Onnx__FunctionProto *function = NEW(p, function_proto);
    const Onnx__NodeProto *head = parse_call(p);
    while (!skip_word(p, "{"))
        APPEND(p, function, attribute_proto, parse_attribute(p));
    const Onnx__GraphProto *body = parse_graph(p);
    function->name = head->op_type;
    function->domain = head->domain;
    function->n_input = head->n_input;
    function->input = head->input;
    function->n_output = head->n_output;
    function->output = head->output;
    function->n_node = body->n_node;
    function->node = body->node;
    return function;
}

static void parse_statement(Parser *p, Onnx__GraphProto *graph) {
    if (skip_word(p, "input")) {
        APPEND(p, graph, input, parse_port(p));
    } else if (skip_word(p, "output")) {
        APPEND(p, graph, output, parse_port(p));
    } else if (skip_word(p, "weight")) {
        APPEND(p, graph, initializer, parse_tensor(p, false));
    } else if (skip_word(p, "external")) {
        APPEND(p, graph, initializer, parse_tensor(p, true));
    } else if (skip_word(p, "function")) {
        APPEND(p, p->model, functions, parse_function(p));
    } else {
        Onnx__NodeProto *node = parse_call(p);
        while (p->rest[strspn(p->rest, " ")] != ';')
            APPEND(p, node, attribute, parse_attribute(p));
        APPEND(p, graph, node, node);
    }
    assert_true(skip_word(p, ";"));
}

static Onnx__GraphProto *parse_graph(Parser *p) {
    Onnx__GraphProto *graph = NEW(p, graph_proto);
    while (!skip_word(p, "}") && !skip_word(p, ""))
        parse_statement(p, graph);
    return graph;
}

Blob *onnx_from_text(Env *env, int opset, const char *text) {
    Parser p = {{.env = env}, text};
    p.model = NEW(&p, model_proto);
    p.model->has_ir_version = true;
    p.model->ir_version = 10;
    import_domain(&p, "", opset);
    p.model->graph = parse_graph(&p);
    Text bytes = {.env = env};
    wire_put_message(&bytes, p.model);
    Blob *blob = blob_copy(env, bytes.bytes, bytes.length);
    text_free(&bytes);
    arena_free(&p.arena);
    assert_ok(env, blob);
    return blob;
}

/* ---- Running */

Model *import_text(Env *env, int opset, const char *text, const char *const *examples, ImportReport *report) {
    ImportArgument arguments[MOST_ITEMS] = {{0}};
    ImportOptions options = {arguments, 0, interpret_op};
    for (; examples && examples[options.argument_count]; options.argument_count++)
        arguments[options.argument_count].example = parsed_array(env, examples[options.argument_count]);
    Blob *blob = onnx_from_text(env, opset, text);
    TestPath path = scratch_path("model.onnx");
    SCRATCH_ARENA(scratch, env);
    ExternalFiles external = {&scratch, path.text};
    Model *model = onnx_import(env, blob, &external, &options, report);
    blob_release(blob);
    for (int i = 0; i < options.argument_count; i++)
        array_release(arguments[i].example);
    return model;
}

Array *run_imported(Env *env, const Model *model, const char *const *arguments, int index) {
    const Graph *graph = model->graphs.at[0];
    Array *inputs[MOST_ITEMS], *outputs[MOST_ITEMS] = {0};
    for (int i = 0; i < graph->inputs.count; i++) {
        const Port *port = &graph->inputs.at[i];
        inputs[i] = port->kind == PORT_ARGUMENT ? parsed_array(env, arguments[i])
                    : port->kind == PORT_RANDOM ? parsed_array(env, "u64[2] [7, 0]")
                                                : array_retain(model_weight(model, port->name)->data);
    }
    interpret_graph(env, graph, &(Call){inputs, outputs}, NULL);
    for (int i = 0; i < graph->inputs.count; i++)
        array_release(inputs[i]);
    for (int i = 0; i < graph->outputs.count; i++)
        if (i != index) array_release(outputs[i]);
    return outputs[index];
}

static void check_outputs(Env *env, const Model *model, const char *const *arguments,
                          const char *const *expected, const char *file, int line) {
    for (int i = 0; expected[i]; i++) {
        Array *wanted = parsed_array(env, expected[i]), *actual = run_imported(env, model, arguments, i);
        check_ok(env, actual, file, line);
        check_arrays(wanted, actual, (Tolerance){dtype_is(wanted->dtype, DTYPE_FLOAT) ? 1e-6 : 0, 0}, file,
                     line);
        array_release(wanted);
        array_release(actual);
    }
}

void check_computes(Env *env, int opset, const char *text, const char *const *arguments,
                    const char *const *expected, const char *file, int line) {
    ImportReport report;
    Model *model = import_text(env, opset, text, NULL, &report);
    if (model) array_release(run_imported(env, model, arguments, 0));
    if (report.needs_examples || (report.used_examples && env->error.status == TJ_ERROR_GUARD)) {
        env_clear(env);
        model_free(model);
        model = import_text(env, opset, text, arguments, NULL);
    }
    check_ok(env, !env_failed(env), file, line);
    check_outputs(env, model, arguments, expected, file, line);
    check_ok(env, graph_optimize(model->graphs.at[0], &(PassOptions){interpret_op, .verify = true}), file,
             line);
    check_outputs(env, model, arguments, expected, file, line);
    model_free(model);
}
