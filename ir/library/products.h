/* Products of matrices, beyond matmul and linear. */
#pragma once

#include "ir/compose.h"

/* alpha * (x @ y) + beta * addend. The addend may be absent, and broadcasts to the product. The factors are
 * scalars, and each multiplies in its own dtype. As in BLAS, a term whose factor is zero counts for nothing,
 * even if it is NaN. */
Value *build_added_product(Builder *b, Value *x, Value *y, Value *addend, Value *alpha, Value *beta);
/* (x [..., I], y [..., J], weight [O, I, J], bias [O], which may be absent) */
Value *build_bilinear(Builder *b, Value *x, Value *y, Value *weight, Value *bias);
/* Of the matrices in the last two axes. */
Value *build_determinant(Builder *b, Value *x);
/* The same, but its gradient is the cofactors at a singular matrix too, where PyTorch's is zero. */
Value *build_smooth_determinant(Builder *b, Value *x);

/* ---- einsum.c */

typedef struct EinsumOptions {
    /* Whether a dynamic extent is a 1 that broadcasts to `other`. The caller guards its answer. Without this
     * function, only the constant 1 broadcasts. */
    bool (*stretches)(void *user, Dim extent, Dim other);
    void *user;
    bool int64_sums; /* as in PyTorch, integers become int64 where one operand is summed by itself */
} EinsumOptions;

/* As NumPy's and PyTorch's: labels may repeat in a term, "..." stands for any axes, and an extent of 1
 * broadcasts, also in a label that is summed. The operands have one dtype. */
Value *build_einsum(Builder *b, const char *equation, Values operands, EinsumOptions options);
