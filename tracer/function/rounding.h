/* Rounding a weight to half precision, or to integer codes with a scale for each block. */
#pragma once

#include "ir/array.h"

enum { QUANTIZED_BLOCK = 32, INT4_BIAS = 8 };

/* For integers a weight counts as a matrix: its first axis gives the rows, and the others the depth. */
typedef struct WeightFormat {
    tj_dtype dtype;     /* TJ_DTYPE_DEFAULT if it stays as it is */
    bool is_transposed; /* its first axis is the depth instead */
} WeightFormat;

/* Half precision has codes of the weight's shape, and no scales. Otherwise the codes are int8 [rows, depth],
 * or uint8 [rows, ceil(depth / 2)] with two biased nibbles each, the low one first; and the scales are
 * bfloat16 [rows, blocks]. */
typedef struct RoundedWeight {
    Array *codes, *scales;
} RoundedWeight;

/* Gives no codes, and no error, if the format cannot hold some element. It gives back the pages that it reads
 * from a file. */
RoundedWeight round_weight(Env *env, const Array *weight, WeightFormat format);
void rounded_weight_release(RoundedWeight rounded);
