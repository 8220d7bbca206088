/* Conversions between dtypes. */
#include "serialize/onnx/import/operators/shared.h"

Narrowing read_narrowing(Site *s) {
    Narrowing narrowing = {.saturate = attribute_int(s, "saturate", 1)};
    narrowing.power = attribute_choice(s, "round_mode", CHOICES("up", "down", "nearest"));
    return narrowing;
}

Value *translate_cast(Site *s) {
    Value *x = operand(s, 0);
    return build_convert(s->b, x, attribute_dtype(s, "to", TJ_DTYPE_DEFAULT), read_narrowing(s));
}

Value *translate_cast_like(Site *s) {
    Value *x = operand(s, 0);
    return build_convert(s->b, x, dtype_of(operand(s, 1)), read_narrowing(s));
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
