/* Arithmetic, logic and comparisons. */
#include "ir/library/arithmetic.h"
#include "serialize/onnx/import/operators/shared.h"

#include <float.h>

Value *translate_unary(Site *s) {
    return build_unary(s->b, (Op)s->variant, operand(s, 0));
}

Value *translate_erf(Site *s) {
    Value *x = operand(s, 0);
    if (holds_floats(x)) return build_unary(s->b, OP_ERF, x);
    return build_cast(s->b, build_unary(s->b, OP_ERF, build_as_float(s->b, x)), dtype_of(x));
}

Value *translate_reciprocal(Site *s) {
    return build_from(s->b, OP_DIV, 1, operand(s, 0));
}

/* Before opset 7, `axis` says where among the first operand's axes those of the second begin. */
static Value *second_operand(Site *s, const Value *first) {
    Value *second = operand(s, 1);
    if (s->opset >= 7 || !attribute_int(s, "broadcast", 0) || !find_attribute(s, "axis")) return second;
    return build_trailing_axes(s->b, second, rank_of(first) - attribute_axis(s, "axis", 0, rank_of(first)));
}

Value *translate_binary(Site *s) {
    Value *x = operand(s, 0);
    return broadcast_binary(s, (Op)s->variant, x, second_operand(s, x));
}

Value *translate_reversed_binary(Site *s) {
    Value *x = operand(s, 0);
    return broadcast_binary(s, (Op)s->variant, second_operand(s, x), x);
}

/* Half precision is widened, since a partial sum may overflow where the result does not. */
static Value *wide_sum(Site *s) {
    Value *sum = build_widened(s->b, operand(s, 0));
    for (int i = 1; i < s->input_count; i++)
        sum = broadcast_binary(s, OP_ADD, sum, build_widened(s->b, operand(s, i)));
    return sum;
}

Value *translate_variadic(Site *s) {
    Value *result = operand(s, 0);
    if (s->variant == OP_ADD && s->input_count > 2) return build_cast(s->b, wide_sum(s), dtype_of(result));
    for (int i = 1; i < s->input_count; i++)
        result = broadcast_binary(s, (Op)s->variant, result, operand(s, i));
    return result;
}

Value *translate_mean(Site *s) {
    Value *mean = build_with(s->b, OP_DIV, wide_sum(s), s->input_count);
    return build_cast(s->b, mean, dtype_of(operand(s, 0)));
}

static Value *binary_of_operands(Site *s, Op op) {
    Value *x = operand(s, 0);
    return broadcast_binary(s, op, x, operand(s, 1));
}

Value *translate_mod(Site *s) {
    return binary_of_operands(s, attribute_int(s, "fmod", 0) ? OP_REM : OP_MOD);
}

Value *translate_bit_shift(Site *s) {
    require_attribute(s, "direction");
    return binary_of_operands(s, attribute_choice(s, "direction", CHOICES("LEFT", "RIGHT")) ? OP_SHIFT_RIGHT
                                                                                            : OP_SHIFT_LEFT);
}

/* A dtype that holds both the base and the exponent. */
static tj_dtype power_dtype(const Value *base, const Value *exponent) {
    tj_dtype dtype = dtype_of(base);
    double number;
    if (dtype == dtype_of(exponent)) return dtype;
    if (dtype_is(dtype, DTYPE_INTEGER))
        return dtype_is(dtype_of(exponent), DTYPE_INTEGER) ? TJ_INT64 : TJ_FLOAT64;
    bool fits_float =
        dtype_widened(dtype_of(exponent)) == TJ_FLOAT32 ||
        (value_as_number(exponent, &number) && fabs(number) <= FLT_MAX && number == (float)number);
    return fits_float ? dtype_widened(dtype) : TJ_FLOAT64;
}

Value *translate_pow(Site *s) {
    Builder *b = s->b;
    Value *base = operand(s, 0), *exponent = second_operand(s, base);
    tj_dtype dtype = power_dtype(base, exponent);
    Value *wide_base = build_cast(b, base, dtype);
    return build_cast(b, broadcast_binary(s, OP_POW, wide_base, build_cast(b, exponent, dtype)),
                      dtype_of(base));
}

Value *translate_where(Site *s) {
    int count;
    Value **operands = operands_from(s, 0, &count);
    if (!require_length(s->b, "the list of inputs", count, 3)) return NULL;
    align_operands(s, operands, count, 0);
    return build_select(s->b, operands[0], operands[1], operands[2]);
}

/* In opsets 6 to 10, a bound that is left out is the `limit` of float32. */
static Value *clip_bound(Site *s, const Value *x, int index, const char *attribute, double limit) {
    if (has_operand(s, index)) return build_as_scalar(s->b, frozen_operand(s, index));
    bool bounded = find_attribute(s, attribute) || (s->opset >= 6 && s->opset < 11);
    return bounded ? build_like(s->b, x, attribute_real(s, attribute, limit)) : NULL;
}

Value *translate_clip(Site *s) {
    Value *x = operand(s, 0), *low = clip_bound(s, x, 1, "min", -FLT_MAX),
          *high = clip_bound(s, x, 2, "max", FLT_MAX);
    return build_clamp(s->b, x, low, high);
}

static Value *computable_operand(Site *s) {
    Value *x = operand(s, 0);
    return dtype_is(dtype_of(x), DTYPE_STORAGE) ? build_cast(s->b, x, TJ_FLOAT32) : x;
}

Value *translate_is_nan(Site *s) {
    return build_is_nan(s->b, computable_operand(s));
}

Value *translate_is_inf(Site *s) {
    Builder *b = s->b;
    Value *x = computable_operand(s);
    bool negative = attribute_int(s, "detect_negative", 1), positive = attribute_int(s, "detect_positive", 1);
    if (negative && positive) return build_is_infinite(b, x);
    if (negative || positive) return build_with(b, OP_EQUAL, x, positive ? INFINITY : -INFINITY);
    return build_full(b, TJ_BOOL, dims_of(x), 0);
}
