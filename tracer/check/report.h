/* A check that is under way, and how it reports a mismatch. */
#pragma once

#include "tracer/check/judge.h"

#include <tracejit/check.h>

typedef struct Check {
    tj_context *context;
    tj_check_options options; /* with the defaults filled in */
    Arena *arena;             /* holds the report */
    tj_check_report *report;
    tj_scope scope; /* all else that the check makes */
    Label setting;  /* "eval mode, run 1, input f32[2, 4]", to start a message with */
} Check;

/* If it returns true, check_end must follow. */
bool check_begin(Check *check, tj_context *context, const tj_check_options *options);
/* NULL after an error. */
const tj_check_report *check_end(Check *check);

/* Whether there is neither a mismatch nor an error so far. */
bool check_goes_on(const Check *check);

/* Takes in the verdict's error, and returns whether it agrees. */
bool check_note(Check *check, double *stage_error, const Verdict *verdict);
/* Reports a mismatch: "SETTING: CLAIM at OP (PLACE) in MODULE: DETAILS". `node` may be NULL. */
void check_mismatch(Check *check, const char *stage, const char *claim, const Node *node, const char *format,
                    ...) PRINTF_LIKE(5, 6);
/* If the context's error is a fault of what is being checked, rather than of the check's surroundings, takes
 * it out of the context. */
bool take_fault(tj_context *context, tj_error *fault);

/* The inputs of a run, which become the check's setting. With `other_extents`, the function's open axes
 * change. */
tj_tensor *check_inputs(Check *check, tj_function *function, tj_tensor *example, int run, bool other_extents);
