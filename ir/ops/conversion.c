/* Changes of dtype. */
#include "ir/ops/formula.h"
#include "ir/ops/infer.h"

#include <math.h>

static bool infer_conversion(Inference *inference, unsigned classes) {
    if (!infer_elementwise(inference, classes)) return false;
    inference->results[0].dtype = inference->attrs->dtype;
    return infer_dtype_in(inference, "the result", inference->attrs->dtype, classes);
}

static bool infer_cast(Inference *inference) {
    return infer_conversion(inference, DTYPE_COMPUTABLE);
}

static bool cast_gradient(Backward *backward) {
    return give_gradients(backward, VALUES(backward->result_gradients[0]));
}

const OpRules cast_rules = {infer_cast, NULL, cast_gradient};

static bool infer_bitcast(Inference *inference) {
    tj_dtype from = inference->inputs[0]->dtype, to = inference->attrs->dtype;
    if (!infer_conversion(inference, DTYPE_NUMBER | DTYPE_STORAGE)) return false;
    return tj_dtype_size(from) == tj_dtype_size(to) ||
           infer_fail(inference, "%s and %s differ in size", tj_dtype_name(from), tj_dtype_name(to));
}

const OpRules bitcast_rules = {infer_bitcast};

static bool infer_recode(Inference *inference) {
    tj_dtype from = inference->inputs[0]->dtype, to = inference->attrs->dtype;
    if (!infer_conversion(inference, DTYPE_ANY) || !infer_mode(inference, MODES(MODE_SATURATE))) return false;
    if (from == TJ_FLOAT32 ? dtype_is(to, DTYPE_STORAGE) : dtype_is(from, DTYPE_STORAGE) && to == TJ_FLOAT32)
        return true;
    return infer_fail(inference, "%s to %s is not between float32 and a storage dtype", tj_dtype_name(from),
                      tj_dtype_name(to));
}

/* A float of a byte or less. Codes are without the sign, which is the top bit. */
typedef struct SmallFloat {
    int mantissa_bits, bias;
    int largest;  /* the code of the largest finite number */
    int overflow; /* what a larger one becomes, unless it saturates */
    int nan;
    bool one_zero; /* the code of -0.0 is the NaN */
} SmallFloat;

static const SmallFloat small_floats[DTYPE_END] = {
    [TJ_FLOAT8_E4M3FN] = {3, 7, 0x7e, 0x7f, 0x7f, false},
    [TJ_FLOAT8_E4M3FNUZ] = {3, 8, 0x7f, 0x80, 0x80, true},
    [TJ_FLOAT8_E5M2] = {2, 15, 0x7b, 0x7c, 0x7e, false},
    [TJ_FLOAT8_E5M2FNUZ] = {2, 16, 0x7f, 0x80, 0x80, true},
    [TJ_FLOAT4_E2M1] = {1, 1, 0x7, 0x7, 0x0, false},
};

enum { FLOAT32_MANTISSA_BITS = 23, FLOAT32_BIAS = 127, E8M0_NAN = 0xff };

static double decoded(tj_dtype dtype, int code) {
    const SmallFloat *format = &small_floats[dtype];
    int sign_bit = 1 << (dtype_bits(dtype) - 1), size = code & (sign_bit - 1);
    if (dtype == TJ_FLOAT8_E8M0) return code == E8M0_NAN ? NAN : ldexp(1, code - FLOAT32_BIAS);

    double sign = code & sign_bit ? -1 : 1;
    if (format->one_zero && code == sign_bit) return NAN;
    if (size > format->largest)
        return size == format->overflow && size != format->nan ? sign * INFINITY : NAN;
    int unit = 1 << format->mantissa_bits, exponent = size / unit;
    int mantissa = size % unit + (exponent ? unit : 0);
    return sign * ldexp(mantissa, (exponent ? exponent : 1) - format->bias - format->mantissa_bits);
}

/* By arithmetic, since a lookup could fail, and so would not be done once with the packing of weights. */
static Value *decode_integer(Builder *b, Value *x) {
    bool is_signed = dtype_of(x) == TJ_INT4 || dtype_of(x) == TJ_INT2;
    int sign_bit = 1 << (dtype_bits(dtype_of(x)) - 1);
    Value *code = build(b, OP_BITCAST, VALUES(x), &(Attrs){.dtype = TJ_UINT8});
    if (is_signed) code = build_with(b, OP_XOR, code, sign_bit);
    Value *number = build_cast(b, build_with(b, OP_AND, code, 2 * sign_bit - 1), TJ_FLOAT32);
    return is_signed ? build_with(b, OP_SUB, number, sign_bit) : number;
}

/* The table covers every byte, so stray high bits cannot index past it. */
static Value *decode(Builder *b, Value *x) {
    if (!small_floats[dtype_of(x)].mantissa_bits && dtype_of(x) != TJ_FLOAT8_E8M0)
        return decode_integer(b, x);
    Array *table = array_new(builder_env(b), TJ_FLOAT32, 1, (int64_t[]){UINT8_MAX + 1});
    for (int code = 0; table && code <= UINT8_MAX; code++)
        element_from_double(TJ_FLOAT32, table->data, code, decoded(dtype_of(x), code));
    Value *numbers = build_constant(b, table);
    array_release(table);
    return build_take(b, numbers, build(b, OP_BITCAST, VALUES(x), &(Attrs){.dtype = TJ_UINT8}), 0);
}

static Value *bits_of(Builder *b, Value *x) {
    return build(b, OP_BITCAST, VALUES(x), &(Attrs){.dtype = TJ_UINT32});
}

/* `codes`, with `code` in their place where `condition` holds. */
static Value *replaced(Builder *b, Value *codes, Value *condition, int code) {
    return build_select(b, condition, build_like(b, codes, code), codes);
}

static Value *encode_small_float(Builder *b, Value *x, tj_dtype dtype, bool saturate) {
    const SmallFloat *format = &small_floats[dtype];
    int dropped = FLOAT32_MANTISSA_BITS - format->mantissa_bits;
    Value *size = build_unary(b, OP_ABS, x), *bits = bits_of(b, size);
    /* Adding just under a half, and one more if the kept bits are odd, rounds ties to even. */
    Value *odd = build_with(b, OP_AND, build_with(b, OP_SHIFT_RIGHT, bits, dropped), 1);
    Value *nudged = build_add(b, build_with(b, OP_ADD, bits, (1 << (dropped - 1)) - 1), odd);
    Value *normal = build_with(b, OP_SUB, build_with(b, OP_SHIFT_RIGHT, nudged, dropped),
                               (FLOAT32_BIAS - format->bias) << format->mantissa_bits);
    Value *steps = build_unary(
        b, OP_ROUND, build_with(b, OP_MUL, size, ldexp(1, format->bias - 1 + format->mantissa_bits)));
    Value *code = build_select(b, build_with(b, OP_LESS, size, ldexp(1, 1 - format->bias)),
                               build_cast(b, steps, TJ_UINT32), normal);
    code = replaced(b, code, build_from(b, OP_LESS, format->largest, code),
                    saturate ? format->largest : format->overflow);
    code = replaced(b, code, build_is_nan(b, x), format->nan);
    Value *sign =
        build_with(b, OP_SHIFT_LEFT, build_with(b, OP_SHIFT_RIGHT, bits_of(b, x), 31), dtype_bits(dtype) - 1);
    if (format->one_zero) sign = replaced(b, sign, build_with(b, OP_EQUAL, code, 0), 0);
    return build_binary(b, OP_OR, code, sign);
}

/* Rounds the magnitude up to a power of two. */
static Value *encode_e8m0(Builder *b, Value *x, bool saturate) {
    const int least_bits = 1 << (FLOAT32_MANTISSA_BITS - 1); /* of 2^-127, which is subnormal */
    Value *bits = bits_of(b, build_unary(b, OP_ABS, x));
    Value *raised = build_with(b, OP_ADD, bits, (1 << FLOAT32_MANTISSA_BITS) - 1);
    Value *code = build_with(b, OP_SHIFT_RIGHT, raised, FLOAT32_MANTISSA_BITS);
    code = replaced(b, code, build_with(b, OP_LESS_EQUAL, bits, least_bits), 0);
    code = saturate ? build_with(b, OP_MIN, code, E8M0_NAN - 1)
                    : replaced(b, code, build_with(b, OP_LESS, bits, least_bits), E8M0_NAN);
    return replaced(b, code, build_is_nan(b, x), E8M0_NAN);
}

static Value *encode(Builder *b, Value *x, tj_dtype dtype, bool saturate) {
    Value *code;
    if (small_floats[dtype].mantissa_bits)
        code = encode_small_float(b, x, dtype, saturate);
    else if (dtype == TJ_FLOAT8_E8M0)
        code = encode_e8m0(b, x, saturate);
    else
        code = build_with(b, OP_AND, build_cast(b, x, TJ_UINT8), (1 << dtype_bits(dtype)) - 1);
    return build(b, OP_BITCAST, VALUES(build_cast(b, code, TJ_UINT8)), &(Attrs){.dtype = dtype});
}

static bool decompose_recode(Builder *b, const Node *node, Value **results) {
    tj_dtype dtype = node->attrs->dtype;
    Value *x = node->inputs[0];
    Value *y = dtype == TJ_FLOAT32 ? decode(b, x) : encode(b, x, dtype, node->attrs->mode != MODE_NONE);
    return give_results(b, node, VALUES(y), results);
}

const OpRules recode_rules = {infer_recode, decompose_recode};
