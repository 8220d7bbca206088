/* What rescales a tensor by its own statistics, beyond the norms that are ops. */
#pragma once

#include "ir/compose.h"

typedef struct BatchStatistics {
    Value *result, *mean, *variance; /* the statistics are widened, and the variance is biased */
} BatchStatistics;

BatchStatistics build_batch_norm_training(Builder *b, Value *x, Value *scale, Value *bias, double epsilon);
/* A running statistic, moved towards `current` by the fraction `step`, which is a float64 scalar. */
Value *build_moving_average(Builder *b, Value *running, Value *current, Value *step);

typedef struct RunningStatistics {
    Value *mean, *variance; /* either may be absent */
} RunningStatistics;

/* PyTorch's update from the batch `x`: the variance is made unbiased, an empty batch changes nothing, and no
 * gradient passes. */
RunningStatistics build_running_statistics(Builder *b, RunningStatistics old, const Value *x,
                                           BatchStatistics batch, Value *momentum);
/* The same for instance norm, from the mean of the statistics of the batch's items. */
RunningStatistics build_running_instance_statistics(Builder *b, RunningStatistics old, Value *x,
                                                    Value *momentum);

/* `direction`, with the norm `length` in each slice along `axis`, or as a whole if that is -1. */
Value *build_weight_norm(Builder *b, Value *direction, Value *length, int axis);
/* x over its norm along the axis. A vector of zeros stays as it is. */
Value *build_unit_vectors(Builder *b, Value *x, int axis, double order);
/* (x - mean) / (deviation + epsilon) */
Value *build_standardized(Builder *b, Value *x, Ints axes, double epsilon);

typedef struct ResponseNorm {
    int64_t size;
    double alpha, beta, bias;
} ResponseNorm;

/* x / (bias + alpha * the mean square of `size` neighbouring channels) ^ beta */
Value *build_local_response_norm(Builder *b, Value *x, ResponseNorm norm);

/* Both take operands of one dtype, which broadcast. The second is over the last axis. */
Value *build_cosine_similarity(Builder *b, Value *x, Value *y, int axis, double epsilon);
Value *build_pairwise_distance(Builder *b, Value *x, Value *y, double order, double epsilon, bool keep_dims);
