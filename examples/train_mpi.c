/* Data-parallel training. Each rank takes its share of every batch, and MPI adds up the gradients, so any
 * number of ranks arrives at the weights that one would. The library itself knows nothing of MPI.
 *
 *     mpirun -n 2 train_mpi weights.safetensors
 */
#include <limits.h>
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <tracejit.h>

enum { BATCH = 64, STEPS = 200 };

static bool all_reduce(void *user, void *data, int64_t count, tj_dtype dtype) {
    (void)user;
    if (count > INT_MAX || (dtype != TJ_FLOAT32 && dtype != TJ_FLOAT64)) return false;
    MPI_Datatype type = dtype == TJ_FLOAT32 ? MPI_FLOAT : MPI_DOUBLE;
    return MPI_Allreduce(MPI_IN_PLACE, data, (int)count, type, MPI_SUM, MPI_COMM_WORLD) == MPI_SUCCESS;
}

static tj_tensor *loss(tj_module *m, tj_tensor *batch) {
    tj_tensor *hidden = tj_tanh(tj_linear(m, "hidden", tj_item(batch, 0), .out = 32));
    return tj_cross_entropy(tj_linear(m, "classes", hidden, .out = 2), tj_item(batch, 1));
}

/* One rank's share of a batch of points in the plane, whose class is whether they lie in the unit circle. */
static tj_tensor *share_of_batch(tj_context *context, int step, int rank, int ranks) {
    float points[BATCH][2];
    int64_t is_inside[BATCH];
    int count = BATCH / ranks;
    for (int i = 0; i < count; i++) {
        double sample = step * BATCH + rank * count + i;
        points[i][0] = (float)(1.3 * sin(1.7 * sample));
        points[i][1] = (float)(1.3 * sin(2.9 * sample + 1));
        is_inside[i] = hypotf(points[i][0], points[i][1]) < 1;
    }
    return tj_tuple(tj_from_data(context, TJ_FLOAT32, TJ_LIST(count, 2), points),
                    tj_from_data(context, TJ_INT64, TJ_LIST(count), is_inside));
}

static void train(tj_context *context, int rank, int ranks, const char *path) {
    tj_module *module = tj_module_new(context, .training = true);
    tj_trainer *trainer =
        tj_trainer_new(module, loss, share_of_batch(context, 0, rank, ranks), .optimizer = TJ_SGD,
                       .momentum = 0.9, .all_reduce = all_reduce, .rank = rank, .world_size = ranks);
    tj_scope scope = tj_scope_begin(context);
    for (int step = 0; step <= STEPS && !tj_context_error(context); step++) {
        double value = tj_number(tj_train_step(trainer, share_of_batch(context, step, rank, ranks), 0.1));
        if (rank == 0 && step % 50 == 0) printf("step %3d  loss of rank 0: %.4f\n", step, value);
        tj_scope_end(scope, NULL);
    }
    if (rank == 0) tj_save_weights(module, path);
}

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);

    tj_context *context = tj_context_new(.threads = 1);
    if (argc == 2 && BATCH % ranks == 0)
        train(context, rank, ranks, argv[1]);
    else
        tj_fail(context, TJ_ERROR_ARGUMENT, "usage: mpirun -n N train_mpi OUTPUT, where N divides %d", BATCH);

    const tj_error *error = tj_context_error(context);
    if (error) {
        (void)fprintf(stderr, "rank %d: %s\n", rank, error->message);
        MPI_Abort(MPI_COMM_WORLD, 1); /* or the others would wait for this one for ever */
    }
    tj_context_free(context);
    MPI_Finalize();
    return 0;
}
