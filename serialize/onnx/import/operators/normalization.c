/* Normalisations. The graph's norms compute in float32 or wider, which is what `stash_type` can ask for. */
#include "serialize/onnx/import/site.h"

static double read_epsilon(Site *s) {
    return attribute_real(s, "epsilon", 1e-5F);
}

/* operands[0] is the data. The others, which may be absent, get one dtype that can stand beside it. */
static void unify_parameters(Site *s, Value **operands, int count) {
    tj_dtype dtype = dtype_of(operands[0]);
    for (int i = 1; i < count; i++)
        if (operands[i] && dtype_of(operands[i]) != dtype) dtype = dtype_widened(dtype);
    for (int i = 1; i < count; i++)
        if (operands[i]) operands[i] = build_cast(s->b, operands[i], dtype);
}

/* ---- BatchNormalization */

static bool is_training(Site *s) {
    if (s->opset >= 14) return attribute_int(s, "training_mode", 0);
    return s->opset < 7 ? !attribute_int(s, "is_test", 0) : wants_output(s, 1);
}

static Value *moved_average(Site *s, Value *running, Value *current) {
    Builder *b = s->b;
    double momentum = attribute_real(s, "momentum", 0.9F);
    Value *kept = build_with(b, OP_MUL, build_widened(b, running), momentum);
    Value *added = build_reshape(b, build_cast(b, current, dtype_of(kept)), dims_of(running));
    return build_cast(b, build_add(b, kept, build_with(b, OP_MUL, added, 1 - momentum)), dtype_of(running));
}

static Value *train_batch_norm(Site *s, Value *const *operands) {
    Node *node =
        build_node(s->b, OP_BATCH_NORM_TRAINING, (Values){operands, 3}, &(Attrs){.epsilon = read_epsilon(s)});
    for (int i = 1; node && i <= 2; i++) {
        if (wants_output(s, i)) set_output(s, i, moved_average(s, operand(s, 2 + i), node->results[i]));
        if (s->opset < 14) set_output(s, 2 + i, node->results[i]);
    }
    return node ? node->results[0] : NULL;
}

Value *translate_batch_norm(Site *s) {
    Value *operands[5];
    for (int i = 0; i < 5; i++)
        operands[i] = operand(s, i);
    frozen_operand(s, 3);
    frozen_operand(s, 4);
    Dims shape = dims_of(operands[0]);
    /* Without `spatial`, every element of an image has statistics of its own. A vector is one channel. */
    if (!attribute_int(s, "spatial", 1) || shape.count == 1) {
        operands[0] = build_merge_axes(s->b, operands[0], 1, shape.count);
        for (int i = 1; i < 5; i++)
            operands[i] = build_flatten(s->b, operands[i]);
    }
    unify_parameters(s, operands, 5);
    Value *y = is_training(s)
                   ? train_batch_norm(s, operands)
                   : build(s->b, OP_BATCH_NORM, (Values){operands, 5}, &(Attrs){.epsilon = read_epsilon(s)});
    return build_reshape(s->b, y, shape);
}

/* ---- Norms with the statistics of one sample */

static Value *normalize_groups(Site *s, int64_t groups) {
    Value *operands[3];
    for (int i = 0; i < 3; i++) {
        operands[i] = operand(s, i);
        /* In opset 18, a group has one scale and one bias. */
        if (i > 0 && groups && s->opset < 21 && dim_is(dim_of(operands[i], 0), groups))
            operands[i] = build_repeat_each(s->b, operands[i], 0,
                                            dim_div(s->arena, dim_of(operands[0], 1), dim_const(groups)));
    }
    unify_parameters(s, operands, 3);
    return build(s->b, OP_GROUP_NORM, (Values){operands, 3},
                 &(Attrs){.groups = groups, .epsilon = read_epsilon(s)});
}

Value *translate_instance_norm(Site *s) {
    return normalize_groups(s, 0);
}

Value *translate_group_norm(Site *s) {
    return normalize_groups(s, attribute_count(s, "num_groups"));
}

typedef struct Moments {
    Value *mean, *centered, *variance;
} Moments;

static Moments moments_over(Site *s, Value *x, Ints axes) {
    Moments moments = {.mean = build_reduce(s->b, OP_REDUCE_MEAN, x, axes, true)};
    moments.centered = build_sub(s->b, x, moments.mean);
    moments.variance = build_reduce(s->b, OP_REDUCE_MEAN, build_square(s->b, moments.centered), axes, true);
    return moments;
}

Value *translate_layer_norm(Site *s) {
    Builder *b = s->b;
    Value *x = operand(s, 0), *scale = operand(s, 1), *operands[] = {x, scale, optional_operand(s, 2)};
    Attrs attrs = {.axis = attribute_axis(s, "axis", -1, rank_of(x)), .epsilon = read_epsilon(s)};
    if (wants_output(s, 1) || wants_output(s, 2)) {
        tj_dtype stash = attribute_dtype(s, "stash_type", TJ_FLOAT32);
        Moments moments = moments_over(s, build_widened(b, x), ints_counting(b, (int)attrs.axis, rank_of(x)));
        set_output(s, 1, build_cast(b, moments.mean, stash));
        set_output(
            s, 2,
            build_cast(b, build_unary(b, OP_RSQRT, build_with(b, OP_ADD, moments.variance, attrs.epsilon)),
                       stash));
    }
    unify_parameters(s, operands, 3);
    return build(b, OP_LAYER_NORM, (Values){operands, 3}, &attrs);
}

/* The result has the dtype of the scale. */
Value *translate_rms_norm(Site *s) {
    Builder *b = s->b;
    Value *x = operand(s, 0), *scale = operand(s, 1);
    tj_dtype result = dtype_of(scale),
             common = dtype_of(x) == result ? result : dtype_promote(dtype_of(x), result);
    Attrs attrs = {.axis = attribute_axis(s, "axis", -1, rank_of(x)), .epsilon = read_epsilon(s)};
    x = build_cast(b, x, common);
    return build_cast(b, build(b, OP_RMS_NORM, VALUES(x, build_cast(b, scale, common)), &attrs), result);
}

Value *translate_mean_variance_norm(Site *s) {
    Builder *b = s->b;
    Value *x = operand(s, 0);
    Moments moments = moments_over(s, build_widened(b, x),
                                   find_attribute(s, "axes") ? attribute_ints(s, "axes") : INTS(0, 2, 3));
    Value *deviation = build_with(b, OP_ADD, build_unary(b, OP_SQRT, moments.variance), 1e-9);
    return build_cast(b, build_div(b, moments.centered, deviation), dtype_of(x));
}

/* A vector of zeros stays as it is. */
Value *translate_lp_norm(Site *s) {
    Builder *b = s->b;
    Value *input = operand(s, 0), *x = build_widened(b, input);
    int64_t p = attribute_int(s, "p", 2);
    if (!site_require(s, p == 1 || p == 2, "attribute \"p\" must be 1 or 2")) return NULL;
    Value *terms = p == 1 ? build_unary(b, OP_ABS, x) : build_square(b, x);
    Value *sum = build_reduce(b, OP_REDUCE_SUM, terms, INTS(attribute_int(s, "axis", -1)), true);
    sum = build_select(b, build_with(b, OP_EQUAL, sum, 0), build_like(b, sum, 1), sum);
    return build_cast(b, build_div(b, x, p == 1 ? sum : build_unary(b, OP_SQRT, sum)), dtype_of(input));
}

Value *translate_lrn(Site *s) {
    Builder *b = s->b;
    Value *input = operand(s, 0), *x = build_widened(b, input);
    int64_t size = attribute_count(s, "size");
    if (!require_rank(b, "the input", x, 2, TJ_MAX_RANK - 1)) return NULL;
    Value *squares =
        build_pad_axis(b, build_square(b, x), 1, dim_const((size - 1) / 2), dim_const(size / 2), NULL);
    Value *windows =
        build(b, OP_UNFOLD, VALUES(build_move_axis(b, squares, 1, -1)), &(Attrs){.window = INTS(size)});
    Value *sums = build_move_axis(b, build_reduce(b, OP_REDUCE_SUM, windows, INTS(-1), false), -1, 1);
    Value *base = build_with(b, OP_MUL, sums, attribute_real(s, "alpha", 1e-4F) / (double)size);
    base = build_with(b, OP_ADD, base, attribute_real(s, "bias", 1));
    return build_cast(b, build_div(b, x, build_with(b, OP_POW, base, attribute_real(s, "beta", 0.75))),
                      dtype_of(input));
}
