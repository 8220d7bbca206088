/* Reverse-mode differentiation, from graph to graph. Gradients are ordinary nodes, so they are optimised,
 * compiled and differentiated again like any others. They flow only through floating-point and complex
 * values, and follow PyTorch where a function has a kink or a tie. */
#pragma once

#include "ir/build.h"

/* Builds, at `b`, the gradient for each of `inputs` of the sum of outputs[i] * seeds[i]. All the values are
 * in scope there; an input need not be one of the graph's. A seed has its output's type. One that is NULL, or
 * NO_VALUES for all, means ones. A gradient has its input's type, and is NULL if none reaches it.
 *
 * Existing values stay valid, but a loop on the way gains results that record its carried values. */
bool build_gradients(Builder *b, Values outputs, Values seeds, Values inputs, Value **gradients);

/* Whether graph_differentiate gives the input port a gradient by default: a floating-point argument or
 * parameter. Buffers, which frozen weights are, get none. */
bool port_is_differentiable(const Graph *graph, int input);

/* Makes the graph give gradients too, in place. All new ports are arguments, after the existing ports:
 *  - with `seed_inputs`, an input `NAME.seed` for each floating-point argument output; otherwise the
 *    seeds are ones;
 *  - an output `NAME.grad` for each input port that is `wanted`, zeros if no gradient reaches it.
 * A name that is taken, as in a gradient's gradient, gets the first free number: `NAME.grad2`.
 * `wanted` has an item for each input port, or is NULL for port_is_differentiable. */
bool graph_differentiate(Graph *graph, const bool *wanted, bool seed_inputs);
/* The same for the argument output of that name alone; NULL stands for all of them. */
bool graph_differentiate_output(Graph *graph, const char *output, const bool *wanted, bool seed_inputs);
