/* JSON documents, read from text or built to be printed. They last until the command exits. */
#pragma once

#include <stdbool.h>

typedef enum JsonType {
    JSON_TYPE_OBJECT,
    JSON_TYPE_ARRAY,
    JSON_TYPE_STRING,
    JSON_TYPE_WORD /* a number, true, false or null */
} JsonType;

typedef struct JsonValue {
    JsonType type;
    const char *key;  /* NULL outside an object */
    const char *text; /* of a string or a word */
    int count;
    struct JsonValue *first, *last, *next;
} JsonValue;

/* NULL after naming the line of `path` that is not JSON. */
const JsonValue *parse_json_text(const char *path, const char *text);
/* The first member with that key, or NULL. */
const JsonValue *json_find(const JsonValue *object, const char *key);

/* An empty object. */
JsonValue *json_new(void);
/* These add to an object, or with a NULL key to an array. Adding to NULL does nothing, and gives NULL. */
JsonValue *json_add_object(JsonValue *parent, const char *key);
JsonValue *json_add_array(JsonValue *parent, const char *key);
/* What is not printable, as in text from a file, becomes "?". */
void json_add_text(JsonValue *parent, const char *key, const char *text);
/* One that is not finite becomes null. */
void json_add_number(JsonValue *parent, const char *key, double number);
void json_add_bool(JsonValue *parent, const char *key, bool value);

/* The value as one line. */
const char *json_text(const JsonValue *value);
/* Writes the document, which may be NULL, to standard output if `ok`. Returns `ok`. */
bool json_print_if(bool ok, const JsonValue *document);
