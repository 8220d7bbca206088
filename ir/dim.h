/* Symbolic integers: the extents of tensors, and the index arithmetic of kernels.
 *
 * A Dim is a constant plus a sum of terms, each a coefficient times a product of atoms. The form is
 * canonical, so most equal expressions compare equal. A symbol is known by its name and is never negative.
 * Expressions are immutable and live in the arena that made them; constants need none. On overflow, or
 * past MAX_DIM_SIZE, an operation records an error in the arena's Env and returns zero. */
#pragma once

#include "ir/dim_kinds.h"
#include "support/arena.h"
#include "support/text.h"

enum { MAX_DIM_SIZE = 2000 /* atoms in one expression, nested ones included */ };

/* A graph's symbols have only a name. Those of lowered code are numbered, and their names serve to print and
 * to order them: `s2` is slot 2 of a program's sizes, `i3` counts along axis 3 of a kernel, and `g7` is the
 * value of its expression 7. */
typedef enum SymbolKind { SYMBOL_NAMED, SYMBOL_SLOT, SYMBOL_AXIS, SYMBOL_EXPR } SymbolKind;

typedef struct Dim {
    int64_t constant;
    const struct DimSum *sum; /* NULL for a constant */
} Dim;

/* Both ends are included; INT64_MIN and INT64_MAX stand for no bound. */
typedef struct Interval {
    int64_t low, high;
} Interval;

typedef struct Atom {
    AtomKind kind;
    const char *name; /* of a symbol */
    SymbolKind symbol;
    int number;   /* of a symbol that is not SYMBOL_NAMED */
    bool bounded; /* a symbol that is known to be less than `left` */
    Dim left, right;
    int64_t typical; /* what cost estimates take a symbol for, or zero; no part of its identity */
    Interval interval;
    uint64_t hash;
    int size;
} Atom;

typedef struct DimTerm {
    int64_t coefficient;
    int atom_count;
    const Atom *const *atoms;
} DimTerm;

typedef struct DimSum {
    uint64_t hash;
    int size, term_count;
    DimTerm terms[];
} DimSum;

typedef struct Dims {
    const Dim *at;
    int count;
} Dims;

#define DIMS(...) ((Dims){(const Dim[]){__VA_ARGS__}, COUNT_OF(((const Dim[]){__VA_ARGS__}))})

static inline Dim dim_const(int64_t value) {
    return (Dim){value, NULL};
}

static inline bool dim_is_const(Dim dim) {
    return !dim.sum;
}

static inline bool dims_are_const(Dims dims) {
    for (int i = 0; i < dims.count; i++)
        if (dims.at[i].sum) return false;
    return true;
}

static inline bool dims_have_zero(Dims dims) {
    for (int i = 0; i < dims.count; i++)
        if (!dims.at[i].sum && dims.at[i].constant == 0) return true;
    return false;
}
static inline bool dim_is(Dim dim, int64_t value) {
    return !dim.sum && dim.constant == value;
}

Dim dim_symbol(Arena *arena, const char *name);
/* With an `extent`, the symbol lies in [0, extent), as a loop's counter does. */
Dim dim_numbered(Arena *arena, SymbolKind kind, int number, const Dim *extent);
/* The same symbol, with a typical value. */
Dim dim_with_typical(Arena *arena, Dim symbol, int64_t typical);
/* Zero unless `dim` is a symbol that has one. */
int64_t dim_typical(Dim dim);
/* The number if `dim` is a symbol of that kind and nothing more, else -1. */
int dim_number(Dim dim, SymbolKind kind);
/* The name if `dim` is a symbol and nothing more, else NULL. */
const char *dim_symbol_name(Dim dim);

Dim dim_add(Arena *arena, Dim a, Dim b);
Dim dim_sub(Arena *arena, Dim a, Dim b);
Dim dim_mul(Arena *arena, Dim a, Dim b);
Dim dim_offset(Arena *arena, Dim a, int64_t by);
Dim dim_scale(Arena *arena, Dim a, int64_t by);
Dim dim_product(Arena *arena, Dims dims);
/* Division rounds down. The divisor must not be negative; where it is zero, the result means nothing. */
Dim dim_div(Arena *arena, Dim a, Dim b);
Dim dim_mod(Arena *arena, Dim a, Dim b);
Dim dim_ceil_div(Arena *arena, Dim a, Dim b);
Dim dim_min(Arena *arena, Dim a, Dim b);
Dim dim_max(Arena *arena, Dim a, Dim b);

/* Rewrites `b * (a / b) + a % b` as `a`, which undoes the splitting of an index. */
Dim dim_recombine(Arena *arena, Dim dim);

/* For code that takes expressions apart. */
const Atom *dim_lone_atom(Dim dim); /* the atom if `dim` is that and a constant, else NULL */
Dim dim_of_atom(Arena *arena, const Atom *atom);
Dim dim_of_term(Arena *arena, const DimTerm *term);
Interval dim_interval(Dim dim);

/* The same expression. Expressions that differ may still have one value. */
bool dim_equal(Dim a, Dim b);
bool dims_equal(Dims a, Dims b);
uint64_t dim_hash(Dim dim);

typedef enum Truth { TRUTH_UNKNOWN, TRUTH_ALWAYS, TRUTH_NEVER } Truth;

/* What can be proved of `a RELATION b` for all values of the symbols. */
Truth dim_decide(Arena *arena, Dim a, Relation relation, Dim b);

/* Copies `dim` into `arena`, with each symbol for which `lookup` returns true replaced by *value, which
 * must live as long as `arena`. With no lookup it is a plain copy. */
typedef bool (*SymbolLookup)(void *user, const char *name, Dim *value);
Dim dim_substitute(Arena *arena, Dim dim, SymbolLookup lookup, void *user);
/* The same with a lookup that sees the whole symbol. */
typedef bool (*AtomLookup)(void *user, const Atom *symbol, Dim *value);
Dim dim_replace(Arena *arena, Dim dim, AtomLookup lookup, void *user);
Dim dim_copy(Arena *arena, Dim dim);

/* Allocates nothing. Fails on overflow, or if `lookup` does not give a constant for some symbol. */
bool dim_evaluate(Env *env, Dim dim, SymbolLookup lookup, void *user, int64_t *value);

/* Calls `visit` for each mention of a symbol until it returns false; returns whether it never did. */
typedef bool (*SymbolVisitor)(void *user, const char *name);
bool dim_each_symbol(Dim dim, SymbolVisitor visit, void *user);
bool dim_mentions(Dim dim, const char *name);
/* The same two for the symbols of one kind. */
bool dim_each_number(Dim dim, SymbolKind kind, bool (*visit)(void *user, int number), void *user);
bool dim_mentions_kind(Dim dim, SymbolKind kind);

/* Such as `2 * batch + (h + 1) / 2 - min(n, 4) % 3`. A name that is not an identifier is quoted. */
void dim_print(Text *text, Dim dim);
char *dim_string(Arena *arena, Dim dim);
Label dim_label(Dim dim);
/* "[batch, 3]" */
Label dims_label(Dims dims);
