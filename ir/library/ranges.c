/* Evenly spaced numbers. */
#include "ir/library/ranges.h"

#include "ir/library/checks.h"
#include "ir/ops/formula.h"

Value *build_range(Builder *b, Value *start, Value *step, Dim count, tj_dtype dtype) {
    Value *offsets = build_mul(b, build_cast(b, build_iota(b, count), dtype_of(step)), step);
    return build_cast(b, build_add(b, offsets, start), dtype);
}

/* origin + places * step, rounded once as by PyTorch's fused multiply-add: the last bit decides which integer
 * a value is cut to. Each part of the step has few enough bits for its product to be exact. */
static Value *stepped_exactly(Builder *b, Value *origin, Value *step, Value *places) {
    Value *head = build_cast(b, build_cast(b, step, TJ_FLOAT32), TJ_FLOAT64),
          *tail = build_sub(b, step, head);
    Value *near = build_add(b, build_mul(b, places, head), origin);
    return build_add(b, build_mul(b, places, tail), near);
}

/* The second half is measured back from the end. */
Value *build_linspace(Builder *b, Value *start, Value *end, Dim count, tj_dtype dtype) {
    if (!require(b, dtype_is(dtype, DTYPE_NUMBER), "there are no evenly spaced values of %s",
                 tj_dtype_name(dtype)) ||
        !require_size(b, dim_const(0), RELATION_AT_MOST, count, "the number of steps must not be negative"))
        return NULL;
    if (dtype_is(dtype, DTYPE_INTEGER)) {
        start = build_unary(b, OP_TRUNC, start);
        end = build_unary(b, OP_TRUNC, end);
    }
    Arena *arena = builder_arena(b);
    Dim gaps = dim_max(arena, dim_offset(arena, count, -1), dim_const(1));
    Dim half = dim_max(arena, dim_div(arena, count, dim_const(2)), dim_const(1));
    Value *step = build_div(b, build_sub(b, end, start), build_size_as(b, gaps, TJ_FLOAT64));
    Value *places = build_iota(b, count), *early = build_binary(b, OP_LESS, places, build_size(b, half));
    places =
        build_cast(b, build_select(b, early, places, build_sub(b, places, build_size(b, gaps))), TJ_FLOAT64);
    Value *origin = build_select(b, early, start, end);
    if (dtype_is(dtype, DTYPE_INTEGER)) return build_cast(b, stepped_exactly(b, origin, step, places), dtype);
    return build_cast(b, build_add(b, build_mul(b, places, step), origin), dtype);
}
