/* Reading text a token at a time, without a tokenizer: the caller says what it expects next. Spaces and `#`
 * comments are skipped before each token. The text need not be terminated. Every error is TJ_ERROR_FORMAT and
 * starts with a line and a column. */
#pragma once

#include "support/arena.h"
#include "support/span.h"

typedef struct Scanner {
    Arena *arena; /* for what is read; its Env takes the errors */
    const char *start, *at, *end;
} Scanner;

Scanner scanner_over(Arena *arena, const void *text, size_t length);

static inline bool scanner_ok(const Scanner *scanner) {
    return !env_failed(scanner->arena->env);
}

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
