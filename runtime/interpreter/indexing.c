/* Ops that find elements through a tensor of indices. */
#include "runtime/interpreter/kernels.h"

#include <inttypes.h>
#include <string.h>

/* Index `at` of the second input, counted from the front of the axis. */
static bool read_index(const Operation *operation, int64_t at, int64_t *place) {
    int64_t axis = operation->attrs->axis, extent = operation->inputs[0]->shape[axis];
    int64_t index;
    memcpy(&index, (const char *)operation->inputs[1]->data + at * sizeof index, sizeof index);
    *place = index < 0 && !operation->attrs->no_wrap ? index + extent : index;
    if (*place >= 0 && *place < extent) return true;
    return env_fail(operation->scratch->env, TJ_ERROR_ARGUMENT,
                    "%s: index %" PRId64 " is out of range for axis %" PRId64 " of extent %" PRId64,
                    op_name(operation->op), index, axis, extent);
}

bool compute_take(const Operation *operation) {
    const Array *x = operation->inputs[0];
    AxisSplit split = split_at_axis(x, operation->attrs->axis);
    size_t run = split.inner * tj_dtype_size(x->dtype);
    char *to = operation->results[0]->data;
    for (int64_t outer = 0; outer < split.outer; outer++) {
        for (int64_t i = 0, place; i < operation->inputs[1]->count; i++, to += run) {
            if (!read_index(operation, i, &place)) return false;
            memcpy(to, (const char *)x->data + (outer * split.extent + place) * run, run);
        }
    }
    return true;
}

/* For each index of a gather or scatter, the element of x that it stands for. */
static int64_t *indexed_elements(const Operation *operation) {
    const Array *x = operation->inputs[0], *indices = operation->inputs[1];
    int64_t *elements = ARENA_NEW(operation->scratch, int64_t, indices->count);
    if (!elements) return NULL;
    Strides strides = strides_dense(x->rank, x->shape);
    int64_t along = strides.of[operation->attrs->axis];
    strides.of[operation->attrs->axis] = 0;
    Rows rows = rows_over(indices->rank, indices->shape, &strides, 1);
    for (int64_t done = 0; rows_next(&rows); done += rows.length) {
        for (int64_t i = 0, place; i < rows.length; i++) {
            if (!read_index(operation, done + i, &place)) return NULL;
            elements[done + i] = rows.first[0] + i * rows.step[0] + place * along;
        }
    }
    return elements;
}

bool compute_gather(const Operation *operation) {
    const Array *x = operation->inputs[0], *result = operation->results[0];
    const int64_t *elements = indexed_elements(operation);
    if (!elements) return false;
    size_t size = tj_dtype_size(x->dtype);
    for (int64_t i = 0; i < result->count; i++)
        memcpy((char *)result->data + i * size, (const char *)x->data + elements[i] * size, size);
    return true;
}

static Op scatter_combiner(const Attrs *attrs) {
    if (attrs->mode == MODE_ADD) return OP_ADD;
    if (attrs->mode == MODE_MUL) return OP_MUL;
    return attrs->mode == MODE_MIN ? OP_MIN : OP_MAX;
}

bool compute_scatter(const Operation *operation) {
    const Array *x = operation->inputs[0], *updates = operation->inputs[2];
    Array *result = operation->results[0];
    const int64_t *elements = indexed_elements(operation);
    if (!elements) return false;
    if (!operation->attrs->mode) {
        size_t size = tj_dtype_size(x->dtype);
        memcpy(result->data, x->data, array_bytes(x));
        for (int64_t i = 0; i < updates->count; i++)
            memcpy((char *)result->data + elements[i] * size, (const char *)updates->data + i * size, size);
        return true;
    }
    Cell *totals = cells_of(operation->scratch, x), *terms = cells_of(operation->scratch, updates);
    if (!totals || !terms) return false;
    Op combiner = scatter_combiner(operation->attrs);
    Domain domain = domain_of(x->dtype);
    for (int64_t i = 0; i < updates->count; i++)
        totals[elements[i]] = cell_combine(combiner, domain, totals[elements[i]], terms[i]);
    return cells_into(result, totals);
}
