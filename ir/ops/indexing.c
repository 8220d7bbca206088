/* Reading and writing at indices that are data. */
#include "ir/ops/infer.h"

static bool check_indices(Inference *inference) {
    const Type *x = inference->inputs[0], *indices = inference->inputs[1];
    if (!infer_axis(inference) || !infer_dtype_is(inference, "the indices", indices, TJ_INT64)) return false;
    /* A back end may then read element 0 in place of a bad index, and report it afterwards. */
    Dim needed = dim_min(inference->arena, dim_product(inference->arena, type_dims(indices)), dim_const(1));
    int axis = (int)inference->attrs->axis;
    return REQUIRE(inference, needed, AT_MOST, x->dims[axis], "every index is out of range for axis %d of %s",
                   axis, SHAPE_TEXT(x));
}

/* ---- take */

static bool infer_take(Inference *inference) {
    const Type *x = inference->inputs[0], *indices = inference->inputs[1];
    if (!check_indices(inference) || !infer_rank(inference, "indices", indices, 0, TJ_MAX_RANK + 1 - x->rank))
        return false;
    int axis = (int)inference->attrs->axis;
    Type *result = &inference->results[0];
    *result = type_make(x->dtype, (Dims){x->dims, axis});
    for (int i = 0; i < indices->rank; i++)
        result->dims[result->rank++] = indices->dims[i];
    for (int i = axis + 1; i < x->rank; i++)
        result->dims[result->rank++] = x->dims[i];
    return true;
}

const OpRules take_rules = {infer_take};

/* ---- gather */

static bool infer_gather(Inference *inference) {
    const Type *x = inference->inputs[0], *indices = inference->inputs[1];
    if (!check_indices(inference) || !infer_rank(inference, "indices", indices, x->rank, x->rank))
        return false;
    for (int axis = 0; axis < x->rank; axis++)
        if (axis != inference->attrs->axis && !REQUIRE(inference, indices->dims[axis], AT_MOST, x->dims[axis],
                                                       "indices %s are larger than input %s on axis %d",
                                                       SHAPE_TEXT(indices), SHAPE_TEXT(x), axis))
            return false;
    inference->results[0] = type_make(x->dtype, type_dims(indices));
    return true;
}

const OpRules gather_rules = {infer_gather};

/* ---- scatter */

static bool infer_scatter(Inference *inference) {
    const Attrs *attrs = inference->attrs;
    const Type *x = inference->inputs[0], *indices = inference->inputs[1], *updates = inference->inputs[2];
    bool compares = attrs_mode_is(attrs, "min") || attrs_mode_is(attrs, "max");
    unsigned classes = !attrs->mode ? DTYPE_ANY : compares ? DTYPE_COMPUTABLE : DTYPE_NUMBER;
    if (!infer_mode(inference, MODES("add", "mul", "min", "max")) || !infer_gather(inference)) return false;
    inference->results[0] = *x;
    return infer_dtype_in(inference, "the input", x->dtype, classes) &&
           infer_dtype_is(inference, "the update", updates, x->dtype) &&
           infer_shape_is(inference, "the update", updates, type_dims(indices));
}

const OpRules scatter_rules = {infer_scatter};
