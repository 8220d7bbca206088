/* Seeded random graphs, for holding any way of running a graph against the interpreter.
 *
 * The generator knows which values every correct implementation must give exactly, and which may be rounded
 * differently. Only the first kind feeds ops that would magnify a last bit, such as floor, less or div. So a
 * mismatch is a fault, and no seed has to be left out. */
#pragma once

#include "tests/arrays.h"

#include "runtime/executable.h"

typedef struct RandomGraph {
    Graph *graph;  /* its inputs may mention the symbols `n` and `m` */
    bool *rounded; /* by value id, in the graph's arena: whether the value may be rounded differently */
} RandomGraph;

/* With `exact`, products count as exact, which rules out FMA contraction. */
RandomGraph random_graph(Env *env, uint64_t seed, bool exact);
/* Small multiples of a quarter, so that ties happen; with `specials`, some NaN, infinity, -0.0 or extreme
 * integers. */
Array *awkward_array(Env *env, TestRandom *random, tj_dtype dtype, Ints shape, bool specials);

typedef Executable *(*ExecutableFactory)(void *user, Env *env, const Graph *graph);

typedef struct RandomTrials {
    uint64_t first_seed;
    int count;
    bool exact; /* the factory's executables neither contract nor reassociate elementwise arithmetic */
    ExecutableFactory make;
    void *user;
} RandomTrials;

typedef struct SeedRange {
    uint64_t first, end;
} SeedRange;

/* TRACEJIT_SEEDS=FIRST:COUNT overrides the trials' own range, for a longer hunt or for one graph. */
SeedRange seeds_to_try(const RandomTrials *trials);

/* Runs each graph at three sizes, an empty one among them. Fails the test, with the seed and the graph, on a
 * mismatch. */
void check_random_graphs(Env *env, const RandomTrials *trials);
