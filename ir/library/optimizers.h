/* The arithmetic of optimizers. A state is passed by its address, and replaced with its next value. */
#pragma once

#include "ir/compose.h"

/* x + factor * y. With a factor of zero, y is not read. */
Value *build_plus_times(Builder *b, Value *x, Value *y, double factor);
/* x * scalar. Scalars are worked out once, in float64, and rounded where they meet a tensor. */
Value *build_times_scalar(Builder *b, Value *x, Value *scalar);
/* weight - rate * direction */
Value *build_descent(Builder *b, Value *weight, Value *direction, Value *rate);

/* Adds `push`, which is the gradient or a part of it, to the decayed velocity. Gives the direction. */
Value *build_momentum(Builder *b, Value **velocity, Value *gradient, Value *push, double memory,
                      bool nesterov);

/* The running means of the gradient and of its square. */
typedef struct Moments {
    Value *mean, *square;
} Moments;

void build_moments(Builder *b, Moments *moments, Value *gradient, double mean_memory, double square_memory);
/* 1 / (1 - memory^count), for a float64 count: what undoes the bias of a running mean that began at zero. */
Value *build_bias_correction(Builder *b, double memory, Value *count);
/* x / (sqrt(square) * root_factor + epsilon). The scalar `root_factor` may be NULL. */
Value *build_over_root(Builder *b, Value *x, Value *square, Value *root_factor, double epsilon);
