/* JSON as a tree of spans over the text, whose strings are decoded on request. */
#pragma once

#include "support/arena.h"
#include "support/span.h"

enum { MAX_JSON_ITEMS = 1 << 21, MAX_JSON_DEPTH = 32 };

typedef enum JsonKind {
    JSON_OBJECT,
    JSON_LIST,
    JSON_STRING,
    JSON_WORD /* a number, true, false or null */
} JsonKind;

typedef struct Json {
    JsonKind kind;
    Span text; /* of a string, without its quotes */
    /* An object's items are its keys, and each key's one item is its value. */
    const struct Json *first, *next;
} Json;

/* After TJ_ERROR_FORMAT, `fault` is the offset of the byte to blame. */
const Json *json_parse(Arena *arena, const char *text, size_t length, size_t *fault);
/* The same with other limits than MAX_JSON_ITEMS and MAX_JSON_DEPTH. */
typedef struct JsonLimits {
    int items, depth;
} JsonLimits;
const Json *json_parse_within(Arena *arena, const char *text, size_t length, JsonLimits limits,
                              size_t *fault);
/* The value of a key that is spelled without escapes; NULL if `object` is no object or has no such key. */
const Json *json_member(const Json *object, const char *key);
/* Fails on what is not a string, or holds a zero. */
const char *json_decode_string(Arena *arena, const Json *json);
/* Reads the first `capacity` integers of a list, and returns how many it has; -1 for anything else, NULL
 * included. */
int json_integers(const Json *list, int64_t *integers, int capacity);

/* Fails if `string` is not UTF-8. */
bool json_put_string(Text *text, const char *string);
