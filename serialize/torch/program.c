/* Reads what surrounds an exported program's graph: the version, the signature, and what it assumes of sizes.
 */
#include "serialize/reading/reading.h"
#include "serialize/torch/program_reader.h"

#include <string.h>

enum { LONGEST_INPUT_PATH = 1000 };

static bool check_version(ProgramReader *reader, const Json *root) {
    const Json *version = need_member(reader, root, "schema_version", JSON_OBJECT);
    int64_t major = need_int(reader, need_member(reader, version, "major", JSON_WORD));
    if (major != EXPORT_SCHEMA_MAJOR)
        env_fail(reader->env, TJ_ERROR_UNSUPPORTED,
                 "the program has version %lld of torch.export's schema, and only version %d is known",
                 (long long)major, EXPORT_SCHEMA_MAJOR);
    return !env_failed(reader->env);
}

/* ---- The signature */

typedef struct Spec {
    const char *kind, *name_key;
    ExportedRole role;
} Spec;

static const Spec input_specs[] = {{"user_input"},
                                   {"constant_input"},
                                   {"parameter", "parameter_name", ROLE_PARAMETER},
                                   {"buffer", "buffer_name", ROLE_BUFFER},
                                   {"tensor_constant", "tensor_constant_name", ROLE_CONSTANT},
                                   {0}};
static const Spec output_specs[] = {{"user_output"},
                                    {"loss_output"},
                                    {"buffer_mutation", "buffer_name", ROLE_BUFFER},
                                    {"parameter_mutation", "parameter_name", ROLE_PARAMETER},
                                    {"user_input_mutation", "user_input_name"},
                                    {0}};

static ExportedPort read_port(ProgramReader *reader, const Json *json, const Spec *specs) {
    const Json *variant = need_variant(reader, json);
    for (const Spec *spec = specs; variant && spec->kind; spec++) {
        if (!span_is(variant->text, spec->kind)) continue;
        const Json *name =
            spec->name_key ? need_member(reader, variant->first, spec->name_key, JSON_STRING) : NULL;
        const Json *persistent = member_if_any(variant->first, "persistent");
        return (ExportedPort){spec->role, name ? need_string(reader, name) : NULL, .written = -1,
                              .is_transient = persistent && !need_bool(reader, persistent)};
    }
    if (variant)
        env_fail(reader->env, TJ_ERROR_UNSUPPORTED, "the signature has a \"%s\", which is not supported",
                 span_label(variant->text).text);
    return (ExportedPort){0};
}

/* The tokens that order a program's effects come first. They hold nothing, and are taken out of `values`. */
static ExportedPort *read_ports(ProgramReader *reader, const Json *signature, const char *key,
                                ExportedArguments *values, const Spec *specs) {
    const Json *list = need_member(reader, signature, key, JSON_LIST), *item = first_of(list);
    int count = values->count;
    if (count_of(list) != count)
        return env_fail_null(reader->env, TJ_ERROR_FORMAT, "\"%s\" has %d items, but the graph has %d", key,
                             count_of(list), count);
    ExportedPort *ports = ARENA_NEW(&reader->program->arena, ExportedPort, count), *next = ports;
    for (; member_if_any(item, "token"); item = item->next)
        *values = (ExportedArguments){values->at + 1, values->count - 1};
    for (; ports && item; item = item->next)
        *next++ = read_port(reader, item, specs);
    return ports;
}

static bool check_inputs(ProgramReader *reader) {
    const ExportedProgram *program = reader->program;
    for (int i = 0; i < program->graph->inputs.count; i++) {
        const ExportedArgument *input = &program->graph->inputs.at[i];
        bool is_tensor = input->kind == ARGUMENT_VALUE && input->value->kind == EXPORTED_TENSOR;
        if (is_tensor ? !input->value->type : program->inputs[i].role != ROLE_USER)
            return env_fail(reader->env, TJ_ERROR_FORMAT, "input %d is no tensor of a recorded type", i);
    }
    return true;
}

/* Until here, an output has a name only if it is written to the input of that name. */
static bool find_written_inputs(ProgramReader *reader) {
    const ExportedProgram *program = reader->program;
    Map weights = {0}, arguments = {0};
    for (int i = 0; i < program->graph->inputs.count; i++) {
        const ExportedArgument *input = &program->graph->inputs.at[i];
        ExportedPort *port = &program->inputs[i];
        if (port->role != ROLE_USER)
            map_put_pointer(reader->scratch, &weights, port->name, port);
        else if (input->kind == ARGUMENT_VALUE)
            map_put_pointer(reader->scratch, &arguments, input->value->name, port);
    }
    for (int i = 0; i < program->graph->outputs.count; i++) {
        ExportedPort *output = &program->outputs[i];
        if (!output->name) continue;
        const ExportedPort *input =
            map_get_pointer(output->role == ROLE_USER ? &arguments : &weights, output->name);
        if (!input)
            return env_fail(reader->env, TJ_ERROR_FORMAT,
                            "output %d is written to \"%.200s\", which is no input", i, output->name);
        output->written = (int)(input - program->inputs);
    }
    return !env_failed(reader->env);
}

/* ---- The containers that the caller's inputs and outputs come in. Their JSON is a string of the outer one.
 */

typedef struct Leaf {
    const char *path, *key;
} Leaf;

typedef VEC(Leaf) Leaves;

static const Json *parse_string(ProgramReader *reader, const Json *string) {
    const char *text =
        string && string->kind == JSON_STRING ? json_decode_string(reader->scratch, string) : NULL;
    return text ? reader_parse(reader, text, strlen(text)) : NULL;
}

/* A dict lists its keys, and a dataclass has a list of its fields first. Other containers have none. */
static const Json *first_key(ProgramReader *reader, const Json *container) {
    const Json *context = member_if_any(container, "context");
    if (context && context->kind == JSON_STRING)
        context = context->text.length && *context->text.at == '[' ? parse_string(reader, context) : NULL;
    const Json *first = context && context->kind == JSON_LIST ? context->first : NULL;
    return first && first->kind == JSON_LIST ? first->first : first;
}

static const Json *first_child(const Json *container) {
    return first_of(member_if_any(container, "children_spec"));
}

static void list_leaves(ProgramReader *reader, const Json *tree, Leaf leaf, Leaves *leaves) {
    if (!member_if_any(tree, "type")) VEC_PUSH(reader->scratch, leaves, leaf);
    const Json *key = first_key(reader, tree);
    int index = 0;
    for (const Json *child = first_child(tree); child && !env_failed(reader->env); child = child->next) {
        Leaf below = {NULL, key && key->kind == JSON_STRING ? need_string(reader, key) : NULL};
        Label step = {0};
        if (key)
            step = span_label(key->text);
        else
            label_append(&step, "%d", index++);
        if (leaf.path && strlen(leaf.path) < LONGEST_INPUT_PATH)
            below.path = arena_format(&reader->program->arena, "%s_%s", leaf.path, step.text);
        list_leaves(reader, child, below, leaves);
        key = key ? key->next : NULL;
    }
}

/* [version, tree] */
static const Json *read_tree(ProgramReader *reader, const Json *signature, const char *key) {
    const Json *version = first_of(parse_string(reader, member_if_any(signature, key)));
    return version ? version->next : NULL;
}

/* The inputs are a tuple of the arguments and a dict of the keyword arguments. */
static void read_input_paths(ProgramReader *reader, const Json *signature) {
    const Json *name = first_of(member_if_any(signature, "forward_arg_names"));
    Leaves leaves = {0};
    for (const Json *group = first_child(read_tree(reader, signature, "in_spec")); group;
         group = group->next) {
        const Json *keyword = first_key(reader, group);
        for (const Json *child = first_child(group); child; child = child->next) {
            const Json *own = keyword ? keyword : name;
            list_leaves(reader, child, (Leaf){own ? need_string(reader, own) : NULL}, &leaves);
            name = name ? name->next : NULL;
            keyword = keyword ? keyword->next : NULL;
        }
    }
    const ExportedProgram *program = reader->program;
    for (int i = 0, next = 0; i < program->graph->inputs.count && next < leaves.count; i++)
        if (program->inputs[i].role == ROLE_USER) program->inputs[i].path = leaves.at[next++].path;
}

static void read_output_names(ProgramReader *reader, const Json *signature) {
    const Json *tree = read_tree(reader, signature, "out_spec");
    Leaves leaves = {0};
    if (tree) list_leaves(reader, tree, (Leaf){0}, &leaves);
    const ExportedProgram *program = reader->program;
    for (int i = 0, next = 0; i < program->graph->outputs.count && next < leaves.count; i++)
        if (program->outputs[i].written < 0) program->outputs[i].name = leaves.at[next++].key;
}

static bool read_signature(ProgramReader *reader, const Json *module, ExportedGraph *graph) {
    ExportedProgram *program = reader->program;
    const Json *signature = need_member(reader, module, "signature", JSON_OBJECT);
    program->inputs = read_ports(reader, signature, "input_specs", &graph->inputs, input_specs);
    program->outputs = read_ports(reader, signature, "output_specs", &graph->outputs, output_specs);
    if (env_failed(reader->env) || !check_inputs(reader) || !find_written_inputs(reader)) return false;
    const Json *call = member_if_any(first_of(member_if_any(module, "module_call_graph")), "signature");
    read_input_paths(reader, call);
    read_output_names(reader, call);
    return !env_failed(reader->env);
}

/* ---- Assumptions */

static void read_assumptions(ProgramReader *reader, const Json *root) {
    ExportedProgram *program = reader->program;
    const Json *ranges = member_if_any(root, "range_constraints");
    if (ranges) ranges = need_member(reader, root, "range_constraints", JSON_OBJECT);
    for (const Json *key = first_of(ranges); key; key = key->next) {
        const Json *least = member_if_any(key->first, "min_val"),
                   *most = member_if_any(key->first, "max_val");
        ExportedRange range = {need_string(reader, key), least ? need_int(reader, least) : INT64_MIN,
                               most ? need_int(reader, most) : INT64_MAX};
        VEC_PUSH(&program->arena, &program->ranges, range);
    }
    for (const Json *guard = first_of(member_if_any(root, "guards_code")); guard; guard = guard->next)
        VEC_PUSH(&program->arena, &program->guards, need_string(reader, guard));
}

/* ---- Programs */

static bool read_program(ProgramReader *reader, const uint8_t *bytes, size_t size) {
    const Json *root = reader_parse(reader, (const char *)bytes, size);
    if (!check_version(reader, root)) return false;
    const Json *module = need_member(reader, root, "graph_module", JSON_OBJECT);
    ExportedGraph *graph = read_exported_graph(reader, need_member(reader, module, "graph", JSON_OBJECT));
    reader->program->graph = graph;
    if (graph && read_signature(reader, module, graph)) read_assumptions(reader, root);
    return !env_failed(reader->env);
}

ExportedProgram *exported_program_parse(Env *env, const Blob *blob) {
    SCRATCH_ARENA(scratch, env);
    ProgramReader reader = {env, &scratch, arena_object_new(env, sizeof(ExportedProgram)),
                            reading_budget(blob->size)};
    return shared_keep_if(reader.program && read_program(&reader, blob->bytes, blob->size), reader.program);
}

ExportedProgram *exported_program_read(TorchArchive *archive) {
    Env *env = archive->arena.env;
    SCRATCH_ARENA(scratch, env);
    ProgramReader reader = {env, &scratch, arena_object_new(env, sizeof(ExportedProgram)),
                            reading_budget(archive->blob->size)};
    const uint8_t *bytes = torch_archive_bytes(archive, archive->program);
    if (reader.program && bytes && arena_retain(&reader.program->arena, archive)) {
        if (read_program(&reader, bytes, archive->program->size))
            read_exported_weights(&reader, archive);
        else
            env_locate(env, "entry \"%.200s\"", archive->program->name);
    }
    if (env_failed(env)) blame_the_file(env);
    return shared_keep_if(!env_failed(env), reader.program);
}
