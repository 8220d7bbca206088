/* Weights that are quantized in blocks, each with a scale of its own. */
#pragma once

#include "ir/compose.h"

/* The fields of 2, 4 or 8 bits in uint8 bytes, as uint8, along the last axis. */
Value *build_unpacked_fields(Builder *b, Value *bytes, int bits, bool high_first);
/* A parameter with an item for each block along the axis, as one with an item for each of `extent` places.
 * The last block may be short. */
Value *build_for_each_in_block(Builder *b, Value *parameter, int axis, Dim block, Dim extent);

/* The float32 x, with each block of its last axis rounded to 127 steps on either side of zero. The blocks
 * must be whole. Its gradient is x's. */
Value *build_rounded_blocks(Builder *b, Value *x, Dim block);

/* The values of 4-bit codes in bitsandbytes. */
typedef enum Codebook { CODEBOOK_FLOAT4, CODEBOOK_NORMAL_FLOAT4 } Codebook;

/* float32, for codes from 0 to 15. */
Value *build_decoded(Builder *b, Value *codes, Codebook codebook);
