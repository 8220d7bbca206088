/* ONNX Runtime's operators on weights that are quantized in blocks. */
#include "ir/library/blocks.h"
#include "serialize/onnx/import/operators/shared.h"

#include <limits.h>

static int read_bits(Site *s) {
    int64_t bits = attribute_int(s, "bits", 4);
    if (bits == 2 || bits == 4 || bits == CHAR_BIT) return (int)bits;
    site_refuse(s, "weights of %" PRId64 " bits are not supported; they may have 2, 4 or 8", bits);
    return CHAR_BIT;
}

/* The first `count` along the last axis. The rest only fill its last byte. */
static Value *fields_of(Site *s, Value *bytes, int bits, Dim count) {
    Dim needed = dim_ceil_div(s->arena, count, dim_const(CHAR_BIT / bits));
    require_size(s->b, dim_of(bytes, -1), RELATION_EQUAL, needed,
                 "a packed tensor must have just the bytes for its fields");
    return build_narrow(s->b, build_unpacked_fields(s->b, bytes, bits, false), -1, dim_const(0), count);
}

/* `x` is the first operand as float32, and so is `weight`, with a row for each output. `bias` may be NULL. */
static Value *times_weight(Site *s, Value *x, Value *weight, Value *bias) {
    Value *y = build(s->b, OP_LINEAR, VALUES(x, weight, build_widened(s->b, bias)), NULL);
    return build_cast(s->b, y, dtype_of(operand(s, 0)));
}

/* ---- MatMulNBits */

enum { INPUT_WEIGHT = 1, INPUT_SCALES, INPUT_ZEROS, INPUT_BLOCK_INDICES, INPUT_BIAS };

static Value *zero_points_by_row(Site *s, Dim rows, Dim blocks, int bits) {
    Value *zeros = frozen_operand(s, INPUT_ZEROS);
    if (dtype_of(zeros) != TJ_UINT8) return build_reshape(s->b, zeros, DIMS(rows, blocks));
    Dim bytes = dim_ceil_div(s->arena, blocks, dim_const(CHAR_BIT / bits));
    return fields_of(s, build_reshape(s->b, zeros, DIMS(rows, bytes)), bits, blocks);
}

static Value *by_column(Site *s, Value *parameter, Dim block, Dim depth) {
    if (!has_operand(s, INPUT_BLOCK_INDICES))
        return build_for_each_in_block(s->b, parameter, 1, block, depth);
    Value *indices = build_cast(s->b, frozen_operand(s, INPUT_BLOCK_INDICES), TJ_INT64);
    require_rank(s->b, "g_idx", indices, 1, 1);
    indices = build_narrow(s->b, indices, 0, dim_const(0), depth);
    return build(s->b, OP_TAKE, VALUES(parameter, indices), &(Attrs){.axis = 1, .no_wrap = true});
}

/* The file may allow int8 activations. That is taken up where it makes the product faster, and where ONNX
 * Runtime does so too, which is not with zero points that are floats. */
static Value *activations_of(Site *s, int bits, Dim block, Dim depth) {
    enum { ACCURACY_OF_INT8 = 4, LEAST_BLOCK = 16 };
    Value *x = build_widened(s->b, operand(s, 0));
    bool has_whole_zeros = !has_operand(s, INPUT_ZEROS) || dtype_of(operand(s, INPUT_ZEROS)) == TJ_UINT8;
    bool has_whole_blocks = !has_operand(s, INPUT_BLOCK_INDICES) && block.constant >= LEAST_BLOCK &&
                            depth.constant % block.constant == 0 && dim_equal(dim_of(x, -1), depth) &&
                            rank_of(x) < TJ_MAX_RANK;
    bool rounds = attribute_int(s, "accuracy_level", 0) == ACCURACY_OF_INT8 && bits == 4 &&
                  dtype_of(x) == TJ_FLOAT32 && has_whole_zeros && has_whole_blocks;
    return rounds ? build_rounded_blocks(s->b, x, block) : x;
}

Value *translate_mat_mul_n_bits(Site *s) {
    Builder *b = s->b;
    int bits = read_bits(s);
    Dim rows = dim_const(attribute_count(s, "N")), depth = dim_const(attribute_count(s, "K"));
    Dim block = dim_const(attribute_count(s, "block_size")), blocks = dim_ceil_div(s->arena, depth, block);
    Dim padded = dim_mul(s->arena, blocks, block);
    Dim row_bytes = dim_div(s->arena, padded, dim_const(CHAR_BIT / bits));
    Value *codes =
        fields_of(s, build_reshape(b, operand(s, INPUT_WEIGHT), DIMS(rows, row_bytes)), bits, padded);
    Value *scales = build_reshape(b, required_frozen_operand(s, INPUT_SCALES), DIMS(rows, blocks));
    Value *zeros = has_operand(s, INPUT_ZEROS)
                       ? by_column(s, zero_points_by_row(s, rows, blocks, bits), block, depth)
                       : build_int(b, TJ_UINT8, 1 << (bits - 1));
    scales = by_column(s, scales, block, depth);
    Value *weight =
        build_dequantize(b, build_narrow(b, codes, 1, dim_const(0), depth), scales, zeros, TJ_FLOAT32);
    return times_weight(s, activations_of(s, bits, block, depth), weight, optional_operand(s, INPUT_BIAS));
}

/* ---- MatMulBnb4, whose blocks run through the flattened weight. */

Value *translate_mat_mul_bnb4(Site *s) {
    Builder *b = s->b;
    Dim rows = dim_const(attribute_count(s, "N")), depth = dim_const(attribute_count(s, "K"));
    Dim count = dim_mul(s->arena, rows, depth), block = dim_const(attribute_count(s, "block_size"));
    int64_t type = attribute_int(s, "quant_type", -1);
    if (!site_require(s, type == CODEBOOK_FLOAT4 || type == CODEBOOK_NORMAL_FLOAT4,
                      "quant_type must be 0 or 1"))
        return NULL;
    Value *codes = build_unpacked_fields(b, build_flatten(b, operand(s, 1)), 4, true);
    Value *values = build_decoded(b, build_narrow(b, codes, 0, dim_const(0), count), (Codebook)type);
    Value *scales = build_cast(b, build_flatten(b, required_frozen_operand(s, 2)), TJ_FLOAT32);
    Value *weight = build_mul(b, values, build_for_each_in_block(b, scales, 0, block, count));
    weight = build_reshape(b, weight, DIMS(rows, depth));
    return times_weight(s, build_widened(b, operand(s, 0)),
                        attribute_int(s, "transB", 1) ? weight : build_swap_axes(b, weight, 0, 1), NULL);
}

/* ---- GatherBlockQuantized. It gathers before it dequantizes, so the table stays narrow. */

typedef struct Lookup {
    Value *indices;
    int axis, block_axis;
    Dim block, extent; /* along the axis of the blocks */
} Lookup;

static Value *looked_up(Site *s, const Lookup *lookup, Value *parameter) {
    parameter = build_for_each_in_block(s->b, parameter, lookup->block_axis, lookup->block, lookup->extent);
    return build_take(s->b, parameter, lookup->indices, lookup->axis);
}

Value *translate_gather_block_quantized(Site *s) {
    Builder *b = s->b;
    Value *table = operand(s, 0), *scales = required_frozen_operand(s, 2), *zeros = frozen_operand(s, 3);
    int rank = rank_of(table), bits = read_bits(s);
    if (!require_rank(b, "the table", table, 2, TJ_MAX_RANK - 1) ||
        !require_rank(b, "the tensor of scales", scales, rank, rank))
        return NULL;
    Lookup lookup = {operand(s, 1), attribute_axis(s, "gather_axis", 0, rank),
                     attribute_axis(s, "quantize_axis", 1, rank),
                     dim_const(find_attribute(s, "block_size") ? attribute_count(s, "block_size") : 128)};
    lookup.extent = dim_of(table, lookup.block_axis);
    Value *codes = build_take(b, table, lookup.indices, lookup.axis);
    bool is_packed = dtype_of(table) == TJ_UINT8;
    if (is_packed) {
        site_require(s, lookup.axis == 0 && lookup.block_axis == rank - 1,
                     "a uint8 table is gathered along its first axis, and has its blocks along its last");
        codes = build_unpacked_fields(b, codes, bits, false);
        lookup.extent = dim_of(codes, -1);
        if (zeros) zeros = fields_of(s, zeros, bits, dim_of(scales, -1));
    }
    if (zeros && require_shape(b, "the tensor of zero points", zeros, dims_of(scales)))
        zeros = looked_up(s, &lookup, zeros);
    else if (is_packed)
        zeros = build_int(b, TJ_UINT8, 1 << (bits - 1));
    return build_dequantize(b, codes, looked_up(s, &lookup, scales), zeros, dtype_of(scales));
}
