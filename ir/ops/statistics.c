#include "ir/ops/statistics.h"

#include "ir/ops/formula.h"

#include <math.h>

Value *build_reduction(Builder *b, Op op, Value *x, ReducedAxes over) {
    return build_reduce(b, op, x, over.axes, over.keep_dims);
}

Value *build_reduction_with(Builder *b, Op op, Value *x, ReducedAxes over, Attrs attrs) {
    bool listed[TJ_MAX_RANK] = {0};
    for (int i = 0; i < over.axes.count; i++) {
        int64_t axis = over.axes.at[i];
        if (!builder_ok(b) || !normalize_axis(builder_env(b), &axis, rank_of(x))) return NULL;
        if (listed[axis]) return build_fail(b, "axis %d is listed twice", (int)axis);
        listed[axis] = true;
    }
    AxisList rising = {0};
    for (int axis = 0; axis < rank_of(x); axis++)
        if (listed[axis]) rising.at[rising.count++] = axis;
    attrs.axes = axes_of(&rising);
    attrs.keep_dims = over.keep_dims;
    return build(b, op, VALUES(x), &attrs);
}

/* A sum of equal numbers is exact in float64 if they are narrower. Otherwise a second pass finds its error.
 */
Value *build_exact_mean(Builder *b, Value *x, ReducedAxes over) {
    if (dtype_of(x) != TJ_FLOAT64)
        return build_reduction_with(b, OP_REDUCE_MEAN, x, over, (Attrs){.mode = MODE_WIDE});
    Value *rough = build_unary(b, OP_DETACH, build_reduce(b, OP_REDUCE_MEAN, x, over.axes, true));
    rough = build_masked(b, build_with(b, OP_LESS, build_unary(b, OP_ABS, rough), INFINITY), rough);
    Value *error = build_reduction(b, OP_REDUCE_MEAN, build_sub(b, x, rough), over);
    return build_add(b, build_reshape(b, rough, dims_of(error)), error);
}

Value *build_degrees_of_freedom(Builder *b, const Value *x, Ints axes, double correction) {
    return build_with(b, OP_MAX, build_with(b, OP_SUB, build_count(b, x, axes), correction), 0);
}
