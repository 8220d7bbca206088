/* The helpers of command.h. */
#include "tests/cli/command.h"

#include "support/file.h"
#include "support/text.h"

#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static Env env;

static const char *read_scratch(Text *text, const char *name) {
    Blob *blob = blob_open(&env, scratch_path(name).text);
    assert_ok(&env, blob);
    text_free(text);
    text_append(text, blob->bytes, blob->size);
    blob_release(blob);
    return text_string(text);
}

Outcome shell(const char *format, ...) {
    static Text output = {.env = &env}, errors = {.env = &env};
    Text script = {.env = &env};
    text_format(&script,
                "set -o pipefail; cd '%s'; BUILD='%s'; PATH=$BUILD:$PATH\n"
                "exec </dev/null >.output 2>.errors\n",
                scratch_path("").text, TEST_BUILD_FOLDER);
    va_list arguments;
    va_start(arguments, format);
    text_vformat(&script, format, arguments);
    va_end(arguments);

    pid_t child;
    int status;
    char *words[] = {"bash", "-c", script.bytes, NULL};
    assert_int_equal(posix_spawnp(&child, "bash", NULL, NULL, words, environ), 0);
    assert_int_equal(waitpid(child, &status, 0), child);
    text_free(&script);
    return (Outcome){WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
                     read_scratch(&output, ".output"), read_scratch(&errors, ".errors")};
}

static void check_status(Outcome outcome, int status, const char *file, int line) {
    if (outcome.status == status) return;
    print_error("expected status %d, got %d\n%s", status, outcome.status, outcome.errors);
    print_error("%s", outcome.output);
    _fail(file, line);
}

const char *check_done(Outcome outcome, const char *file, int line) {
    check_status(outcome, 0, file, line);
    return outcome.output;
}

void check_contains(const char *text, const char *words, const char *file, int line) {
    if (strstr(text, words)) return;
    print_error("expected \"%s\" in:\n%s\n", words, text);
    _fail(file, line);
}

void check_refused(Outcome outcome, const char *words, const char *file, int line) {
    check_status(outcome, 2, file, line);
    const char *last = outcome.errors;
    for (const char *end; (end = strchr(last, '\n')) && end[1];)
        last = end + 1;
    check_contains(last, words, file, line);
}

static Arena documents = {.env = &env};

const Json *parse_json(const char *text) {
    const Json *document = json_parse(&documents, arena_string(&documents, text), strlen(text), &(size_t){0});
    if (document) return document;
    env_clear(&env);
    fail_msg("not JSON: %s", text);
    return NULL;
}

static const Json *item_of(const Json *list, long index) {
    const Json *item = list->first;
    for (; item && index > 0; index--)
        item = item->next;
    return item;
}

const Json *json_at(const Json *document, const char *path) {
    for (const char *step = path; document && *step;) {
        Label key = {0};
        int length = (int)strcspn(step, ".");
        label_append(&key, "%.*s", length, step);
        document = document->kind == JSON_LIST ? item_of(document, strtol(step, NULL, 10))
                                               : json_member(document, key.text);
        step += length + (step[length] == '.');
    }
    if (!document) fail_msg("the JSON has no \"%s\"", path);
    return document;
}

int json_count(const Json *document) {
    int count = 0;
    for (const Json *item = document->first; item; item = item->next)
        count++;
    return count;
}

bool json_is_true(const Json *document) {
    return document->kind == JSON_WORD && span_is(document->text, "true");
}

double json_number(const Json *document, const char *path) {
    const Json *word = json_at(document, path);
    char *end;
    double number = strtod(word->text.at, &end);
    assert_true(word->kind == JSON_WORD && end == word->text.at + word->text.length);
    return number;
}

const char *json_string(const Json *document, const char *path) {
    const char *string = json_decode_string(&documents, json_at(document, path));
    assert_non_null(string);
    return string;
}

void skip_for_want_of(const char *what) {
    print_error("missing: %s\n", what);
    if (getenv("TRACEJIT_TEST_EVERYTHING")) fail();
    skip();
}

void scratch_write(const char *name, const char *text) {
    FILE *file = fopen(scratch_path(name).text, "w");
    assert_non_null(file);
    assert_true(fputs(text, file) >= 0);
    assert_int_equal(fclose(file), 0);
}
