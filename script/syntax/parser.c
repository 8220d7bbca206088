/* The parser's view of its tokens, and the making of nodes and slots. */
#include "script/syntax/parser.h"

#include "support/integers.h"

#include <string.h>

bool parser_ok(const Parser *parser) {
    return !env_failed(parser->arena->env);
}

const Token *parser_peek(const Parser *parser, int ahead) {
    int last = parser->tokens.list.count - 1;
    return &parser->tokens.list.at[parser_ok(parser) ? min_int(parser->next + ahead, last) : last];
}

Place parser_place(const Parser *parser) {
    return parser_peek(parser, 0)->place;
}

bool parser_sees(const Parser *parser, const char *symbol) {
    const Token *token = parser_peek(parser, 0);
    return token->kind == TOKEN_SYMBOL && token->text[0] == symbol[0] && !strcmp(token->text, symbol);
}

bool parser_accept(Parser *parser, const char *symbol) {
    return parser_sees(parser, symbol) && ++parser->next;
}

bool parser_accept_kind(Parser *parser, TokenKind kind) {
    return parser_peek(parser, 0)->kind == kind && ++parser->next;
}

void *parser_expected(Parser *parser, const char *what) {
    static const char *const descriptions[] = {[TOKEN_END] = "the end of the text",
                                               [TOKEN_NEWLINE] = "the end of the line",
                                               [TOKEN_INDENT] = "deeper indentation",
                                               [TOKEN_DEDENT] = "the end of the block",
                                               [TOKEN_INT] = "a number",
                                               [TOKEN_FLOAT] = "a number",
                                               [TOKEN_STRING] = "a string",
                                               [TOKEN_FORMAT_STRING] = "a string"};
    const Token *token = parser_peek(parser, 0);
    if (descriptions[token->kind])
        PARSE_FAIL(parser, token->place, "expected %s, not %s", what, descriptions[token->kind]);
    else
        PARSE_FAIL(parser, token->place, "expected %s, not '%.60s'", what, token->text);
    return NULL;
}

void *parser_refuse(Parser *parser, Place place, const char *construct) {
    syntax_fail(parser->arena->env, place, TJ_ERROR_UNSUPPORTED, "%s is outside the script subset",
                construct);
    return NULL;
}

bool parser_expect(Parser *parser, const char *symbol) {
    if (parser_accept(parser, symbol)) return true;
    Label quoted = {0};
    label_append(&quoted, "'%s'", symbol);
    return parser_expected(parser, quoted.text);
}

const char *parser_expect_name(Parser *parser) {
    const Token *token = parser_peek(parser, 0);
    if (!parser_accept_kind(parser, TOKEN_NAME)) return parser_expected(parser, "a name");
    return arena_string(parser->arena, token->text);
}

bool parser_expect_line_end(Parser *parser) {
    return parser_accept_kind(parser, TOKEN_NEWLINE) || parser_expected(parser, "the end of the line");
}

static void *fail_too_deep(Parser *parser, Place place) {
    syntax_fail(parser->arena->env, place, TJ_ERROR_LIMIT,
                "statements and expressions may nest at most %d deep", MAX_SYNTAX_DEPTH);
    return NULL;
}

int *parser_descend(Parser *parser) {
    if (parser->depth == MAX_SYNTAX_DEPTH) return fail_too_deep(parser, parser_place(parser));
    parser->depth++;
    return &parser->depth;
}

int parser_slot(Parser *parser, const char *name) {
    FunctionDef *function = parser->function;
    if (!function || !name) return -1;
    int *slot = map_get_string(&parser->slots, name);
    if (slot) return *slot;
    slot = ARENA_KEEP(parser->scratch, function->locals.count);
    bool added = slot && map_put_string(parser->scratch, &parser->slots, name, slot) &&
                 VEC_PUSH(parser->arena, &function->locals, (Local){.name = name});
    return added ? *slot : -1;
}

bool parser_mark_target(Parser *parser, Expr *target) {
    if (!target) return false;
    switch (target->kind) {
    case EXPR_NAME:
        if (target->slot >= 0) parser->function->locals.at[target->slot].assigned = true;
        return true;
    case EXPR_ATTRIBUTE:
    case EXPR_SUBSCRIPT: return true;
    case EXPR_TUPLE:
    case EXPR_LIST:
        for (int i = 0, starred = 0; i < target->items.count; i++) {
            Expr *item = target->items.at[i];
            if (item->kind == EXPR_STARRED && starred++)
                return PARSE_FAIL(parser, item->place, "only one target may be starred");
            if (!parser_mark_target(parser, item->kind == EXPR_STARRED ? item->left : item)) return false;
        }
        return true;
    default: return PARSE_FAIL(parser, target->place, "this cannot be assigned to");
    }
}

void parser_close_loop(Parser *parser, int start) {
    for (int i = 0; parser->function && i < parser->function->locals.count; i++) {
        Local *local = &parser->function->locals.at[i];
        if (local->last_read >= start) local->last_read = parser_place(parser).offset;
    }
}

static int height_of(const Expr *expr) {
    return expr ? expr->height : 0;
}

Expr *expr_new(Parser *parser, Expr expr) {
    if (!parser_ok(parser)) return NULL;
    int64_t below = max_int(height_of(expr.condition), max_int(height_of(expr.left), height_of(expr.right)));
    for (int i = 0; i < expr.items.count; i++)
        below = max_int(below, height_of(expr.items.at[i]));
    /* A long chain such as a + b + c makes a deep tree without any recursion here. */
    if (below >= MAX_SYNTAX_DEPTH) return fail_too_deep(parser, expr.place);
    expr.height = (int)below + 1;
    return ARENA_KEEP(parser->arena, expr);
}

Stmt *stmt_new(Parser *parser, Stmt stmt) {
    stmt.end = parser_place(parser).offset;
    return parser_ok(parser) ? ARENA_KEEP(parser->arena, stmt) : NULL;
}

Expr *expr_operator(Parser *parser, Place place, const char *name, Expr *first, Expr *second) {
    Expr expr = {EXPR_OPERATOR, place, .text = name};
    exprs_add(parser, &expr.items, first);
    if (second) exprs_add(parser, &expr.items, second);
    return expr_new(parser, expr);
}

bool exprs_add(Parser *parser, Exprs *exprs, Expr *expr) {
    return expr && VEC_PUSH(parser->arena, exprs, expr);
}

bool stmts_add(Parser *parser, Stmts *stmts, Stmt *stmt) {
    return stmt && VEC_PUSH(parser->arena, stmts, stmt);
}
