/* The activations that are no op of their own. Each widens half precision and rounds once, to the dtype of x.
 * A parameter that is a Value broadcasts with x, and has its dtype or the widened one. */
#pragma once

#include "ir/compose.h"

/* A clamp that passes no gradient at its bounds, which have the dtype of x. */
Value *build_hardtanh(Builder *b, Value *x, Value *low, Value *high);
Value *build_relu6(Builder *b, Value *x);
/* `value` where x is at most `threshold`. */
Value *build_threshold(Builder *b, Value *x, Value *threshold, Value *value);
/* Zero where |x| is at most `threshold`; elsewhere x, moved toward zero by `bias`. */
Value *build_shrink(Builder *b, Value *x, Value *threshold, Value *bias);
/* x where it is positive, and elsewhere slope * x. */
Value *build_prelu(Builder *b, Value *x, Value *slope);

/* scale * x where x is positive, and elsewhere scale * alpha * (exp(input_scale * x) - 1). */
Value *build_elu(Builder *b, Value *x, double alpha, double scale, double input_scale);
Value *build_celu(Builder *b, Value *x, double alpha);
Value *build_selu(Builder *b, Value *x);

/* log(1 + exp(beta * x)) / beta, or x where beta * x is above `threshold`. */
Value *build_softplus(Builder *b, Value *x, Value *beta, Value *threshold);
Value *build_log_sigmoid(Builder *b, Value *x);
Value *build_softsign(Builder *b, Value *x);
/* x - tanh(x) */
Value *build_tanhshrink(Builder *b, Value *x);
/* x * sigmoid(alpha * x) */
Value *build_swish(Builder *b, Value *x, double alpha);
