/* The text of a script, places in it, and errors that point at them. */
#pragma once

#include "support/arena.h"
#include "support/text.h"

enum { MAX_SOURCE_BYTES = 1 << 26 };

typedef struct SourceText {
    const char *name;
    const char *text; /* terminated */
    int length;
    bool built_in; /* part of the script library: errors point at its caller instead */
} SourceText;

typedef struct Place {
    const SourceText *source;
    int offset, line;
} Place;

/* Copies both strings. */
SourceText *source_text_new(Arena *arena, const char *name, const char *text, size_t length);

/* Counts characters, from one. */
int place_column(Place place);
/* "model.py:3:12" */
Label place_label(Place place);

/* Rewrites the Env's message as four lines: `heading`, the source line, a caret, and then the place with the
 * old message, so that the last line alone says what was wrong and where. Always returns false. */
bool place_explain(Env *env, Place place, const char *heading);
/* An error in the text itself. Always returns false. */
bool syntax_fail(Env *env, Place place, tj_status status, const char *format, ...) PRINTF_LIKE(4, 5);

static inline void leave_level(int *const *depth) {
    if (*depth) --**depth;
}

/* `descent` counts one level of recursion and gives the counter, or NULL past the limit, and then the
 * function returns `failure`. The level is taken off again on every way out of the block. */
#define DESCEND_OR_RETURN(descent, failure)                           \
    int *const level __attribute__((cleanup(leave_level))) = descent; \
    if (!level) return failure
