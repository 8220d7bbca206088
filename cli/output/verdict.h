/* The outcome of a check, as a row of a table or as JSON. */
#pragma once

#include "cli/json.h"
#include "cli/report.h"

#include <tracejit.h>

/* The heading of the rows that print_verdict writes. */
void print_verdict_heading(int name_width);
/* `report` is NULL for a check that could not be made. */
void print_verdict(const char *name, int name_width, const tj_check_report *report);
void verdict_to_json(const char *name, const tj_check_report *report, JsonValue *object);

/* Says what differed, if anything did. */
ExitStatus verdict_status(const char *name, const tj_check_report *report);
