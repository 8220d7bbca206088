/* Python's tokens: names, numbers, strings, symbols, and the structure that indentation gives. */
#pragma once

#include "script/syntax/source.h"
#include "support/vec.h"

enum { MAX_SYNTAX_DEPTH = 100 /* of brackets, indentation, and operators within operators */ };

typedef enum TokenKind {
    TOKEN_END,
    TOKEN_NEWLINE,
    TOKEN_INDENT,
    TOKEN_DEDENT,
    TOKEN_NAME,
    TOKEN_SYMBOL, /* a keyword or punctuation */
    TOKEN_INT,
    TOKEN_FLOAT,
    TOKEN_IMAGINARY,
    TOKEN_STRING,
    TOKEN_FORMAT_STRING, /* its text is still as written, and its place is that of the text */
} TokenKind;

typedef struct Token {
    TokenKind kind;
    Place place;
    const char *text; /* of a name, a symbol or a string */
    union {
        uint64_t integer; /* at most 2^63, which only fits after a minus sign */
        double real;
    };
} Token;

/* What follows `# type:`, up to the end of its line. */
typedef struct TypeComment {
    Place place;
    int end;
} TypeComment;

typedef struct Tokens {
    VEC(Token) list; /* ends with TOKEN_END */
    VEC(TypeComment) type_comments;
} Tokens;

/* Whole lines, up to offset `end`. */
bool lex_lines(Arena *arena, Place start, int end, Tokens *tokens);
/* A piece of a line, up to offset `end`, as if it stood in brackets. */
bool lex_fragment(Arena *arena, Place start, int end, Tokens *tokens);
/* The `length` bytes at `place`, with their backslash escapes decoded. */
char *decode_string(Arena *arena, Place place, int length);
