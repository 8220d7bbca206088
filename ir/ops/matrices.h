/* What the rules of linear algebra share. A matrix is the last two axes, and the others are a batch. */
#pragma once

#include "ir/ops/formula.h"
#include "ir/ops/infer.h"

/* The first input is a batch of float64 matrices. */
bool infer_matrices(Inference *inference, bool square);
/* The first input is square, and the last holds right-hand sides for it, whose type the result has. */
bool infer_system(Inference *inference);
/* A vector for each matrix of the first input, as long as its diagonal. */
Type diagonal_type(const Inference *inference, tj_dtype dtype);

Value *build_transposed(Builder *b, Value *x);
Value *build_symmetric_part(Builder *b, Value *x);
/* The number of each row of x as a column, and of each column as a row. */
Value *build_row_numbers(Builder *b, const Value *x);
Value *build_column_numbers(Builder *b, const Value *x);
/* A bool matrix: `row number COMPARISON column number`. */
Value *build_row_is(Builder *b, Op comparison, const Value *x);
/* The row order that the `pivots` of lu make: row i of L U is row order[i] of the matrix. */
Value *build_pivot_order(Builder *b, Value *pivots, Dim rows);
