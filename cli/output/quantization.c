/* Writes out the report on quantized weights. */
#include "cli/output/quantization.h"

#include "cli/command.h"

#include <math.h>
#include <stdio.h>

enum { MOST_LISTED = 10 };

/* The weights' errors are about independent, so their squares add up. */
void print_quantization(const tj_quantization_report *report) {
    printf("  rounding %d weights changes the outputs by %.1e\n", report->weight_count, report->error);
    double total = 0;
    for (int i = 0; i < report->weight_count; i++)
        total += report->weights[i].error * report->weights[i].error;
    for (int i = 0; i < report->weight_count && i < MOST_LISTED && report->weights[i].error > 0; i++) {
        const tj_weight_error *weight = &report->weights[i];
        const char *share =
            isfinite(total) ? formatted("%.0f%%", 100 * weight->error * weight->error / total) : "-";
        printf("  %9.1e %5s  %-8s %s\n", weight->error, share, tj_dtype_name(weight->dtype),
               printable(weight->name));
    }
    (void)fflush(stdout);
}

void quantization_to_json(const tj_quantization_report *report, JsonValue *object) {
    json_add_number(object, "quantization_error", report->error);
    JsonValue *weights = json_add_array(object, "quantized_weights");
    for (int i = 0; i < report->weight_count; i++) {
        JsonValue *weight = json_add_object(weights, NULL);
        json_add_text(weight, "name", report->weights[i].name);
        json_add_text(weight, "dtype", tj_dtype_name(report->weights[i].dtype));
        json_add_number(weight, "error", report->weights[i].error);
    }
}
