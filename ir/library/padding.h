/* Padding by amounts that may be negative, which cut. */
#pragma once

#include "ir/compose.h"

/* In the order of tj_pad_mode. */
typedef enum PadMode { PAD_CONSTANT, PAD_REFLECT, PAD_EDGE, PAD_WRAP } PadMode;

/* What happens at one end of an axis. Neither is negative, and one is zero. */
typedef struct PadAmount {
    Dim added, cut;
} PadAmount;

PadAmount pad_amount(Builder *b, Dim amount);

typedef struct Padding {
    PadMode mode;
    PadAmount before[TJ_MAX_RANK], after[TJ_MAX_RANK];
    Value *fill; /* a scalar for PAD_CONSTANT, or NULL for zeros */
    bool
        single_pass; /* PyTorch's limit, which ONNX lacks: a reflection or a wrap passes over the data once */
} Padding;

/* Takes PyTorch's limit, and the amounts from its list: pairs of (before, after), starting from the last
 * axis. */
bool padding_from_pairs(Builder *b, Padding *padding, const Value *x, Dims pairs);

/* A reflection and an edge come from the whole axis, also from what the other end cuts off. A wrap goes round
 * what is left. */
Value *build_pad(Builder *b, Value *x, const Padding *padding);
