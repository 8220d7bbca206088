/* The dynamic extents of a graph's inputs, and the ranges of them that a variant takes. */
#pragma once

#include "ir/graph.h"

#include <stdatomic.h>

/* A symbol, and the first axis of an input that has it as its extent. */
typedef struct InputSymbol {
    const char *name;
    int input, axis;
    bool grows;         /* it is the length or the capacity of a cache, which no two calls need share */
    int64_t typical;    /* what the graph says that most calls will have, or zero */
    int64_t first;      /* its value in the first call */
    atomic_bool varies; /* a later call has had another */
} InputSymbol;

typedef VEC(InputSymbol) InputSymbols;

/* Both ends are included. Where they are equal, the extent is fixed: kernels have it as a constant. Otherwise
 * they take it as an argument, and are tuned for `typical`, unless that is zero. */
typedef struct ExtentRange {
    int64_t least, most, typical;
} ExtentRange;

/* How the range of a symbol follows from its extent in a call. Only the first fixes an extent that grows. */
typedef enum Fit {
    FIT_ALL_FIXED,
    FIT_EXACT,
    FIT_TYPICAL,  /* fixed at the symbol's typical value, if it has one, and otherwise exact */
    FIT_CLASS,    /* the extent's size class; fixed if it is 0 or 1, or has never varied */
    FIT_VARYING,  /* any extent if it has varied, and otherwise fixed */
    FIT_TUNED,    /* any extent, tuned for this call and the first */
    FIT_ANYTHING, /* any extent */
} Fit;

bool has_dynamic_inputs(const Graph *graph);
bool input_symbols_collect(Arena *arena, const Graph *graph, InputSymbols *symbols);
bool has_growing_state(const InputSymbols *symbols);
/* -1, which no range holds, if the input lacks the axis. */
int64_t symbol_extent(const InputSymbol *symbol, Array *const *inputs);
/* Thread-safe. */
void note_varying_symbols(const InputSymbols *symbols, Array *const *inputs);

ExtentRange range_for(const InputSymbol *symbol, Array *const *inputs, Fit fit);

static inline bool range_is_fixed(ExtentRange range) {
    return range.least == range.most;
}

/* What one needs to know of a variant's ranges to compare them with another's. All zeros is that of none. */
typedef struct Coverage {
    uint64_t hash;
    int breadth; /* zero if every extent is fixed; the narrower of two variants has the better code */
} Coverage;

void coverage_add(Coverage *coverage, ExtentRange range);
Coverage coverage_for(const InputSymbols *symbols, Array *const *inputs, Fit fit);
