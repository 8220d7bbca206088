/* A constant matrix that reaches a product through a widening, and its panels, which stay narrow. Each
 * element is a half-precision number, or (code - zero) * scale, where the zero point and the scale may be
 * absent and are the same along a block of the depth. */
#pragma once

#include "jit/cpu/gemm.h"

enum { NARROW_GROUP = 8 /* steps of the depth whose 4-bit codes share a word */ };

/* The layout depends on the weight and the machine alone, so all variants of a program share one packing. */
typedef struct NarrowWeight {
    Lowering *l;
    const Value *value;
    bool is_filters; /* of a convolution: the columns are its first axis, and the depth all the others */
    int64_t depth, block;
    Cut columns; /* into panels */
    int bits;
    bool is_biased;
    bool is_for_dots;               /* set before it is packed: nibbles that only narrow_nibbles reads */
    tj_dtype half;                  /* of the elements, if they are only cast; otherwise TJ_DTYPE_DEFAULT */
    Buffer *codes, *zeros, *scales; /* once packed; the last two only if the weight has them */
} NarrowWeight;

typedef struct NarrowPlace {
    Dim panel, column; /* the column within that panel */
    Dim block, group;  /* the group of the depth within that block */
    Dim step;          /* within that group; an unrolled axis decides it */
} NarrowPlace;

/* Whether the right operand of a matmul or a conv is such a weight, and large enough to be worth it. */
bool narrow_weight_find(Lowering *l, const Node *product, NarrowWeight *weight);
/* Gives `owner` the feeders that pack it. */
bool narrow_weight_pack(NarrowWeight *weight, Fused *owner);

/* Adds the loop over blocks to one nest, and the axes within a block to another, which may be the same. The
 * last group may hang over the end of the depth. Returns the place along the depth. */
Dim narrow_span_depth(const NarrowWeight *weight, Kernel *k, Nest *blocks, Nest *within, NarrowPlace *at);
/* Where its codes lie. */
GemmUpcoming narrow_panel(const NarrowWeight *weight, Dim panel);
/* As float32. It comes with hints for what lies further on, as a factor does. */
Expr *narrow_element(const NarrowWeight *weight, Kernel *k, const NarrowPlace *at);
/* `x` times the scale of the block. */
Expr *narrow_scaled(const NarrowWeight *weight, Kernel *k, const NarrowPlace *at, Expr *x);
/* The element, but for a scale that is the same along its block. If the weight has scales, that is up to
 * 2^31. */
Expr *narrow_factor(const NarrowWeight *weight, Kernel *k, const NarrowPlace *at);
/* Applies that scale to a sum of products with the block's factors. */
Expr *narrow_scale_sum(const NarrowWeight *weight, Kernel *k, const NarrowPlace *at, Expr *sum);
/* A word for EXPR_DOT: the unsigned codes of four steps, from a multiple of four on. */
Expr *narrow_nibbles(const NarrowWeight *weight, Kernel *k, const NarrowPlace *at);
/* Which of those stands for zero, as float32. */
Expr *narrow_nibbles_zero(const NarrowWeight *weight, Kernel *k, const NarrowPlace *at);
