/* Matrix products, and the layers that are mostly made of them. */
#include "runtime/interpreter/kernels.h"
#include "runtime/interpreter/product.h"

#include <math.h>
#include <string.h>

static Multiplier multiplier_for(const Operation *operation) {
    return (Multiplier){.domain = domain_of(operation->inputs[0]->dtype), .arena = operation->scratch};
}

static int64_t extent_from_end(const Array *array, int back) {
    return array->shape[array->rank - back];
}

/* Where the matrix of `operand` starts that belongs to matrix `index` of `result`. */
static int64_t batch_start(const Array *operand, const Array *result, int64_t index) {
    Strides strides = strides_broadcast(operand->rank, operand->shape, result->rank);
    int64_t start = 0;
    for (int axis = result->rank - 3; axis >= 0; index /= result->shape[axis--])
        start += index % result->shape[axis] * strides.of[axis];
    return start;
}

static Matrix batch_matrix(const Array *operand, const Array *result, int64_t index) {
    return matrix_in(operand, batch_start(operand, result, index), extent_from_end(operand, 1));
}

bool compute_matmul(const Operation *operation) {
    const Array *left = operation->inputs[0], *right = operation->inputs[1];
    Array *result = operation->results[0];
    ProductSize size = {extent_from_end(left, 2), extent_from_end(left, 1), extent_from_end(right, 1)};
    int64_t area = size.rows * size.columns;
    Multiplier multiplier = multiplier_for(operation);
    Cell *sums = ARENA_NEW(operation->scratch, Cell, area);
    if (!sums) return false;
    for (int64_t index = 0; index * area < result->count; index++) {
        memset(sums, 0, area * sizeof(Cell));
        if (!add_product(&multiplier, sums, size.columns, batch_matrix(left, result, index),
                         batch_matrix(right, result, index), size))
            return false;
        cells_store(sums, area, result->dtype, result->data, index * area);
    }
    return true;
}

/* x [rows, K] * weight [N, K]' + bias, where `bias` may be NULL. */
static Cell *affine(Multiplier *multiplier, const Array *x, int64_t rows, const Array *weight,
                    const Array *bias) {
    ProductSize size = {rows, weight->shape[1], weight->shape[0]};
    int64_t count;
    if (!shape_count(multiplier->arena->env, 2, (int64_t[]){rows, size.columns}, &count)) return NULL;
    Cell *sums = ARENA_NEW(multiplier->arena, Cell, count);
    if (!sums) return NULL;
    for (int64_t row = 0; bias && row < rows; row++)
        cells_load(sums + row * size.columns, size.columns, bias->dtype, bias->data, 0, 1);
    Matrix right = matrix_transposed(matrix_in(weight, 0, size.depth));
    return add_product(multiplier, sums, size.columns, matrix_in(x, 0, size.depth), right, size) ? sums
                                                                                                 : NULL;
}

bool compute_linear(const Operation *operation) {
    const Array *x = operation->inputs[0];
    Multiplier multiplier = multiplier_for(operation);
    const Cell *sums = affine(&multiplier, x, extents_product(x, 0, x->rank - 1), operation->inputs[1],
                              operation_input(operation, 2));
    return sums && cells_into(operation->results[0], sums);
}

/* Turns the products of queries and keys of matrix `index` into the weights of the values. */
static void weigh_keys(const Operation *operation, int64_t index, Cell *scores, int64_t queries,
                       int64_t keys) {
    const Array *mask = operation_input(operation, 3), *result = operation->results[0];
    Strides strides = mask ? strides_broadcast(mask->rank, mask->shape, result->rank) : (Strides){{0}};
    int64_t start = mask ? batch_start(mask, result, index) : 0;
    for (int64_t i = 0; i < queries; i++, scores += keys, start += strides.of[result->rank - 2]) {
        for (int64_t j = 0; j < keys; j++) {
            scores[j].real *= operation->attrs->alpha;
            if (mask) scores[j].real += array_double(mask, start + j * strides.of[result->rank - 1]);
            if (operation->attrs->causal && j > i) scores[j].real = -INFINITY;
        }
        softmax_line(scores, keys, 1, softmax_kind(operation));
    }
}

bool compute_attention(const Operation *operation) {
    const Array *q = operation->inputs[0], *k = operation->inputs[1], *v = operation->inputs[2];
    Array *result = operation->results[0];
    int64_t queries = extent_from_end(q, 2), keys = extent_from_end(k, 2), width = extent_from_end(v, 1),
            pairs;
    if (!shape_count(operation->scratch->env, 2, (int64_t[]){queries, keys}, &pairs)) return false;
    Multiplier multiplier = multiplier_for(operation);
    Cell *scores = ARENA_NEW(operation->scratch, Cell, pairs);
    Cell *sums = ARENA_NEW(operation->scratch, Cell, result->count);
    if (!scores || !sums) return false;
    for (int64_t index = 0; index * queries * width < result->count; index++) {
        memset(scores, 0, pairs * sizeof(Cell));
        if (!add_product(&multiplier, scores, keys, batch_matrix(q, result, index),
                         matrix_transposed(batch_matrix(k, result, index)),
                         (ProductSize){queries, extent_from_end(q, 1), keys}))
            return false;
        weigh_keys(operation, index, scores, queries, keys);
        if (!add_product(&multiplier, sums + index * queries * width, width,
                         matrix_of_cells(DOMAIN_REAL, scores, keys), batch_matrix(v, result, index),
                         (ProductSize){queries, keys, width}))
            return false;
    }
    return cells_into(result, sums);
}

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static void advance_lstm_state(const Cell *gates, int64_t width, Cell *h, Cell *c) {
    const Cell *input = gates, *forget = input + width, *fresh = forget + width, *output = fresh + width;
    for (int64_t j = 0; j < width; j++) {
        c[j].real = sigmoid(forget[j].real) * c[j].real + sigmoid(input[j].real) * tanh(fresh[j].real);
        h[j].real = sigmoid(output[j].real) * tanh(c[j].real);
    }
}

bool compute_lstm(const Operation *operation) {
    Array *const *inputs = operation->inputs, *every_h = operation->results[0];
    int64_t steps = every_h->shape[0], batch = every_h->shape[1], width = every_h->shape[2];
    Multiplier multiplier = multiplier_for(operation);
    Cell *all_gates = affine(&multiplier, inputs[0], steps * batch, inputs[3], operation_input(operation, 5));
    Cell *h = cells_of(operation->scratch, inputs[1]), *c = cells_of(operation->scratch, inputs[2]);
    if (!all_gates || !h || !c) return false;
    for (int64_t step = 0; step < steps; step++) {
        int64_t time = operation->attrs->reverse ? steps - 1 - step : step;
        Cell *gates = all_gates + time * batch * 4 * width;
        if (!add_product(&multiplier, gates, 4 * width, matrix_of_cells(DOMAIN_REAL, h, width),
                         matrix_transposed(matrix_in(inputs[4], 0, width)),
                         (ProductSize){batch, width, 4 * width}))
            return false;
        for (int64_t n = 0; n < batch; n++)
            advance_lstm_state(gates + n * 4 * width, width, h + n * width, c + n * width);
        cells_store(h, batch * width, every_h->dtype, every_h->data, time * batch * width);
    }
    return cells_into(operation->results[1], h) && cells_into(operation->results[2], c);
}
