/* The three convolutions. Each is the gradient of the other two for one operand. */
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

const OpRules conv_rules = {infer_conv};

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

const OpRules conv_transpose_rules = {infer_conv_transpose};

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

const OpRules conv_weight_gradient_rules = {infer_conv_weight_gradient};
