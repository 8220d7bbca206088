/* Bringing the last axes to new extents: adaptive pooling and resize. */
#include "ir/ops/infer.h"

static bool infer_resampled(Inference *inference, unsigned classes) {
    const Type *x = inference->inputs[0];
    Dims shape = inference->attrs->shape;
    if (shape.count == 0) return infer_fail(inference, "shape is missing");
    /* The decompositions need an axis to spare. */
    if (!infer_one_dtype(inference, 0, classes) || !infer_extents(inference, "shape", shape) ||
        !infer_rank(inference, "input", x, shape.count, TJ_MAX_RANK - 1))
        return false;
    inference->results[0] = *x;
    for (int i = 0, axis = x->rank - shape.count; i < shape.count; i++, axis++) {
        inference->results[0].dims[axis] = shape.at[i];
        if (!REQUIRE(inference, dim_const(1), AT_MOST, x->dims[axis], "axis %d of %s must not be empty", axis,
                     SHAPE_TEXT(x)))
            return false;
    }
    return true;
}

static bool infer_adaptive_avg_pool(Inference *inference) {
    return infer_resampled(inference, DTYPE_FLOAT);
}

const OpRules adaptive_avg_pool_rules = {infer_adaptive_avg_pool};

static bool interpolates(const Attrs *attrs) {
    return attrs_mode_is(attrs, "linear") || attrs_mode_is(attrs, "cubic");
}

static bool infer_resize(Inference *inference) {
    const Attrs *attrs = inference->attrs;
    if (!attrs->mode) return infer_fail(inference, "mode is missing");
    if (!infer_mode(inference, MODES("nearest", "nearest_exact", "linear", "cubic"))) return false;
    if (attrs->align_corners && !interpolates(attrs))
        return infer_fail(inference, "align_corners needs mode \"linear\" or \"cubic\"");
    return infer_resampled(inference, interpolates(attrs) ? DTYPE_FLOAT : DTYPE_ANY);
}

const OpRules resize_rules = {infer_resize};
