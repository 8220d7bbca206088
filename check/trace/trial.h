/* What surrounds one run of a check: its inputs, and calls that leave the state as they found it. What these
 * return belongs to the innermost scope, and errors go to the context's Env. */
#pragma once

#include "check/trace/testcase.h"
#include "tracer/core/saved_state.h"

/* Inputs like `example` for run 1, 2, ..., with its names and dynamic axes. With `graph`, which may be NULL,
 * that graph's symbols take other values. */
tj_tensor *fresh_inputs(tj_tensor *example, const Graph *graph, uint64_t seed, int run);
/* `input`, and then a random gradient for each float output of the function, shaped as in `forward`. */
tj_tensor *with_random_seeds(tj_function *function, tj_tensor *input, const TestCase *forward, uint64_t seed);

/* All that a call of the function can change. state_end is due whether or not the context has failed. */
SavedState state_before_call(tj_function *function);

/* Some way of computing a function's outputs that may update the module and draw random numbers. */
typedef tj_tensor *(*Computation)(void *user, tj_tensor *input);

/* Runs it on a copy of `input`, and then puts all state back. Gives an array for each output port of the
 * first graph of `function`: the results in order, and the state as the computation left it. */
Array **observe(tj_function *function, tj_tensor *input, Computation compute, void *user);
/* The same for tj_call. */
Array **observe_call(tj_function *function, tj_tensor *input);

/* Whether the error in the context says that a graph or a model does not take some inputs. If so, clears it.
 */
bool clear_refusal(tj_context *context);

/* A new function of the one graph of `function` that runs on `input`, which is imported or traced now if need
 * be. The innermost scope frees it. */
tj_function *function_for_input(tj_function *function, tj_tensor *input);
/* Hands a function, which may be NULL, to the innermost scope. */
tj_function *scoped_function(tj_function *function);
