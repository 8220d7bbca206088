/* Looking up the rows of a table, one by one or in bags. Indices are int64, and a negative one is an error.
 */
#pragma once

#include "ir/library/indexing.h"

typedef struct Embedding {
    Value *table;
    Value *padding;    /* NULL, or the int64 index of a row that gets no gradient, and that bags leave out */
    bool by_frequency; /* a row's gradient is divided by the number of times that it is looked up */
} Embedding;

Value *build_embedding(Builder *b, Embedding embedding, Value *indices);

typedef struct Bags {
    Value *indices, *offsets; /* vectors: a bag holds the indices from its offset to the next */
    bool last_is_end;         /* the last offset starts no bag */
    Combination combination;  /* add, mean or max */
    Value *weights;           /* NULL, or for a sum a factor for each index */
} Bags;

/* A row for each bag. An empty bag gives zeros. */
Value *build_embedding_bags(Builder *b, Embedding embedding, Bags bags);

/* Scales the rows whose norm is over `limit` down to it. `norms` has extent one on the last axis. */
Value *build_limited_rows(Builder *b, Value *rows, Value *norms, double limit);
