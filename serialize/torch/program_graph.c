/* Reads a graph of an exported program: its values, its nodes and their arguments. */
#include "serialize/torch/program_reader.h"
#include "serialize/torch/torch_types.h"

#include <string.h>

enum { STRIDED_LAYOUT = 7 };

typedef struct GraphReader {
    ProgramReader *reader;
    ExportedGraph *graph;
    Map tensor_types, int_sizes; /* what the graph records, by name */
    Map values;
    bool defining; /* the arguments that are being read give values their names */
} GraphReader;

/* ---- Types */

/* The schema has numbers of its own, which follow ATen's only at first. */
static tj_dtype read_dtype(ProgramReader *reader, const Json *json) {
    static const int64_t later[][2] = {{13, 15}, {28, 27}, {29, 24}, {30, 23}, {34, 28}, {35, 29}};
    int64_t number = need_int(reader, json), code = number >= 1 && number <= 12 ? number - 1 : -1;
    for (int i = 0; i < COUNT_OF(later); i++)
        if (later[i][0] == number) code = later[i][1];
    tj_dtype dtype = torch_dtype_of_code(code);
    if (!dtype)
        env_fail(reader->env, TJ_ERROR_UNSUPPORTED, "the schema's scalar type %lld is not supported",
                 (long long)number);
    return dtype;
}

static void check_layout(ProgramReader *reader, const Json *json) {
    if (json && need_int(reader, json) != STRIDED_LAYOUT)
        env_fail(reader->env, TJ_ERROR_UNSUPPORTED, "only the layout torch.strided is supported");
}

static ExportedSize read_size(ProgramReader *reader, const Json *json) {
    const Json *variant = need_variant(reader, json);
    if (!variant) return (ExportedSize){0};
    if (span_is(variant->text, "as_int")) return (ExportedSize){NULL, need_int(reader, variant->first)};
    const Json *hint = member_if_any(member_if_any(variant->first, "hint"), "as_int");
    const char *formula = need_string(reader, need_member(reader, variant->first, "expr_str", JSON_STRING));
    return (ExportedSize){formula, hint ? need_int(reader, hint) : -1};
}

static ExportedSize *read_sizes(ProgramReader *reader, const Json *list) {
    ExportedSize *sizes = ARENA_NEW(&reader->program->arena, ExportedSize, count_of(list)), *next = sizes;
    for (const Json *item = first_of(list); sizes && item; item = item->next, next++) {
        *next = read_size(reader, item);
        if (!next->formula && next->value < 0) refuse_json(reader, item, "a size that is not negative");
    }
    return sizes;
}

const ExportedType *read_exported_type(ProgramReader *reader, const Json *json) {
    const Json *sizes = need_member(reader, json, "sizes", JSON_LIST);
    const Json *strides = member_if_any(json, "strides"), *offset = member_if_any(json, "storage_offset");
    ExportedType type = {read_dtype(reader, need_member(reader, json, "dtype", JSON_WORD)), count_of(sizes)};
    check_layout(reader, member_if_any(json, "layout"));
    if (type.rank > TJ_MAX_RANK)
        env_fail(reader->env, TJ_ERROR_LIMIT, "a tensor may have %d axes, not %d", TJ_MAX_RANK, type.rank);
    if (strides && count_of(strides) != type.rank) refuse_json(reader, strides, "a stride for each axis");
    if (env_failed(reader->env)) return NULL;
    type.sizes = read_sizes(reader, sizes);
    if (strides) type.strides = read_sizes(reader, strides);
    const Json *trained = member_if_any(json, "requires_grad");
    type.is_frozen = trained && !need_bool(reader, trained);
    if (offset) type.offset = read_size(reader, offset).value;
    return env_failed(reader->env) ? NULL : ARENA_KEEP(&reader->program->arena, type);
}

/* ---- Values */

static ExportedValue *define_value(GraphReader *g, const char *name, ExportedKind kind) {
    ProgramReader *reader = g->reader;
    int index = g->graph->value_count++;
    ExportedValue *value =
        ARENA_KEEP(&reader->program->arena, (ExportedValue){name, kind, index, .size.value = -1});
    if (!value) return NULL;
    const Json *type = kind == EXPORTED_TENSOR ? map_get_pointer(&g->tensor_types, name) : NULL;
    const Json *size = kind == EXPORTED_INT ? map_get_pointer(&g->int_sizes, name) : NULL;
    if (type) value->type = read_exported_type(reader, type);
    if (size) value->size = read_size(reader, size);
    if (env_failed(reader->env)) env_locate(reader->env, "\"%.200s\"", name);
    return map_put_pointer(reader->scratch, &g->values, name, value) ? value : NULL;
}

static ExportedArgument read_value(GraphReader *g, const Json *json, ExportedKind kind) {
    const char *name = need_string(g->reader, json);
    if (env_failed(g->reader->env)) return (ExportedArgument){0};
    ExportedValue *value = g->defining ? define_value(g, name, kind) : map_get_pointer(&g->values, name);
    if (value && !g->defining) value->is_read = true;
    if (value) return (ExportedArgument){ARGUMENT_VALUE, .value = value};
    env_fail(g->reader->env, TJ_ERROR_FORMAT, "\"%.200s\" is used before it is defined", name);
    return (ExportedArgument){0};
}

/* ---- Arguments. Each function reads what follows one key of the schema's unions. */

typedef ExportedArgument (*ReadArgument)(GraphReader *g, const Json *json);

static ExportedArgument read_argument(GraphReader *g, const Json *json);

static ExportedArguments read_each(GraphReader *g, const Json *list, ReadArgument read) {
    if (!list || list->kind != JSON_LIST) refuse_json(g->reader, list, "a list");
    ExportedArguments all = {ARENA_NEW(&g->reader->program->arena, ExportedArgument, count_of(list))};
    for (const Json *item = first_of(list); item && !env_failed(g->reader->env); item = item->next)
        all.at[all.count++] = read(g, item);
    return all;
}

static ExportedArgument read_list(GraphReader *g, const Json *list, ReadArgument read) {
    return (ExportedArgument){ARGUMENT_LIST, .items = read_each(g, list, read)};
}

static ExportedArgument read_none(GraphReader *g, const Json *json) {
    (void)g, (void)json;
    return (ExportedArgument){ARGUMENT_NONE};
}

static ExportedArgument read_bool(GraphReader *g, const Json *json) {
    return (ExportedArgument){ARGUMENT_BOOL, .integer = need_bool(g->reader, json)};
}

static ExportedArgument read_int(GraphReader *g, const Json *json) {
    return (ExportedArgument){ARGUMENT_INT, .integer = need_int(g->reader, json)};
}

static ExportedArgument read_float(GraphReader *g, const Json *json) {
    return (ExportedArgument){ARGUMENT_FLOAT, .real = need_real(g->reader, json)};
}

static ExportedArgument read_complex(GraphReader *g, const Json *json) {
    ExportedArgument parts[] = {read_float(g, member_if_any(json, "real")),
                                read_float(g, member_if_any(json, "imag"))};
    return (ExportedArgument){ARGUMENT_COMPLEX, .items = {ARENA_KEEP(&g->reader->program->arena, parts), 2}};
}

static ExportedArgument read_string(GraphReader *g, const Json *json) {
    return (ExportedArgument){ARGUMENT_STRING, .text = need_string(g->reader, json)};
}

static ExportedArgument read_tensor(GraphReader *g, const Json *json) {
    return read_value(g, need_member(g->reader, json, "name", JSON_STRING), EXPORTED_TENSOR);
}

static ExportedArgument read_symbolic(GraphReader *g, const Json *json, ExportedKind kind) {
    const Json *name = member_if_any(json, "as_name");
    return name ? read_value(g, name, kind) : read_argument(g, json);
}

static ExportedArgument read_sym_int(GraphReader *g, const Json *json) {
    return read_symbolic(g, json, EXPORTED_INT);
}

static ExportedArgument read_sym_bool(GraphReader *g, const Json *json) {
    return read_symbolic(g, json, EXPORTED_BOOL);
}

static ExportedArgument read_sym_float(GraphReader *g, const Json *json) {
    return read_symbolic(g, json, EXPORTED_FLOAT);
}

static ExportedArgument read_scalar_type(GraphReader *g, const Json *json) {
    return (ExportedArgument){ARGUMENT_DTYPE, .dtype = read_dtype(g->reader, json)};
}

static ExportedArgument read_memory_format(GraphReader *g, const Json *json) {
    static const int in_aten[] = {[1] = 0, [2] = 2, [3] = 3, [4] = 1};
    int64_t number = need_int(g->reader, json);
    if (number >= 1 && number < COUNT_OF(in_aten))
        return (ExportedArgument){ARGUMENT_INT, .integer = in_aten[number]};
    refuse_json(g->reader, json, "a memory format");
    return (ExportedArgument){0};
}

static ExportedArgument read_layout(GraphReader *g, const Json *json) {
    check_layout(g->reader, json);
    return (ExportedArgument){ARGUMENT_INT};
}

static ExportedArgument read_device(GraphReader *g, const Json *json) {
    return read_string(g, member_if_any(json, "type"));
}

static ExportedArgument read_graph_argument(GraphReader *g, const Json *json) {
    const Json *graph = need_member(g->reader, json, "graph", JSON_OBJECT);
    return (ExportedArgument){ARGUMENT_GRAPH, .graph = read_exported_graph(g->reader, graph)};
}

static ExportedArgument read_tensors(GraphReader *g, const Json *json) {
    return read_list(g, json, read_tensor);
}

static ExportedArgument read_ints(GraphReader *g, const Json *json) {
    return read_list(g, json, read_int);
}

static ExportedArgument read_floats(GraphReader *g, const Json *json) {
    return read_list(g, json, read_float);
}

static const struct {
    const char *one, *many; /* the keys for one, and for a list of them; either may be NULL */
    ReadArgument read;
} variants[] = {{"as_tensor", "as_tensors", read_tensor},
                {"as_int", "as_ints", read_int},
                {"as_none", NULL, read_none},
                {"as_float", "as_floats", read_float},
                {"as_bool", "as_bools", read_bool},
                {"as_string", "as_strings", read_string},
                {"as_sym_int", "as_sym_ints", read_sym_int},
                {"as_sym_bool", "as_sym_bools", read_sym_bool},
                {"as_sym_float", "as_sym_floats", read_sym_float},
                {"as_optional_tensor", "as_optional_tensors", read_argument},
                {"as_scalar_type", NULL, read_scalar_type},
                {"as_memory_format", NULL, read_memory_format},
                {"as_layout", NULL, read_layout},
                {"as_device", NULL, read_device},
                {"as_complex", NULL, read_complex},
                {"as_graph", NULL, read_graph_argument},
                {"as_operator", NULL, read_string},
                {NULL, "as_nested_tensors", read_tensors},
                {NULL, "as_int_lists", read_ints},
                {NULL, "as_float_lists", read_floats}};

static ExportedArgument read_argument(GraphReader *g, const Json *json) {
    const Json *variant = need_variant(g->reader, json);
    for (int i = 0; variant && i < COUNT_OF(variants); i++) {
        if (variants[i].one && span_is(variant->text, variants[i].one))
            return variants[i].read(g, variant->first);
        if (variants[i].many && span_is(variant->text, variants[i].many))
            return read_list(g, variant->first, variants[i].read);
    }
    if (variant)
        env_fail(g->reader->env, TJ_ERROR_UNSUPPORTED, "an argument of the kind \"%s\" is not supported",
                 span_label(variant->text).text);
    return (ExportedArgument){0};
}

static ExportedArgument read_named_argument(GraphReader *g, const Json *json) {
    enum { POSITIONAL_KIND = 1 };
    ExportedArgument argument = read_argument(g, need_member(g->reader, json, "arg", JSON_OBJECT));
    const char *name = need_string(g->reader, need_member(g->reader, json, "name", JSON_STRING));
    const Json *kind = member_if_any(json, "kind");
    if (name && *name && !kind)
        env_fail(g->reader->env, TJ_ERROR_UNSUPPORTED,
                 "the argument \"%.100s\" does not say whether it goes by position, as before PyTorch 2.7; "
                 "export the model anew",
                 name);
    if (!name || !*name || need_int(g->reader, kind) == POSITIONAL_KIND) return argument;
    argument.keyword = name;
    return argument;
}

static ExportedArguments read_definitions(GraphReader *g, const Json *list) {
    g->defining = true;
    ExportedArguments all = read_each(g, list, read_argument);
    g->defining = false;
    return all;
}

/* ---- Nodes */

static const char *last_match(const char *text, const char *wanted) {
    const char *last = NULL;
    for (const char *at = text; (at = strstr(at, wanted)); at++)
        last = at;
    return last;
}

/* From the innermost frame of Python's traceback: `File "/a/model.py", line 12, in forward`. */
static const char *place_in_traceback(Arena *arena, const char *traceback) {
    static const char line[] = "\", line ";
    const char *end = last_match(traceback, line), *start = end;
    if (!end) return NULL;
    while (start > traceback && !strchr("\"/\\", start[-1]))
        start--;
    /* Code that PyTorch has generated, such as "<eval_with_key>.3", is nowhere that a person could look. */
    if (*start == '<') return NULL;
    const char *number = end + strlen(line);
    return arena_format(arena, "%.*s:%.*s", (int)(end - start), start, (int)strspn(number, "0123456789"),
                        number);
}

/* The modules that were running are listed as "key,path,class;key,path,class", the innermost last. */
static void read_layer(Arena *arena, const char *stack, ExportedNode *node) {
    const char *entry = strrchr(stack, ';'), *path = strchr(entry ? entry : stack, ',');
    const char *type = path ? strchr(++path, ',') : NULL;
    if (!type || type == path) return;
    const char *dot = strrchr(type, '.');
    node->layer = arena_substring(arena, path, (size_t)(type - path));
    node->layer_class = arena_string(arena, (dot ? dot : type) + 1);
}

static void read_origin(ProgramReader *reader, const Json *metadata, ExportedNode *node) {
    Arena *arena = &reader->program->arena;
    SCRATCH_ARENA(decoded, reader->env);
    const Json *trace = member_if_any(metadata, "stack_trace"),
               *stack = member_if_any(metadata, "nn_module_stack");
    const char *traceback = trace ? json_decode_string(&decoded, trace) : NULL;
    const char *modules = stack ? json_decode_string(&decoded, stack) : NULL;
    if (traceback) node->place = place_in_traceback(arena, traceback);
    if (modules) read_layer(arena, modules, node);
}

/* with_effects(token, op, arguments...) gives the next token and the op's results. Tokens only keep such ops
 * in order, and nodes are taken in order anyway. */
static void unwrap_effect(ExportedNode *node) {
    ExportedArguments in = node->inputs, out = node->outputs;
    if (strcmp(node->target, "torch.ops.higher_order.with_effects") != 0 || in.count < 2 || !out.count ||
        in.at[1].kind != ARGUMENT_STRING)
        return;
    node->target = in.at[1].text;
    node->inputs = (ExportedArguments){in.at + 2, in.count - 2};
    node->outputs = (ExportedArguments){out.at + 1, out.count - 1};
}

static bool read_node(GraphReader *g, const Json *json) {
    ProgramReader *reader = g->reader;
    ExportedNode node = {need_string(reader, need_member(reader, json, "target", JSON_STRING))};
    node.inputs = read_each(g, need_member(reader, json, "inputs", JSON_LIST), read_named_argument);
    node.outputs = read_definitions(g, need_member(reader, json, "outputs", JSON_LIST));
    read_origin(reader, member_if_any(json, "metadata"), &node);
    if (env_failed(reader->env))
        return env_locate(reader->env, "node %d (%.200s)", g->graph->nodes.count,
                          node.target ? node.target : "?");
    unwrap_effect(&node);
    return VEC_PUSH(&reader->program->arena, &g->graph->nodes, node);
}

static Map index_members(ProgramReader *reader, const Json *object) {
    Map members = {0};
    for (const Json *key = object && object->kind == JSON_OBJECT ? object->first : NULL; key; key = key->next)
        map_put_pointer(reader->scratch, &members, need_string(reader, key), (void *)key->first);
    return members;
}

ExportedGraph *read_exported_graph(ProgramReader *reader, const Json *json) {
    ExportedProgram *program = reader->program;
    GraphReader g = {reader, ARENA_NEW(&program->arena, ExportedGraph, 1)};
    g.tensor_types = index_members(reader, member_if_any(json, "tensor_values"));
    g.int_sizes = index_members(reader, member_if_any(json, "sym_int_values"));
    if (env_failed(reader->env) || !VEC_PUSH(&program->arena, &program->graphs, g.graph)) return NULL;
    g.graph->inputs = read_definitions(&g, need_member(reader, json, "inputs", JSON_LIST));
    for (const Json *node = first_of(need_member(reader, json, "nodes", JSON_LIST)); node; node = node->next)
        if (!read_node(&g, node)) return NULL;
    g.graph->outputs = read_each(&g, need_member(reader, json, "outputs", JSON_LIST), read_argument);
    return env_failed(reader->env) ? NULL : g.graph;
}
