/* Conversions between dtypes. */
#include "serialize/onnx/import/operators/shared.h"

Value *as_float(Site *s, Value *x) {
    return dtype_is(dtype_of(x), DTYPE_INTEGER) ? build_cast(s->b, x, TJ_FLOAT64) : build_widened(s->b, x);
}

/* `recode` rounds up to a power of two. The other modes get there first, by clearing the fraction. */
static Value *rounded_to_power_of_two(Site *s, Value *x) {
    enum { ROUND_UP, ROUND_DOWN, ROUND_NEAREST, FRACTION = 0x7fffff };
    Builder *b = s->b;
    int mode = attribute_choice(s, "round_mode", CHOICES("up", "down", "nearest"));
    if (mode == ROUND_UP) return x;
    Value *bits = build(b, OP_BITCAST, VALUES(x), &(Attrs){.dtype = TJ_INT32});
    if (mode == ROUND_NEAREST) bits = build_with(b, OP_ADD, bits, (FRACTION + 1) >> 1);
    Value *power =
        build(b, OP_BITCAST, VALUES(build_with(b, OP_AND, bits, ~FRACTION)), &(Attrs){.dtype = TJ_FLOAT32});
    return build_select(b, build_with(b, OP_LESS, build_unary(b, OP_ABS, power), INFINITY),
                        build_select(b, build_binary(b, OP_EQUAL, x, x), power, x), x);
}

static bool is_small_integer(tj_dtype dtype) {
    return dtype == TJ_INT4 || dtype == TJ_UINT4 || dtype == TJ_INT2 || dtype == TJ_UINT2;
}

Value *convert(Site *s, Value *x, tj_dtype dtype) {
    if (dtype == dtype_of(x) || !dtype_is(dtype, DTYPE_STORAGE)) return build_cast(s->b, x, dtype);
    bool saturates = !is_small_integer(dtype) && attribute_int(s, "saturate", 1);
    x = build_cast(s->b, x, TJ_FLOAT32);
    if (dtype == TJ_FLOAT8_E8M0) x = rounded_to_power_of_two(s, x);
    return build(s->b, OP_RECODE, VALUES(x), &(Attrs){.dtype = dtype, .mode = saturates ? "saturate" : NULL});
}

Value *round_into(Site *s, Value *x, tj_dtype dtype) {
    bool is_signed = dtype_is(dtype, DTYPE_SIGNED) || dtype == TJ_INT4 || dtype == TJ_INT2;
    double end = ldexp(1, dtype_bits(dtype) - is_signed);
    return build_cast(
        s->b, build_clamp_between(s->b, build_unary(s->b, OP_ROUND, x), is_signed ? -end : 0, end - 1),
        dtype);
}

Value *translate_cast(Site *s) {
    Value *x = operand(s, 0);
    return convert(s, x, attribute_dtype(s, "to", TJ_DTYPE_DEFAULT));
}

Value *translate_cast_like(Site *s) {
    Value *x = operand(s, 0);
    return convert(s, x, dtype_of(operand(s, 1)));
}

Value *translate_bit_cast(Site *s) {
    Value *x = operand(s, 0);
    tj_dtype dtype = attribute_dtype(s, "to", TJ_DTYPE_DEFAULT);
    if (dtype == dtype_of(x)) return x;
    if (dtype_of(x) == TJ_BOOL) x = build_cast(s->b, x, TJ_UINT8);
    tj_dtype bits = dtype == TJ_BOOL ? TJ_UINT8 : dtype;
    if (!site_require(s, dtype_bits(bits) == dtype_bits(dtype_of(x)), "%s and %s differ in width",
                      tj_dtype_name(dtype_of(x)), tj_dtype_name(dtype)))
        return NULL;
    return build_cast(s->b, build(s->b, OP_BITCAST, VALUES(x), &(Attrs){.dtype = bits}), dtype);
}
