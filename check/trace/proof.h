/* Proving, kernel by kernel, that some outputs differ from the reference's only by rounding.
 *
 * The code in doubt runs once more, and hands over each value that it stores. The interpreter then runs the
 * original graph with error bounds. Where a value is within rounding of a stored one, it goes on from the
 * stored one, so the next kernel and the interpreter have the same operands, and no difference builds up. If
 * this run ends within rounding of the outputs in doubt, every step towards them was right.
 *
 * Stored values are matched by their elements and taken only within the bound, so nothing about them has to
 * be trusted. What a wrong kernel stores is not taken, and neither is what a kernel makes of memory that was
 * overwritten; the difference then reaches the outputs. */
#pragma once

#include "check/trace/testcase.h"

/* Outputs in doubt, and how to compute them again: by the executable, or else by interpreting the graph. With
 * neither, the whole graph counts as one kernel. */
typedef struct Candidate {
    Array *const *outputs;
    const TestCase *call; /* the inputs, and the graph */
    Executable *executable;
} Candidate;

/* The end of that run. The innermost scope owns both lists. */
typedef struct Proof {
    Array **outputs;
    Array **bounds; /* an item is NULL where the output is exact */
} Proof;

/* False, without an error, if the interpreter cannot follow, as when a guard goes the other way. */
bool follow_candidate(const TestCase *test, const Candidate *candidate, Proof *proof);
/* Whether `actual` is within rounding of where the run ended, for that output. */
bool proof_covers(const Proof *proof, int output, const Array *actual);
