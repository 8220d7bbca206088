/* Products of narrow integers. The processor multiplies two pairs of int16, or two sets of four bytes, and
 * adds the products into an int32 lane. So a step of such a Gemm takes that many neighbours along the depth,
 * and an element of its panels is a word that holds as many of the right factor's. */
#pragma once

#include "jit/cpu/gemm.h"
#include "jit/lower/contraction.h"

enum { DOT_OF_PAIRS = 2, DOT_OF_BYTES = 4 };

/* If the operands of an int32 product are casts from dtypes that the processor multiplies exactly, and its
 * depth is a whole number of steps: puts the narrow values in their places. */
bool contraction_take_dots(Contraction *c);
/* The terms in one step after that; otherwise zero. */
int contraction_dot_terms(const Contraction *c);

/* For a Gemm of that contraction that is otherwise complete. Its `left` and `right` go on reading single
 * elements. */
void gemm_take_dots(Gemm *gemm, const Contraction *c);
/* A word of `dtype` with these parts, the lowest first. */
Expr *dots_join(Kernel *k, Expr *const *parts, int count, tj_dtype dtype);
/* The word of the panels, and the sum of its products, at a step of the depth. */
Expr *dots_word(const Gemm *gemm, Site site, const GemmPlace *place);
Expr *dots_term(const Gemm *gemm, Fused *reader, const GemmPlace *place, Expr *word);
