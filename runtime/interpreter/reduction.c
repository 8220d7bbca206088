/* Ops that go along axes: reductions, extreme places and sorting. */
#include "runtime/interpreter/kernels.h"
#include "support/integers.h"

#include <math.h>
#include <string.h>

static Op combiner_of(Op reduction) {
    switch (reduction) {
    case OP_REDUCE_PROD: return OP_MUL;
    case OP_REDUCE_MAX: return OP_MAX;
    case OP_REDUCE_MIN: return OP_MIN;
    default: return OP_ADD;
    }
}

static void combine_row(Op combiner, Domain domain, Cell *totals, int64_t step, const Cell *row,
                        int64_t length) {
    if (step != 0) {
        for (int64_t i = 0; i < length; i++)
            totals[i * step] = cell_combine(combiner, domain, totals[i * step], row[i]);
    } else if (combiner == OP_ADD && domain == DOMAIN_REAL) {
        double sum = totals->real;
        for (int64_t i = 0; i < length; i++)
            sum += row[i].real;
        totals->real = sum;
    } else {
        for (int64_t i = 0; i < length; i++)
            *totals = cell_combine(combiner, domain, *totals, row[i]);
    }
}

bool compute_reduction(const Operation *operation) {
    const Array *x = operation->inputs[0];
    Array *result = operation->results[0];
    if (operation->attrs->axes.count == 0) return memcpy(result->data, x->data, array_bytes(x));
    Cell *totals = ARENA_NEW(operation->scratch, Cell, result->count), row[MAX_ROW];
    if (!totals) return false;
    Op combiner = combiner_of(operation->op);
    Domain domain = domain_of(x->dtype);
    Cell identity = cell_identity(combiner, x->dtype);
    for (int64_t i = 0; i < result->count; i++)
        totals[i] = identity;

    int64_t kept[TJ_MAX_RANK];
    for (int axis = 0; axis < x->rank; axis++)
        kept[axis] = ints_contain(operation->attrs->axes, axis) ? 1 : x->shape[axis];
    Strides strides = strides_dense(x->rank, kept);
    Rows rows = rows_over(x->rank, x->shape, &strides, 1);
    for (int64_t done = 0; rows_next(&rows); done += rows.length) {
        cells_load(row, rows.length, x->dtype, x->data, done, 1);
        combine_row(combiner, domain, totals + rows.first[0], rows.step[0], row, rows.length);
    }
    if (operation->op == OP_REDUCE_MEAN) {
        int64_t terms = x->count / result->count;
        for (int64_t i = 0; i < result->count; i++)
            totals[i].real /= (double)terms;
    }
    return cells_into(result, totals);
}

/* A strict order in which NaN is the greatest value. */
static bool precedes(Domain domain, Cell a, Cell b) {
    if (domain == DOMAIN_REAL) return a.real < b.real || (isnan(b.real) && !isnan(a.real));
    return domain == DOMAIN_SIGNED ? a.integer < b.integer : a.word < b.word;
}

static bool more_extreme(Op op, Domain domain, Cell a, Cell b) {
    if (domain == DOMAIN_REAL && (isnan(a.real) || isnan(b.real))) return !isnan(b.real);
    return op == OP_ARGMAX ? precedes(domain, b, a) : precedes(domain, a, b);
}

bool compute_extreme_place(const Operation *operation) {
    const Array *x = operation->inputs[0];
    AxisSplit split = split_at_axis(x, operation->attrs->axis);
    Cell *line = ARENA_NEW(operation->scratch, Cell, split.extent);
    if (!line) return false;
    Domain domain = domain_of(x->dtype);
    int64_t *places = operation->results[0]->data, step = operation->attrs->reverse ? -1 : 1;
    for (int64_t k = 0; k < split.outer * split.inner; k++) {
        cells_load(line, split.extent, x->dtype, x->data, line_start(split, k), split.inner);
        int64_t best = step < 0 ? split.extent - 1 : 0;
        for (int64_t i = best; i >= 0 && i < split.extent; i += step)
            if (more_extreme(operation->op, domain, line[i], line[best])) best = i;
        places[k] = best;
    }
    return true;
}

typedef struct Sort {
    Cell *keys;
    Domain domain;
    bool falling;
    int64_t kept;
} Sort;

/* Joins the runs at `from` and `width` after it, which come from `count` elements in all. */
static void merge_runs(const Sort *sort, const int64_t *from, int64_t width, int64_t count, int64_t *to) {
    int64_t left_end = min_int(min_int(width, count), sort->kept);
    int64_t right_end = width + min_int(count - width, sort->kept);
    for (int64_t i = 0, left = 0, right = width; i < min_int(count, sort->kept); i++) {
        bool from_right = left == left_end;
        if (!from_right && right < right_end) {
            Cell a = sort->keys[from[left]], b = sort->keys[from[right]];
            from_right = sort->falling ? precedes(sort->domain, a, b) : precedes(sort->domain, b, a);
        }
        to[i] = from_right ? from[right++] : from[left++];
    }
}

/* A merge sort, since qsort is not stable. No run keeps more than the result does, so a top k takes n log k
 * steps. Returns whichever of the two buffers holds the order. */
static const int64_t *sorted_order(const Sort *sort, int64_t count, int64_t *order, int64_t *spare) {
    for (int64_t i = 0; i < count; i++)
        order[i] = i;
    for (int64_t width = 1; width < count; width *= 2) {
        for (int64_t first = 0; first < count; first += 2 * width)
            merge_runs(sort, order + first, width, min_int(2 * width, count - first), spare + first);
        int64_t *merged = spare;
        spare = order;
        order = merged;
    }
    return order;
}

bool compute_argsort(const Operation *operation) {
    const Array *x = operation->inputs[0];
    AxisSplit split = split_at_axis(x, operation->attrs->axis);
    AxisSplit result = split_at_axis(operation->results[0], operation->attrs->axis);
    Sort sort = {ARENA_NEW(operation->scratch, Cell, split.extent), domain_of(x->dtype),
                 operation->attrs->reverse, result.extent};
    int64_t *buffers = ARENA_NEW(operation->scratch, int64_t, 2 * split.extent);
    if (!sort.keys || !buffers) return false;
    int64_t *places = operation->results[0]->data;
    for (int64_t k = 0; k < split.outer * split.inner; k++) {
        cells_load(sort.keys, split.extent, x->dtype, x->data, line_start(split, k), split.inner);
        const int64_t *order = sorted_order(&sort, split.extent, buffers, buffers + split.extent);
        for (int64_t i = 0, start = line_start(result, k); i < result.extent; i++)
            places[start + i * result.inner] = order[i];
    }
    return true;
}
