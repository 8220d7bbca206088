/* Normalisations. The graph's norms compute in float32 or wider, which is what `stash_type` can ask for. */
#include "ir/library/norms.h"
#include "ir/library/reductions.h"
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

/* ONNX's momentum is the share of the old value, and its running variance is the biased one. */
static Value *train_batch_norm(Site *s, Value *const *operands) {
    Builder *b = s->b;
    BatchStatistics batch =
        build_batch_norm_training(b, operands[0], operands[1], operands[2], read_epsilon(s));
    Value *step = build_scalar(b, TJ_FLOAT64, 1 - attribute_real(s, "momentum", 0.9F));
    Value *statistics[] = {batch.mean, batch.variance};
    for (int i = 0; batch.result && i < 2; i++) {
        if (wants_output(s, 1 + i))
            set_output(s, 1 + i, build_moving_average(b, operand(s, 3 + i), statistics[i], step));
        if (s->opset < 14) set_output(s, 3 + i, build_cast(b, statistics[i], dtype_of(operands[1])));
    }
    return batch.result;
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

Value *translate_layer_norm(Site *s) {
    Builder *b = s->b;
    Value *x = operand(s, 0), *scale = operand(s, 1), *operands[] = {x, scale, optional_operand(s, 2)};
    Attrs attrs = {.axis = attribute_axis(s, "axis", -1, rank_of(x)), .epsilon = read_epsilon(s)};
    if (wants_output(s, 1) || wants_output(s, 2)) {
        tj_dtype stash = attribute_dtype(s, "stash_type", TJ_FLOAT32);
        ReducedAxes over = {ints_counting(b, (int)attrs.axis, rank_of(x)), true};
        Value *wide = build_widened(b, x);
        set_output(s, 1, build_cast(b, build_exact_mean(b, wide, over), stash));
        Value *radicand = build_with(b, OP_ADD, build_variance(b, wide, over, 0), attrs.epsilon);
        set_output(s, 2, build_cast(b, build_unary(b, OP_RSQRT, radicand), stash));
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
    Ints axes = find_attribute(s, "axes") ? attribute_ints(s, "axes") : INTS(0, 2, 3);
    return build_standardized(s->b, operand(s, 0), axes, 1e-9);
}

Value *translate_lp_norm(Site *s) {
    Value *x = operand(s, 0);
    int64_t p = attribute_int(s, "p", 2);
    if (!require(s->b, p == 1 || p == 2, "attribute \"p\" must be 1 or 2")) return NULL;
    return build_unit_vectors(s->b, x, attribute_axis(s, "axis", -1, rank_of(x)), (double)p);
}

Value *translate_lrn(Site *s) {
    ResponseNorm norm = {attribute_count(s, "size"), attribute_real(s, "alpha", 1e-4F),
                         attribute_real(s, "beta", 0.75), attribute_real(s, "bias", 1)};
    return build_local_response_norm(s->b, operand(s, 0), norm);
}
