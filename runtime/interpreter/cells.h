/* The interpreter computes on cells: an element of any dtype, widened to 64 bits. Kernels load a row of them,
 * work on it and store it, so only these functions know the dtypes, and each result is rounded once. */
#pragma once

#include "ir/op.h"

typedef union Cell {
    double real;
    int64_t integer;
    uint64_t word; /* unsigned dtypes and bool; also all integer arithmetic, which wraps */
} Cell;

/* Which member of a cell holds a dtype. */
typedef enum Domain { DOMAIN_REAL, DOMAIN_SIGNED, DOMAIN_UNSIGNED } Domain;

Domain domain_of(tj_dtype dtype);

/* The elements first, first + step, ... of `data`. */
void cells_load(Cell *cells, int64_t count, tj_dtype dtype, const void *data, int64_t first, int64_t step);
/* Into the elements first, first + 1, ...: reals are rounded and integers wrap. */
void cells_store(const Cell *cells, int64_t count, tj_dtype dtype, void *data, int64_t first);

/* The whole array, in `arena`. */
Cell *cells_of(Arena *arena, const Array *array);
/* Stores the whole array, and returns true so that a kernel can end with it. */
bool cells_into(Array *array, const Cell *cells);

/* `op` is OP_ADD, OP_MUL, OP_MIN or OP_MAX. */
static inline Cell cell_combine(Op op, Domain domain, Cell a, Cell b) {
    bool real = domain == DOMAIN_REAL;
    if (op == OP_ADD) return real ? (Cell){.real = a.real + b.real} : (Cell){.word = a.word + b.word};
    if (op == OP_MUL) return real ? (Cell){.real = a.real * b.real} : (Cell){.word = a.word * b.word};
    Cell low = op == OP_MAX ? a : b, high = op == OP_MAX ? b : a;
    if (real) return low.real < high.real || b.real != b.real ? b : a;
    return (domain == DOMAIN_SIGNED ? low.integer < high.integer : low.word < high.word) ? b : a;
}

/* False if either is NaN. */
static inline bool cell_at_most(Domain domain, Cell a, Cell b) {
    if (domain == DOMAIN_REAL) return a.real <= b.real;
    return domain == DOMAIN_SIGNED ? a.integer <= b.integer : a.word <= b.word;
}

/* What combining no elements of `dtype` gives. */
Cell cell_identity(Op combiner, tj_dtype dtype);
