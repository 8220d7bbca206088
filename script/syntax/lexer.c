/* Splits script text into tokens. */
#include "script/syntax/lexer.h"

#include "serialize/reading/scanner.h"
#include "support/utf8.h"

#include <locale.h>
#include <stdlib.h>
#include <string.h>

static const char *const keywords[] = {
    "False", "None",     "True",  "and",    "as",   "assert", "async",  "await",    "break",
    "class", "continue", "def",   "del",    "elif", "else",   "except", "finally",  "for",
    "from",  "global",   "if",    "import", "in",   "is",     "lambda", "nonlocal", "not",
    "or",    "pass",     "raise", "return", "try",  "while",  "with",   "yield"};

/* Longer ones first. */
static const char *const symbols[] = {
    "**=", "//=", "<<=", ">>=", "...", "->", "**", "//", "<<", ">>", "<=", ">=", "==", "!=", "+=", "-=",
    "*=",  "/=",  "%=",  "@=",  "&=",  "|=", "^=", ":=", "(",  ")",  "[",  "]",  "{",  "}",  ",",  ":",
    ";",   ".",   "=",   "+",   "-",   "*",  "/",  "%",  "@",  "&",  "|",  "^",  "~",  "<",  ">"};

typedef struct Lexer {
    Arena *arena;
    Tokens *tokens;
    Place here;
    int end;
    bool fragment;
    int indents[MAX_SYNTAX_DEPTH + 1], indent_count;
    Place brackets[MAX_SYNTAX_DEPTH];
    int bracket_count;
} Lexer;

#define LEX_FAIL(lexer, place, ...) syntax_fail((lexer)->arena->env, place, TJ_ERROR_FORMAT, __VA_ARGS__)

static const char *cursor(const Lexer *lexer) {
    return lexer->here.source->text + lexer->here.offset;
}

/* Zero past the end. */
static char look(const Lexer *lexer, int ahead) {
    return lexer->here.offset + ahead < lexer->end ? cursor(lexer)[ahead] : 0;
}

static bool at_end(const Lexer *lexer) {
    return lexer->here.offset >= lexer->end;
}

static void skip(Lexer *lexer, int count) {
    for (; count > 0 && !at_end(lexer); count--) {
        lexer->here.line += look(lexer, 0) == '\n';
        lexer->here.offset++;
    }
}

static bool is_one_of(char c, const char *set) {
    return c && strchr(set, c);
}

static bool is_letter(char c) {
    return ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || c == '_' || (unsigned char)c >= 0x80;
}

static bool is_digit_in(char c, int base) {
    return (unsigned)hex_digit_value(c) < (unsigned)base;
}

static bool emit(Lexer *lexer, Token token) {
    return VEC_PUSH(lexer->arena, &lexer->tokens->list, token);
}

static bool emit_mark(Lexer *lexer, TokenKind kind) {
    return emit(lexer, (Token){.kind = kind, .place = lexer->here});
}

/* ---- Strings */

/* Reads the numeric escape that follows a backslash. Returns its length, or zero if it is wrong. */
static int read_code(const char *text, int length, uint32_t *code) {
    bool octal = is_digit_in(text[0], 8);
    int base = octal ? 8 : 16, used = !octal;
    int wanted = octal || text[0] == 'x' ? 3 : text[0] == 'u' ? 5 : 9;
    for (*code = 0; used < wanted && used < length && is_digit_in(text[used], base); used++)
        *code = *code * base + hex_digit_value(text[used]);
    return (octal || used == wanted) && *code && *code <= 0x10ffff ? used : 0;
}

char *decode_string(Arena *arena, Place place, int length) {
    static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    const char *text = place.source->text + place.offset;
    char *string = ARENA_NEW(arena, char, (size_t)length + 1), *out = string;
    for (int i = 0; string && i < length;) {
        char next = text[i] == '\\' && i + 1 < length ? text[i + 1] : 0;
        if (is_one_of(next, letters)) {
            *out++ = meanings[strchr(letters, next) - letters];
            i += 2;
        } else if (next == '\n') {
            i += 2;
        } else if (is_one_of(next, "01234567xuU")) {
            uint32_t code;
            int used = read_code(text + i + 1, length - i - 1, &code);
            if (!used) {
                syntax_fail(arena->env, place, TJ_ERROR_FORMAT, "this string has a wrong or zero escape");
                return NULL;
            }
            out += utf8_encode(code, out);
            i += 1 + used;
        } else {
            *out++ = text[i++];
        }
    }
    return string;
}

static bool lex_string(Lexer *lexer, int prefix_length) {
    Place start = lexer->here;
    bool raw = false, formatted = false;
    for (int i = 0; i < prefix_length; i++) {
        char prefix = look(lexer, i) | 0x20;
        if (prefix == 'b')
            return syntax_fail(lexer->arena->env, start, TJ_ERROR_UNSUPPORTED,
                               "a bytes literal is outside the script subset");
        raw |= prefix == 'r';
        formatted |= prefix == 'f';
    }
    skip(lexer, prefix_length);
    char quote = look(lexer, 0);
    int quotes = look(lexer, 1) == quote && look(lexer, 2) == quote ? 3 : 1;
    skip(lexer, quotes);
    Place body = lexer->here;
    while (look(lexer, 0) != quote || (quotes == 3 && (look(lexer, 1) != quote || look(lexer, 2) != quote))) {
        if (!look(lexer, 0) || (quotes == 1 && look(lexer, 0) == '\n'))
            return LEX_FAIL(lexer, start, "this string is never closed");
        skip(lexer, look(lexer, 0) == '\\' ? 2 : 1);
    }
    int length = lexer->here.offset - body.offset;
    skip(lexer, quotes);
    const char *text = raw || formatted
                           ? arena_substring(lexer->arena, body.source->text + body.offset, length)
                           : decode_string(lexer->arena, body, length);
    return text && emit(lexer, formatted ? (Token){TOKEN_FORMAT_STRING, body, text}
                                         : (Token){TOKEN_STRING, start, text});
}

/* ---- Names, numbers and symbols */

static bool lex_name(Lexer *lexer) {
    int length = 0;
    while (is_letter(look(lexer, length)) || is_digit(look(lexer, length)))
        length++;
    if (length <= 2 && is_one_of(look(lexer, length), "'\"") &&
        (int)strspn(cursor(lexer), "rRbBfFuU") == length)
        return lex_string(lexer, length);
    Token token = {TOKEN_NAME, lexer->here, arena_substring(lexer->arena, cursor(lexer), length)};
    if (!token.text) return false;
    for (int i = 0; i < COUNT_OF(keywords); i++)
        if (keywords[i][0] == token.text[0] && !strcmp(keywords[i], token.text)) token.kind = TOKEN_SYMBOL;
    skip(lexer, length);
    return emit(lexer, token);
}

static bool convert_integer(Lexer *lexer, const char *digits, int base, Token *token) {
    const uint64_t largest = (uint64_t)1 << 63;
    if (!*digits) return LEX_FAIL(lexer, token->place, "this is not a number");
    for (; *digits; digits++) {
        int digit = hex_digit_value(*digits);
        if (!is_digit_in(*digits, base)) return LEX_FAIL(lexer, token->place, "this is not a number");
        if (token->integer > (largest - digit) / base)
            return LEX_FAIL(lexer, token->place, "this integer does not fit in 64 bits");
        token->integer = token->integer * base + digit;
    }
    return true;
}

static bool convert_real(Lexer *lexer, const char *digits, Token *token) {
    /* The host program may have chosen a locale with a decimal comma. */
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain) return env_fail(lexer->arena->env, TJ_ERROR_MEMORY, "out of memory");
    char *end;
    token->kind = TOKEN_FLOAT;
    token->real = strtod_l(digits, &end, plain);
    freelocale(plain);
    if ((*end | 0x20) == 'j') {
        token->kind = TOKEN_IMAGINARY;
        end++;
    }
    return !*end || LEX_FAIL(lexer, token->place, "this is not a number");
}

static bool lex_number(Lexer *lexer) {
    Token token = {TOKEN_INT, lexer->here};
    char marker = look(lexer, 0) == '0' ? look(lexer, 1) | 0x20 : 0;
    int base = marker == 'x' ? 16 : marker == 'o' ? 8 : marker == 'b' ? 2 : 10;
    char digits[400] = {0};
    int length = 0;
    for (char c; (c = look(lexer, 0)); skip(lexer, 1)) {
        bool exponent_sign = base == 10 && is_one_of(c, "+-") && (digits[length - 1] | 0x20) == 'e';
        if (!is_digit(c) && !is_letter(c) && c != '.' && !exponent_sign) break;
        if (length == (int)sizeof digits - 1) return LEX_FAIL(lexer, token.place, "this number is too long");
        if (c != '_') digits[length++] = c;
    }
    bool converted = base == 10 && strpbrk(digits, ".eEjJ")
                         ? convert_real(lexer, digits, &token)
                         : convert_integer(lexer, digits + (base == 10 ? 0 : 2), base, &token);
    return converted && emit(lexer, token);
}

static bool track_bracket(Lexer *lexer, char c) {
    static const char openers[] = "([{", closers[] = ")]}";
    if (is_one_of(c, openers)) {
        if (lexer->bracket_count == MAX_SYNTAX_DEPTH)
            return syntax_fail(lexer->arena->env, lexer->here, TJ_ERROR_LIMIT,
                               "brackets may nest at most %d deep", MAX_SYNTAX_DEPTH);
        lexer->brackets[lexer->bracket_count++] = lexer->here;
    } else if (is_one_of(c, closers)) {
        if (!lexer->bracket_count) return LEX_FAIL(lexer, lexer->here, "'%c' closes nothing", c);
        Place open = lexer->brackets[--lexer->bracket_count];
        char opener = open.source->text[open.offset];
        if (opener != openers[strchr(closers, c) - closers])
            return LEX_FAIL(lexer, lexer->here, "'%c' does not close the '%c' of line %d", c, opener,
                            open.line);
    }
    return true;
}

static bool lex_symbol(Lexer *lexer) {
    char c = look(lexer, 0);
    for (int i = 0; i < COUNT_OF(symbols); i++) {
        if (symbols[i][0] != c) continue;
        int length = (int)strlen(symbols[i]);
        if (!look(lexer, length - 1) || strncmp(cursor(lexer), symbols[i], length) != 0) continue;
        if (!track_bracket(lexer, c) || !emit(lexer, (Token){TOKEN_SYMBOL, lexer->here, symbols[i]}))
            return false;
        skip(lexer, length);
        return true;
    }
    if (c > ' ' && c < 0x7f) return LEX_FAIL(lexer, lexer->here, "'%c' has no meaning here", c);
    return LEX_FAIL(lexer, lexer->here, "the byte 0x%02x has no meaning here", (unsigned char)c);
}

/* ---- Lines */

static bool lex_comment(Lexer *lexer) {
    static const char marker[] = "# type:";
    Place start = lexer->here;
    bool typed = !strncmp(cursor(lexer), marker, sizeof marker - 1) &&
                 strncmp(cursor(lexer) + sizeof marker - 1, " ignore", 7) != 0;
    while (!at_end(lexer) && look(lexer, 0) != '\n')
        skip(lexer, 1);
    start.offset += sizeof marker - 1;
    return !typed ||
           VEC_PUSH(lexer->arena, &lexer->tokens->type_comments, (TypeComment){start, lexer->here.offset});
}

static bool lex_indentation(Lexer *lexer) {
    int width = 0;
    for (; is_one_of(look(lexer, 0), " \t"); skip(lexer, 1))
        width = look(lexer, 0) == '\t' ? width / 8 * 8 + 8 : width + 1;
    if (at_end(lexer) || is_one_of(look(lexer, 0), "#\r\n")) return true;
    if (width > lexer->indents[lexer->indent_count]) {
        if (lexer->indent_count == MAX_SYNTAX_DEPTH)
            return syntax_fail(lexer->arena->env, lexer->here, TJ_ERROR_LIMIT,
                               "blocks may nest at most %d deep", MAX_SYNTAX_DEPTH);
        lexer->indents[++lexer->indent_count] = width;
        return emit_mark(lexer, TOKEN_INDENT);
    }
    for (; width < lexer->indents[lexer->indent_count]; lexer->indent_count--)
        if (!emit_mark(lexer, TOKEN_DEDENT)) return false;
    return width == lexer->indents[lexer->indent_count] ||
           LEX_FAIL(lexer, lexer->here, "this indentation matches no enclosing block");
}

static bool end_line(Lexer *lexer) {
    int count = lexer->tokens->list.count;
    return !count || lexer->tokens->list.at[count - 1].kind == TOKEN_NEWLINE ||
           emit_mark(lexer, TOKEN_NEWLINE);
}

static bool lex_next(Lexer *lexer) {
    char c = look(lexer, 0);
    if (c == '\n' && !lexer->bracket_count && !lexer->fragment) {
        if (!end_line(lexer)) return false;
        skip(lexer, 1);
        return lex_indentation(lexer);
    }
    if (is_one_of(c, " \t\r\n\f")) {
        skip(lexer, 1);
        return true;
    }
    if (c == '\\' && (look(lexer, 1) == '\n' || (look(lexer, 1) == '\r' && look(lexer, 2) == '\n'))) {
        skip(lexer, look(lexer, 1) == '\n' ? 2 : 3);
        return true;
    }
    if (c == '#') return lex_comment(lexer);
    if (is_one_of(c, "'\"")) return lex_string(lexer, 0);
    if (is_digit(c) || (c == '.' && is_digit(look(lexer, 1)))) return lex_number(lexer);
    return is_letter(c) ? lex_name(lexer) : lex_symbol(lexer);
}

static bool lex_all(Lexer *lexer) {
    while (!at_end(lexer))
        if (!lex_next(lexer)) return false;
    if (!lexer->bracket_count) return true;
    return LEX_FAIL(lexer, lexer->brackets[lexer->bracket_count - 1], "this bracket is never closed");
}

bool lex_lines(Arena *arena, Place start, int end, Tokens *tokens) {
    Lexer lexer = {.arena = arena, .tokens = tokens, .here = start, .end = end};
    if (!strncmp(cursor(&lexer), "\xef\xbb\xbf", 3)) skip(&lexer, 3);
    if (!lex_indentation(&lexer) || !lex_all(&lexer) || !end_line(&lexer)) return false;
    for (; lexer.indent_count; lexer.indent_count--)
        if (!emit_mark(&lexer, TOKEN_DEDENT)) return false;
    return emit_mark(&lexer, TOKEN_END);
}

bool lex_fragment(Arena *arena, Place start, int end, Tokens *tokens) {
    Lexer lexer = {.arena = arena, .tokens = tokens, .here = start, .end = end, .fragment = true};
    return lex_all(&lexer) && emit_mark(&lexer, TOKEN_END);
}
