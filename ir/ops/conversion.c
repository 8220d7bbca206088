/* Changes of dtype. */
#include "ir/ops/infer.h"

static bool infer_conversion(Inference *inference, unsigned classes) {
    if (!infer_elementwise(inference, classes)) return false;
    inference->results[0].dtype = inference->attrs->dtype;
    return infer_dtype_in(inference, "the result", inference->attrs->dtype, classes);
}

static bool infer_cast(Inference *inference) {
    return infer_conversion(inference, DTYPE_COMPUTABLE);
}

const OpRules cast_rules = {infer_cast};

static bool infer_bitcast(Inference *inference) {
    tj_dtype from = inference->inputs[0]->dtype, to = inference->attrs->dtype;
    if (!infer_conversion(inference, DTYPE_NUMBER | DTYPE_STORAGE)) return false;
    return tj_dtype_size(from) == tj_dtype_size(to) ||
           infer_fail(inference, "%s and %s differ in size", tj_dtype_name(from), tj_dtype_name(to));
}

const OpRules bitcast_rules = {infer_bitcast};

static bool infer_recode(Inference *inference) {
    tj_dtype from = inference->inputs[0]->dtype, to = inference->attrs->dtype;
    if (!infer_conversion(inference, DTYPE_ANY) || !infer_mode(inference, MODES("saturate"))) return false;
    if (from == TJ_FLOAT32 ? dtype_is(to, DTYPE_STORAGE) : dtype_is(from, DTYPE_STORAGE) && to == TJ_FLOAT32)
        return true;
    return infer_fail(inference, "%s to %s is not between float32 and a storage dtype", tj_dtype_name(from),
                      tj_dtype_name(to));
}

const OpRules recode_rules = {infer_recode};
