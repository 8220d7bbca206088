/* Reports where a model's time goes. */
#include "cli/output/profile.h"

#include "cli/files.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct Row {
    const tj_kernel_profile *kernel;
    double milliseconds, share, gflops_per_second, gigabytes_per_second;
} Row;

static Row *make_rows(Profile profile, int *count) {
    double total = 0;
    *count = 0;
    for (const tj_kernel_profile *kernel = profile.kernels; kernel; kernel = kernel->next, ++*count)
        total += kernel->seconds;
    Row *rows = NEW(Row, *count), *row = rows;
    for (const tj_kernel_profile *kernel = profile.kernels; kernel; kernel = kernel->next) {
        double calls_per_nanosecond =
            kernel->seconds > 0 ? (double)kernel->calls / kernel->seconds * 1e-9 : 0;
        *row++ = (Row){kernel, 1e3 * kernel->seconds / (double)profile.calls,
                       total > 0 ? kernel->seconds / total : 0, kernel->flops * calls_per_nanosecond,
                       kernel->bytes * calls_per_nanosecond};
    }
    return rows;
}

static int slowest_first(const void *left, const void *right) {
    double difference = ((const Row *)right)->milliseconds - ((const Row *)left)->milliseconds;
    return (difference > 0) - (difference < 0);
}

static const char *percent(double part, double whole) {
    return formatted("%.0f%%", 100 * part / whole);
}

void profile_print(Profile profile, const Peaks *peaks) {
    int count;
    Row *rows = make_rows(profile, &count);
    qsort(rows, (size_t)count, sizeof *rows, slowest_first);
    if (peaks)
        printf("  this machine  %.0f GFLOP/s in float32, %.0f GB/s from memory (Winograd and caches can pass "
               "them)\n",
               peaks->gflops_per_second, peaks->gigabytes_per_second);
    printf("\n%10s %6s %8s %7s %7s %7s  %-24s %s\n", "ms", "share", "GFLOP/s", "of peak", "GB/s", "of peak",
           "kernel", "source ops");
    for (const Row *row = rows; row < rows + count; row++)
        printf("%10.4f %5.1f%% %8.1f %7s %7.1f %7s  %-24s %s%s\n", row->milliseconds, 100 * row->share,
               row->gflops_per_second, peaks ? percent(row->gflops_per_second, peaks->gflops_per_second) : "",
               row->gigabytes_per_second,
               peaks ? percent(row->gigabytes_per_second, peaks->gigabytes_per_second) : "",
               printable(row->kernel->name), printable(row->kernel->ops),
               *row->kernel->module ? formatted("  (%s)", printable(row->kernel->module)) : "");
}

static void describe(const Row *row, JsonValue *object) {
    json_add_text(object, "name", row->kernel->name);
    json_add_text(object, "ops", row->kernel->ops);
    json_add_text(object, "module", row->kernel->module);
    json_add_number(object, "ms", row->milliseconds);
    json_add_number(object, "share", row->share);
    json_add_number(object, "gflop_per_s", row->gflops_per_second);
    json_add_number(object, "gb_per_s", row->gigabytes_per_second);
}

void profile_to_json(Profile profile, JsonValue *array) {
    int count;
    const Row *rows = make_rows(profile, &count);
    for (int i = 0; i < count; i++)
        describe(&rows[i], json_add_object(array, NULL));
}

/* One complete event for each kernel, end to end, in microseconds. */
bool profile_write_trace(Profile profile, const char *path) {
    int count;
    const Row *rows = make_rows(profile, &count);
    JsonValue *trace = json_new(), *events = json_add_array(trace, "traceEvents");
    double start = 0;
    for (const Row *row = rows; row < rows + count; start += 1e3 * row++->milliseconds) {
        JsonValue *event = json_add_object(events, NULL);
        json_add_text(event, "name", row->kernel->name);
        json_add_text(event, "ph", "X");
        json_add_number(event, "pid", 1);
        json_add_number(event, "tid", 1);
        json_add_number(event, "ts", start);
        json_add_number(event, "dur", 1e3 * row->milliseconds);
        describe(row, json_add_object(event, "args"));
    }
    return write_text_file(path, json_text(trace));
}
