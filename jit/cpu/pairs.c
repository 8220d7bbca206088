/* The operands and terms of a Gemm that takes its depth in pairs. */
#include "jit/cpu/pairs.h"

/* With no more rows, fetching the panels takes longer than widening them in registers. */
enum { MOST_ROWS_FOR_BYTES = 64 };

bool contraction_take_pairs(Contraction *c) {
    const Node *left = made_by(c->left, OP_CAST), *right = made_by(c->right, OP_CAST);
    if ((c->node->op != OP_MATMUL && c->node->op != OP_CONV) || dtype_of(c->left) != TJ_INT32 || !left ||
        !right)
        return false;
    tj_dtype right_dtype = dtype_of(right->inputs[0]);
    Dim depth = c->spatial ? c->channels : c->left_shape.at[c->left_shape.count - 1];
    if (dtype_of(left->inputs[0]) != TJ_INT16 || (right_dtype != TJ_INT16 && right_dtype != TJ_INT8) ||
        !dim_is(dim_mod(c->l->arena, depth, dim_const(2)), 0))
        return false;
    c->left = left->inputs[0];
    c->right = right->inputs[0];
    return true;
}

void gemm_take_pairs(Gemm *gemm) {
    Arena *arena = gemm->l->arena;
    Dim *depth = arena_copy(arena, gemm->depth.at, (size_t)gemm->depth.count, sizeof *depth);
    if (!depth) return;
    depth[gemm->depth.count - 1] = dim_div(arena, depth[gemm->depth.count - 1], dim_const(2));
    gemm->depth.at = depth;
    gemm->paired = true;
    /* Variants share one packing, which then has to suit the one with a single row. */
    bool keeps_bytes = dtype_of(gemm->right_value) == TJ_INT8 &&
                       (gemm->l->target->shares_packings || typical_size(gemm->rows) <= MOST_ROWS_FOR_BYTES);
    gemm->dtype = keeps_bytes ? TJ_INT16 : TJ_INT32;
}

static GemmPlace place_of_element(const Gemm *gemm, const GemmPlace *step, int element) {
    GemmPlace place = *step;
    Dim *depth = &place.depth[gemm->depth.count - 1];
    *depth = dim_offset(gemm->l->arena, dim_scale(gemm->l->arena, *depth, 2), element);
    return place;
}

Expr *pairs_join(Kernel *k, Expr *low, Expr *high, tj_dtype dtype) {
    int bits = dtype_bits(dtype) / 2;
    low = expr_with(k, OP_AND, expr_cast(k, low, dtype), (1 << bits) - 1);
    return expr_binary(k, OP_OR, low, expr_with(k, OP_SHIFT_LEFT, expr_cast(k, high, dtype), bits));
}

Expr *pairs_word(const Gemm *gemm, Site site, const GemmPlace *place) {
    GemmPlace first = place_of_element(gemm, place, 0), second = place_of_element(gemm, place, 1);
    Expr *low = gemm->right(gemm, site, &first);
    return pairs_join(site.fused->k, low, gemm->right(gemm, site, &second), gemm->dtype);
}

Expr *pairs_term(const Gemm *gemm, Fused *reader, const GemmPlace *place, Expr *word) {
    GemmPlace first = place_of_element(gemm, place, 0), second = place_of_element(gemm, place, 1);
    Expr *left = gemm->left(gemm, reader, &first);
    return expr_dot(reader->k, left, gemm->left(gemm, reader, &second), word);
}
