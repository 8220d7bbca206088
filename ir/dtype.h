/* What is known of each element type, and reading and writing single elements. */
#pragma once

#include <tracejit/base.h>

enum { DTYPE_END = TJ_COMPLEX128 + 1 };

typedef enum DtypeClass {
    DTYPE_FLOAT = 1,
    DTYPE_SIGNED = 2,
    DTYPE_UNSIGNED = 4,
    DTYPE_BOOL = 8,
    DTYPE_STORAGE = 16, /* the element's code in the low bits of a byte, the other bits zero */
    DTYPE_COMPLEX = 32, /* ir/complex.h says where a graph may have these */
    DTYPE_DIFFERENTIABLE = DTYPE_FLOAT | DTYPE_COMPLEX,
    DTYPE_INTEGER = DTYPE_SIGNED | DTYPE_UNSIGNED,
    DTYPE_NUMBER = DTYPE_FLOAT | DTYPE_INTEGER,
    DTYPE_COMPUTABLE = DTYPE_NUMBER | DTYPE_BOOL,
    DTYPE_ANY = DTYPE_COMPUTABLE | DTYPE_STORAGE | DTYPE_COMPLEX,
} DtypeClass;

/* Whether `dtype` is in one of the classes; false for what is not a dtype. */
bool dtype_is(tj_dtype dtype, unsigned classes);
/* "f32", as the text format spells it. */
const char *dtype_short_name(tj_dtype dtype);
/* Bits of information: 4 for int4, which takes a byte. */
int dtype_bits(tj_dtype dtype);
/* Of a computable dtype: it holds every whole number of that many bits. */
int dtype_significant_bits(tj_dtype dtype);
/* float32 for the half-precision types, otherwise `dtype`: what arithmetic on it is done in. */
tj_dtype dtype_widened(tj_dtype dtype);
/* float32 for complex64 and float64 for complex128. Any other dtype stays. */
tj_dtype dtype_of_parts(tj_dtype dtype);
/* complex128 for float64, and otherwise complex64. */
tj_dtype dtype_with_parts(tj_dtype dtype);
/* PyTorch's promotion of two computable or complex dtypes. */
tj_dtype dtype_promote(tj_dtype a, tj_dtype b);

float float16_to_float(uint16_t bits);
float bfloat16_to_float(uint16_t bits);
/* Both round once, to the nearest, ties to even. */
uint16_t float16_from_double(double number);
uint16_t bfloat16_from_double(double number);

/* Elements of a computable or complex dtype, converted as the `cast` op converts them. uint64 travels through
 * int64_t as its bits. */
double element_to_double(tj_dtype dtype, const void *data, int64_t index);
int64_t element_to_int(tj_dtype dtype, const void *data, int64_t index);
void element_from_double(tj_dtype dtype, void *data, int64_t index, double number);
void element_from_int(tj_dtype dtype, void *data, int64_t index, int64_t number);
