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
    tj_dtype dtype = inference->attrs->dtype ? inference->attrs->dtype : x->dtype;
    if (inference->attrs->dtype && (dtype != TJ_FLOAT32 || dtype_widened(x->dtype) != dtype))
        return infer_fail(inference, "a product of %s cannot be %s", tj_dtype_name(x->dtype),
                          tj_dtype_name(dtype));
    Type *result = &inference->results[0];
    *result = type_make(dtype, (Dims){x->dims, x->rank - 2});
    if (!infer_broadcast(inference, result, (Dims){y->dims, y->rank - 2})) return false;
    result->dims[result->rank++] = x->dims[x->rank - 2];
    result->dims[result->rank++] = y->dims[y->rank - 1];
    return true;
}

static bool matmul_gradient(Backward *backward) {
    Builder *b = backward->b;
    Value *x = backward->node->inputs[0], *y = backward->node->inputs[1];
    Value *g = build_cast(b, backward->result_gradients[0], dtype_of(x));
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

static bool decompose_linear(Builder *b, const Node *node, Value **results) {
    bool one_row = rank_of(node->inputs[0]) == 1;
    Value *rows = one_row ? build_unsqueeze(b, node->inputs[0], 0) : node->inputs[0];
    Value *product = build_wide_matmul(b, rows, build_swap_axes(b, node->inputs[1], 0, 1));
    Value *y = build_add_present(b, product, build_widened(b, node_input(node, 2)));
    return give_results(b, node, VALUES(one_row ? build_squeeze(b, y, 0) : y), results);
}

static bool linear_gradient(Backward *backward) {
    Builder *b = backward->b;
    Value *g = backward->result_gradients[0];
    Value *for_x = backward->wanted[0] ? build_matmul(b, g, backward->node->inputs[1]) : NULL;
    Value *for_weight = backward->wanted[1] ? build_outer_sum(b, g, backward->node->inputs[0]) : NULL;
    return give_gradients(backward, VALUES(for_x, for_weight, g));
}

const OpRules linear_rules = {infer_linear, decompose_linear, linear_gradient};
