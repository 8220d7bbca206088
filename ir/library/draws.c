/* Random numbers of the distributions that are no op of their own. */
#include "ir/library/draws.h"

#include "ir/library/checks.h"
#include "ir/library/selection.h"
#include "ir/ops/formula.h"

static Value *drawn(Builder *b, Op op, Draw draw, tj_dtype dtype, Dims shape) {
    return build(b, op, VALUES(draw.key, draw.counter), &(Attrs){.shape = shape, .dtype = dtype});
}

static bool are_zero_and_one(const Value *first, const Value *second) {
    double zero, one;
    return value_as_number(first, &zero) && zero == 0 && value_as_number(second, &one) && one == 1;
}

Value *build_uniform(Builder *b, Draw draw, tj_dtype dtype, Dims shape, Value *low, Value *high) {
    if (are_zero_and_one(low, high)) return drawn(b, OP_RANDOM_UNIFORM, draw, dtype, shape);
    Value *unit = drawn(b, OP_RANDOM_UNIFORM, draw, dtype_widened(dtype), shape);
    Value *x = build_cast(b, build_add(b, build_mul(b, unit, build_sub(b, high, low)), low), dtype);
    /* What rounds up to the open end wraps around to the other. */
    Value *at_end = build_binary(b, OP_EQUAL, x, build_cast(b, high, dtype));
    return build_select(b, at_end, build_cast(b, low, dtype), x);
}

Value *build_normal(Builder *b, Draw draw, tj_dtype dtype, Dims shape, Value *mean, Value *deviation) {
    if (are_zero_and_one(mean, deviation)) return drawn(b, OP_RANDOM_NORMAL, draw, dtype, shape);
    Value *unit = drawn(b, OP_RANDOM_NORMAL, draw, dtype_widened(dtype), shape);
    return build_cast(b, build_add(b, build_mul(b, unit, deviation), mean), dtype);
}

Value *build_integers_from_bits(Builder *b, Draw draw, Dims shape, Value *low, Value *high) {
    Value *places = build_cast(b, build_iota(b, dim_product(builder_arena(b), shape)), TJ_UINT64);
    Value *bits = build(b, OP_PHILOX, VALUES(draw.key, draw.counter, places), NULL);
    Value *span = build_sub(b, build_cast(b, high, TJ_UINT64), build_cast(b, low, TJ_UINT64));
    Value *offsets = build_cast(b, build_binary(b, OP_REM, bits, span), TJ_INT64);
    return build_reshape(b, build_add(b, offsets, low), shape);
}

/* A uniform float64 can be exported to ONNX, but its 53 bits fill only a span much shorter than that evenly.
 */
Value *build_random_integers(Builder *b, Draw draw, Dims shape, Value *low, Value *high) {
    double first, end;
    if (value_as_number(low, &first) && value_as_number(high, &end) && end - first > 0x1p40)
        return build_integers_from_bits(b, draw, shape, low, high);
    Value *unit = drawn(b, OP_RANDOM_UNIFORM, draw, TJ_FLOAT64, shape);
    Value *span = build_cast(b, build_sub(b, high, low), TJ_FLOAT64);
    return build_add(b, build_cast(b, build_mul(b, unit, span), TJ_INT64), low);
}

Value *build_bernoulli(Builder *b, Draw draw, Dims shape, Value *chances) {
    chances = build_broadcast(b, build_widened(b, chances), shape);
    return build_binary(b, OP_LESS, drawn(b, OP_RANDOM_UNIFORM, draw, dtype_of(chances), shape), chances);
}

/* A sample is the number of classes whose running share of the probability a uniform draw has passed. */
Value *build_categorical(Builder *b, Draw draw, Value *logits, Dim samples, tj_dtype dtype) {
    if (!require_rank(b, "the input", logits, 2, 2)) return NULL;
    Value *chances = build(b, OP_SOFTMAX, VALUES(build_cast(b, logits, TJ_FLOAT64)), &(Attrs){.axis = 1});
    Value *shares = build(b, OP_CUMSUM, VALUES(chances), &(Attrs){.axis = 1});
    shares = build_div(b, shares, build_reduce(b, OP_REDUCE_MAX, shares, INTS(1), true));
    /* A row without a distribution gives class 0, where a search would pass every NaN. */
    shares = build_select(b, build_is_nan(b, shares), build_like(b, shares, 1), shares);
    Value *unit = drawn(b, OP_RANDOM_UNIFORM, draw, TJ_FLOAT64, DIMS(dim_of(logits, 0), samples));
    return build_cast(b, build_search_sorted(b, shares, unit, true), dtype);
}

Value *build_masked_dropout(Builder *b, Draw draw, Value *x, Value *ratio, Value **kept) {
    *kept =
        build_binary(b, OP_LESS_EQUAL, ratio, drawn(b, OP_RANDOM_UNIFORM, draw, dtype_of(ratio), dims_of(x)));
    /* A ratio of one keeps nothing, and a share of zero would make NaN of the gradient. */
    Value *share = build_select(b, build_with(b, OP_LESS, ratio, 1), build_from(b, OP_SUB, 1, ratio), ratio);
    Value *scaled = build_div(b, build_cast(b, x, dtype_of(ratio)), share);
    return build_cast(b, build_masked(b, *kept, scaled), dtype_of(x));
}

Value *build_dropped(Builder *b, Value *x, Dropout dropout) {
    if (!dropout.draw.key) return x;
    return build(b, OP_DROPOUT, VALUES(x, dropout.draw.key, dropout.draw.counter),
                 &(Attrs){.alpha = dropout.probability});
}
