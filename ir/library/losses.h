/* The losses. */
#pragma once

#include "ir/compose.h"

typedef enum LossReduction { LOSS_NONE, LOSS_MEAN, LOSS_SUM } LossReduction;

/* ---- The loss of each element. The operands are already widened, and have one dtype. */

Value *build_squared_error(Builder *b, Value *x, Value *target);
Value *build_absolute_error(Builder *b, Value *x, Value *target);
/* Half the squared error up to an error of `delta`, and a straight line from there. */
Value *build_huber_error(Builder *b, Value *x, Value *target, Value *delta);
/* Huber's, over `beta`, which is positive. */
Value *build_smooth_l1_error(Builder *b, Value *x, Value *target, Value *beta);
/* Fails the call unless both lie in [0, 1]. */
Value *build_binary_cross_entropy(Builder *b, Value *x, Value *target);
/* `positive_weight` may be NULL. */
Value *build_logistic_loss(Builder *b, Value *x, Value *target, Value *positive_weight);
Value *build_soft_margin_loss(Builder *b, Value *x, Value *target);
/* x is a logarithm, and with `log_target` so is the target. */
Value *build_kl_divergence(Builder *b, Value *x, Value *target, bool log_target);
/* x is a rate, to which `epsilon` is added, or without that its logarithm. `full` adds Stirling's term. */
Value *build_poisson_loss(Builder *b, Value *x, Value *target, Value *epsilon, bool full);

/* Broadcasting a target by mistake gives a plausible and wrong loss. This gives the target in the shape of x,
 * and fails if it has another. */
Value *build_matching_target(Builder *b, Value *target, const Value *x);
/* Weighs those losses, if `weight` is not NULL, reduces them, and rounds to `dtype`. */
Value *build_reduced_loss(Builder *b, Value *losses, Value *weight, LossReduction reduction, tj_dtype dtype);

/* ---- Over classes. The scores are [N, C, ...], or [C] for one sample. */

typedef struct ClassLoss {
    Value *weights; /* [C], or NULL */
    LossReduction reduction;
    int64_t ignore_index;
    Value *smoothing; /* a scalar in the scores' widened dtype, or NULL; only for OP_CROSS_ENTROPY */
} ClassLoss;

/* `op` is OP_NLL_LOSS or OP_CROSS_ENTROPY. The target has a class for each sample. */
Value *build_class_loss(Builder *b, Op op, Value *scores, Value *target, const ClassLoss *loss);
/* Cross entropy where the target has a probability for each score. */
Value *build_soft_cross_entropy(Builder *b, Value *scores, Value *target, const ClassLoss *loss);
