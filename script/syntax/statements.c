/* Parses the statements of a function. */
#include "script/syntax/parser.h"

static const struct {
    const char *keyword, *construct;
} refused[] = {{"try", "'try'"},
               {"global", "'global'"},
               {"nonlocal", "'nonlocal'"},
               {"async", "'async'"},
               {"def", "a nested function"},
               {"class", "a class inside a function"},
               {"@", "a nested function"},
               {"import", "an import inside a function"},
               {"from", "an import inside a function"}};

static bool ends_statement(const Parser *parser) {
    return parser_peek(parser, 0)->kind == TOKEN_NEWLINE || parser_sees(parser, ";");
}

/* `assert c, m` is `if not c: raise AssertionError(m)`. */
static Stmt *parse_assert(Parser *parser, Place place) {
    Stmt check = {STMT_IF, place};
    check.value = expr_operator(parser, place, "__not__", parse_expression(parser), NULL);
    Expr error = {EXPR_CALL, place};
    error.left = expr_new(parser, (Expr){EXPR_NAME, place, .slot = -1, .text = "AssertionError"});
    if (parser_accept(parser, ",")) exprs_add(parser, &error.items, parse_expression(parser));
    stmts_add(parser, &check.body,
              stmt_new(parser, (Stmt){STMT_RAISE, place, .value = expr_new(parser, error)}));
    return stmt_new(parser, check);
}

/* NULL without an error for a bare annotation, which does nothing. */
static Stmt *parse_assignment(Parser *parser) {
    Stmt stmt = {STMT_EXPRESSION, parser_place(parser), .value = parse_expressions(parser)};
    Place after = parser_place(parser);
    if ((stmt.operation = parser_accept_update(parser))) {
        stmt.kind = STMT_UPDATE;
        stmt.place = after;
        if (stmt.value->kind == EXPR_TUPLE || stmt.value->kind == EXPR_LIST)
            PARSE_FAIL(parser, after, "an augmented assignment takes one target");
        if (parser_mark_target(parser, stmt.value)) exprs_add(parser, &stmt.targets, stmt.value);
        stmt.value = parse_expressions(parser);
        return stmt_new(parser, stmt);
    }
    if (parser_accept(parser, ":")) {
        stmt.type = parse_expression(parser);
        if (!parser_sees(parser, "=")) return NULL;
    }
    while (parser_accept(parser, "=")) {
        stmt.kind = STMT_ASSIGN;
        if (parser_mark_target(parser, stmt.value)) exprs_add(parser, &stmt.targets, stmt.value);
        stmt.value = parse_expressions(parser);
    }
    return stmt_new(parser, stmt);
}

static Stmt *parse_simple(Parser *parser) {
    Stmt stmt = {.place = parser_place(parser)};
    for (int i = 0; i < COUNT_OF(refused); i++)
        if (parser_sees(parser, refused[i].keyword))
            return parser_refuse(parser, stmt.place, refused[i].construct);
    if (parser_accept(parser, "pass")) return NULL;
    if (parser_accept(parser, "assert")) return parse_assert(parser, stmt.place);
    if (parser_sees(parser, "break") || parser_sees(parser, "continue")) {
        stmt.kind = parser_sees(parser, "break") ? STMT_BREAK : STMT_CONTINUE;
        if (!parser->loop_depth)
            PARSE_FAIL(parser, stmt.place, "'%s' is outside any loop", parser_peek(parser, 0)->text);
        parser->next++;
    } else if (parser_accept(parser, "return")) {
        stmt.kind = STMT_RETURN;
        stmt.value = ends_statement(parser) ? expr_new(parser, (Expr){EXPR_NONE, stmt.place})
                                            : parse_expressions(parser);
    } else if (parser_accept(parser, "raise")) {
        stmt.kind = STMT_RAISE;
        stmt.value = parse_expression(parser);
    } else if (parser_accept(parser, "del")) {
        stmt.kind = STMT_DELETE;
        do
            exprs_add(parser, &stmt.targets, parse_expression(parser));
        while (parser_accept(parser, ","));
    } else {
        return parse_assignment(parser);
    }
    return stmt_new(parser, stmt);
}

static bool parse_line(Parser *parser, Stmts *statements) {
    do
        stmts_add(parser, statements, parse_simple(parser));
    while (parser_accept(parser, ";") && !ends_statement(parser));
    return parser_expect_line_end(parser);
}

static Stmt *parse_if(Parser *parser, Place place) {
    DESCEND_OR_RETURN(parser_descend(parser), NULL);
    Stmt stmt = {STMT_IF, place, .value = parse_expression(parser)};
    parse_suite(parser, &stmt.body);
    place = parser_place(parser);
    if (parser_accept(parser, "elif"))
        stmts_add(parser, &stmt.otherwise, parse_if(parser, place));
    else if (parser_accept(parser, "else"))
        parse_suite(parser, &stmt.otherwise);
    return stmt_new(parser, stmt);
}

static Stmt *parse_loop(Parser *parser, StmtKind kind, Place place) {
    Stmt stmt = {kind, place};
    if (kind == STMT_FOR) {
        exprs_add(parser, &stmt.targets, parse_targets(parser));
        parser_expect(parser, "in");
    }
    stmt.value = parse_expressions(parser);
    parser->loop_depth++;
    parse_suite(parser, &stmt.body);
    parser->loop_depth--;
    parser_close_loop(parser, place.offset);
    if (parser_sees(parser, "else"))
        return parser_refuse(parser, parser_place(parser), "the 'else' of a loop");
    return stmt_new(parser, stmt);
}

/* `with a, b:` is one inside the other. */
static Stmt *parse_with(Parser *parser, Place place) {
    DESCEND_OR_RETURN(parser_descend(parser), NULL);
    Stmt stmt = {STMT_WITH, place, .value = parse_expression(parser)};
    if (parser_accept(parser, "as")) {
        Expr *target = parse_expression(parser);
        if (parser_mark_target(parser, target)) exprs_add(parser, &stmt.targets, target);
    }
    if (parser_accept(parser, ","))
        stmts_add(parser, &stmt.body, parse_with(parser, place));
    else
        parse_suite(parser, &stmt.body);
    return stmt_new(parser, stmt);
}

static bool parse_statement(Parser *parser, Stmts *statements) {
    Place place = parser_place(parser);
    if (parser_accept(parser, "if")) return stmts_add(parser, statements, parse_if(parser, place));
    if (parser_accept(parser, "for"))
        return stmts_add(parser, statements, parse_loop(parser, STMT_FOR, place));
    if (parser_accept(parser, "while"))
        return stmts_add(parser, statements, parse_loop(parser, STMT_WHILE, place));
    if (parser_accept(parser, "with")) return stmts_add(parser, statements, parse_with(parser, place));
    return parse_line(parser, statements);
}

bool parse_suite(Parser *parser, Stmts *statements) {
    if (!parser_expect(parser, ":")) return false;
    if (!parser_accept_kind(parser, TOKEN_NEWLINE)) return parse_line(parser, statements);
    if (!parser_accept_kind(parser, TOKEN_INDENT)) return parser_expected(parser, "an indented block");
    while (!parser_accept_kind(parser, TOKEN_DEDENT))
        if (!parse_statement(parser, statements)) return false;
    return true;
}
