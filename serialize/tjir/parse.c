/* Parsing .tjir into graphs and models. Nodes are made exactly as written, and the verifier checks them. */
#include "serialize/tjir/tjir.h"

#include "ir/build.h"
#include "ir/verify.h"
#include "serialize/reading/reading.h"
#include "serialize/tjir/literals.h"
#include "serialize/tjir/syntax.h"

#include <inttypes.h>
#include <string.h>

/* `%name`, `%name~2` or `%7`, where it stands in the text. */
typedef struct Reference {
    Span text;
    const char *name; /* NULL for a number */
    const char *key;  /* the same for every spelling */
} Reference;

typedef struct Declaration {
    Reference reference;
    bool typed;
    Type type;
} Declaration;

typedef struct NodePlace {
    Node *node;
    const char *position;
} NodePlace;

typedef struct Parser {
    Env *env;
    Arena scratch;
    LiteralParser literals;
    Scanner *scanner;
    /* For the graph that is being parsed: */
    Graph *graph;
    size_t charged_bytes;    /* of its arena */
    Map values;              /* by key, those in scope */
    VEC(const char *) scope; /* their keys, innermost last */
    VEC(NodePlace) places;
} Parser;

static void start_parser(Parser *parser, Env *env, const void *text, size_t length) {
    *parser = (Parser){.env = env, .scratch = {.env = env}, .scanner = &parser->literals.scanner};
    parser->literals = (LiteralParser){scanner_over(&parser->scratch, text, length), reading_budget(length)};
}

/* ---- Names and values */

static const char *parse_name(Scanner *scanner) {
    if (scan_peek(scanner) == '"') return scan_string(scanner);
    Span word = scan_word(scanner, NAME_MARKS);
    if (word.length) return arena_substring(scanner->arena, word.at, word.length);
    scan_expected(scanner, "a name");
    return NULL;
}

static bool parse_reference(Scanner *scanner, Reference *reference) {
    const char *start = scan_here(scanner);
    if (!scan_if(scanner, '%')) return scan_expected(scanner, "a value such as %x");
    bool quoted = scan_peek(scanner) == '"';
    const char *name = parse_name(scanner), *end = scanner->at;
    if (!name) return false;
    int64_t ordinal = 1;
    if (scan_if(scanner, '~') && scan_int(scanner, &ordinal)) end = scanner->at;
    bool numbered = !quoted && name[strspn(name, "0123456789")] == '\0';
    *reference = (Reference){{start, (size_t)(end - start)},
                             numbered ? NULL : name,
                             arena_format(scanner->arena, "%d %" PRId64 " %s", numbered, ordinal, name)};
    return scanner_ok(scanner);
}

static Value *parse_use(Parser *parser) {
    Reference reference;
    if (!parse_reference(parser->scanner, &reference)) return NULL;
    Value *value = map_get_string(&parser->values, reference.key);
    if (!value)
        scan_fail(parser->scanner, reference.text.at, "%s is not defined here",
                  span_label(reference.text).text);
    return value;
}

static bool define(Parser *parser, const Reference *reference, Value *value) {
    if (!value) return scan_locate(parser->scanner, reference->text.at);
    if (map_get_string(&parser->values, reference->key))
        return scan_fail(parser->scanner, reference->text.at, "%s is defined already",
                         span_label(reference->text).text);
    return (!reference->name || value_set_name(parser->graph, value, reference->name)) &&
           map_put_string(&parser->scratch, &parser->values, reference->key, value) &&
           VEC_PUSH(&parser->scratch, &parser->scope, reference->key);
}

static void leave_scope(Parser *parser, int outer_count) {
    while (parser->scope.count > outer_count)
        map_put_string(&parser->scratch, &parser->values, parser->scope.at[--parser->scope.count], NULL);
}

static bool parse_declaration(Parser *parser, bool needs_type, Declaration *declaration) {
    if (!parse_reference(parser->scanner, &declaration->reference)) return false;
    declaration->typed = scan_if(parser->scanner, ':');
    if (declaration->typed) return type_parse(&parser->literals, &declaration->type);
    return !needs_type || scan_expected(parser->scanner, "`:` and a type");
}

/* ---- Nodes */

/* A node as written, before it is made. Its lists live in its own arena, which goes once it is. */
typedef struct Statement {
    Arena arena;
    const char *position;
    VEC(Declaration) results;
    Op op;
    ValueVec inputs;
    Attrs attrs;
    Origin origin;
    Block *blocks[2];
    int block_count;
} Statement;

static bool parse_nodes(Parser *parser, Block *block);

static bool parse_results(Parser *parser, Statement *statement) {
    if (scan_peek(parser->scanner) != '%') return true;
    do {
        Declaration result;
        if (!parse_declaration(parser, false, &result) ||
            !VEC_PUSH(&statement->arena, &statement->results, result))
            return false;
    } while (scan_if(parser->scanner, ','));
    return scan_mark(parser->scanner, '=');
}

static bool parse_call(Parser *parser, Statement *statement) {
    Scanner *scanner = parser->scanner;
    Span name = scan_word(scanner, "");
    if (name.length == 0) return scan_expected(scanner, statement->results.count ? "an op" : "a node or `}`");
    statement->position = name.at;
    statement->op = op_named(span_label(name).text);
    if (statement->op == OP_COUNT)
        return scan_fail(scanner, name.at, "there is no op `%s`", span_label(name).text);
    scan_mark(scanner, '(');
    for (Value *input; scan_item(scanner, statement->inputs.count, ')') && (input = parse_use(parser));)
        VEC_PUSH(&statement->arena, &statement->inputs, input);
    return scanner_ok(scanner) && attrs_parse(&parser->literals, &statement->attrs);
}

static const char *parse_origin_part(Parser *parser, const char *keyword) {
    const char *part = scan_if_word(parser->scanner, keyword) ? scan_string(parser->scanner) : NULL;
    return arena_string(&parser->graph->arena, part);
}

static bool parse_block_parameters(Parser *parser, Block *block) {
    if (!scan_if(parser->scanner, '(')) return true;
    for (Declaration parameter; scan_item(parser->scanner, block->parameters.count, ')') &&
                                parse_declaration(parser, true, &parameter);)
        define(parser, &parameter.reference, block_add_parameter(parser->graph, block, &parameter.type));
    return scanner_ok(parser->scanner);
}

static bool parse_block(Parser *parser, Block *block) {
    Scanner *scanner = parser->scanner;
    int outer_count = parser->scope.count;
    if (!parse_block_parameters(parser, block) || !scan_mark(scanner, '{') || !parse_nodes(parser, block))
        return false;
    if (!scan_if_word(scanner, "yield"))
        scan_mark(scanner, '}');
    else
        for (Value *result; scan_item(scanner, block->results.count, '}') && (result = parse_use(parser));)
            block_add_result(parser->graph, block, result);
    leave_scope(parser, outer_count);
    return scanner_ok(scanner);
}

static bool parse_blocks(Parser *parser, Statement *statement, Block *outer) {
    for (const char *keyword; (keyword = block_keyword(statement->op, statement->block_count));) {
        if (!scan_if_word(parser->scanner, keyword)) {
            Label wanted = {""};
            label_append(&wanted, "`%s` and a block", keyword);
            return scan_expected(parser->scanner, wanted.text);
        }
        Block *block = block_new(parser->graph, outer); /* which limits the depth of this recursion */
        if (!block) return scan_locate(parser->scanner, statement->position);
        statement->blocks[statement->block_count++] = block;
        if (!parse_block(parser, block)) return false;
    }
    return true;
}

static Node *make_node(Parser *parser, const Statement *statement, Block *block, const Type *types,
                       int count) {
    Values inputs = {statement->inputs.at, statement->inputs.count};
    Node *node = node_new(parser->graph, statement->op, inputs, &statement->attrs, types, count);
    if (!node) return NULL;
    for (int i = 0; i < statement->block_count; i++)
        node_add_block(node, statement->blocks[i]);
    node_insert(block, NULL, node);
    return node;
}

static Node *make_as_declared(Parser *parser, Statement *statement, Block *block) {
    Type *types = ARENA_NEW(&statement->arena, Type, statement->results.count);
    for (int i = 0; types && i < statement->results.count; i++)
        types[i] = statement->results.at[i].type;
    return types ? make_node(parser, statement, block, types, statement->results.count) : NULL;
}

static Node *make_inferred(Parser *parser, Statement *statement, Block *block) {
    const Type **inputs = ARENA_NEW(&statement->arena, const Type *, statement->inputs.count);
    if (!inputs) return NULL;
    for (int i = 0; i < statement->inputs.count; i++)
        inputs[i] = &statement->inputs.at[i]->type;
    Inference inference = {.arena = &statement->arena,
                           .op = statement->op,
                           .inputs = inputs,
                           .input_count = statement->inputs.count,
                           .attrs = &statement->attrs};
    if (!op_infer(&inference)) return NULL;
    return make_node(parser, statement, block, inference.results, inference.result_count);
}

static Node *make_inferred_control(Parser *parser, const Statement *statement, Block *block) {
    Builder b = builder_at_end(parser->graph, block);
    const OpInfo *info = &op_table[statement->op];
    Value *const *inputs = statement->inputs.at;
    int count = statement->inputs.count;
    if (count < info->least_inputs || count > info->most_inputs)
        build_fail(&b, "%s: cannot have %d inputs", info->name, count);
    if (!attrs_equal(&statement->attrs, &no_attrs)) build_fail(&b, "%s: takes no attributes", info->name);
    if (!builder_ok(&b)) return NULL;
    if (statement->op == OP_IF) return build_if(&b, inputs[0], statement->blocks[0], statement->blocks[1]);
    return build_loop(&b, inputs[0], inputs[1], (Values){inputs + 2, count - 2}, statement->blocks[0]);
}

/* A type that is inferred takes memory for its dimensions, and no text. */
static bool charge_graph(Parser *parser) {
    size_t grown = parser->graph->arena.total - parser->charged_bytes;
    parser->charged_bytes += grown;
    return budget_spend(&parser->literals, grown);
}

static bool add_statement(Parser *parser, Statement *statement, Block *block) {
    bool typed = true;
    for (int i = 0; i < statement->results.count; i++)
        typed = typed && statement->results.at[i].typed;
    Node *node = typed                    ? make_as_declared(parser, statement, block)
                 : statement->block_count ? make_inferred_control(parser, statement, block)
                                          : make_inferred(parser, statement, block);
    if (!node || !charge_graph(parser)) return scan_locate(parser->scanner, statement->position);
    if (node->result_count != statement->results.count)
        return scan_fail(parser->scanner, statement->position, "%s has %d results here, not %d",
                         op_name(node->op), node->result_count, statement->results.count);
    node->origin = statement->origin;
    for (int i = 0; i < node->result_count; i++) {
        const Declaration *result = &statement->results.at[i];
        if (result->typed && !typed)
            node->results[i]->type = type_substitute(&parser->graph->arena, &result->type, NULL, NULL);
        if (!define(parser, &result->reference, node->results[i])) return false;
    }
    return VEC_PUSH(&parser->scratch, &parser->places, (NodePlace){node, statement->position});
}

static bool parse_node(Parser *parser, Block *block) {
    Statement statement = {.arena = {.env = parser->env}};
    if (parse_results(parser, &statement) && parse_call(parser, &statement)) {
        statement.origin.place = parse_origin_part(parser, "at");
        statement.origin.module = parse_origin_part(parser, "in");
        if (scanner_ok(parser->scanner) && parse_blocks(parser, &statement, block))
            add_statement(parser, &statement, block);
    }
    array_release(statement.attrs.data);
    arena_free(&statement.arena);
    return scanner_ok(parser->scanner);
}

static bool at_end_of_nodes(Scanner ahead) {
    return scan_if(&ahead, '}') || scan_if_word(&ahead, "yield") || scan_if_word(&ahead, "return");
}

static bool parse_nodes(Parser *parser, Block *block) {
    while (!at_end_of_nodes(*parser->scanner))
        if (!parse_node(parser, block)) return false;
    return true;
}

/* ---- Graphs */

static PortKind parse_port_kind(Scanner *scanner) {
    for (PortKind kind = PORT_PARAMETER; kind <= PORT_RANDOM; kind++)
        if (scan_if_word(scanner, port_kind_name(kind))) return kind;
    return PORT_ARGUMENT;
}

static bool parse_inputs(Parser *parser) {
    scan_mark(parser->scanner, '(');
    for (int i = 0; scan_item(parser->scanner, i, ')'); i++) {
        PortKind kind = parse_port_kind(parser->scanner);
        Declaration input;
        if (!parse_declaration(parser, true, &input)) return false;
        const char *name = input.reference.name;
        define(parser, &input.reference, graph_add_input(parser->graph, kind, name, &input.type));
    }
    return scanner_ok(parser->scanner);
}

static bool parse_outputs(Parser *parser) {
    Scanner *scanner = parser->scanner;
    if (!scan_if_word(scanner, "return")) return scan_if(scanner, '}') || scan_expected(scanner, "`return`");
    for (int i = 0; scan_item(scanner, i, '}'); i++) {
        const char *position = scan_here(scanner);
        PortKind kind = parse_port_kind(scanner);
        Value *value = parse_use(parser);
        const char *name = scan_if_word(scanner, "as") ? parse_name(scanner) : "";
        if (!value || !name) return false;
        if (!graph_add_output(parser->graph, kind, name, value)) return scan_locate(scanner, position);
    }
    return scanner_ok(scanner);
}

/* The verifier names a node by its origin. To have it name the line instead, a graph that failed, and is
 * thrown away, is verified again with each node's offset for an origin. */
static bool verify_graph(Parser *parser, const char *position) {
    Env *env = parser->env;
    if (graph_verify(env, parser->graph)) return true;
    if (env->error.status == TJ_ERROR_MEMORY) return false;
    env_clear(env);
    for (int i = 0; i < parser->places.count; i++)
        parser->places.at[i].node->origin = (Origin){.place = arena_format(&parser->scratch, "@%d", i)};
    if (env_failed(env)) return false;
    graph_verify(env, parser->graph);

    tj_error found = env->error;
    const char *message = found.message;
    for (uint64_t index; message[0] == '@';) {
        Span digits = {message + 1, strspn(message + 1, "0123456789")};
        if (!span_to_unsigned(digits, 10, &index) || index >= (uint64_t)parser->places.count) break;
        position = parser->places.at[index].position;
        message = digits.at + digits.length + strspn(digits.at + digits.length, ": ");
    }
    env_clear(env);
    env_fail(env, found.status, "%s", message);
    return scan_locate(parser->scanner, position);
}

static Graph *parse_graph(Parser *parser) {
    Scanner *scanner = parser->scanner;
    const char *position = scan_here(scanner);
    const char *name = scan_peek(scanner) == '(' ? "forward" : parse_name(scanner);
    parser->graph = name ? graph_new(parser->env, name) : NULL;
    if (!parser->graph) return NULL;
    parser->places.count = 0;
    parser->charged_bytes = 0;
    if (parse_inputs(parser) && scan_mark(scanner, '{') && parse_nodes(parser, parser->graph->body) &&
        parse_outputs(parser))
        verify_graph(parser, position);
    leave_scope(parser, 0);
    return shared_keep_if(scanner_ok(scanner), parser->graph);
}

static bool parse_version(Scanner *scanner) {
    int64_t version = TJIR_VERSION;
    const char *position = scan_here(scanner);
    if (scan_if_word(scanner, "tjir") && !scan_int(scanner, &version)) return false;
    if (version >= 1 && version <= TJIR_VERSION) return true;
    env_fail(scanner->arena->env, TJ_ERROR_UNSUPPORTED,
             "this is .tjir version %" PRId64 ", and tracejit %s reads up to version %d", version,
             tj_version(), TJIR_VERSION);
    return scan_locate(scanner, position);
}

Graph *graph_parse(Env *env, const char *text) {
    Parser parser;
    start_parser(&parser, env, text, strlen(text));
    Scanner *scanner = parser.scanner;
    Graph *graph = NULL;
    if (parse_version(scanner) && (scan_if_word(scanner, "graph") || scan_expected(scanner, "`graph`")))
        graph = parse_graph(&parser);
    if (graph && !scan_at_end(scanner)) {
        scan_expected(scanner, "nothing after the graph");
        graph_free(graph);
        graph = NULL;
    }
    arena_free(&parser.scratch);
    return graph;
}

/* ---- Models */

static bool parse_weight(Parser *parser, Model *model, PortKind kind) {
    Scanner *scanner = parser->scanner;
    const char *position = scan_here(scanner), *name = parse_name(scanner);
    Type type;
    if (!name || !scan_mark(scanner, ':') || !type_parse(&parser->literals, &type)) return false;
    Weight *weight = model_add_weight(model, name, kind, &type, NULL);
    if (!weight) return scan_locate(scanner, position);
    while (scan_if_word(scanner, "alias")) {
        const char *alias = parse_name(scanner);
        if (!alias) return false;
        if (!model_add_alias(model, weight, alias)) return scan_locate(scanner, position);
    }
    AUTO_RELEASE Array *data = scan_if(scanner, '=') ? array_parse(&parser->literals, &type) : NULL;
    if (data) weight_set_data(model, weight, data);
    return scanner_ok(scanner);
}

static bool parse_property(Scanner *scanner, Model *model) {
    const char *key = parse_name(scanner);
    const char *value = key && scan_mark(scanner, '=') ? scan_string(scanner) : NULL;
    return value && model_set_property(model, key, value);
}

static bool parse_item(Parser *parser, Model *model) {
    Scanner *scanner = parser->scanner;
    const char *position = scan_here(scanner);
    if (scan_if_word(scanner, "property")) return parse_property(scanner, model);
    if (scan_if_word(scanner, "graph")) {
        Graph *graph = parse_graph(parser);
        return graph && (model_add_graph(model, graph) || scan_locate(scanner, position));
    }
    PortKind kind = parse_port_kind(scanner);
    if (kind != PORT_ARGUMENT) return parse_weight(parser, model, kind);
    return scan_expected(scanner, "`graph`, `parameter`, `buffer` or `property`");
}

Model *tjir_read(Env *env, Blob *blob, const struct CustomOps *custom_ops) {
    Parser parser;
    start_parser(&parser, env, blob->bytes, blob->size);
    parser.literals.custom_ops = custom_ops;
    Model *model = parse_version(parser.scanner) ? model_new(env) : NULL;
    while (model && !scan_at_end(parser.scanner) && parse_item(&parser, model)) {
    }
    if (!env_failed(env) && model->graphs.count == 0 && model->weights.count == 0)
        scan_expected(parser.scanner, "`graph`");
    if (!env_failed(env) && !model_verify(env, model)) scan_locate(parser.scanner, parser.scanner->at);
    arena_free(&parser.scratch);
    return finish_reading(env, model);
}
