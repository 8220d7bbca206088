/* Counting n-grams of integer tokens. */
#pragma once

#include "ir/compose.h"

/* float32 [rows, n-grams]: how often each n-gram stands in each row of the int64 `tokens`, with the same gap
 * of at most `skips` between all of its tokens. `grams` lists them one after another, and each has `length`.
 */
Value *build_ngram_counts(Builder *b, Value *tokens, Ints grams, int length, int64_t skips);
