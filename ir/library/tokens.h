/* Choosing a decoder's next token from its logits. */
#pragma once

#include "ir/library/draws.h"

typedef struct TokenChoice {
    double temperature; /* zero takes the likeliest */
    int64_t top_k;      /* zero keeps all */
    double top_p;       /* one keeps all */
} TokenChoice;

static inline bool token_choice_draws(TokenChoice choice) {
    return choice.temperature != 0;
}

/* An int64 class for each line along the last axis, which disappears. `draw` is unused unless the choice
 * draws.
 */
Value *build_token_choice(Builder *b, Draw draw, Value *logits, TokenChoice choice);
