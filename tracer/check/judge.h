/* Deciding whether some outputs are the ones that the interpreter gave for a specimen. */
#pragma once

#include "runtime/compare.h"
#include "tracer/check/specimen.h"

typedef struct Verdict {
    bool agrees;
    bool sensitive; /* it agrees only because rounding moves the specimen's own outputs as much */
    double error;   /* the worst of any output that is not swamped */
    int swamped; /* outputs that rounding alone moves by half their size, so that no ratio means anything */
    const char *first_swamped; /* its name, which the specimen owns */
    int output;                /* the first that does not agree */
    Label how;                 /* its worst element */
} Verdict;

/* A positive `tolerance` is held to strictly. With zero, it is that of each output's dtype, or of the half
 * precision that the graph computes in, or else a few times what rounding alone does to that output. */
Verdict judge_outputs(const Specimen *specimen, Array *const *actual, double tolerance);
/* The same, with other outputs to expect than the specimen's own. */
Verdict judge_by_reference(const Specimen *specimen, Array *const *reference, Array *const *actual,
                           double tolerance);
/* Gives the outputs of a specimen, which need not have run, after passes or compiling. NULL if that fails,
 * with an error unless the failure is to be ignored. */
typedef Array **(*Transformation)(void *user, const Specimen *specimen);
/* judge_outputs for the `actual` outputs of a transformation, which is asked on which side of each jump it
 * came down. */
Verdict judge_transformed(const Specimen *specimen, Array *const *actual, double tolerance,
                          Transformation transform, void *user);
/* Bit for bit. */
Verdict judge_bits(Array *const *expected, Array *const *actual, int count);
/* The tolerance for one array: that of its dtype, scaled to `relative` if that is positive. */
Tolerance tolerance_for(const Array *expected, double relative);
