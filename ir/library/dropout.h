/* Dropout inside a larger formula. */
#pragma once

#include "ir/compose.h"

/* The key and the counter are those of one random op. Without them nothing is dropped. */
typedef struct Dropout {
    double probability;
    Value *key, *counter;
} Dropout;

static inline Value *build_dropped(Builder *b, Value *x, Dropout dropout) {
    if (!dropout.key) return x;
    return build(b, OP_DROPOUT, VALUES(x, dropout.key, dropout.counter),
                 &(Attrs){.alpha = dropout.probability});
}
