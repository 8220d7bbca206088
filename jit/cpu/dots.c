/* The operands and terms of a Gemm that takes several steps of its depth at once. */
#include "jit/cpu/dots.h"

#include "ir/passes/integer_products.h"

/* With no more rows, fetching the panels takes longer than widening them in registers. */
enum { MOST_ROWS_FOR_BYTES = 64 };

static int count_terms(const Contraction *c, const Value *left, const Value *right) {
    if (dtype_of(left) == TJ_INT16)
        return dtype_of(right) == TJ_INT16 || dtype_of(right) == TJ_INT8 ? DOT_OF_PAIRS : 0;
    PassOptions options = lower_pass_options(c->l->target, false);
    return dtype_of(right) == TJ_INT8 && dtype_of(left) == byte_product_dtype(&options, right) ? DOT_OF_BYTES
                                                                                               : 0;
}

bool contraction_take_dots(Contraction *c) {
    const Node *left = made_by(c->left, OP_CAST), *right = made_by(c->right, OP_CAST);
    if ((c->node->op != OP_MATMUL && c->node->op != OP_CONV) || dtype_of(c->left) != TJ_INT32 || !left ||
        !right)
        return false;
    int terms = count_terms(c, left->inputs[0], right->inputs[0]);
    Dim depth = c->spatial ? c->channels : c->left_shape.at[c->left_shape.count - 1];
    if (!terms || !dim_is(dim_mod(c->l->arena, depth, dim_const(terms)), 0)) return false;
    c->left = left->inputs[0];
    c->right = right->inputs[0];
    return true;
}

int contraction_dot_terms(const Contraction *c) {
    if (dtype_of(c->left) == dtype_of(c->node->inputs[0])) return 0;
    return dtype_of(c->left) == TJ_INT16 ? DOT_OF_PAIRS : DOT_OF_BYTES;
}

void gemm_take_dots(Gemm *gemm, const Contraction *c) {
    Arena *arena = gemm->l->arena;
    int terms = contraction_dot_terms(c);
    Dim *depth = terms ? arena_copy(arena, gemm->depth.at, (size_t)gemm->depth.count, sizeof *depth) : NULL;
    if (!depth) return;
    depth[gemm->depth.count - 1] = dim_div(arena, depth[gemm->depth.count - 1], dim_const(terms));
    gemm->depth.at = depth;
    gemm->dot_terms = terms;
    /* Variants share one packing, which then has to suit the one with a single row. */
    bool has_pairs_of_bytes =
        terms == DOT_OF_PAIRS && dtype_of(gemm->right_value) == TJ_INT8 &&
        (gemm->l->target->shares_packings || typical_size(gemm->rows) <= MOST_ROWS_FOR_BYTES);
    gemm->dtype = has_pairs_of_bytes ? TJ_INT16 : TJ_INT32;
}

static GemmPlace place_of_term(const Gemm *gemm, const GemmPlace *step, int term) {
    GemmPlace place = *step;
    Dim *depth = &place.depth[gemm->depth.count - 1];
    *depth = dim_offset(gemm->l->arena, dim_scale(gemm->l->arena, *depth, gemm->dot_terms), term);
    return place;
}

Expr *dots_join(Kernel *k, Expr *const *parts, int count, tj_dtype dtype) {
    int bits = dtype_bits(dtype) / count;
    Expr *word = expr_cast(k, parts[count - 1], dtype);
    for (int i = count - 2; i >= 0; i--)
        word = expr_binary(k, OP_OR, expr_with(k, OP_SHIFT_LEFT, word, bits),
                           expr_with(k, OP_AND, expr_cast(k, parts[i], dtype), (1 << bits) - 1));
    return word;
}

Expr *dots_word(const Gemm *gemm, Site site, const GemmPlace *place) {
    Expr *parts[DOT_OF_BYTES] = {0};
    for (int i = 0; i < gemm->dot_terms; i++) {
        GemmPlace at = place_of_term(gemm, place, i);
        parts[i] = gemm->right(gemm, site, &at);
    }
    return dots_join(site.fused->k, parts, gemm->dot_terms, gemm->dtype);
}

Expr *dots_term(const Gemm *gemm, Fused *reader, const GemmPlace *place, Expr *word) {
    Expr *operands[DOT_OF_BYTES + 1] = {word};
    for (int i = 0; i < gemm->dot_terms; i++) {
        GemmPlace at = place_of_term(gemm, place, i);
        operands[i + 1] = gemm->left(gemm, reader, &at);
    }
    return expr_dot(reader->k, operands, gemm->dot_terms + 1);
}
