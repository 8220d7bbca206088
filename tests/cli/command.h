/* Runs the built command as a user would, and looks at what comes out. */
#pragma once

#include "support/json.h"
#include "tests/testing.h"

typedef struct Outcome {
    int status;
    const char *output, *errors; /* valid until the next run */
} Outcome;

/* Runs a line of bash in the scratch folder, with `tracejit` on the PATH and the build folder in $BUILD. */
Outcome shell(const char *format, ...) PRINTF_LIKE(1, 2);

/* These take such a line, and fail the test unless it exits with 0. */
#define shell_output(...) check_done(shell(__VA_ARGS__), __FILE__, __LINE__)
#define shell_json(...) parse_json(shell_output(__VA_ARGS__))
const char *check_done(Outcome outcome, const char *file, int line);
/* Valid until the program ends. */
const Json *parse_json(const char *text);

/* The line exits with 2, and the last line of its errors contains `words`. */
#define assert_refused(words, ...) check_refused(shell(__VA_ARGS__), words, __FILE__, __LINE__)
void check_refused(Outcome outcome, const char *words, const char *file, int line);

#define assert_contains(text, words) check_contains(text, words, __FILE__, __LINE__)
void check_contains(const char *text, const char *words, const char *file, int line);

/* The member at a path such as "outputs.0.shape.1", which must be there. */
const Json *json_at(const Json *document, const char *path);
/* Of an array or an object. */
int json_count(const Json *document);
bool json_is_true(const Json *document);
double json_number(const Json *document, const char *path);
const char *json_string(const Json *document, const char *path);

/* Skips the test, saying what is missing. Where TRACEJIT_TEST_EVERYTHING is set, as in CI, it fails instead.
 */
void skip_for_want_of(const char *what);

/* Writes a file into the scratch folder. */
void scratch_write(const char *name, const char *text);
