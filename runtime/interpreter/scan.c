/* Scans along an axis. */
#include "runtime/interpreter/kernels.h"

#include <math.h>

static double log_of_sum(double a, double b) {
    if (isnan(a) || isnan(b)) return NAN;
    double greater = fmax(a, b);
    return isinf(greater) ? greater : greater + log1p(exp(fmin(a, b) - greater));
}

bool compute_scan(const Operation *operation) {
    Op op = operation->op;
    const Array *x = operation->inputs[operation->input_count - 1];
    Cell *cells = cells_of(operation->scratch, x);
    const Cell *factors = op == OP_LINEAR_SCAN ? cells_of(operation->scratch, operation->inputs[0]) : cells;
    if (!cells || !factors) return false;
    AxisSplit split = split_at_axis(x, operation->attrs->axis);
    Domain domain = domain_of(x->dtype);
    for (int64_t outer = 0, run = split.extent * split.inner; outer < split.outer; outer++) {
        /* As in PyTorch, a sum starts from +0, so it is never -0. */
        for (int64_t i = 0; op == OP_CUMSUM && i < split.inner && i < run; i++)
            cells[outer * run + i] = cell_combine(OP_ADD, domain, (Cell){0}, cells[outer * run + i]);
        for (int64_t i = outer * run + split.inner; i < (outer + 1) * run; i++) {
            Cell earlier = cells[i - split.inner];
            if (op == OP_LINEAR_SCAN)
                cells[i].real += factors[i].real * earlier.real;
            else if (op == OP_LOGCUMSUMEXP)
                cells[i].real = log_of_sum(earlier.real, cells[i].real);
            else
                cells[i] = cell_combine(op == OP_CUMSUM ? OP_ADD : OP_MUL, domain, earlier, cells[i]);
        }
    }
    return cells_into(operation->results[0], cells);
}

bool compute_running_extreme(const Operation *operation) {
    const Array *x = operation->inputs[0];
    AxisSplit split = split_at_axis(x, operation->attrs->axis);
    Cell *line = ARENA_NEW(operation->scratch, Cell, split.extent);
    if (!line) return false;
    Domain domain = domain_of(x->dtype);
    bool greatest = operation->op == OP_CUMARGMAX;
    int64_t *indices = operation->results[0]->data;
    for (int64_t k = 0; k < split.outer * split.inner; k++) {
        int64_t start = line_start(split, k);
        cells_load(line, split.extent, x->dtype, x->data, start, split.inner);
        for (int64_t i = 0, best = 0; i < split.extent; i++) {
            bool is_nan = domain == DOMAIN_REAL && isnan(line[i].real);
            if (is_nan || cell_at_most(domain, line[greatest ? best : i], line[greatest ? i : best]))
                best = i;
            indices[start + i * split.inner] = best;
        }
    }
    return true;
}
