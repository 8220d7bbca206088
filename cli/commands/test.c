/* `tracejit test` */
#include "cli/files.h"
#include "cli/inputs/cases.h"
#include "cli/inputs/model.h"
#include "cli/json.h"

#include <stdio.h>
#include <string.h>

static const char *const outcome_names[] = {
    [CASE_PASSED] = "passed", [CASE_REFUSED] = "refused", [CASE_WRONG] = "wrong"};

static bool read_outcome(const char *word, CaseOutcome *outcome) {
    *outcome = strcmp(word, outcome_names[CASE_WRONG]) == 0 ? CASE_WRONG : CASE_REFUSED;
    return strcmp(word, outcome_names[*outcome]) == 0;
}

/* Sets what is expected of each case that the file lists. A name that matches no case is passed over, so that
 * one list serves for a part of the cases too. */
static bool read_known_failures(const char *path, Cases cases) {
    const char *text = read_text_file(path);
    if (!text) return false;
    Words lines = split(text, '\n');
    for (int i = 0; i < lines.count; i++) {
        const char *line = trimmed(lines.items[i]);
        if (!*line || *line == '#') continue;
        int length = (int)strcspn(line, " \t");
        const char *name = trimmed(line + length);
        CaseOutcome outcome;
        if (!*name || !read_outcome(formatted("%.*s", length, line), &outcome))
            return fail("%s:%d: a line must be \"refused NAME\" or \"wrong NAME\"", path, i + 1);
        for (int j = 0; j < cases.count; j++)
            if (strcmp(cases.items[j].name, name) == 0) cases.items[j].expected = outcome;
    }
    return true;
}

static void report_case(const Case *test, CaseResult result, JsonValue *rows) {
    if (rows) {
        JsonValue *row = json_add_object(rows, NULL);
        json_add_text(row, "name", test->name);
        json_add_text(row, "outcome", outcome_names[result.outcome]);
        json_add_text(row, "expected", outcome_names[test->expected]);
        if (result.message) json_add_text(row, "message", result.message);
    } else if (result.outcome != test->expected) {
        printf("%s: %s", printable(test->name), outcome_names[result.outcome]);
        if (test->expected != CASE_PASSED) printf(", but is listed as %s", outcome_names[test->expected]);
        printf("%s%s\n", result.message ? ": " : "", printable(result.message ? result.message : ""));
        (void)fflush(stdout);
    }
}

static ExitStatus run_cases(tj_context *context, const Options *options, Cases cases) {
    JsonValue *json = options->json ? json_new() : NULL;
    JsonValue *rows = json ? json_add_array(json, "cases") : NULL;
    int counts[COUNT_OF(outcome_names)] = {0}, unexpected = 0;
    for (int i = 0; i < cases.count; i++) {
        CaseResult result = case_run(context, &cases.items[i], options);
        counts[result.outcome]++;
        unexpected += result.outcome != cases.items[i].expected;
        report_case(&cases.items[i], result, rows);
    }
    for (int i = 0; json && i < COUNT_OF(counts); i++)
        json_add_number(json, outcome_names[i], counts[i]);
    if (json) {
        json_add_number(json, "unexpected", unexpected);
        json_print_if(true, json);
    } else {
        printf("%d %s: %d passed, %d refused, %d wrong\n", cases.count, cases.count == 1 ? "case" : "cases",
               counts[CASE_PASSED], counts[CASE_REFUSED], counts[CASE_WRONG]);
    }
    if (unexpected) fail("%d of %d did not go as expected", unexpected, cases.count);
    return unexpected ? EXIT_CHECK_FAILED : EXIT_DONE;
}

static ExitStatus test(const Options *options) {
    Cases cases;
    if (!find_cases(options->operands.items[0], options->match, &cases) ||
        (options->known_failures && !read_known_failures(options->known_failures, cases)))
        return EXIT_BAD_INPUT;
    tj_context *context = context_open(options);
    return context_close(context,
                         tj_context_error(context) ? EXIT_BAD_INPUT : run_cases(context, options, cases));
}

const Command test_command = {
    .name = "test",
    .operands = "DIR",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "run folders laid out like ONNX's backend cases",
    .details =
        "A case is a folder with model.onnx, and folders test_data_set_0, test_data_set_1, ... that hold "
        "input_0.pb, ... and output_0.pb, ... DIR is a case, or has cases up to four levels down. Each model "
        "is loaded once for all of its data sets.\n"
        "A case is refused if it cannot be loaded or run, and wrong if an output differs in dtype, shape or "
        "value. Integers must be equal. A float may be off by 0.1% (float16 0.4%, bfloat16 2%), plus a "
        "little for sums that cancel; with --tolerance, by that share of its tensor's largest element.\n"
        "The status is 1 unless every case passes, or fails just as --known-failures says.",
    .examples = "test /usr/share/libonnx-testdata/data --match conv\n"
                "test cases --known-failures failures.txt --json",
    .options = OPTIONS(OPTION_match, OPTION_known_failures, OPTION_tolerance, DEVICE_OPTIONS, OPTION_verbose,
                       OPTION_json),
    .run = test,
};
