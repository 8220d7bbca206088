/* Writes out the reports of checks. */
#include "cli/output/verdict.h"

#include <stdio.h>
#include <string.h>

static const struct {
    const char *heading, *key;
    size_t offset;
} stages[] = {
    {"traced", "traced_error", offsetof(tj_check_report, traced_error)},
    {"optimised", "optimized_error", offsetof(tj_check_report, optimized_error)},
    {"compiled", "compiled_error", offsetof(tj_check_report, compiled_error)},
    {"reimported", "reimported_error", offsetof(tj_check_report, reimported_error)},
    {"gradients", "gradient_error", offsetof(tj_check_report, gradient_error)},
    {"amp", "autocast_error", offsetof(tj_check_report, autocast_error)},
};

/* Negative if the stage did not run. */
static double stage_error(const tj_check_report *report, int stage) {
    return report ? *(const double *)((const char *)report + stages[stage].offset) : -1;
}

static const char *result_text(const tj_check_report *report) {
    if (!report) return "ERROR";
    if (report->passed) return "ok";
    return strcmp(report->stage, "inconclusive") == 0 ? "INCONCLUSIVE"
                                                      : formatted("FAILED at %s", report->stage);
}

void print_verdict_heading(int name_width) {
    printf("%-*s", name_width, "model");
    for (int stage = 0; stage < COUNT_OF(stages); stage++)
        printf(" %11s", stages[stage].heading);
    puts("  result");
    (void)fflush(stdout);
}

void print_verdict(const char *name, int name_width, const tj_check_report *report) {
    printf("%-*s", name_width, printable(name));
    for (int stage = 0; stage < COUNT_OF(stages); stage++) {
        double error = stage_error(report, stage);
        printf(" %11s", error < 0 ? "-" : error == 0 ? "0" : formatted("%.1e", error));
    }
    printf("  %s\n", result_text(report));
    (void)fflush(stdout);
}

void verdict_to_json(const char *name, const tj_check_report *report, JsonValue *object) {
    json_add_text(object, "model", name);
    json_add_bool(object, "passed", report && report->passed);
    if (!report) return;
    json_add_bool(object, "sensitive", report->sensitive);
    json_add_number(object, "swamped_outputs", report->swamped_outputs);
    json_add_number(object, "proved_outputs", report->proved_outputs);
    json_add_number(object, "runs", report->runs);
    for (int stage = 0; stage < COUNT_OF(stages); stage++)
        if (!(stage_error(report, stage) < 0))
            json_add_number(object, stages[stage].key, stage_error(report, stage));
    const char *const texts[][2] = {{"message", report->message},
                                    {"stage", report->stage},
                                    {"op", report->op},
                                    {"place", report->place},
                                    {"module", report->module}};
    for (int i = 0; i < COUNT_OF(texts); i++)
        if (texts[i][1]) json_add_text(object, texts[i][0], texts[i][1]);
}

ExitStatus verdict_status(const char *name, const tj_check_report *report) {
    if (!report) return EXIT_BAD_INPUT;
    if (report->passed && report->first_swamped)
        report_warning(
            "%s: rounding is all that is left of %d gradients or buffers, such as \"%s\"; their kernels "
            "are right, and the errors shown leave them out",
            name, report->swamped_outputs, report->first_swamped);
    if (report->passed) return EXIT_DONE;
    fail("%s: %s", name, report->message);
    return EXIT_CHECK_FAILED;
}
