/* The part of dim.h that a compiled program needs. It is freestanding. */
#pragma once

#include "support/integers.h"

/* No tensor has more elements, so byte counts and index arithmetic cannot overflow. */
#define MAX_ELEMENTS ((int64_t)1 << 40)

typedef enum AtomKind { ATOM_SYMBOL, ATOM_DIV, ATOM_MOD, ATOM_MIN, ATOM_MAX } AtomKind;

/* For any kind but a symbol. False for a negative divisor; one of zero gives zero. */
static inline bool atom_apply(AtomKind kind, int64_t left, int64_t right, int64_t *value) {
    if (kind == ATOM_MIN || kind == ATOM_MAX)
        *value = kind == ATOM_MIN ? min_int(left, right) : max_int(left, right);
    else if (right > 0)
        *value = kind == ATOM_DIV ? floor_div(left, right) : floor_mod(left, right);
    else
        *value = 0;
    return right >= 0 || kind == ATOM_MIN || kind == ATOM_MAX;
}

typedef enum Relation { RELATION_EQUAL, RELATION_NOT_EQUAL, RELATION_AT_MOST } Relation;

static inline bool relation_holds(int64_t a, Relation relation, int64_t b) {
    return relation == RELATION_EQUAL ? a == b : relation == RELATION_NOT_EQUAL ? a != b : a <= b;
}

static inline const char *relation_name(Relation relation) {
    return relation == RELATION_EQUAL ? "==" : relation == RELATION_NOT_EQUAL ? "!=" : "<=";
}
