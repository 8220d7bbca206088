/* A profile of kernels, as a table, as JSON and as a Chrome trace. Times are means, for one call of the
 * model. */
#pragma once

#include "cli/json.h"
#include "cli/output/peaks.h"
#include "cli/report.h"

#include <tracejit.h>

typedef struct Profile {
    const tj_kernel_profile *kernels;
    int64_t calls; /* of the model */
} Profile;

/* The slowest first. `peaks` is NULL for a device whose peaks are not measured. */
void profile_print(Profile profile, const Peaks *peaks);
/* In running order. */
void profile_to_json(Profile profile, JsonValue *array);
bool profile_write_trace(Profile profile, const char *path);
