/* The losses. */
#include "ir/library/losses.h"

#include "ir/library/arithmetic.h"
#include "ir/library/checks.h"
#include "ir/library/shapes.h"
#include "ir/ops/formula.h"

#include <math.h>

static Value *negated(Builder *b, Value *x) {
    return build_unary(b, OP_NEG, x);
}

/* ---- The loss of each element */

Value *build_squared_error(Builder *b, Value *x, Value *target) {
    return build_square(b, build_sub(b, x, target));
}

Value *build_absolute_error(Builder *b, Value *x, Value *target) {
    return build_unary(b, OP_ABS, build_sub(b, x, target));
}

/* With the error e clamped to c, both pieces are c * (e - c / 2). No square of a large error is taken. */
static Value *huber_over(Builder *b, Value *error, Value *delta, Value *divisor) {
    Value *clamped = build_clamp(b, error, negated(b, delta), delta);
    Value *slope = divisor ? build_div(b, clamped, divisor) : clamped;
    return build_mul(b, slope, build_sub(b, error, build_with(b, OP_MUL, clamped, 0.5)));
}

Value *build_huber_error(Builder *b, Value *x, Value *target, Value *delta) {
    return huber_over(b, build_sub(b, x, target), delta, NULL);
}

Value *build_smooth_l1_error(Builder *b, Value *x, Value *target, Value *beta) {
    return huber_over(b, build_sub(b, x, target), beta, beta);
}

Value *build_binary_cross_entropy(Builder *b, Value *x, Value *target) {
    require_probability(b, x, "every element of the input must be between 0 and 1");
    require_probability(b, target, "every element of the target must be between 0 and 1");
    return build_binary(b, OP_BINARY_CROSS_ENTROPY, x, target);
}

/* Both softplus(x) and softplus(-x) are softplus(-|x|) and a line, so the small loss of a confident and right
 * answer does not cancel. |x| is a select, since abs has no slope at zero. */
Value *build_logistic_loss(Builder *b, Value *x, Value *target, Value *positive_weight) {
    Value *no = build_from(b, OP_SUB, 1, target), *yes = target, *positive = build_from(b, OP_LESS, 0, x);
    Value *tail = build_unary(b, OP_SOFTPLUS, build_select(b, positive, negated(b, x), x));
    if (positive_weight) {
        yes = build_mul(b, target, build_broadcast(b, positive_weight, dims_of(x)));
        tail = build_mul(b, tail, build_add(b, no, yes));
    }
    return build_add(b, tail, build_mul(b, build_select(b, positive, no, negated(b, yes)), x));
}

Value *build_soft_margin_loss(Builder *b, Value *x, Value *target) {
    return build_unary(b, OP_SOFTPLUS, negated(b, build_mul(b, x, target)));
}

Value *build_kl_divergence(Builder *b, Value *x, Value *target, bool log_target) {
    if (log_target) return build_mul(b, build_unary(b, OP_EXP, target), build_sub(b, target, x));
    Value *safe = build_select(b, build_with(b, OP_EQUAL, target, 0), build_like(b, target, 1), target);
    /* A target of zero adds nothing, but the slope there is not finite. */
    Value *logarithm = build_unary(b, OP_LOG, safe);
    logarithm = build_binary(b, OP_STRAIGHT_THROUGH, logarithm, build_unary(b, OP_LOG, target));
    return build_mul(b, target, build_sub(b, logarithm, x));
}

/* log(target!), which counts as zero up to a target of one. */
static Value *stirling_term(Builder *b, Value *target) {
    Value *small = build_with(b, OP_LESS_EQUAL, target, 1);
    Value *count = build_select(b, small, build_like(b, target, 1), target);
    Value *logarithm = build_unary(b, OP_LOG, count);
    Value *leading = build_sub(b, build_mul(b, build_with(b, OP_ADD, count, 0.5), logarithm), count);
    return build_select(b, small, build_like(b, target, 0),
                        build_with(b, OP_ADD, leading, log(2 * M_PI) / 2));
}

Value *build_poisson_loss(Builder *b, Value *x, Value *target, Value *epsilon, bool full) {
    Value *rate = epsilon ? x : build_unary(b, OP_EXP, x);
    Value *log_rate = epsilon ? build_unary(b, OP_LOG, build_add(b, x, epsilon)) : x;
    Value *loss = build_sub(b, rate, build_mul(b, target, log_rate));
    return full ? build_add(b, loss, stirling_term(b, target)) : loss;
}

Value *build_matching_target(Builder *b, Value *target, const Value *x) {
    const char *message = arena_format(builder_arena(b), "input %s and target %s differ in shape",
                                       dims_label(dims_of(x)).text, dims_label(dims_of(target)).text);
    return message && build_guard_shape(b, target, dims_of(x), message) ? build_reshape(b, target, dims_of(x))
                                                                        : NULL;
}

Value *build_reduced_loss(Builder *b, Value *losses, Value *weight, LossReduction reduction, tj_dtype dtype) {
    if (weight) losses = build_mul(b, losses, build_broadcast(b, weight, dims_of(losses)));
    if (reduction != LOSS_NONE)
        losses = build_reduce_all(b, reduction == LOSS_SUM ? OP_REDUCE_SUM : OP_REDUCE_MEAN, losses);
    return build_cast(b, losses, dtype);
}

/* ---- Over classes */

static Value *class_loss_node(Builder *b, Op op, Value *scores, Value *target, const ClassLoss *loss) {
    static const Mode modes[] = {[LOSS_MEAN] = MODE_MEAN, [LOSS_SUM] = MODE_SUM};
    return build(b, op, VALUES(scores, target, loss->weights),
                 &(Attrs){.mode = modes[loss->reduction], .ignore_index = loss->ignore_index});
}

/* `x`, whose axis 1 is the classes, times their weights. */
static Value *weighted_by_class(Builder *b, Value *x, Value *weights) {
    if (!weights) return x;
    if (!require_rank(b, "the class weight", weights, 1, 1) ||
        !require_size(b, dim_of(weights, 0), RELATION_EQUAL, dim_of(x, 1),
                      "there must be a weight for each class"))
        return NULL;
    return build_mul(b, x, build_along_axis(b, build_cast(b, weights, dtype_of(x)), 1, rank_of(x)));
}

static Value *log_probabilities(Builder *b, Value *scores) {
    return build(b, OP_LOG_SOFTMAX, VALUES(scores), &(Attrs){.axis = 1});
}

/* (1 - smoothing) * sharp + smoothing * even */
static Value *smoothed(Builder *b, Value *sharp, Value *even, Value *smoothing) {
    return build_add(b, build_mul(b, sharp, build_from(b, OP_SUB, 1, smoothing)),
                     build_mul(b, even, smoothing));
}

static Value *smoothed_cross_entropy(Builder *b, Value *scores, Value *target, const ClassLoss *loss) {
    Value *logs = log_probabilities(b, build_widened(b, scores));
    ClassLoss plain = {build_widened(b, loss->weights), LOSS_NONE, loss->ignore_index};
    Value *sharp = class_loss_node(b, OP_NLL_LOSS, logs, target, &plain);
    Value *even = build_reduce(b, OP_REDUCE_MEAN, weighted_by_class(b, logs, plain.weights), INTS(1), false);
    Value *counts = build_binary(b, OP_NOT_EQUAL, target, build_int(b, TJ_INT64, loss->ignore_index));
    Value *losses = smoothed(b, sharp, build_masked(b, counts, negated(b, even)), loss->smoothing);
    if (loss->reduction != LOSS_MEAN)
        return build_reduced_loss(b, losses, NULL, loss->reduction, dtype_of(scores));
    /* Where every log-probability is -1, the loss of a sample is its weight. */
    plain.reduction = LOSS_SUM;
    Value *total =
        class_loss_node(b, OP_NLL_LOSS, build_full(b, dtype_of(logs), dims_of(logs), -1), target, &plain);
    return build_cast(b, build_div(b, build_reduce_all(b, OP_REDUCE_SUM, losses), total), dtype_of(scores));
}

Value *build_class_loss(Builder *b, Op op, Value *scores, Value *target, const ClassLoss *loss) {
    if (!require(b, dtype_is(dtype_of(target), DTYPE_INTEGER), "the target is %s, not integers",
                 type_label(type_of(target)).text))
        return NULL;
    target = build_cast(b, target, TJ_INT64);
    if (rank_of(scores) == 1) {
        if (!require_rank(b, "the target of one sample", target, 0, 1)) return NULL;
        Value *batched =
            build_class_loss(b, op, build_unsqueeze(b, scores, 0), build_flatten(b, target), loss);
        return build_as_scalar(b, batched);
    }
    return loss->smoothing ? smoothed_cross_entropy(b, scores, target, loss)
                           : class_loss_node(b, op, scores, target, loss);
}

Value *build_soft_cross_entropy(Builder *b, Value *scores, Value *target, const ClassLoss *loss) {
    if (!require_rank(b, "the input", scores, 1, TJ_MAX_RANK) ||
        !require(b, dtype_is(dtype_of(scores), DTYPE_FLOAT), "the input is %s, not floats",
                 tj_dtype_name(dtype_of(scores))) ||
        !require(b, loss->ignore_index < 0, "a target of probabilities has no class to ignore"))
        return NULL;
    target = build_matching_target(b, target, scores);
    if (rank_of(scores) == 1)
        return build_as_scalar(b, build_soft_cross_entropy(b, build_unsqueeze(b, scores, 0),
                                                           build_unsqueeze(b, target, 0), loss));
    tj_dtype dtype = dtype_promote(dtype_of(scores), dtype_of(target)), wide = dtype_widened(dtype);
    Value *logs = log_probabilities(b, build_cast(b, scores, wide)), *shares = build_cast(b, target, wide);
    if (loss->smoothing) {
        Value *even = build_from(b, OP_DIV, 1, build_count(b, logs, INTS(1)));
        shares = smoothed(b, shares, even, build_cast(b, loss->smoothing, wide));
    }
    Value *terms = weighted_by_class(b, build_mul(b, logs, shares), loss->weights);
    Value *losses = negated(b, build_reduce(b, OP_REDUCE_SUM, terms, INTS(1), false));
    return build_reduced_loss(b, losses, NULL, loss->reduction, dtype);
}
