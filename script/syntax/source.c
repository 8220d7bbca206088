/* Places in script text, and messages that show them. */
#include "script/syntax/source.h"

enum { SHOWN_BEFORE = 70, SHOWN_AFTER = 50 /* bytes of a long line, around the caret */ };

SourceText *source_text_new(Arena *arena, const char *name, const char *text, size_t length) {
    if (length > MAX_SOURCE_BYTES)
        return env_fail_null(arena->env, TJ_ERROR_LIMIT, "%s: a script may have at most %d bytes", name,
                             MAX_SOURCE_BYTES);
    SourceText source = {arena_string(arena, name), arena_substring(arena, text, length), (int)length};
    return source.name && source.text ? ARENA_KEEP(arena, source) : NULL;
}

static bool continues_character(char byte) {
    return (byte & 0xc0) == 0x80;
}

static int line_start(Place place) {
    int start = place.offset;
    while (start > 0 && place.source->text[start - 1] != '\n')
        start--;
    return start;
}

static int count_characters(const char *text, int start, int end) {
    int count = 0;
    for (int i = start; i < end; i++)
        count += !continues_character(text[i]);
    return count;
}

int place_column(Place place) {
    return 1 + count_characters(place.source->text, line_start(place), place.offset);
}

Label place_label(Place place) {
    Label label = {0};
    label_append(&label, "%s:%d:%d", place.source->name, place.line, place_column(place));
    return label;
}

/* The part of the line around the place, without control characters. */
static Label excerpt(Place place, int *caret) {
    const char *text = place.source->text;
    int start = line_start(place), end = place.offset;
    if (place.offset - start > SHOWN_BEFORE) start = place.offset - SHOWN_BEFORE;
    while (start < place.offset && continues_character(text[start]))
        start++;
    while (end < place.source->length && text[end] != '\n' && end - place.offset < SHOWN_AFTER)
        end++;
    while (end > place.offset && continues_character(text[end]))
        end--;
    Label line = {0};
    for (int i = start; i < end; i++)
        line.text[i - start] = (unsigned char)text[i] < ' ' || text[i] == 0x7f ? ' ' : text[i];
    *caret = count_characters(text, start, place.offset);
    return line;
}

bool place_explain(Env *env, Place place, const char *heading) {
    tj_error error = env->error;
    if (error.status == TJ_ERROR_MEMORY) return false;
    int caret;
    Label line = excerpt(place, &caret);
    env_clear(env);
    return env_fail(env, error.status, "%s\n    %s\n    %*s^\n%s: %s", heading, line.text, caret, "",
                    place_label(place).text, error.message);
}

bool syntax_fail(Env *env, Place place, tj_status status, const char *format, ...) {
    if (env_failed(env)) return false;
    va_list arguments;
    va_start(arguments, format);
    env_vfail(env, status, format, arguments);
    va_end(arguments);
    return place_explain(env, place, "the script does not compile");
}
