/* The helpers of json.h. */
#include "cli/json.h"

#include "cli/report.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

cJSON *parse_json_text(const char *path, const char *text) {
    const char *end = text;
    cJSON *document = cJSON_ParseWithOpts(text, &end, true);
    if (document) return document;
    int line = 1;
    for (; text < end; text++)
        line += *text == '\n';
    int shown = (int)strcspn(end, "\n");
    fail("%s:%d: is not valid JSON %s", path, line,
         *end ? formatted("at `%.*s`", shown < 20 ? shown : 20, end) : "where it ends");
    return NULL;
}

static void *json_allocate(size_t size) {
    return or_exit(malloc(size));
}

void json_start(void) {
    cJSON_InitHooks(&(cJSON_Hooks){json_allocate, free});
}

void json_add_text(cJSON *object, const char *key, const char *text) {
    cJSON_AddStringToObject(object, key, printable(text));
}

cJSON *json_append_object(cJSON *array) {
    cJSON *object = cJSON_CreateObject();
    cJSON_AddItemToArray(array, object);
    return object;
}

const char *json_finish(cJSON *document) {
    char *temporary = or_exit(cJSON_PrintUnformatted(document));
    const char *text = formatted("%s", temporary);
    cJSON_free(temporary);
    cJSON_Delete(document);
    return text;
}

bool json_print_if(bool ok, cJSON *document) {
    if (ok && document)
        puts(json_finish(document));
    else
        cJSON_Delete(document);
    return ok;
}
