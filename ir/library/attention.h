/* Attention and its neighbours in a transformer. A tensor with heads is [..., heads, time, features]. */
#pragma once

#include "ir/library/draws.h"

typedef struct Attention {
    Value *query, *key, *value;
    Value *mask; /* NULL; a float that is added to the scores; or a bool, true where a key is seen */
    double scale;
    bool causal;       /* query i sees the keys up to i */
    bool blind_is_nan; /* a query that sees no key gives NaN, and not zeros */
    double cap;        /* if positive, the scores become cap * tanh(scores / cap) before they are masked */
    Dropout dropout;
} Attention;

/* What lies between the query and the result, widened. */
typedef struct AttentionSteps {
    Value *scores, *capped, *masked, *weights;
} AttentionSteps;

/* This is the `attention` op, unless there is a cap or dropout, or `steps` is not NULL. */
Value *build_attention(Builder *b, const Attention *attention, AttentionSteps *steps);
/* 1 / sqrt(features) */
double attention_scale(int64_t features);
/* The additive mask `bias`, or zeros of `dtype` if that is NULL, with minus infinity where `seen` is false.
 */
Value *build_hidden_unless(Builder *b, Value *seen, Value *bias, tj_dtype dtype);
/* Grouped queries: each head of x is repeated for its share of the query's `heads`. */
Value *build_shared_heads(Builder *b, Value *x, Dim heads);

/* Each is [batch, heads, time, features]. The query may have a multiple of the others' heads. */
typedef struct LinearAttention {
    Value *query, *key, *value;
    Value *decay; /* NULL, or the logarithm of what the state keeps, for each feature of the key or for all */
    Value *rate;  /* NULL, or for the delta rule how much of the error is written, with one feature */
    double scale;
} LinearAttention;

/* A recurrence on *state, [batch, heads, key features, value features], which may start as NULL for zeros.
 * The result has the query's dtype, and the last state is left widened. */
Value *build_linear_attention(Builder *b, const LinearAttention *attention, Value **state);

/* Turns pairs among the first features of x. The tables broadcast to x but for their last axis, which has an
 * angle for each pair. A pair is two neighbours if `interleaved`, and otherwise has a feature from each half.
 */
Value *build_rotary_embedding(Builder *b, Value *x, Value *cosines, Value *sines, bool interleaved);
