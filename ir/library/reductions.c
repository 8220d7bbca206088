#include "ir/library/reductions.h"

#include "ir/library/arithmetic.h"
#include "ir/library/checks.h"
#include "ir/library/shapes.h"
#include "ir/ops/formula.h"

#include <float.h>
#include <math.h>

bool require_elements(Builder *b, const Value *x, Ints axes) {
    axes = normalized_axes(b, axes, rank_of(x));
    for (int i = 0; i < axes.count; i++)
        expect_size(b, dim_const(1), RELATION_AT_MOST, dim_of(x, (int)axes.at[i]),
                    "an axis that is reduced must not be empty");
    return builder_ok(b);
}

Value *build_extreme_or_nan(Builder *b, Op op, Value *x, ReducedAxes over) {
    if (!holds_floats(x)) return build_reduction(b, op, x, over);
    Value *extreme = build_reduce(b, op, build_unary(b, OP_DETACH, x), over.axes, true);
    Value *won = build_is_extreme(b, x, extreme), *wide = build_widened(b, x);
    Value *total = build_reduction(b, OP_REDUCE_SUM, build_masked(b, won, wide), over);
    Value *mean =
        build_div(b, total, build_reduction(b, OP_REDUCE_SUM, build_cast(b, won, dtype_of(wide)), over));
    extreme = build_reshape(b, extreme, dims_of(mean));
    return build_binary(b, OP_STRAIGHT_THROUGH, extreme, build_cast(b, mean, dtype_of(x)));
}

/* ---- Statistics */

Value *build_variance(Builder *b, Value *x, ReducedAxes over, double correction) {
    return build_reduction_with(b, OP_REDUCE_VAR, x, over, (Attrs){.alpha = correction});
}

Value *build_deviation(Builder *b, Value *x, ReducedAxes over, double correction) {
    return build_reduction_with(b, OP_REDUCE_STD, x, over, (Attrs){.alpha = correction});
}

/* ---- Norms */

/* x ^ exponent for an x that is not negative, with no gradient at zero. */
static Value *power_of_size(Builder *b, Value *x, double exponent) {
    Value *is_zero = build_with(b, OP_EQUAL, x, 0);
    Value *power = build_with(b, OP_POW, build_select(b, is_zero, build_like(b, x, 1), x), exponent);
    return build_select(b, is_zero, build_like(b, x, exponent > 0 ? 0 : INFINITY), power);
}

static Value *power_norm(Builder *b, Value *sizes, ReducedAxes over, double order) {
    return power_of_size(b, build_reduction(b, OP_REDUCE_SUM, power_of_size(b, sizes, order), over),
                         1 / order);
}

/* In units of the size whose power is the greatest, no power overflows, and none that matters underflows. */
static Value *rescaled_power_norm(Builder *b, Value *sizes, ReducedAxes over, double order) {
    Value *unit = build_reduce(b, order > 0 ? OP_REDUCE_MAX : OP_REDUCE_MIN, sizes, over.axes, true);
    unit = build_unary(b, OP_DETACH, unit);
    Value *usable = build_binary(b, OP_AND, build_is_finite(b, unit), build_with(b, OP_NOT_EQUAL, unit, 0));
    unit = build_select(b, usable, unit, build_like(b, unit, 1));
    Value *norm = power_norm(b, build_div(b, sizes, unit), over, order);
    return build_mul(b, norm, build_reshape(b, unit, dims_of(norm)));
}

static Value *wide_vector_norm(Builder *b, Value *x, ReducedAxes over, double order) {
    if (order == 0)
        return build_reduction(b, OP_REDUCE_SUM,
                               build_cast(b, build_with(b, OP_NOT_EQUAL, x, 0), dtype_of(x)), over);
    Value *sizes = build_unary(b, OP_ABS, x);
    if (order == 1) return build_reduction(b, OP_REDUCE_SUM, sizes, over);
    if (isinf(order)) return build_extreme_or_nan(b, order > 0 ? OP_REDUCE_MAX : OP_REDUCE_MIN, sizes, over);
    return fabs(order) < 1 ? power_norm(b, sizes, over, order) : rescaled_power_norm(b, sizes, over, order);
}

Value *build_vector_norm(Builder *b, Value *x, ReducedAxes over, double order) {
    if (!require(b, dtype_is(dtype_of(x), DTYPE_FLOAT), "a norm needs floats, not %s",
                 tj_dtype_name(dtype_of(x))))
        return NULL;
    if (order == 2) return build_reduction_with(b, OP_REDUCE_NORM, x, over, (Attrs){0});
    if (order < 0 || isinf(order)) require_elements(b, x, over.axes);
    return build_cast(b, wide_vector_norm(b, build_widened(b, x), over, order), dtype_of(x));
}

/* Subtracting the greatest term keeps exp finite. That term is made finite first, since inf - inf is NaN. */
Value *build_log_sum_exp(Builder *b, Value *x, ReducedAxes over) {
    Value *terms = build_widened(b, x);
    double most = dtype_of(terms) == TJ_FLOAT64 ? DBL_MAX : FLT_MAX;
    Value *peak = build_unary(b, OP_DETACH, build_reduce(b, OP_REDUCE_MAX, terms, over.axes, true));
    peak = build_clamp_between(b, peak, -most, most);
    Value *total = build_reduction(b, OP_REDUCE_SUM, build_unary(b, OP_EXP, build_sub(b, terms, peak)), over);
    Value *sum = build_add(b, build_unary(b, OP_LOG, total), build_reshape(b, peak, dims_of(total)));
    return build_cast(b, sum, dtype_of(x));
}
