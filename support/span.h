/* A piece of text that need not be terminated, and the characters and integers in it. */
#pragma once

#include "support/arena.h"
#include "support/text.h"

typedef struct Span {
    const char *at;
    size_t length;
} Span;

bool span_is(Span span, const char *text);

/* What follows the prefix, or NULL if the text does not start with it. */
const char *after_prefix(const char *text, const char *prefix);
/* Takes the first word off a list, which may be NULL, of words between any of `separators`. NULL at its end.
 */
const char *next_word(Arena *arena, const char **list, const char *separators);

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
