/* Products of narrow integers. The processor multiplies two pairs of int16 and adds both products into an
 * int32 lane, which is exact. So a step of such a Gemm takes two neighbours along the depth, and an element
 * of its panels is a word that holds two of the right factor's. */
#pragma once

#include "jit/cpu/gemm.h"
#include "jit/lower/contraction.h"

/* If the operands of an int32 product are casts from int16, or the right one from int8, and its depth is
 * even: puts the narrow values in their places. */
bool contraction_take_pairs(Contraction *c);

static inline bool contraction_is_paired(const Contraction *c) {
    return dtype_of(c->left) != dtype_of(c->node->inputs[0]);
}

/* For a Gemm of such operands that is otherwise complete. Its `left` and `right` go on reading single
 * elements. */
void gemm_take_pairs(Gemm *gemm);
/* A word of `dtype` with these halves. */
Expr *pairs_join(Kernel *k, Expr *low, Expr *high, tj_dtype dtype);
/* The word of the panels, and the sum of two products, at a step of the depth. */
Expr *pairs_word(const Gemm *gemm, Site site, const GemmPlace *place);
Expr *pairs_term(const Gemm *gemm, Fused *reader, const GemmPlace *place, Expr *word);
