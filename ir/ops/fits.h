/* Evaluating the series of fits.def, and what else the special functions share. All values are float64. */
#pragma once

#include "ir/ops/formula.h"

/* Outside its interval a series means nothing, so a formula selects another there. */
Value *build_fit(Builder *b, const char *name, Value *x);

/* An input of a node, in float64. */
Value *precise_input(Builder *b, const Node *node, int index);
/* Ends a gradient rule of an op whose last input has this slope. */
bool give_slope(const Backward *backward, Value *slope);
/* Whether the op's first input is free of gradients, as a parameter must be; fails otherwise. */
bool check_parameter_is_fixed(const Backward *backward);

/* `special` where the condition holds, and otherwise x. */
Value *build_except(Builder *b, Value *x, Value *condition, double special);
