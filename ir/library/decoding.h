/* Attention over a cache in which each sample has a length of its own. A tensor with heads is [batch, heads,
 * time, features], and places are int64. */
#pragma once

#include "ir/library/attention.h"

/* A cache of `length` places: each sample's old ones up to its start, then the new ones, and then zeros.
 * `old` may be NULL. */
Value *build_extended_cache(Builder *b, Value *old, Value *fresh, Value *starts, Dim length);

/* [batch, 1, queries, keys]: whether a query at one of `places`, [batch, queries], sees a key. It sees the
 * last `window` up to its own, or all of those if that is not positive. */
Value *build_seen_keys(Builder *b, Value *places, Dim keys, int64_t window);

/* Gives each head one more key, whose score is that head's item of `sinks` and whose value is zero. The
 * attention must have an additive mask, and not be causal. */
void add_attention_sinks(Builder *b, Attention *attention, Value *sinks);
