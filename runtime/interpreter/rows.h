/* Walking an index space in row-major order, a short row at a time, through several strided operands. */
#pragma once

#include "ir/array.h"

enum { MAX_ROW = 256, MAX_ROW_OPERANDS = 5 };

/* In elements. */
typedef struct Strides {
    int64_t of[TJ_MAX_RANK];
} Strides;

/* Of a dense array. They are zero along an extent of one, so that they serve for broadcasting too. */
Strides strides_dense(int rank, const int64_t *shape);
/* Of a dense array whose axes are the last of `to_rank`. */
Strides strides_broadcast(int rank, const int64_t *shape, int to_rank);

typedef struct Rows {
    /* The current row: for each operand, its first element and the distance between elements. */
    int64_t length, first[MAX_ROW_OPERANDS], step[MAX_ROW_OPERANDS];

    int rank, operand_count;
    int64_t shape[TJ_MAX_RANK], place[TJ_MAX_RANK];
    Strides strides[MAX_ROW_OPERANDS];
    bool done;
} Rows;

Rows rows_over(int rank, const int64_t *shape, const Strides *strides, int operand_count);
/* Moves to the next row, which the first time is the first row. */
bool rows_next(Rows *rows);

/* An array seen as [outer, extent, inner] around one axis. */
typedef struct AxisSplit {
    int64_t outer, extent, inner;
} AxisSplit;

AxisSplit split_at_axis(const Array *array, int64_t axis);
/* The product of the extents of the axes in [first, end). */
int64_t extents_product(const Array *array, int64_t first, int64_t end);

/* Where line `line`, of the outer * inner lines along the axis, starts. Its elements are `inner` apart. */
static inline int64_t line_start(AxisSplit split, int64_t line) {
    return line / split.inner * split.extent * split.inner + line % split.inner;
}
