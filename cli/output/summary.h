/* Results in brief, as text or JSON. Each function prints if its `json` is NULL, and otherwise adds to it. */
#pragma once

#include "cli/tensors.h"
#include "cli/words.h"

/* A tensor's name, type, range, mean and first elements. `json` is an array. */
bool summarize(tj_tensor *x, JsonValue *json);

/* The `top` likeliest classes of each row of `scores`, which are logits or probabilities. `labels` may be
 * empty, and otherwise came from `labels_path`. `json` is an array, which gets one for each row. */
bool rank_classes(tj_tensor *scores, int64_t top, Words labels, const char *labels_path, JsonValue *json);
