/* How the command speaks and ends: exit statuses, error lines, JSON, and memory that lasts until exit. */
#pragma once

#include <cjson/cJSON.h>
#include <tracejit.h>

/* A line of the command's own source would mean nothing to its users, so its calls give the library no place.
 */
#undef TJ_HERE
#define TJ_HERE NULL

#define PRINTF_LIKE(format_index, first_index) __attribute__((format(printf, format_index, first_index)))
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

typedef enum ExitStatus {
    EXIT_DONE = 0,
    EXIT_CHECK_FAILED = 1,
    EXIT_BAD_INPUT = 2,
    EXIT_INTERRUPTED = 130 /* as a shell reports SIGINT */
} ExitStatus;

/* Writes "tracejit: MESSAGE" to standard error. Of several lines, such as an excerpt of a script and then its
 * error, the last gets the prefix. Always returns false. */
bool fail(const char *format, ...) PRINTF_LIKE(1, 2);

static inline ExitStatus exit_status(bool ok) {
    return ok ? EXIT_DONE : EXIT_BAD_INPUT;
}

/* Zeroed memory and strings that last until the command exits, which it does if they cannot be had. */
void *lasting(size_t count, size_t size);
char *formatted(const char *format, ...) PRINTF_LIKE(1, 2);
#define LASTING(Type, count) ((Type *)lasting(count, sizeof(Type)))

/* A copy of text from a file, with '?' for each control character and each byte that is not UTF-8. */
char *printable(const char *text);
/* The same in place. */
char *make_printable(char *text);

/* Makes cJSON end the command when memory runs out, so that building a document cannot fail. */
void json_start(void);
/* Adds a string that may come from a file. */
void json_add_text(cJSON *object, const char *key, const char *text);
cJSON *json_append_object(cJSON *array);
/* Deletes the document, and gives its text as one line. */
const char *json_finish(cJSON *document);
/* Deletes the document, which may be NULL, after writing it to standard output if `ok`. Returns `ok`. */
bool json_print_if(bool ok, cJSON *document);

/* On a monotonic clock. */
double now_seconds(void);
