/* The stages of a check. Each compares something with a test case that has run, notes its error in *error,
 * reports a mismatch, and returns whether the check goes on. `function` has the one graph that the test case
 * was made from. */
#pragma once

#include "check/trace/report.h"

/* What mixed precision may differ from float32 by. */
double autocast_tolerance(const Check *check);
/* Runs `mixed`, which may be NULL after an error, and compares it with the same call in float32. */
bool check_precision(Check *check, TestCase *full, TestCase *mixed);
/* Each custom op's gradient, against its kernel. */
bool check_differences(Check *check, const TestCase *test);
/* The optimiser's passes, and then those of the options. */
bool check_passes(Check *check, TestCase *test, double *error);
/* Gives the outputs of `function`, which is compiled for the device; NULL if the check does not go on. */
Array *const *check_compiled(Check *check, tj_function *function, tj_tensor *input, TestCase *test,
                             double *error);

/* Saves the function in a temporary .tjm file and loads it, and compares what the two hold. The innermost
 * scope frees the result, which is NULL if the check does not go on, or no file can hold the function's
 * state. */
tj_function *check_saved_temporarily(Check *check, tj_function *function);
/* The loaded function gives the very bits of `expected`, which has an array for each output port. */
bool check_reloaded(Check *check, tj_function *loaded, tj_tensor *input, Array *const *expected);
