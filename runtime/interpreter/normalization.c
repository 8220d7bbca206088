/* Ops that rescale elements by statistics of their neighbours: softmax, the norms, and the losses on top. */
#include "runtime/interpreter/kernels.h"

#include <inttypes.h>
#include <math.h>

SoftmaxKind softmax_kind(const Operation *operation) {
    if (operation->op == OP_LOG_SOFTMAX) return SOFTMAX_LOG;
    return operation->attrs->mode == MODE_SAFE ? SOFTMAX_SAFE : SOFTMAX_PLAIN;
}

void softmax_line(Cell *line, int64_t count, int64_t step, SoftmaxKind kind) {
    Cell highest = {.real = -INFINITY};
    for (int64_t i = 0; i < count; i++)
        highest = cell_combine(OP_MAX, DOMAIN_REAL, highest, line[i * step]);
    if (kind == SOFTMAX_SAFE && highest.real == -INFINITY) {
        for (int64_t i = 0; i < count; i++)
            line[i * step].real = 0;
        return;
    }
    bool logarithm = kind == SOFTMAX_LOG;
    double sum = 0;
    for (int64_t i = 0; i < count; i++) {
        double shifted = line[i * step].real - highest.real, weight = exp(shifted);
        line[i * step].real = logarithm ? shifted : weight;
        sum += weight;
    }
    double log_sum = log(sum);
    for (int64_t i = 0; i < count; i++)
        line[i * step].real = logarithm ? line[i * step].real - log_sum : line[i * step].real / sum;
}

static void softmax_lines(Cell *cells, AxisSplit split, SoftmaxKind kind) {
    for (int64_t k = 0; split.extent && k < split.outer * split.inner; k++)
        softmax_line(cells + line_start(split, k), split.extent, split.inner, kind);
}

bool compute_softmax(const Operation *operation) {
    Cell *cells = cells_of(operation->scratch, operation->inputs[0]);
    if (!cells) return false;
    softmax_lines(cells, split_at_axis(operation->inputs[0], operation->attrs->axis),
                  softmax_kind(operation));
    return cells_into(operation->results[0], cells);
}

/* The elements that share statistics: `runs` runs of `length`, `step` apart. */
typedef struct Population {
    Cell *cells;
    int64_t runs, step, length;
} Population;

typedef struct Moments {
    double mean, variance;
} Moments;

/* Of the distances from `centre`, or of their squares. */
static double average_about(Population population, double centre, bool squared) {
    double sum = 0;
    for (int64_t run = 0; run < population.runs; run++) {
        for (int64_t i = 0; i < population.length; i++) {
            double distance = population.cells[run * population.step + i].real - centre;
            sum += squared ? distance * distance : distance;
        }
    }
    return sum / (double)(population.runs * population.length);
}

static Moments moments_of(Population population, bool centred) {
    double mean = centred ? average_about(population, 0, false) : 0;
    /* This takes out the rounding of the sum, so that the mean of equal float64 numbers is exact too. */
    if (centred && isfinite(mean)) mean += average_about(population, mean, false);
    return (Moments){mean, average_about(population, mean, true)};
}

static void standardize(Population population, Moments moments, double epsilon) {
    double factor = 1 / sqrt(moments.variance + epsilon);
    for (int64_t run = 0; run < population.runs; run++) {
        Cell *cells = population.cells + run * population.step;
        for (int64_t i = 0; i < population.length; i++)
            cells[i].real = (cells[i].real - moments.mean) * factor;
    }
}

/* Applies the optional scale and bias, which lie along the channels or else broadcast, and stores the result.
 */
static bool finish_norm(const Operation *operation, Cell *cells, bool along_channels) {
    Array *result = operation->results[0];
    for (int k = 1; k <= 2 && k < operation->input_count; k++) {
        const Array *operand = operation->inputs[k];
        Strides strides = strides_broadcast(operand->rank, operand->shape, along_channels ? 2 : result->rank);
        Cell row[MAX_ROW], *next = cells;
        for (Rows rows = rows_over(result->rank, result->shape, &strides, 1); rows_next(&rows);
             next += rows.length) {
            cells_load(row, rows.length, operand->dtype, operand->data, rows.first[0], rows.step[0]);
            for (int64_t i = 0; i < rows.length; i++)
                next[i].real = k == 1 ? next[i].real * row[i].real : next[i].real + row[i].real;
        }
    }
    return cells_into(result, cells);
}

bool compute_batch_norm(const Operation *operation) {
    Array *const *inputs = operation->inputs, *const *results = operation->results;
    Cell *cells = cells_of(operation->scratch, inputs[0]);
    if (!cells) return false;
    AxisSplit split = split_at_axis(inputs[0], 1);
    if (inputs[0]->count == 0) split.outer = split.inner = 0;
    for (int64_t c = 0; c < split.extent; c++) {
        Population channel = {cells + c * split.inner, split.outer, split.extent * split.inner, split.inner};
        Moments moments;
        if (operation->op == OP_BATCH_NORM) {
            moments = (Moments){array_double(inputs[3], c), array_double(inputs[4], c)};
        } else {
            moments = moments_of(channel, true);
            element_from_double(results[1]->dtype, results[1]->data, c, moments.mean);
            element_from_double(results[2]->dtype, results[2]->data, c, moments.variance);
        }
        standardize(channel, moments, operation->attrs->epsilon);
    }
    return finish_norm(operation, cells, true);
}

/* Normalises each run of `length` elements by its own statistics. */
static bool normalize_runs(const Operation *operation, int64_t length) {
    const Array *x = operation->inputs[0];
    Cell *cells = cells_of(operation->scratch, x);
    if (!cells) return false;
    for (int64_t first = 0; first < x->count; first += length) {
        Population run = {cells + first, 1, 0, length};
        standardize(run, moments_of(run, operation->op != OP_RMS_NORM), operation->attrs->epsilon);
    }
    return finish_norm(operation, cells, operation->op == OP_GROUP_NORM);
}

bool compute_group_norm(const Operation *operation) {
    AxisSplit split = split_at_axis(operation->inputs[0], 1);
    int64_t groups = operation->attrs->groups ? operation->attrs->groups : split.extent;
    return normalize_runs(operation, split.extent / groups * split.inner);
}

bool compute_layer_norm(const Operation *operation) {
    const Array *x = operation->inputs[0];
    return normalize_runs(operation, extents_product(x, operation->attrs->axis, x->rank));
}

bool compute_loss(const Operation *operation) {
    const Attrs *attrs = operation->attrs;
    const Array *targets = operation->inputs[1], *weights = operation_input(operation, 2);
    Cell *scores = cells_of(operation->scratch, operation->inputs[0]);
    Cell *losses = ARENA_NEW(operation->scratch, Cell, targets->count);
    if (!scores || !losses) return false;
    AxisSplit split = split_at_axis(operation->inputs[0], 1);
    if (operation->op == OP_CROSS_ENTROPY) softmax_lines(scores, split, SOFTMAX_LOG);
    double total = 0, total_weight = 0;
    for (int64_t k = 0; k < targets->count; k++) {
        int64_t target = array_int(targets, k);
        if (target == attrs->ignore_index) continue;
        if (target < 0 || target >= split.extent)
            return env_fail(operation->scratch->env, TJ_ERROR_ARGUMENT,
                            "%s: target %" PRId64 " is out of range for %" PRId64 " classes",
                            op_name(operation->op), target, split.extent);
        double weight = weights ? array_double(weights, target) : 1;
        losses[k].real = -weight * scores[line_start(split, k) + target * split.inner].real;
        total += losses[k].real;
        total_weight += weight;
    }
    if (!attrs->mode) return cells_into(operation->results[0], losses);
    return cells_into(operation->results[0],
                      &(Cell){.real = attrs->mode == MODE_MEAN ? total / total_weight : total});
}
