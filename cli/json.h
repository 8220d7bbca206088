/* Reading and writing JSON, with cJSON. */
#pragma once

#include <cjson/cJSON.h>
#include <stdbool.h>

/* A document for the caller to delete, or NULL after naming the line of `path` that is not JSON. */
cJSON *parse_json_text(const char *path, const char *text);

/* Makes cJSON end the command when memory runs out, so that building a document cannot fail. */
void json_start(void);
/* Adds a string that may come from a file. */
void json_add_text(cJSON *object, const char *key, const char *text);
cJSON *json_append_object(cJSON *array);
/* Deletes the document, and gives its text as one line. */
const char *json_finish(cJSON *document);
/* Deletes the document, which may be NULL, after writing it to standard output if `ok`. Returns `ok`. */
bool json_print_if(bool ok, cJSON *document);
