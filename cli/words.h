/* Taking apart what a user typed. The results last until the command exits. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct Words {
    const char **items;
    int count;
} Words;

bool ends_with(const char *text, const char *end);

/* The pieces of `text` between separators. */
Words split(const char *text, char separator);
/* The same for "2x3", where "X" and "×" separate too. */
Words split_extents(const char *text);

/* Without white space at either end. */
const char *trimmed(const char *text);

/* In quotes, if a shell would take it apart. */
const char *shell_word(const char *text);

/* Whole decimal numbers and finite real ones, perhaps between spaces; false, without a message, for anything
 * else. */
bool parse_integer(const char *text, int64_t *value);
bool parse_real(const char *text, double *value);

/* ` (did you mean "PREFIXname"?)` for the name that `word` may be a slip for or the start of, or "". */
const char *suggestion(const char *word, const char *prefix, Words names);
