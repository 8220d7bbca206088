/* The maps come from evaluating polynomials at a few points and at infinity, and interpolating back. Points
 * in pairs of opposite sign let two rows share their sums, and points near one in size keep the rounding
 * small: with zero and a lone half among four points, it would be more than twice as large. */
#include "jit/cpu/toom_cook.h"

#include <math.h>

static const double *finite_points(int count) {
    static const double three[] = {0, 1, -1}, four[] = {0.375, -0.375, 1.25, -1.25},
                        five[] = {0, M_SQRT1_2, -M_SQRT1_2, M_SQRT2, -M_SQRT2};
    return count <= COUNT_OF(three) ? three : count == COUNT_OF(four) ? four : five;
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

void map_square(Kernel *k, const LinearMap *map, Expr *const *square, Expr **result) {
    Expr *half[MOST_POINTS];
    for (int y = 0; y < map->rows; y++) {
        for (int x = 0; x < map->columns; x++)
            half[x] = apply_row(k, map, y, square + x, map->columns);
        for (int x = 0; x < map->rows; x++)
            result[y * map->rows + x] = apply_row(k, map, x, half, 1);
    }
}
