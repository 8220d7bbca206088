/* The left operand of a matmul, where the graph has quantized it: each element is an int8 code times a scale
 * that is the same along a block of the depth. */
#pragma once

#include "jit/lower/operands.h"

typedef struct BlockActivations {
    Lowering *l;
    const Value *value;
    int64_t block; /* divides the depth */
    /* Once they are prepared. The last two are float32, for each block of each row. */
    Operand codes;
    Storage scales, sums;
} BlockActivations;

/* Whether it is such an operand. Its blocks are taken to be no longer than `longest`, a power of two. */
bool block_activations_find(Lowering *l, const Value *value, int64_t longest, BlockActivations *activations);
/* Gives `owner` the feeders that lay it out. */
bool block_activations_prepare(BlockActivations *activations, Fused *owner);

Expr *block_activations_code(const BlockActivations *activations, Fused *reader, const Dim *index);
/* From `scales` or `sums`, for the block that holds this element. */
Expr *block_activations_read(const BlockActivations *activations, Kernel *k, const Storage *table,
                             const Dim *index);
