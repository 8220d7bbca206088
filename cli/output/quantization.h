/* What `check --quantize` says of the rounding of weights. */
#pragma once

#include "cli/json.h"

#include <tracejit.h>

/* The error, and the few weights that cause most of it. */
void print_quantization(const tj_quantization_report *report);
/* The error, and every weight's. */
void quantization_to_json(const tj_quantization_report *report, JsonValue *object);
