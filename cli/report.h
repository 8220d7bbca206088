/* How the command speaks and ends: exit statuses, error lines and warnings. */
#pragma once

#include "cli/memory.h"

#include <tracejit.h>

/* A line of the command's own source would mean nothing to its users, so its calls give the library no place.
 */
#undef TJ_HERE
#define TJ_HERE NULL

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
void report_warning(const char *format, ...) PRINTF_LIKE(1, 2);

static inline ExitStatus exit_status(bool ok) {
    return ok ? EXIT_DONE : EXIT_BAD_INPUT;
}

/* A copy of text from a file, with '?' for each control character and each byte that is not UTF-8. */
char *printable(const char *text);
/* The same in place. */
char *make_printable(char *text);
