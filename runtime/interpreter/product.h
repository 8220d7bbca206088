/* The matrix product under every contraction of the interpreter. Each sum is taken in 64 bits and in order,
 * so neither the blocking nor the host changes a result. */
#pragma once

#include "runtime/interpreter/cells.h"

/* Element (i, j) is data[first + i * row_step + j * column_step]. */
typedef struct Matrix {
    tj_dtype dtype;
    const void *data;
    int64_t first, row_step, column_step;
} Matrix;

/* Dense rows of `columns` elements, from element `first`. */
Matrix matrix_in(const Array *array, int64_t first, int64_t columns);
Matrix matrix_of_cells(Domain domain, const Cell *cells, int64_t columns);
Matrix matrix_transposed(Matrix matrix);

/* Room for the blocks of any number of products. */
typedef struct Multiplier {
    Domain domain;
    Cell *panels;
    int64_t panel_cells;
    Arena *arena;
} Multiplier;

typedef struct ProductSize {
    int64_t rows, depth, columns;
} ProductSize;

/* sums [rows, columns], whose rows are `row_step` apart, += left [rows, depth] * right [depth, columns] */
bool add_product(Multiplier *multiplier, Cell *sums, int64_t row_step, Matrix left, Matrix right,
                 ProductSize size);
