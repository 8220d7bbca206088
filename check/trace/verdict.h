/* Deciding whether some outputs are the ones that the interpreter gives for a test case. */
#pragma once

#include "check/trace/proof.h"
#include "runtime/compare.h"

typedef struct Verdict {
    bool agrees;
    double error; /* the worst of any output that is not lost in rounding */
    int output;   /* the first that does not agree */
    Label how;    /* its worst element */
    int proved;   /* outputs that miss the tolerance, but were proved right kernel by kernel */
    bool *lost;   /* for each output: it is one of those, and has no correct digit. NULL if none is. */
} Verdict;

/* Runs the test case, and on the way works out what compare_candidate will allow, which saves it a run. */
bool run_reference(TestCase *test, double tolerance);

/* The test case has run. A positive `tolerance` is all that is allowed. With zero it is float32's, or
 * float64's for such outputs, and what misses it has to be proved right. */
Verdict compare_candidate(TestCase *test, const Candidate *candidate, double tolerance);
/* Only the float outputs, with no proof. */
Verdict compare_floats(TestCase *test, Array *const *actual, double tolerance);
/* Bit for bit. */
Verdict compare_bits(Array *const *expected, Array *const *actual, int count);
