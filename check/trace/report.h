/* A check that is under way, and how it reports a mismatch. */
#pragma once

#include "check/trace/verdict.h"

#include <tracejit/check.h>

typedef struct Check {
    tj_context *context;
    tj_check_options options; /* with the defaults filled in */
    Arena *arena;             /* holds the report */
    tj_check_report *report;
    tj_scope scope; /* all else that the check makes */
    Label setting;  /* "eval mode, run 1, input f32[2, 4]", to start a message with */
    /* The outputs that are being compared. Of the arguments among them, the first `results` are the model's
     * own, and any others are gradients. */
    const PortVec *ports;
    int results;
} Check;

/* If it returns true, check_end must follow. */
bool check_begin(Check *check, tj_context *context, const tj_check_options *options);
/* NULL after an error. */
const tj_check_report *check_end(Check *check);

/* Whether there is neither a mismatch nor an error so far. */
bool check_goes_on(const Check *check);

/* Takes in a verdict about `test`, and returns whether it agrees. If it does, but its outputs are lost in
 * rounding and so prove nothing, the check fails here. */
bool check_note(Check *check, const TestCase *test, double *stage_error, const Verdict *verdict);
/* The first of the results and gradients that has no finite element, or -1. */
int output_without_numbers(const Check *check, Array *const *outputs);
/* Fails the check if there is one. Returns whether the check goes on. */
bool check_has_numbers(Check *check, const Graph *graph, Array *const *outputs);
/* Reports a mismatch: "SETTING: CLAIM at OP (PLACE) in MODULE: DETAILS". `node` may be NULL. */
void check_mismatch(Check *check, const char *stage, const char *claim, const Node *node, const char *format,
                    ...) PRINTF_LIKE(5, 6);
/* If the context's error is a fault of what is being checked, rather than of the check's surroundings, takes
 * it out of the context. */
bool take_fault(tj_context *context, tj_error *fault);

/* The function, compiled for the device of the check. The innermost scope frees it. */
tj_function *compiled_for_check(const Check *check, tj_function *function);

/* The inputs of a run, which become the check's setting. With `other_extents`, the function's dynamic axes
 * change. */
tj_tensor *check_inputs(Check *check, tj_function *function, tj_tensor *example, int run, bool other_extents);
