/* A growing string, or run of bytes. Start one with `Text text = {.env = env}`. Appending does not report
 * failure: the Env records it, and the caller looks once at the end. */
#pragma once

#include "support/env.h"

typedef struct Text {
    Env *env;
    char *bytes;
    size_t length, capacity;
} Text;

void text_append(Text *text, const void *bytes, size_t length);
void text_put(Text *text, const char *string);
void text_format(Text *text, const char *format, ...) PRINTF_LIKE(2, 3);
void text_vformat(Text *text, const char *format, va_list arguments) PRINTF_LIKE(2, 0);

/* Terminated, never NULL, and valid until the text changes. */
const char *text_string(const Text *text);
void text_free(Text *text);
/* Declares a text that is freed on every way out of the block. */
#define SCRATCH_TEXT(name, in_env) Text name __attribute__((cleanup(text_free))) = {.env = (in_env)}

/* A short string returned by value, for messages: `type_label(type).text`. A longer one ends in "...". */
typedef struct Label {
    char text[200];
} Label;

void label_append(Label *label, const char *format, ...) PRINTF_LIKE(2, 3);
