/* Matrix products, norms, attention, LSTMs and losses. */
#include "serialize/onnx/export/emitter.h"

#include "ir/ops/softmax.h"

#include <math.h>

/* ---- Matmul and linear */

static bool matmul_fits(const Target *target, const Node *node) {
    (void)target;
    return !node->attrs->dtype;
}

static Value *lower_matmul(Builder *b, const Node *node) {
    return build_matmul(b, build_widened(b, node->inputs[0]), build_widened(b, node->inputs[1]));
}

static bool linear_fits(const Target *target, const Node *node) {
    return rank_of(node->inputs[0]) == 2 && (node->input_count == 3 || target->opset >= 11);
}

static void linear_attributes(Emitter *emitter, const Node *node) {
    (void)node;
    with_int(emitter, "transB", 1);
}

/* Unlike the op's decomposition, this stays in half precision, which is what such a model is for. */
static Value *lower_linear(Builder *b, const Node *node) {
    Value *x = node->inputs[0];
    if (node->input_count == 3 && rank_of(x) != 2 && dtype_widened(dtype_of(x)) != dtype_of(x)) {
        /* As rows for Gemm, since MatMul would round before the bias is added. */
        Dim count = dim_product(builder_arena(b), (Dims){dims_of(x).at, rank_of(x) - 1});
        Value *rows = build_reshape(b, x, DIMS(count, dim_of(x, -1)));
        return build_reshape(b, build(b, OP_LINEAR, VALUES(rows, node->inputs[1], node->inputs[2]), NULL),
                             dims_of(node->results[0]));
    }
    Value *y = build_matmul(b, x, build_swap_axes(b, node->inputs[1], 0, 1));
    return node->input_count == 3 ? build_add(b, y, node->inputs[2]) : y;
}

/* ---- Norms */

static void norm_attributes(Emitter *emitter, const Node *node) {
    with_float(emitter, "epsilon", node->attrs->epsilon);
    if (node->op == OP_LAYER_NORM || node->op == OP_RMS_NORM) with_int(emitter, "axis", node->attrs->axis);
}

static Dims normalized_dims(const Node *node) {
    Dims dims = dims_of(node->inputs[0]);
    return (Dims){dims.at + node->attrs->axis, dims.count - (int)node->attrs->axis};
}

/* The operators need a scale, and runtimes one of exactly the normalised shape. */
static bool layer_norm_fits(const Target *target, const Node *node) {
    (void)target;
    for (int i = 1; i < node->input_count; i++)
        if (!dims_equal(dims_of(node->inputs[i]), normalized_dims(node))) return false;
    return node->input_count > 1 && normalized_dims(node).count > 0;
}

static Value *lower_layer_norm(const Target *target, const Node *node) {
    Builder *b = target->b;
    Value *x = build_widened(b, node->inputs[0]);
    Dims normalized = normalized_dims(node);
    if (target->opset < export_rule(node->op)->since || dtype_of(x) != TJ_FLOAT32 || normalized.count == 0)
        return NULL;
    Value *y = build(b, node->op, VALUES(x, build_full(b, TJ_FLOAT32, normalized, 1)), node->attrs);
    if (node->input_count > 1) y = build_mul(b, y, build_widened(b, node->inputs[1]));
    return node->input_count > 2 ? build_add(b, y, build_widened(b, node->inputs[2])) : y;
}

static bool group_norm_has_operator(const Target *target, const Node *node) {
    return rank_of(node->inputs[0]) > 2 && dtype_of(node->inputs[0]) != TJ_FLOAT64 &&
           (!node->attrs->groups || target->opset >= 21);
}

static bool group_norm_fits(const Target *target, const Node *node) {
    return node->input_count == 3 && group_norm_has_operator(target, node);
}

static void emit_group_norm(Emitter *emitter, const Node *node) {
    int64_t groups = node->attrs->groups;
    conclude(emitter, groups ? "GroupNormalization" : "InstanceNormalization", input_tensors(emitter, node));
    with_float(emitter, "epsilon", node->attrs->epsilon);
    if (groups) with_int(emitter, "num_groups", groups);
}

static Value *lower_group_norm(const Target *target, const Node *node) {
    Builder *b = target->b;
    if (!group_norm_has_operator(target, node)) return NULL;
    Value *x = node->inputs[0];
    Value *scale =
        node->input_count > 1 ? node->inputs[1] : build_full(b, dtype_of(x), DIMS(dim_of(x, 1)), 1);
    return build(b, OP_GROUP_NORM, VALUES(x, scale, build_zeros_like(b, scale)), node->attrs);
}

/* ---- Attention */

static bool attention_fits(const Target *target, const Node *node) {
    (void)target;
    const Value *query = node->inputs[0], *mask = node_input(node, 3);
    for (int i = 0; i < 3; i++)
        if (rank_of(node->inputs[i]) != 4 ||
            !dims_equal((Dims){dims_of(node->inputs[i]).at, 2}, (Dims){dims_of(node->results[0]).at, 2}))
            return false;
    /* The operator takes the scale's square root, and runtimes do not broadcast a mask along its last axes.
     */
    bool whole_mask = !mask || (rank_of(mask) >= 2 && dim_equal(dim_of(mask, -2), dim_of(query, 2)) &&
                                dim_equal(dim_of(mask, -1), dim_of(node->inputs[1], 2)));
    return !node->attrs->mode && node->attrs->alpha > 0 && whole_mask && rank_of(node->results[0]) == 4;
}

/* Runtimes disagree about a query that sees no key. So it is shown every key, and its result is cleared. Such
 * queries are found in the mask, which is far smaller than the scores. */
static Value *lower_attention(Builder *b, const Node *node) {
    if (!node->attrs->mode) return NULL;
    Value *query = node->inputs[0], *key = node->inputs[1], *mask = node_input(node, 3), *sees = NULL;
    if (mask) {
        Value *seen = build_with(b, OP_NOT_EQUAL, mask, -INFINITY);
        if (node->attrs->causal)
            seen = build_binary(b, OP_AND, seen,
                                build_causal_pattern(b, dim_of(query, -2), dim_of(key, -2), dim_const(0)));
        sees = rank_of(seen) ? build_reduce(b, OP_REDUCE_MAX, seen, INTS(-1), true) : seen;
        mask = build_masked(b, sees, mask);
    }
    Value *y = build(b, OP_ATTENTION, VALUES(query, key, node->inputs[2], mask),
                     &(Attrs){.alpha = node->attrs->alpha, .causal = node->attrs->causal});
    return sees ? build_masked(b, sees, y) : y;
}

static void attention_attributes(Emitter *emitter, const Node *node) {
    with_float(emitter, "scale", node->attrs->alpha);
    if (node->attrs->causal) with_int(emitter, "is_causal", 1);
}

/* ---- LSTM. ONNX's has an axis for the direction, two biases, and its gates in the order i, o, f, g. */

enum { SEQUENCE, HIDDEN, CELL, INPUT_WEIGHT, HIDDEN_WEIGHT, BIAS, GATE_COUNT = 4 };

static bool lstm_fits(const Target *target, const Node *node) {
    (void)target;
    const Value *x = node->inputs[SEQUENCE];
    return type_static_count(type_of(node->inputs[INPUT_WEIGHT])) > 0 &&
           type_is_static(type_of(node->inputs[HIDDEN_WEIGHT])) && !dim_is(dim_of(x, 0), 0) &&
           !dim_is(dim_of(x, 1), 0);
}

static Type with_direction_axis(const Type *type, int axis) {
    Type wider = *type;
    for (int i = wider.rank++; i > axis; i--)
        wider.dims[i] = wider.dims[i - 1];
    wider.dims[axis] = dim_const(1);
    return wider;
}

static const char *reordered_gates(Emitter *emitter, const Value *weight, int64_t width) {
    Type gates = with_direction_axis(type_of(weight), 0);
    gates.dims[0] = dim_const(GATE_COUNT);
    gates.dims[1] = dim_const(width);
    const char *split = reshaped(emitter, tensor_of(emitter, weight), gates);
    const char *ordered =
        compute(emitter, "Gather", NAMES(split, ints_tensor(emitter, INTS(0, 3, 1, 2))), gates);
    return reshaped(emitter, ordered, with_direction_axis(type_of(weight), 0));
}

static const char *doubled_bias(Emitter *emitter, const Value *bias, int64_t width) {
    Type half = with_direction_axis(type_of(bias), 0), whole = half;
    whole.dims[1] = dim_const(2 * (int64_t)GATE_COUNT * width);
    const char *given = reordered_gates(emitter, bias, width), *zero = scalar_tensor(emitter, half.dtype, 0);
    const char *zeros = compute(emitter, "Expand", NAMES(zero, dims_tensor(emitter, type_dims(&half))), half);
    const char *both = compute(emitter, "Concat", NAMES(given, zeros), whole);
    with_int(emitter, "axis", 1);
    return both;
}

static void emit_lstm(Emitter *emitter, const Node *node) {
    enum { X, W, R, B, LENGTHS, INITIAL_H, INITIAL_C, INPUT_COUNT };
    Value *const *given = node->inputs;
    int64_t width = dim_of(given[HIDDEN_WEIGHT], 1).constant;
    const char *inputs[INPUT_COUNT] = {[X] = tensor_of(emitter, given[SEQUENCE])}, *outputs[3];
    inputs[W] = reordered_gates(emitter, given[INPUT_WEIGHT], width);
    inputs[R] = reordered_gates(emitter, given[HIDDEN_WEIGHT], width);
    if (node->input_count > BIAS) inputs[B] = doubled_bias(emitter, given[BIAS], width);
    inputs[INITIAL_H] =
        reshaped(emitter, tensor_of(emitter, given[HIDDEN]), with_direction_axis(type_of(given[HIDDEN]), 0));
    inputs[INITIAL_C] =
        reshaped(emitter, tensor_of(emitter, given[CELL]), with_direction_axis(type_of(given[CELL]), 0));
    for (int i = 0; i < COUNT_OF(outputs); i++) {
        Type type = with_direction_axis(type_of(node->results[i]), i == 0);
        outputs[i] = new_tensor(emitter, "LSTM", &type);
    }
    put_node(emitter, "LSTM", (Names){inputs, INPUT_COUNT}, (Names){outputs, COUNT_OF(outputs)});
    with_int(emitter, "hidden_size", width);
    if (node->attrs->reverse) with_string(emitter, "direction", "reverse");
    for (int i = 0; i < COUNT_OF(outputs); i++) {
        const char *shape = dims_tensor(emitter, dims_of(node->results[i]));
        put_node(emitter, "Reshape", NAMES(outputs[i], shape),
                 NAMES(declare_result(emitter, node->results[i])));
    }
}

/* ---- Losses */

static void loss_attributes(Emitter *emitter, const Node *node) {
    with_string(emitter, "reduction", node->attrs->mode ? mode_spelling(node->attrs->mode) : "none");
    with_int(emitter, "ignore_index", node->attrs->ignore_index);
}

enum { TARGETS = 1 << 1 };

/* Columns: operator, first opset, dtypes, first opset with bfloat16. */
const Rule layer_export_rules[] = {
    {OP_MATMUL, "MatMul", 0, NUMBERS, 13, .flags = RULE_IGNORES_SIGN, .fits = matmul_fits,
     .lower = lower_matmul},
    {OP_LINEAR, "Gemm", 0, FLOATS, 13, .fits = linear_fits, .attributes = linear_attributes,
     .lower = lower_linear},
    {OP_BATCH_NORM, "BatchNormalization", 0, SINGLE, 14, .attributes = norm_attributes},
    {OP_GROUP_NORM, "GroupNormalization", 0, SINGLE, 22, .fits = group_norm_fits, .emit = emit_group_norm,
     .lower_for_opset = lower_group_norm},
    {OP_LAYER_NORM, "LayerNormalization", 17, SINGLE, 17, .fits = layer_norm_fits,
     .attributes = norm_attributes, .lower_for_opset = lower_layer_norm},
    {OP_RMS_NORM, "RMSNormalization", 23, SINGLE, 23, .fits = layer_norm_fits, .attributes = norm_attributes,
     .lower_for_opset = lower_layer_norm},
    {OP_ATTENTION, "Attention", 23, SINGLE, 23, .fits = attention_fits, .attributes = attention_attributes,
     .lower = lower_attention},
    {OP_LSTM, "LSTM", 0, SINGLE, 22, .fits = lstm_fits, .emit = emit_lstm},
    {OP_NLL_LOSS, "NegativeLogLikelihoodLoss", 12, SINGLE, 22, .other_inputs = TARGETS,
     .attributes = loss_attributes},
    {OP_CROSS_ENTROPY, "SoftmaxCrossEntropyLoss", 12, SINGLE, 13, .other_inputs = TARGETS,
     .attributes = loss_attributes},
    {OP_COUNT},
};
