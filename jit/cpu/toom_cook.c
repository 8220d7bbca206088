/* The maps come from evaluating polynomials at a few points and at infinity, and interpolating back. Points
 * in pairs of opposite sign let two rows share their sums, and points near one in size keep the rounding
 * small: with zero and a lone half among four points, it would be more than twice as large. */
#include "jit/cpu/toom_cook.h"

#include <math.h>

static const double *finite_points(int count) {
    static const double points[MOST_POINTS][MOST_POINTS] = {
        [1] = {0},
        [2] = {0, 1},
        [3] = {0, 1, -1},
        [4] = {0.375, -0.375, 1.25, -1.25},
        [5] = {0, M_SQRT1_2, -M_SQRT1_2, M_SQRT2, -M_SQRT2},
        [6] = {0.25, -0.25, 0.875, -0.875, 1.75, -1.75},
        [7] = {0, 0.5, -0.5, 1, -1, 2, -2},
    };
    return points[count];
}

/* The coefficients of the product of (x - point) over all points but the skipped one. */
static void multiply_out(const double *points, int count, int skipped, double *coefficients) {
    coefficients[0] = 1;
    for (int i = 0, degree = 0; i < count; i++) {
        if (i == skipped) continue;
        for (int j = ++degree; j >= 0; j--)
            coefficients[j] = (j ? coefficients[j - 1] : 0) - points[i] * coefficients[j];
    }
}

ToomCook toom_cook(int outputs, int taps) {
    int size = outputs + taps - 1, finite = size - 1;
    const double *points = finite_points(finite);
    ToomCook maps = {{size, size}, {size, taps}, {outputs, size}};
    for (int i = 0; i < size; i++)
        multiply_out(points, finite, i, maps.input.at[i]);
    for (int i = 0; i < finite; i++) {
        double scale = 1;
        for (int j = 0; j < finite; j++)
            scale *= j == i ? 1 : points[i] - points[j];
        for (int tap = 0; tap < taps; tap++)
            maps.weight.at[i][tap] = pow(points[i], tap) / scale;
        for (int output = 0; output < outputs; output++)
            maps.output.at[output][i] = pow(points[i], output);
    }
    maps.weight.at[finite][taps - 1] = maps.output.at[outputs - 1][finite] = 1;
    return maps;
}

static double row_energy(const LinearMap *map, int row) {
    double sum = 0;
    for (int i = 0; i < map->columns; i++)
        sum += map->at[row][i] * map->at[row][i];
    return sum;
}

/* Each point's product is rounded in proportion to its size, and independently of the others. */
double rounding_gain(const ToomCook *maps) {
    double worst = 0;
    for (int output = 0; output < maps->output.rows; output++) {
        double energy = 0;
        for (int i = 0; i < maps->output.columns; i++) {
            double share = maps->output.at[output][i];
            energy += share * share * row_energy(&maps->input, i) * row_energy(&maps->weight, i);
        }
        worst = fmax(worst, energy);
    }
    return sqrt(worst / maps->weight.columns);
}

/* `factor` times `value`, with the multiplication put off in the hope that it joins an addition. */
typedef struct Scaled {
    double factor;
    Expr *value;
} Scaled;

static bool is_near(double a, double b) {
    return fabs(a - b) < 1e-9;
}

static Scaled add_scaled(Kernel *k, Scaled a, Scaled b) {
    if (is_near(a.factor, 0) || is_near(b.factor, 0)) return is_near(a.factor, 0) ? b : a;
    if (is_near(b.factor, 1) && !is_near(a.factor, 1)) return add_scaled(k, b, a);
    double ratio = b.factor / a.factor;
    if (is_near(fabs(ratio), 1))
        return (Scaled){a.factor, expr_binary(k, ratio > 0 ? OP_ADD : OP_SUB, a.value, b.value)};
    return (Scaled){a.factor, expr_fma(k, b.value, expr_number(k, TJ_FLOAT32, ratio), a.value)};
}

/* In the input and weight maps, the rows for opposite points have the same sums over even and over odd
 * columns. In the output map, the columns for opposite points are added or subtracted in every row. */
static Expr *apply_row(Kernel *k, const LinearMap *map, int row, Expr *const *values, int stride) {
    Scaled parts[2] = {{0}};
    bool is_output = map->rows < map->columns;
    for (int i = map->columns - 1; i >= 0; i--) {
        Scaled term = {map->at[row][i], values[i * stride]};
        if (is_output && i > 0 && (map->columns - i) % 2 == 0 &&
            is_near(fabs(term.factor), fabs(map->at[row][i - 1]))) {
            i--;
            term = add_scaled(k, (Scaled){map->at[row][i], values[i * stride]}, term);
        }
        Scaled *part = &parts[is_output ? 0 : i % 2];
        *part = add_scaled(k, *part, term);
    }
    Scaled sum = add_scaled(k, parts[0], parts[1]);
    return is_near(sum.factor, 1) ? sum.value : expr_with(k, OP_MUL, sum.value, sum.factor);
}

int grid_count(const Grid *grid) {
    int count = 1;
    for (int axis = 0; axis < grid->rank; axis++)
        count *= grid->extents[axis];
    return count;
}

int grid_stride(const Grid *grid, int axis) {
    int stride = 1;
    for (int inner = axis + 1; inner < grid->rank; inner++)
        stride *= grid->extents[inner];
    return stride;
}

int grid_coordinate(const Grid *grid, int element, int axis) {
    return element / grid_stride(grid, axis) % grid->extents[axis];
}

int grid_line(const Grid *before, const Grid *after, int element, int axis) {
    int stride = grid_stride(before, axis);
    return element / (stride * after->extents[axis]) * stride * before->extents[axis] + element % stride;
}

void map_axis(Kernel *k, const LinearMap *map, int axis, Grid *grid) {
    Grid before = *grid;
    grid->extents[axis] = map->rows;
    for (int i = 0; i < grid_count(grid); i++)
        grid->at[i] = apply_row(k, map, grid_coordinate(grid, i, axis),
                                before.at + grid_line(&before, grid, i, axis), grid_stride(grid, axis));
}
