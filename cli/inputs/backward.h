/* The forward and backward pass that `grad` runs and `bench --grad` times. */
#pragma once

#include "cli/inputs/model.h"

/* The arguments of tj_gradient(function, .seeds = true): the subject's inputs, then a gradient for each float
 * output, from -g or else ones. */
tj_tensor *backward_inputs(const OpenModel *model);
