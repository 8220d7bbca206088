/* Threads share the matrices of a batch. Each matrix is one call of LAPACK, in work that belongs to its task.
 */
#include "jit/cpu/linalg.h"

#include "jit/cpu/library.h"
#include "runtime/lapack/lapack.h"

enum { MOST_TASKS = 32, ELEMENTS_A_TASK = 512, TASK_CYCLES = 20000, WORK_ALIGNMENT = 8 /* elements */ };

typedef struct Batch {
    MatrixProblem problem;
    int64_t matrices, tasks, work_buffer;
} Batch;

DEFINE_ROUTINE(lapack) {
    const Batch *batch = (const Batch *)parameters;
    for (int64_t task = begin; task < end; task++) {
        double *work = (double *)buffers[batch->work_buffer] + task * batch->problem.room;
        int64_t last = share_start(batch->matrices, batch->tasks, task + 1);
        for (int64_t i = share_start(batch->matrices, batch->tasks, task); i < last; i++)
            lapack_compute(library + library_size(), &batch->problem, buffers, i, work);
    }
    return 0;
}

void launch_lapack(const Algorithm *a) {
    Arena *arena = a->l->arena;
    const Node *node = a->node;
    const Value *last = node->inputs[node->input_count - 1];
    Lines x = lines_along(a->l, last, rank_of(last) - 2);
    Dim room = lapack_room(arena, node->op, node->attrs, x.length, x.inner);
    room = dim_scale(arena, pieces_of(arena, room, WORK_ALIGNMENT), WORK_ALIGNMENT);
    Dim widest = node->input_count > 1 ? dim_max(arena, x.length, x.inner) : x.inner;
    algorithm_limit(a, dim_max(arena, room, dim_mul(arena, x.length, widest)), LAPACK_MOST_ELEMENTS,
                    LAPACK_TOO_LARGE);
    Dim tasks = count_up_to(arena, dim_min(arena, x.outer, pieces_of(arena, x.elements, ELEMENTS_A_TASK)),
                            dim_const(MOST_TASKS));
    Buffer *writes[MAX_OP_RESULTS + 1];
    for (int i = 0; i < node->result_count; i++)
        writes[i] = a->results[i];
    writes[node->result_count] = lower_new_buffer(a->l, TJ_FLOAT64, dim_mul(arena, tasks, room));
    /* The members of a Batch, in order. */
    Dims batch = DIMS(dim_const(node->op), dim_const(node->attrs->reverse),
                      dim_const(node->attrs->mode == MODE_VALUES), x.length, x.inner, room, x.outer, tasks,
                      dim_const(node->input_count + node->result_count));
    algorithm_launch(a, &(RoutineLaunch){LAPACK_ROUTINE,
                                         {a->inputs, node->input_count},
                                         {writes, node->result_count + 1},
                                         batch,
                                         x.elements,
                                         tasks,
                                         TASK_CYCLES});
}
