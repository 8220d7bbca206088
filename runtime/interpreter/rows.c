/* Strides, and the walk over rows. */
#include "runtime/interpreter/rows.h"

#include "support/integers.h"

Strides strides_broadcast(int rank, const int64_t *shape, int to_rank) {
    Strides strides = {{0}};
    for (int axis = 0; axis < rank; axis++)
        if (shape[axis] == 0) return strides;
    int64_t stride = 1;
    for (int axis = rank - 1; axis >= 0; axis--) {
        strides.of[to_rank - rank + axis] = shape[axis] == 1 ? 0 : stride;
        stride *= shape[axis];
    }
    return strides;
}

Strides strides_dense(int rank, const int64_t *shape) {
    return strides_broadcast(rank, shape, rank);
}

static bool continues_last_axis(const Rows *rows, const Strides *strides, int axis, int64_t extent) {
    if (rows->rank == 0) return false;
    for (int k = 0; k < rows->operand_count; k++)
        if (rows->strides[k].of[rows->rank - 1] != strides[k].of[axis] * extent) return false;
    return true;
}

/* Axes that every operand crosses as one are merged, which makes rows as long as they can be. */
Rows rows_over(int rank, const int64_t *shape, const Strides *strides, int operand_count) {
    Rows rows = {.operand_count = operand_count};
    for (int axis = 0; axis < rank; axis++)
        rows.done |= shape[axis] == 0;
    for (int axis = 0; axis < rank && !rows.done; axis++) {
        if (shape[axis] == 1) continue;
        if (!continues_last_axis(&rows, strides, axis, shape[axis])) rows.shape[rows.rank++] = 1;
        rows.shape[rows.rank - 1] *= shape[axis];
        for (int k = 0; k < operand_count; k++)
            rows.strides[k].of[rows.rank - 1] = strides[k].of[axis];
    }
    if (rows.rank == 0) rows.shape[rows.rank++] = 1;
    for (int k = 0; k < operand_count; k++)
        rows.step[k] = rows.strides[k].of[rows.rank - 1];
    return rows;
}

static void move_along(Rows *rows, int axis, int64_t distance) {
    rows->place[axis] += distance;
    for (int k = 0; k < rows->operand_count; k++)
        rows->first[k] += distance * rows->strides[k].of[axis];
}

bool rows_next(Rows *rows) {
    if (rows->done) return false;
    int last = rows->rank - 1;
    move_along(rows, last, rows->length);
    for (int axis = last; rows->place[axis] == rows->shape[axis]; axis--) {
        if (axis == 0) {
            rows->done = true;
            return false;
        }
        move_along(rows, axis, -rows->shape[axis]);
        move_along(rows, axis - 1, 1);
    }
    rows->length = min_int(MAX_ROW, rows->shape[last] - rows->place[last]);
    return true;
}

int64_t extents_product(const Array *array, int64_t first, int64_t end) {
    /* Unsigned, since the extents before a zero may have any product. */
    uint64_t product = 1;
    for (int64_t axis = first; axis < end; axis++)
        product *= (uint64_t)array->shape[axis];
    return (int64_t)product;
}

AxisSplit split_at_axis(const Array *array, int64_t axis) {
    return (AxisSplit){extents_product(array, 0, axis), array->shape[axis],
                       extents_product(array, axis + 1, array->rank)};
}
