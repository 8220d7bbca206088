/* Reading text a token at a time, without a tokenizer: the caller says what it expects next. Spaces and `#`
 * comments are skipped before each token. The text need not be terminated. Every error is TJ_ERROR_FORMAT and
 * starts with a line and a column. */
#pragma once

#include "support/arena.h"
#include "support/text.h"

typedef struct Span {
    const char *at;
    size_t length;
} Span;

typedef struct Scanner {
    Arena *arena; /* for what is read; its Env takes the errors */
    const char *start, *at, *end;
} Scanner;

Scanner scanner_over(Arena *arena, const void *text, size_t length);

static inline bool scanner_ok(const Scanner *scanner) {
    return !env_failed(scanner->arena->env);
}

bool span_is(Span span, const char *text);

/* Where the next token starts. */
const char *scan_here(Scanner *scanner);
/* Its first character, or zero at the end. */
char scan_peek(Scanner *scanner);
bool scan_at_end(Scanner *scanner);

/* These take the token if it comes next, and never fail. */
bool scan_if(Scanner *scanner, char mark);
bool scan_if_word(Scanner *scanner, const char *word);
/* Letters, digits, underscores and any of `also`; empty if none comes next. */
Span scan_word(Scanner *scanner, const char *also);

/* These fail unless the token comes next. */
bool scan_mark(Scanner *scanner, char mark);
bool scan_int(Scanner *scanner, int64_t *value);
/* In double quotes, with the escapes \" \\ \n \r \t and \xNN, but no zero byte. */
const char *scan_string(Scanner *scanner);
/* Appends what scan_string reads back. */
void print_quoted(Text *text, const char *string);

/* For `for (int i = 0; scan_item(scanner, i, ']'); i++)`, after the opening mark: takes the comma before item
 * `index`, or the closing mark. A comma may follow the last item. False also after an error. */
bool scan_item(Scanner *scanner, int64_t index, char closing);

/* These three always return false. scan_locate adds the place to an error that something else recorded. */
bool scan_fail(Scanner *scanner, const char *position, const char *format, ...) PRINTF_LIKE(3, 4);
bool scan_expected(Scanner *scanner, const char *what);
bool scan_locate(Scanner *scanner, const char *position);

static inline bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static inline bool is_word_character(char c) {
    return is_digit(c) || c == '_' || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z');
}

/* -1 if it is not one. */
int hex_digit_value(char c);
/* False if `digits` is empty, holds anything else, or is too large. */
bool span_to_unsigned(Span digits, unsigned base, uint64_t *value);
/* Decimal, with an optional minus. */
bool span_to_int(Span span, int64_t *value);
/* The start of some text, made safe to show in a message. */
Label span_label(Span span);
