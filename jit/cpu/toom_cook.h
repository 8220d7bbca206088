/* The three linear maps of Winograd's minimal filtering, F(outputs, taps): a correlation of `taps` weights
 * with outputs + taps - 1 inputs is the output map of the elementwise product of the other two maps' results.
 */
#pragma once

#include "jit/kernel/kernel.h"

enum { MOST_POINTS = 6 /* outputs + taps - 1; more would round too coarsely */ };

typedef struct LinearMap {
    int rows, columns;
    double at[MOST_POINTS][MOST_POINTS];
} LinearMap;

typedef struct ToomCook {
    LinearMap input, weight, output;
} ToomCook;

ToomCook toom_cook(int outputs, int taps);

/* Applies the map along both axes of a square of columns by columns values, giving rows by rows. */
void map_square(Kernel *k, const LinearMap *map, Expr *const *square, Expr **result);
