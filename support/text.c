/* Strings that grow, and labels that do not. */
#include "support/text.h"

#include <stdio.h>
#include <string.h>

static bool make_room(Text *text, size_t more) {
    if (more < text->capacity - text->length) return true;
    size_t capacity = more > PTRDIFF_MAX / 4 ? SIZE_MAX : 2 * text->capacity + more + 64;
    char *bytes = env_alloc_aligned(text->env, capacity, 1);
    if (!bytes) return false;
    memcpy(bytes, text_string(text), text->length + 1);
    env_free(text->env, text->bytes);
    text->bytes = bytes;
    text->capacity = capacity;
    return true;
}

void text_append(Text *text, const void *bytes, size_t length) {
    if (length == 0 || !make_room(text, length)) return;
    memcpy(text->bytes + text->length, bytes, length);
    text->length += length;
    text->bytes[text->length] = '\0';
}

void text_put(Text *text, const char *string) {
    text_append(text, string, strlen(string));
}

void text_vformat(Text *text, const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    int length = vsnprintf(NULL, 0, format, again);
    va_end(again);
    if (length <= 0 || !make_room(text, (size_t)length)) return;
    (void)vsnprintf(text->bytes + text->length, (size_t)length + 1, format, arguments);
    text->length += (size_t)length;
}

void text_format(Text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    text_vformat(text, format, arguments);
    va_end(arguments);
}

const char *text_string(const Text *text) {
    return text->bytes ? text->bytes : "";
}

void text_free(Text *text) {
    if (text->bytes) env_free(text->env, text->bytes);
    *text = (Text){.env = text->env};
}

void label_append(Label *label, const char *format, ...) {
    size_t used = strlen(label->text), room = sizeof label->text - used;
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(label->text + used, room, format, arguments);
    va_end(arguments);
    if (length >= (int)room) memcpy(label->text + sizeof label->text - sizeof "...", "...", sizeof "...");
}
