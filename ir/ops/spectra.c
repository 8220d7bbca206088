/* Symmetric eigenvalues and singular values. They are found by iteration, so they have no decomposition. */
#include "ir/ops/matrices.h"

static bool infer_spectrum(Inference *inference) {
    bool is_svd = inference->op == OP_SVD;
    if (!infer_matrices(inference, !is_svd) || !infer_mode(inference, MODES(MODE_VALUES))) return false;
    Type *results = inference->results;
    results[0] = diagonal_type(inference, TJ_FLOAT64);
    if (inference->attrs->mode) return true;
    int rank = inference->inputs[0]->rank;
    results[1] = results[2] = *inference->inputs[0];
    results[1].dims[rank - 1] = results[2].dims[rank - 2] = results[0].dims[rank - 2];
    inference->result_count = is_svd ? 3 : 2;
    return true;
}

/* The node, or one like it that has the vectors too. */
static const Node *with_vectors(const Backward *backward) {
    const Node *node = backward->node;
    return node->attrs->mode ? build_node(backward->b, node->op, node_inputs(node), NULL) : node;
}

static Value *gradient_or_null(const Backward *backward, int result) {
    return result < backward->node->result_count ? backward->result_gradients[result] : NULL;
}

/* (x - x')[i, j] / (values[j] - values[i]), or with `op` add, over their sum; zero on the diagonal. Where
 * nothing depends on how two vectors turn in their plane, they may belong to equal values. */
static Value *turning(Builder *b, Value *x, Value *values, Op op) {
    Value *skew = build_sub(b, x, build_transposed(b, x)), *row = build_unsqueeze(b, values, -2);
    Value *gaps = build_binary(b, op, row, build_unsqueeze(b, values, -1));
    Value *no_gap = build_with(b, OP_EQUAL, gaps, 0);
    Value *is_idle = build_binary(b, OP_AND, no_gap, build_with(b, OP_EQUAL, skew, 0));
    is_idle = build_binary(b, OP_OR, is_idle, build_row_is(b, OP_EQUAL, x));
    return build_div(b, skew, build_select(b, is_idle, build_like(b, x, 1), gaps));
}

/* vectors diag(the values' gradient), or NULL. */
static Value *weighted(const Backward *backward, Value *vectors) {
    Value *g = backward->result_gradients[0];
    return g ? build_mul(backward->b, vectors, build_unsqueeze(backward->b, g, -2)) : NULL;
}

static bool eigh_gradient(Backward *backward) {
    Builder *b = backward->b;
    const Node *whole = with_vectors(backward);
    if (!whole) return false;
    Value *vectors = whole->results[1], *transposed = build_transposed(b, vectors);
    Value *left = weighted(backward, vectors), *g = gradient_or_null(backward, 1);
    if (g) {
        Value *turn = turning(b, build_matmul(b, transposed, g), whole->results[0], OP_SUB);
        left = build_add_present(b, left, build_matmul(b, vectors, build_with(b, OP_MUL, turn, 0.5)));
    }
    return give_gradients(backward, VALUES(build_matmul(b, left, transposed)));
}

const OpRules eigh_rules = {infer_spectrum, NULL, eigh_gradient};

/* The part of `g` outside the span of the vectors, over the values. There is none if they span the space. */
static Value *leaving(Builder *b, Value *vectors, Value *g, Value *inside, Value *values) {
    Value *is_tall = build_size_comparison(b, dim_of(vectors, -1), RELATION_NOT_EQUAL, dim_of(vectors, -2));
    Value *outside = build_masked(b, is_tall, build_sub(b, g, build_matmul(b, vectors, inside)));
    Value *row = build_unsqueeze(b, values, -2);
    return build_div(b, outside, build_select(b, is_tall, row, build_like(b, row, 1)));
}

static bool svd_gradient(Backward *backward) {
    Builder *b = backward->b;
    const Node *whole = with_vectors(backward);
    if (!whole) return false;
    Value *values = whole->results[0], *u = whole->results[1], *vt = whole->results[2];
    Value *left = weighted(backward, u), *for_u = gradient_or_null(backward, 1),
          *for_vt = gradient_or_null(backward, 2);
    if (!for_u && !for_vt) return give_gradients(backward, VALUES(build_matmul(b, left, vt)));

    Value *v = build_transposed(b, vt), *for_v = for_vt ? build_transposed(b, for_vt) : NULL;
    Value *in_u = for_u ? build_matmul(b, build_transposed(b, u), for_u) : NULL;
    Value *in_v = for_v ? build_matmul(b, vt, for_v) : NULL;
    Value *together = turning(b, build_add_present(b, in_u, in_v), values, OP_SUB);
    Value *opposed = build_add_present(b, in_u, in_v ? build_unary(b, OP_NEG, in_v) : NULL);
    Value *turn = build_with(b, OP_MUL, build_add(b, together, turning(b, opposed, values, OP_ADD)), 0.5);
    left = build_add_present(b, left, build_matmul(b, u, turn));
    if (for_u) left = build_add(b, left, leaving(b, u, for_u, in_u, values));
    Value *for_x = build_matmul(b, left, vt);
    if (for_v)
        for_x =
            build_add(b, for_x, build_matmul(b, u, build_transposed(b, leaving(b, v, for_v, in_v, values))));
    return give_gradients(backward, VALUES(for_x));
}

const OpRules svd_rules = {infer_spectrum, NULL, svd_gradient};
