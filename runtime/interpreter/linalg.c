/* Factorisations and solves, by LAPACK. */
#include "runtime/interpreter/kernels.h"
#include "runtime/lapack/lapack.h"

bool compute_with_lapack(const Operation *operation) {
    Arena *scratch = operation->scratch;
    const Array *first = operation->inputs[0], *last = operation->inputs[operation->input_count - 1];
    int64_t rows = last->shape[last->rank - 2], columns = last->shape[last->rank - 1];
    int64_t matrices = last->count / (rows * columns);
    Dim room = lapack_room(scratch, operation->op, operation->attrs, dim_const(rows), dim_const(columns));
    if (room.constant > LAPACK_MOST_ELEMENTS || first->count / matrices > LAPACK_MOST_ELEMENTS ||
        rows * columns > LAPACK_MOST_ELEMENTS)
        return env_fail(scratch->env, TJ_ERROR_LIMIT, LAPACK_TOO_LARGE);

    void *arrays[2 * MAX_OP_RESULTS];
    for (int i = 0; i < operation->input_count; i++) {
        const Array *input = operation->inputs[i];
        arrays[i] =
            array_is_aligned(input) ? input->data : arena_copy(scratch, input->data, array_bytes(input), 1);
    }
    for (int i = 0; operation->results[i]; i++)
        arrays[operation->input_count + i] = operation->results[i]->data;
    double *work = ARENA_NEW(scratch, double, (size_t)room.constant);
    LapackFunction functions[LAPACK_FUNCTION_COUNT];
    if (env_failed(scratch->env) || !lapack_open(scratch->env, op_name(operation->op), functions))
        return false;
    MatrixProblem problem = {
        operation->op, operation->attrs->reverse, operation->attrs->mode == MODE_VALUES, rows, columns,
        room.constant};
    for (int64_t i = 0; i < matrices; i++)
        lapack_compute(functions, &problem, arrays, i, work);
    return true;
}
