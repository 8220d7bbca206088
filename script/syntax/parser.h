/* What the three parts of the recursive-descent parser share. After an error every function returns NULL or
 * false and the parser stands at the end, so a rule need not check each step. */
#pragma once

#include "script/syntax/ast.h"
#include "script/syntax/lexer.h"

typedef struct Parser {
    Arena *arena;   /* for the tree */
    Arena *scratch; /* for tokens and tables */
    Unit *unit;
    Tokens tokens;
    int next, depth, loop_depth;
    FunctionDef *function; /* the one being parsed, or NULL */
    Map slots;
} Parser;

bool parser_ok(const Parser *parser);
const Token *parser_peek(const Parser *parser, int ahead);
Place parser_place(const Parser *parser);
bool parser_sees(const Parser *parser, const char *symbol);
bool parser_accept(Parser *parser, const char *symbol);
bool parser_accept_kind(Parser *parser, TokenKind kind);
bool parser_expect(Parser *parser, const char *symbol);
const char *parser_expect_name(Parser *parser);
bool parser_expect_line_end(Parser *parser);
/* "expected WHAT, not ..." at the next token. */
void *parser_expected(Parser *parser, const char *what);
void *parser_refuse(Parser *parser, Place place, const char *construct);
#define PARSE_FAIL(parser, place, ...) syntax_fail((parser)->arena->env, place, TJ_ERROR_FORMAT, __VA_ARGS__)
int *parser_descend(Parser *parser); /* for DESCEND_OR_RETURN */

/* The name's slot in the current function, or -1 outside one. */
int parser_slot(Parser *parser, const char *name);
/* Checks that the expression can be assigned to, and marks its names as local. */
bool parser_mark_target(Parser *parser, Expr *target);
/* What a loop that started at `start` reads may be read again until its end, which is here. */
void parser_close_loop(Parser *parser, int start);

/* These copy the node into the tree. */
Expr *expr_new(Parser *parser, Expr expr);
Stmt *stmt_new(Parser *parser, Stmt stmt);
Expr *expr_operator(Parser *parser, Place place, const char *name, Expr *first, Expr *second);
bool exprs_add(Parser *parser, Exprs *exprs, Expr *expr);
bool stmts_add(Parser *parser, Stmts *stmts, Stmt *stmt);

Expr *parse_expression(Parser *parser);
/* Expressions with commas between them make a tuple. */
Expr *parse_expressions(Parser *parser);
/* The targets of a `for`, up to its `in`. */
Expr *parse_targets(Parser *parser);
/* Parses with `rule` what stands in a comment or a string, up to offset `end`. */
Expr *parse_fragment(Parser *parser, Place start, int end, Expr *(*rule)(Parser *));
/* The op of an augmented assignment such as `+=` if that is next, else NULL. */
const char *parser_accept_update(Parser *parser);

/* A colon and the statements under it. */
bool parse_suite(Parser *parser, Stmts *statements);
