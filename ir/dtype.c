/* The table of element types, and conversions of single elements. */
#include "ir/dtype.h"

#include <math.h>
#include <string.h>

typedef struct DtypeInfo {
    const char *name, *short_name;
    int bits;
    DtypeClass kind;
} DtypeInfo;

static const DtypeInfo dtypes[DTYPE_END] = {
    [TJ_DTYPE_DEFAULT] = {"unknown", "unknown"},
    [TJ_FLOAT32] = {"float32", "f32", 32, DTYPE_FLOAT},
    [TJ_FLOAT64] = {"float64", "f64", 64, DTYPE_FLOAT},
    [TJ_FLOAT16] = {"float16", "f16", 16, DTYPE_FLOAT},
    [TJ_BFLOAT16] = {"bfloat16", "bf16", 16, DTYPE_FLOAT},
    [TJ_INT8] = {"int8", "i8", 8, DTYPE_SIGNED},
    [TJ_INT16] = {"int16", "i16", 16, DTYPE_SIGNED},
    [TJ_INT32] = {"int32", "i32", 32, DTYPE_SIGNED},
    [TJ_INT64] = {"int64", "i64", 64, DTYPE_SIGNED},
    [TJ_UINT8] = {"uint8", "u8", 8, DTYPE_UNSIGNED},
    [TJ_UINT16] = {"uint16", "u16", 16, DTYPE_UNSIGNED},
    [TJ_UINT32] = {"uint32", "u32", 32, DTYPE_UNSIGNED},
    [TJ_UINT64] = {"uint64", "u64", 64, DTYPE_UNSIGNED},
    [TJ_BOOL] = {"bool", "bool", 8, DTYPE_BOOL},
    [TJ_FLOAT8_E4M3FN] = {"float8_e4m3fn", "f8e4m3fn", 8, DTYPE_STORAGE},
    [TJ_FLOAT8_E4M3FNUZ] = {"float8_e4m3fnuz", "f8e4m3fnuz", 8, DTYPE_STORAGE},
    [TJ_FLOAT8_E5M2] = {"float8_e5m2", "f8e5m2", 8, DTYPE_STORAGE},
    [TJ_FLOAT8_E5M2FNUZ] = {"float8_e5m2fnuz", "f8e5m2fnuz", 8, DTYPE_STORAGE},
    [TJ_FLOAT8_E8M0] = {"float8_e8m0", "f8e8m0", 8, DTYPE_STORAGE},
    [TJ_FLOAT4_E2M1] = {"float4_e2m1", "f4e2m1", 4, DTYPE_STORAGE},
    [TJ_INT4] = {"int4", "i4", 4, DTYPE_STORAGE},
    [TJ_UINT4] = {"uint4", "u4", 4, DTYPE_STORAGE},
    [TJ_INT2] = {"int2", "i2", 2, DTYPE_STORAGE},
    [TJ_UINT2] = {"uint2", "u2", 2, DTYPE_STORAGE},
    [TJ_COMPLEX64] = {"complex64", "c64", 64, DTYPE_COMPLEX},
    [TJ_COMPLEX128] = {"complex128", "c128", 128, DTYPE_COMPLEX},
};

static const DtypeInfo *info(tj_dtype dtype) {
    return &dtypes[(unsigned)dtype < DTYPE_END ? dtype : TJ_DTYPE_DEFAULT];
}

const char *tj_dtype_name(tj_dtype dtype) {
    return info(dtype)->name;
}

tj_dtype tj_dtype_named(const char *name) {
    for (int i = TJ_FLOAT32; name && i < DTYPE_END; i++)
        if (strcmp(name, dtypes[i].name) == 0 || strcmp(name, dtypes[i].short_name) == 0) return (tj_dtype)i;
    return TJ_DTYPE_DEFAULT;
}

size_t tj_dtype_size(tj_dtype dtype) {
    return (size_t)(info(dtype)->bits + 7) / 8;
}

bool dtype_is(tj_dtype dtype, unsigned classes) {
    return (info(dtype)->kind & classes) != 0;
}

const char *dtype_short_name(tj_dtype dtype) {
    return info(dtype)->short_name;
}

int dtype_bits(tj_dtype dtype) {
    return info(dtype)->bits;
}

int dtype_significant_bits(tj_dtype dtype) {
    switch (dtype) {
    case TJ_FLOAT64: return 53;
    case TJ_FLOAT32: return 24;
    case TJ_FLOAT16: return 11;
    case TJ_BFLOAT16: return 8;
    case TJ_BOOL: return 1;
    default: return dtype_bits(dtype) - dtype_is(dtype, DTYPE_SIGNED);
    }
}

tj_dtype dtype_widened(tj_dtype dtype) {
    return dtype == TJ_FLOAT16 || dtype == TJ_BFLOAT16 ? TJ_FLOAT32 : dtype;
}

tj_dtype dtype_of_parts(tj_dtype dtype) {
    return dtype == TJ_COMPLEX64 ? TJ_FLOAT32 : dtype == TJ_COMPLEX128 ? TJ_FLOAT64 : dtype;
}

tj_dtype dtype_with_parts(tj_dtype dtype) {
    return dtype == TJ_FLOAT64 ? TJ_COMPLEX128 : TJ_COMPLEX64;
}

tj_dtype dtype_promote(tj_dtype a, tj_dtype b) {
    if (dtype_is(a, DTYPE_COMPLEX) || dtype_is(b, DTYPE_COMPLEX))
        return dtype_with_parts(dtype_promote(dtype_of_parts(a), dtype_of_parts(b)));
    if (a == b || b == TJ_BOOL) return a;
    if (a == TJ_BOOL) return b;
    if (dtype_is(a, DTYPE_FLOAT) != dtype_is(b, DTYPE_FLOAT)) return dtype_is(a, DTYPE_FLOAT) ? a : b;
    if (info(a)->kind == info(b)->kind)
        return dtype_bits(a) == dtype_bits(b) ? TJ_FLOAT32 : dtype_bits(a) > dtype_bits(b) ? a : b;
    tj_dtype with_sign = dtype_is(a, DTYPE_SIGNED) ? a : b, without_sign = with_sign == a ? b : a;
    if (dtype_bits(with_sign) > dtype_bits(without_sign)) return with_sign;
    return without_sign == TJ_UINT8 ? TJ_INT16 : without_sign == TJ_UINT16 ? TJ_INT32 : TJ_INT64;
}

static float float_from_bits(uint32_t bits) {
    float number;
    memcpy(&number, &bits, sizeof number);
    return number;
}

float float16_to_float(uint16_t bits) {
    uint32_t sign = (uint32_t)(bits & 0x8000) << 16, exponent = (bits >> 10) & 31, fraction = bits & 1023;
    if (exponent == 0) return (float)fraction * (sign ? -0x1p-24F : 0x1p-24F);
    return float_from_bits(sign | (exponent == 31 ? 255 : exponent + 112) << 23 | fraction << 13);
}

float bfloat16_to_float(uint16_t bits) {
    return float_from_bits((uint32_t)bits << 16);
}

/* Rounds to the 16-bit format that has `fraction_bits`. A carry out of the fraction moves into the exponent,
 * which is also how the largest values become infinite. */
static uint16_t narrow_to_16_bits(double number, int fraction_bits) {
    uint64_t bits;
    memcpy(&bits, &number, sizeof bits);
    int bias = (1 << (14 - fraction_bits)) - 1, exponent = (int)(bits >> 52 & 2047) - 1023 + bias;
    uint64_t sign = bits >> 48 & 0x8000, infinity = (uint64_t)(2 * bias + 1) << fraction_bits;
    if (isnan(number)) return (uint16_t)(sign | infinity | 1U << (fraction_bits - 1));
    if (exponent > 2 * bias) return (uint16_t)(sign | infinity);
    int dropped = 52 - fraction_bits + (exponent < 1 ? 1 - exponent : 0);
    if (dropped > 54) return (uint16_t)sign;
    uint64_t significand = (bits & (((uint64_t)1 << 52) - 1)) | (uint64_t)1 << 52;
    uint64_t rounded =
        (significand + ((uint64_t)1 << (dropped - 1)) - 1 + (significand >> dropped & 1)) >> dropped;
    return (uint16_t)(sign | (rounded + ((uint64_t)(exponent < 1 ? 0 : exponent - 1) << fraction_bits)));
}

uint16_t float16_from_double(double number) {
    return narrow_to_16_bits(number, 10);
}

uint16_t bfloat16_from_double(double number) {
    return narrow_to_16_bits(number, 7);
}

static int64_t saturate_to_int64(double number) {
    if (isnan(number)) return 0;
    return number >= 0x1p63 ? INT64_MAX : number <= -0x1p63 ? INT64_MIN : (int64_t)number;
}

/* Weights in a mapped file need not be aligned. */
#define ELEMENT(Stored, data, index)                                                           \
    (*(Stored *)memcpy(&(Stored){0}, (const char *)(data) + (index) * (int64_t)sizeof(Stored), \
                       sizeof(Stored)))

double element_to_double(tj_dtype dtype, const void *data, int64_t index) {
    switch (dtype) {
    case TJ_FLOAT32: return ELEMENT(float, data, index);
    case TJ_FLOAT64: return ELEMENT(double, data, index);
    case TJ_FLOAT16: return float16_to_float(ELEMENT(uint16_t, data, index));
    case TJ_BFLOAT16: return bfloat16_to_float(ELEMENT(uint16_t, data, index));
    case TJ_COMPLEX64: return ELEMENT(float, data, 2 * index);
    case TJ_COMPLEX128: return ELEMENT(double, data, 2 * index);
    case TJ_UINT64: return (double)ELEMENT(uint64_t, data, index);
    default: return (double)element_to_int(dtype, data, index);
    }
}

int64_t element_to_int(tj_dtype dtype, const void *data, int64_t index) {
    if (dtype_is(dtype, DTYPE_FLOAT | DTYPE_COMPLEX))
        return saturate_to_int64(element_to_double(dtype, data, index));
    switch (dtype) {
    case TJ_INT8: return (ELEMENT(uint8_t, data, index) ^ 0x80) - 0x80;
    case TJ_INT16: return ELEMENT(int16_t, data, index);
    case TJ_INT32: return ELEMENT(int32_t, data, index);
    case TJ_UINT16: return ELEMENT(uint16_t, data, index);
    case TJ_UINT32: return ELEMENT(uint32_t, data, index);
    case TJ_INT64:
    case TJ_UINT64: return ELEMENT(int64_t, data, index);
    case TJ_BOOL: return ELEMENT(uint8_t, data, index) != 0;
    default: return ELEMENT(uint8_t, data, index);
    }
}

void element_from_double(tj_dtype dtype, void *data, int64_t index, double number) {
    switch (dtype) {
    case TJ_FLOAT32: ((float *)data)[index] = (float)number; break;
    case TJ_FLOAT64: ((double *)data)[index] = number; break;
    case TJ_FLOAT16: ((uint16_t *)data)[index] = float16_from_double(number); break;
    case TJ_BFLOAT16: ((uint16_t *)data)[index] = bfloat16_from_double(number); break;
    case TJ_BOOL: ((uint8_t *)data)[index] = number != 0; break;
    case TJ_COMPLEX64:
    case TJ_COMPLEX128:
        element_from_double(dtype_of_parts(dtype), data, 2 * index, number);
        element_from_double(dtype_of_parts(dtype), data, 2 * index + 1, 0);
        break;
    case TJ_UINT64:
        ((uint64_t *)data)[index] = number >= 0x1p64 ? UINT64_MAX : number > 0 ? (uint64_t)number : 0;
        break;
    default: element_from_int(dtype, data, index, saturate_to_int64(number));
    }
}

void element_from_int(tj_dtype dtype, void *data, int64_t index, int64_t number) {
    if (dtype == TJ_FLOAT32)
        ((float *)data)[index] = (float)number; /* through double it would round twice */
    else if (dtype_is(dtype, DTYPE_FLOAT | DTYPE_COMPLEX | DTYPE_BOOL))
        element_from_double(dtype, data, index, (double)number);
    else if (dtype_bits(dtype) == 64)
        ((int64_t *)data)[index] = number;
    else if (dtype_bits(dtype) == 32)
        ((uint32_t *)data)[index] = (uint32_t)number;
    else if (dtype_bits(dtype) == 16)
        ((uint16_t *)data)[index] = (uint16_t)number;
    else
        ((uint8_t *)data)[index] = (uint8_t)number;
}
