/* The steps of softmax and attention, for their rules and for formulas that need what lies between them. */
#pragma once

#include "ir/compose.h"

/* The gradient for the input of a softmax along `axis`, from its result `y` and that result's gradient. */
Value *build_softmax_gradient(Builder *b, Value *y, Value *g, int64_t axis);

/* scale * query key', widened, since scores overflow half precision easily. */
Value *build_attention_scores(Builder *b, Value *query, Value *key, double scale);
/* Adds the mask, which may be NULL, and with `causal` hides the keys past each query's own index. */
Value *build_masked_scores(Builder *b, Value *scores, Value *mask, bool causal);
/* Whether each of [queries, keys] is seen, where query i sees the keys up to i + `lead`. */
Value *build_causal_pattern(Builder *b, Dim queries, Dim keys, Dim lead);

/* The share of an attention's scale that goes on the keys, so that their product with the queries overflows
 * only where the scores do. It is a power of two, and so changes no rounding. */
double attention_key_scale(tj_dtype dtype, double scale);
