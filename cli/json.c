/* The documents of json.h, over the library's reader of JSON and its quoting of strings. */
#include "cli/json.h"

#include "cli/report.h"
#include "support/json.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static JsonValue *add(JsonValue *parent, const char *key, JsonType type, const char *text) {
    if (!parent) return NULL;
    JsonValue *value = NEW(JsonValue, 1);
    *value = (JsonValue){type, key ? formatted("%s", key) : NULL, text};
    if (parent->last)
        parent->last->next = value;
    else
        parent->first = value;
    parent->last = value;
    parent->count++;
    return value;
}

static const char *decoded(Arena *arena, const Json *string) {
    const char *text = json_decode_string(arena, string);
    return formatted("%s", text ? text : "");
}

static void add_parsed(Arena *arena, JsonValue *parent, const char *key, const Json *json) {
    if (json->kind == JSON_STRING) {
        add(parent, key, JSON_TYPE_STRING, decoded(arena, json));
    } else if (json->kind == JSON_WORD) {
        add(parent, key, JSON_TYPE_WORD, formatted("%.*s", (int)json->text.length, json->text.at));
    } else if (json->kind == JSON_LIST) {
        JsonValue *array = json_add_array(parent, key);
        for (const Json *item = json->first; item; item = item->next)
            add_parsed(arena, array, NULL, item);
    } else {
        JsonValue *object = json_add_object(parent, key);
        for (const Json *item = json->first; item; item = item->next)
            add_parsed(arena, object, decoded(arena, item), item->first);
    }
}

static void report_fault(const char *path, const char *text, const char *fault) {
    int line = 1;
    for (; text < fault; text++)
        line += *text == '\n';
    int shown = (int)strcspn(fault, "\n");
    fail("%s:%d: is not valid JSON %s", path, line,
         *fault ? formatted("at `%.*s`", shown < 20 ? shown : 20, fault) : "where it ends");
}

const JsonValue *parse_json_text(const char *path, const char *text) {
    Env env = {0};
    Arena arena = {.env = &env};
    size_t fault;
    JsonValue holder = {0};
    const Json *json = json_parse(&arena, text, strlen(text), &fault);
    if (json) add_parsed(&arena, &holder, NULL, json);
    if (!json && env.error.status == TJ_ERROR_FORMAT)
        report_fault(path, text, text + fault);
    else if (env_failed(&env))
        fail("%s: %s", path, env.error.message);
    arena_free(&arena);
    return env_failed(&env) ? NULL : holder.first;
}

const JsonValue *json_find(const JsonValue *object, const char *key) {
    for (const JsonValue *member = object->first; member; member = member->next)
        if (member->key && strcmp(member->key, key) == 0) return member;
    return NULL;
}

JsonValue *json_new(void) {
    return json_add_object(&(JsonValue){0}, NULL);
}

JsonValue *json_add_object(JsonValue *parent, const char *key) {
    return add(parent, key, JSON_TYPE_OBJECT, NULL);
}

JsonValue *json_add_array(JsonValue *parent, const char *key) {
    return add(parent, key, JSON_TYPE_ARRAY, NULL);
}

void json_add_text(JsonValue *parent, const char *key, const char *text) {
    add(parent, key, JSON_TYPE_STRING, printable(text));
}

void json_add_number(JsonValue *parent, const char *key, double number) {
    /* 17 digits always read back exactly, but show 0.1 as 0.10000000000000001. */
    const char *text = formatted("%.15g", number);
    if (strtod(text, NULL) != number) text = formatted("%.17g", number);
    add(parent, key, JSON_TYPE_WORD, isfinite(number) ? text : "null");
}

void json_add_bool(JsonValue *parent, const char *key, bool value) {
    add(parent, key, JSON_TYPE_WORD, value ? "true" : "false");
}

static void put_value(Text *line, const JsonValue *value) {
    if (value->type == JSON_TYPE_STRING) {
        json_put_string(line, value->text);
    } else if (value->type == JSON_TYPE_WORD) {
        text_put(line, value->text);
    } else {
        text_put(line, value->type == JSON_TYPE_OBJECT ? "{" : "[");
        for (const JsonValue *item = value->first; item; item = item->next) {
            if (item->key && json_put_string(line, item->key)) text_put(line, ":");
            put_value(line, item);
            if (item->next) text_put(line, ",");
        }
        text_put(line, value->type == JSON_TYPE_OBJECT ? "}" : "]");
    }
}

const char *json_text(const JsonValue *value) {
    Env env = {0};
    Text line = {.env = &env};
    put_value(&line, value);
    /* Every string of a document is UTF-8, so only memory can be lacking. */
    const char *text = formatted("%s", (char *)or_exit(env_failed(&env) ? NULL : line.bytes));
    text_free(&line);
    return text;
}

bool json_print_if(bool ok, const JsonValue *document) {
    if (ok && document) puts(json_text(document));
    return ok;
}
