/* Random numbers, all drawn from Philox. */
#include "ir/ops/infer.h"

static bool infer_philox(Inference *inference) {
    return infer_dtype_is(inference, "the key", inference->inputs[0], TJ_UINT64) &&
           infer_elementwise(inference, DTYPE_INTEGER);
}

const OpRules philox_rules = {infer_philox};

/* The key and the counter are the last two inputs. */
static bool infer_stream(Inference *inference) {
    const Type *const *stream = inference->inputs + inference->input_count - 2;
    return infer_scalar(inference, "the key", stream[0], TJ_UINT64) &&
           infer_scalar(inference, "the counter", stream[1], TJ_UINT64);
}

static bool infer_random(Inference *inference) {
    const Attrs *attrs = inference->attrs;
    if (!infer_stream(inference) || !infer_dtype_in(inference, "the result", attrs->dtype, DTYPE_FLOAT) ||
        !infer_extents(inference, "shape", attrs->shape))
        return false;
    inference->results[0] = type_make(attrs->dtype, attrs->shape);
    return true;
}

const OpRules random_uniform_rules = {infer_random};
const OpRules random_normal_rules = {infer_random};

static bool infer_dropout(Inference *inference) {
    double probability = inference->attrs->alpha;
    if (!(probability >= 0 && probability <= 1))
        return infer_fail(inference, "the probability must be from 0 to 1, not %g", probability);
    inference->results[0] = *inference->inputs[0];
    return infer_dtype_in(inference, "the input", inference->inputs[0]->dtype, DTYPE_FLOAT) &&
           infer_stream(inference) && infer_rising_axes(inference);
}

const OpRules dropout_rules = {infer_dropout};
