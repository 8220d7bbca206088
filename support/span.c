/* Comparing, converting and showing spans. */
#include "support/span.h"

#include <string.h>

enum { MOST_SHOWN_BYTES = 40 };

bool span_is(Span span, const char *text) {
    return span.length == strlen(text) && memcmp(span.at, text, span.length) == 0;
}

const char *after_prefix(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

const char *next_word(Arena *arena, const char **list, const char *separators) {
    if (!*list) return NULL;
    const char *start = *list + strspn(*list, separators);
    *list = start + strcspn(start, separators);
    return *start ? arena_substring(arena, start, (size_t)(*list - start)) : NULL;
}

int hex_digit_value(char c) {
    if (is_digit(c)) return c - '0';
    return (c | 0x20) >= 'a' && (c | 0x20) <= 'f' ? (c | 0x20) - 'a' + 10 : -1;
}

bool span_to_unsigned(Span digits, unsigned base, uint64_t *value) {
    *value = 0;
    for (size_t i = 0; i < digits.length; i++) {
        unsigned digit = (unsigned)hex_digit_value(digits.at[i]);
        if (digit >= base || *value > (UINT64_MAX - digit) / base) return false;
        *value = *value * base + digit;
    }
    return digits.length > 0;
}

bool span_to_int(Span span, int64_t *value) {
    bool negative = span.length && span.at[0] == '-';
    uint64_t magnitude;
    if (!span_to_unsigned((Span){span.at + negative, span.length - negative}, 10, &magnitude)) return false;
    *value = (int64_t)(negative ? 0 - magnitude : magnitude);
    return magnitude <= (uint64_t)INT64_MAX + negative;
}

Label span_label(Span span) {
    Label label = {""};
    for (size_t i = 0; i < span.length && i < MOST_SHOWN_BYTES; i++) {
        unsigned char c = (unsigned char)span.at[i];
        if (c >= ' ' && c <= '~')
            label_append(&label, "%c", c);
        else
            label_append(&label, "\\x%02x", c);
    }
    if (span.length > MOST_SHOWN_BYTES) label_append(&label, "...");
    return label;
}
