/* Parses the top level of a script: imports, constants, functions and classes. */
#include "script/syntax/parser.h"

#include <string.h>

static bool define(Parser *parser, Definition definition) {
    if (!parser_ok(parser)) return false;
    Definition *kept = ARENA_KEEP(parser->arena, definition);
    return kept && VEC_PUSH(parser->arena, &parser->unit->definitions, kept) &&
           map_put_string(parser->arena, &parser->unit->definitions_by_name, kept->name, kept);
}

/* ---- Functions */

/* The first type comment between two offsets, or NULL. */
static const TypeComment *type_comment_between(const Parser *parser, int start, int end) {
    int low = 0, high = parser->tokens.type_comments.count;
    const TypeComment *comments = parser->tokens.type_comments.at;
    while (low < high) {
        int middle = low + (high - low) / 2;
        if (comments[middle].place.offset < start)
            low = middle + 1;
        else
            high = middle;
    }
    return low < parser->tokens.type_comments.count && comments[low].place.offset < end ? &comments[low]
                                                                                        : NULL;
}

/* `(A, B) -> C`, as a tuple of A, B and C. */
static Expr *parse_signature_comment(Parser *parser) {
    Expr types = {EXPR_TUPLE, parser_place(parser)};
    parser_expect(parser, "(");
    while (!parser_sees(parser, ")") && exprs_add(parser, &types.items, parse_expression(parser)))
        if (!parser_accept(parser, ",")) break;
    parser_expect(parser, ")");
    parser_expect(parser, "->");
    exprs_add(parser, &types.items, parse_expression(parser));
    return expr_new(parser, types);
}

/* The parser stands at the colon of the `def`. */
static void apply_signature_comment(Parser *parser, FunctionDef *function) {
    const TypeComment *comment =
        type_comment_between(parser, parser_place(parser).offset, parser_peek(parser, 2)->place.offset);
    Expr *types =
        comment ? parse_fragment(parser, comment->place, comment->end, parse_signature_comment) : NULL;
    if (!types) return;
    int count = types->items.count - 1, skipped = function->parameters.count - count;
    function->result_type = types->items.at[count];
    if (count == 1 && types->items.at[0]->kind == EXPR_ELLIPSIS) return;
    if (skipped != 0 && !(skipped == 1 && function->owner)) {
        PARSE_FAIL(parser, types->place, "the comment gives %d types for %d parameters", count,
                   function->parameters.count - (function->owner != NULL));
        return;
    }
    for (int i = 0; i < count; i++)
        function->parameters.at[skipped + i].type = types->items.at[i];
}

static void parse_parameters(Parser *parser, FunctionDef *function) {
    bool keyword_only = false, more = parser_expect(parser, "(");
    while (more && !parser_sees(parser, ")")) {
        ParameterDef parameter = {.place = parser_place(parser), .keyword_only = keyword_only};
        if (parser_sees(parser, "**")) parser_refuse(parser, parameter.place, "a '**' parameter");
        if (parser_accept(parser, "*")) {
            keyword_only = true;
            if (parser_accept(parser, ",")) continue;
            parameter.variadic = true;
        }
        parameter.name = parser_expect_name(parser);
        if (parser_accept(parser, ":")) parameter.type = parse_expression(parser);
        if (parser_accept(parser, "=")) parameter.preset = parse_expression(parser);
        more = parser_accept(parser, ",");
        const TypeComment *comment =
            type_comment_between(parser, parameter.place.offset, parser_place(parser).offset);
        if (comment) parameter.type = parse_fragment(parser, comment->place, comment->end, parse_expression);
        VEC_PUSH(parser->arena, &function->parameters, parameter);
    }
    parser_expect(parser, ")");
}

/* Returns whether the function is one for script, rather than one that only Python calls. */
static bool parse_decorators(Parser *parser, FunctionDef *function) {
    bool scripted = true;
    for (Place place; place = parser_place(parser), parser_accept(parser, "@");) {
        const char *name = expr_last_name(parse_expression(parser));
        if (!strcmp(name, "staticmethod"))
            function->is_static = true;
        else if (!strcmp(name, "property"))
            function->is_property = true;
        else if (!strcmp(name, "ignore") || !strcmp(name, "unused"))
            scripted = false;
        else if (strcmp(name, "script") != 0 && strcmp(name, "script_if_tracing") != 0 &&
                 strcmp(name, "script_method") != 0 && strcmp(name, "export") != 0)
            parser_refuse(parser, place, "this decorator");
        parser_expect_line_end(parser);
    }
    return scripted;
}

/* Passes over a line and whatever is indented under it. */
static void skip_block(Parser *parser) {
    while (parser_peek(parser, 0)->kind != TOKEN_END && !parser_accept_kind(parser, TOKEN_NEWLINE))
        parser->next++;
    for (int depth = parser_accept_kind(parser, TOKEN_INDENT); depth && parser_ok(parser); parser->next++) {
        TokenKind kind = parser_peek(parser, 0)->kind;
        depth += (kind == TOKEN_INDENT) - (kind == TOKEN_DEDENT);
    }
}

static FunctionDef *parse_function(Parser *parser, const FunctionDef *decorated) {
    FunctionDef *function = arena_copy(parser->arena, decorated, 1, sizeof *decorated);
    if (!function || !parser_expect(parser, "def")) return NULL;
    function->unit = parser->unit;
    function->place = parser_place(parser);
    function->name = parser_expect_name(parser);
    parse_parameters(parser, function);
    if (parser_accept(parser, "->")) function->result_type = parse_expression(parser);
    apply_signature_comment(parser, function);

    parser->function = function;
    parser->slots = (Map){0};
    for (int i = 0; i < function->parameters.count && parser_ok(parser); i++) {
        const ParameterDef *parameter = &function->parameters.at[i];
        if (parser_slot(parser, parameter->name) == i)
            function->locals.at[i].assigned = true;
        else
            PARSE_FAIL(parser, parameter->place, "two parameters are named '%s'", parameter->name);
    }
    parse_suite(parser, &function->body);
    parser->function = NULL;
    return parser_ok(parser) ? function : NULL;
}

/* ---- Classes */

static bool accept_docstring(Parser *parser) {
    return (parser_accept_kind(parser, TOKEN_STRING) || parser_accept(parser, "pass") ||
            parser_accept(parser, "...")) &&
           parser_expect_line_end(parser);
}

static bool parse_field(Parser *parser, FieldDef *field) {
    Place place = parser_place(parser);
    if (parser_peek(parser, 0)->kind != TOKEN_NAME) return parser_expected(parser, "a definition");
    field->name = parser_expect_name(parser);
    /* Archives declare a field whose name is no identifier as `__annotations__["0"] = type`. */
    bool annotation = field->name && !strcmp(field->name, "__annotations__") && parser_accept(parser, "[");
    if (annotation) {
        Expr *name = parse_expression(parser);
        if (name && name->kind == EXPR_STRING) field->name = name->text;
        parser_expect(parser, "]");
    }
    if (parser_accept(parser, annotation ? "=" : ":")) field->type = parse_expression(parser);
    if (parser_accept(parser, "=")) field->value = parse_expressions(parser);
    if (!field->type && !field->value) parser_refuse(parser, place, "a statement outside a function");
    return parser_expect_line_end(parser);
}

static void parse_member(Parser *parser, ClassDef *class_def) {
    if (accept_docstring(parser)) return;
    FunctionDef decorated = {.owner = class_def};
    if (!parse_decorators(parser, &decorated)) {
        skip_block(parser);
    } else if (parser_sees(parser, "def")) {
        FunctionDef *method = parse_function(parser, &decorated);
        if (method) VEC_PUSH(parser->arena, &class_def->methods, method);
    } else {
        FieldDef field = {0};
        if (parse_field(parser, &field)) VEC_PUSH(parser->arena, &class_def->fields, field);
    }
}

static bool parse_class(Parser *parser) {
    ClassDef *class_def =
        ARENA_KEEP(parser->arena, (ClassDef){.place = parser_place(parser), .unit = parser->unit});
    if (!class_def) return false;
    class_def->name = parser_expect_name(parser);
    if (parser_accept(parser, "(") && !parser_accept(parser, ")")) {
        class_def->base = parse_expression(parser);
        if (parser_sees(parser, ",")) parser_refuse(parser, parser_place(parser), "a second base class");
        parser_expect(parser, ")");
    }
    parser_expect(parser, ":");
    if (!accept_docstring(parser) && parser_expect_line_end(parser)) {
        if (!parser_accept_kind(parser, TOKEN_INDENT)) parser_expected(parser, "an indented block");
        while (parser_ok(parser) && !parser_accept_kind(parser, TOKEN_DEDENT))
            parse_member(parser, class_def);
    }
    return define(parser, (Definition){class_def->name, class_def->place, .class_def = class_def});
}

/* ---- The top level */

static const char *parse_dotted_name(Parser *parser) {
    SCRATCH_TEXT(path, parser->arena->env);
    do {
        const char *name = parser_expect_name(parser);
        text_format(&path, "%s%s", path.length ? "." : "", name ? name : "");
    } while (parser_accept(parser, "."));
    return parser_ok(parser) ? arena_string(parser->arena, text_string(&path)) : NULL;
}

/* `package` is what stands after `from`, or NULL. */
static bool parse_imports(Parser *parser, const char *package) {
    bool bracketed = parser_accept(parser, "(");
    do {
        Definition definition = {.place = parser_place(parser)};
        if (bracketed && parser_sees(parser, ")")) break;
        if (parser_sees(parser, "*")) return parser_refuse(parser, definition.place, "'import *'");
        const char *path = parse_dotted_name(parser);
        if (!path) return false;
        definition.import = package ? arena_format(parser->arena, "%.1000s.%s", package, path) : path;
        if (parser_accept(parser, "as"))
            definition.name = parser_expect_name(parser);
        else if (package)
            definition.name = path;
        else
            definition.import = definition.name = arena_substring(parser->arena, path, strcspn(path, "."));
        define(parser, definition);
    } while (parser_accept(parser, ","));
    return (!bracketed || parser_expect(parser, ")")) && parser_expect_line_end(parser);
}

static bool sees_main_guard(const Parser *parser) {
    const Token *name = parser_peek(parser, 1);
    return parser_sees(parser, "if") && name->kind == TOKEN_NAME && !strcmp(name->text, "__name__");
}

static void parse_definition(Parser *parser) {
    FunctionDef decorated = {0};
    if (accept_docstring(parser)) return;
    bool scripted = parse_decorators(parser, &decorated);
    Place place = parser_place(parser);
    if (!scripted || sees_main_guard(parser)) {
        skip_block(parser);
    } else if (parser_sees(parser, "def")) {
        FunctionDef *function = parse_function(parser, &decorated);
        if (function) define(parser, (Definition){function->name, function->place, .function = function});
    } else if (parser_accept(parser, "class")) {
        parse_class(parser);
    } else if (parser_accept(parser, "import")) {
        parse_imports(parser, NULL);
    } else if (parser_accept(parser, "from")) {
        const char *package = parse_dotted_name(parser);
        if (parser_expect(parser, "import")) parse_imports(parser, package);
    } else if (parser_sees(parser, "async")) {
        parser_refuse(parser, place, "'async'");
    } else if (parser_peek(parser, 0)->kind == TOKEN_SYMBOL) {
        parser_refuse(parser, place, "a statement outside a function");
    } else {
        FieldDef field = {0};
        if (parse_field(parser, &field) && field.value)
            define(parser, (Definition){field.name, place, .value = field.value});
    }
}

bool parse_lines(Arena *arena, Unit *unit, Place start, int end) {
    SCRATCH_ARENA(scratch, arena->env);
    Parser parser = {.arena = arena, .scratch = &scratch, .unit = unit};
    if (lex_lines(&scratch, start, end, &parser.tokens))
        while (parser_peek(&parser, 0)->kind != TOKEN_END)
            parse_definition(&parser);
    return parser_ok(&parser);
}

Unit *parse_unit(Arena *arena, const SourceText *source) {
    Unit *unit = source ? ARENA_KEEP(arena, (Unit){source}) : NULL;
    return unit && parse_lines(arena, unit, (Place){source, 0, 1}, source->length) ? unit : NULL;
}
