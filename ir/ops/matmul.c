/* Matrix products: matmul and linear. */
#include "ir/ops/formula.h"
#include "ir/ops/infer.h"

static bool infer_matmul(Inference *inference) {
    const Type *x = inference->inputs[0], *y = inference->inputs[1];
    if (!infer_one_dtype(inference, 0, DTYPE_NUMBER) ||
        !infer_rank(inference, "operand", x, 2, TJ_MAX_RANK) ||
        !infer_rank(inference, "operand", y, 2, TJ_MAX_RANK) ||
        !REQUIRE(inference, x->dims[x->rank - 1], EQUAL, y->dims[y->rank - 2],
                 "%s cannot be multiplied by %s", SHAPE_TEXT(x), SHAPE_TEXT(y)))
        return false;
    Type *result = &inference->results[0];
    *result = type_make(x->dtype, (Dims){x->dims, x->rank - 2});
    if (!infer_broadcast(inference, result, (Dims){y->dims, y->rank - 2})) return false;
    result->dims[result->rank++] = x->dims[x->rank - 2];
    result->dims[result->rank++] = y->dims[y->rank - 1];
    return true;
}

static bool matmul_gradient(Backward *backward) {
    Builder *b = backward->b;
    Value *x = backward->node->inputs[0], *y = backward->node->inputs[1], *g = backward->result_gradients[0];
    if (backward->wanted[0]) backward->input_gradients[0] = build_matmul(b, g, build_swap_axes(b, y, -1, -2));
    if (backward->wanted[1])
        backward->input_gradients[1] =
            rank_of(y) == 2 ? build_outer_sum(b, x, g) : build_matmul(b, build_swap_axes(b, x, -1, -2), g);
    return builder_ok(b);
}

const OpRules matmul_rules = {infer_matmul, NULL, matmul_gradient};

static bool infer_linear(Inference *inference) {
    const Type *x = inference->inputs[0], *weight = inference->inputs[1];
    if (!infer_one_dtype(inference, 0, DTYPE_NUMBER) || !infer_rank(inference, "input", x, 1, TJ_MAX_RANK) ||
        !infer_rank(inference, "weight", weight, 2, 2))
        return false;
    inference->results[0] = *x;
    inference->results[0].dims[x->rank - 1] = weight->dims[0];
    return REQUIRE(inference, x->dims[x->rank - 1], EQUAL, weight->dims[1],
                   "input %s does not match weight %s", SHAPE_TEXT(x), SHAPE_TEXT(weight)) &&
           infer_vector(inference, "the bias", 2, weight->dims[0]);
}

/* Half precision is not widened here, so that the product can run on hardware for it. The product is
 * therefore rounded before the bias is added. */
static bool decompose_linear(Builder *b, const Node *node, Value **results) {
    Value *product = build_matmul(b, node->inputs[0], build_swap_axes(b, node->inputs[1], 0, 1));
    return give_results(b, node, VALUES(build_add_present(b, product, node_input(node, 2))), results);
}

static bool linear_gradient(Backward *backward) {
    Builder *b = backward->b;
    Value *g = backward->result_gradients[0];
    Value *for_x = backward->wanted[0] ? build_matmul(b, g, backward->node->inputs[1]) : NULL;
    Value *for_weight = backward->wanted[1] ? build_outer_sum(b, g, backward->node->inputs[0]) : NULL;
    return give_gradients(backward, VALUES(for_x, for_weight, g));
}

const OpRules linear_rules = {infer_linear, decompose_linear, linear_gradient};
