/* Holding a back end's sorts, scans, searches and suppression against the interpreter, on hostile values. */
#pragma once

#include "jit/jit.h"
#include "tests/graphs.h"

/* The values of the symbols a, n, b and k. */
typedef struct Extents {
    int64_t a, n, b, k;
} Extents;

typedef struct AlgorithmTrial {
    Env *env;
    Jit *jit;
    CompileOptions options;
    const Extents *extents;
    int count;
    bool is_brief; /* each shape meets one kind of values, and not all */
} AlgorithmTrial;

#define EXTENTS(...) \
    .extents = (const Extents[]){__VA_ARGS__}, .count = COUNT_OF(((const Extents[]){__VA_ARGS__}))

/* The first k of [a, n]. */
void assert_sorts_agree(const AlgorithmTrial *trial, const char *dtype);
/* Along the middle of [a, n, b]. */
void assert_scans_agree(const AlgorithmTrial *trial, const char *dtype);
/* The true elements of n, and the first k of them. */
void assert_compactions_agree(const AlgorithmTrial *trial);
/* [a, b] among [a, n] bounds. */
void assert_searches_agree(const AlgorithmTrial *trial, const char *dtype);
/* At most k of each of a sets of n boxes. */
void assert_suppressions_agree(const AlgorithmTrial *trial, const char *dtype);
/* Any graph over those symbols. Each element may be off by `tolerance` of its size, or of one. */
void assert_algorithm_agrees(const AlgorithmTrial *trial, const char *text, double tolerance);
