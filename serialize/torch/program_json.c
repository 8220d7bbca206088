/* Typed access to the JSON of an exported program. */
#include "serialize/reading/reading.h"
#include "serialize/tjir/numbers.h"
#include "serialize/torch/program_reader.h"

#include <math.h>

/* At worst every second byte starts an item, which takes a Json and a token. */
enum { MEMORY_PER_JSON_BYTE = 32 };

const Json *reader_parse(ProgramReader *reader, const char *text, size_t length) {
    if (env_failed(reader->env)) return NULL;
    if (length > reader->budget / MEMORY_PER_JSON_BYTE) {
        refuse_expansion(reader->env, "the JSON");
        return NULL;
    }
    reader->budget -= length * MEMORY_PER_JSON_BYTE;
    size_t fault;
    return json_parse_within(reader->scratch, text, length,
                             (JsonLimits){MAX_PROGRAM_ITEMS, MAX_PROGRAM_DEPTH}, &fault);
}

void *refuse_json(ProgramReader *reader, const Json *json, const char *wanted) {
    return env_fail_null(reader->env, TJ_ERROR_FORMAT, "expected %s, not `%s`", wanted,
                         json ? span_label(json->text).text : "null");
}

const Json *member_if_any(const Json *object, const char *key) {
    const Json *member = object ? json_member(object, key) : NULL;
    return member && !(member->kind == JSON_WORD && span_is(member->text, "null")) ? member : NULL;
}

const Json *need_member(ProgramReader *reader, const Json *object, const char *key, JsonKind kind) {
    static const char *const kinds[] = {[JSON_OBJECT] = "an object",
                                        [JSON_LIST] = "a list",
                                        [JSON_STRING] = "a string",
                                        [JSON_WORD] = "a number or a bool"};
    const Json *member = member_if_any(object, key);
    if (member && member->kind == kind) return env_failed(reader->env) ? NULL : member;
    return env_fail_null(reader->env, TJ_ERROR_FORMAT, "\"%s\" is %s%s", key, member ? "not " : "missing",
                         member ? kinds[kind] : "");
}

const Json *first_of(const Json *json) {
    return json && (json->kind == JSON_LIST || json->kind == JSON_OBJECT) ? json->first : NULL;
}

int count_of(const Json *json) {
    int count = 0;
    for (const Json *item = first_of(json); item; item = item->next)
        count++;
    return count;
}

const Json *need_variant(ProgramReader *reader, const Json *json) {
    if (json && json->kind == JSON_OBJECT && json->first && !json->first->next)
        return env_failed(reader->env) ? NULL : json->first;
    return refuse_json(reader, json, "an object with one member");
}

const char *need_string(ProgramReader *reader, const Json *json) {
    if (!json || json->kind != JSON_STRING) return refuse_json(reader, json, "a string");
    const char *string = map_get(&reader->strings, json->text.at, json->text.length);
    if (string) return string;
    string = json_decode_string(&reader->program->arena, json);
    return string && map_put(reader->scratch, &reader->strings, json->text.at, json->text.length,
                             (void *)string)
               ? string
               : NULL;
}

int64_t need_int(ProgramReader *reader, const Json *json) {
    int64_t value;
    if (json && json->kind == JSON_WORD && span_to_int(json->text, &value)) return value;
    refuse_json(reader, json, "an integer of 64 bits");
    return 0;
}

/* JSON has no word for these three, so they are strings. */
double need_real(ProgramReader *reader, const Json *json) {
    if (json && span_is(json->text, "Infinity")) return INFINITY;
    if (json && span_is(json->text, "-Infinity")) return -INFINITY;
    if (json && span_is(json->text, "NaN")) return NAN;
    if (!json || json->kind != JSON_WORD || *json->text.at > '9') {
        refuse_json(reader, json, "a number");
        return 0;
    }
    Scanner scanner = scanner_over(reader->scratch, json->text.at, json->text.length);
    double real = 0;
    element_parse(&scanner, TJ_FLOAT64, &real);
    return real;
}

bool need_bool(ProgramReader *reader, const Json *json) {
    bool truth = json && span_is(json->text, "true");
    if (!truth && !(json && span_is(json->text, "false"))) refuse_json(reader, json, "a bool");
    return truth;
}
