/* Parses expressions, with Python's precedence. Operators become calls of the ops that TorchScript gives
 * them, comprehensions become loops, and f-strings become calls of `format`. */
#include "script/syntax/parser.h"

#include <string.h>

typedef struct Infix {
    const char *symbol, *operation;
    int precedence;
} Infix;

enum { COMPARISON = 1, BITWISE_OR = 2, UNARY = 8 };

static const Infix infixes[] = {{"<", "lt", COMPARISON},
                                {">", "gt", COMPARISON},
                                {"<=", "le", COMPARISON},
                                {">=", "ge", COMPARISON},
                                {"==", "eq", COMPARISON},
                                {"!=", "ne", COMPARISON},
                                {"|", "__or__", BITWISE_OR},
                                {"^", "__xor__", 3},
                                {"&", "__and__", 4},
                                {"<<", "__lshift__", 5},
                                {">>", "__rshift__", 5},
                                {"+", "add", 6},
                                {"-", "sub", 6},
                                {"*", "mul", 7},
                                {"/", "div", 7},
                                {"//", "floordiv", 7},
                                {"%", "remainder", 7},
                                {"@", "matmul", 7},
                                {"**", "pow", UNARY + 1}};

static Expr *parse_binary(Parser *parser, int precedence);
static Expr *parse_disjunction(Parser *parser);

static const Infix *peek_infix(const Parser *parser) {
    for (int i = 0; i < COUNT_OF(infixes); i++)
        if (parser_sees(parser, infixes[i].symbol)) return &infixes[i];
    return NULL;
}

const char *parser_accept_update(Parser *parser) {
    const Token *token = parser_peek(parser, 0);
    for (int i = 0; token->kind == TOKEN_SYMBOL && i < COUNT_OF(infixes); i++) {
        size_t length = strlen(infixes[i].symbol);
        if (infixes[i].precedence != COMPARISON && !strncmp(token->text, infixes[i].symbol, length) &&
            !strcmp(token->text + length, "=")) {
            parser->next++;
            return infixes[i].operation;
        }
    }
    return NULL;
}

static Expr *name_at(Parser *parser, Place place, const char *name) {
    int slot = parser_slot(parser, name);
    if (slot >= 0) parser->function->locals.at[slot].last_read = place.offset;
    return expr_new(parser, (Expr){EXPR_NAME, place, .slot = slot, .text = name});
}

static bool ends_list(const Parser *parser) {
    static const char *const closers[] = {")", "]", "}", "=", ":", ";", "in"};
    for (int i = 0; i < COUNT_OF(closers); i++)
        if (parser_sees(parser, closers[i])) return true;
    TokenKind kind = parser_peek(parser, 0)->kind;
    return kind == TOKEN_NEWLINE || kind == TOKEN_END;
}

static Expr *parse_starred(Parser *parser, Expr *(*rule)(Parser *)) {
    Place place = parser_place(parser);
    if (!parser_accept(parser, "*")) return rule(parser);
    return expr_new(parser, (Expr){EXPR_STARRED, place, .left = rule(parser)});
}

/* What follows `first`, each after a comma, joins it in a node of this kind. */
static Expr *parse_rest(Parser *parser, ExprKind kind, Place place, Expr *first, Expr *(*rule)(Parser *)) {
    Expr list = {kind, place};
    exprs_add(parser, &list.items, first);
    while (parser_accept(parser, ",") && !ends_list(parser))
        exprs_add(parser, &list.items, parse_starred(parser, rule));
    return expr_new(parser, list);
}

static Expr *parse_bare_tuple(Parser *parser, Expr *(*rule)(Parser *)) {
    Place place = parser_place(parser);
    Expr *first = parse_starred(parser, rule);
    return parser_sees(parser, ",") ? parse_rest(parser, EXPR_TUPLE, place, first, rule) : first;
}

Expr *parse_expressions(Parser *parser) {
    return parse_bare_tuple(parser, parse_expression);
}

static Expr *parse_operand(Parser *parser) {
    return parse_binary(parser, BITWISE_OR);
}

Expr *parse_targets(Parser *parser) {
    Expr *targets = parse_bare_tuple(parser, parse_operand);
    return parser_mark_target(parser, targets) ? targets : NULL;
}

Expr *parse_fragment(Parser *parser, Place start, int end, Expr *(*rule)(Parser *)) {
    Tokens outer = parser->tokens, inner = {0};
    int next = parser->next;
    if (!lex_fragment(parser->scratch, start, end, &inner)) return NULL;
    parser->tokens = inner;
    parser->next = 0;
    Expr *expr = rule(parser);
    if (parser_peek(parser, 0)->kind != TOKEN_END) expr = parser_expected(parser, "nothing more");
    parser->tokens = outer;
    parser->next = next;
    return expr;
}

/* ---- Comprehensions */

/* The `for` and `if` clauses, as statements around `innermost`. */
static Stmt *parse_clauses(Parser *parser, Stmt *innermost) {
    Stmt clause = {STMT_FOR, parser_place(parser)};
    if (parser_accept(parser, "for")) {
        exprs_add(parser, &clause.targets, parse_targets(parser));
        parser_expect(parser, "in");
    } else if (parser_accept(parser, "if")) {
        clause.kind = STMT_IF;
    } else {
        return innermost;
    }
    DESCEND_OR_RETURN(parser_descend(parser), NULL);
    clause.value = parse_disjunction(parser);
    stmts_add(parser, &clause.body, parse_clauses(parser, innermost));
    return stmt_new(parser, clause);
}

/* `key` is NULL for a list. */
static Expr *parse_comprehension(Parser *parser, Place place, Expr *key, Expr *element) {
    if (!parser->function) return parser_refuse(parser, place, "a comprehension outside a function");
    Expr *result =
        name_at(parser, place, arena_format(parser->arena, "the comprehension at %d", place.offset));
    if (!parser_mark_target(parser, result)) return NULL;
    Stmt add = {key ? STMT_ASSIGN : STMT_EXPRESSION, place};
    add.value = key ? element : expr_operator(parser, place, "append", result, element);
    if (key)
        exprs_add(parser, &add.targets,
                  expr_new(parser, (Expr){EXPR_SUBSCRIPT, place, .left = result, .right = key}));
    Stmt *loop = parse_clauses(parser, stmt_new(parser, add));
    parser_close_loop(parser, place.offset);
    Expr *empty = expr_new(parser, (Expr){key ? EXPR_DICT : EXPR_LIST, place});
    return expr_new(parser,
                    (Expr){EXPR_COMPREHENSION, place, .slot = result->slot, .left = empty, .loop = loop});
}

/* ---- Strings */

/* The offset of the brace that closes the field at `start`, or zero. */
static int field_end(const char *text, int start) {
    for (int i = start, depth = 0; text[i]; i++) {
        if (text[i] == '}' && !depth) return i;
        depth += (strchr("([{", text[i]) != NULL) - (strchr(")]}", text[i]) != NULL);
    }
    return 0;
}

static void add_format_field(Parser *parser, Expr *format, Text *pattern, Expr *field) {
    text_put(pattern, "{}");
    exprs_add(parser, &format->items, field);
}

static void add_format_text(Parser *parser, Expr *format, Text *pattern, Place place, const char *text) {
    if (text && *text)
        add_format_field(parser, format, pattern, expr_new(parser, (Expr){EXPR_STRING, place, .text = text}));
}

static void parse_format_string(Parser *parser, const Token *token, Expr *format, Text *pattern) {
    const char *text = token->text;
    for (int i = 0; text[i] && parser_ok(parser);) {
        Place here = {token->place.source, token->place.offset + i, token->place.line};
        int plain = (int)strcspn(text + i, "{}");
        bool doubled = !plain && text[i + 1] == text[i];
        int end = !plain && text[i] == '{' ? field_end(text, i + 1) : 0;
        if (plain || doubled) {
            add_format_text(parser, format, pattern, here,
                            decode_string(parser->arena, here, plain + doubled));
            i += plain + 2 * doubled;
        } else if (end) {
            here.offset++;
            add_format_field(parser, format, pattern,
                             parse_fragment(parser, here, token->place.offset + end, parse_expression));
            i = end + 1;
        } else {
            PARSE_FAIL(parser, here, "this brace has no partner");
        }
    }
}

/* Strings that stand side by side are one. */
static Expr *parse_strings(Parser *parser) {
    Place place = parser_place(parser);
    Expr format = {EXPR_OPERATOR, place, .text = "format"};
    Expr *first = expr_new(parser, (Expr){EXPR_STRING, place});
    SCRATCH_TEXT(plain, parser->arena->env);
    SCRATCH_TEXT(pattern, parser->arena->env);
    exprs_add(parser, &format.items, first);
    bool formatted = false;
    for (const Token *token; token = parser_peek(parser, 0), true;) {
        if (parser_accept_kind(parser, TOKEN_STRING)) {
            text_put(&plain, token->text);
            add_format_text(parser, &format, &pattern, token->place,
                            arena_string(parser->arena, token->text));
        } else if (parser_accept_kind(parser, TOKEN_FORMAT_STRING)) {
            formatted = true;
            parse_format_string(parser, token, &format, &pattern);
        } else {
            break;
        }
    }
    if (first) first->text = arena_string(parser->arena, text_string(formatted ? &pattern : &plain));
    return formatted || !parser_ok(parser) ? expr_new(parser, format) : first;
}

/* ---- Atoms and what follows them */

static Expr *parse_bracketed(Parser *parser, Place place, ExprKind kind, const char *closer) {
    if (parser_accept(parser, closer)) return expr_new(parser, (Expr){kind, place});
    Expr *expr = parse_starred(parser, parse_expression);
    if (parser_sees(parser, "for"))
        expr = parse_comprehension(parser, place, NULL, expr);
    else if (kind == EXPR_LIST || parser_sees(parser, ","))
        expr = parse_rest(parser, kind, place, expr, parse_expression);
    return parser_expect(parser, closer) ? expr : NULL;
}

static Expr *parse_dict(Parser *parser, Place place) {
    Expr dict = {EXPR_DICT, place};
    while (parser_ok(parser) && !parser_sees(parser, "}")) {
        if (parser_sees(parser, "**")) return parser_refuse(parser, parser_place(parser), "'**' unpacking");
        Expr *key = parse_expression(parser);
        if (!parser_accept(parser, ":")) return parser_refuse(parser, place, "a set");
        Expr *value = parse_expression(parser);
        if (!dict.items.count && parser_sees(parser, "for")) {
            Expr *comprehension = parse_comprehension(parser, place, key, value);
            return parser_expect(parser, "}") ? comprehension : NULL;
        }
        exprs_add(parser, &dict.items, key);
        exprs_add(parser, &dict.items, value);
        if (!parser_accept(parser, ",")) break;
    }
    parser_expect(parser, "}");
    return expr_new(parser, dict);
}

static Expr *parse_atom(Parser *parser) {
    const Token *token = parser_peek(parser, 0);
    Place place = token->place;
    if (token->kind == TOKEN_NAME) return name_at(parser, place, parser_expect_name(parser));
    if (token->kind == TOKEN_STRING || token->kind == TOKEN_FORMAT_STRING) return parse_strings(parser);
    if (parser_accept_kind(parser, TOKEN_FLOAT))
        return expr_new(parser, (Expr){EXPR_FLOAT, place, .real = token->real});
    if (parser_accept_kind(parser, TOKEN_IMAGINARY)) {
        Expr *real = expr_new(parser, (Expr){EXPR_FLOAT, place});
        return expr_operator(parser, place, "complex", real,
                             expr_new(parser, (Expr){EXPR_FLOAT, place, .real = token->real}));
    }
    if (parser_accept_kind(parser, TOKEN_INT)) {
        if (token->integer > INT64_MAX) PARSE_FAIL(parser, place, "this integer does not fit in 64 bits");
        return expr_new(parser, (Expr){EXPR_INT, place, .integer = (int64_t)token->integer});
    }
    if (parser_accept(parser, "(")) return parse_bracketed(parser, place, EXPR_TUPLE, ")");
    if (parser_accept(parser, "[")) return parse_bracketed(parser, place, EXPR_LIST, "]");
    if (parser_accept(parser, "{")) return parse_dict(parser, place);
    if (parser_accept(parser, "None")) return expr_new(parser, (Expr){EXPR_NONE, place});
    if (parser_accept(parser, "...")) return expr_new(parser, (Expr){EXPR_ELLIPSIS, place});
    if (parser_accept(parser, "True")) return expr_new(parser, (Expr){EXPR_BOOL, place, .integer = 1});
    if (parser_accept(parser, "False")) return expr_new(parser, (Expr){EXPR_BOOL, place});
    if (parser_sees(parser, "lambda")) return parser_refuse(parser, place, "a lambda");
    if (parser_sees(parser, "yield")) return parser_refuse(parser, place, "'yield'");
    if (parser_sees(parser, "await")) return parser_refuse(parser, place, "'await'");
    return parser_expected(parser, "an expression");
}

static Expr *parse_argument(Parser *parser, bool after_keyword) {
    Place place = parser_place(parser);
    const Token *second = parser_peek(parser, 1);
    if (parser_sees(parser, "**")) return parser_refuse(parser, place, "'**' unpacking");
    if (second->kind == TOKEN_SYMBOL && !strcmp(second->text, "=")) {
        const char *name = parser_expect_name(parser);
        parser->next++;
        return expr_new(parser, (Expr){EXPR_KEYWORD, place, .text = name, .left = parse_expression(parser)});
    }
    if (after_keyword) PARSE_FAIL(parser, place, "a positional argument cannot follow a keyword argument");
    Expr *argument = parse_starred(parser, parse_expression);
    return parser_sees(parser, "for") ? parse_comprehension(parser, place, NULL, argument) : argument;
}

static Expr *parse_call(Parser *parser, Expr *callee) {
    Expr call = {EXPR_CALL, callee->place, .left = callee};
    while (parser_ok(parser) && !parser_sees(parser, ")")) {
        bool after_keyword = call.items.count && call.items.at[call.items.count - 1]->kind == EXPR_KEYWORD;
        exprs_add(parser, &call.items, parse_argument(parser, after_keyword));
        if (!parser_accept(parser, ",")) break;
    }
    parser_expect(parser, ")");
    Expr *expr = expr_new(parser, call);
    return exprs_add(parser, &parser->unit->calls, expr) ? expr : NULL;
}

static Expr *parse_bound(Parser *parser) {
    if (!ends_list(parser) && !parser_sees(parser, ",")) return parse_expression(parser);
    return expr_new(parser, (Expr){EXPR_NONE, parser_place(parser)});
}

static Expr *parse_index(Parser *parser) {
    Expr slice = {EXPR_SLICE, parser_place(parser)};
    Expr *first = parser_sees(parser, ":") ? parse_bound(parser) : parse_expression(parser);
    if (!parser_accept(parser, ":")) return first;
    exprs_add(parser, &slice.items, first);
    exprs_add(parser, &slice.items, parse_bound(parser));
    parser_accept(parser, ":");
    exprs_add(parser, &slice.items, parse_bound(parser));
    return expr_new(parser, slice);
}

static Expr *parse_subscript(Parser *parser, Place place, Expr *base) {
    Expr *index = parse_index(parser);
    if (parser_sees(parser, ",")) {
        Expr tuple = {EXPR_TUPLE, place};
        exprs_add(parser, &tuple.items, index);
        while (parser_accept(parser, ",") && !parser_sees(parser, "]"))
            exprs_add(parser, &tuple.items, parse_index(parser));
        index = expr_new(parser, tuple);
    }
    parser_expect(parser, "]");
    Expr *expr = expr_new(parser, (Expr){EXPR_SUBSCRIPT, place, .left = base, .right = index});
    if (expr && base->kind == EXPR_NAME && index->kind == EXPR_STRING)
        exprs_add(parser, &parser->unit->lookups, expr);
    return expr;
}

static Expr *parse_primary(Parser *parser) {
    Expr *expr = parse_atom(parser);
    while (expr) {
        Place place = parser_place(parser);
        if (parser_accept(parser, "(")) {
            expr = parse_call(parser, expr);
        } else if (parser_accept(parser, "[")) {
            expr = parse_subscript(parser, place, expr);
        } else if (parser_accept(parser, ".")) {
            place = parser_place(parser);
            expr = expr_new(parser,
                            (Expr){EXPR_ATTRIBUTE, place, .text = parser_expect_name(parser), .left = expr});
        } else {
            break;
        }
    }
    return expr;
}

/* ---- Operators */

static Expr *parse_unary(Parser *parser) {
    Place place = parser_place(parser);
    const Token *second = parser_peek(parser, 1);
    if (parser_sees(parser, "-") && second->kind == TOKEN_INT && second->integer > INT64_MAX) {
        parser->next += 2;
        return expr_new(parser, (Expr){EXPR_INT, place, .integer = INT64_MIN});
    }
    const char *operation = parser_accept(parser, "-")   ? "neg"
                            : parser_accept(parser, "+") ? "positive"
                            : parser_accept(parser, "~") ? "bitwise_not"
                                                         : NULL;
    if (!operation) return parse_primary(parser);
    DESCEND_OR_RETURN(parser_descend(parser), NULL);
    Expr *operand = parse_binary(parser, UNARY);
    if (operand && !strcmp(operation, "neg") && operand->kind == EXPR_INT && operand->integer != INT64_MIN)
        return expr_new(parser, (Expr){EXPR_INT, place, .integer = -operand->integer});
    if (operand && !strcmp(operation, "neg") && operand->kind == EXPR_FLOAT)
        return expr_new(parser, (Expr){EXPR_FLOAT, place, .real = -operand->real});
    return expr_operator(parser, place, operation, operand, NULL);
}

static Expr *parse_binary(Parser *parser, int precedence) {
    Expr *left = parse_unary(parser);
    for (const Infix *infix; left && (infix = peek_infix(parser)) && infix->precedence >= precedence;) {
        Place place = parser_place(parser);
        parser->next++;
        DESCEND_OR_RETURN(parser_descend(parser), NULL);
        Expr *right = parse_binary(parser, infix->precedence > UNARY ? UNARY : infix->precedence + 1);
        left = expr_operator(parser, place, infix->operation, left, right);
    }
    return left;
}

/* NULL, having read nothing, if no comparison follows. */
static Expr *parse_compared(Parser *parser, Expr *left, Expr **right) {
    Place place = parser_place(parser);
    const Infix *infix = peek_infix(parser);
    bool negated = parser_accept(parser, "not");
    if (negated ? parser_expect(parser, "in") : parser_accept(parser, "in")) {
        *right = parse_operand(parser);
        Expr *found = expr_operator(parser, place, "__contains__", *right, left);
        return negated ? expr_operator(parser, place, "__not__", found, NULL) : found;
    }
    const char *operation = NULL;
    if (parser_accept(parser, "is"))
        operation = parser_accept(parser, "not") ? "__isnot__" : "__is__";
    else if (infix && parser_accept(parser, infix->symbol))
        operation = infix->operation;
    if (!operation) return NULL;
    *right = parse_operand(parser);
    return expr_operator(parser, place, operation, left, *right);
}

/* As in TorchScript, `a < b < c` is `a < b and b < c`. */
static Expr *parse_comparison(Parser *parser) {
    Expr *operand = parse_operand(parser), *chain = NULL;
    for (Expr *link; operand && (link = parse_compared(parser, operand, &operand));)
        chain = chain ? expr_new(parser, (Expr){EXPR_AND, link->place, .left = chain, .right = link}) : link;
    return !parser_ok(parser) ? NULL : chain ? chain : operand;
}

static Expr *parse_negation(Parser *parser) {
    Place place = parser_place(parser);
    if (!parser_accept(parser, "not")) return parse_comparison(parser);
    DESCEND_OR_RETURN(parser_descend(parser), NULL);
    return expr_operator(parser, place, "__not__", parse_negation(parser), NULL);
}

static Expr *parse_logic(Parser *parser, const char *word, ExprKind kind, Expr *(*rule)(Parser *)) {
    Expr *left = rule(parser);
    for (Place place; place = parser_place(parser), parser_accept(parser, word);)
        left = expr_new(parser, (Expr){kind, place, .left = left, .right = rule(parser)});
    return left;
}

static Expr *parse_conjunction(Parser *parser) {
    return parse_logic(parser, "and", EXPR_AND, parse_negation);
}

static Expr *parse_disjunction(Parser *parser) {
    return parse_logic(parser, "or", EXPR_OR, parse_conjunction);
}

Expr *parse_expression(Parser *parser) {
    DESCEND_OR_RETURN(parser_descend(parser), NULL);
    Expr *expr = parse_disjunction(parser);
    Place place = parser_place(parser);
    if (parser_accept(parser, "if")) {
        Expr *condition = parse_disjunction(parser);
        parser_expect(parser, "else");
        Expr *otherwise = parse_expression(parser);
        return expr_new(parser, (Expr){EXPR_CONDITIONAL, place, .left = expr, .right = otherwise,
                                       .condition = condition});
    }
    return parser_sees(parser, ":=") ? parser_refuse(parser, place, "an assignment expression") : expr;
}
