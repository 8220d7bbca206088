/* JSON through jsmn, which allocates nothing and has no globals, so memory comes from the Env. It leaves
 * numbers and escapes to us, which also keeps 64-bit integers exact. */
#include "support/json.h"

#include "support/utf8.h"

#include <limits.h>
#include <string.h>

#define JSMN_STATIC
#define JSMN_STRICT
#define JSMN_PARENT_LINKS /* without them, parsing takes quadratic time */
#include <jsmn.h>

enum { HIGH_SURROGATE = 0xd800, LOW_SURROGATE = 0xdc00, SURROGATE_RANGE = 0x400, FIRST_ASTRAL = 0x10000 };

static JsonKind kind_of(const jsmntok_t *token) {
    switch (token->type) {
    case JSMN_OBJECT: return JSON_OBJECT;
    case JSMN_ARRAY: return JSON_LIST;
    case JSMN_STRING: return JSON_STRING;
    default: return JSON_WORD;
    }
}

/* jsmn lets some faults of structure through, such as a key without a value. */
static bool fits_its_place(const jsmntok_t *tokens, int index) {
    const jsmntok_t *token = &tokens[index];
    if ((token->parent < 0) != (index == 0)) return false;
    if (index > 0 && tokens[token->parent].type == JSMN_OBJECT)
        return token->type == JSMN_STRING && token->size == 1;
    return token->type == JSMN_OBJECT || token->type == JSMN_ARRAY || token->size == 0;
}

static const Json *link_tokens(Arena *arena, const char *text, const jsmntok_t *tokens, int count,
                               size_t *fault) {
    Json *items = ARENA_NEW(arena, Json, (size_t)count);
    for (int i = count - 1; items && i >= 0; i--) {
        if (!fits_its_place(tokens, i)) {
            *fault = (size_t)tokens[i].start;
            return env_fail_null(arena->env, TJ_ERROR_FORMAT, "byte %d of the JSON is out of place",
                                 tokens[i].start);
        }
        items[i].kind = kind_of(&tokens[i]);
        items[i].text = (Span){text + tokens[i].start, (size_t)(tokens[i].end - tokens[i].start)};
        if (i == 0) break;
        items[i].next = items[tokens[i].parent].first;
        items[tokens[i].parent].first = &items[i];
    }
    return items;
}

static bool take_one_of(const char **at, const char *end, const char *characters) {
    bool found = *at < end && **at && strchr(characters, **at);
    *at += found;
    return found;
}

static bool take_digits(const char **at, const char *end) {
    const char *start = *at;
    while (*at < end && is_digit(**at))
        ++*at;
    return *at > start;
}

/* Takes a number, true, false or null. */
static bool take_word(const char **at, const char *end) {
    const char *start = *at;
    while (*at < end && **at >= 'a' && **at <= 'z')
        ++*at;
    Span word = {start, (size_t)(*at - start)};
    if (word.length) return span_is(word, "true") || span_is(word, "false") || span_is(word, "null");
    take_one_of(at, end, "-");
    if (!take_digits(at, end)) return false;
    if (take_one_of(at, end, ".")) take_digits(at, end);
    if (!take_one_of(at, end, "eE")) return true;
    take_one_of(at, end, "+-");
    return take_digits(at, end);
}

static bool take_string(const char **at, const char *end) {
    for (++*at; *at < end && **at != '"'; ++*at)
        if (**at == '\\' && *at + 1 < end) ++*at;
    return take_one_of(at, end, "\"");
}

/* jsmn checks neither words nor commas, and takes time in the square of the depth. Gives the start of the
 * first token that is misspelled, misplaced or too deep, or else `end`. */
static const char *first_lexical_fault(const char *at, const char *end, int deepest, int *depth) {
    for (char previous = '['; at < end;) {
        if (take_one_of(&at, end, " \t\r\n")) continue;
        const char *token = at;
        bool after_value = !strchr("[{,:", previous), fine;
        if (take_one_of(&at, end, "[{"))
            fine = !after_value && ++*depth <= deepest;
        else if (take_one_of(&at, end, "]}"))
            fine = previous != ',' && previous != ':' && --*depth >= 0;
        else if (take_one_of(&at, end, ",:"))
            fine = *token == ',' ? after_value && *depth > 0 : previous == '"';
        else
            fine = !after_value && (*token == '"' ? take_string(&at, end) : take_word(&at, end));
        if (!fine) return token;
        previous = *token;
    }
    return end;
}

const Json *json_parse(Arena *arena, const char *text, size_t length, size_t *fault) {
    return json_parse_within(arena, text, length, (JsonLimits){MAX_JSON_ITEMS, MAX_JSON_DEPTH}, fault);
}

const Json *json_parse_within(Arena *arena, const char *text, size_t length, JsonLimits limits,
                              size_t *fault) {
    int depth = 0;
    *fault = (size_t)(first_lexical_fault(text, text + length, limits.depth, &depth) - text);
    jsmn_parser parser;
    jsmn_init(&parser);
    int count = length > INT_MAX ? INT_MAX : jsmn_parse(&parser, text, *fault, NULL, 0);
    if (count > limits.items || depth > limits.depth)
        return env_fail_null(arena->env, TJ_ERROR_LIMIT,
                             "the JSON has more than %d items, or nests more than %d deep", limits.items,
                             limits.depth);
    jsmntok_t *tokens = count > 0 ? ENV_NEW(arena->env, jsmntok_t, (size_t)count) : NULL;
    if (tokens) {
        jsmn_init(&parser);
        count = jsmn_parse(&parser, text, *fault, tokens, (unsigned)count);
    }
    *fault = parser.pos;
    const Json *root = NULL;
    if (tokens && count > 0 && parser.pos == length)
        root = link_tokens(arena, text, tokens, count, fault);
    else
        env_fail(arena->env, TJ_ERROR_FORMAT, "the JSON is damaged at byte %u", parser.pos);
    env_free(arena->env, tokens);
    return root;
}

const Json *json_member(const Json *object, const char *key) {
    for (const Json *item = object->kind == JSON_OBJECT ? object->first : NULL; item; item = item->next)
        if (span_is(item->text, key)) return item->first;
    return NULL;
}

int json_integers(const Json *list, int64_t *integers, int capacity) {
    if (!list || list->kind != JSON_LIST) return -1;
    int count = 0;
    int64_t surplus;
    for (const Json *item = list->first; item; item = item->next, count++)
        if (item->kind != JSON_WORD ||
            !span_to_int(item->text, count < capacity ? &integers[count] : &surplus))
            return -1;
    return count;
}

/* Takes `\uXXXX`; zero if something else comes next. */
static uint32_t take_code_unit(const char **at, const char *end) {
    uint64_t unit;
    if (end - *at < 6 || memcmp(*at, "\\u", 2) != 0 || !span_to_unsigned((Span){*at + 2, 4}, 16, &unit))
        return 0;
    *at += 6;
    return (uint32_t)unit;
}

/* Takes an escape, whose form jsmn has checked, and gives its code point; zero if it has none. */
static uint32_t take_escape(const char **at, const char *end) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = strchr(letters, (*at)[1]);
    if (letter) {
        *at += 2;
        return (uint32_t)meanings[letter - letters];
    }
    uint32_t first = take_code_unit(at, end), high = first - HIGH_SURROGATE;
    if (high >= 2 * SURROGATE_RANGE) return first;
    uint32_t low = take_code_unit(at, end) - LOW_SURROGATE;
    return high < SURROGATE_RANGE && low < SURROGATE_RANGE ? FIRST_ASTRAL + high * SURROGATE_RANGE + low : 0;
}

const char *json_decode_string(Arena *arena, const Json *json) {
    const char *at = json->text.at, *end = at + json->text.length;
    char *string = arena_alloc(arena, json->text.length + 1, 1), *next = string;
    bool fine = json->kind == JSON_STRING;
    while (string && fine && at < end) {
        if (*at != '\\') {
            *next++ = *at++;
            continue;
        }
        uint32_t code_point = take_escape(&at, end);
        fine = code_point != 0;
        next += utf8_encode(code_point, next);
    }
    if (fine) return string;
    return env_fail_null(arena->env, TJ_ERROR_FORMAT, "`%s` is not a string of characters",
                         span_label(json->text).text);
}

bool json_put_string(Text *text, const char *string) {
    if (!utf8_is_valid(string))
        return env_fail(text->env, TJ_ERROR_ARGUMENT, "\"%s\" is not UTF-8, as JSON requires",
                        span_label((Span){string, strlen(string)}).text);
    text_put(text, "\"");
    for (const unsigned char *c = (const unsigned char *)string; *c; c++) {
        if (*c == '"' || *c == '\\') text_put(text, "\\");
        if (*c < ' ')
            text_format(text, "\\u%04x", *c);
        else
            text_append(text, c, 1);
    }
    text_put(text, "\"");
    return !env_failed(text->env);
}
