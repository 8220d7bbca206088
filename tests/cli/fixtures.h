/* Files for the command to work on, small enough to calculate by hand. All are in the scratch folder. */
#pragma once

#include "tests/cli/command.h"

#include <tracejit.h>

/* A group's setup and teardown. Each test's `*state` is a context, and these files are there:
 *
 *   affine.tjm   y = scale * (x W' + b) and total = sum(y), for x: float32 [batch, 3] and scale: float32 [],
 *                with fc.weight = [[1, 2, 3], [-1, 0, 1]] and fc.bias = [0.5, -0.5]
 *   x.npy        [[1, 0, 2], [0, -1, 1]]
 *   scale.npy    2 */
int fixtures_setup(void **state);
int fixtures_teardown(void **state);

#define FLOATS(...) ((const float[]){__VA_ARGS__})

void write_floats(tj_context *context, const char *name, tj_list shape, const float *values);
void write_tensor(tj_tensor *x, const char *name);
tj_tensor *read_tensor(tj_context *context, const char *name);

/* `x` is float32 with exactly this shape, and these values to within 1e-6. */
void assert_floats(tj_tensor *x, tj_list shape, const float *values);
