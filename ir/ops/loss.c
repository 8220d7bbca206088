/* The losses that have a gradient rule of their own. */
#include "ir/ops/formula.h"
#include "ir/ops/infer.h"

static bool infer_class_loss(Inference *inference) {
    const Type *x = inference->inputs[0], *target = inference->inputs[1];
    if (!infer_dtype_in(inference, "the input", x->dtype, DTYPE_FLOAT) ||
        !infer_rank(inference, "input", x, 2, TJ_MAX_RANK) ||
        !infer_mode(inference, MODES(MODE_SUM, MODE_MEAN)) ||
        !infer_dtype_is(inference, "the target", target, TJ_INT64))
        return false;
    infer_reduced(inference, INTS(1));
    if (!infer_shape_is(inference, "the target", target, type_dims(&inference->results[0])) ||
        !REQUIRE(inference, dim_const(1), AT_MOST, x->dims[1], "input %s has no classes", SHAPE_TEXT(x)))
        return false;
    if (inference->attrs->mode) inference->results[0] = type_scalar(x->dtype);
    return inference->input_count < 3 ||
           (infer_dtype_is(inference, "the class weight", inference->inputs[2], x->dtype) &&
            infer_vector(inference, "the class weight", 2, x->dims[1]));
}

enum { SCORES, TARGET, CLASS_WEIGHTS };

/* The targets, with an axis of extent 1 in the place of the classes. */
typedef struct Targets {
    Value *counts;  /* whether a target is not ignored */
    Value *classes; /* 0 where it is */
    Value *weights; /* widened; 0 where it is */
} Targets;

static Targets targets_of(Builder *b, const Node *node) {
    Value *target = build_unsqueeze(b, node->inputs[TARGET], 1);
    Targets targets = {
        build_binary(b, OP_NOT_EQUAL, target, build_int(b, TJ_INT64, node->attrs->ignore_index))};
    targets.classes = build_masked(b, targets.counts, target);
    Value *class_weights = build_widened(b, node_input(node, CLASS_WEIGHTS));
    targets.weights = class_weights
                          ? build_masked(b, targets.counts, build_take(b, class_weights, targets.classes, 0))
                          : build_cast(b, targets.counts, dtype_widened(dtype_of(node->inputs[SCORES])));
    return targets;
}

static Value *log_probabilities(Builder *b, const Node *node) {
    Value *x = build_widened(b, node->inputs[SCORES]);
    return node->op == OP_NLL_LOSS ? x : build(b, OP_LOG_SOFTMAX, VALUES(x), &(Attrs){.axis = 1});
}

/* Each target's loss before it is weighted. */
static Value *plain_losses(Builder *b, const Node *node, const Targets *targets) {
    Value *picked =
        build(b, OP_GATHER, VALUES(log_probabilities(b, node), targets->classes), &(Attrs){.axis = 1});
    return build_masked(b, targets->counts, build_unary(b, OP_NEG, picked));
}

/* A gather would take a negative class as counting from the end. */
static void guard_targets(Builder *b, const Node *node) {
    Value *target = node->inputs[TARGET], *class_count = build_size(b, dim_of(node->inputs[SCORES], 1));
    Value *is_class = build_binary(b, OP_AND, build_from(b, OP_LESS_EQUAL, 0, target),
                                   build_binary(b, OP_LESS, target, class_count));
    Value *is_ignored = build_binary(b, OP_EQUAL, target, build_int(b, TJ_INT64, node->attrs->ignore_index));
    build_node(b, OP_GUARD, VALUES(build_binary(b, OP_OR, is_class, is_ignored)),
               &(Attrs){.mode = MODE_ASSERT, .message = "a target is out of range for the classes"});
}

static bool decompose_class_loss(Builder *b, const Node *node, Value **results) {
    guard_targets(b, node);
    Targets targets = targets_of(b, node);
    Value *losses = build_mul(b, plain_losses(b, node, &targets), targets.weights);
    Value *loss =
        node->attrs->mode ? build_reduce_all(b, OP_REDUCE_SUM, losses) : build_squeeze(b, losses, 1);
    if (node->attrs->mode == MODE_MEAN)
        loss = build_div(b, loss, build_reduce_all(b, OP_REDUCE_SUM, targets.weights));
    return give_results(b, node, VALUES(loss), results);
}

/* Comparing with each class takes the place of a scatter, so the gradient is one map. */
static bool class_loss_gradient(Backward *backward) {
    Builder *b = backward->b;
    const Node *node = backward->node;
    Targets targets = targets_of(b, node);
    bool mean = node->attrs->mode == MODE_MEAN;
    Value *x = node->inputs[SCORES], *g = wide_gradient(backward);
    if (!node->attrs->mode) g = build_unsqueeze(b, g, 1);
    if (mean) g = build_div(b, g, build_reduce_all(b, OP_REDUCE_SUM, targets.weights));
    g = build_masked(b, targets.counts, g);

    if (node->input_count > CLASS_WEIGHTS && backward->wanted[CLASS_WEIGHTS]) {
        Value *slopes = plain_losses(b, node, &targets);
        if (mean) slopes = build_sub(b, slopes, wide_result(backward));
        backward->input_gradients[CLASS_WEIGHTS] =
            build_take_gradient(b, node->inputs[CLASS_WEIGHTS], targets.classes, 0, build_mul(b, g, slopes));
    }
    Value *weighted = build_mul(b, g, targets.weights);
    Value *is_target =
        build_binary(b, OP_EQUAL, build_iota_along(b, dim_of(x, 1), 1, rank_of(x)), targets.classes);
    Value *for_x = build_masked(b, is_target, build_unary(b, OP_NEG, weighted));
    if (node->op == OP_CROSS_ENTROPY)
        for_x =
            build_add(b, for_x, build_mul(b, build_unary(b, OP_EXP, log_probabilities(b, node)), weighted));
    return give_gradients(backward, VALUES(for_x));
}

const OpRules nll_loss_rules = {infer_class_loss, decompose_class_loss, class_loss_gradient};
const OpRules cross_entropy_rules = {infer_class_loss, decompose_class_loss, class_loss_gradient};

/* ---- binary_cross_entropy */

static bool decompose_binary_cross_entropy(Builder *b, const Node *node, Value **results) {
    Value *p = build_widened(b, node->inputs[0]), *target = build_widened(b, node->inputs[1]);
    Value *log_yes = build_with(b, OP_MAX, build_unary(b, OP_LOG, p), -100);
    Value *log_no = build_with(b, OP_MAX, build_unary(b, OP_LOG1P, build_unary(b, OP_NEG, p)), -100);
    Value *loss =
        build_sub(b, build_mul(b, build_with(b, OP_SUB, target, 1), log_no), build_mul(b, target, log_yes));
    return give_results(b, node, VALUES(loss), results);
}

/* The floor under the divisor is PyTorch's. It keeps a saturated sigmoid learning. */
static bool binary_cross_entropy_gradient(Backward *backward) {
    Builder *b = backward->b;
    Value *p = wide_input(backward, 0), *target = wide_input(backward, 1), *g = wide_gradient(backward);
    Value *spread = build_with(b, OP_MAX, build_mul(b, p, build_from(b, OP_SUB, 1, p)), 1e-12F);
    Value *for_p = build_div(b, build_mul(b, g, build_sub(b, p, target)), spread);
    Value *for_target = build_unary(b, OP_NEG, build_mul(b, g, build_unary(b, OP_LOGIT, p)));
    return give_gradients(backward, VALUES(for_p, for_target));
}

const OpRules binary_cross_entropy_rules = {infer_float_elementwise, decompose_binary_cross_entropy,
                                            binary_cross_entropy_gradient};
