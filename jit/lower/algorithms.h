/* Ops with OP_ALGORITHM are no loop nests. A target runs each as launches of *routines*, which are kernels
 * that are written by hand, on dense row-major operands. */
#pragma once

#include "jit/lower/lowering.h"

/* A node that is being turned into steps. Each of its values is all of a buffer. */
typedef struct Algorithm {
    Lowering *l;
    const Node *node;
    Buffer **inputs, **results;
    Steps *steps;
} Algorithm;

typedef struct Buffers {
    Buffer *const *at;
    int count;
} Buffers;

#define BUFFERS(...) ((Buffers){(Buffer *const[]){__VA_ARGS__}, COUNT_OF(((Buffer *const[]){__VA_ARGS__}))})

typedef struct RoutineLaunch {
    const char *routine;
    Buffers reads, writes; /* its arguments, in this order. It may read what it writes. */
    Dims parameters;       /* at most MOST_PARAMETERS */
    Dim work, tasks;       /* the launch is skipped unless both are positive */
    double task_cycles;
    void *plan; /* for the target's `describe` */
} RoutineLaunch;

/* Whether the launch can never have anything to do. */
bool launch_is_idle(const RoutineLaunch *launch);
void algorithm_launch(const Algorithm *a, const RoutineLaunch *launch);
/* The call fails with TJ_ERROR_LIMIT if `size` is over `most`. */
void algorithm_limit(const Algorithm *a, Dim size, int64_t most, const char *message);

/* A value seen as [outer, length, inner] around one axis. */
typedef struct Lines {
    Dim outer, length, inner, elements;
} Lines;

Lines lines_along(Lowering *l, const Value *value, int64_t axis);
/* The rows that an argsort reads, and those of its result, which top-k makes shorter. */
typedef struct SortedRows {
    Lines x, order;
    tj_dtype dtype;
} SortedRows;

/* Also has the call fail if an index would not fit the 32 bits that the routines may keep it in. */
SortedRows sorted_rows(const Algorithm *a);
/* `wanted`, but at most `most` and at least one. */
Dim count_up_to(Arena *arena, Dim wanted, Dim most);
/* The quotient rounded down, where a divisor of zero counts as one. */
Dim even_share(Arena *arena, int64_t whole, Dim among);
/* The quotient rounded up. */
Dim pieces_of(Arena *arena, Dim elements, int64_t piece);
