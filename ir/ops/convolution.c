/* The three convolutions. Each is the gradient of the other two for one operand. */
#include "ir/ops/formula.h"
#include "ir/ops/infer.h"

#include <inttypes.h>

static int64_t group_count(const Attrs *attrs) {
    return attrs->groups ? attrs->groups : 1;
}

/* What all three ask of their operands and lists. `padded_sides` is 1 or 2. */
static bool check_convolution(Inference *inference, const char *second_role, int padded_sides) {
    const Type *x = inference->inputs[0];
    int64_t groups = inference->attrs->groups;
    if (groups < 0 || groups > MAX_ELEMENTS)
        return infer_fail(inference, "groups must be positive and within the size limit, not %" PRId64,
                          groups);
    return infer_one_dtype(inference, 0, DTYPE_NUMBER) && infer_rank(inference, "input", x, 3, TJ_MAX_RANK) &&
           infer_rank(inference, second_role, inference->inputs[1], x->rank, x->rank) &&
           infer_window_steps(inference, x->rank - 2, padded_sides * (x->rank - 2));
}

static bool check_grouped(Inference *inference, const char *role, const Type *type, int axis) {
    int64_t groups = group_count(inference->attrs);
    Dim rest = dim_mod(inference->arena, type->dims[axis], dim_const(groups));
    return REQUIRE(inference, rest, EQUAL, dim_const(0),
                   "axis %d of %s %s does not divide into %" PRId64 " groups", axis, role, SHAPE_TEXT(type),
                   groups);
}

static bool check_input_channels(Inference *inference, Dim channels) {
    const Type *x = inference->inputs[0];
    return REQUIRE(inference, x->dims[1], EQUAL, channels,
                   "input %s does not match weight %s, which takes %s channels", SHAPE_TEXT(x),
                   SHAPE_TEXT(inference->inputs[1]), dim_label(channels).text);
}

/* ---- conv */

static bool infer_conv(Inference *inference) {
    const Type *x = inference->inputs[0], *weight = inference->inputs[1];
    if (!check_convolution(inference, "weight", 2) || !check_grouped(inference, "weight", weight, 0) ||
        !check_input_channels(inference,
                              dim_scale(inference->arena, weight->dims[1], group_count(inference->attrs))))
        return false;
    Type *result = &inference->results[0];
    *result = *x;
    result->dims[1] = weight->dims[0];
    for (int axis = 2; axis < x->rank; axis++)
        if (!infer_window_count(inference, axis - 2, x->rank - 2, x->dims[axis], weight->dims[axis],
                                &result->dims[axis]))
            return false;
    return infer_vector(inference, "the bias", 2, weight->dims[0]);
}

/* The gradient of a conv with these steps and padding, for its input `x`. */
static Value *gradient_for_input(Builder *b, const Attrs *conv, const Value *x, Value *weight, Value *g) {
    Attrs attrs = *conv;
    attrs.window = (Ints){0};
    attrs.padding.count /= 2;
    attrs.shape = (Dims){dims_of(x).at + 2, rank_of(x) - 2};
    return build(b, OP_CONV_TRANSPOSE, VALUES(g, weight), &attrs);
}

/* The result's gradient slides over x as a weight would, with the batch as the channels that are summed, and
 * with the strides and the dilations exchanged. That has room for at least the weight's window. */
static Value *gradient_for_dynamic_window(Builder *b, const Attrs *conv, Value *x, const Value *weight,
                                          Value *g) {
    if (!builder_ok(b)) return NULL;
    Arena *arena = builder_arena(b);
    Dim batch = dim_of(x, 0), groups = dim_const(group_count(conv)), channels = dim_of(weight, 1);
    Dim pixels = dim_product(arena, (Dims){dims_of(x).at + 2, rank_of(x) - 2});
    Type exchanged = type_with_extent(x, 0, channels);
    exchanged.dims[1] = dim_mul(arena, groups, batch);
    Value *grouped = build_swap_axes(b, build_reshape(b, x, DIMS(batch, groups, channels, pixels)), 0, 2);
    Value *images = build_reshape(b, grouped, type_dims(&exchanged));
    Attrs attrs = *conv;
    attrs.strides = conv->dilations;
    attrs.dilations = conv->strides;
    Value *sums = build(b, OP_CONV, VALUES(images, build_swap_axes(b, g, 0, 1)), &attrs);
    return build_as_type(b, build_swap_axes(b, sums, 0, 1), type_of(weight));
}

static Value *gradient_for_weight(Builder *b, const Attrs *conv, Value *x, const Value *weight, Value *g) {
    AxisList window = {.count = rank_of(weight) - 2};
    for (int i = 0; i < window.count; i++) {
        if (!dim_is_const(dim_of(weight, 2 + i))) return gradient_for_dynamic_window(b, conv, x, weight, g);
        window.at[i] = dim_of(weight, 2 + i).constant;
    }
    Attrs attrs = *conv;
    attrs.window = axes_of(&window);
    return build(b, OP_CONV_WEIGHT_GRADIENT, VALUES(x, g), &attrs);
}

static Value *gradient_for_bias(const Backward *backward) {
    if (backward->node->input_count < 3 || !backward->wanted[2]) return NULL;
    Value *g = backward->result_gradients[0];
    AxisList axes = axis_range(0, rank_of(g), 1);
    return build_reduce(backward->b, OP_REDUCE_SUM, g, axes_of(&axes), false);
}

static bool conv_gradient(Backward *backward) {
    Builder *b = backward->b;
    const Node *node = backward->node;
    Value *x = node->inputs[0], *weight = node->inputs[1], *g = backward->result_gradients[0];
    Value *for_x = backward->wanted[0] ? gradient_for_input(b, node->attrs, x, weight, g) : NULL;
    Value *for_weight = backward->wanted[1] ? gradient_for_weight(b, node->attrs, x, weight, g) : NULL;
    return give_gradients(backward, VALUES(for_x, for_weight, gradient_for_bias(backward)));
}

const OpRules conv_rules = {infer_conv, NULL, conv_gradient};

/* ---- conv_transpose */

static bool infer_conv_transpose(Inference *inference) {
    const Type *x = inference->inputs[0], *weight = inference->inputs[1];
    Dims shape = inference->attrs->shape;
    if (!check_convolution(inference, "weight", 1) || !check_grouped(inference, "weight", weight, 0) ||
        !check_input_channels(inference, weight->dims[0]) ||
        !infer_length(inference, "shape", shape.count, x->rank - 2) ||
        !infer_extents(inference, "shape", shape))
        return false;
    Type *result = &inference->results[0];
    *result = *x;
    result->dims[1] = dim_scale(inference->arena, weight->dims[1], group_count(inference->attrs));
    for (int axis = 2; axis < x->rank; axis++) {
        result->dims[axis] = shape.at[axis - 2];
        if (!REQUIRE(inference, dim_const(1), AT_MOST, weight->dims[axis], "weight %s has an empty window",
                     SHAPE_TEXT(weight)))
            return false;
        /* A kernel's indices reach this far, so it must not overflow. */
        Dim input_reach =
            dim_scale(inference->arena, x->dims[axis], ints_or(inference->attrs->strides, axis - 2, 1));
        Dim window_reach = dim_scale(inference->arena, weight->dims[axis],
                                     ints_or(inference->attrs->dilations, axis - 2, 1));
        dim_add(inference->arena, input_reach, window_reach);
    }
    return infer_vector(inference, "the bias", 2, result->dims[1]);
}

/* Finds the padding of the conv whose transpose `node` is, and returns that conv's input. That is `g`, unless
 * an axis has to be cut, or padded by an amount that is not constant, to hold the right number of windows. */
static Value *untransposed_input(Builder *b, const Node *node, Value *g, int64_t *padding) {
    Arena *arena = builder_arena(b);
    const Attrs *attrs = node->attrs;
    int count = attrs->shape.count;
    Type wanted = *type_of(g);
    Dim before[TJ_MAX_RANK] = {{0}}, after[TJ_MAX_RANK] = {{0}};
    for (int i = 0; i < count; i++) {
        int64_t stride = ints_or(attrs->strides, i, 1), leading = ints_or(attrs->padding, i, 0);
        Dim last_start = dim_scale(arena, dim_offset(arena, dim_of(node->inputs[0], 2 + i), -1), stride);
        Dim last_tap = dim_scale(arena, dim_offset(arena, dim_of(node->inputs[1], 2 + i), -1),
                                 ints_or(attrs->dilations, i, 1));
        Dim reach = dim_offset(arena, dim_add(arena, last_start, last_tap), 1);
        Dim trailing = dim_sub(arena, dim_offset(arena, reach, -leading), attrs->shape.at[i]);
        bool by_padding =
            dim_is_const(trailing) && trailing.constant > -stride && trailing.constant <= MAX_WINDOW_STEP;
        padding[i] = by_padding ? leading : 0;
        padding[count + i] = by_padding && trailing.constant > 0 ? trailing.constant : 0;
        if (by_padding) continue;
        before[2 + i] = dim_const(leading);
        wanted.dims[2 + i] = reach;
    }
    return build_fitted(b, build_padded(b, g, before, after, NULL), type_dims(&wanted));
}

static bool conv_transpose_gradient(Backward *backward) {
    Builder *b = backward->b;
    const Node *node = backward->node;
    Value *x = node->inputs[0], *weight = node->inputs[1];
    if (type_static_count(type_of(x)) == 0)
        return give_gradients(backward, VALUES(NULL, NULL, gradient_for_bias(backward)));
    int64_t padding[2 * TJ_MAX_RANK];
    Value *g = untransposed_input(b, node, backward->result_gradients[0], padding);
    Attrs conv = *node->attrs;
    conv.padding = (Ints){padding, 2 * conv.shape.count};
    conv.shape = (Dims){0};
    Value *for_x = backward->wanted[0] ? build(b, OP_CONV, VALUES(g, weight), &conv) : NULL;
    Value *for_weight = backward->wanted[1] ? gradient_for_weight(b, &conv, g, weight, x) : NULL;
    return give_gradients(backward, VALUES(for_x, for_weight, gradient_for_bias(backward)));
}

const OpRules conv_transpose_rules = {infer_conv_transpose, NULL, conv_transpose_gradient};

/* ---- conv_weight_gradient */

static bool infer_conv_weight_gradient(Inference *inference) {
    const Type *x = inference->inputs[0], *gradient = inference->inputs[1];
    if (!check_convolution(inference, "gradient", 2) || !infer_window(inference, x->rank - 2) ||
        !check_grouped(inference, "input", x, 1) || !check_grouped(inference, "gradient", gradient, 1))
        return false;
    Type convolved = *x, *result = &inference->results[0];
    convolved.dims[1] = gradient->dims[1];
    *result = *x;
    result->dims[0] = gradient->dims[1];
    result->dims[1] = dim_div(inference->arena, x->dims[1], dim_const(group_count(inference->attrs)));
    for (int axis = 2; axis < x->rank; axis++) {
        result->dims[axis] = dim_const(inference->attrs->window.at[axis - 2]);
        if (!infer_window_count(inference, axis - 2, x->rank - 2, x->dims[axis], result->dims[axis],
                                &convolved.dims[axis]))
            return false;
    }
    return infer_shape_is(inference, "the gradient", gradient, type_dims(&convolved));
}

static bool conv_weight_gradient_gradient(Backward *backward) {
    Builder *b = backward->b;
    Value *x = backward->node->inputs[0], *g = backward->result_gradients[0];
    Attrs conv = *backward->node->attrs;
    conv.window = (Ints){0};
    Value *for_x = backward->wanted[0] ? gradient_for_input(b, &conv, x, g, backward->node->inputs[1]) : NULL;
    return give_gradients(backward,
                          VALUES(for_x, backward->wanted[1] ? build(b, OP_CONV, VALUES(x, g), &conv) : NULL));
}

const OpRules conv_weight_gradient_rules = {infer_conv_weight_gradient, NULL, conv_weight_gradient_gradient};
