#include "ir/library/blocks.h"

#include "ir/library/checks.h"
#include "ir/library/quantization.h"
#include "ir/library/shapes.h"

#include <limits.h>

Value *build_unpacked_fields(Builder *b, Value *bytes, int bits, bool high_first) {
    if (!require(b, dtype_of(bytes) == TJ_UINT8, "packed fields must be uint8, not %s",
                 tj_dtype_name(dtype_of(bytes))) ||
        !require_rank(b, "a tensor of packed fields", bytes, 1, TJ_MAX_RANK - 1))
        return NULL;
    if (bits == CHAR_BIT) return bytes;
    int rank = rank_of(bytes);
    Value *shifts = build_with(b, OP_MUL, build_iota(b, dim_const(CHAR_BIT / bits)), bits);
    if (high_first) shifts = build_flip(b, shifts, 0);
    Value *shifted =
        build_binary(b, OP_SHIFT_RIGHT, build_unsqueeze(b, bytes, rank), build_cast(b, shifts, TJ_UINT8));
    return build_merge_axes(b, build_with(b, OP_AND, shifted, (1 << bits) - 1), rank - 1, rank + 1);
}

Value *build_for_each_in_block(Builder *b, Value *parameter, int axis, Dim block, Dim extent) {
    require_size(b, dim_of(parameter, axis), RELATION_EQUAL, dim_ceil_div(builder_arena(b), extent, block),
                 "there must be a scale for each block");
    return build_narrow(b, build_repeat_each(b, parameter, axis, block), axis, dim_const(0), extent);
}

Value *build_rounded_blocks(Builder *b, Value *x, Dim block) {
    if (!require_rank(b, "a tensor that is rounded in blocks", x, 1, TJ_MAX_RANK - 1)) return NULL;
    int last = rank_of(x);
    Value *blocks = build_split_axis(b, x, last - 1, dim_div(builder_arena(b), dim_of(x, -1), block));
    Value *greatest = build_reduce(b, OP_REDUCE_MAX, build_unary(b, OP_ABS, blocks), INTS(last), true);
    Value *scales = build_with(b, OP_DIV, greatest, INT8_MAX);
    Value *codes = build_round_into(b, build_div(b, blocks, scales), TJ_INT8);
    Value *rounded = build_reshape(b, build_dequantize(b, codes, scales, NULL, TJ_FLOAT32), dims_of(x));
    return build_binary(b, OP_STRAIGHT_THROUGH, rounded, x);
}

enum { CODE_BITS = 4, CODES = 1 << CODE_BITS };

static const float codebooks[][CODES] = {
    [CODEBOOK_FLOAT4] = {0, 1.0F / 192, 2.0F / 3, 1, 1.0F / 3, 0.5F, 1.0F / 6, 0.25F, -0.0F, -1.0F / 192,
                         -2.0F / 3, -1, -1.0F / 3, -0.5F, -1.0F / 6, -0.25F},
    /* Quantiles of the normal distribution. */
    [CODEBOOK_NORMAL_FLOAT4] = {-1, -0.69619280F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F,
                                -0.091050036F, 0, 0.079580300F, 0.16093020F, 0.24611230F, 0.33791524F,
                                0.44070983F, 0.56261700F, 0.72295684F, 1},
};

/* A tree of selects, since a lookup could fail, and so would not be done once with the packing of weights. */
static Value *chosen_by_low_bits(Builder *b, Value *codes, const float *values, int bits) {
    if (bits == 0) return build_scalar(b, TJ_FLOAT32, values[0]);
    int half = 1 << (bits - 1);
    Value *is_upper = build_with(b, OP_NOT_EQUAL, build_with(b, OP_AND, codes, half), 0);
    Value *lower = chosen_by_low_bits(b, codes, values, bits - 1);
    return build_select(b, is_upper, chosen_by_low_bits(b, codes, values + half, bits - 1), lower);
}

Value *build_decoded(Builder *b, Value *codes, Codebook codebook) {
    return chosen_by_low_bits(b, codes, codebooks[codebook], CODE_BITS);
}
