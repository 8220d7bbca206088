/* Random numbers of the distributions that are no op of their own. */
#pragma once

#include "ir/compose.h"

/* The key and a counter of its own, for one call of a function here. */
typedef struct Draw {
    Value *key, *counter;
} Draw;

/* The parameters of these two are scalars of the widened dtype. The first never gives `high`. */
Value *build_uniform(Builder *b, Draw draw, tj_dtype dtype, Dims shape, Value *low, Value *high);
Value *build_normal(Builder *b, Draw draw, tj_dtype dtype, Dims shape, Value *mean, Value *deviation);
/* int64 in [low, high), which are int64 scalars that the caller has checked. */
Value *build_random_integers(Builder *b, Draw draw, Dims shape, Value *low, Value *high);
/* The same from the generator's bits, which reach every integer of any range, but cannot be exported. */
Value *build_integers_from_bits(Builder *b, Draw draw, Dims shape, Value *low, Value *high);
/* True with the probability `chances`, which broadcasts to `shape`. */
Value *build_bernoulli(Builder *b, Draw draw, Dims shape, Value *chances);
/* [N, samples] classes of `dtype`, drawn by the logits [N, C]. */
Value *build_categorical(Builder *b, Draw draw, Value *logits, Dim samples, tj_dtype dtype);
/* Dropout by a ratio that may be data: a scalar of x's widened dtype. *kept gets the mask. */
Value *build_masked_dropout(Builder *b, Draw draw, Value *x, Value *ratio, Value **kept);

/* Dropout inside a larger formula. Without a draw, nothing is dropped. */
typedef struct Dropout {
    double probability;
    Draw draw;
} Dropout;

Value *build_dropped(Builder *b, Value *x, Dropout dropout);
