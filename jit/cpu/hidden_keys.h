/* The keys that attention may skip: those after the last one that a block of queries sees. Their weights are
 * exactly zero, so the result keeps its bits. Each call decides that from its own operands, since a mask is
 * only added to a score, and a hidden value still counts, times zero. */
#pragma once

#include "jit/lower/operands.h"

/* The operands of attention. */
enum { QUERY, KEY, VALUE, MASK };

typedef struct HiddenKeys {
    Lowering *l;
    const Node *attention;
    const Operand *query;
    Buffer *packed_keys, *packed_values; /* with no gaps */
    double score_factor;                 /* for a product of a query and a packed key */
    /* What hidden_keys_survey finds. Without a mask to go by, there are only the values' magnitudes. */
    Buffer *key_magnitudes, *value_magnitudes;
    Storage query_magnitudes, seen;
} HiddenKeys;

/* Whether it is worth looking. */
bool attention_may_hide_keys(Lowering *l, const Node *attention);
/* Gives `owner` the feeders that look at the operands. */
void hidden_keys_survey(HiddenKeys *hidden, Fused *owner);
/* How many the queries from `first` on may skip, as int64. */
Expr *hidden_keys_count(const HiddenKeys *hidden, Kernel *k, Dims head, Dim first, Dim queries);
