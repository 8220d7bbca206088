/* Control flow, and the ops that run only for their check. */
#include "ir/ops/infer.h"

/* Their types come from their blocks, in build_if and build_loop. Autodiff itself differentiates them. */
const OpRules if_rules = {NULL};
const OpRules loop_rules = {NULL};

static bool infer_bind_size(Inference *inference) {
    const char *name = inference->attrs->name;
    inference->result_count = 0;
    if (!name || !*name) return infer_fail(inference, "the symbol's name is missing");
    return infer_scalar(inference, "the size", inference->inputs[0], TJ_INT64);
}

const OpRules bind_size_rules = {infer_bind_size};

static bool infer_check(Inference *inference) {
    inference->result_count = 0;
    return inference->attrs->message || infer_fail(inference, "message is missing");
}

static bool infer_guard(Inference *inference) {
    return infer_check(inference) && infer_mode(inference, MODES(MODE_ASSERT)) &&
           infer_dtype_is(inference, "the condition", inference->inputs[0], TJ_BOOL);
}

const OpRules guard_rules = {infer_guard};

static bool infer_guard_size(Inference *inference) {
    if (!inference->attrs->mode) return infer_fail(inference, "mode is missing");
    return infer_check(inference) && infer_mode(inference, MODES(MODE_EQUAL, MODE_NOT_EQUAL, MODE_AT_MOST)) &&
           infer_length(inference, "values", inference->attrs->values.count, 2);
}

const OpRules guard_size_rules = {infer_guard_size};
