/* Batch, group, layer and RMS norm. */
#include "ir/ops/formula.h"
#include "ir/ops/infer.h"
#include "ir/ops/statistics.h"

#include <inttypes.h>
#include <math.h>

enum { DATA, SCALE, BIAS, MEAN, VARIANCE };

static const char *const roles[] = {"the input", "the scale", "the bias", "the mean", "the variance"};

static bool infer_norm(Inference *inference) {
    tj_dtype dtype = inference->inputs[0]->dtype;
    if (!infer_dtype_in(inference, roles[0], dtype, DTYPE_FLOAT)) return false;
    if (isnan(inference->attrs->epsilon)) return infer_fail(inference, "epsilon must be a number");
    for (int i = 1; i < inference->input_count; i++)
        if (inference->inputs[i]->dtype != dtype_widened(dtype) &&
            !infer_dtype_is(inference, roles[i], inference->inputs[i], dtype))
            return false;
    inference->results[0] = *inference->inputs[0];
    return true;
}

static bool infer_channel_norm(Inference *inference) {
    const Type *x = inference->inputs[0];
    if (!infer_norm(inference) || !infer_rank(inference, "input", x, 2, TJ_MAX_RANK)) return false;
    for (int i = 1; i < inference->input_count; i++)
        if (!infer_vector(inference, roles[i], i, x->dims[1])) return false;
    return true;
}

/* ---- batch_norm, with given statistics */

static Value *inverse_deviation(Builder *b, const Node *node, Value *variance) {
    return build_unary(b, OP_RSQRT, build_with(b, OP_ADD, variance, node->attrs->epsilon));
}

/* The input at `index`, widened and shaped to broadcast over the channels. */
static Value *per_channel(Builder *b, const Node *node, int index) {
    return build_along_axis(b, build_widened(b, node_input(node, index)), 1, rank_of(node->inputs[DATA]));
}

static bool decompose_batch_norm(Builder *b, const Node *node, Value **results) {
    Value *inverse = inverse_deviation(b, node, per_channel(b, node, VARIANCE));
    Value *factor = build_mul(b, inverse, per_channel(b, node, SCALE));
    Value *shift = build_mul(b, per_channel(b, node, MEAN), factor);
    Value *offset = build_sub(b, per_channel(b, node, BIAS), shift);
    Value *y = build_add(b, build_mul(b, build_widened(b, node->inputs[DATA]), factor), offset);
    return give_results(b, node, VALUES(y), results);
}

static bool batch_norm_gradient(Backward *backward) {
    Builder *b = backward->b;
    const Node *node = backward->node;
    Value *g = wide_gradient(backward), *inverse = inverse_deviation(b, node, per_channel(b, node, VARIANCE));
    Value *factor = build_mul(b, inverse, per_channel(b, node, SCALE));
    Value *centered = build_sub(b, wide_input(backward, DATA), per_channel(b, node, MEAN));
    AxisList axes = axis_range(0, rank_of(g), 1);
    Value *gradients[] = {[DATA] = build_mul(b, g, factor), [VARIANCE] = NULL};
    gradients[BIAS] = build_reduce(b, OP_REDUCE_SUM, g, axes_of(&axes), true);
    gradients[SCALE] = build_mul(
        b, build_reduce(b, OP_REDUCE_SUM, build_mul(b, g, centered), axes_of(&axes), true), inverse);
    gradients[MEAN] = build_unary(b, OP_NEG, build_mul(b, gradients[BIAS], factor));
    gradients[VARIANCE] =
        build_mul(b, build_with(b, OP_MUL, gradients[SCALE], -0.5), build_mul(b, factor, inverse));
    for (int i = SCALE; i <= VARIANCE; i++)
        gradients[i] = build_flatten(b, gradients[i]);
    return give_gradients(backward, (Values){gradients, COUNT_OF(gradients)});
}

const OpRules batch_norm_rules = {infer_channel_norm, decompose_batch_norm, batch_norm_gradient};

/* ---- The norms that find their own statistics */

/* Each is the same computation over its own axes, all of it widened. */
typedef struct Norm {
    Value *x, *scale, *bias; /* the last two may be absent, and broadcast to x */
    AxisList axes;
    int64_t groups; /* if not zero, a statistic is also shared among the channels of a group */
    Value *mean;    /* absent for RMS norm */
    Value *centered, *variance, *inverse;
    /* The scale is per channel, so it joins `inverse` before that is broadcast. */
    bool scales_inverse;
} Norm;

static Norm norm_operands(Builder *b, const Node *node) {
    Norm norm = {.x = build_widened(b, node->inputs[DATA])};
    int rank = rank_of(node->inputs[DATA]);
    int64_t groups = node->attrs->groups;
    if (node->op == OP_LAYER_NORM || node->op == OP_RMS_NORM) {
        norm.scale = build_widened(b, node_input(node, SCALE));
        norm.bias = build_widened(b, node_input(node, BIAS));
        norm.axes = axis_range((int)node->attrs->axis, rank, -1);
        return norm;
    }
    norm.scale = per_channel(b, node, SCALE);
    norm.bias = per_channel(b, node, BIAS);
    norm.scales_inverse = norm.scale != NULL;
    norm.axes = node->op == OP_GROUP_NORM ? axis_range(2, rank, -1) : axis_range(0, rank, 1);
    norm.groups = dim_is(dim_of(norm.x, 1), groups) ? 0 : groups;
    return norm;
}

typedef Value *(*MeanBuilder)(Builder *b, Value *x, ReducedAxes over);

static Value *plain_mean(Builder *b, Value *x, ReducedAxes over) {
    return build_reduce(b, OP_REDUCE_MEAN, x, over.axes, over.keep_dims);
}

/* Each channel is averaged alone, and gets its own copy of its group's mean. So the passes over x never take
 * its channels apart, and run in whatever order it lies. Adding zero is what makes the copies: a view would
 * be read through a division. */
static Value *average(Builder *b, const Norm *norm, Value *x, MeanBuilder mean) {
    Value *channels = mean(b, x, (ReducedAxes){axes_of(&norm->axes), true});
    if (!norm->groups) return channels;
    Dim each = dim_div(builder_arena(b), dim_of(x, 1), dim_const(norm->groups));
    Dims grouped = DIMS(dim_of(x, 0), dim_const(norm->groups), each);
    Value *groups = mean(b, build_reshape(b, channels, grouped), (ReducedAxes){INTS(2), true});
    return build_with(b, OP_ADD, build_reshape(b, build_broadcast(b, groups, grouped), dims_of(channels)), 0);
}

static Value *mean_over(Builder *b, const Norm *norm, Value *x) {
    return average(b, norm, x, plain_mean);
}

/* The mean must be exact for equal numbers, since its error is then multiplied by 1 / sqrt(epsilon). The
 * variance takes a second pass, since a mean of squares cancels badly, and is float64, since an infinite one
 * would make zeros of its row. A gradient builds these very nodes again, and they merge with the forward ones
 * once both are decomposed. */
static Norm norm_statistics(Builder *b, const Node *node) {
    Norm norm = norm_operands(b, node);
    if (node->op != OP_RMS_NORM) norm.mean = average(b, &norm, norm.x, build_exact_mean);
    norm.centered = norm.mean ? build_sub(b, norm.x, norm.mean) : norm.x;
    Value *variance = mean_over(b, &norm, build_square(b, build_cast(b, norm.centered, TJ_FLOAT64)));
    norm.variance = build_cast(b, variance, dtype_of(norm.x));
    norm.inverse = build_cast(b, inverse_deviation(b, node, variance), dtype_of(norm.x));
    return norm;
}

static bool decompose_norm(Builder *b, const Node *node, Value **results) {
    Norm norm = norm_statistics(b, node);
    Value *y = build_mul(b, norm.centered,
                         norm.scales_inverse ? build_mul(b, norm.inverse, norm.scale) : norm.inverse);
    if (norm.scale && !norm.scales_inverse) y = build_mul(b, y, norm.scale);
    y = build_add_present(b, y, norm.bias);
    if (node->result_count == 1) return give_results(b, node, VALUES(y), results);
    return give_results(b, node, VALUES(y, build_flatten(b, norm.mean), build_flatten(b, norm.variance)),
                        results);
}

/* The gradient for x, given `g` for the result and g * normalized. */
static Value *norm_chain(Builder *b, const Norm *norm, Value *normalized, Value *g, Value *product) {
    /* A scale that is constant along the axes factors out, and the sums left are also the scale's and the
     * bias's. */
    bool factors_out = norm->scales_inverse && !norm->groups;
    if (norm->scale && !factors_out) {
        g = build_mul(b, g, norm->scale);
        product = build_mul(b, product, norm->scale);
    }
    Value *rest = build_sub(b, g, build_mul(b, normalized, mean_over(b, norm, product)));
    if (norm->mean) rest = build_sub(b, rest, mean_over(b, norm, g));
    return build_mul(b, rest, factors_out ? build_mul(b, norm->inverse, norm->scale) : norm->inverse);
}

/* What reaches x through the statistics that batch_norm_training gives. */
static Value *statistics_chain(const Backward *backward, const Norm *norm) {
    Builder *b = backward->b;
    int rank = rank_of(norm->x);
    Value *for_mean = build_along_axis(b, build_widened(b, backward->result_gradients[1]), 1, rank);
    Value *for_variance = build_along_axis(b, build_widened(b, backward->result_gradients[2]), 1, rank);
    if (for_variance) for_variance = build_mul(b, norm->centered, build_with(b, OP_MUL, for_variance, 2));
    Value *sum = build_add_present(b, for_mean, for_variance);
    return sum ? build_broadcast(b, build_div(b, sum, build_count(b, norm->x, axes_of(&norm->axes))),
                                 dims_of(norm->x))
               : NULL;
}

/* Sums down to `arranged`, which is the input at `index` in the shape that broadcasts to x. */
static void give_parameter_gradient(const Backward *backward, int index, const Value *arranged, Value *g) {
    if (!arranged || !backward->wanted[index]) return;
    g = build_sum_to(backward->b, g, dims_of(arranged));
    backward->input_gradients[index] = build_reshape(backward->b, g, dims_of(backward->node->inputs[index]));
}

static bool norm_gradient(Backward *backward) {
    Builder *b = backward->b;
    const Node *node = backward->node;
    Norm norm = norm_statistics(b, node);
    Value *for_x = node->result_count > 1 ? statistics_chain(backward, &norm) : NULL;
    if (backward->result_gradients[0]) {
        Value *g = wide_gradient(backward);
        Value *normalized = build_mul(b, norm.centered, norm.inverse), *product = build_mul(b, g, normalized);
        give_parameter_gradient(backward, SCALE, norm.scale, product);
        give_parameter_gradient(backward, BIAS, norm.bias, g);
        for_x = build_add_present(b, norm_chain(b, &norm, normalized, g, product), for_x);
    }
    return give_gradients(backward, VALUES(for_x));
}

static bool infer_batch_norm_training(Inference *inference) {
    if (!infer_channel_norm(inference)) return false;
    inference->results[1] = type_make(inference->inputs[1]->dtype, DIMS(inference->inputs[0]->dims[1]));
    inference->results[2] = inference->results[1];
    inference->result_count = 3;
    return true;
}

const OpRules batch_norm_training_rules = {infer_batch_norm_training, decompose_norm, norm_gradient};

static bool infer_group_norm(Inference *inference) {
    const Type *x = inference->inputs[0];
    int64_t groups = inference->attrs->groups;
    if (groups < 0) return infer_fail(inference, "groups must be positive, not %" PRId64, groups);
    if (!infer_channel_norm(inference)) return false;
    Dim rest = groups ? dim_mod(inference->arena, x->dims[1], dim_const(groups)) : dim_const(0);
    return REQUIRE(inference, rest, EQUAL, dim_const(0),
                   "the channels of %s do not divide into %" PRId64 " groups", SHAPE_TEXT(x), groups);
}

const OpRules group_norm_rules = {infer_group_norm, decompose_norm, norm_gradient};

static bool infer_layer_norm(Inference *inference) {
    if (!infer_norm(inference) || !infer_axis(inference)) return false;
    for (int i = 1; i < inference->input_count; i++)
        if (!infer_broadcasts_to(inference, roles[i], inference->inputs[i], type_dims(inference->inputs[0])))
            return false;
    return true;
}

const OpRules layer_norm_rules = {infer_layer_norm, decompose_norm, norm_gradient};
const OpRules rms_norm_rules = {infer_layer_norm, decompose_norm, norm_gradient};
