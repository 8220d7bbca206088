/* The three linear maps of Winograd's minimal filtering, F(outputs, taps): a correlation of `taps` weights
 * with outputs + taps - 1 inputs is the output map of the elementwise product of the other two maps' results.
 */
#pragma once

#include "jit/kernel/kernel.h"

enum { MOST_POINTS = 8 /* outputs + taps - 1 */, MOST_GRID_AXES = 3, MOST_GRID_ELEMENTS = 216 };

typedef struct LinearMap {
    int rows, columns;
    double at[MOST_POINTS][MOST_POINTS];
} LinearMap;

typedef struct ToomCook {
    LinearMap input, weight, output;
} ToomCook;

ToomCook toom_cook(int outputs, int taps);
/* The rounding error of the worst output over that of a direct correlation, for random operands. The gains of
 * a tile's axes multiply. */
double rounding_gain(const ToomCook *maps);

/* The values of one tile, in row-major order. */
typedef struct Grid {
    int rank, extents[MOST_GRID_AXES];
    Expr *at[MOST_GRID_ELEMENTS];
} Grid;

int grid_count(const Grid *grid);
int grid_stride(const Grid *grid, int axis);
int grid_coordinate(const Grid *grid, int element, int axis);
/* For grids that differ only in their extent along `axis`: where in `before` the line starts that runs
 * through an element of `after`. */
int grid_line(const Grid *before, const Grid *after, int element, int axis);
/* Applies the map to every line along one axis. */
void map_axis(Kernel *k, const LinearMap *map, int axis, Grid *grid);
